#include "master/cluster/team.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/narrow.h"
#include "master/cluster/vocabulary_split.h"

struct member {
    struct node *node;
    size_t n_asked, n_results; /* in this step: one for each sum, and one for the end */
    /* A pair's latest parts. The other node is at most one sum behind, and may still read the
     * older. */
    struct buffer parts[2];
};

struct team {
    size_t n_members, n_sums;
    struct member *members;
    size_t *sending_order; /* workers first: a device in this process may take the sender's core */
    struct vocabulary_part *vocabulary; /* for each member; it also holds its latest result */
    const struct step *step;
    struct buffer sum;
    struct merged_logits merged;
};

struct team *team_new(struct node *nodes, size_t n_nodes, struct error *err) {
    struct team *team = calloc(1, sizeof *team);
    if (!team || !(team->members = calloc(n_nodes, sizeof *team->members)) ||
        !(team->sending_order = calloc(n_nodes, sizeof *team->sending_order)) ||
        !(team->vocabulary = calloc(n_nodes, sizeof *team->vocabulary))) {
        team_free(team);
        error_set(err, "out of memory");
        return NULL;
    }
    team->n_members = n_nodes;
    team->n_sums = BUFFER_COUNT(&nodes->subgraph.reduces, struct reduce);
    for (size_t i = 0; i < n_nodes; i++) {
        team->members[i].node = &nodes[i];
        team->vocabulary[i].tokens = nodes[i].summary.share.parts[AXIS_VOCABULARY];
    }
    for (size_t i = 0, n_workers = 0, n_local = 0; i < n_nodes; i++)
        team->sending_order[nodes[i].summary.device->worker ? n_workers++ : n_nodes - ++n_local] =
            i;
    return team;
}

void team_free(struct team *team) {
    if (!team)
        return;
    for (size_t i = 0; i < team->n_members; i++) {
        buffer_free(&team->members[i].parts[0]);
        buffer_free(&team->members[i].parts[1]);
        vocabulary_part_clear(&team->vocabulary[i]);
    }
    merged_logits_clear(&team->merged);
    buffer_free(&team->sum);
    free(team->members);
    free(team->sending_order);
    free(team->vocabulary);
    free(team);
}

bool team_submit(struct team *team, const struct step *step, const struct buffer *input,
                 struct error *err) {
    team->step = step;
    for (size_t turn = 0; turn < team->n_members; turn++) {
        const size_t i = team->sending_order[turn];
        struct member *member = &team->members[i];
        member->n_asked = 1;
        member->n_results = 0;
        if (!vocabulary_part_ask(&team->vocabulary[i], step, err) ||
            !node_submit(member->node, &team->vocabulary[i].step, input, err))
            return false;
    }
    return true;
}

static bool resume(struct member *member, const struct buffer *values, bool lacks_own_part,
                   bool is_narrow, struct error *err) {
    const struct sum sum = {BUFFER_ITEMS(values, float), BUFFER_COUNT(values, float),
                            lacks_own_part, is_narrow};
    member->n_asked++;
    if (values->failed)
        return fail_no_memory(err);
    return node_resume(member->node, &sum, err);
}

/* Two parts add to the same bits in either order. So each goes to the other node as soon as it is
 * there, and neither waits for a round trip. */
static bool pass_to_other(struct team *team, size_t index, struct error *err) {
    const struct step_result *result = team->vocabulary[index].result;
    struct buffer *part = &team->members[index].parts[team->members[index].n_results % 2];
    buffer_truncate(part, 0);
    buffer_append(part, result->values, result->n_values * sizeof *result->values);
    return resume(&team->members[1 - index], part, true, result->is_narrow, err);
}

static bool send_sum(struct team *team, struct error *err) {
    buffer_truncate(&team->sum, 0);
    for (size_t i = 0; i < team->n_members && !team->sum.failed; i++) {
        const struct step_result *part = team->vocabulary[i].result;
        const size_t n_summed = team->sum.size ? part->n_values : 0;
        if (team->sum.size == 0)
            buffer_append(&team->sum, part->values, part->n_values * sizeof *part->values);
        float *sum = BUFFER_ITEMS(&team->sum, float);
        for (size_t at = 0; at < n_summed; at++)
            sum[at] += part->values[at];
    }
    const bool is_narrow = team->vocabulary[0].result->is_narrow;
    if (is_narrow)
        narrow_round(BUFFER_ITEMS(&team->sum, float), BUFFER_COUNT(&team->sum, float),
                     BUFFER_ITEMS(&team->sum, float));
    for (size_t turn = 0; turn < team->n_members; turn++)
        if (!resume(&team->members[team->sending_order[turn]], &team->sum, false, is_narrow, err))
            return false;
    return true;
}

bool team_awaits(const struct team *team, size_t index) {
    return team->members[index].n_results < team->members[index].n_asked;
}

static bool all_have(const struct team *team, size_t n_results) {
    for (size_t i = 0; i < team->n_members; i++)
        if (team->members[i].n_results != n_results)
            return false;
    return true;
}

static bool collect_member(struct team *team, size_t index, bool *has_news, struct error *err) {
    struct member *member = &team->members[index];
    struct vocabulary_part *own = &team->vocabulary[index];
    const bool is_sum = member->n_results < team->n_sums;
    const struct reduce *reduces = BUFFER_ITEMS(&member->node->subgraph.reduces, struct reduce);
    if (!node_collect(member->node, &own->step, is_sum ? &reduces[member->n_results] : NULL,
                      &own->result, err))
        return false;
    if (!own->result)
        return true;
    *has_news = true;
    member->n_results++;
    if (is_sum && team->n_members == 2)
        return pass_to_other(team, index, err);
    return !is_sum || !all_have(team, member->n_results) || send_sum(team, err);
}

bool team_collect(struct team *team, const struct step_result **result, struct error *err) {
    *result = NULL;
    for (bool has_news = true; has_news;) {
        has_news = false;
        for (size_t i = 0; i < team->n_members; i++)
            if (team_awaits(team, i) && !collect_member(team, i, &has_news, err))
                return false;
    }
    if (!all_have(team, team->n_sums + 1))
        return true;
    *result = team->step->port != PORT_LOGITS ? team->vocabulary[0].result : &team->merged.result;
    return team->step->port != PORT_LOGITS ||
           merged_logits_fill(&team->merged, team->step, team->vocabulary, team->n_members, err);
}
