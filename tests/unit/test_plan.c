#include "kernels/numbers.h"
#include "master/cluster/plan/plan.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum { MAX_UNITS = 12, MAX_NODES = 5 };

struct problem {
    struct plan plan;
    struct layer_cost units[MAX_UNITS];
    struct plan_node nodes[MAX_NODES];
};

static struct op_cost *cost_of(struct problem *p, size_t unit) {
    return &p->units[unit].parts[AXIS_FFN];
}

/* Every unit is 100 bytes, and 1 for each page. The first size is the master's. The nodes are
 * equally fast. */
static struct plan *even(struct problem *p, uint32_t n_units, size_t n_nodes,
                         const uint64_t *free_bytes) {
    *p = (struct problem){.plan = {.units = p->units,
                                   .n_units = n_units,
                                   .max_offloaded = UINT32_MAX,
                                   .nodes = p->nodes,
                                   .n_nodes = n_nodes}};
    for (size_t i = 0; i < n_units; i++)
        *cost_of(p, i) =
            (struct op_cost){.weight_bytes = 100, .multiplies = 100, .block_bytes[STATE_PAGED] = 1};
    for (size_t i = 0; i < n_nodes; i++)
        p->nodes[i] = (struct plan_node){.free_bytes = free_bytes[i], .is_master = i == 0};
    return &p->plan;
}

/* `counts` has a digit for each node. */
static void assert_placed(struct plan *plan, const char *counts) {
    char got[MAX_NODES + 1] = "";
    assert_true(plan_place(plan, 64));
    for (size_t i = 0; i < plan->n_nodes; i++)
        got[i] = (char)('0' + plan->nodes[i].n_units);
    assert_string_equal(got, counts);
}

static void shares_follow_speed_within_memory(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 12, 4, (uint64_t[]){9000, 3000, 1000, 2000});
    assert_placed(plan, "0444");
    for (size_t i = 1; i < 4; i++)
        p.nodes[i].profile.speed = (struct speed){1, (double[]){0, 6, 2, 3}[i], 0};
    assert_placed(plan, "0624"); /* the output costs a prompt little */
    p.nodes[1].free_bytes = 110;
    assert_placed(plan, "0147");
    p.nodes[1].free_bytes = 3000;
    p.nodes[2].profile.speed.multiplies_per_s = 1e-3;
    assert_placed(plan, "0714");
}

static void the_master_takes_what_the_listed_nodes_cannot(void **state) {
    (void)state;
    struct problem p;
    assert_placed(even(&p, 9, 3, (uint64_t[]){9000, 310, 250}), "432");
    assert_placed(even(&p, 9, 1, (uint64_t[]){9000}), "9");
}

static void after_a_loss_the_rest_keep_what_they_hold(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 9, 4, (uint64_t[]){9000, 0, 1000, 1000});
    p.nodes[2].held = (struct range){3, 3};
    p.nodes[3].held = (struct range){6, 3};
    assert_placed(plan, "0063");
    p.nodes[2].free_bytes = 410; /* memory comes first */
    assert_placed(plan, "0045");
    p.nodes[3].free_bytes = 310;
    assert_placed(plan, "2043");
}

static void spare_and_small_nodes_are_left_out(void **state) {
    (void)state;
    struct problem p;
    assert_placed(even(&p, 3, 5, (uint64_t[]){9000, 500, 500, 500, 500}), "01110");
    assert_placed(even(&p, 8, 4, (uint64_t[]){9000, 1000, 100, 1000}), "0404");
}

static void shares_by_hand_are_kept_or_refused(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 8, 4, (uint64_t[]){9000, 700, 9000, 9000});
    plan->has_shares = true;
    p.nodes[1].share = 3;
    p.nodes[3].share = 1;
    assert_placed(plan, "0602");
    p.nodes[1].free_bytes = 500;
    assert_false(plan_place(plan, 64));
}

static void a_limit_on_offloading_keeps_layers_on_the_master(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 9, 4, (uint64_t[]){5000, 5000, 5000, 5000});
    plan->max_offloaded = 3;
    assert_placed(plan, "6111");
    p.nodes[2].is_master = true;
    plan->max_offloaded = 2;
    assert_placed(plan, "7101");
    plan->max_offloaded = 6;
    assert_placed(plan, "0333");
}

static void a_default_context_shrinks_before_the_master_takes_layers(void **state) {
    (void)state;
    struct problem p;
    assert_int_equal(plan_largest_context(even(&p, 4, 2, (uint64_t[]){9000, 480}), 640, 6400),
                     1280);
    assert_int_equal(plan_largest_context(even(&p, 4, 2, (uint64_t[]){9000, 9000}), 640, 1000),
                     1000);
    assert_int_equal(plan_largest_context(even(&p, 4, 2, (uint64_t[]){9000, 420}), 640, 6400),
                     2560);
    assert_int_equal(plan_largest_context(even(&p, 4, 2, (uint64_t[]){0, 420}), 640, 6400), 320);
    assert_int_equal(plan_largest_context(even(&p, 4, 2, (uint64_t[]){0, 400}), 640, 6400), 0);
}

static void layers_are_balanced_by_what_a_row_costs(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 9, 3, (uint64_t[]){9000, 9000, 9000});
    for (size_t i = 4; i < 8; i++) /* a row uses a hundredth of these */
        *cost_of(&p, i) = (struct op_cost){
            .expert_bytes = 100, .expert_multiplies = 10000, .n_experts = 200, .n_used_experts = 2};
    assert_placed(plan, "045");
    cost_of(&p, 0)->state_multiplies = 130; /* floats, which are as slow as four more layers */
    assert_placed(plan, "027");
}

static void slots_take_the_same_memory_in_any_context(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 4, 1, (uint64_t[]){9000});
    *cost_of(&p, 0) = (struct op_cost){.weight_bytes = 100, .block_bytes[STATE_RECURRENT] = 10};
    plan->n_slots = 7;
    assert_int_equal(plan_bytes(plan, 0, 1, 64), 170);
    assert_int_equal(plan_bytes(plan, 0, 2, 6400), 170 + 200);
}

static void slots_are_added_while_the_master_takes_no_more_layers(void **state) {
    (void)state;
    for (uint32_t room = 0; room < 100; room += 5) {
        struct problem p;
        struct plan *plan = even(&p, 4, 2, (uint64_t[]){9000, 424 + room});
        cost_of(&p, 1)->block_bytes[STATE_RECURRENT] = 10;
        plan->n_slots = 2;
        plan_add_slots(plan, 64, 8);
        assert_int_equal(plan->n_slots, min_size(2 + room / 10, 8));
        assert_placed(plan, "04");
    }
}

static void a_node_gets_only_units_that_it_supports(void **state) {
    (void)state;
    for (int has_shares = 0; has_shares < 2; has_shares++) {
        struct problem p;
        struct plan *plan = even(&p, 9, 3, (uint64_t[]){9000, 9000, 9000});
        plan->has_shares = has_shares;
        p.nodes[1].share = p.nodes[2].share = 1;
        cost_of(&p, 1)->formats = 1 << FORMAT_Q8_0;
        cost_of(&p, 6)->features = FEATURE(OP_DELTA_NET);
        p.nodes[2].lacking_features = FEATURE(OP_DELTA_NET);
        assert_placed(plan, "072");
        p.nodes[1].lacking_features = FEATURE(OP_DELTA_NET);
        assert_placed(plan, "711");
        plan->max_offloaded = 1;
        assert_placed(plan, "810");
        plan->max_offloaded = UINT32_MAX;
        p.nodes[2].lacking_features = p.nodes[1].lacking_features = 0;
        p.nodes[1].lacking_formats = 1 << FORMAT_Q8_0;
        assert_placed(plan, "018");
    }
}

static void a_node_that_cannot_run_the_last_layer_is_not_handed_the_output(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 5, 2, (uint64_t[]){9000, 9000});
    cost_of(&p, 3)->features = p.nodes[1].lacking_features = FEATURE(OP_SLICE);
    assert_placed(plan, "50");
    p.nodes[1].held = (struct range){4, 1};
    assert_placed(plan, "41");
}

static void a_lost_nodes_layers_go_only_to_nodes_that_support_them(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 9, 4, (uint64_t[]){9000, 0, 1000, 1000});
    p.nodes[2].held = (struct range){3, 3};
    p.nodes[3].held = (struct range){6, 3};
    cost_of(&p, 1)->features = p.nodes[2].lacking_features = FEATURE(OP_CONVOLVE);
    assert_placed(plan, "0018");
    p.nodes[3].lacking_features = FEATURE(OP_CONVOLVE);
    assert_placed(plan, "2043");
}

/* Units 3, 4 and 5 read unit 2's cache. */
static void only_a_node_without_the_lender_pays_for_a_copy_of_a_cache(void **state) {
    (void)state;
    struct problem p;
    struct plan *plan = even(&p, 7, 3, (uint64_t[]){0, 441, 351});
    cost_of(&p, 2)->block_bytes[STATE_PAGED] = 40;
    for (size_t i = 3; i <= 5; i++) {
        cost_of(&p, i)->block_bytes[STATE_PAGED] = 0;
        p.units[i].copy.block_bytes[STATE_PAGED] = 40;
        p.units[i].lender_distance = 1;
    }
    assert_int_equal(plan_bytes(plan, 2, 3, 128), 300 + 80);
    assert_int_equal(plan_bytes(plan, 3, 3, 128), 300 + 80);
    assert_int_equal(plan_bytes(plan, 6, 1, 128), 100 + 2);
    assert_false(plan_place(plan, 64));
    p.nodes[1].free_bytes = 442;
    p.nodes[2].free_bytes = 341;
    assert_placed(plan, "043");
    p.nodes[2].free_bytes = 340;
    assert_false(plan_place(plan, 64));
}

static bool allows_run(const struct plan *plan, size_t node, uint32_t first, uint32_t n_units) {
    for (uint32_t unit = first; unit < first + n_units; unit++)
        if (!plan_allows(plan, &plan->nodes[node], unit))
            return false;
    return true;
}

static bool any_cut_fits(const struct plan *plan, size_t node, uint32_t first) {
    if (node == plan->n_nodes)
        return first == plan->n_units;
    for (uint32_t n = 0; first + n <= plan->n_units; n++)
        if (plan_bytes(plan, first, n, 64) <= plan->nodes[node].free_bytes &&
            allows_run(plan, node, first, n) && any_cut_fits(plan, node + 1, first + n))
            return true;
    return false;
}

static void a_plan_is_found_whenever_there_is_one(void **state) {
    (void)state;
    int n_fitting = 0;
    for (uint64_t seed = 0, round = 0; round < 5000; round++) {
        struct problem p;
        const uint32_t n_units = 2 + random_below(&seed, MAX_UNITS - 1);
        struct plan *plan =
            even(&p, n_units, 1 + random_below(&seed, MAX_NODES), (uint64_t[MAX_NODES]){0});
        plan->work_bytes = random_below(&seed, 50);
        for (size_t i = 0; i < n_units; i++) {
            cost_of(&p, i)->weight_bytes = 1 + random_below(&seed, 200);
            cost_of(&p, i)->features = FEATURE(random_below(&seed, 4));
        }
        for (size_t i = 2; round % 3 == 0 && i < n_units; i++) { /* two caches, read in turn */
            cost_of(&p, i % 2)->block_bytes[STATE_PAGED] = 60;
            p.units[i].copy.block_bytes[STATE_PAGED] = 60;
            p.units[i].lender_distance = 2;
        }
        for (size_t i = 0; i < plan->n_nodes; i++) {
            p.nodes[i].free_bytes = random_below(&seed, 600);
            p.nodes[i].lacking_features = i > 0 && round % 2 ? FEATURE(random_below(&seed, 6)) : 0;
        }
        const bool fits = plan_place(plan, 64);
        assert_int_equal(fits, any_cut_fits(plan, 0, 0));
        uint32_t next = 0;
        for (size_t i = 0; i < plan->n_nodes; next += p.nodes[i++].n_units) {
            assert_int_equal(p.nodes[i].first_unit, next);
            assert_true(allows_run(plan, i, next, p.nodes[i].n_units));
        }
        assert_int_equal(next, n_units);
        n_fitting += fits;
    }
    assert_in_range(n_fitting, 1000, 4000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_follow_speed_within_memory),
        cmocka_unit_test(the_master_takes_what_the_listed_nodes_cannot),
        cmocka_unit_test(after_a_loss_the_rest_keep_what_they_hold),
        cmocka_unit_test(spare_and_small_nodes_are_left_out),
        cmocka_unit_test(shares_by_hand_are_kept_or_refused),
        cmocka_unit_test(a_limit_on_offloading_keeps_layers_on_the_master),
        cmocka_unit_test(a_default_context_shrinks_before_the_master_takes_layers),
        cmocka_unit_test(layers_are_balanced_by_what_a_row_costs),
        cmocka_unit_test(slots_take_the_same_memory_in_any_context),
        cmocka_unit_test(slots_are_added_while_the_master_takes_no_more_layers),
        cmocka_unit_test(a_node_gets_only_units_that_it_supports),
        cmocka_unit_test(a_node_that_cannot_run_the_last_layer_is_not_handed_the_output),
        cmocka_unit_test(a_lost_nodes_layers_go_only_to_nodes_that_support_them),
        cmocka_unit_test(only_a_node_without_the_lender_pays_for_a_copy_of_a_cache),
        cmocka_unit_test(a_plan_is_found_whenever_there_is_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
