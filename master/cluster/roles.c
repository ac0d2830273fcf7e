#include "master/cluster/roles.h"

#include <string.h>

#include "master/cluster/explanation.h"
#include "master/cluster/link/remote_device.h"
#include "master/cluster/membership/candidates.h"
#include "master/cluster/nodes/layers_text.h"

enum { MAX_TOLD_LINKS = 64 }; /* for each node */

struct told_links {
    Wire__RoleLink items[MAX_TOLD_LINKS], *list[MAX_TOLD_LINKS];
};

static void add_links(const struct cluster *cluster, const struct cluster_node *node,
                      struct told_links *links, Wire__Role *role) {
    const struct cluster_link *link;
    role->links = links->list;
    for (size_t i = 0; role->n_links < MAX_TOLD_LINKS && (link = cluster_link(cluster, i)); i++) {
        const struct cluster_node *from = cluster_node(cluster, link->nodes[0]),
                                  *to = cluster_node(cluster, link->nodes[1]);
        if (from != node && to != node)
            continue;
        Wire__RoleLink *wire = &links->items[role->n_links];
        *wire = (Wire__RoleLink)WIRE__ROLE_LINK__INIT;
        wire->peer = (char *)(from == node ? to : from)->device->name;
        wire->kind = link->carries_sums ? "sums" : from == node ? "output" : "input";
        wire->cause = link->is_direct ? NULL : (char *)link->cause;
        links->list[role->n_links++] = wire;
    }
}

/* `role` has what is the same for all. */
static void tell(const struct cluster *cluster, const struct candidate *candidate,
                 Wire__Role role) {
    const struct cluster_node *node = cluster_find_node(cluster, candidate);
    const size_t n_nodes = cluster_n_nodes(cluster);
    struct layers_text layers;
    struct told_links links;
    if (node) {
        layers =
            explain_units(share_units(&node->share), model_info(cluster_model(cluster))->n_layers);
        role.layers = layers.text;
        role.has_stage = role.has_n_stages = role.has_group_size = true;
        role.stage = node->stage;
        role.n_stages = cluster_node(cluster, n_nodes - 1)->stage + 1;
        for (size_t i = 0; i < n_nodes; i++)
            role.group_size += cluster_node(cluster, i)->stage == node->stage;
        add_links(cluster, node, &links, &role);
    }
    remote_device_set_role(candidate->device, &role);
}

static uint64_t fingerprint(const struct cluster *cluster) {
    enum { PRIME = 1000003 };
    size_t count;
    const struct candidate *candidates = cluster_candidates(cluster, &count);
    const struct cluster_link *link;
    uint64_t sum = 1;
    for (size_t i = 0; (link = cluster_link(cluster, i)); i++)
        sum = sum * PRIME + link->is_direct + 2 * strlen(link->cause);
    for (size_t i = 0; i < count; i++)
        if (candidate_is_worker(&candidates[i]))
            sum = sum * PRIME + remote_device_origin(candidates[i].device)->lease;
    return sum;
}

void roles_tell(const struct cluster *cluster, uint64_t *told) {
    const uint64_t now = fingerprint(cluster);
    if (now == *told)
        return;
    *told = now;
    const char *path = gguf_path(model_gguf(cluster_model(cluster))), *slash = strrchr(path, '/');
    struct load_bottleneck found[MAX_FORECAST_LOADS];
    struct error texts[MAX_FORECAST_LOADS];
    Wire__Bottleneck bottlenecks[MAX_FORECAST_LOADS], *list[MAX_FORECAST_LOADS];
    Wire__Role role = WIRE__ROLE__INIT;
    role.model = (char *)(slash ? slash + 1 : path);
    role.bottlenecks = list;
    role.n_bottlenecks = cluster_bottlenecks(cluster, found);
    for (size_t i = 0; i < role.n_bottlenecks; i++) {
        texts[i] = explain_bottleneck(cluster, found[i].bottleneck);
        bottlenecks[i] = (Wire__Bottleneck)WIRE__BOTTLENECK__INIT;
        bottlenecks[i].load = (char *)found[i].load;
        bottlenecks[i].text = texts[i].message;
        list[i] = &bottlenecks[i];
    }
    size_t count;
    const struct candidate *candidates = cluster_candidates(cluster, &count);
    for (size_t i = 0; i < count; i++)
        if (candidate_is_worker(&candidates[i]))
            tell(cluster, &candidates[i], role);
}
