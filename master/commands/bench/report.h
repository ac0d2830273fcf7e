/* Records on stdout, each as soon as it is measured. */
#pragma once

#include "master/commands/bench/markdown.h"

#define REPORT_FORMAT_NAMES "md|json|jsonl|csv"
enum report_format { REPORT_MARKDOWN, REPORT_JSON, REPORT_JSON_LINES, REPORT_CSV };

/* Set the first two members, and leave the rest zero. */
struct report {
    enum report_format format;
    const struct bench_options *options;
    json_t *records;
    struct markdown markdown;
    bool is_output_closed;
};

/* Prints an array of the records of one test. */
MUST_CHECK bool report_add(struct report *report, json_t *records, struct error *err);

/* Completes the output, also after a failure, and frees the report's memory. */
MUST_CHECK bool report_finish(struct report *report, struct error *err);
