#include "engine/exec/executor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "engine/exec/nan_trace.h"
#include "engine/graph/step_tracker.h"
#include "kernels/format.h"
#include "kernels/narrow.h"
#include "kernels/numbers.h"

struct state {
    struct state_shape shape;
    void *data;
    bool is_read, is_of_delta_net; /* by the latest segment that names it */
};

struct loaded_segment {
    struct segment segment;
    struct layout layout;
    struct op_binding *bindings;
    struct program_source source;
    struct step_tracker tracker;
    void *program;
    uint32_t next_op;  /* where a suspended step resumes; else 0 */
    const float *part; /* what it handed out there; NULL if it was silent */
    float *sum;
    float *tapped; /* the tap, and the result after it */
};

struct executor {
    struct backend *backend;
    struct memory_budget *budget;
    uint32_t max_threads;
    uint64_t weight_bytes, own_bytes; /* the first may be shared with others */
    const atomic_bool *is_abandoned;
    size_t handles_end; /* none from here on is in use */
    struct weight *weights[HANDLE_LIMIT];
    struct state *states[HANDLE_LIMIT];
    struct loaded_segment *segments[HANDLE_LIMIT];
};

#define FIND(table, handle) ((handle) < HANDLE_LIMIT ? (table)[handle] : NULL)

struct executor *executor_new(struct backend *backend, struct memory_budget *budget,
                              uint32_t max_threads, struct error *err) {
    struct executor *executor = calloc(1, sizeof *executor);
    if (!executor) {
        error_set(err, "out of memory");
        return NULL;
    }
    executor->backend = backend;
    executor->budget = budget;
    executor->max_threads = max_threads;
    return executor;
}

static void free_segment(struct backend *backend, struct loaded_segment *loaded) {
    if (!loaded)
        return;
    if (loaded->program)
        backend->ops->program_free(backend, loaded->program);
    step_tracker_clear(&loaded->tracker);
    layout_clear(&loaded->layout);
    free(loaded->bindings);
    free(loaded->sum);
    free(loaded->tapped);
    free(loaded->segment.ops);
    free(loaded);
}

void executor_release(struct executor *executor, const uint32_t *kept, size_t n_kept) {
    struct backend *backend = executor->backend;
    for (size_t handle = 0; handle < executor->handles_end; handle++)
        if (executor->segments[handle]) {
            free_segment(backend, executor->segments[handle]);
            executor->segments[handle] = NULL;
        }
    for (size_t handle = 0, next = 0; handle < executor->handles_end; handle++) {
        struct weight *weight = executor->weights[handle];
        if (next < n_kept && kept[next] == handle) {
            next++;
        } else if (weight) {
            executor->weight_bytes -= weight_shape_bytes(&weight->shape);
            weight_release(weight, executor->budget, backend);
            executor->weights[handle] = NULL;
        }
        if (executor->states[handle]) {
            backend->ops->state_free(backend, executor->states[handle]->data);
            free(executor->states[handle]);
            executor->states[handle] = NULL;
        }
    }
    executor->budget->used_bytes -= executor->own_bytes;
    executor->own_bytes = 0;
}

void executor_free(struct executor *executor) {
    if (executor)
        executor_release(executor, NULL, 0);
    free(executor);
}

void executor_watch(struct executor *executor, const atomic_bool *is_abandoned) {
    executor->is_abandoned = is_abandoned;
}

uint64_t executor_used_bytes(const struct executor *executor) {
    return executor->weight_bytes + executor->own_bytes;
}

static bool make_room(const struct executor *executor, uint64_t bytes, struct error *err) {
    return budget_make_room(executor->budget, executor->backend, bytes, err);
}

static void charge(struct executor *executor, uint64_t bytes) {
    executor->own_bytes += bytes;
    executor->budget->used_bytes += bytes;
}

static bool check_new_handle(struct executor *executor, uint32_t handle, const void *found,
                             struct error *err) {
    if (handle == HANDLE_NONE || handle >= HANDLE_LIMIT)
        return fail(err, "a handle is from 1 to %d", HANDLE_LIMIT - 1);
    executor->handles_end = max_size(executor->handles_end, handle + 1);
    return !found || fail(err, "the handle is already in use");
}

static bool hold_weight(struct executor *executor, uint32_t handle, struct weight *weight) {
    executor->weights[handle] = weight;
    executor->weight_bytes += weight ? weight_shape_bytes(&weight->shape) : 0;
    return weight;
}

bool executor_add_weight(struct executor *executor, uint32_t handle,
                         const struct weight_shape *shape, struct error *err) {
    return (check_new_handle(executor, handle, FIND(executor->weights, handle), err) &&
            hold_weight(executor, handle,
                        weight_new(executor->budget, executor->backend, shape, err))) ||
           fail_within(err, "weight %u", handle);
}

bool executor_share_weight(struct executor *executor, uint32_t handle, const struct hash *name) {
    struct error err;
    return check_new_handle(executor, handle, FIND(executor->weights, handle), &err) &&
           hold_weight(executor, handle, weight_find(executor->budget, name));
}

void executor_drop_weight(struct executor *executor, uint32_t handle) {
    struct weight *weight = FIND(executor->weights, handle);
    for (size_t i = 0; weight && i < executor->handles_end; i++)
        if (executor->segments[i])
            return;
    if (weight) {
        executor->weight_bytes -= weight_shape_bytes(&weight->shape);
        weight_release(weight, executor->budget, executor->backend);
        executor->weights[handle] = NULL;
    }
}

void executor_name_weight(struct executor *executor, uint32_t handle, const struct hash *name) {
    struct weight *weight = FIND(executor->weights, handle);
    if (weight && weight_is_whole(weight))
        weight_give_name(weight, executor->budget, name);
}

bool executor_can_fill(const struct executor *executor) {
    return executor->backend->ops->weight_fill;
}

void executor_fill_part(const struct executor *executor, uint32_t handle,
                        const struct weight_part *part, const void *rows) {
    const struct weight *weight = FIND(executor->weights, handle);
    assert(weight && !weight->has_name);
    executor->backend->ops->weight_fill(weight->data, part, rows);
}

bool executor_write_part(struct executor *executor, uint32_t handle, const struct weight_part *part,
                         const void *rows, struct error *err) {
    struct weight *weight = FIND(executor->weights, handle);
    if (!weight)
        return fail(err, "there is no weight %u", handle);
    return (weight_part_check(&weight->shape, part, err) &&
            weight_write(weight, executor->backend, part, rows, err)) ||
           fail_within(err, "weight %u", handle);
}

bool executor_write_weight(struct executor *executor, uint32_t handle, uint32_t first_row,
                           const void *rows, size_t bytes, struct error *err) {
    const struct weight *weight = FIND(executor->weights, handle);
    if (!weight)
        return fail(err, "there is no weight %u", handle);
    const size_t row_bytes = format_bytes(format_get(weight->shape.format), weight->shape.n_cols);
    if (bytes % row_bytes != 0 || bytes / row_bytes > weight->shape.n_rows)
        return fail(err, "weight %u cannot take %zu bytes at row %u", handle, bytes, first_row);
    const struct weight_part part =
        strip_part(&weight->shape, false, first_row, (uint32_t)(bytes / row_bytes));
    return executor_write_part(executor, handle, &part, rows, err);
}

bool executor_add_state(struct executor *executor, uint32_t handle, const struct state_shape *shape,
                        struct error *err) {
    if (!check_new_handle(executor, handle, FIND(executor->states, handle), err) ||
        !state_shape_check(shape, err) || !make_room(executor, state_shape_bytes(shape), err))
        return fail_within(err, "state %u", handle);
    struct state *state = calloc(1, sizeof *state);
    if (!state)
        return fail_no_memory(err);
    state->shape = *shape;
    state->data = executor->backend->ops->state_new(executor->backend, &state->shape, err);
    if (!state->data) {
        free(state);
        return fail_within(err, "state %u", handle);
    }
    executor->states[handle] = state;
    charge(executor, state_shape_bytes(shape));
    return true;
}

static bool check_transfer(const struct executor *executor, const struct transfer *transfer,
                           size_t *size, struct error *err) {
    *size = 0;
    for (size_t i = 0; i < transfer->n_blocks; i++) {
        const struct block_id id = transfer->blocks[i];
        const struct state *state = FIND(executor->states, id.state);
        if (!state || !state->is_read)
            return fail(err, "no segment has a state %u", id.state);
        if (id.index >= state->shape.n_blocks)
            return fail(err, "state %u has no block %u", id.state, id.index);
        if (state_block_bytes(&state->shape) > MAX_TRANSFER_BYTES - *size)
            return fail(err, "its blocks have more than %d MiB", MAX_TRANSFER_BYTES >> 20);
        *size += state_block_bytes(&state->shape);
    }
    const size_t n_needed = transfer->is_import ? *size : 0;
    return transfer->size == n_needed ||
           fail(err, "it comes with %zu bytes, but needs %zu", transfer->size, n_needed);
}

bool executor_transfer(struct executor *executor, const struct transfer *transfer,
                       struct buffer *exported, struct error *err) {
    size_t size;
    if (!check_transfer(executor, transfer, &size, err))
        return fail_within(err, "a transfer was refused");
    char *to = transfer->is_import ? NULL : buffer_extend(exported, size);
    if (exported->failed)
        return fail_no_memory(err);
    for (size_t i = 0, at = 0; i < transfer->n_blocks; i++) {
        const struct state *state = executor->states[transfer->blocks[i].state];
        const struct block_copy copy = {.state = state->data,
                                        .shape = &state->shape,
                                        .is_of_delta_net = state->is_of_delta_net,
                                        .index = transfer->blocks[i].index,
                                        .from = to ? NULL : (const char *)transfer->bytes + at,
                                        .to = to ? to + at : NULL};
        if (!executor->backend->ops->state_copy(executor->backend, &copy, err))
            return false;
        at += state_block_bytes(&state->shape);
    }
    return true;
}

static const struct weight_shape *find_weight_shape(const void *context, uint32_t handle) {
    const struct weight *weight = FIND(((const struct executor *)context)->weights, handle);
    return weight && weight_is_whole(weight) ? &weight->shape : NULL;
}

static const struct state_shape *find_state_shape(const void *context, uint32_t handle) {
    const struct state *state = FIND(((const struct executor *)context)->states, handle);
    return state ? &state->shape : NULL;
}

static struct op_binding bind_op(const struct executor *executor, const struct op *op) {
    struct op_binding binding = {0};
    for (size_t i = 0; i < COUNT_OF(op->weights); i++) {
        const struct weight *weight = executor->weights[op->weights[i]];
        binding.weight_shapes[i] = weight ? &weight->shape : NULL;
        binding.weights[i] = weight ? weight->data : NULL;
    }
    const struct state *state = executor->states[op->state];
    binding.state_shape = state ? &state->shape : NULL;
    binding.state = state ? state->data : NULL;
    return binding;
}

static bool check_support(const struct executor *executor, const struct segment *segment,
                          struct error *err) {
    const struct backend *backend = executor->backend;
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        const struct op *op = &segment->ops[i];
        const uint64_t lacking =
            operation_features(op, find_state_shape(executor, op->state)) & ~backend->info.features;
        if (lacking)
            return fail(err, "%s cannot run operation %u (%s)", backend->info.name, i,
                        feature_name((uint32_t)__builtin_ctzll(lacking)));
    }
    return true;
}

static bool load_segment(struct executor *executor, struct loaded_segment *loaded,
                         const struct segment *segment, struct error *err) {
    const struct shape_source shapes = {
        .weight = find_weight_shape, .state = find_state_shape, .context = executor};
    if (!layout_init(&loaded->layout, segment, &shapes, err) ||
        !check_support(executor, segment, err) ||
        !make_room(executor, loaded->layout.work_bytes, err))
        return false;
    loaded->segment = *segment;
    loaded->segment.ops = calloc(segment->n_ops, sizeof *segment->ops);
    loaded->bindings = calloc(segment->n_ops, sizeof *loaded->bindings);
    loaded->sum = calloc(loaded->layout.max_sum_floats + 1, sizeof *loaded->sum);
    loaded->tapped = calloc(loaded->layout.max_tapped_floats + 1, sizeof *loaded->tapped);
    if (!loaded->segment.ops || !loaded->bindings || !loaded->sum || !loaded->tapped)
        return fail_no_memory(err);
    for (uint32_t i = 0; i < segment->n_ops; i++) {
        loaded->segment.ops[i] = segment->ops[i];
        loaded->bindings[i] = bind_op(executor, &segment->ops[i]);
    }
    if (!step_tracker_init(&loaded->tracker, &loaded->segment,
                           layout_n_logits(&loaded->layout, segment), err))
        return false;
    loaded->source = (struct program_source){.segment = &loaded->segment,
                                             .layout = &loaded->layout,
                                             .bindings = loaded->bindings,
                                             .max_threads = executor->max_threads};
    loaded->program = executor->backend->ops->program_new(executor->backend, &loaded->source, err);
    return loaded->program;
}

bool executor_add_segment(struct executor *executor, uint32_t handle, const struct segment *segment,
                          struct error *err) {
    if (!check_new_handle(executor, handle, FIND(executor->segments, handle), err))
        return fail_within(err, "segment %u", handle);
    struct loaded_segment *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return fail_no_memory(err);
    if (!load_segment(executor, loaded, segment, err)) {
        free_segment(executor->backend, loaded);
        return fail_within(err, "segment %u", handle);
    }
    for (const struct op *op = segment->ops; op < segment->ops + segment->n_ops; op++) {
        struct state *state = executor->states[op->state];
        if (state) {
            state->is_read = true;
            state->is_of_delta_net = op->kind == OP_DELTA_NET;
        }
    }
    executor->segments[handle] = loaded;
    charge(executor, loaded->layout.work_bytes);
    return true;
}

static size_t input_floats(const struct loaded_segment *loaded, const struct step *step) {
    const struct value_layout *value = &loaded->layout.values[loaded->next_op];
    return (size_t)(value->is_picked ? step->n_outputs : step->n_rows) * value->width;
}

static bool check_input(const struct loaded_segment *loaded, const struct step *step,
                        size_t n_input, struct error *err) {
    const size_t n_needed = input_floats(loaded, step);
    return n_input == n_needed ||
           fail(err, "it comes with %zu activations, but needs %zu", n_input, n_needed);
}

static void hand_out_part(struct loaded_segment *loaded, const struct op *reduce,
                          struct step_result *result) {
    result->n_values = reduce->reduce.is_silent ? 0 : result->n_values;
    result->is_narrow = reduce->reduce.is_narrow;
    if (result->is_narrow) {
        narrow_round(result->values, result->n_values, loaded->sum);
        result->values = loaded->sum;
    }
    loaded->part = reduce->reduce.is_silent ? NULL : result->values;
}

static struct program_step step_under_way(const struct executor *executor,
                                          const struct loaded_segment *loaded) {
    const struct step *step = &loaded->tracker.step;
    return (struct program_step){.step = step,
                                 .pages = loaded->tracker.pages,
                                 .last_value = loaded->segment.outputs[step->port],
                                 .gives_logits = step->port == PORT_LOGITS,
                                 .is_abandoned = executor->is_abandoned};
}

static void copy_floats(float *to, const struct step_result *result) {
    if (result->n_values)
        memcpy(to, result->values, result->n_values * sizeof *to);
}

/* A back end knows nothing of the tap. It runs as far as that, and then goes on from there. */
static bool run_program(struct backend *backend, struct loaded_segment *loaded,
                        const struct program_step *step, uint32_t first_op, const float *input,
                        struct step_result *result, struct error *err) {
    if (!segment_passes_tap(&loaded->segment, step->step->port))
        return backend->ops->program_run(backend, loaded->program, step, first_op, input, result,
                                         err);
    struct program_step start = *step;
    start.last_value = loaded->segment.outputs[PORT_TAP];
    start.gives_logits = false;
    if (!backend->ops->program_run(backend, loaded->program, &start, first_op, input, result, err))
        return false;
    if (result->suspended)
        return true;
    const size_t n_tapped = result->n_values;
    copy_floats(loaded->tapped, result);
    if (!backend->ops->program_run(backend, loaded->program, step, start.last_value, loaded->tapped,
                                   result, err))
        return false;
    copy_floats(loaded->tapped + n_tapped, result);
    result->values = loaded->tapped;
    result->n_values += n_tapped;
    return true;
}

static bool run(struct executor *executor, struct loaded_segment *loaded, const float *input,
                struct step_result *result, struct error *err) {
    const struct program_step step = step_under_way(executor, loaded);
    uint32_t op = loaded->next_op;
    loaded->next_op = 0;
    if (!run_program(executor->backend, loaded, &step, op, input, result, err))
        return false;
    result->nan_value = 0;
    result->ending = ENDING_GIVEN;
    if (result->suspended) {
        while (loaded->segment.ops[op].kind != OP_REDUCE)
            op++;
        loaded->next_op = op + 1;
        loaded->tracker.step.n_copies = 0;
        hand_out_part(loaded, &loaded->segment.ops[op], result);
    }
    return true;
}

/* The trace overwrites the result, so the step runs once more for that. */
static bool trace(struct executor *executor, struct loaded_segment *loaded, const float *input,
                  struct step_result *result, struct error *err) {
    loaded->tracker.step.n_copies = 0;
    const struct program_step step = step_under_way(executor, loaded);
    const uint32_t nan_value =
        nan_trace(executor->backend, loaded->program, &loaded->segment, &step, input);
    if (!run(executor, loaded, input, result, err))
        return false;
    result->nan_value = nan_value;
    return true;
}

bool executor_run(struct executor *executor, uint32_t segment, const struct step *step,
                  const float *input, size_t n_input, struct step_result *result,
                  struct error *err) {
    struct loaded_segment *loaded = FIND(executor->segments, segment);
    if (!loaded)
        return fail(err, "there is no segment %u", segment);
    if (loaded->next_op)
        return fail(err, "segment %u is suspended, and waits for a sum", segment);
    if (!check_input(loaded, step, n_input, err) ||
        !step_tracker_accept(&loaded->tracker, step, err))
        return fail_within(err, "a step was refused");
    return run(executor, loaded, input, result, err) &&
           (result->suspended || floats_are_finite(result->values, result->n_values) ||
            trace(executor, loaded, input, result, err));
}

size_t executor_sum_floats(const struct executor *executor, uint32_t segment) {
    const struct loaded_segment *loaded = executor->segments[segment];
    return input_floats(loaded, &loaded->tracker.step);
}

void executor_abandon(struct executor *executor, uint32_t segment) {
    executor->segments[segment]->next_op = 0;
}

bool executor_resume(struct executor *executor, uint32_t segment, const struct sum *sum,
                     struct step_result *result, struct error *err) {
    struct loaded_segment *loaded = FIND(executor->segments, segment);
    if (!loaded || !loaded->next_op)
        return fail(err, "there is no suspended segment %u", segment);
    const float *own = sum->lacks_own_part ? loaded->part : NULL;
    const bool is_all_own = own && sum->n_values == 0;
    if (!is_all_own && !check_input(loaded, &loaded->tracker.step, sum->n_values, err))
        return fail_within(err, "a sum was refused");
    if (is_all_own)
        memmove(loaded->sum, own, input_floats(loaded, &loaded->tracker.step) * sizeof *own);
    for (size_t i = 0; own && i < sum->n_values; i++)
        loaded->sum[i] = own[i] + sum->values[i];
    return run(executor, loaded, own ? loaded->sum : sum->values, result, err);
}
