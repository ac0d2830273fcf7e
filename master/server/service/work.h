/* Counts the tokens and the time of jobs, for the log and the metrics. */
#pragma once

#include "master/server/service/job.h"
#include "master/server/service/monitor.h"

size_t work_n_answer_tokens(const struct task *task);

/* `now` counts only for a task that has yet to finish. */
void work_count_task(struct tally *tally, const struct task *task, double now);

/* The job is closed, and none of its tasks runs. */
void work_add_job(struct work_done *work, const struct job *job);
