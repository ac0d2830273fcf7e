#include "master/cluster/cluster.h"

#include <stdlib.h>

#include "master/cluster/local_gpus.h"
#include "master/cluster/pipeline.h"
#include "master/cluster/placement.h"
#include "master/cluster/upload.h"

struct cluster {
    const struct model *model;
    struct cluster_settings settings;
    struct device *master;
    struct buffer listed; /* of struct device *; NULL for the master, or once released */
    struct placement placement;
    struct pipeline *pipeline;
};

static struct node *nodes_of(const struct cluster *cluster) {
    return BUFFER_ITEMS(&cluster->placement.nodes, struct node);
}

static void release_if_unused(const struct cluster *cluster, struct device **device) {
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        if (nodes_of(cluster)[i].device == *device)
            return;
    device_free(*device);
    *device = NULL;
}

static bool open_cluster(struct cluster *cluster, struct error *err) {
    const struct cluster_settings *settings = &cluster->settings;
    if (settings->n_sequences < 1 || settings->n_sequences > MAX_SEQUENCES)
        return fail(err, "from 1 to %d sequences can run at once, not %u", MAX_SEQUENCES,
                    settings->n_sequences);
    struct backend *cpu = cpu_backend_new(&settings->cpu, err);
    if (!cpu || !(cluster->master = local_device_new(cpu, err)))
        return false;
    if (settings->nodes &&
        !remote_open_all(settings->nodes, &settings->remote, &cluster->listed, err))
        return false;
    if (!local_gpus_add(settings, &cluster->listed, err) ||
        !placement_init(&cluster->placement, cluster->model, settings, cluster->master,
                        &cluster->listed, err))
        return false;
    release_if_unused(cluster, &cluster->master);
    for (size_t i = 0; i < BUFFER_COUNT(&cluster->listed, struct device *); i++)
        release_if_unused(cluster, &BUFFER_ITEMS(&cluster->listed, struct device *)[i]);
    cluster->pipeline =
        pipeline_new(cluster->model, nodes_of(cluster), cluster_n_nodes(cluster), err);
    return cluster->pipeline;
}

struct cluster *cluster_new(const struct model *model, const struct cluster_settings *settings,
                            struct error *err) {
    struct cluster *cluster = malloc(sizeof *cluster);
    if (!cluster) {
        error_set(err, "out of memory");
        return NULL;
    }
    *cluster = (struct cluster){.model = model, .settings = *settings};
    if (open_cluster(cluster, err))
        return cluster;
    cluster_free(cluster);
    return NULL;
}

bool cluster_load(struct cluster *cluster, struct error *err) {
    return upload_all(nodes_of(cluster), cluster_n_nodes(cluster), &cluster->settings, err);
}

void cluster_free(struct cluster *cluster) {
    if (!cluster)
        return;
    for (size_t i = 0; i < BUFFER_COUNT(&cluster->listed, struct device *); i++)
        device_free(BUFFER_ITEMS(&cluster->listed, struct device *)[i]);
    buffer_free(&cluster->listed);
    device_free(cluster->master);
    pipeline_free(cluster->pipeline);
    placement_clear(&cluster->placement);
    free(cluster);
}

const struct model *cluster_model(const struct cluster *cluster) {
    return cluster->model;
}

const struct segment_limits *cluster_limits(const struct cluster *cluster) {
    return &cluster->placement.limits;
}

uint32_t cluster_context(const struct cluster *cluster) {
    return cluster->placement.n_context;
}

struct pipeline *cluster_pipeline(struct cluster *cluster) {
    return cluster->pipeline;
}

size_t cluster_n_nodes(const struct cluster *cluster) {
    return BUFFER_COUNT(&cluster->placement.nodes, struct node);
}

const struct cluster_node *cluster_node(const struct cluster *cluster, size_t index) {
    return &nodes_of(cluster)[index].summary;
}

struct device_stats cluster_node_stats(const struct cluster *cluster, size_t index) {
    struct device *device = nodes_of(cluster)[index].device;
    return device->ops->stats(device);
}
