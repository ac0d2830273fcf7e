#include "tests/unit/unit.h"

#include <stdlib.h>

#include "engine/base/buffer.h"
#include "engine/graph/operations.h"
#include "kernels/numbers.h"
#include "proto/encoding.h"

static const struct ticket ticket = {.lease = 0x0807060504030201, .number = 300};

static const Wire__Request *read_request(struct message *message) {
    struct error err;
    const Wire__Request *request = message_request(message, &err);
    assert_ok(request, err);
    assert_int_equal(request->lease, ticket.lease);
    assert_int_equal(request->number, ticket.number);
    return request;
}

/* Worked out from the schema and protobuf's rules. If this fails, released programs break. */
static void a_header_has_the_bytes_that_the_schema_says(void **state) {
    (void)state;
    static const uint8_t expected[] = {0x09, 1,    2,    3,    4,    5,    6,   7,    8,
                                       0x10, 0xac, 0x02, 0x32, 0x0b, 0x08, 7,   0x10, 0,
                                       0x18, 12,   0x20, 16,   0x28, 0x80, 0x02};
    struct message message = {0};
    encode_add_weight(&message, ticket, 7, &(struct weight_shape){WEIGHT_MATRIX, 12, 16, 256});
    assert_int_equal(message_bytes(&message), sizeof expected);
    assert_memory_equal(message_frame(&message, 0).data, expected, sizeof expected);
    message_clear(&message);
}

static void shapes_come_back_as_they_went(void **state) {
    (void)state;
    struct message message = {0};
    const struct weight_shape weight = {1, 2, 3, 4};
    encode_add_weight(&message, ticket, 9, &weight);
    struct weight_shape weight_back = decode_weight_shape(read_request(&message)->add_weight);
    assert_memory_equal(&weight_back, &weight, sizeof weight);
    message_clear(&message);

    const struct state_shape cache = {.kind = 3,
                                      .formats = {4, 10},
                                      .n_heads = 5,
                                      .key_size = 6,
                                      .value_size = 7,
                                      .n_blocks = 8,
                                      .ratio = 11};
    encode_add_state(&message, ticket, 9, &cache);
    struct state_shape cache_back = decode_state_shape(read_request(&message)->add_state);
    assert_memory_equal(&cache_back, &cache, sizeof cache);
    message_clear(&message);
}

static void the_largest_segment_comes_back_as_it_went(void **state) {
    (void)state;
    static struct op ops[MAX_OPS];
    for (uint32_t i = 0; i < MAX_OPS; i++)
        ops[i] = (struct op){.kind = i % OP_KIND_COUNT,
                             .inputs = {i, 0, i % 3, 0, i % 7, 0, i % 2},
                             .weights = {0, 65535, i, i % 2, 0, i % 5},
                             .state = i,
                             .words = {0x3EAAAAAB, i % 3, i % 4}};
    for (struct op *op = ops; op < ops + MAX_OPS; op++)
        for (size_t i = operation_n_words(op->kind); i < MAX_OP_WORDS; i++)
            op->words[i] = 0; /* it does not travel */
    struct segment segment = {.limits = {1, 2, 3, 4, 5, 6},
                              .input_width = 5,
                              .outputs = {7, 0, 8},
                              .first_token = 6,
                              .n_ropes = MAX_ROPES,
                              .n_ops = MAX_OPS,
                              .ops = ops};
    segment.ropes[1] = (struct rope){ROPE_HALVES, 512, 256, 1.5f, {1, 0.1f, [255] = 1e-30f}};
    struct message message = {0};
    encode_add_segment(&message, ticket, 1, &segment);

    struct error err;
    struct segment back;
    assert_ok(decode_segment(read_request(&message)->add_segment, &back, &err), err);
    assert_memory_equal(&back.limits, &segment.limits, sizeof back.limits);
    assert_true(back.input_width == 5 && back.first_token == 6);
    assert_true(!back.input_is_picked && !back.allows_prompt_kernels);
    assert_memory_equal(back.outputs, segment.outputs, sizeof back.outputs);
    assert_true(back.n_ropes == MAX_ROPES && back.n_ops == MAX_OPS);
    assert_memory_equal(back.ropes, segment.ropes, sizeof back.ropes);
    assert_memory_equal(back.ops, ops, sizeof ops);
    free(back.ops);
    message_clear(&message);
}

static void lists_longer_than_a_segment_holds_are_refused(void **state) {
    (void)state;
    static uint32_t numbers[10];
    static float frequencies[MAX_HEAD_SIZE / 2 + 1];
    Wire__Op *inputs = &(Wire__Op){.n_inputs = MAX_OP_INPUTS + 1, .inputs = numbers};
    Wire__Op *weights = &(Wire__Op){.n_weights = 10, .weights = numbers};
    Wire__Op *words = &(Wire__Op){.kind = OP_NORM, .n_words = 2, .words = numbers};
    Wire__Rope *rope =
        &(Wire__Rope){.n_frequencies = COUNT_OF(frequencies), .frequencies = frequencies};
    const struct {
        Wire__AddSegment wire;
        const char *fault;
    } cases[] = {
        {{.n_ops = 1, .ops = &inputs}, "operation 0: 8 inputs"},
        {{.n_ops = 1, .ops = &words}, "operation 0: 2 parameters"},
        {{.n_ports = PORT_COUNT + 1}, "5 outputs"},
        {{.n_ops = 1, .ops = &weights}, "operation 0: 10 weights"},
        {{.n_ropes = 1, .ropes = &rope}, "rope 0: 257 frequencies"},
        {{.n_ropes = MAX_ROPES + 1}, "5 ropes"},
        {{.n_ops = MAX_OPS + 1}, "16385 operations"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct segment segment;
        assert_refused(decode_segment(&cases[i].wire, &segment, &err), err, cases[i].fault);
        free(segment.ops);
    }
}

static void a_step_comes_back_as_it_went(void **state) {
    (void)state;
    const float input[] = {1, -0.0f, 1e-42f};
    const struct step_row rows[] = {{.position = 63},
                                    {.sequence = 2, .is_long = true, .position = 64}};
    const struct step_output outputs[] = {{1, 40, 3}};
    const int32_t ids[] = {7, 8, 9};
    const struct page_change changes[] = {{2, 1, 5}};
    const struct state_run runs[] = {{.n_rows = 2, .from = SLOT_NONE, .to = 6}};
    const struct step step = {.rows = rows,
                              .outputs = outputs,
                              .named_ids = ids,
                              .changes = changes,
                              .runs = runs,
                              .n_rows = 2,
                              .n_outputs = 1,
                              .n_named_ids = 3,
                              .n_changes = 1,
                              .n_runs = 1,
                              .port = PORT_HIDDEN};
    struct message message = {0};
    encode_run(&message, ticket, 4, &step, input, COUNT_OF(input));
    assert_int_equal(read_request(&message)->kind_case, WIRE__REQUEST__KIND_RUN);
    assert_int_equal(read_request(&message)->run->segment, 4);

    struct error err;
    struct step back;
    size_t n_input = 0;
    assert_memory_equal(decode_input(&message, &n_input, &err), input, sizeof input);
    assert_int_equal(n_input, COUNT_OF(input));
    assert_ok(decode_step(&message, read_request(&message)->run, &back, &err), err);
    assert_true(back.n_rows == 2 && back.n_outputs == 1 && back.n_named_ids == 3);
    assert_true(back.n_changes == 1 && back.n_copies == 0 && back.n_runs == 1);
    assert_int_equal(back.port, PORT_HIDDEN);
    assert_memory_equal(back.runs, runs, sizeof runs);
    assert_memory_equal(back.rows, rows, sizeof rows);
    assert_memory_equal(back.outputs, outputs, sizeof outputs);
    assert_memory_equal(back.named_ids, ids, sizeof ids);
    assert_memory_equal(back.changes, changes, sizeof changes);
    message_clear(&message);

    encode_resume(&message, ticket, 4, &(struct sum){input, .n_values = COUNT_OF(input)});
    assert_int_equal(read_request(&message)->kind_case, WIRE__REQUEST__KIND_RESUME);
    assert_refused(decode_step(&message, read_request(&message)->resume, &back, &err), err,
                   "is missing");
    message_clear(&message);
}

static void a_result_comes_back_as_it_went(void **state) {
    (void)state;
    const float values[] = {3.5f, 2, 1};
    const int32_t ids[] = {151935, 0};
    struct message message = {0};
    encode_result(&message, 12,
                  &(struct step_result){
                      .suspended = true, .values = values, .ids = ids, .n_values = 3, .n_ids = 2},
                  &(struct device_stats){.busy_seconds = 1.5, .rss_bytes = 7, .peak_rss_bytes = 8});
    struct error err;
    const Wire__Reply *reply = message_reply(&message, &err);
    if (!reply) {
        fail_msg("%s", err.message);
        return;
    }
    struct step_result back;
    struct device_stats stats;
    assert_ok(decode_result(&message, reply->result, &back, &stats, &err), err);
    assert_true(reply->number == 12 && back.suspended && back.n_values == 3 && back.n_ids == 2);
    assert_memory_equal(back.values, values, sizeof values);
    assert_memory_equal(back.ids, ids, sizeof ids);
    assert_true(stats.busy_seconds == 1.5 && stats.rss_bytes == 7 && stats.peak_rss_bytes == 8);
    message_clear(&message);
}

static void a_narrow_sum_takes_half_the_bytes(void **state) {
    (void)state;
    const float values[] = {1.5F, -0x1p20F, 0};
    struct message message = {0};
    encode_resume(&message, ticket, 4, &(struct sum){values, COUNT_OF(values), true, true});
    assert_int_equal(message_frame(&message, 1).size, sizeof values / 2);
    assert_memory_equal(message_frame(&message, 1).data, "\x00\x3F\x00\xE6\x00\x00", 6);
    struct error err;
    struct sum back;
    assert_ok(decode_sum(&message, read_request(&message)->resume, &back, &err), err);
    assert_true(back.n_values == COUNT_OF(values) && back.lacks_own_part);
    assert_memory_equal(back.values, values, sizeof values);

    message_add(&message, "odd", 3);
    assert_refused(message_floats(&message, 2, true, &back.n_values, &err), err, "multiple of 2");
    message_clear(&message);
}

static void a_misaligned_array_is_moved_and_a_ragged_one_refused(void **state) {
    (void)state;
    static _Alignas(4) char bytes[1 + 400] = "_abcd";
    struct message message = {.n_frames = 1};
    assert_int_equal(zmq_msg_init_data(&message.frames[0], bytes + 1, 400, NULL, NULL), 0);
    struct error err;
    size_t count = 0;
    assert_refused(message_array(&message, 0, 12, &count, &err), err, "not a multiple of 12");
    const void *items = message_array(&message, 0, 4, &count, &err);
    assert_int_equal((uintptr_t)items % 4, 0);
    assert_int_equal(count, 100);
    assert_memory_equal(items, bytes + 1, 400);
    message_clear(&message);
}

static void assert_header_refused(size_t n_fields, const char *fault) {
    struct buffer header = {0};
    for (size_t i = 0; i < n_fields; i++)
        buffer_append(&header, "\x78\x01", 2); /* an unknown field, which protobuf-c keeps */
    struct message message = {0};
    message_add(&message, header.data, header.size);
    struct error err;
    assert_refused(message_request(&message, &err), err, fault);
    message_clear(&message);
    buffer_free(&header);
}

static void a_header_is_limited_both_packed_and_unpacked(void **state) {
    (void)state;
    assert_header_refused(MAX_HEADER_BYTES / 2 + 1, "the header is larger than");
    assert_header_refused(MAX_HEADER_BYTES / 2, "unpacks to more than");
}

static void a_peers_text_cannot_drive_a_terminal(void **state) {
    (void)state;
    char text[8];
    decode_text(text, sizeof text, "a\x1b[2J\n\x9b and more");
    assert_string_equal(text, "a?[2J??");
    decode_text(text, sizeof text, NULL);
    assert_string_equal(text, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_header_has_the_bytes_that_the_schema_says),
        cmocka_unit_test(shapes_come_back_as_they_went),
        cmocka_unit_test(the_largest_segment_comes_back_as_it_went),
        cmocka_unit_test(lists_longer_than_a_segment_holds_are_refused),
        cmocka_unit_test(a_step_comes_back_as_it_went),
        cmocka_unit_test(a_result_comes_back_as_it_went),
        cmocka_unit_test(a_narrow_sum_takes_half_the_bytes),
        cmocka_unit_test(a_misaligned_array_is_moved_and_a_ragged_one_refused),
        cmocka_unit_test(a_header_is_limited_both_packed_and_unpacked),
        cmocka_unit_test(a_peers_text_cannot_drive_a_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
