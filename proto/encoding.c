#include "proto/encoding.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "engine/graph/operations.h"
#include "kernels/numbers.h"

/* Arrays travel as they lie in memory, so changing one of these changes the protocol. */
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");
static_assert(sizeof(struct step_row) == 8, "see docs/internals/protocol.md");
static_assert(sizeof(struct step_output) == 12, "see docs/internals/protocol.md");
static_assert(sizeof(struct page_change) == 12, "see docs/internals/protocol.md");
static_assert(sizeof(struct page_copy) == 12, "see docs/internals/protocol.md");
static_assert(sizeof(struct state_run) == 12, "see docs/internals/protocol.md");

enum {
    FRAME_INPUT = 1,
    FRAME_ROWS,
    FRAME_OUTPUTS,
    FRAME_NAMED_IDS,
    FRAME_CHANGES,
    FRAME_COPIES,
    FRAME_RUNS
};
enum { FRAME_VALUES = 1, FRAME_IDS };

Wire__Request encode_envelope(struct ticket ticket, Wire__Request__KindCase kind) {
    Wire__Request request = WIRE__REQUEST__INIT;
    request.has_lease = ticket.lease != 0;
    request.lease = ticket.lease;
    request.has_number = ticket.number != 0;
    request.number = ticket.number;
    request.kind_case = kind;
    return request;
}

static void encode_empty(struct message *message, struct ticket ticket,
                         Wire__Request__KindCase kind) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Request request = encode_envelope(ticket, kind);
    request.ping = &empty; /* the same member of the union as every other empty kind */
    message_add_header(message, &request.base);
}

void encode_signal(struct message *message, uint64_t lease, Wire__Request__KindCase kind) {
    encode_empty(message, (struct ticket){lease, 0}, kind);
}

void encode_status_query(struct message *message) {
    Wire__Version version = protocol_version();
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.version = &version;
    Wire__Request request = encode_envelope((struct ticket){0}, WIRE__REQUEST__KIND_STATUS);
    request.status = &query;
    message_add_header(message, &request.base);
}

void encode_echo(struct message *message, struct ticket ticket, const void *bytes, size_t size) {
    encode_empty(message, ticket, WIRE__REQUEST__KIND_ECHO);
    message_add(message, bytes, size);
}

void encode_measure(struct message *message, struct ticket ticket,
                    const struct speed_trial *trial) {
    Wire__Measure wire = WIRE__MEASURE__INIT;
    wire.format = trial->format;
    wire.model_bytes = trial->model_bytes;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_MEASURE);
    request.measure = &wire;
    message_add_header(message, &request.base);
}

void encode_add_state(struct message *message, struct ticket ticket, uint32_t handle,
                      const struct state_shape *shape) {
    Wire__AddState wire = WIRE__ADD_STATE__INIT;
    wire.handle = handle;
    wire.kind = shape->kind;
    wire.key_format = shape->formats.keys;
    wire.value_format = shape->formats.values;
    wire.n_heads = shape->n_heads;
    wire.key_size = shape->key_size;
    wire.value_size = shape->value_size;
    wire.n_blocks = shape->n_blocks;
    wire.has_ratio = shape->ratio > 0;
    wire.ratio = shape->ratio;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_ADD_STATE);
    request.add_state = &wire;
    message_add_header(message, &request.base);
}

void encode_release(struct message *message, struct ticket ticket, const uint32_t *kept,
                    size_t n_kept) {
    Wire__Release wire = WIRE__RELEASE__INIT;
    wire.kept_weights = (uint32_t *)kept;
    wire.n_kept_weights = n_kept;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_RELEASE);
    request.release = &wire;
    message_add_header(message, &request.base);
}

struct state_shape decode_state_shape(const Wire__AddState *wire) {
    return (struct state_shape){.kind = wire->kind,
                                .formats = {.keys = wire->key_format, .values = wire->value_format},
                                .n_heads = wire->n_heads,
                                .key_size = wire->key_size,
                                .value_size = wire->value_size,
                                .n_blocks = wire->n_blocks,
                                .ratio = wire->ratio};
}

static Wire__Rope encode_rope(const struct rope *rope) {
    Wire__Rope wire = WIRE__ROPE__INIT;
    wire.pairing = rope->pairing;
    wire.head_size = rope->head_size;
    wire.magnitude = rope->magnitude;
    wire.n_frequencies = rope->n_pairs;
    wire.frequencies = (float *)rope->frequencies;
    return wire;
}

static size_t count_used(const uint32_t *items, size_t n_items) {
    while (n_items > 0 && items[n_items - 1] == 0)
        n_items--;
    return n_items;
}

static Wire__Op encode_op(const struct op *op) {
    Wire__Op wire = WIRE__OP__INIT;
    wire.kind = op->kind;
    wire.n_inputs = count_used(op->inputs, COUNT_OF(op->inputs));
    wire.inputs = (uint32_t *)op->inputs;
    wire.n_weights = count_used(op->weights, COUNT_OF(op->weights));
    wire.weights = (uint32_t *)op->weights;
    wire.state = op->state;
    wire.n_words = operation_n_words(op->kind);
    wire.words = (uint32_t *)op->words;
    return wire;
}

static void encode_segment_around(struct message *message, struct ticket ticket, uint32_t handle,
                                  const struct segment *segment, Wire__Op **ops) {
    Wire__Rope ropes[MAX_ROPES], *rope_list[MAX_ROPES];
    for (uint32_t i = 0; i < segment->n_ropes; i++) {
        ropes[i] = encode_rope(&segment->ropes[i]);
        rope_list[i] = &ropes[i];
    }
    Wire__AddSegment wire = WIRE__ADD_SEGMENT__INIT;
    wire.handle = handle;
    wire.n_rows = segment->limits.n_rows;
    wire.n_outputs = segment->limits.n_outputs;
    wire.n_sequences = segment->limits.n_sequences;
    wire.n_pages = segment->limits.n_pages;
    wire.has_n_ring_pages = segment->limits.n_ring_pages > 0;
    wire.n_ring_pages = segment->limits.n_ring_pages;
    wire.input_width = segment->input_width;
    wire.input_is_picked = segment->input_is_picked;
    wire.has_n_slots = true;
    wire.n_slots = segment->limits.n_slots;
    wire.n_ports = PORT_COUNT;
    wire.ports = (uint32_t *)segment->outputs;
    wire.first_token = segment->first_token;
    wire.allows_prompt_kernels = segment->allows_prompt_kernels;
    wire.n_ropes = segment->n_ropes;
    wire.ropes = rope_list;
    wire.n_ops = segment->n_ops;
    wire.ops = ops;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_ADD_SEGMENT);
    request.add_segment = &wire;
    message_add_header(message, &request.base);
}

void encode_add_segment(struct message *message, struct ticket ticket, uint32_t handle,
                        const struct segment *segment) {
    Wire__Op *ops = calloc(segment->n_ops + 1, sizeof *ops);
    Wire__Op **op_list = calloc(segment->n_ops + 1, sizeof(Wire__Op *));
    if (ops && op_list) {
        for (uint32_t i = 0; i < segment->n_ops; i++) {
            ops[i] = encode_op(&segment->ops[i]);
            op_list[i] = &ops[i];
        }
        encode_segment_around(message, ticket, handle, segment, op_list);
    } else {
        message->flaw = "out of memory";
    }
    free(ops);
    free(op_list);
}

static bool check_count(size_t count, size_t limit, const char *what, struct error *err) {
    return count <= limit || fail(err, "%zu %s are more than the limit of %zu", count, what, limit);
}

static bool decode_rope(const Wire__Rope *wire, struct rope *rope, struct error *err) {
    if (!check_count(wire->n_frequencies, COUNT_OF(rope->frequencies), "frequencies", err))
        return false;
    rope->pairing = wire->pairing;
    rope->head_size = wire->head_size;
    rope->magnitude = wire->magnitude;
    rope->n_pairs = (uint32_t)wire->n_frequencies;
    for (size_t i = 0; i < wire->n_frequencies; i++)
        rope->frequencies[i] = wire->frequencies[i];
    return true;
}

static bool decode_op(const Wire__Op *wire, struct op *op, struct error *err) {
    if (!check_count(wire->n_inputs, COUNT_OF(op->inputs), "inputs", err) ||
        !check_count(wire->n_weights, COUNT_OF(op->weights), "weights", err) ||
        !check_count(wire->n_words, operation_n_words(wire->kind), "parameters", err))
        return false;
    *op = (struct op){.kind = wire->kind, .state = wire->state};
    for (size_t i = 0; i < wire->n_words; i++)
        op->words[i] = wire->words[i];
    for (size_t i = 0; i < wire->n_inputs; i++)
        op->inputs[i] = wire->inputs[i];
    for (size_t i = 0; i < wire->n_weights; i++)
        op->weights[i] = wire->weights[i];
    return true;
}

bool decode_segment(const Wire__AddSegment *wire, struct segment *segment, struct error *err) {
    *segment = (struct segment){
        .limits = {.n_rows = wire->n_rows,
                   .n_outputs = wire->n_outputs,
                   .n_sequences = wire->n_sequences,
                   .n_pages = wire->n_pages,
                   .n_ring_pages = wire->n_ring_pages,
                   .n_slots = wire->n_slots},
        .input_width = wire->input_width,
        .input_is_picked = wire->input_is_picked,
        .first_token = wire->first_token,
        .allows_prompt_kernels = wire->allows_prompt_kernels,
        .n_ropes = (uint32_t)wire->n_ropes,
        .n_ops = (uint32_t)wire->n_ops,
    };
    if (!check_count(wire->n_ropes, MAX_ROPES, "ropes", err) ||
        !check_count(wire->n_ops, MAX_OPS, "operations", err) ||
        !check_count(wire->n_ports, PORT_COUNT, "outputs", err))
        return false;
    for (size_t i = 0; i < wire->n_ports; i++)
        segment->outputs[i] = wire->ports[i];
    for (size_t i = 0; i < wire->n_ropes; i++)
        if (!decode_rope(wire->ropes[i], &segment->ropes[i], err))
            return fail_within(err, "rope %zu", i);
    segment->ops = calloc(wire->n_ops + 1, sizeof *segment->ops);
    if (!segment->ops)
        return fail_no_memory(err);
    for (size_t i = 0; i < wire->n_ops; i++)
        if (!decode_op(wire->ops[i], &segment->ops[i], err))
            return fail_within(err, "operation %zu", i);
    return true;
}

void encode_run(struct message *message, struct ticket ticket, uint32_t segment,
                const struct step *step, const float *input, size_t n_input) {
    Wire__Run wire = WIRE__RUN__INIT;
    wire.segment = segment;
    wire.has_port = true;
    wire.port = step->port;
    wire.has_path = step->path.tag != 0;
    wire.path = (ProtobufCBinaryData){.len = sizeof step->path, .data = (uint8_t *)&step->path};
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_RUN);
    request.run = &wire;
    message_add_header(message, &request.base);
    message_add(message, input, n_input * sizeof *input);
    message_add(message, step->rows, step->n_rows * sizeof *step->rows);
    message_add(message, step->outputs, step->n_outputs * sizeof *step->outputs);
    message_add(message, step->named_ids, step->n_named_ids * sizeof *step->named_ids);
    message_add(message, step->changes, step->n_changes * sizeof *step->changes);
    message_add(message, step->copies, step->n_copies * sizeof *step->copies);
    message_add(message, step->runs, step->n_runs * sizeof *step->runs);
}

void encode_resume(struct message *message, struct ticket ticket, uint32_t segment,
                   const struct sum *sum) {
    Wire__Run wire = WIRE__RUN__INIT;
    wire.segment = segment;
    wire.has_lacks_own_part = wire.lacks_own_part = sum->lacks_own_part;
    wire.has_is_narrow = wire.is_narrow = sum->is_narrow;
    Wire__Request request = encode_envelope(ticket, WIRE__REQUEST__KIND_RESUME);
    request.resume = &wire;
    message_add_header(message, &request.base);
    message_add_floats(message, sum->values, sum->n_values, sum->is_narrow);
}

void encode_cancel(struct message *message, struct ticket run) {
    Wire__Request request =
        encode_envelope((struct ticket){.lease = run.lease}, WIRE__REQUEST__KIND_CANCEL);
    request.cancel = run.number;
    message_add_header(message, &request.base);
}

bool decode_sum(struct message *message, const Wire__Run *wire, struct sum *sum,
                struct error *err) {
    *sum = (struct sum){.lacks_own_part = wire->lacks_own_part, .is_narrow = wire->is_narrow};
    sum->values = message_floats(message, FRAME_INPUT, sum->is_narrow, &sum->n_values, err);
    return sum->values;
}

const float *decode_input(struct message *message, size_t *n_input, struct error *err) {
    return message_array(message, FRAME_INPUT, sizeof(float), n_input, err);
}

static const void *decode_list(struct message *message, size_t index, size_t item_bytes,
                               uint32_t *n_items, struct error *err) {
    size_t count = 0;
    const void *items = message_array(message, index, item_bytes, &count, err);
    *n_items = (uint32_t)count; /* MAX_FRAME_BYTES keeps it small enough */
    return items;
}

bool decode_step(struct message *message, const Wire__Run *wire, struct step *step,
                 struct error *err) {
    step->rows = decode_list(message, FRAME_ROWS, sizeof *step->rows, &step->n_rows, err);
    step->outputs =
        decode_list(message, FRAME_OUTPUTS, sizeof *step->outputs, &step->n_outputs, err);
    step->named_ids =
        decode_list(message, FRAME_NAMED_IDS, sizeof *step->named_ids, &step->n_named_ids, err);
    step->changes =
        decode_list(message, FRAME_CHANGES, sizeof *step->changes, &step->n_changes, err);
    step->copies = decode_list(message, FRAME_COPIES, sizeof *step->copies, &step->n_copies, err);
    step->runs = decode_list(message, FRAME_RUNS, sizeof *step->runs, &step->n_runs, err);
    step->port = wire->port;
    step->path = (struct step_path){0};
    if (wire->has_path && wire->path.len != sizeof step->path)
        return fail(err, "a step's path cannot have %zu bytes", wire->path.len);
    if (wire->has_path)
        memcpy(&step->path, wire->path.data, sizeof step->path);
    return step->rows && step->outputs && step->named_ids && step->changes && step->copies &&
           step->runs;
}

Wire__Reply encode_reply_envelope(uint64_t number, Wire__Reply__KindCase kind) {
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.has_number = number != 0;
    reply.number = number;
    reply.kind_case = kind;
    return reply;
}

void encode_done(struct message *message, uint64_t number) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Reply reply = encode_reply_envelope(number, WIRE__REPLY__KIND_DONE);
    reply.done = &empty;
    message_add_header(message, &reply.base);
}

void encode_refusal(struct message *message, uint64_t number, const char *reason) {
    Wire__Reply reply = encode_reply_envelope(number, WIRE__REPLY__KIND_REFUSAL);
    reply.refusal = (char *)reason;
    message_add_header(message, &reply.base);
}

void encode_pong(struct message *message, Wire__Pong *pong) {
    Wire__Reply reply = encode_reply_envelope(0, WIRE__REPLY__KIND_PONG);
    reply.pong = pong;
    message_add_header(message, &reply.base);
}

void encode_speed(struct message *message, uint64_t number, const struct speed *speed) {
    Wire__Speed wire = WIRE__SPEED__INIT;
    wire.read_bytes_per_s = speed->read_bytes_per_s;
    wire.multiplies_per_s = speed->multiplies_per_s;
    wire.contention = speed->contention;
    Wire__Reply reply = encode_reply_envelope(number, WIRE__REPLY__KIND_SPEED);
    reply.speed = &wire;
    message_add_header(message, &reply.base);
}

static void encode_result_as(struct message *message, Wire__Reply reply,
                             const struct step_result *result, const struct device_stats *stats) {
    Wire__Result wire = WIRE__RESULT__INIT;
    wire.suspended = result->suspended;
    wire.has_is_narrow = wire.is_narrow = result->is_narrow;
    wire.has_nan_value = result->nan_value > 0;
    wire.nan_value = result->nan_value;
    wire.busy_ns = (uint64_t)(stats->busy_seconds * 1e9);
    wire.has_peer_bytes = stats->wire_bytes > 0;
    wire.peer_bytes = stats->wire_bytes;
    wire.rss_bytes = stats->rss_bytes;
    wire.peak_rss_bytes = stats->peak_rss_bytes;
    wire.has_ending = result->ending != ENDING_GIVEN;
    wire.ending = result->ending;
    reply.result = &wire; /* or `recalled`, which shares its place */
    message_add_header(message, &reply.base);
    message_add_floats(message, result->values, result->n_values, result->is_narrow);
    message_add(message, result->ids, result->n_ids * sizeof *result->ids);
}

void encode_result(struct message *message, uint64_t number, const struct step_result *result,
                   const struct device_stats *stats) {
    encode_result_as(message, encode_reply_envelope(number, WIRE__REPLY__KIND_RESULT), result,
                     stats);
}

void encode_recalled(struct message *message, uint64_t number, const struct step_result *result) {
    encode_result_as(message, encode_reply_envelope(number, WIRE__REPLY__KIND_RECALLED), result,
                     &(struct device_stats){0});
}

bool decode_result(struct message *message, const Wire__Result *wire, struct step_result *result,
                   struct device_stats *stats, struct error *err) {
    stats->busy_seconds = (double)wire->busy_ns / 1e9;
    stats->wire_bytes = wire->peer_bytes;
    stats->rss_bytes = wire->rss_bytes;
    stats->peak_rss_bytes = wire->peak_rss_bytes;
    result->suspended = wire->suspended;
    result->is_narrow = wire->is_narrow;
    result->nan_value = wire->nan_value;
    result->ending = wire->ending;
    result->values = message_floats(message, FRAME_VALUES, wire->is_narrow, &result->n_values, err);
    result->ids = message_array(message, FRAME_IDS, sizeof(int32_t), &result->n_ids, err);
    return result->values && result->ids;
}

void decode_text(char *out, size_t size, const char *text) {
    size_t length = text ? strnlen(text, size - 1) : 0;
    for (size_t i = 0; i < length; i++)
        out[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    out[length] = '\0';
}
