#include "master/server/service/work.h"

#include <math.h>

/* When its prompt was done, or 0 if it got no further. */
static double prompt_end_of(const struct task *task) {
    const struct request *request = &task->request;
    if (task->job->request->pooling)
        return request->finish == FINISH_LENGTH ? request->finished_at : 0;
    return request->n_generated ? request->first_token_at : 0;
}

size_t work_n_answer_tokens(const struct task *task) {
    const struct api_request *asked = task->job->request;
    return !asked->pooling && asked->max_tokens > 0 ? task->request.n_generated : 0;
}

/* Its tasks overlap, so each of its times runs from the first one's start to the last one's end. */
void work_add_job(struct work_done *work, const struct job *job) {
    double start = INFINITY, first_answer = INFINITY, last_prompt = 0, end = 0;
    for (const struct task *task = job->tasks; task < job->tasks + job->n_started; task++) {
        const double prompt_end = prompt_end_of(task);
        if (prompt_end == 0)
            continue;
        work->n_prompt += task->request.n_prompt;
        work->n_cached += task->request.n_reused;
        work->n_generated += work_n_answer_tokens(task);
        work->n_timed += work_n_answer_tokens(task) - (work_n_answer_tokens(task) > 0);
        start = fmin(start, task->request.added_at);
        first_answer = fmin(first_answer, prompt_end);
        last_prompt = fmax(last_prompt, prompt_end);
        end = fmax(end, task->request.finished_at);
    }
    work->prompt_seconds += fmax(last_prompt - start, 0);
    work->generation_seconds += fmax(end - first_answer, 0);
    work->outcome = job->outcome;
}

void work_count_task(struct tally *tally, const struct task *task, double now) {
    const struct request *request = &task->request;
    const double end = request->finish ? request->finished_at : now;
    const double prompt_end = prompt_end_of(task);
    if (prompt_end == 0)
        return;
    tally->n_prompt_tokens += request->n_prompt - request->n_reused;
    tally->n_cached_tokens += request->n_reused;
    tally->n_generated_tokens += work_n_answer_tokens(task);
    tally->n_drafted_tokens += request->n_drafted;
    tally->n_accepted_tokens += request->n_accepted;
    tally->prompt_seconds += prompt_end - request->added_at;
    tally->generation_seconds += end - prompt_end;
}
