#include "master/server/answer/ranking.h"

#include <stdlib.h>

#include "kernels/numbers.h"
#include "master/server/json_build.h"
#include "master/server/request/fields.h"
#include "master/server/request/prompts.h"
#include "master/server/service/service.h"

/* A request with "texts" is for Text Embeddings Inference, and gets that server's reply. */
struct ranking_form {
    bool is_bare;
    int64_t n_best;
    json_t *texts; /* optional: to return with the scores */
};

struct result {
    size_t index;
    float score;
};

static bool read_form(struct ranking_form *form, const json_t *body, struct error *err) {
    bool returns_texts = false;
    *form = (struct ranking_form){.is_bare = prompts_are_bare_texts(body), .n_best = MAX_TASKS};
    if (!field_whole(body, "top_n", 0, INT32_MAX, &form->n_best, err) ||
        !field_flag(body, "return_text", &returns_texts, err))
        return false;
    form->texts = form->is_bare && returns_texts ? json_incref(field(body, "texts")) : NULL;
    return true;
}

static int compare_results(const void *first, const void *second) {
    const struct result *a = first, *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static bool rank(const struct job *job, struct result *results, struct error *err) {
    for (size_t i = 0; i < job->n_tasks; i++) {
        float *state = job->vectors + i * model_info(job->served->model)->width;
        if (!classifier_apply(job->served->ranker.classifier, state, err))
            return false;
        results[i] = (struct result){.index = i, .score = state[0]};
    }
    qsort(results, job->n_tasks, sizeof *results, compare_results);
    return true;
}

static json_t *shape_reply(const struct ranking_form *form, const struct job *job,
                           const struct result *results) {
    json_t *items = json_array();
    for (size_t i = 0; i < min_size(job->n_tasks, (size_t)form->n_best); i++) {
        json_t *text = json_array_get(form->texts, results[i].index);
        items =
            json_build_append(items, json_pack("{sI sf sO*}", "index", (json_int_t)results[i].index,
                                               form->is_bare ? "score" : "relevance_score",
                                               (double)results[i].score, "text", text));
    }
    const json_int_t n_tokens = (json_int_t)BUFFER_COUNT(&job->request->tokens, int32_t);
    return form->is_bare
               ? items
               : json_pack("{so ss s{sI sI} so}", "model", json_build_text(job->served->name),
                           "object", "list", "usage", "prompt_tokens", n_tokens, "total_tokens",
                           n_tokens, "results", items);
}

static void reply(struct call *call, const struct ranking_form *form, const struct job *job) {
    struct result results[MAX_TASKS];
    struct error err;
    if (rank(job, results, &err))
        call_reply(call, HTTP_OK, shape_reply(form, job, results));
    else
        call_refuse(call, HTTP_SERVER_ERROR, "%s", err.message);
}

void handle_rerank(struct call *call) {
    struct ranking_form form = {0};
    struct api_request request = {0};
    struct job *job = NULL;
    struct error err;
    if (call->served->pooling != POOLING_RANK)
        call_refuse(call, HTTP_NOT_SUPPORTED,
                    "this server does not rerank; start it with --reranking and a reranker");
    else if (!read_form(&form, call->body, &err))
        call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
    else if (service_read_request(call, api_request_read_ranking, &request) &&
             (job = service_submit(call, &request)) && job_await(job, call))
        reply(call, &form, job);
    service_withdraw(call->service, job);
    api_request_clear(&request);
    json_decref(form.texts);
}
