/* A request's line in the log. It never has the request's text, query or key. */
#pragma once

#include "engine/base/buffer.h"
#include "master/server/work_done.h"

struct request_record {
    char client[64], method[16], path[200]; /* the last two may be cut short */
    double started_at;

    unsigned status;
    const char *model; /* optional */
    struct work_done work;
};

void request_record_start(struct request_record *record, const char *method, const char *path,
                          int socket);
/* As of now. It is printable ASCII, whatever the client has sent. */
void request_record_describe(const struct request_record *record, struct buffer *line);
