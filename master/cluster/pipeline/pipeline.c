#include "master/cluster/pipeline/pipeline.h"

#include <assert.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/cluster/pipeline/tensor_group.h"

#define WAIT_SECONDS 0.1
enum { N_NEXTN_FLIGHTS = DEVICE_MAX_STEPS + 1 };

/* A step under way. */
struct flight {
    struct step step;
    const int32_t *tokens;
    struct buffer arrays;      /* the step's, and its tokens */
    struct buffer activations; /* the input of the stage that has it */
    struct buffer timings;     /* of struct step_timing: one for each node that it has passed */
    size_t n_stages;           /* that are given it: perhaps fewer than all once it is cancelled */
    bool is_cancelled;
    uint64_t place;      /* among those that the stage which has it was given, from 1 */
    double submitted_at; /* to the stage that has it */
    double seconds;      /* in the stages so far */
};

/* Counts of steps, which pass each stage in the order of starting. */
struct stage {
    uint64_t n_arrived, n_submitted, n_done;
    uint64_t n_given; /* those submitted, less those that were cancelled before, and the head's */
    uint64_t n_taken; /* of those, the ones whose results have come */
    double done_at;   /* with the latest one that it ran */
};

struct pipeline {
    const struct model *model;
    struct node *nodes; /* stage i starts at node i */
    size_t n_nodes, n_stages, n_flights;
    struct stage *stages;
    struct tensor_group *group; /* the last stage, if it has several nodes */
    struct flight *flights;     /* a ring, with places for cancelled steps too */
    struct pollfd *descriptors; /* the nodes', and the caller's */
    struct paces *paces;
    struct {
        struct flight flights[N_NEXTN_FLIGHTS]; /* a ring */
        uint64_t n_started, n_submitted, n_done;
    } nextn; /* the head's steps, which share the last stage */
};

static bool make_stages(struct pipeline *pipeline, struct error *err) {
    size_t n_whole = 0;
    while (n_whole < pipeline->n_nodes && !pipeline->nodes[n_whole].summary.share.is_partial)
        n_whole++;
    pipeline->n_stages = n_whole + (n_whole < pipeline->n_nodes);
    pipeline->n_flights = pipeline->n_stages > 1 ? 2 * pipeline->n_stages + 1 : 1;
    pipeline->stages = calloc(pipeline->n_nodes + 1, sizeof *pipeline->stages);
    pipeline->flights = calloc(pipeline->n_flights, sizeof *pipeline->flights);
    pipeline->descriptors = calloc(pipeline->n_nodes + 1, sizeof *pipeline->descriptors);
    pipeline->paces = paces_new(pipeline->n_nodes);
    if (!pipeline->stages || !pipeline->flights || !pipeline->descriptors || !pipeline->paces)
        return fail_no_memory(err);
    return n_whole == pipeline->n_nodes ||
           (pipeline->group =
                tensor_group_new(pipeline->nodes + n_whole, pipeline->n_nodes - n_whole, err));
}

struct pipeline *pipeline_new(const struct model *model, struct node *nodes, size_t n_nodes,
                              struct error *err) {
    struct pipeline *pipeline = malloc(sizeof *pipeline);
    if (pipeline)
        *pipeline = (struct pipeline){.model = model, .nodes = nodes, .n_nodes = n_nodes};
    if (pipeline ? make_stages(pipeline, err) : fail_no_memory(err))
        return pipeline;
    pipeline_free(pipeline);
    return NULL;
}

static void clear_flight(struct flight *flight) {
    buffer_free(&flight->arrays);
    buffer_free(&flight->timings);
    buffer_free(&flight->activations);
}

void pipeline_free(struct pipeline *pipeline) {
    if (!pipeline)
        return;
    for (size_t i = 0; pipeline->flights && i < pipeline->n_flights; i++)
        clear_flight(&pipeline->flights[i]);
    for (size_t i = 0; i < N_NEXTN_FLIGHTS; i++)
        clear_flight(&pipeline->nextn.flights[i]);
    tensor_group_free(pipeline->group);
    paces_free(pipeline->paces);
    free(pipeline->stages);
    free(pipeline->flights);
    free(pipeline->descriptors);
    free(pipeline);
}

const struct paces *pipeline_paces(const struct pipeline *pipeline) {
    return pipeline->paces;
}

static uint64_t n_under_way(const struct pipeline *pipeline) {
    return pipeline->stages[0].n_arrived - pipeline->stages[pipeline->n_stages - 1].n_done;
}

static bool is_idle(const struct pipeline *pipeline) {
    return n_under_way(pipeline) == 0 && pipeline->nextn.n_done == pipeline->nextn.n_started;
}

static struct flight *nextn_flight_of(struct pipeline *pipeline, uint64_t count) {
    return &pipeline->nextn.flights[count % N_NEXTN_FLIGHTS];
}

static struct flight *flight_of(const struct pipeline *pipeline, uint64_t count) {
    return &pipeline->flights[count % pipeline->n_flights];
}

enum pipeline_room pipeline_room(const struct pipeline *pipeline) {
    if (n_under_way(pipeline) == pipeline->n_flights)
        return ROOM_NONE;
    size_t n_wanted = 0;
    for (uint64_t age = 1; age <= n_under_way(pipeline); age++)
        n_wanted += !flight_of(pipeline, pipeline->stages[0].n_arrived - age)->is_cancelled;
    if (n_wanted < pipeline->n_stages)
        return ROOM_FREE;
    return n_wanted == pipeline->n_stages ? ROOM_SPARE : ROOM_NONE;
}

bool pipeline_is_first_stage_idle(const struct pipeline *pipeline) {
    return pipeline->stages[0].n_done == pipeline->stages[0].n_arrived;
}

static bool is_group(const struct pipeline *pipeline, size_t stage) {
    return pipeline->group && stage + 1 == pipeline->n_stages;
}

static size_t count_rows(const struct step *step, uint32_t sequence, size_t position) {
    size_t count = 0;
    for (size_t i = 0; i < step->n_rows; i++)
        count += step->rows[i].sequence == sequence && step->rows[i].position >= position;
    return count;
}

/* False if it is too late. */
static bool cancel(struct pipeline *pipeline, uint64_t count) {
    struct flight *flight = flight_of(pipeline, count);
    size_t n_given = 0;
    while (n_given < pipeline->n_stages && pipeline->stages[n_given].n_submitted > count)
        n_given++;
    if (n_given > 0 && pipeline->stages[n_given - 1].n_done <= count) {
        if (is_group(pipeline, n_given - 1))
            return false;
        struct device *device = node_device(&pipeline->nodes[n_given - 1]);
        device->ops->cancel(device, pipeline->stages[n_given - 1].n_given - flight->place);
    }
    flight->n_stages = n_given;
    flight->is_cancelled = true;
    return true;
}

void pipeline_cancel(struct pipeline *pipeline, uint64_t serial, uint32_t sequence,
                     size_t position) {
    const uint64_t first = max_size(serial, pipeline->stages[pipeline->n_stages - 1].n_done);
    for (uint64_t count = pipeline->stages[0].n_arrived; count-- > first;) {
        const struct flight *flight = flight_of(pipeline, count);
        const size_t n_rows = count_rows(&flight->step, sequence, position);
        if (n_rows > 0 && !flight->is_cancelled &&
            (n_rows < flight->step.n_rows || flight->step.n_copies || !cancel(pipeline, count)))
            return;
    }
}

bool pipeline_withdraw(struct pipeline *pipeline, uint32_t sequence, size_t *position) {
    const struct flight *flight = pipeline->flights;
    if (pipeline->n_stages > 1 || n_under_way(pipeline) == 0 || flight->is_cancelled)
        return false;
    *position = flight->step.rows[0].position;
    pipeline_cancel(pipeline, 0, sequence, *position);
    return flight->is_cancelled;
}

/* Every array is of 32-bit fields, so they can lie end to end. */
static bool copy_step(struct flight *flight, const struct step *step, const int32_t *const *texts) {
    const struct {
        const void *items;
        size_t bytes;
    } arrays[] = {
        {step->rows, step->n_rows * sizeof *step->rows},
        {step->outputs, step->n_outputs * sizeof *step->outputs},
        {step->named_ids, step->n_named_ids * sizeof *step->named_ids},
        {step->changes, step->n_changes * sizeof *step->changes},
        {step->copies, step->n_copies * sizeof *step->copies},
        {step->runs, step->n_runs * sizeof *step->runs},
    };
    buffer_truncate(&flight->arrays, 0);
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        buffer_append(&flight->arrays, arrays[i].items, arrays[i].bytes);
    for (size_t i = 0; texts && i < step->n_rows; i++)
        BUFFER_PUSH(&flight->arrays, int32_t,
                    texts[step->rows[i].sequence][step->rows[i].position]);
    if (flight->arrays.failed)
        return false;
    struct step *copy = &flight->step;
    *copy = *step;
    copy->rows = BUFFER_ITEMS(&flight->arrays, struct step_row);
    copy->outputs = (const void *)(copy->rows + copy->n_rows);
    copy->named_ids = (const void *)(copy->outputs + copy->n_outputs);
    copy->changes = (const void *)(copy->named_ids + copy->n_named_ids);
    copy->copies = (const void *)(copy->changes + copy->n_changes);
    copy->runs = (const void *)(copy->copies + copy->n_copies);
    flight->tokens = texts ? (const void *)(copy->runs + copy->n_runs) : NULL;
    return true;
}

static bool takes_more(const struct pipeline *pipeline, size_t index) {
    const struct stage *stage = &pipeline->stages[index];
    return stage->n_given - stage->n_taken < (is_group(pipeline, index) ? 1 : DEVICE_MAX_STEPS);
}

static bool submit(struct pipeline *pipeline, size_t index, enum node_segment segment,
                   struct flight *flight, struct error *err) {
    flight->submitted_at = clock_seconds();
    flight->place = ++pipeline->stages[index].n_given;
    return is_group(pipeline, index) ? tensor_group_submit(pipeline->group, segment, &flight->step,
                                                           &flight->activations, err)
                                     : node_submit(&pipeline->nodes[index], segment, &flight->step,
                                                   &flight->activations, err);
}

static bool collect(struct pipeline *pipeline, size_t index, enum node_segment segment,
                    const struct flight *flight, const struct step_result **result,
                    struct error *err) {
    if (is_group(pipeline, index)
            ? !tensor_group_collect(pipeline->group, result, err)
            : !node_collect(&pipeline->nodes[index], segment, &flight->step, NULL, result, err))
        return false;
    pipeline->stages[index].n_taken += *result != NULL;
    return true;
}

/* Submits the steps that wait for a stage, as far as it takes them. */
static bool feed(struct pipeline *pipeline, size_t index, struct error *err) {
    struct stage *stage = &pipeline->stages[index];
    while (index + 1 == pipeline->n_stages && takes_more(pipeline, index) &&
           pipeline->nextn.n_submitted < pipeline->nextn.n_started)
        if (!submit(pipeline, index, NEXTN_SEGMENT,
                    nextn_flight_of(pipeline, pipeline->nextn.n_submitted++), err))
            return false;
    while (takes_more(pipeline, index) && stage->n_submitted < stage->n_arrived) {
        struct flight *flight = flight_of(pipeline, stage->n_submitted++);
        if (index < flight->n_stages && !submit(pipeline, index, NODE_SEGMENT, flight, err))
            return false;
    }
    return true;
}

bool pipeline_start(struct pipeline *pipeline, const struct step *step, const int32_t *const *texts,
                    uint64_t *serial, struct error *err) {
    struct flight *flight = flight_of(pipeline, pipeline->stages[0].n_arrived);
    const size_t width = model_info(pipeline->model)->input_width;
    buffer_truncate(&flight->activations, 0);
    buffer_truncate(&flight->timings, 0);
    flight->n_stages = pipeline->n_stages;
    flight->is_cancelled = false;
    flight->seconds = 0;
    float *rows = buffer_extend(&flight->activations, step->n_rows * width * sizeof *rows);
    if (!rows || !copy_step(flight, step, texts))
        return fail_no_memory(err);
    for (size_t i = 0; i < step->n_rows; i++)
        if (!model_look_up(pipeline->model, texts[step->rows[i].sequence], step->rows[i].position,
                           rows + i * width, err))
            return false;
    *serial = ++pipeline->stages[0].n_arrived;
    return feed(pipeline, 0, err);
}

bool pipeline_start_nextn(struct pipeline *pipeline, const struct step *step, struct buffer *input,
                          struct error *err) {
    assert(pipeline->nextn.n_started - pipeline->nextn.n_done < N_NEXTN_FLIGHTS);
    struct flight *flight = nextn_flight_of(pipeline, pipeline->nextn.n_started);
    buffer_free(&flight->activations);
    flight->activations = *input;
    *input = (struct buffer){0};
    if (!copy_step(flight, step, NULL))
        return fail_no_memory(err);
    pipeline->nextn.n_started++;
    return true;
}

static void time_stage(struct pipeline *pipeline, size_t index, struct flight *flight) {
    struct stage *stage = &pipeline->stages[index];
    const double started_at = fmax(flight->submitted_at, stage->done_at);
    stage->done_at = clock_seconds();
    flight->seconds += stage->done_at - started_at;
    const size_t end = is_group(pipeline, index) ? pipeline->n_nodes : index + 1;
    for (size_t i = index; i < end; i++) {
        const struct step_timing timing = node_take_timing(&pipeline->nodes[i], &flight->step);
        buffer_append(&flight->timings, &timing, sizeof timing);
    }
    if (BUFFER_COUNT(&flight->timings, struct step_timing) == pipeline->n_nodes)
        paces_add(pipeline->paces, BUFFER_ITEMS(&flight->timings, struct step_timing));
}

/* The head's step whose result is the next that a stage gives, or NULL. */
static struct flight *nextn_in_turn(struct pipeline *pipeline, size_t index) {
    struct flight *flight = nextn_flight_of(pipeline, pipeline->nextn.n_done);
    return index + 1 == pipeline->n_stages &&
                   pipeline->nextn.n_done < pipeline->nextn.n_submitted &&
                   flight->place == pipeline->stages[index].n_taken + 1
               ? flight
               : NULL;
}

/* Its time counts for none of the model's steps. */
static void finish_nextn(struct pipeline *pipeline, const struct flight *flight,
                         const struct step_result *result, struct finished_step *finished) {
    const size_t index = pipeline->n_stages - 1;
    pipeline->nextn.n_done++;
    pipeline->stages[index].done_at = clock_seconds();
    for (size_t i = index; i < pipeline->n_nodes; i++)
        pipeline->nodes[i].busy_s = 0;
    if (flight->step.n_outputs > 0)
        *finished = (struct finished_step){.serial = pipeline->nextn.n_done,
                                           .is_of_nextn = true,
                                           .step = &flight->step,
                                           .result = result,
                                           .tap = pipeline->nodes[index].tap};
}

/* Hands on all that a stage has finished. The last stage's first result ends that. */
static bool drain(struct pipeline *pipeline, size_t index, struct finished_step *finished,
                  struct error *err) {
    struct stage *stage = &pipeline->stages[index];
    while (feed(pipeline, index, err)) {
        const struct step_result *result;
        const struct flight *of_nextn = nextn_in_turn(pipeline, index);
        if (of_nextn) {
            if (!collect(pipeline, index, NEXTN_SEGMENT, of_nextn, &result, err))
                return false;
            if (result)
                finish_nextn(pipeline, of_nextn, result, finished);
            if (!result || finished->serial)
                return true;
            continue;
        }
        if (stage->n_done == stage->n_submitted)
            return true;
        struct flight *flight = flight_of(pipeline, stage->n_done);
        if (flight->is_cancelled) {
            bool is_over = index + 1 != flight->n_stages;
            if (!is_over && !node_skip_result(&pipeline->nodes[index], &is_over, err))
                return false;
            if (!is_over)
                return true;
            stage->n_done++;
            stage->n_taken += index + 1 == flight->n_stages;
            if (index < flight->n_stages)
                stage->done_at = clock_seconds();
            if (index + 1 < pipeline->n_stages)
                stage[1].n_arrived++;
            continue;
        }
        if (!collect(pipeline, index, NODE_SEGMENT, flight, &result, err))
            return false;
        if (!result)
            return true;
        stage->n_done++;
        time_stage(pipeline, index, flight);
        if (index + 1 == pipeline->n_stages) {
            *finished = (struct finished_step){.serial = stage->n_done,
                                               .step = &flight->step,
                                               .tokens = flight->tokens,
                                               .result = result,
                                               .tap = pipeline->nodes[index].tap,
                                               .seconds = flight->seconds};
            return true;
        }
        buffer_truncate(&flight->activations, 0);
        buffer_append(&flight->activations, result->values,
                      result->n_values * sizeof *result->values);
        stage[1].n_arrived++;
    }
    return false;
}

static bool is_awaited(const struct pipeline *pipeline, size_t node) {
    const size_t index = min_size(node, pipeline->n_stages - 1);
    return is_group(pipeline, index)
               ? tensor_group_awaits(pipeline->group, node - index)
               : pipeline->stages[index].n_taken < pipeline->stages[index].n_given;
}

int pipeline_descriptor(const struct pipeline *pipeline) {
    for (size_t i = pipeline->n_nodes; i-- > 0;)
        if (is_awaited(pipeline, i))
            return node_device(&pipeline->nodes[i])
                ->ops->descriptor(node_device(&pipeline->nodes[i]));
    return -1;
}

/* Returns whether a node has something, and the caller's descriptor has not. */
static bool wait_for_nodes(struct pipeline *pipeline, int descriptor, double deadline) {
    if (is_idle(pipeline) && descriptor < 0)
        return false;
    struct pollfd *callers = &pipeline->descriptors[pipeline->n_nodes];
    *callers = (struct pollfd){descriptor, POLLIN, 0};
    for (size_t i = 0; i < pipeline->n_nodes; i++) {
        struct device *device = node_device(&pipeline->nodes[i]);
        pipeline->descriptors[i] = (struct pollfd){
            is_awaited(pipeline, i) ? device->ops->descriptor(device) : -1, POLLIN, 0};
    }
    const double seconds = deadline - clock_seconds();
    return seconds > 0 &&
           poll(pipeline->descriptors, pipeline->n_nodes + 1, (int)ceil(seconds * 1000)) > 0 &&
           !callers->revents;
}

bool pipeline_advance(struct pipeline *pipeline, struct pipeline_wait wait,
                      struct finished_step *finished, struct error *err) {
    const double deadline = clock_seconds() + (wait.is_skipped ? 0 : WAIT_SECONDS);
    const bool awaits_idle = wait.ends_at_idle_stage && !pipeline_is_first_stage_idle(pipeline);
    *finished = (struct finished_step){0};
    do {
        for (size_t i = 0; i < pipeline->n_stages; i++)
            if (!drain(pipeline, i, finished, err))
                return false;
    } while (!finished->serial && !(awaits_idle && pipeline_is_first_stage_idle(pipeline)) &&
             wait_for_nodes(pipeline, wait.descriptor, deadline));
    /* During a long step, a node may be lost before its turn comes. */
    for (size_t i = 0; !finished->serial && !is_idle(pipeline) && i < pipeline->n_nodes; i++)
        if (!node_check(&pipeline->nodes[i], err))
            return false;
    return true;
}

bool pipeline_wind_down(struct pipeline *pipeline) {
    size_t n_awaited = 0;
    for (struct node *node = pipeline->nodes; node < pipeline->nodes + pipeline->n_nodes; node++)
        if (node_discard_results(node))
            pipeline->descriptors[n_awaited++] =
                (struct pollfd){node_device(node)->ops->descriptor(node_device(node)), POLLIN, 0};
    if (n_awaited > 0)
        poll(pipeline->descriptors, n_awaited, (int)(WAIT_SECONDS * 1000));
    return n_awaited == 0;
}
