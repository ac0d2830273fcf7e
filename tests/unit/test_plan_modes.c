/* The tensor split, predictions and -sm auto, on a model of a 7B's sizes. */
#include <math.h>

#include "master/cluster/plan/plan.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum {
    N_LAYERS = 28,
    N_KV_HEADS = 4,
    FFN = 18944,
    N_VOCAB = 152064,
    MAX_NODES = 66,
    SOME_NODES = 34,
    CONTEXT = 4096
};
#define GB 1000000000ULL

struct problem {
    struct plan plan;
    struct layer_cost units[N_LAYERS + 1];
    struct plan_node nodes[MAX_NODES];
};

enum { WIDTH = 3584 };

static const struct link_speed gigabit = {0.3e-3, 115e6};

static const struct op_cost attention = {.weight_bytes = 20625000,
                                         .multiplies = 29.125e6,
                                         .block_bytes[STATE_PAGED] = 131072,
                                         .reaches = {{.multiplies = 7168, .bytes = 2048}},
                                         .n_sums = 1,
                                         .summed_floats = WIDTH};
static const struct op_cost dense_ffn = {
    .weight_bytes = 144375000, .multiplies = 203.875e6, .n_sums = 1, .summed_floats = WIDTH};
static const struct op_cost output = {.weight_bytes = 447000000, .multiplies = 545e6};

/* The master is listed first. Every node is one core with 16 GB. */
static struct plan *lan(struct problem *p, size_t n_workers, enum split_mode mode) {
    *p = (struct problem){
        .plan = {.units = p->units,
                 .n_units = N_LAYERS + 1,
                 .axis_sizes =
                     {[AXIS_KV_HEADS] = N_KV_HEADS, [AXIS_FFN] = FFN, [AXIS_VOCABULARY] = N_VOCAB},
                 .max_step_rows = 512,
                 .work_bytes = GB / 10,
                 .max_offloaded = UINT32_MAX,
                 .mode = mode,
                 .nodes = p->nodes,
                 .n_nodes = 2 + n_workers}};
    for (size_t i = 0; i < N_LAYERS; i++)
        p->units[i] = (struct layer_cost){
            .parts = {[AXIS_KV_HEADS] = attention, [AXIS_FFN] = dense_ffn}, .input_width = WIDTH};
    p->units[N_LAYERS] =
        (struct layer_cost){.parts[AXIS_VOCABULARY] = output, .input_width = WIDTH};
    for (size_t i = 0; i < p->plan.n_nodes; i++)
        p->nodes[i] = (struct plan_node){
            16 * GB, .is_master = i < 2,
            .profile = {{20e9, 90e9, 0}, i < 2 ? (struct link_speed){0} : gigabit}};
    return &p->plan;
}

enum { N_RECURRENT_HEADS = 16, SLOT_BYTES = 2 << 20 };

/* Three layers in four become delta nets, with the attention's weights. */
static struct plan *hybrid(struct plan *plan, struct layer_cost *units) {
    plan->axis_sizes[AXIS_KV_HEADS] = 2;
    plan->axis_sizes[AXIS_RECURRENT_HEADS] = N_RECURRENT_HEADS;
    plan->n_slots = 8;
    const struct op_cost delta_net = {.weight_bytes = attention.weight_bytes,
                                      .multiplies = attention.multiplies,
                                      .block_bytes[STATE_RECURRENT] = SLOT_BYTES,
                                      .state_multiplies = SLOT_BYTES,
                                      .n_sums = 1,
                                      .summed_floats = WIDTH,
                                      .features = FEATURE(OP_DELTA_NET)};
    for (size_t i = 0; i < N_LAYERS; i++)
        if (i % 4 != 3)
            units[i] = (struct layer_cost){
                .parts = {[AXIS_RECURRENT_HEADS] = delta_net, [AXIS_FFN] = dense_ffn},
                .input_width = WIDTH};
    return plan;
}

/* Each FFN becomes 37 experts, of which a row uses two, and some weights that every row uses. */
static void use_experts(struct problem *p, uint64_t shared_bytes) {
    for (size_t i = 0; i < N_LAYERS; i++)
        p->units[i].parts[AXIS_FFN] = (struct op_cost){.weight_bytes = shared_bytes,
                                                       .expert_bytes = dense_ffn.weight_bytes,
                                                       .expert_multiplies = dense_ffn.multiplies,
                                                       .n_experts = 37,
                                                       .n_used_experts = 2};
}

static struct prediction predict(struct plan *plan) {
    assert_true(plan_place(plan, CONTEXT));
    return plan_predict(plan);
}

static size_t n_used(const struct plan *plan) {
    size_t count = 0;
    for (size_t i = 0; i < plan->n_nodes; i++)
        count += plan->nodes[i].n_units > 0;
    return count;
}

static void assert_covers_all(const struct plan *plan) {
    for (size_t axis = 0; axis < AXIS_COUNT; axis++) {
        uint32_t next = 0;
        for (const struct plan_node *node = plan->nodes; node < plan->nodes + plan->n_nodes;
             node++) {
            if (!node->is_partial)
                continue;
            assert_int_equal(node->first_unit, plan->nodes[0].n_units);
            assert_int_equal(node->parts[axis].first, next);
            if (axis == AXIS_FFN || axis == AXIS_VOCABULARY)
                assert_true(node->parts[axis].count > 0 && next % WEIGHT_ROW_ALIGNMENT == 0);
            next += node->parts[axis].count;
        }
        assert_int_equal(next, plan->axis_sizes[axis]);
    }
}

static void a_tensor_split_follows_read_speed(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 1, SPLIT_TENSOR);
    p.nodes[1].profile.speed.read_bytes_per_s *= 3;
    assert_true(plan_place(plan, CONTEXT));
    assert_covers_all(plan);
    assert_int_equal(p.nodes[1].parts[AXIS_KV_HEADS].count, 3);
    assert_in_range(p.nodes[1].parts[AXIS_FFN].count, FFN * 3 / 4 - STRIP_LENGTH,
                    FFN * 3 / 4 + STRIP_LENGTH);
}

static void in_shares_by_hand_the_ffn_makes_up_for_heads(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 2, SPLIT_TENSOR);
    plan->has_shares = true;
    p.nodes[1].share = p.nodes[2].share = p.nodes[3].share = 1;
    assert_true(plan_place(plan, CONTEXT));
    assert_covers_all(plan);
    assert_true(p.nodes[1].parts[AXIS_KV_HEADS].count == 2 &&
                p.nodes[1].parts[AXIS_FFN].count < p.nodes[2].parts[AXIS_FFN].count);
    const double ratio = (double)plan_node_bytes(plan, &p.nodes[1], 0) /
                         (double)plan_node_bytes(plan, &p.nodes[2], 0);
    assert_true(fabs(ratio - 1) < 0.03);
}

static void any_tensor_split_covers_the_model_within_memory(void **state) {
    (void)state;
    int n_with_overflow = 0;
    for (uint64_t seed = 0, round = 0; round < 300; round++) {
        struct problem p;
        struct plan *plan = lan(&p, 2 + random_below(&seed, SOME_NODES - 3), SPLIT_TENSOR);
        plan->axis_sizes[AXIS_FFN] -= random_below(&seed, 100);
        plan->axis_sizes[AXIS_VOCABULARY] -= random_below(&seed, 100);
        p.nodes[1].is_excluded = true;
        uint64_t room = 0;
        for (size_t i = 2; i < plan->n_nodes; i++) {
            p.nodes[i].free_bytes = GB / 4 + random_below(&seed, 500) * (GB / 1000);
            p.nodes[i].profile.speed.read_bytes_per_s = 1e9 * (1 + random_below(&seed, 50));
            room += p.nodes[i].free_bytes - plan->work_bytes;
        }
        assert_true(plan_place(plan, CONTEXT));
        assert_covers_all(plan);
        n_with_overflow += p.nodes[0].n_units > 0;
        assert_true(p.nodes[0].n_units == 0 || room < 6 * GB);
    }
    assert_in_range(n_with_overflow, 30, 200);
}

static void each_mode_is_predicted_to_speed_up_its_own_work(void **state) {
    (void)state;
    struct problem p;
    const struct prediction one = predict(lan(&p, 0, SPLIT_LAYER));
    const struct prediction layers = predict(lan(&p, 1, SPLIT_LAYER));
    const struct prediction tensor = predict(lan(&p, 1, SPLIT_TENSOR));
    assert_in_range(100 * one.answer.tokens_per_s, 385, 395); /* 20 GB/s over 5.07 GB */
    assert_in_range(100 * layers.answer.tokens_per_s / one.answer.tokens_per_s, 98, 99);
    assert_in_range(100 * layers.prompt.tokens_per_s / one.prompt.tokens_per_s, 165, 195);
    assert_in_range(100 * layers.sequences.tokens_per_s / one.sequences.tokens_per_s, 150, 190);
    assert_in_range(100 * tensor.answer.tokens_per_s / one.answer.tokens_per_s, 140, 155);
}

static void the_masters_link_bounds_a_wide_tensor_split(void **state) {
    (void)state;
    struct problem p;
    const struct prediction wide = predict(lan(&p, 31, SPLIT_TENSOR));
    assert_true(wide.answer.tokens_per_s < gigabit.bytes_per_s / (31 * 56 * 3584 * 4));
    assert_true(wide.answer.link_share > 0.5);
    assert_true(wide.seconds > predict(lan(&p, 3, SPLIT_TENSOR)).seconds);
}

static void auto_picks_the_mode_by_the_link(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 1, SPLIT_LAYER);
    assert_true(plan_choose(plan, CONTEXT));
    assert_true(plan->mode == SPLIT_TENSOR && n_used(plan) == 2);
    p.nodes[2].profile.link = (struct link_speed){10e-3, 11e6};
    assert_true(plan_choose(plan, CONTEXT));
    assert_true(plan->mode == SPLIT_LAYER && n_used(plan) == 2);
}

static void a_node_that_shares_its_cores_holds_up_only_a_tensor_split(void **state) {
    (void)state;
    for (enum split_mode mode = SPLIT_LAYER; mode <= SPLIT_TENSOR; mode++) {
        struct problem p;
        const double alone = predict(lan(&p, 1, mode)).answer.tokens_per_s;
        p.nodes[2].profile.speed.contention = 0.5;
        const double sharing = predict(&p.plan).answer.tokens_per_s;
        assert_true(mode == SPLIT_LAYER ? sharing == alone : sharing < 0.98 * alone);
    }
}

static void auto_leaves_out_what_does_not_help(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 3, SPLIT_LAYER);
    p.nodes[3].profile.link.bytes_per_s = 1e5;
    assert_true(plan_choose(plan, CONTEXT));
    assert_true(n_used(plan) > 1 && p.nodes[3].n_units == 0);
    p.nodes[4].profile.speed = (struct speed){2000e9, 100e12, 0};
    assert_true(plan_choose(plan, CONTEXT));
    assert_int_equal(p.nodes[4].n_units, N_LAYERS + 1);
    p.nodes[4].free_bytes = 5 * GB; /* it is filled, and another takes the rest */
    assert_true(plan_choose(plan, CONTEXT));
    assert_in_range(p.nodes[4].n_units, N_LAYERS - 3, N_LAYERS);
}

static void a_long_context_does_not_undo_autos_choice(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 1, SPLIT_LAYER);
    p.nodes[2].profile.speed = (struct speed){2000e9, 100e12, 0};
    p.nodes[2].free_bytes = 5 * GB;
    assert_true(plan_choose(plan, CONTEXT));
    const double seconds = plan_predict(plan).seconds;
    assert_true(plan_place(plan, plan_largest_context(plan, CONTEXT, 1 << 17)));
    assert_true(plan_predict(plan).seconds < 1.06 * seconds);
}

static void auto_is_never_slower_than_a_plan_by_hand(void **state) {
    (void)state;
    for (uint64_t seed = 0, round = 0; round < 100; round++) {
        struct problem p;
        struct plan *plan = lan(&p, 2, SPLIT_LAYER);
        for (size_t i = 1; i < plan->n_nodes; i++) {
            const double factor = exp2(random_below(&seed, 30) / 10.0);
            p.nodes[i].profile.speed = (struct speed){10e9 * factor, 45e9 * factor, 0};
            p.nodes[i].profile.link.round_trip_s *= exp2(random_below(&seed, 6));
        }
        assert_true(plan_choose(plan, CONTEXT));
        const double seconds = plan_predict(plan).seconds;
        plan->has_shares = true;
        for (int trial = 0; trial < 40; trial++) {
            plan->mode = trial % 2;
            for (size_t i = 1; i < plan->n_nodes; i++)
                p.nodes[i] = (struct plan_node){16 * GB, random_below(&seed, 4), i == 1,
                                                .profile = p.nodes[i].profile};
            p.nodes[1 + trial % 3].share++;
            assert_true(seconds < 1.1 * predict(plan).seconds);
        }
    }
}

static void chunks_grow_with_the_prompt_and_shrink_with_the_stages(void **state) {
    (void)state;
    struct pacing pacing = {1, 1, 512, 4};
    assert_int_equal(pacing_rows(&pacing, 512, 512), 512);
    pacing.n_stages = 2;
    assert_int_equal(pacing_rows(&pacing, 512, 512), 48);
    assert_int_equal(pacing_rows(&pacing, 8192, 8192), 192);
    assert_int_equal(pacing_rows(&pacing, 1 << 20, 1 << 20), 512);
    pacing.n_stages = 8;
    assert_int_equal(pacing_rows(&pacing, 8192, 8192), 72);
    assert_int_equal(pacing_rows(&pacing, 8192, 280), 36);
    assert_int_equal(pacing_rows(&pacing, 8192, 20), 24);
    pacing.min_rows = 48; /* so the size of a chunk can change a logit */
    assert_int_equal(pacing_rows(&pacing, 8192, 20), 72);
    pacing.min_rows = 1;
    assert_int_equal(pacing_rows(&pacing, 512, 512), 24);
}

static void experts_count_for_memory_and_the_used_ones_for_speed(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 0, SPLIT_LAYER);
    const struct prediction dense = predict(plan);
    const uint64_t bytes = plan_node_bytes(plan, &p.nodes[1], CONTEXT);
    use_experts(&p, 0);
    const struct prediction sparse = predict(plan);
    assert_int_equal(plan_node_bytes(plan, &p.nodes[1], CONTEXT), bytes);
    const double read_bytes = N_LAYERS * 165e6 * (0.125 + 0.875 * 2 / 37) + 447e6;
    assert_true(fabs(sparse.answer.tokens_per_s * read_bytes / 20e9 - 1) < 0.03);
    assert_true(sparse.prompt.tokens_per_s > 4 * dense.prompt.tokens_per_s);

    use_experts(&p, 10000000);
    const double more_s = 1 / predict(plan).answer.tokens_per_s - 1 / sparse.answer.tokens_per_s;
    assert_true(fabs(more_s - N_LAYERS * 1e7 / 20e9) < 1e-9); /* a shared expert is read whole */

    plan = lan(&p, 4, SPLIT_TENSOR);
    use_experts(&p, 0);
    assert_true(plan_place(plan, CONTEXT));
    assert_covers_all(plan);
    for (size_t i = 1; i < plan->n_nodes; i++)
        assert_int_equal(p.nodes[i].parts[AXIS_FFN].count % (FFN / 37), 0);
}

static void each_axis_is_dealt_by_itself(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = hybrid(lan(&p, 2, SPLIT_TENSOR), p.units);
    assert_true(plan_place(plan, CONTEXT));
    assert_covers_all(plan);
    assert_int_equal(p.nodes[3].parts[AXIS_KV_HEADS].count, 0);
    uint64_t bytes = 0;
    for (size_t i = 1; i <= 3; i++) {
        assert_in_range(p.nodes[i].parts[AXIS_RECURRENT_HEADS].count, 5, 6);
        bytes += plan_node_bytes(plan, &p.nodes[i], CONTEXT) - plan->work_bytes;
    }
    const uint64_t whole = plan_bytes(plan, 0, plan->n_units, CONTEXT) - plan->work_bytes;
    assert_in_range(bytes, whole - 3, whole);
}

static void a_generated_token_reads_one_slot_and_writes_one(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = hybrid(lan(&p, 0, SPLIT_LAYER), p.units);
    const double seconds = 1 / predict(plan).answer.tokens_per_s;
    plan->n_slots *= 2;
    p.units[0].parts[AXIS_RECURRENT_HEADS].block_bytes[STATE_RECURRENT] += 100000000;
    assert_true(fabs(1 / predict(plan).answer.tokens_per_s - seconds - 2 * 1e8 / 20e9) < 1e-9);
}

static double token_seconds(struct plan *plan) {
    return 1 / predict(plan).answer.tokens_per_s;
}

static void every_member_holds_and_reads_what_all_repeat(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 1, SPLIT_TENSOR);
    const double seconds = token_seconds(plan);
    const uint64_t bytes = plan_node_bytes(plan, &p.nodes[2], CONTEXT);
    p.units[5].parts[AXIS_NONE] =
        (struct op_cost){.weight_bytes = GB, .block_bytes[STATE_PAGED] = 1000};
    assert_true(fabs(token_seconds(plan) - seconds - 1.15 * GB / 20e9) < 1e-9);
    assert_int_equal(plan_node_bytes(plan, &p.nodes[2], CONTEXT),
                     bytes + GB + 1000 * CONTEXT / PAGE_TOKENS);
}

static void members_share_the_copy_of_a_cache_that_the_master_lends(void **state) {
    (void)state;
    for (uint32_t n_kept = 2; n_kept <= 3; n_kept++) {
        struct problem p;
        struct plan *plan = lan(&p, 2, SPLIT_TENSOR);
        plan->max_offloaded = plan->n_units - n_kept;
        assert_true(plan_place(plan, CONTEXT));
        const uint64_t bytes = plan_node_bytes(plan, &p.nodes[2], CONTEXT);
        p.units[7].copy.block_bytes[STATE_PAGED] = 1000;
        p.units[7].lender_distance = 5;
        assert_int_equal(plan_node_bytes(plan, &p.nodes[2], CONTEXT) - bytes,
                         n_kept == 3 ? 500 * CONTEXT / PAGE_TOKENS : 0);
    }
}

static void a_hop_carries_the_width_that_enters_its_layer(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 1, SPLIT_LAYER);
    const double seconds = token_seconds(plan), row_s = WIDTH * 4 / gigabit.bytes_per_s;
    const uint32_t cut = p.nodes[2].first_unit;
    p.units[cut - 1].input_width = p.units[cut + 1].input_width = 9 * WIDTH;
    assert_true(token_seconds(plan) == seconds);
    p.units[cut].input_width = 4 * WIDTH;
    assert_true(fabs(token_seconds(plan) - seconds - 3 * row_s) < 1e-9);
    plan->nextn = &(struct layer_cost){.input_width = 5 * WIDTH};
    assert_true(fabs(token_seconds(plan) - seconds - 8 * row_s) < 1e-9);
}

static void a_sum_costs_a_hop_and_its_floats(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = lan(&p, 1, SPLIT_TENSOR);
    const double seconds = token_seconds(plan), row_s = WIDTH * 4 / gigabit.bytes_per_s;
    p.units[5].parts[AXIS_FFN].summed_floats += WIDTH;
    assert_true(fabs(token_seconds(plan) - seconds - row_s) < 1e-9);
    p.units[5].parts[AXIS_FFN].n_sums++;
    const double hop_s = token_seconds(plan) - seconds - row_s;
    assert_true(hop_s > gigabit.round_trip_s / 2 && hop_s < 2 * gigabit.round_trip_s);
}

static void each_reach_of_attention_ends_at_its_own_limit(void **state) {
    (void)state;
    const struct layer_cost units[3] = {
        {.parts[AXIS_KV_HEADS] = {
             .weight_bytes = 1,
             .reaches = {{.bytes = 100, .most = 128}, {.bytes = 10, .most = 2048}, {.bytes = 1}}}}};
    const struct workload work = {
        .units = units, .n_units = 3, .own_units = {0, 1}, .fractions[AXIS_KV_HEADS] = 1};
    const double expected[][2] = {{100, 11100}, {1000, 23800}, {10000, 43280}};
    for (size_t i = 0; i < 3; i++) {
        const struct step_load load = {.n_rows = 1, .n_sequences = 1, .position = expected[i][0]};
        const struct speed speed = {.read_bytes_per_s = 1, .multiplies_per_s = 1};
        assert_true(workload_seconds(&work, speed, load) == 1 + expected[i][1]);
    }
}

static void a_tensor_split_has_only_members_that_support_its_layers(void **state) {
    (void)state;
    for (int has_shares = 0; has_shares < 2; has_shares++) {
        struct problem p;
        struct plan *plan = hybrid(lan(&p, 2, SPLIT_TENSOR), p.units);
        plan->has_shares = has_shares;
        p.nodes[1].share = p.nodes[2].share = p.nodes[3].share = 1;
        p.nodes[2].lacking_features = FEATURE(OP_DELTA_NET);
        assert_true(plan_place(plan, CONTEXT));
        assert_covers_all(plan);
        assert_true(n_used(plan) == 2 && p.nodes[0].n_units == 0 && p.nodes[2].n_units == 0);

        p.nodes[1].is_excluded = true;
        p.nodes[3].lacking_features = FEATURE(OP_DELTA_NET);
        assert_true(plan_place(plan, CONTEXT));
        assert_covers_all(plan);
        assert_int_equal(p.nodes[0].n_units, N_LAYERS - 1);
    }
}

static void auto_gives_a_node_only_the_output_if_that_is_faster(void **state) {
    (void)state;
    for (size_t gpu = 1; gpu <= 2; gpu++) {
        struct problem p;
        struct plan *plan = lan(&p, 1, SPLIT_LAYER);
        for (size_t i = 0; i < N_LAYERS; i++)
            p.units[i].parts[AXIS_KV_HEADS].features = FEATURE(OP_MODULATE);
        p.units[N_LAYERS].parts[AXIS_VOCABULARY].weight_bytes = 2 * GB;
        p.nodes[3 - gpu] = p.nodes[0];
        p.nodes[gpu] = (struct plan_node){.free_bytes = 16 * GB,
                                          .profile.speed = p.nodes[0].profile.speed,
                                          .lacking_features = FEATURE(OP_MODULATE)};
        assert_true(plan_choose(plan, CONTEXT));
        assert_int_equal(p.nodes[gpu].n_units, 0);
        p.nodes[gpu].profile.speed.read_bytes_per_s *= 20;
        assert_true(plan_choose(plan, CONTEXT));
        assert_true(p.nodes[gpu].first_unit == N_LAYERS && p.nodes[gpu].n_units == 1);
    }
}

/* Workers that can link, without the master. */
static struct plan *linked(struct problem *p, size_t n_workers, uint32_t group_size) {
    struct plan *plan = lan(p, n_workers, SPLIT_TENSOR);
    plan->group_size = group_size;
    plan->has_narrow_sums = true;
    plan->n_queries_each = 7;
    for (size_t i = 0; i < N_LAYERS; i++)
        p->units[i].query_share = 7.0 / 8;
    for (size_t i = 0; i < plan->n_nodes; i++)
        p->nodes[i].can_link = true;
    p->nodes[1].is_excluded = true;
    p->nodes[1].free_bytes = 0;
    return plan;
}

/* As in "4 4 2". */
static struct error groups_of(const struct plan *plan) {
    struct error text = {""};
    for (struct members stage = {0}; (stage = plan_next_stage(plan, stage)).count;) {
        const struct error before = text;
        error_set(&text, "%s%s%u", before.message, *before.message ? " " : "", stage.count);
    }
    return text;
}

static void assert_stage_is_whole(const struct plan *plan, struct members stage) {
    const bool has_output = stage.first->first_unit + stage.first->n_units == plan->n_units;
    uint32_t n_queries = 0, n_rows = 0, n_tokens = 0;
    for (const struct plan_node *node = stage.first; node < stage.end; node++) {
        if (node->n_units == 0)
            continue;
        const struct range heads = node->parts[AXIS_KV_HEADS], queries = node->queries;
        assert_true(node->is_partial && node->n_units == stage.first->n_units);
        assert_true(queries.count == 0 || heads.count == 1);
        assert_true(heads.count == 0 ||
                    heads.first * plan->n_queries_each + queries.first == n_queries);
        assert_int_equal(node->parts[AXIS_FFN].first, n_rows);
        assert_int_equal(node->parts[AXIS_VOCABULARY].count > 0, has_output);
        n_queries += queries.count ? queries.count : heads.count * plan->n_queries_each;
        n_rows += node->parts[AXIS_FFN].count;
        n_tokens += node->parts[AXIS_VOCABULARY].count;
    }
    assert_int_equal(n_queries, N_KV_HEADS * plan->n_queries_each);
    assert_int_equal(n_rows, FFN);
    assert_int_equal(n_tokens, has_output ? N_VOCAB : 0);
}

static void any_pipeline_of_groups_covers_the_model_within_memory(void **state) {
    (void)state;
    int n_with_overflow = 0, n_with_repeats = 0;
    for (uint64_t seed = 0, round = 0; round < 200; round++) {
        struct problem p;
        const size_t n_workers = 2 + random_below(&seed, 22);
        struct plan *plan = linked(&p, n_workers, random_below(&seed, 10));
        uint64_t room = 0;
        for (size_t i = 2; i < plan->n_nodes; i++) {
            p.nodes[i].free_bytes = GB / 20 + random_below(&seed, 1500) * (GB / 1000);
            p.nodes[i].profile.speed.read_bytes_per_s = 1e9 * (5 + random_below(&seed, 20));
            p.nodes[i].is_excluded = random_below(&seed, 10) == 0;
            room += p.nodes[i].is_excluded || p.nodes[i].free_bytes < GB / 2
                        ? 0
                        : p.nodes[i].free_bytes - GB / 2;
        }
        assert_true(plan_place(plan, CONTEXT));
        uint32_t next = 0;
        for (struct members stage = {0}; (stage = plan_next_stage(plan, stage)).count;) {
            assert_int_equal(stage.first->first_unit, next);
            assert_true(plan->group_size == 0 || stage.count <= plan->group_size);
            if (stage.count > 1)
                assert_stage_is_whole(plan, stage);
            next += stage.first->n_units;
            n_with_repeats += stage.count > 1 && stage.first->queries.count > 0;
        }
        assert_int_equal(next, plan->n_units);
        n_with_overflow += p.nodes[0].n_units > 0;
        assert_true(p.nodes[0].n_units == 0 || room < 6 * GB);
    }
    assert_in_range(n_with_overflow, 30, 150);
    assert_in_range(n_with_repeats, 10, 200);
}

static void groups_get_layers_by_their_members_speed(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = linked(&p, 5, 2);
    p.nodes[3].profile.speed.multiplies_per_s *= 3;
    assert_true(plan_place(plan, CONTEXT));
    assert_string_equal(groups_of(plan).message, "2 2 1");
    assert_true(p.nodes[2].n_units == 17 && p.nodes[4].n_units == 8 && p.nodes[6].n_units == 4);
}

static void kv_heads_are_repeated_only_where_that_is_faster(void **state) {
    (void)state;
    struct problem p;
    assert_true(plan_place(linked(&p, 6, 0), CONTEXT)); /* two heads would still have one node */
    assert_covers_all(&p.plan);
    const double repeating_s = token_seconds(linked(&p, 8, 0));
    for (size_t i = 0; i < 8; i++)
        assert_true(p.nodes[2 + i].parts[AXIS_KV_HEADS].first == i / 2 &&
                    p.nodes[2 + i].queries.count == 4 - i % 2);
    p.plan.n_queries_each = 1;
    assert_true(token_seconds(&p.plan) > 1.02 * repeating_s);
}

static void a_repeated_cache_gives_way_to_a_long_context(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = linked(&p, 8, 0);
    for (size_t i = 2; i < plan->n_nodes; i++)
        p.nodes[i].free_bytes = GB;
    assert_true(plan_place(plan, CONTEXT) && p.nodes[2].queries.count > 0);
    assert_true(plan_place(plan, 7 * CONTEXT) && p.nodes[0].n_units == 0);
    assert_covers_all(plan);
}

static void a_loss_changes_only_its_own_group(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = linked(&p, 9, 3);
    assert_true(plan_place(plan, CONTEXT));
    const struct problem before = p;
    for (size_t i = 2; i < plan->n_nodes; i++)
        p.nodes[i].held = (struct range){p.nodes[i].first_unit, p.nodes[i].n_units};
    p.nodes[2].is_excluded = true;
    p.nodes[2].held.count = 0;
    assert_true(plan_place(plan, CONTEXT));
    assert_string_equal(groups_of(plan).message, "2 3 3");
    for (size_t i = 5; i < plan->n_nodes; i++) {
        assert_int_equal(p.nodes[i].first_unit, before.nodes[i].first_unit);
        assert_memory_equal(p.nodes[i].parts, before.nodes[i].parts, sizeof p.nodes->parts);
    }
}

static void direct_links_take_the_load_off_the_masters(void **state) {
    (void)state;
    struct problem p;
    const struct prediction direct = predict(linked(&p, 8, 0));
    p.nodes[5].can_link = false;
    const struct prediction relayed = predict(&p.plan);
    assert_true(direct.answer.tokens_per_s > 1.4 * relayed.answer.tokens_per_s);
    assert_true(direct.answer.link_share < 0.05 && relayed.answer.link_share > 0.2);
    assert_true(predict(linked(&p, 28, 1)).prompt.link_share < 0.05);
}

static void the_bottleneck_is_the_slow_node_or_the_slow_link(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = linked(&p, 4, 2);
    assert_true(plan_place(plan, CONTEXT));
    p.nodes[3].profile.speed = (struct speed){5e9, 20e9, 0};
    struct bottleneck found = plan_predict(plan).prompt.bottleneck;
    assert_true(found.kind == BOTTLENECK_NODE && found.node == 3);
    p.nodes[5].profile.link.round_trip_s = 0.1;
    found = plan_predict(plan).answer.bottleneck;
    assert_true(found.kind == BOTTLENECK_SUMS && found.node == 5 && found.share > 0.5);

    plan = linked(&p, 4, 1);
    p.nodes[5].profile.link.bytes_per_s = 1e5;
    found = predict(plan).prompt.bottleneck;
    assert_true(found.kind == BOTTLENECK_HAND_OFF && found.node == 4 && found.peer == 5);

    plan = linked(&p, 28, 1);
    for (size_t i = 2; i < plan->n_nodes; i++)
        p.nodes[i].can_link = false;
    assert_int_equal(predict(plan).prompt.bottleneck.kind, BOTTLENECK_MASTER_LINK);
}

static void auto_makes_a_pipeline_of_groups_of_many_nodes(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = linked(&p, 64, 0);
    assert_true(plan_choose(plan, CONTEXT));
    const struct error chosen = groups_of(plan);
    const double seconds = plan_predict(plan).seconds;
    assert_true(plan->group_size >= 4 && n_used(plan) >= 2 * plan->group_size);
    for (uint32_t size = 1; size <= 64; size *= 2)
        assert_true(seconds < 1.04 * predict(linked(&p, 64, size)).seconds);

    uint64_t seed = 0;
    plan = linked(&p, 64, 0);
    for (size_t i = 2; i < plan->n_nodes; i++) /* links as two measurements of one differ */
        p.nodes[i].profile.link.round_trip_s *= 0.9 + random_below(&seed, 20) / 100.0;
    assert_true(plan_choose(plan, CONTEXT));
    assert_string_equal(groups_of(plan).message, chosen.message);
}

static void auto_keeps_badly_linked_nodes_out_of_groups(void **state) {
    (void)state;
    for (size_t n_workers = 9; n_workers <= 17; n_workers += 8)
        for (int is_on_wifi = 0; is_on_wifi < 2; is_on_wifi++) {
            struct problem p;
            struct plan *plan = linked(&p, n_workers, 0);
            if (is_on_wifi)
                p.nodes[4].profile.link = (struct link_speed){5e-3, 10e6};
            else
                p.nodes[4].can_link = false;
            assert_true(plan_choose(plan, CONTEXT));
            assert_true(!p.nodes[4].is_partial && n_used(plan) >= n_workers - 1);
        }
}

static void drafts_turn_the_choice_towards_a_pipeline(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = linked(&p, 8, 0);
    assert_true(plan_choose(plan, CONTEXT));
    assert_string_equal(groups_of(plan).message, "8");
    assert_true(plan_predict(plan).drafted.tokens_per_s == 0);
    plan->drafter =
        (struct plan_drafter){.hit_rate = 0.9, .max_drafts = 15, .weight_bytes = GB / 4};
    assert_true(plan_choose(plan, CONTEXT));
    assert_true(plan_next_stage(plan, (struct members){0}).count < 8);
    plan->drafter.hit_rate = 0.05;
    assert_true(plan_choose(plan, CONTEXT));
    assert_string_equal(groups_of(plan).message, "8");
}

static void a_slow_drafter_bounds_what_drafts_gain(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = linked(&p, 8, 1);
    plan->drafter =
        (struct plan_drafter){.hit_rate = 0.99, .max_drafts = 15, .weight_bytes = 2 * GB};
    const struct prediction all = predict(plan);
    assert_true(all.drafted.tokens_per_s > all.answer.tokens_per_s &&
                all.drafted.tokens_per_s < 20e9 / (2 * GB));
    assert_int_equal(all.drafted.bottleneck.kind, BOTTLENECK_DRAFTER);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_split_follows_read_speed),
        cmocka_unit_test(in_shares_by_hand_the_ffn_makes_up_for_heads),
        cmocka_unit_test(any_tensor_split_covers_the_model_within_memory),
        cmocka_unit_test(each_mode_is_predicted_to_speed_up_its_own_work),
        cmocka_unit_test(the_masters_link_bounds_a_wide_tensor_split),
        cmocka_unit_test(auto_picks_the_mode_by_the_link),
        cmocka_unit_test(a_node_that_shares_its_cores_holds_up_only_a_tensor_split),
        cmocka_unit_test(auto_leaves_out_what_does_not_help),
        cmocka_unit_test(a_long_context_does_not_undo_autos_choice),
        cmocka_unit_test(auto_is_never_slower_than_a_plan_by_hand),
        cmocka_unit_test(experts_count_for_memory_and_the_used_ones_for_speed),
        cmocka_unit_test(each_axis_is_dealt_by_itself),
        cmocka_unit_test(a_generated_token_reads_one_slot_and_writes_one),
        cmocka_unit_test(every_member_holds_and_reads_what_all_repeat),
        cmocka_unit_test(members_share_the_copy_of_a_cache_that_the_master_lends),
        cmocka_unit_test(a_hop_carries_the_width_that_enters_its_layer),
        cmocka_unit_test(a_sum_costs_a_hop_and_its_floats),
        cmocka_unit_test(each_reach_of_attention_ends_at_its_own_limit),
        cmocka_unit_test(a_tensor_split_has_only_members_that_support_its_layers),
        cmocka_unit_test(auto_gives_a_node_only_the_output_if_that_is_faster),
        cmocka_unit_test(chunks_grow_with_the_prompt_and_shrink_with_the_stages),
        cmocka_unit_test(any_pipeline_of_groups_covers_the_model_within_memory),
        cmocka_unit_test(groups_get_layers_by_their_members_speed),
        cmocka_unit_test(kv_heads_are_repeated_only_where_that_is_faster),
        cmocka_unit_test(a_repeated_cache_gives_way_to_a_long_context),
        cmocka_unit_test(a_loss_changes_only_its_own_group),
        cmocka_unit_test(direct_links_take_the_load_off_the_masters),
        cmocka_unit_test(the_bottleneck_is_the_slow_node_or_the_slow_link),
        cmocka_unit_test(auto_makes_a_pipeline_of_groups_of_many_nodes),
        cmocka_unit_test(auto_keeps_badly_linked_nodes_out_of_groups),
        cmocka_unit_test(drafts_turn_the_choice_towards_a_pipeline),
        cmocka_unit_test(a_slow_drafter_bounds_what_drafts_gain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
