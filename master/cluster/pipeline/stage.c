#include "master/cluster/pipeline/stage.h"

#include <assert.h>
#include <stdlib.h>

#include "master/cluster/pipeline/tensor_group.h"

struct visit {
    enum node_segment segment;
    struct step step;
    struct activations *activations;
    bool is_cancelled;
};

struct stage {
    struct node *nodes;
    size_t n_nodes;
    struct tensor_group *group;            /* NULL for whole layers */
    struct visit visits[DEVICE_MAX_STEPS]; /* by place, as a ring */
    uint64_t n_given, n_taken;
};

size_t stage_count_nodes(const struct node *nodes, size_t n_nodes) {
    const struct share *first = &nodes->summary.share;
    size_t count = 1;
    while (first->is_partial && count < n_nodes && nodes[count].summary.share.is_partial &&
           share_units(&nodes[count].summary.share).first == share_units(first).first)
        count++;
    return count;
}

struct stage *stage_new(struct node *nodes, size_t n_nodes, struct error *err) {
    struct stage *stage = malloc(sizeof *stage);
    if (!stage) {
        error_set(err, "out of memory");
        return NULL;
    }
    *stage = (struct stage){.nodes = nodes, .n_nodes = n_nodes};
    if (!nodes->summary.share.is_partial || (stage->group = tensor_group_new(nodes, n_nodes, err)))
        return stage;
    stage_free(stage);
    return NULL;
}

void stage_free(struct stage *stage) {
    if (stage)
        tensor_group_free(stage->group);
    free(stage);
}

bool stage_takes_more(const struct stage *stage) {
    return stage->n_given - stage->n_taken < (stage->group ? 1 : DEVICE_MAX_STEPS);
}

bool stage_is_idle(const struct stage *stage) {
    return stage->n_given == stage->n_taken;
}

uint64_t stage_next_place(const struct stage *stage) {
    return stage->n_taken + 1;
}

static struct visit *visit_at(struct stage *stage, uint64_t place) {
    assert(place > stage->n_taken && place <= stage->n_given);
    return &stage->visits[place % DEVICE_MAX_STEPS];
}

bool stage_submit(struct stage *stage, enum node_segment segment, const struct step *step,
                  struct activations *activations, uint64_t *place, struct error *err) {
    *place = ++stage->n_given;
    struct visit *visit = visit_at(stage, *place);
    *visit = (struct visit){.segment = segment, .step = *step, .activations = activations};
    return stage->group
               ? tensor_group_submit(stage->group, segment, &visit->step, &activations->values, err)
               : node_submit(stage->nodes, segment, &visit->step, &activations->values, err);
}

bool stage_cancel(struct stage *stage, uint64_t place) {
    if (stage->group)
        return false;
    visit_at(stage, place)->is_cancelled = true;
    node_device(stage->nodes)->ops->cancel(node_device(stage->nodes), stage->n_given - place);
    return true;
}

bool stage_collect(struct stage *stage, const struct step_result **result, struct error *err) {
    static const struct step_result nothing;
    const struct visit *visit = visit_at(stage, stage_next_place(stage));
    bool has_come = false;
    *result = NULL;
    const bool ok = stage->group          ? tensor_group_collect(stage->group, result, err)
                    : visit->is_cancelled ? node_skip_result(stage->nodes, &has_come, err)
                                          : node_collect(stage->nodes, visit->segment, &visit->step,
                                                         NULL, result, err);
    if (has_come)
        *result = &nothing;
    stage->n_taken += ok && *result;
    return ok;
}

bool stage_awaits(const struct stage *stage, size_t index) {
    return stage->group ? tensor_group_awaits(stage->group, index) : !stage_is_idle(stage);
}
