/* The tensor split. KV heads, FFN rows and the vocabulary are dealt out a piece at a time, each to
 * the node that would finish it first and has the room.
 *
 * Nodes wait for each other after attention and again after the FFN, so a node with fewer heads
 * gains nothing by more FFN rows. Those make up for heads only in shares by hand, and for memory.
 */
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

enum { PIECES_PER_NODE = 32 };

struct deal {
    struct plan *plan;
    uint32_t n_kept;
    bool heeds_memory;
    struct fractions bytes, weight_bytes; /* the second without the KV cache */
};

enum thing { HEADS, VOCABULARY, FFN };

static struct range *range_of(struct plan_node *node, enum thing thing) {
    return thing == HEADS ? &node->kv_heads : thing == FFN ? &node->ffn : &node->vocabulary;
}

static uint32_t total_of(const struct plan *plan, enum thing thing) {
    return thing == HEADS ? plan->n_kv_heads : thing == FFN ? plan->ffn_width : plan->n_vocab;
}

/* Whole strips where they are fine enough, since a worker's cache holds those. */
static uint32_t piece_of(const struct plan *plan, enum thing thing, size_t n_members) {
    if (thing == FFN && plan->n_experts)
        return plan->ffn_width / plan->n_experts;
    uint32_t piece = thing == HEADS ? 1 : STRIP_LENGTH;
    while (piece > WEIGHT_ROW_ALIGNMENT &&
           total_of(plan, thing) / piece < PIECES_PER_NODE * n_members)
        piece /= 2;
    return piece;
}

static double weight_of(const struct deal *deal, const struct plan_node *node) {
    if (node->is_excluded || (node->is_master && deal->n_kept > 0))
        return 0;
    if (deal->plan->has_shares)
        return node->share;
    return deal->heeds_memory ? plan_speed(node).read_bytes_per_s : (double)node->free_bytes;
}

static double layer_bytes(const struct plan *plan, const struct plan_node *node,
                          struct fractions bytes) {
    const struct fractions part = plan_fractions(plan, node);
    return part.heads * bytes.heads + part.ffn * bytes.ffn;
}

static bool has_room(const struct deal *deal, const struct plan_node *node) {
    const double output_bytes =
        plan_fractions(deal->plan, node).vocabulary * deal->bytes.vocabulary;
    return !deal->heeds_memory || (double)deal->plan->work_bytes +
                                          layer_bytes(deal->plan, node, deal->bytes) +
                                          output_bytes <
                                      (double)node->free_bytes;
}

/* Every member has some of the FFN and of the vocabulary. Returns how many there are. */
static size_t enrol(const struct deal *deal, uint32_t ffn_piece, uint32_t vocabulary_piece) {
    struct plan *plan = deal->plan;
    size_t n_members = 0;
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++) {
        node->is_partial = true;
        node->kv_heads.count = 0;
        node->ffn.count = ffn_piece;
        node->vocabulary.count = vocabulary_piece;
        node->is_partial = deal->n_kept < plan->n_units && weight_of(deal, node) > 0 &&
                           has_room(deal, node) && n_members * ffn_piece < plan->ffn_width &&
                           n_members * vocabulary_piece < plan->n_vocab;
        node->first_unit = deal->n_kept;
        node->n_units = node->is_partial ? plan->n_units - deal->n_kept : 0;
        n_members += node->is_partial;
    }
    return n_members;
}

static struct plan_node *best_taker(const struct deal *deal, enum thing thing, uint32_t piece) {
    struct plan *plan = deal->plan;
    struct plan_node *best = NULL;
    double least = INFINITY;
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++) {
        if (!node->is_partial)
            continue;
        struct range *range = range_of(node, thing);
        range->count += piece;
        const bool makes_up = thing == FFN && plan->has_shares && deal->bytes.ffn > 0;
        const double load =
            (makes_up ? layer_bytes(plan, node, deal->weight_bytes) : range->count) /
            weight_of(deal, node);
        if ((!best || load < least) && has_room(deal, node)) {
            best = node;
            least = load;
        }
        range->count -= piece;
    }
    return best;
}

/* The last piece may be short. */
static bool deal_out(const struct deal *deal, enum thing thing, uint32_t piece, uint32_t n_dealt) {
    struct plan *plan = deal->plan;
    const uint32_t total = total_of(plan, thing);
    for (; n_dealt < total; n_dealt += piece) {
        struct plan_node *taker = best_taker(deal, thing, piece);
        if (!taker)
            return false;
        range_of(taker, thing)->count += piece;
    }
    uint32_t first = 0;
    for (struct plan_node *node = plan->nodes + 1; node < plan->nodes + plan->n_nodes; node++) {
        struct range *range = range_of(node, thing);
        *range = (struct range){
            first, node->is_partial ? (uint32_t)min_size(range->count, total - first) : 0};
        first += range->count;
    }
    return true;
}

static bool try_deal(struct plan *plan, uint32_t n_kept, uint32_t n_context, bool heeds_memory) {
    const struct deal deal = {plan, n_kept, heeds_memory,
                              plan_divisible_bytes(plan, n_kept, plan_pages(plan, n_context)),
                              plan_divisible_bytes(plan, n_kept, 0)};
    plan->nodes[0].first_unit = 0;
    plan->nodes[0].n_units = n_kept;
    size_t n_willing = 0;
    for (size_t i = 1; i < plan->n_nodes; i++)
        n_willing += weight_of(&deal, &plan->nodes[i]) > 0;
    const uint32_t ffn_piece = piece_of(plan, FFN, n_willing);
    const uint32_t vocabulary_piece = piece_of(plan, VOCABULARY, n_willing);
    const uint32_t n_members = (uint32_t)enrol(&deal, ffn_piece, vocabulary_piece);
    if (n_kept == plan->n_units)
        return true;
    if (!deal_out(&deal, HEADS, 1, 0) ||
        !deal_out(&deal, VOCABULARY, vocabulary_piece, n_members * vocabulary_piece) ||
        !deal_out(&deal, FFN, ffn_piece, n_members * ffn_piece))
        return false;
    for (size_t i = 1; n_members == 1 && i < plan->n_nodes; i++)
        plan->nodes[i].is_partial = false;
    return true;
}

/* The master keeps the fewest layers that leave the others a part that they can hold. */
void place_tensor(struct plan *plan, uint32_t n_context, bool heeds_memory) {
    uint32_t too_few = plan_least_kept(plan), enough = plan->n_units;
    if (try_deal(plan, too_few, n_context, heeds_memory))
        return;
    while (too_few + 1 < enough) {
        const uint32_t middle = (too_few + enough) / 2;
        *(try_deal(plan, middle, n_context, heeds_memory) ? &enough : &too_few) = middle;
    }
    try_deal(plan, enough, n_context, heeds_memory);
}
