#include "master/cluster/pipeline/pipeline.h"

#include <assert.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/cluster/pipeline/stage.h"

#define WAIT_SECONDS 0.1
enum { N_NEXTN_FLIGHTS = DEVICE_MAX_STEPS + 1 };

/* A step under way. */
struct flight {
    struct step step;
    const int32_t *tokens;
    struct buffer arrays;           /* the step's, and its tokens */
    struct activations activations; /* the input of the stage that has it */
    struct buffer timings; /* of struct step_timing: one for each node that it has passed */
    size_t n_stages;       /* that are given it: perhaps fewer than all once it is cancelled */
    bool is_cancelled;
    uint64_t place;      /* among those that the stage which has it was given, from 1 */
    double submitted_at; /* to the stage that has it */
    double seconds;      /* in the stages so far */
};

/* A stage, with counts of the steps, which pass each stage in the order of starting. */
struct station {
    struct stage *stage;
    struct node *nodes;
    size_t n_nodes;
    uint64_t n_arrived, n_submitted, n_done;
    double done_at;        /* with the latest one that it ran */
    struct errand *errand; /* the next for it, or NULL */
};

struct pipeline {
    const struct model *model;
    struct node *nodes;
    size_t n_nodes, n_stages, n_flights;
    struct wiring *wiring;
    struct station *stages;
    struct flight *flights;     /* a ring, with places for cancelled steps too */
    struct pollfd *descriptors; /* the nodes', and the caller's */
    struct paces *paces;
    struct errand *first_errand, *last_errand;
    struct {
        struct flight flights[N_NEXTN_FLIGHTS]; /* a ring */
        uint64_t n_started, n_submitted, n_done;
    } nextn; /* the head's steps, which share the last stage */
};

static bool make_stages(struct pipeline *pipeline, struct error *err) {
    pipeline->stages = calloc(pipeline->n_nodes + 1, sizeof *pipeline->stages);
    if (!pipeline->stages)
        return fail_no_memory(err);
    for (size_t first = 0; first < pipeline->n_nodes;) {
        struct station *station = &pipeline->stages[pipeline->n_stages++];
        station->nodes = pipeline->nodes + first;
        station->n_nodes = node_stage_size(station->nodes, pipeline->n_nodes - first);
        station->stage = stage_new(station->nodes, station->n_nodes, pipeline->wiring,
                                   first > 0 ? station[-1].stage : NULL, err);
        if (!station->stage)
            return false;
        first += station->n_nodes;
    }
    pipeline->n_flights = pipeline->n_stages > 1 ? 2 * pipeline->n_stages + 1 : 1;
    pipeline->flights = calloc(pipeline->n_flights, sizeof *pipeline->flights);
    pipeline->descriptors = calloc(pipeline->n_nodes + 1, sizeof *pipeline->descriptors);
    pipeline->paces = paces_new(pipeline->n_nodes);
    return (pipeline->flights && pipeline->descriptors && pipeline->paces) || fail_no_memory(err);
}

struct pipeline *pipeline_new(const struct model *model, struct node *nodes, size_t n_nodes,
                              struct wiring *wiring, struct error *err) {
    struct pipeline *pipeline = malloc(sizeof *pipeline);
    if (pipeline)
        *pipeline =
            (struct pipeline){.model = model, .nodes = nodes, .n_nodes = n_nodes, .wiring = wiring};
    else
        wiring_free(wiring);
    if (pipeline ? make_stages(pipeline, err) : fail_no_memory(err))
        return pipeline;
    pipeline_free(pipeline);
    return NULL;
}

static void clear_flight(struct flight *flight) {
    buffer_free(&flight->arrays);
    buffer_free(&flight->timings);
    buffer_free(&flight->activations.values);
}

static void end_first_errand(struct pipeline *pipeline) {
    struct errand *errand = pipeline->first_errand;
    pipeline->first_errand = errand->next;
    errand->end(errand);
}

void pipeline_free(struct pipeline *pipeline) {
    if (!pipeline)
        return;
    for (size_t i = 0; pipeline->flights && i < pipeline->n_flights; i++)
        clear_flight(&pipeline->flights[i]);
    for (size_t i = 0; i < N_NEXTN_FLIGHTS; i++)
        clear_flight(&pipeline->nextn.flights[i]);
    while (pipeline->first_errand)
        end_first_errand(pipeline);
    for (size_t i = 0; i < pipeline->n_stages; i++)
        stage_free(pipeline->stages[i].stage);
    wiring_free(pipeline->wiring);
    paces_free(pipeline->paces);
    free(pipeline->stages);
    free(pipeline->flights);
    free(pipeline->descriptors);
    free(pipeline);
}

const struct wiring *pipeline_wiring(const struct pipeline *pipeline) {
    return pipeline->wiring;
}

const struct paces *pipeline_paces(const struct pipeline *pipeline) {
    return pipeline->paces;
}

static uint64_t n_under_way(const struct pipeline *pipeline) {
    return pipeline->stages[0].n_arrived - pipeline->stages[pipeline->n_stages - 1].n_done;
}

struct pipeline_progress pipeline_progress(const struct pipeline *pipeline) {
    return (struct pipeline_progress){.n_started = pipeline->stages[0].n_arrived,
                                      .n_finished = pipeline->stages[pipeline->n_stages - 1].n_done,
                                      .n_nextn_started = pipeline->nextn.n_started,
                                      .n_nextn_finished = pipeline->nextn.n_done};
}

static bool is_idle(const struct pipeline *pipeline) {
    return n_under_way(pipeline) == 0 && pipeline->nextn.n_done == pipeline->nextn.n_started;
}

bool pipeline_mend_links(struct pipeline *pipeline, struct error *err) {
    return !is_idle(pipeline) || wiring_mend(pipeline->wiring, err);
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
    if (n_given > 0 && pipeline->stages[n_given - 1].n_done <= count &&
        !stage_cancel(pipeline->stages[n_given - 1].stage, flight->place))
        return false;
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

static bool submit(struct station *station, enum node_segment segment, struct flight *flight,
                   struct error *err) {
    flight->submitted_at = clock_seconds();
    return stage_submit(station->stage, segment, &flight->step, &flight->activations,
                        &flight->place, err);
}

static bool is_errand_due(const struct station *station) {
    return station->errand && station->errand->n_steps_before == station->n_submitted;
}

static bool run_errand(struct pipeline *pipeline, struct station *station, struct error *err) {
    struct errand *errand = station->errand;
    station->errand = errand->next;
    for (size_t i = 0; i < station->n_nodes; i++)
        if (!errand->run(errand, &station->nodes[i], err))
            return false;
    if (--errand->n_stages_left == 0)
        end_first_errand(pipeline);
    return true;
}

/* Submits the steps and errands that wait for a stage, as far as it takes them. */
static bool feed(struct pipeline *pipeline, size_t index, struct error *err) {
    struct station *station = &pipeline->stages[index];
    bool ok = true;
    while (ok && stage_takes_more(station->stage)) {
        if (index + 1 == pipeline->n_stages &&
            pipeline->nextn.n_submitted < pipeline->nextn.n_started) {
            ok = submit(station, NEXTN_SEGMENT,
                        nextn_flight_of(pipeline, pipeline->nextn.n_submitted++), err);
        } else if (is_errand_due(station) && stage_is_idle(station->stage)) {
            ok = run_errand(pipeline, station, err);
        } else if (!is_errand_due(station) && station->n_submitted < station->n_arrived) {
            struct flight *flight = flight_of(pipeline, station->n_submitted++);
            ok = index >= flight->n_stages || submit(station, NODE_SEGMENT, flight, err);
        } else {
            break;
        }
    }
    return ok;
}

bool pipeline_send_errand(struct pipeline *pipeline, struct errand *errand, struct error *err) {
    errand->next = NULL;
    errand->n_steps_before = pipeline->stages[0].n_arrived;
    errand->n_stages_left = pipeline->n_stages;
    *(pipeline->first_errand ? &pipeline->last_errand->next : &pipeline->first_errand) = errand;
    pipeline->last_errand = errand;
    for (size_t i = 0; i < pipeline->n_stages; i++)
        if (!pipeline->stages[i].errand)
            pipeline->stages[i].errand = errand;
    for (size_t i = 0; i < pipeline->n_stages; i++)
        if (!feed(pipeline, i, err))
            return false;
    return true;
}

bool pipeline_start(struct pipeline *pipeline, const struct step *step, const int32_t *const *texts,
                    uint64_t *serial, struct error *err) {
    struct flight *flight = flight_of(pipeline, pipeline->stages[0].n_arrived);
    const size_t width = model_info(pipeline->model)->input_width;
    if (!pipeline_mend_links(pipeline, err))
        return false;
    flight->activations.tag = 0;
    buffer_truncate(&flight->activations.values, 0);
    buffer_truncate(&flight->timings, 0);
    flight->n_stages = pipeline->n_stages;
    flight->is_cancelled = false;
    flight->seconds = 0;
    float *rows = buffer_extend(&flight->activations.values, step->n_rows * width * sizeof *rows);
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
    buffer_free(&flight->activations.values);
    flight->activations.values = *input;
    *input = (struct buffer){0};
    if (!copy_step(flight, step, NULL))
        return fail_no_memory(err);
    pipeline->nextn.n_started++;
    return true;
}

static void time_stage(struct pipeline *pipeline, struct station *station, struct flight *flight) {
    const double started_at = fmax(flight->submitted_at, station->done_at);
    station->done_at = clock_seconds();
    flight->seconds += station->done_at - started_at;
    for (size_t i = 0; i < station->n_nodes; i++) {
        const struct step_timing timing = node_take_timing(&station->nodes[i], &flight->step);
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
                   flight->place == stage_next_place(pipeline->stages[index].stage)
               ? flight
               : NULL;
}

/* Its time counts for none of the model's steps. */
static void finish_nextn(struct pipeline *pipeline, const struct flight *flight,
                         const struct step_result *result, struct finished_step *finished) {
    struct station *station = &pipeline->stages[pipeline->n_stages - 1];
    pipeline->nextn.n_done++;
    station->done_at = clock_seconds();
    for (size_t i = 0; i < station->n_nodes; i++)
        station->nodes[i].busy_s = 0;
    if (flight->step.n_outputs > 0)
        *finished = (struct finished_step){.serial = pipeline->nextn.n_done,
                                           .is_of_nextn = true,
                                           .step = &flight->step,
                                           .result = result,
                                           .tap = station->nodes->tap};
}

/* For the oldest step of a stage. `result` is NULL if it was cancelled before it got there. */
static void leave_stage(struct pipeline *pipeline, size_t index, const struct step_result *result,
                        struct finished_step *finished) {
    struct station *station = &pipeline->stages[index];
    struct flight *flight = flight_of(pipeline, station->n_done++);
    const bool is_last = index + 1 == pipeline->n_stages;
    station[1].n_arrived += !is_last;
    if (!result)
        return;
    if (flight->is_cancelled) {
        station->done_at = clock_seconds();
        return;
    }
    time_stage(pipeline, station, flight);
    if (is_last)
        *finished = (struct finished_step){.serial = station->n_done,
                                           .step = &flight->step,
                                           .tokens = flight->tokens,
                                           .result = result,
                                           .tap = station->nodes->tap,
                                           .seconds = flight->seconds};
}

/* Hands on all that a stage has finished. The last stage's first result ends that. */
static bool drain(struct pipeline *pipeline, size_t index, struct finished_step *finished,
                  struct error *err) {
    struct station *station = &pipeline->stages[index];
    while (!finished->serial) {
        if (!feed(pipeline, index, err))
            return false;
        const struct flight *of_nextn = nextn_in_turn(pipeline, index);
        if (!of_nextn && station->n_done == station->n_submitted)
            return true;
        const struct step_result *result = NULL;
        if (of_nextn || index < flight_of(pipeline, station->n_done)->n_stages) {
            if (!stage_collect(station->stage, &result, err))
                return false;
            if (!result)
                return true;
        }
        if (of_nextn)
            finish_nextn(pipeline, of_nextn, result, finished);
        else
            leave_stage(pipeline, index, result, finished);
    }
    return true;
}

/* What to watch for a node's next result, or -1 if none is awaited. */
static int descriptor_of(const struct station *station, size_t index) {
    struct device *device = node_device(&station->nodes[index]);
    return stage_awaits(station->stage, index) ? device->ops->descriptor(device) : -1;
}

int pipeline_descriptor(const struct pipeline *pipeline) {
    int descriptor = -1;
    for (size_t i = pipeline->n_stages; descriptor < 0 && i-- > 0;)
        for (size_t node = pipeline->stages[i].n_nodes; descriptor < 0 && node-- > 0;)
            descriptor = descriptor_of(&pipeline->stages[i], node);
    return descriptor;
}

/* Returns whether a node has something, and the caller's descriptor has not. */
static bool wait_for_nodes(struct pipeline *pipeline, int descriptor, double deadline) {
    if (is_idle(pipeline) && descriptor < 0)
        return false;
    struct pollfd *callers = &pipeline->descriptors[pipeline->n_nodes];
    *callers = (struct pollfd){descriptor, POLLIN, 0};
    struct pollfd *next = pipeline->descriptors;
    for (size_t i = 0; i < pipeline->n_stages; i++)
        for (size_t node = 0; node < pipeline->stages[i].n_nodes; node++)
            *next++ = (struct pollfd){descriptor_of(&pipeline->stages[i], node), POLLIN, 0};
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
    for (size_t i = 0; i < pipeline->n_stages; i++)
        for (size_t node = 0; node < pipeline->stages[i].n_nodes; node++)
            if (stage_wind_down(pipeline->stages[i].stage, node))
                pipeline->descriptors[n_awaited++] =
                    (struct pollfd){descriptor_of(&pipeline->stages[i], node), POLLIN, 0};
    if (n_awaited > 0)
        poll(pipeline->descriptors, n_awaited, (int)(WAIT_SECONDS * 1000));
    return n_awaited == 0;
}
