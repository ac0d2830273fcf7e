#include "master/server/http/request_log.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "engine/base/clock.h"

void request_record_start(struct request_record *record, const char *method, const char *path,
                          int socket) {
    *record = (struct request_record){.started_at = clock_seconds()};
    snprintf(record->method, sizeof record->method, "%s", method);
    snprintf(record->path, sizeof record->path, "%.*s", (int)strcspn(path, "?"), path);
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    if (getpeername(socket, (struct sockaddr *)&peer, &size) != 0 ||
        getnameinfo((struct sockaddr *)&peer, size, record->client, sizeof record->client, NULL, 0,
                    NI_NUMERICHOST) != 0)
        *record->client = '\0';
}

/* Escaped as in a URL, so that it can neither end the line, steer a terminal, nor pose as a field.
 */
static void append_word(struct buffer *line, const char *before, const char *word) {
    buffer_append_text(line, before);
    for (const unsigned char *at = (const unsigned char *)(*word ? word : "-"); *at; at++)
        if (*at <= ' ' || *at > '~' || *at == '%' || *at == '=')
            buffer_printf(line, "%%%02X", *at);
        else
            buffer_append(line, at, 1);
}

static void append_speed(struct buffer *line, const char *name, size_t n_tokens, double seconds) {
    if (n_tokens > 0 && seconds > 0)
        buffer_printf(line, " %s=%.1f", name, (double)n_tokens / seconds);
}

void request_record_describe(const struct request_record *record, struct buffer *line) {
    const struct work_done *work = &record->work;
    append_word(line, "", record->client);
    append_word(line, " ", record->method);
    append_word(line, " ", record->path);
    buffer_printf(line, " %u %.3fs", record->status, clock_seconds() - record->started_at);
    if (record->model)
        append_word(line, " model=", record->model);
    if (work->n_prompt > 0)
        buffer_printf(line, " prompt=%zu cached=%zu answer=%zu", work->n_prompt, work->n_cached,
                      work->n_generated);
    append_speed(line, "prompt_t/s", work->n_prompt - work->n_cached, work->prompt_seconds);
    append_speed(line, "answer_t/s", work->n_timed, work->generation_seconds);
    if (work->outcome != OUTCOME_COMPLETED)
        buffer_printf(line, " outcome=%s", outcome_name(work->outcome));
}
