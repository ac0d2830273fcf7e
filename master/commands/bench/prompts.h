/* `shoal bench --prompts`: what drafts gain on each group of real prompts in a file. */
#pragma once

#include "master/commands/bench/report.h"
#include "master/commands/shared/model_file.h"

/* For the one model and the one set-up that such a run has. */
MUST_CHECK bool bench_prompts(const struct bench_options *options, const struct model_file *file,
                              struct report *report, struct error *err);
