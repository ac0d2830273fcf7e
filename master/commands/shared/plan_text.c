#include "master/commands/shared/plan_text.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/units.h"
#include "kernels/numbers.h"

void plan_text_device(const char *description, uint32_t n_threads, struct buffer *out) {
    buffer_append_text(out, description);
    if (n_threads)
        buffer_printf(out, ", %u thread%s", n_threads, plural(n_threads));
}

static void append_layers(const struct share *share, struct buffer *out) {
    struct buffer holds = {0};
    if (share->layers.count > 0)
        buffer_printf(&holds, "%u", share->layers.first);
    if (share->layers.count > 1)
        buffer_printf(&holds, "-%u", share->layers.first + share->layers.count - 1);
    if (share->has_output)
        buffer_append_text(&holds, share->layers.count ? ", output" : "output");
    buffer_printf(out, "%-15s", buffer_text(&holds));
    buffer_free(&holds);
}

static void append_parts(const struct share *share, const struct model_info *info,
                         struct buffer *out) {
    const uint32_t n_heads = share_part(share, info, AXIS_KV_HEADS).count;
    const uint32_t n_rows = share_part(share, info, AXIS_FFN).count;
    char heads[24];
    if (share->queries.count)
        snprintf(heads, sizeof heads, "%u/%u", share->queries.count, info->n_queries_each);
    else
        snprintf(heads, sizeof heads, "%u", n_heads);
    buffer_printf(out, "%8s  ", heads);
    if (info->axis_sizes[AXIS_RECURRENT_HEADS])
        buffer_printf(out, "%15u  ", share_part(share, info, AXIS_RECURRENT_HEADS).count);
    buffer_printf(out, "%3.0f%%  ", 100.0 * n_rows / info->axis_sizes[AXIS_FFN]);
}

void plan_text_holdings(const struct cluster *cluster, struct buffer *out) {
    const struct model_info *info = model_info(cluster_model(cluster));
    const bool is_tensor_split = cluster_forecast(cluster)->mode == SPLIT_TENSOR;
    const uint32_t n_stages = cluster_node(cluster, cluster_n_nodes(cluster) - 1)->stage + 1;
    const bool shows_stages = is_tensor_split && n_stages > 1;
    buffer_printf(out, "%s, %u layers, %s, context of %u tokens%s", info->architecture,
                  info->n_layers, units_size(info->weight_bytes - info->table_bytes).text,
                  cluster_context(cluster), is_tensor_split ? ", tensor split" : "");
    if (shows_stages)
        buffer_printf(out, " in %u stages", n_stages);
    buffer_append_text(out, "\n");
    size_t name_width = strlen("node");
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        name_width = max_size(name_width, strlen(cluster_node(cluster, i)->device->name));
    buffer_printf(out, "  %-*s  %-15s %9s %9s  ", (int)name_width, "node", "layers", "weights",
                  "KV cache");
    if (shows_stages)
        buffer_append_text(out, "stage  ");
    if (is_tensor_split)
        buffer_printf(out, "KV heads  %s FFN  ",
                      info->axis_sizes[AXIS_RECURRENT_HEADS] ? "recurrent heads  " : "");
    buffer_append_text(out, "device\n");
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++) {
        const struct cluster_node *node = cluster_node(cluster, i);
        buffer_printf(out, "  %-*s  ", (int)name_width, node->device->name);
        append_layers(&node->share, out);
        buffer_printf(out, " %9s %9s  ", units_size(node->weight_bytes).text,
                      units_size(node->cache_bytes).text);
        if (shows_stages)
            buffer_printf(out, "%5u  ", node->stage + 1);
        if (is_tensor_split)
            append_parts(&node->share, info, out);
        plan_text_device(node->device->hardware.description, node->device->hardware.n_threads, out);
        buffer_append_text(out, "\n");
    }
}
