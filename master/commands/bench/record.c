#include "master/commands/bench/record.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "kernels/numbers.h"
#include "master/server/json_build.h"

struct spread {
    double mean, deviation;
};

typedef double sample_reader(const struct measurement *measurement, size_t sample);

static double nanoseconds(const struct measurement *measurement, size_t sample) {
    return 1e9 * BUFFER_ITEMS(&measurement->seconds, double)[sample];
}

/* NaN without samples. */
static struct spread spread_of(const struct measurement *measurement, sample_reader *read) {
    const size_t count = measurement_n_samples(measurement);
    if (count == 0)
        return (struct spread){NAN, NAN};
    double mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        mean += read(measurement, i) / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += pow(read(measurement, i) - mean, 2);
    return (struct spread){mean, count > 1 ? sqrt(squares / (double)(count - 1)) : 0};
}

static json_t *real(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *whole(double number) {
    return isfinite(number) ? json_integer(llround(number)) : json_null();
}

static json_t *samples(const struct measurement *measurement, sample_reader *read,
                       json_t *(*convert)(double number)) {
    json_t *list = json_array();
    for (size_t i = 0; i < measurement_n_samples(measurement); i++)
        json_array_append_new(list, convert(read(measurement, i)));
    return list;
}

static json_t *cache_type(uint32_t id) {
    const char *name = format_get(id)->name;
    char lower[16] = "";
    for (size_t i = 0; name[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)tolower((unsigned char)name[i]);
    return json_string(lower);
}

static json_t *model_type(const struct model_info *info) {
    return json_sprintf("%s %s", info->architecture, format_get(info->main_format)->name);
}

static json_t *test_time(void) {
    char text[32];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    return json_string(text);
}

struct field {
    const char *name;
    json_t *value;
};

/* Takes the values, whatever happens. */
static json_t *object(const struct field *fields, size_t n_fields) {
    json_t *result = json_object();
    int failures = 0;
    for (size_t i = 0; i < n_fields; i++)
        failures |= json_object_set_new(result, fields[i].name, fields[i].value);
    if (!failures)
        return result;
    json_decref(result);
    return NULL;
}

static json_t *node_record(const struct measurement *measurement, size_t index) {
    const struct cluster_node *node = cluster_node(measurement->runtime->cluster, index);
    const double n_samples = (double)measurement_n_samples(measurement);
    const struct node_totals totals =
        n_samples ? measurement->nodes[index]
                  : (struct node_totals){.busy_seconds = NAN, .rss_bytes = NAN};
    const double seconds = spread_of(measurement, nanoseconds).mean * n_samples / 1e9;
    const struct field fields[] = {
        {"name", json_build_text(node->device->name)},
        {"device", json_build_text(node->device->hardware.description)},
        {"n_threads", json_integer(node->device->hardware.n_threads)},
        {"first_layer", json_integer(node->share.layers.first)},
        {"layers", json_integer(node->share.layers.count)},
        {"has_output", json_boolean(node->share.has_output)},
        {"weight_bytes", whole((double)node->weight_bytes)},
        {"busy_fraction", real(totals.busy_seconds / seconds)},
        {"mean_rss_bytes", whole(totals.rss_bytes / n_samples)},
        {"peak_rss_bytes", whole(n_samples ? (double)totals.peak_rss_bytes : NAN)},
    };
    return object(fields, COUNT_OF(fields));
}

json_t *record_new(const struct record_context *context, const struct measurement *measurement) {
    const struct cluster *cluster = measurement->runtime->cluster;
    json_t *nodes = json_array();
    size_t n_threads = 0;
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++) {
        json_array_append_new(nodes, node_record(measurement, i));
        n_threads = max_size(n_threads, cluster_node(cluster, i)->device->hardware.n_threads);
    }
    const struct model_info *info = model_info(context->file->model);
    const struct model_options *setup = context->setup;
    const struct bench_test *test = &measurement->test;
    const struct cache_formats cache =
        cache_formats_from_flags(setup->key_format, setup->value_format);
    const double n_samples = (double)measurement_n_samples(measurement);
    const struct spread time = spread_of(measurement, nanoseconds);
    const struct spread speed = spread_of(measurement, measurement_speed);
    const double baseline =
        context->baseline ? spread_of(context->baseline, measurement_speed).mean : NAN;
    const struct field fields[] = {
        {"version", json_string(SHOAL_VERSION)},
        {"backend", json_string(context->backend)},
        {"backends", json_string(context->backend)},
        {"model_filename", json_build_text(gguf_path(context->file->gguf))},
        {"model_type", model_type(info)},
        {"model_size", whole((double)info->weight_bytes)},
        {"model_n_params", whole((double)info->n_parameters)},
        {"n_batch", json_integer(setup->n_batch)},
        {"n_ubatch", json_integer(setup->n_micro_batch)},
        {"n_threads", whole((double)n_threads)},
        {"type_k", cache_type(cache.keys)},
        {"type_v", cache_type(cache.values)},
        {"n_gpu_layers", json_integer(setup->n_offloaded_layers)},
        {"split_mode", json_string(split_mode_name(cluster_forecast(cluster)->mode))},
        {"test", json_string(bench_test_name(test).text)},
        {"n_prompt", json_integer(test->n_prompt)},
        {"n_gen", json_integer(test->n_generated)},
        {"n_depth", json_integer(test->depth)},
        {"n_parallel", json_integer(test->n_parallel)},
        {"test_time", test_time()},
        {"avg_ns", whole(time.mean)},
        {"stddev_ns", whole(time.deviation)},
        {"avg_ts", real(speed.mean)},
        {"stddev_ts", real(speed.deviation)},
        {"ratio", real(speed.mean / baseline)},
        {"load_s", real(measurement->runtime->load_seconds)},
        {"ttft_ms", real(1e3 * measurement->first_token_seconds / n_samples)},
        {"wire_bytes_per_token",
         real(measurement->wire_bytes / (measurement_tokens(measurement) * n_samples))},
        {"errors", json_integer(measurement->n_errors)},
        {"samples_ns", samples(measurement, nanoseconds, whole)},
        {"samples_ts", samples(measurement, measurement_speed, real)},
        {"nodes", nodes},
    };
    return object(fields, COUNT_OF(fields));
}
