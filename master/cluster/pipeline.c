#include "master/cluster/pipeline.h"

#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "master/cluster/node.h"

#define WAIT_SECONDS 0.1

/* A step under way. */
struct flight {
    struct step step;
    struct buffer arrays;      /* the step's */
    struct buffer activations; /* the input of the node that has it */
    size_t node;
};

struct pipeline {
    const struct model *model;
    struct node *nodes;
    size_t n_nodes;
    struct pollfd *descriptors;
    struct flight flights[DEVICE_MAX_STEPS]; /* a ring */
    uint64_t n_started, n_finished;
};

struct pipeline *pipeline_new(const struct model *model, struct node *nodes, size_t n_nodes,
                              struct error *err) {
    struct pipeline *pipeline = malloc(sizeof *pipeline);
    struct pollfd *descriptors = calloc(n_nodes, sizeof *descriptors);
    if (!pipeline || !descriptors) {
        free(pipeline);
        free(descriptors);
        error_set(err, "out of memory");
        return NULL;
    }
    *pipeline = (struct pipeline){
        .model = model, .nodes = nodes, .n_nodes = n_nodes, .descriptors = descriptors};
    return pipeline;
}

void pipeline_free(struct pipeline *pipeline) {
    if (!pipeline)
        return;
    for (size_t i = 0; i < DEVICE_MAX_STEPS; i++) {
        buffer_free(&pipeline->flights[i].arrays);
        buffer_free(&pipeline->flights[i].activations);
    }
    free(pipeline->descriptors);
    free(pipeline);
}

bool pipeline_has_room(const struct pipeline *pipeline) {
    return pipeline->n_started - pipeline->n_finished <
           min_size(pipeline->n_nodes, DEVICE_MAX_STEPS);
}

/* Every array is of 32-bit fields, so they can lie end to end. */
static bool copy_step(struct flight *flight, const struct step *step) {
    const struct {
        const void *items;
        size_t bytes;
    } arrays[] = {
        {step->rows, step->n_rows * sizeof *step->rows},
        {step->outputs, step->n_outputs * sizeof *step->outputs},
        {step->named_ids, step->n_named_ids * sizeof *step->named_ids},
        {step->changes, step->n_changes * sizeof *step->changes},
        {step->copies, step->n_copies * sizeof *step->copies},
    };
    buffer_truncate(&flight->arrays, 0);
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        buffer_append(&flight->arrays, arrays[i].items, arrays[i].bytes);
    if (flight->arrays.failed)
        return false;
    struct step *copy = &flight->step;
    *copy = *step;
    copy->rows = BUFFER_ITEMS(&flight->arrays, struct step_row);
    copy->outputs = (const void *)(copy->rows + copy->n_rows);
    copy->named_ids = (const void *)(copy->outputs + copy->n_outputs);
    copy->changes = (const void *)(copy->named_ids + copy->n_named_ids);
    copy->copies = (const void *)(copy->changes + copy->n_changes);
    return true;
}

static bool submit(struct pipeline *pipeline, struct flight *flight, struct error *err) {
    const struct node *node = &pipeline->nodes[flight->node];
    if (flight->activations.failed)
        return fail_no_memory(err);
    return node->device->ops->submit(node->device, NODE_SEGMENT, &flight->step,
                                     BUFFER_ITEMS(&flight->activations, float),
                                     BUFFER_COUNT(&flight->activations, float), err) ||
           fail_at_node(err, node);
}

bool pipeline_start(struct pipeline *pipeline, const struct step *step, const int32_t *tokens,
                    uint64_t *serial, struct error *err) {
    struct flight *flight = &pipeline->flights[pipeline->n_started % DEVICE_MAX_STEPS];
    const size_t width = model_info(pipeline->model)->width;
    buffer_truncate(&flight->activations, 0);
    float *rows = buffer_extend(&flight->activations, step->n_rows * width * sizeof *rows);
    if (!rows || !copy_step(flight, step))
        return fail_no_memory(err);
    for (size_t i = 0; i < step->n_rows; i++)
        model_embed(pipeline->model, tokens[i], rows + i * width);
    flight->node = 0;
    *serial = ++pipeline->n_started;
    return submit(pipeline, flight, err);
}

static bool check_result(const struct blueprint *blueprint, const struct step *step,
                         const struct step_result *result, struct error *err) {
    const size_t width = blueprint->output_width;
    struct step_result size = {
        .n_values = (blueprint->output_is_picked ? step->n_outputs : step->n_rows) * width};
    if (blueprint->segment.ends_in_logits)
        size = step_logits_size(step, width);
    if (result->suspended || result->n_values != size.n_values || result->n_ids != size.n_ids)
        return fail(err, "its result is not of the size that the step asked for");
    for (size_t i = 0; i < result->n_ids; i++)
        if ((uint32_t)result->ids[i] >= width)
            return fail(err, "its result names the token %d, which the model does not have",
                        result->ids[i]);
    bool has_nan = false;
    for (size_t i = 0; i < result->n_values; i++)
        has_nan |= isnan(result->values[i]) != 0;
    return !has_nan || fail(err, "its layers gave NaN; the model file may be damaged");
}

/* The oldest step at a node, or NULL. */
static struct flight *flight_at(struct pipeline *pipeline, size_t node) {
    for (uint64_t i = pipeline->n_finished; i < pipeline->n_started; i++)
        if (pipeline->flights[i % DEVICE_MAX_STEPS].node == node)
            return &pipeline->flights[i % DEVICE_MAX_STEPS];
    return NULL;
}

/* Hands on all that a node has finished. The last node's first result ends that. */
static bool drain(struct pipeline *pipeline, size_t index, struct finished_step *finished,
                  struct error *err) {
    const struct node *node = &pipeline->nodes[index];
    for (struct flight *flight; (flight = flight_at(pipeline, index));) {
        const struct step_result *result;
        if (!node->device->ops->collect(node->device, &result, err) ||
            (result && !check_result(&node->blueprint, &flight->step, result, err)))
            return fail_at_node(err, node);
        if (!result)
            break;
        if (++flight->node == pipeline->n_nodes) {
            *finished = (struct finished_step){++pipeline->n_finished, &flight->step, result};
            break;
        }
        buffer_truncate(&flight->activations, 0);
        buffer_append(&flight->activations, result->values,
                      result->n_values * sizeof *result->values);
        if (!submit(pipeline, flight, err))
            return false;
    }
    return true;
}

static bool wait_for_nodes(struct pipeline *pipeline, double deadline) {
    for (size_t i = 0; i < pipeline->n_nodes; i++) {
        struct device *device = pipeline->nodes[i].device;
        pipeline->descriptors[i] = (struct pollfd){
            flight_at(pipeline, i) ? device->ops->descriptor(device) : -1, POLLIN, 0};
    }
    const double seconds = deadline - clock_seconds();
    return seconds > 0 &&
           poll(pipeline->descriptors, pipeline->n_nodes, (int)ceil(seconds * 1000)) > 0;
}

bool pipeline_advance(struct pipeline *pipeline, struct finished_step *finished,
                      struct error *err) {
    const double deadline = clock_seconds() + WAIT_SECONDS;
    *finished = (struct finished_step){0};
    do {
        for (size_t i = 0; i < pipeline->n_nodes; i++)
            if (!drain(pipeline, i, finished, err))
                return false;
    } while (!finished->serial && pipeline->n_finished < pipeline->n_started &&
             wait_for_nodes(pipeline, deadline));
    return true;
}
