#include "master/cluster/pipeline/tensor_group.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/narrow.h"
#include "master/cluster/pipeline/vocabulary_split.h"

struct group_member {
    struct node *node;
    size_t n_asked, n_results; /* in this step: one for each sum, and one for the end */
    /* A pair's latest parts. The other node is at most one sum behind, and may still read the
     * older. */
    struct buffer parts[2];
};

struct tensor_group {
    size_t n_members;
    struct group_member *members;
    size_t *sending_order; /* workers first: a device in this process may take the sender's core */
    struct vocabulary_part *vocabulary; /* for each member; it also holds its latest result */
    enum node_segment segment;          /* these five are of the step under way */
    const struct step *step;
    size_t n_sums; /* that pass the master */
    bool is_direct, is_cancelled;
    struct buffer sum;
    struct merged_logits merged;
};

struct tensor_group *tensor_group_new(struct node *nodes, size_t n_nodes, struct error *err) {
    struct tensor_group *group = calloc(1, sizeof *group);
    if (!group || !(group->members = calloc(n_nodes, sizeof *group->members)) ||
        !(group->sending_order = calloc(n_nodes, sizeof *group->sending_order)) ||
        !(group->vocabulary = calloc(n_nodes, sizeof *group->vocabulary))) {
        tensor_group_free(group);
        error_set(err, "out of memory");
        return NULL;
    }
    group->n_members = n_nodes;
    for (size_t i = 0; i < n_nodes; i++) {
        group->members[i].node = &nodes[i];
        group->vocabulary[i].tokens = nodes[i].summary.share.parts[AXIS_VOCABULARY];
    }
    for (size_t i = 0, n_workers = 0, n_local = 0; i < n_nodes; i++)
        group->sending_order[nodes[i].summary.device->worker ? n_workers++ : n_nodes - ++n_local] =
            i;
    return group;
}

void tensor_group_free(struct tensor_group *group) {
    if (!group)
        return;
    for (size_t i = 0; i < group->n_members; i++) {
        buffer_free(&group->members[i].parts[0]);
        buffer_free(&group->members[i].parts[1]);
        vocabulary_part_clear(&group->vocabulary[i]);
    }
    merged_logits_clear(&group->merged);
    buffer_free(&group->sum);
    free(group->members);
    free(group->sending_order);
    free(group->vocabulary);
    free(group);
}

bool tensor_group_submit(struct tensor_group *group, enum node_segment segment,
                         const struct step *step, const struct step *steps,
                         const struct buffer *input, struct error *err) {
    group->segment = segment;
    group->step = step;
    group->is_direct = steps->path.n_members > 0;
    group->is_cancelled = false;
    group->n_sums =
        group->is_direct
            ? 0
            : BUFFER_COUNT(&node_subgraph(group->members->node, segment)->reduces, struct reduce);
    for (size_t turn = 0; turn < group->n_members; turn++) {
        const size_t i = group->sending_order[turn];
        struct group_member *member = &group->members[i];
        member->n_asked = 1;
        member->n_results = 0;
        if (!vocabulary_part_ask(&group->vocabulary[i], &steps[i], err) ||
            !node_submit(member->node, segment, &group->vocabulary[i].step, input, err))
            return false;
    }
    return true;
}

static bool resume(struct tensor_group *group, size_t index, const struct buffer *values,
                   bool lacks_own_part, bool is_narrow, struct error *err) {
    struct group_member *member = &group->members[index];
    const struct sum sum = {.values = BUFFER_ITEMS(values, float),
                            .n_values = BUFFER_COUNT(values, float),
                            .lacks_own_part = lacks_own_part,
                            .is_narrow = is_narrow};
    member->n_asked++;
    if (values->failed)
        return fail_no_memory(err);
    return node_resume(member->node, group->segment, &sum, err);
}

/* Two parts add to the same bits in either order. So each goes to the other node as soon as it is
 * there, and neither waits for a round trip. */
static bool pass_to_other(struct tensor_group *group, size_t index, struct error *err) {
    const struct step_result *result = group->vocabulary[index].result;
    struct buffer *part = &group->members[index].parts[group->members[index].n_results % 2];
    buffer_truncate(part, 0);
    buffer_append(part, result->values, result->n_values * sizeof *result->values);
    return resume(group, 1 - index, part, true, result->is_narrow, err);
}

static bool send_sum(struct tensor_group *group, struct error *err) {
    buffer_truncate(&group->sum, 0);
    for (size_t i = 0; i < group->n_members && !group->sum.failed; i++) {
        const struct step_result *part = group->vocabulary[i].result;
        const size_t n_summed = group->sum.size ? part->n_values : 0;
        if (group->sum.size == 0)
            buffer_append(&group->sum, part->values, part->n_values * sizeof *part->values);
        float *sum = BUFFER_ITEMS(&group->sum, float);
        for (size_t at = 0; at < n_summed; at++)
            sum[at] += part->values[at];
    }
    const bool is_narrow = group->vocabulary[0].result->is_narrow;
    if (is_narrow)
        narrow_round(BUFFER_ITEMS(&group->sum, float), BUFFER_COUNT(&group->sum, float),
                     BUFFER_ITEMS(&group->sum, float));
    for (size_t turn = 0; turn < group->n_members; turn++)
        if (!resume(group, group->sending_order[turn], &group->sum, false, is_narrow, err))
            return false;
    return true;
}

static bool awaits(const struct tensor_group *group, size_t index) {
    return group->members[index].n_results < group->members[index].n_asked;
}

bool tensor_group_cancel(struct tensor_group *group) {
    group->is_cancelled = group->is_direct;
    for (size_t i = 0; group->is_cancelled && i < group->n_members; i++) {
        struct device *device = node_device(group->members[i].node);
        if (awaits(group, i))
            device->ops->cancel(device, 0);
    }
    return group->is_cancelled;
}

static bool all_have(const struct tensor_group *group, size_t n_results) {
    for (size_t i = 0; i < group->n_members; i++)
        if (group->members[i].n_results != n_results)
            return false;
    return true;
}

static bool collect_member(struct tensor_group *group, size_t index, bool *has_progressed,
                           struct error *err) {
    struct group_member *member = &group->members[index];
    struct vocabulary_part *own = &group->vocabulary[index];
    const bool is_sum = member->n_results < group->n_sums;
    const struct reduce *reduces =
        BUFFER_ITEMS(&node_subgraph(member->node, group->segment)->reduces, struct reduce);
    if (group->is_cancelled
            ? !node_skip_result(member->node, &own->step, &own->result, err)
            : !node_collect(member->node, group->segment, &own->step,
                            is_sum ? &reduces[member->n_results] : NULL, &own->result, err))
        return false;
    if (!own->result)
        return true;
    *has_progressed = true;
    member->n_results++;
    if (is_sum && group->n_members == 2)
        return pass_to_other(group, index, err);
    return !is_sum || !all_have(group, member->n_results) || send_sum(group, err);
}

/* The members have the same activations, so any that gives them will do. */
static const struct step_result *leading_result(const struct tensor_group *group) {
    const struct step_result *leading = group->vocabulary[0].result;
    for (size_t i = 1; i < group->n_members && !step_is_cut_off(leading); i++) {
        const struct step_result *result = group->vocabulary[i].result;
        if (step_is_cut_off(result) || leading->ending == ENDING_WITHHELD)
            leading = result;
    }
    return leading;
}

bool tensor_group_collect(struct tensor_group *group, const struct step_result **result,
                          struct error *err) {
    *result = NULL;
    for (bool has_progressed = true; has_progressed;) {
        has_progressed = false;
        for (size_t i = 0; i < group->n_members; i++)
            if (awaits(group, i) && !collect_member(group, i, &has_progressed, err))
                return false;
    }
    if (!all_have(group, group->n_sums + 1))
        return true;
    const struct step_result *leading = leading_result(group);
    const bool has_logits =
        !group->is_cancelled && !step_is_cut_off(leading) &&
        segment_port(&node_subgraph(group->members->node, group->segment)->segment,
                     group->step->port) == PORT_LOGITS;
    *result = has_logits ? &group->merged.result : leading;
    return !has_logits || merged_logits_fill(&group->merged, group->step, group->vocabulary,
                                             group->n_members, err);
}
