/* Answers a prompt greedily with a model's nextn head, and prints what the head gives for each
 * guess, as a line of numbers: the token, its logit, the log of the denominator, and the state.
 *
 *     nextn_driver MODEL HEAD N_TOKENS DEPTH DEVICES NODES SHARE layer|tensor TOKEN...
 *
 * HEAD may be MODEL. NODES is empty, or lists two, of which the first has SHARE times as much. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/arch/load.h"
#include "engine/arch/nextn.h"
#include "master/cluster/pipeline/pipeline.h"
#include "master/drafters/nextn_head.h"
#include "master/scheduler/generation.h"

enum { MODEL = 1, HEAD, N_TOKENS, DEPTH, DEVICES, NODES, SHARE, MODE, PROMPT, MAX_PROMPT = 128 };

static struct error err;
static const struct drafter_ops *head_ops;
static size_t width;

static void require(bool ok) {
    if (ok)
        return;
    fprintf(stderr, "%s\n", err.message);
    exit(1);
}

static void print_and_take(struct drafter *drafter, const struct finished_step *finished) {
    if (finished->is_of_nextn) {
        const struct step_result *result = finished->result;
        printf("%d %.9g %.9g", result->ids[0], result->values[1], result->values[0]);
        for (size_t i = 0; i < width; i++)
            printf(" %.9g", finished->tap[i]);
        printf("\n");
    }
    head_ops->take_step(drafter, finished);
}

static void answer(struct scheduler *scheduler, uint32_t n_vocab, int argc, char **argv) {
    int32_t prompt[MAX_PROMPT];
    for (int i = PROMPT; i < argc; i++)
        prompt[i - PROMPT] = (int32_t)strtol(argv[i], NULL, 10);
    struct sampler_settings greedy = sampler_defaults();
    greedy.temperature = 0;
    struct generation_request generation = {
        .request = {.prompt = prompt, .n_prompt = (size_t)(argc - PROMPT)},
        .max_tokens = strtoul(argv[N_TOKENS], NULL, 10),
        .sampler = sampler_new(&greedy, n_vocab, &err)};
    require(generation.sampler && generation_add(scheduler, &generation, &err));
    while (scheduler_is_busy(scheduler))
        require(scheduler_advance(scheduler, &err));
    sampler_free(generation.sampler);
}

int main(int argc, char **argv) {
    if (argc <= PROMPT || argc > PROMPT + MAX_PROMPT)
        return 2;
    struct gguf *file = gguf_open(argv[MODEL], &err);
    struct gguf *head_file = file ? gguf_open(argv[HEAD], &err) : NULL;
    struct model *model = head_file ? model_new(file, &err) : NULL;
    require(model && nextn_attach(model, head_file, &err));
    width = model_info(model)->nextn_state_width;
    const struct cluster_settings settings = {
        .nodes = *argv[NODES] ? argv[NODES] : NULL,
        .remote.timeout_s = 30,
        .cpu.n_threads = 1,
        .devices = *argv[DEVICES] ? argv[DEVICES] : NULL,
        .mode = strcmp(argv[MODE], "tensor") == 0 ? SPLIT_TENSOR : SPLIT_LAYER,
        .shares = (const double[]){strtod(argv[SHARE], NULL), 1},
        .n_shares = *argv[NODES] ? 2 : 0,
        .max_offloaded_layers = -1,
        .n_context = 2 * MAX_PROMPT,
        .cache = CACHE_OF(FORMAT_F32),
        .max_step_rows = 24,
        .n_sequences = 1,
        .n_draft_outputs = MAX_DRAFTS,
        .nextn_use = NEXTN_ANYWHERE};
    struct cluster *cluster = cluster_new(model, &settings, &err);
    require(cluster && cluster_load(cluster, &err));
    struct drafter *head = nextn_head_drafter(cluster, (struct observer){0}, &err);
    require(head != NULL);
    head_ops = head->ops;
    struct drafter_ops printing = *head_ops;
    printing.take_step = print_and_take;
    head->ops = &printing;
    const struct draft_settings drafts = {.drafters = {head},
                                          .n_drafters = 1,
                                          .max_drafts = strtoul(argv[DEPTH], NULL, 10),
                                          .allows_inexact = true,
                                          .ignores_cost = true};
    struct scheduler *scheduler = scheduler_new(cluster, &drafts, &err);
    require(scheduler != NULL);
    answer(scheduler, model_info(model)->n_vocab, argc, argv);
    scheduler_free(scheduler);
    drafter_free(head);
    cluster_free(cluster);
    model_free(model);
    gguf_free(head_file);
    gguf_free(file);
    return 0;
}
