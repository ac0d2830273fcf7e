/* time_steps MODEL [THREADS [ROWS...]]: what a step of a few rows costs on this machine's CPU.
 *
 * Each round times a prompt, and then a step of each count of rows in two forms: consecutive
 * positions of one sequence, as drafts are, and one position each of many sequences. Every row
 * asks for its top logits. The table has medians over the rounds, and a ratio is of times from one
 * round. SHOAL_ISA chooses the tier. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/cluster/cluster.h"
#include "master/cluster/pipeline/pipeline.h"
#include "master/commands/shared/model_file.h"

enum {
    N_ROUNDS = 5,
    MAX_ROWS = 64,
    TOP_K = 40,
    PROMPT_TOKENS = 512,
    PROMPT_PAGES = PROMPT_TOKENS / PAGE_TOKENS,
    N_PAGES = PROMPT_PAGES + MAX_ROWS - 1,
    DRAFT_DEPTH = 256,
    SEQUENCE_DEPTH = 32,
};

enum form { DRAFTS, SEQUENCES, PROMPT };

struct timings {
    uint32_t counts[MAX_ROWS + 1]; /* the first is 1 */
    size_t n_counts;
    double prompt_token[N_ROUNDS], steps[MAX_ROWS + 1][PROMPT][N_ROUNDS]; /* in seconds */
};

/* `step` has what else the step is to do. */
static bool time_step(struct cluster *cluster, enum form form, uint32_t n_rows, struct step step,
                      double *seconds, struct error *err) {
    struct step_row rows[PROMPT_TOKENS];
    struct step_output outputs[PROMPT_TOKENS];
    int32_t text[2 * PROMPT_TOKENS + SEQUENCE_DEPTH + DRAFT_DEPTH];
    const int32_t *texts[PROMPT_TOKENS];
    for (size_t i = 0; i < COUNT_OF(text); i++)
        text[i] = (int32_t)((i + 1) * 7919 % model_info(cluster_model(cluster))->n_vocab);
    for (uint32_t i = 0; i < n_rows; i++) {
        rows[i] = form == SEQUENCES
                      ? (struct step_row){.sequence = (uint16_t)i, .position = SEQUENCE_DEPTH}
                      : (struct step_row){.position = i + (form == DRAFTS ? DRAFT_DEPTH : 0)};
        outputs[i] = (struct step_output){.row = i, .k = TOP_K};
        texts[i] = text + i;
    }
    step.rows = rows;
    step.n_rows = n_rows;
    step.n_outputs = form == PROMPT ? 1 : n_rows;
    step.outputs = outputs + n_rows - step.n_outputs;
    step.port = PORT_LOGITS;

    const double start = clock_seconds();
    uint64_t serial;
    if (!pipeline_start(cluster_pipeline(cluster), &step, texts, &serial, err))
        return false;
    for (struct finished_step finished = {0}; finished.serial != serial;)
        if (!pipeline_advance(cluster_pipeline(cluster), (struct pipeline_wait){.descriptor = -1},
                              &finished, err))
            return false;
    *seconds = clock_seconds() - start;
    return true;
}

/* Sequence 0 runs the prompt, and each of the others gets a copy of its first page. */
static bool fill_cache(struct cluster *cluster, struct error *err) {
    struct page_change changes[N_PAGES];
    struct page_copy copies[MAX_ROWS - 1];
    for (uint32_t page = 0; page < PROMPT_PAGES; page++)
        changes[page] = (struct page_change){.index = page, .page = page};
    for (uint32_t i = 0, page = PROMPT_PAGES; page < N_PAGES; i++, page++) {
        changes[page] = (struct page_change){.sequence = i + 1, .page = page};
        copies[i] = (struct page_copy){.kind = STATE_PAGED, .to = page};
    }
    double seconds;
    return time_step(cluster, PROMPT, PROMPT_TOKENS,
                     (struct step){.changes = changes, .n_changes = N_PAGES}, &seconds, err) &&
           time_step(cluster, SEQUENCES, MAX_ROWS,
                     (struct step){.copies = copies, .n_copies = MAX_ROWS - 1}, &seconds, err);
}

static bool time_round(struct cluster *cluster, struct timings *timings, size_t round,
                       struct error *err) {
    double seconds;
    if (!time_step(cluster, PROMPT, PROMPT_TOKENS, (struct step){0}, &seconds, err))
        return false;
    timings->prompt_token[round] = seconds / PROMPT_TOKENS;
    for (size_t i = 0; i < timings->n_counts; i++)
        for (enum form form = DRAFTS; form < PROMPT; form++)
            if (!time_step(cluster, form, timings->counts[i], (struct step){0},
                           &timings->steps[i][form][round], err))
                return false;
    return true;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(const double rounds[N_ROUNDS]) {
    double samples[N_ROUNDS];
    memcpy(samples, rounds, sizeof samples);
    qsort(samples, N_ROUNDS, sizeof *samples, compare_doubles);
    return samples[N_ROUNDS / 2];
}

static void print_cells(const struct timings *timings, size_t index, enum form form) {
    double steps[N_ROUNDS], over_one_row[N_ROUNDS], over_bound[N_ROUNDS];
    for (size_t round = 0; round < N_ROUNDS; round++) {
        const double one_row = timings->steps[0][form][round];
        const double tokens = timings->counts[index] * timings->prompt_token[round];
        steps[round] = timings->steps[index][form][round];
        over_one_row[round] = steps[round] / one_row;
        over_bound[round] = steps[round] / (one_row > tokens ? one_row : tokens);
    }
    printf(" %7.2f | %5.2f | %4.2f |", 1e3 * median(steps), median(over_one_row),
           median(over_bound));
}

static void print_table(const struct timings *timings) {
    printf("A prompt token takes %.3f ms. The bound is the longer of one row's step and as many "
           "prompt tokens.\n\n"
           "| rows | drafts, ms | over one row | over the bound "
           "| sequences, ms | over one row | over the bound |\n|---|---|---|---|---|---|---|\n",
           1e3 * median(timings->prompt_token));
    for (size_t i = 0; i < timings->n_counts; i++) {
        printf("| %2u |", timings->counts[i]);
        print_cells(timings, i, DRAFTS);
        print_cells(timings, i, SEQUENCES);
        putchar('\n');
    }
}

static bool run(const struct model *model, uint32_t n_threads, struct timings *timings,
                struct error *err) {
    const struct cluster_settings settings = {
        .cpu = {.n_threads = n_threads, .isa = getenv("SHOAL_ISA")},
        .mode = SPLIT_LAYER,
        .n_context = N_PAGES * PAGE_TOKENS,
        .cache = CACHE_OF(FORMAT_F16),
        .keeps_all_positions = true,
        .max_step_rows = PROMPT_TOKENS,
        .n_sequences = MAX_ROWS,
    };
    if (model_info(model)->is_recurrent)
        return fail(err, "this cannot time a model with recurrent state");
    struct cluster *cluster = cluster_new(model, &settings, err);
    bool ok = cluster && cluster_load(cluster, err) && fill_cache(cluster, err);
    for (size_t round = 0; ok && round < N_ROUNDS; round++)
        ok = time_round(cluster, timings, round, err);
    cluster_free(cluster);
    return ok;
}

static bool read_number(const char *text, uint32_t most, uint32_t *number) {
    char *end;
    const unsigned long value = strtoul(text, &end, 10);
    *number = (uint32_t)value;
    return !*end && value >= 1 && value <= most;
}

int main(int argc, char **argv) {
    static struct timings timings = {.counts = {1}, .n_counts = 1};
    uint32_t n_threads = 0;
    bool ok = argc >= 2 && argc <= 3 + MAX_ROWS &&
              (argc == 2 || read_number(argv[2], UINT32_MAX, &n_threads));
    for (int i = 3; ok && i < argc; i++)
        ok = read_number(argv[i], MAX_ROWS, &timings.counts[timings.n_counts++]);
    if (!ok) {
        fprintf(stderr, "usage: time_steps MODEL [THREADS [ROWS...]], with 1 to %d rows\n",
                MAX_ROWS);
        return 2;
    }
    for (uint32_t n = 2; argc <= 3 && n <= MAX_ROWS; n++)
        timings.counts[timings.n_counts++] = n;

    struct error err = {""};
    struct model_file file = {0};
    ok = model_file_open(&file, argv[1], NULL, &err) && run(file.model, n_threads, &timings, &err);
    if (ok)
        print_table(&timings);
    else
        fprintf(stderr, "time_steps: %s\n", err.message);
    model_file_close(&file);
    return !ok;
}
