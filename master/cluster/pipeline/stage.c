#include "master/cluster/pipeline/stage.h"

#include <assert.h>
#include <stdlib.h>

#include "master/cluster/pipeline/tensor_group.h"

struct visit {
    enum node_segment segment;
    struct step step;
    struct activations *activations;
    uint64_t input_tag;
    bool is_cancelled;
};

struct stage {
    struct node *nodes;
    size_t n_nodes;
    struct wiring *wiring;
    const struct stage *next;              /* NULL for the last */
    struct tensor_group *group;            /* NULL for whole layers */
    struct step *steps;                    /* what each node is being sent */
    struct visit visits[DEVICE_MAX_STEPS]; /* by place, as a ring */
    uint64_t n_given, n_taken;
    uint64_t settled_tag; /* of the latest input that it is done with */
    bool is_cut_off;      /* its steps wait to be sent again */
};

struct stage *stage_new(struct node *nodes, size_t n_nodes, struct wiring *wiring,
                        struct stage *before, struct error *err) {
    struct stage *stage = malloc(sizeof *stage);
    if (stage)
        *stage = (struct stage){.nodes = nodes,
                                .n_nodes = n_nodes,
                                .wiring = wiring,
                                .steps = calloc(n_nodes, sizeof *stage->steps)};
    if (before)
        before->next = stage;
    if (((stage && stage->steps) || fail_no_memory(err)) &&
        (!nodes->summary.share.is_partial ||
         (stage->group = tensor_group_new(nodes, n_nodes, err))))
        return stage;
    stage_free(stage);
    return NULL;
}

void stage_free(struct stage *stage) {
    if (!stage)
        return;
    tensor_group_free(stage->group);
    free(stage->steps);
    free(stage);
}

bool stage_takes_more(const struct stage *stage) {
    return !stage->is_cut_off &&
           stage->n_given - stage->n_taken < (stage->group ? 1 : DEVICE_MAX_STEPS);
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

/* Sends `stage->steps`. */
static bool send_visit(struct stage *stage, struct visit *visit, struct error *err) {
    struct activations *input = visit->activations;
    if (input->tag && !stage->steps->path.input_tag) {
        if (!wiring_recall(stage->wiring, stage->nodes, input->tag, &input->values, err))
            return false;
        input->tag = 0;
    }
    if (stage->group)
        return tensor_group_submit(stage->group, visit->segment, &visit->step, stage->steps,
                                   &input->values, err);
    visit->step = *stage->steps;
    return node_submit(stage->nodes, visit->segment, &visit->step, &input->values, err);
}

bool stage_submit(struct stage *stage, enum node_segment segment, const struct step *step,
                  struct activations *activations, uint64_t *place, struct error *err) {
    *place = ++stage->n_given;
    struct visit *visit = visit_at(stage, *place);
    *visit = (struct visit){.segment = segment,
                            .step = *step,
                            .activations = activations,
                            .input_tag = activations->tag};
    for (size_t i = 0; i < stage->n_nodes; i++) {
        struct step_path path;
        stage->steps[i] = *step;
        if (!wiring_path(stage->wiring, &stage->nodes[i], &path))
            continue;
        path.tag = *place;
        path.input_tag = activations->tag;
        path.settled_tag = stage->next ? stage->next->settled_tag : 0;
        path.is_chained = *place > stage_next_place(stage);
        stage->steps[i].path = path;
    }
    return send_visit(stage, visit, err);
}

/* Only the oldest step can have begun. A node that has made its copies of pages must not make them
 * again, since the step's rows may have overwritten their sources. */
static bool send_again(struct stage *stage, struct error *err) {
    stage->is_cut_off = false;
    if (!wiring_check(stage->wiring, err))
        return false;
    for (uint64_t place = stage_next_place(stage); place <= stage->n_given; place++) {
        struct visit *visit = visit_at(stage, place);
        visit->step.path = (struct step_path){0};
        for (size_t i = 0; i < stage->n_nodes; i++) {
            struct step *step = &stage->steps[i];
            *step = visit->step;
            stage->nodes[i].busy_s = 0;
            if (stage->group && stage->nodes[i].result.ending != ENDING_CUT_OFF_BEFORE)
                step->n_changes = step->n_copies = 0;
        }
        if (!send_visit(stage, visit, err))
            return false;
    }
    return true;
}

static void cancel_on(const struct node *node, size_t n_later) {
    node_device(node)->ops->cancel(node_device(node), n_later);
}

bool stage_cancel(struct stage *stage, uint64_t place) {
    if (stage->group && !tensor_group_cancel(stage->group))
        return false;
    visit_at(stage, place)->is_cancelled = true;
    if (!stage->group && !stage->is_cut_off)
        cancel_on(stage->nodes, stage->n_given - place);
    return true;
}

static bool collect_from_nodes(struct stage *stage, const struct visit *visit,
                               const struct step_result **result, struct error *err) {
    if (stage->group)
        return tensor_group_collect(stage->group, result, err);
    return visit->is_cancelled || stage->is_cut_off
               ? node_skip_result(stage->nodes, &visit->step, result, err)
               : node_collect(stage->nodes, visit->segment, &visit->step, NULL, result, err);
}

/* An output that was to take the links, but has come to the master, shows that one is down. */
static bool take_output(struct stage *stage, const struct visit *visit,
                        const struct step_result *result, struct error *err) {
    struct activations *output = visit->activations;
    struct step_path path;
    buffer_truncate(&output->values, 0);
    output->tag = result->ending == ENDING_WITHHELD ? stage->n_taken : 0;
    if (output->tag)
        return true;
    buffer_append(&output->values, result->values, result->n_values * sizeof *result->values);
    const bool was_to_go = (stage->group ? stage->steps : &visit->step)->path.n_targets > 0;
    return !was_to_go || !wiring_path(stage->wiring, stage->nodes, &path) || path.n_targets == 0 ||
           wiring_check(stage->wiring, err);
}

bool stage_collect(struct stage *stage, const struct step_result **result, struct error *err) {
    const struct visit *visit = visit_at(stage, stage_next_place(stage));
    for (;;) {
        if (!collect_from_nodes(stage, visit, result, err))
            return false;
        if (!*result)
            return true;
        /* A group has no later step that could depend on one that is cancelled. */
        stage->is_cut_off |= step_is_cut_off(*result) && !(stage->group && visit->is_cancelled);
        if (!stage->is_cut_off)
            break;
        if (stage->nodes->n_uncollected == 0 && !send_again(stage, err))
            return false;
    }
    stage->n_taken++;
    if (visit->input_tag)
        stage->settled_tag = visit->input_tag;
    return !stage->next || visit->is_cancelled || take_output(stage, visit, *result, err);
}

bool stage_awaits(const struct stage *stage, size_t index) {
    return stage->nodes[index].n_uncollected > 0;
}

/* A member that sums through the master may have been sent its next sum, and needs its step. */
bool stage_wind_down(struct stage *stage, size_t index) {
    struct node *node = &stage->nodes[index];
    if (!node_discard_results(node))
        return false;
    for (size_t i = 0; (!stage->group || stage->steps->path.tag) && i < node->n_uncollected; i++)
        cancel_on(node, i);
    return true;
}
