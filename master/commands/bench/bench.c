/* shoal bench: each test on this machine and on the workers, in turn, so that drift hits both. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/commands/bench/prompts.h"
#include "master/commands/bench/record.h"
#include "master/commands/bench/report.h"
#include "master/commands/command.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/pooling_flag.h"
#include "master/terminal/interrupt.h"

enum side { LOCAL, RPC, N_SIDES };
static const char *const side_names[] = {"LOCAL", "RPC"};

struct bench {
    const struct bench_options *options;
    struct report report;
    struct model_file file;
    struct model_options setup;
    struct runtime runtimes[N_SIDES]; /* a side that is not measured stays stopped */
    bool has_noted_ngl;
};

static bool is_measured(const struct bench *bench, enum side side) {
    return bench->runtimes[side].cluster != NULL;
}

static bool make_settings(const struct bench *bench, struct cluster_settings *settings,
                          struct error *err) {
    *settings = model_options_settings(&bench->setup, &bench->options->cluster);
    settings->recovers = false; /* a time across two plans would be of neither */
    settings->extrapolates = true;
    settings->remote.max_threads = settings->cpu.n_threads;
    struct bench_test test;
    for (size_t i = 0; bench_options_test(bench->options, i, &test); i++) {
        const uint64_t n_context = measure_context(&test);
        if (n_context > MAX_CONTEXT)
            return fail(err, "%s with -np %u needs a context of more than %d tokens",
                        bench_test_name(&test).text, test.n_parallel, MAX_CONTEXT);
        if ((int32_t)n_context > settings->n_context)
            settings->n_context = (int32_t)n_context;
        settings->n_sequences = (uint32_t)max_size(settings->n_sequences, test.n_parallel);
    }
    if (model_info(bench->file.model)->is_encoder)
        pooling_flag_apply(POOLING_MEAN, bench->file.model, settings);
    return true;
}

static bool load(struct bench *bench, enum side side, struct error *err) {
    if (bench->options->is_verbose)
        runtime_print_plan(&bench->runtimes[side]);
    return runtime_load(&bench->runtimes[side], err);
}

/* The workers go first: those on this machine change what it can hold. */
static bool start_sides(struct bench *bench, struct error *err) {
    struct cluster_settings settings;
    if (!make_settings(bench, &settings, err))
        return false;
    if (settings.nodes &&
        !(runtime_plan(&bench->runtimes[RPC], bench->file.model, &settings, err) &&
          load(bench, RPC, err)))
        return false;
    if (bench->options->skips_local)
        return true;
    if (settings.nodes) {
        settings.nodes = NULL;
        settings.mode = SPLIT_LAYER;
        settings.shares = NULL;
        settings.n_shares = 0;
    }
    if (runtime_plan(&bench->runtimes[LOCAL], bench->file.model, &settings, err))
        return load(bench, LOCAL, err);
    if (!is_measured(bench, RPC) || interrupt_is_pending())
        return false;
    terminal_notice("There are no LOCAL rows: %s", err->message);
    return true;
}

static void wait_seconds(double seconds) {
    for (const double end = clock_seconds() + seconds;
         clock_seconds() < end && !interrupt_is_pending();)
        poll(NULL, 0, 20);
}

static bool take_sample(const struct bench *bench, struct measurement *measurement, enum side side,
                        struct error *err) {
    if (!measure_sample(measurement, err))
        return false;
    const size_t n_samples = measurement_n_samples(measurement);
    if (bench->options->shows_progress)
        terminal_notice("%s %s, run %zu of %u: %.2f t/s", side_names[side],
                        bench_test_name(&measurement->test).text, n_samples,
                        bench->options->n_repetitions,
                        measurement_speed(measurement, n_samples - 1));
    return true;
}

/* Round 0 is the warm-up. */
static bool measure_in_turn(const struct bench *bench, struct measurement *measurements,
                            struct error *err) {
    const struct bench_options *options = bench->options;
    for (uint32_t round = options->skips_warm_up; round <= options->n_repetitions; round++)
        for (enum side side = LOCAL; side < N_SIDES; side++) {
            struct measurement *measurement = &measurements[side];
            if (is_measured(bench, side) && !(round ? take_sample(bench, measurement, side, err)
                                                    : measure_warm_up(measurement, err)))
                return fail_within(err, "%s %s", side_names[side],
                                   bench_test_name(&measurement->test).text);
        }
    return true;
}

static bool report_test(struct bench *bench, const struct measurement *measurements,
                        struct error *err) {
    json_t *records = json_array();
    bool ok = true;
    for (enum side side = LOCAL; ok && side < N_SIDES; side++) {
        const struct record_context context = {.file = &bench->file,
                                               .setup = &bench->setup,
                                               .backend = side_names[side],
                                               .baseline =
                                                   side == RPC ? &measurements[LOCAL] : NULL};
        if (is_measured(bench, side))
            ok = json_array_append_new(records, record_new(&context, &measurements[side])) == 0;
    }
    ok = ok ? report_add(&bench->report, records, err) : fail_no_memory(err);
    json_decref(records);
    return ok;
}

/* A test that fails is reported too, with the samples that it has. */
static bool run_test(struct bench *bench, const struct bench_test *test, struct error *err) {
    if (model_info(bench->file.model)->is_encoder && (test->n_generated || test->depth)) {
        terminal_notice("%s is left out, since an encoder only reads whole texts.",
                        bench_test_name(test).text);
        return true;
    }
    struct measurement measurements[N_SIDES];
    for (enum side side = LOCAL; side < N_SIDES; side++)
        measurements[side] = (struct measurement){.runtime = &bench->runtimes[side], .test = *test};
    wait_seconds(bench->options->delay_s);
    bool ok = measure_in_turn(bench, measurements, err);
    if (!interrupt_is_pending())
        ok &= report_test(bench, measurements, ok ? err : &(struct error){""});
    for (enum side side = LOCAL; side < N_SIDES; side++)
        measurement_free(&measurements[side]);
    return ok;
}

static bool goes_on(const struct bench *bench) {
    return !bench->report.is_output_closed && !interrupt_is_pending();
}

/* Without this, the noise between equal runs would pass for the flag's effect. */
static void note_idle_ngl(struct bench *bench) {
    if (bench->has_noted_ngl || is_measured(bench, RPC) ||
        bench->options->n_offloaded_layers.count < 2 || bench->setup.n_offloaded_layers == 0)
        return;
    size_t n_devices;
    cluster_candidates(bench->runtimes[LOCAL].cluster, &n_devices);
    bench->has_noted_ngl = n_devices == 1;
    if (bench->has_noted_ngl)
        terminal_notice("There is no GPU or worker, so every -ngl measures the same thing.");
}

static bool run_setup(struct bench *bench, struct error *err) {
    bool ok = start_sides(bench, err);
    if (ok)
        note_idle_ngl(bench);
    struct bench_test test;
    for (size_t i = 0; ok && goes_on(bench) && bench_options_test(bench->options, i, &test); i++)
        ok = run_test(bench, &test, err);
    for (enum side side = LOCAL; side < N_SIDES; side++)
        runtime_stop(&bench->runtimes[side]);
    return ok;
}

/* The models of -m come first, then those of -hf. */
static bool open_model(struct bench *bench, size_t index, struct error *err) {
    const bool is_path = index < bench->options->paths.count;
    const struct name_list *list = is_path ? &bench->options->paths : &bench->options->repositories;
    index -= is_path ? 0 : bench->options->paths.count;
    char *name = strndup(list->items[index].text, (size_t)list->items[index].size);
    model_file_close(&bench->file);
    const bool ok = name ? model_file_open(&bench->file, is_path ? name : NULL, name, err)
                         : fail_no_memory(err);
    free(name);
    return ok;
}

static bool run_models(struct bench *bench, struct error *err) {
    const size_t n_models = bench->options->paths.count + bench->options->repositories.count;
    /* A mistyped name should not turn up after an hour of measuring. */
    for (size_t i = 1; i < n_models; i++)
        if (!open_model(bench, i, err))
            return false;
    for (size_t model = 0; model < n_models && goes_on(bench); model++) {
        if (!open_model(bench, model, err))
            return false;
        for (size_t i = 0; goes_on(bench) && bench_options_setup(bench->options, i, &bench->setup);
             i++)
            if (!run_setup(bench, err))
                return false;
    }
    return true;
}

static bool run(const void *parsed, struct error *err) {
    const struct bench_options *options = parsed;
    struct bench bench = {.options = options, .report = {options->output, .options = options}};
    bool ok = options->prompts_path ? open_model(&bench, 0, err) &&
                                          bench_prompts(options, &bench.file, &bench.report, err)
                                    : run_models(&bench, err);
    ok &= report_finish(&bench.report, ok ? err : &(struct error){""});
    model_file_close(&bench.file);
    return ok;
}

const struct command bench_command = {
    .name = "bench",
    .summary = "measure speed, here and on workers",
    .usage = {"shoal bench", "(-m FILE | -hf REPO) [options]",
              "Measures prompt and generation speed in tokens a second. With --rpc, each test has "
              "a LOCAL and an RPC row, measured in turn. A list is 1,2,4 or a range: 1-4, "
              "0-512+128, 1-16*2. Every combination runs.",
              bench_flag_groups,
              "shoal bench -m model.gguf -p 512 -n 128 -t 4,8\n"
              "shoal bench -m model.gguf --rpc 192.168.1.20,192.168.1.21 -np 1,4,16 -o json\n"
              "shoal bench -m model.gguf -md small.gguf --prompts prompts.json -r 3"},
    .options_size = sizeof(struct bench_options),
    .check = bench_options_check,
    .run = run,
};
