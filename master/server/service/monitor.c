#include "master/server/service/monitor.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/cluster/explanation.h"
#include "master/server/json_build.h"

enum { N_RATES = 120, BUSY_WINDOW_S = 4 };
#define LEAST_BOTTLENECK 0.05

/* A node reports its time when a step ends, so a busy share is a mean over a few samples. */
struct busy_meter {
    double reported_s, recent_s[BUSY_WINDOW_S];
};

struct monitor {
    struct buffer meters; /* by candidate */
    double sampled_at, recent_s[BUSY_WINDOW_S];
    uint64_t n_generated_then;
    size_t n_samples;

    pthread_mutex_t lock; /* for these */
    struct tally tally;
    json_t *plan, *rates;
};

const char *phase_name(enum phase phase) {
    return (const char *[]){
        "loading", "ready", "recovering", "stopping", "stale", "unloaded"}[phase];
}

struct monitor *monitor_new(void) {
    struct monitor *monitor = malloc(sizeof *monitor);
    if (monitor)
        *monitor = (struct monitor){.lock = PTHREAD_MUTEX_INITIALIZER,
                                    .tally.phase = PHASE_UNLOADED,
                                    .plan = json_pack("{s[]}", "nodes"),
                                    .rates = json_array()};
    return monitor;
}

void monitor_free(struct monitor *monitor) {
    if (!monitor)
        return;
    buffer_free(&monitor->meters);
    json_decref(monitor->plan);
    json_decref(monitor->rates);
    free(monitor);
}

static struct device_stats stats_of(const struct candidate *candidate) {
    struct device *device = candidate->device;
    return device ? device->ops->stats(device) : (struct device_stats){0};
}

static void sample(struct monitor *monitor, const struct cluster *cluster, double seconds) {
    size_t count;
    const struct candidate *candidates = cluster_candidates(cluster, &count);
    const size_t slot = monitor->n_samples++ % BUSY_WINDOW_S;
    monitor->recent_s[slot] = seconds;
    for (size_t i = 0; i < BUFFER_COUNT(&monitor->meters, struct busy_meter); i++) {
        struct busy_meter *meter = BUFFER_ITEMS(&monitor->meters, struct busy_meter) + i;
        const double reported_s = stats_of(&candidates[i]).busy_seconds;
        meter->recent_s[slot] = fmax(reported_s - meter->reported_s, 0);
        meter->reported_s = reported_s;
    }
}

static double busy_share(const struct monitor *monitor, size_t index) {
    double busy_s = 0, all_s = 0;
    for (size_t i = 0; i < BUSY_WINDOW_S && !monitor->meters.failed; i++) {
        busy_s += BUFFER_ITEMS(&monitor->meters, struct busy_meter)[index].recent_s[i];
        all_s += monitor->recent_s[i];
    }
    return all_s > 0 ? fmin(busy_s / all_s, 1) : 0;
}

static json_t *describe_share(const struct cluster_node *node, const struct model_info *model) {
    const struct share *share = &node->share;
    return json_pack("{si si si sb sf sI sI sI}", "stage", (int)node->stage, "first_layer",
                     (int)share->layers.first, "n_layers", (int)share->layers.count, "has_output",
                     share->has_output, "fraction",
                     (double)share_part(share, model, AXIS_FFN).count / model->axis_sizes[AXIS_FFN],
                     "weight_bytes", (json_int_t)node->weight_bytes, "kv_bytes",
                     (json_int_t)node->cache_bytes, "work_bytes", (json_int_t)node->work_bytes);
}

static json_t *bytes_or_null(uint64_t bytes) {
    return bytes ? json_integer((json_int_t)min_size(bytes, INT64_MAX)) : json_null();
}

static json_t *describe_node(const struct cluster *cluster, const struct candidate *candidate,
                             const char *absence, bool is_missing, bool is_ready, double busy) {
    const struct cluster_node *node = *absence ? NULL : cluster_find_node(cluster, candidate);
    const struct backend_info *hardware = &candidate->info.hardware;
    const struct device_stats stats = stats_of(candidate);
    const char *state = is_missing ? "missing"
                        : *absence ? "lost"
                        : !node    ? "spare"
                        : is_ready ? "serving"
                                   : "waiting";
    return json_pack(
        "{so ss so so si so so so sf so sb}", "name", json_build_text(candidate->info.name),
        "state", state, "cause", json_build_text(*absence ? absence : NULL), "device",
        json_build_text(hardware->description), "n_threads", (int)hardware->n_threads, "share",
        node ? describe_share(node, model_info(cluster_model(cluster))) : json_null(),
        "offered_bytes", bytes_or_null(hardware->free_bytes), "rss_bytes",
        bytes_or_null(stats.rss_bytes), "busy_fraction", node ? busy : 0.0, "round_trip_ms",
        stats.round_trip_s > 0 ? json_real(stats.round_trip_s * 1e3) : json_null(), "is_bottleneck",
        false);
}

static json_t *describe_move(const struct cluster *cluster) {
    uint64_t done_bytes, total_bytes;
    if (!cluster_move_progress(cluster, &done_bytes, &total_bytes))
        return json_null();
    return json_pack("{sI sI}", "done_bytes", (json_int_t)done_bytes, "total_bytes",
                     (json_int_t)total_bytes);
}

static const char *name_at(const struct cluster *cluster, size_t index) {
    size_t count;
    return cluster_candidates(cluster, &count)[index].info.name;
}

static json_t *describe_bottlenecks(const struct cluster *cluster) {
    struct load_bottleneck found[MAX_FORECAST_LOADS];
    json_t *list = json_array();
    for (size_t i = 0, count = cluster_bottlenecks(cluster, found); i < count; i++) {
        const struct bottleneck each = found[i].bottleneck;
        const char *peer = each.kind == BOTTLENECK_HAND_OFF ? name_at(cluster, each.peer) : NULL;
        json_array_append_new(
            list, json_pack("{ss ss so so sf so}", "load", found[i].load, "kind",
                            bottleneck_kind_name(each.kind), "node",
                            json_build_text(name_at(cluster, each.node)), "peer",
                            json_build_text(peer), "fraction", each.share, "text",
                            json_build_text(explain_bottleneck(cluster, each).message)));
    }
    return list;
}

static json_t *describe_links(const struct cluster *cluster) {
    const struct cluster_link *link;
    json_t *list = json_array();
    for (size_t i = 0; (link = cluster_link(cluster, i)); i++)
        json_array_append_new(
            list,
            json_pack(
                "{so so ss sb so}", "from",
                json_build_text(cluster_node(cluster, link->nodes[0])->device->name), "to",
                json_build_text(cluster_node(cluster, link->nodes[1])->device->name), "kind",
                bottleneck_kind_name(link->carries_sums ? BOTTLENECK_SUMS : BOTTLENECK_HAND_OFF),
                "is_direct", link->is_direct, "cause",
                json_build_text(link->is_direct ? NULL : link->cause)));
    return list;
}

static json_t *describe_plan(const struct monitor *monitor, const struct cluster *cluster,
                             bool is_ready) {
    size_t count;
    const struct candidate *candidates = cluster_candidates(cluster, &count);
    json_t *nodes = json_array();
    for (size_t i = count > 1; i < count; i++) {
        const size_t owner = candidates[i].is_master ? 0 : i;
        const struct candidate *candidate = &candidates[owner];
        if (!candidates[i].is_listed && !cluster_find_node(cluster, candidate))
            continue;
        json_array_append_new(nodes, describe_node(cluster, candidate, cluster_absence(cluster, i),
                                                   cluster_is_missing(cluster, i), is_ready,
                                                   busy_share(monitor, owner)));
    }
    return json_pack("{ss si so so so so}", "split_mode",
                     split_mode_name(cluster_forecast(cluster)->mode), "n_layers",
                     (int)model_info(cluster_model(cluster))->n_layers, "nodes", nodes, "move",
                     describe_move(cluster), "links", describe_links(cluster), "bottlenecks",
                     is_ready ? describe_bottlenecks(cluster) : json_array());
}

/* A recovery holds the service's thread, so a sample may stand for several seconds. */
static void add_rates(struct monitor *monitor, uint64_t n_generated, double seconds) {
    const double rate = (double)(n_generated - monitor->n_generated_then) / seconds;
    monitor->n_generated_then = n_generated;
    for (size_t i = 0; i < (size_t)fmin(seconds, N_RATES); i++)
        json_array_append_new(monitor->rates, json_real(round(rate * 10) / 10));
    while (json_array_size(monitor->rates) > N_RATES)
        json_array_remove(monitor->rates, 0);
}

void monitor_update(struct monitor *monitor, const struct tally *tally,
                    const struct cluster *cluster) {
    const double now = clock_seconds();
    size_t count;
    cluster_candidates(cluster, &count);
    while (BUFFER_COUNT(&monitor->meters, struct busy_meter) < count && !monitor->meters.failed)
        BUFFER_PUSH(&monitor->meters, struct busy_meter, 0);
    if (monitor->sampled_at == 0)
        monitor->sampled_at = now;
    const double seconds = now - monitor->sampled_at;
    pthread_mutex_lock(&monitor->lock);
    if (seconds >= 1) {
        sample(monitor, cluster, seconds);
        add_rates(monitor, tally->n_generated_tokens, seconds);
        monitor->sampled_at = now;
    }
    if (seconds >= 1 || tally->phase != monitor->tally.phase || tally->phase == PHASE_RECOVERING) {
        json_decref(monitor->plan);
        monitor->plan = describe_plan(monitor, cluster, tally->phase != PHASE_RECOVERING);
    }
    monitor->tally = *tally;
    pthread_mutex_unlock(&monitor->lock);
}

void monitor_reset(struct monitor *monitor, const struct tally *tally) {
    buffer_free(&monitor->meters);
    monitor->sampled_at = 0;
    memset(monitor->recent_s, 0, sizeof monitor->recent_s);
    monitor->n_generated_then = tally->n_generated_tokens;
    pthread_mutex_lock(&monitor->lock);
    monitor->tally = *tally;
    json_array_clear(monitor->rates);
    pthread_mutex_unlock(&monitor->lock);
}

uint64_t monitor_held_bytes(struct monitor *monitor, const char *device) {
    static const char *const parts[] = {"weight_bytes", "kv_bytes", "work_bytes"};
    uint64_t bytes = 0;
    pthread_mutex_lock(&monitor->lock);
    const json_t *nodes = json_object_get(monitor->plan, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i), *share = json_object_get(node, "share");
        const char *name = json_string_value(json_object_get(node, "name"));
        for (size_t j = 0; name && strcmp(name, device) == 0 && j < COUNT_OF(parts); j++)
            bytes += (uint64_t)json_integer_value(json_object_get(share, parts[j]));
    }
    pthread_mutex_unlock(&monitor->lock);
    return bytes;
}

struct tally monitor_tally(struct monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    const struct tally tally = monitor->tally;
    pthread_mutex_unlock(&monitor->lock);
    return tally;
}

static void mark_bottleneck(const json_t *nodes) {
    json_t *busiest = NULL;
    double most_busy = LEAST_BOTTLENECK;
    size_t n_with_shares = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *node = json_array_get(nodes, i);
        const double busy = json_real_value(json_object_get(node, "busy_fraction"));
        n_with_shares += json_is_object(json_object_get(node, "share"));
        if (busy > most_busy) {
            most_busy = busy;
            busiest = node;
        }
    }
    if (busiest && n_with_shares > 1)
        json_object_set_new(busiest, "is_bottleneck", json_true());
}

static json_t *describe_tally(const struct tally *tally, json_t *rates) {
    return json_pack("{ss si sI sI so s[]}", "state", phase_name(tally->phase), "n_ctx",
                     (int)tally->n_context, "n_running", (json_int_t)tally->n_running, "n_queued",
                     (json_int_t)tally->n_queued, "tokens_per_second", rates, "nodes");
}

json_t *monitor_report_nothing(enum phase phase) {
    return describe_tally(&(struct tally){.phase = phase}, json_array());
}

json_t *monitor_report(struct monitor *monitor) {
    pthread_mutex_lock(&monitor->lock);
    const struct tally *tally = &monitor->tally;
    json_t *report = describe_tally(tally, json_deep_copy(monitor->rates));
    if (tally->phase != PHASE_LOADING && tally->phase != PHASE_UNLOADED)
        json_object_update_new(report, json_deep_copy(monitor->plan));
    /* The busy shares trail the work by some seconds. */
    if (tally->n_running > 0 && tally->phase != PHASE_RECOVERING)
        mark_bottleneck(json_object_get(report, "nodes"));
    pthread_mutex_unlock(&monitor->lock);
    return report;
}
