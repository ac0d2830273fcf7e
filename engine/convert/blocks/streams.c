#include "engine/convert/blocks/streams.h"

enum { MAX_STREAMS = 64 };

bool streams_read(struct streams *streams, const struct config *config, struct error *err) {
    *streams = (struct streams){.count = 4, .n_rounds = 20, .epsilon = 1e-6};
    return config_get_size(config->json, "hc_mult", &streams->count, err) &&
           config_get_size(config->json, "hc_sinkhorn_iters", &streams->n_rounds, err) &&
           config_get_number(config->json, "hc_eps", &streams->epsilon, err) &&
           (streams->count <= MAX_STREAMS || fail(err, "hc_mult is over %d", MAX_STREAMS));
}

static void plan_mixer(const struct streams *streams, const struct scope *at, const char *source,
                       const char *target, size_t n_outputs, size_t n_scales) {
    const struct scope mixer = scope_within(at, source, target);
    scope_transfer(&mixer, (struct transfer){.source = "fn",
                                             .target = "fn.weight",
                                             .n_rows = n_outputs,
                                             .n_columns = streams->count * at->config->width,
                                             .precision = PRECISION_F32});
    scope_vector(&mixer, "base", "base.weight", n_outputs);
    scope_vector(&mixer, "scale", "scale.weight", n_scales);
}

void streams_plan_layer(const struct streams *streams, const struct scope *at) {
    /* Each stream has a weight going in, one coming out, and one for each stream; each kind has a
     * scale. */
    const size_t n_outputs = (2 + streams->count) * streams->count;
    plan_mixer(streams, at, "hc_attn_|attn_hc.", "hc_attn_", n_outputs, 3);
    plan_mixer(streams, at, "hc_ffn_|ffn_hc.", "hc_ffn_", n_outputs, 3);
}

void streams_plan_output(const struct streams *streams, const struct scope *root) {
    plan_mixer(streams, root, "hc_head_|hc_head.hc_", "output_hc_", streams->count, 1);
}

void streams_add_keys(const struct streams *streams, struct keys *keys) {
    keys_add_size(keys, "hyper_connection.count", streams->count);
    keys_add_size(keys, "hyper_connection.sinkhorn_iterations", streams->n_rounds);
    keys_add_number(keys, "hyper_connection.epsilon", streams->epsilon);
}
