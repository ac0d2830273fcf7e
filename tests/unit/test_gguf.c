#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/buffer.h"
#include "engine/base/mapping.h"
#include "engine/gguf/writer.h"
#include "kernels/numbers.h"

enum { N_CORRUPTIONS = 5000, DATA_BYTES = 256 };

struct sample {
    char folder[32], path[64];
    uint8_t data[DATA_BYTES]; /* each tensor holds the start of this */
    struct buffer bytes;      /* of the file */
};

static void add_metadata(struct gguf_writer *writer) {
    const struct gguf_string words[] = {{"one", 3}, {"", 0}, {"t\0o", 3}};
    gguf_writer_add_string(writer, "name", "sample");
    gguf_writer_add_u32(writer, "general.alignment", 32);
    gguf_writer_add_f32(writer, "epsilon", 0.25F);
    gguf_writer_add_bool(writer, "flag", true);
    gguf_writer_add_array(writer, "words", GGUF_STRING, words, COUNT_OF(words));
    gguf_writer_add_array(writer, "small", GGUF_I8, (int8_t[]){-128, 127}, 2);
    gguf_writer_add_array(writer, "large", GGUF_U64, (uint64_t[]){INT64_MAX, UINT64_MAX}, 2);
}

static int write_sample(void **state) {
    struct sample *sample = *state = calloc(1, sizeof *sample);
    snprintf(sample->folder, sizeof sample->folder, "/tmp/shoal-gguf-XXXXXX");
    assert_non_null(mkdtemp(sample->folder));
    snprintf(sample->path, sizeof sample->path, "%s/sample.gguf", sample->folder);
    for (size_t i = 0; i < DATA_BYTES; i++)
        sample->data[i] = (uint8_t)(i + 1);
    const struct gguf_tensor tensors[] = {
        {"weight.a", format_get(FORMAT_Q8_0), 2, {32, 3}, .bytes = 102},
        {"weight.b", format_get(FORMAT_F32), 4, {4, 2, 2, 4}, .bytes = 256},
    };
    struct error err;
    struct gguf_writer *writer = gguf_writer_new(sample->path, &err);
    assert_ok(writer, err);
    add_metadata(writer);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        gguf_writer_add_tensor(writer, &tensors[i]);
    assert_ok(gguf_writer_start(writer, &err), err);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        assert_ok(gguf_writer_write(writer, sample->data, tensors[i].bytes, &err), err);
    assert_int_not_equal(access(sample->path, F_OK), 0);
    assert_ok(gguf_writer_finish(writer, &err), err);
    gguf_writer_free(writer);
    struct mapping file;
    assert_ok(mapping_open(&file, sample->path, &err), err);
    buffer_append(&sample->bytes, file.data, file.size);
    mapping_close(&file);
    return 0;
}

static int remove_sample(void **state) {
    struct sample *sample = *state;
    const int status = unlink(sample->path) || rmdir(sample->folder);
    buffer_free(&sample->bytes);
    free(sample);
    return status;
}

struct patch {
    size_t offset, size;
    uint64_t value;
};

static struct gguf *open_patched(const struct sample *sample, struct patch patch,
                                 struct error *err) {
    FILE *stream = fopen(sample->path, "r+b");
    assert_non_null(stream);
    fwrite(sample->bytes.data, 1, sample->bytes.size, stream);
    fseek(stream, (long)patch.offset, SEEK_SET);
    fwrite(&patch.value, 1, patch.size, stream);
    assert_int_equal(fclose(stream), 0);
    return gguf_open(sample->path, err);
}

static size_t offset_after(const struct sample *sample, const char *text) {
    size_t offset = 0;
    while (strncmp(sample->bytes.data + offset, text, strlen(text)) != 0)
        assert_true(++offset < sample->bytes.size);
    return offset + strlen(text);
}

static void versions_2_and_3_read_back_what_was_written(void **state) {
    const struct sample *sample = *state;
    for (uint32_t version = 2; version <= 3; version++) {
        struct error err;
        struct gguf *file = open_patched(sample, (struct patch){4, 4, version}, &err);
        assert_ok(file, err);
        assert_int_equal(gguf_version(file), version);
        struct gguf_string name = {0};
        double epsilon = 0;
        bool flag = false;
        assert_ok(gguf_get_string(file, "name", &name, &err) &&
                      gguf_get_float(file, "epsilon", &epsilon, &err) &&
                      gguf_get_bool(file, "flag", &flag, &err),
                  err);
        assert_true(gguf_string_is(name, "sample") && epsilon == 0.25 && flag);
        assert_memory_equal(gguf_find_value(file, "words")->strings[2].data, "t\0o", 3);
        const struct gguf_tensor *tensor = gguf_find_tensor(file, "weight.b");
        assert_int_equal(tensor->bytes, DATA_BYTES);
        assert_memory_equal(tensor->data, sample->data, DATA_BYTES);
        assert_null(gguf_find_tensor(file, "weight"));
        gguf_free(file);
    }
}

static void values_are_read_only_as_what_they_are(void **state) {
    struct error err;
    struct gguf *file = gguf_open(((const struct sample *)*state)->path, &err);
    int64_t number = 7;
    assert_ok(gguf_get_integer(file, "absent", &number, &err), err);
    assert_int_equal(number, 7);
    assert_ok(gguf_integer_at(gguf_find_value(file, "small"), 0, &number, &err), err);
    assert_int_equal(number, -128);
    assert_ok(gguf_integer_at(gguf_find_value(file, "large"), 0, &number, &err), err);
    assert_int_equal(number, INT64_MAX);
    assert_refused(gguf_integer_at(gguf_find_value(file, "large"), 1, &number, &err), err,
                   "large is too large");
    assert_refused(gguf_get_integer(file, "epsilon", &number, &err), err,
                   "epsilon should be an integer, but its type is f32");
    assert_refused(gguf_get_integer(file, "small", &number, &err), err, "a single value");
    gguf_free(file);
}

static void every_truncation_is_called_cut_short(void **state) {
    const struct sample *sample = *state;
    for (size_t size = sample->bytes.size; size-- > 0;) {
        struct error err;
        assert_int_equal(truncate(sample->path, (off_t)size), 0);
        assert_refused(gguf_open(sample->path, &err), err, size ? "cut short" : "empty");
    }
}

static void each_kind_of_damage_is_named(void **state) {
    const struct sample *sample = *state;
    const size_t words = offset_after(sample, "words"), b = offset_after(sample, "weight.b");
    const size_t alignment = offset_after(sample, "general.alignment") + 4;
    const size_t a_columns = offset_after(sample, "weight.a") + 4;
    const struct {
        struct patch patch;
        const char *message;
    } cases[] = {
        {{4, 4, 1}, "GGUF version 1, and only versions 2 and 3"},
        {{4, 4, 3 << 24}, "big-endian"},
        {{8, 8, UINT64_MAX}, "it claims 18446744073709551615 tensors"},
        {{words, 4, 13}, "words has the unknown value type 13"},
        {{words + 4, 4, GGUF_ARRAY}, "words is an array of arrays"},
        {{words + 8, 8, 1ULL << 61}, "cut short"},
        {{words - 5, 5, 0x6C6C616D73 /* "small" */}, "the key small appears twice"},
        {{alignment, 4, 0}, "general.alignment is 0"},
        {{alignment, 4, 12}, "general.alignment is 12"},
        {{a_columns, 8, 33}, "weight.a has 33 columns, but Q8_0 needs a multiple of 32"},
        {{b - 1, 1, 'a'}, "the tensor weight.a appears twice"},
        {{b, 4, 5}, "weight.b has 5 dimensions"},
        {{b + 4, 8, 0}, "weight.b has an impossible shape"},
        {{b + 4, 8, 1ULL << 62}, "weight.b has an impossible shape"},
        {{b + 36, 4, 31}, "Q4_0_4_4, which was removed"},
        {{b + 36, 4, 139}, "the unknown type 139. Get the model in a supported type: F32, F16"},
        {{b + 40, 8, 0}, "weight.b is misplaced"},
        {{b + 40, 8, 129}, "weight.b is misplaced"},
        {{b + 40, 8, UINT64_MAX - 31}, "weight.b is misplaced"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        assert_refused(open_patched(sample, cases[i].patch, &err), err, cases[i].message);
    }
}

static void assert_within(const void *start, size_t bytes, const char *base, size_t size) {
    assert_in_range((uintptr_t)start, (uintptr_t)base, (uintptr_t)base + size);
    assert_true(bytes <= size - (size_t)((const char *)start - base));
}

/* A sanitizer does not watch the end of a mapping, so check the pointers themselves. */
static void assert_all_within(const struct gguf *file, size_t size) {
    enum { FIRST_KEY_OFFSET = 32 };
    size_t n_values, n_tensors;
    const struct gguf_value *values = gguf_values(file, &n_values);
    const struct gguf_tensor *tensors = gguf_tensors(file, &n_tensors);
    if (n_values == 0)
        return;
    const char *base = values->key.data - FIRST_KEY_OFFSET;
    for (const struct gguf_value *value = values; value < values + n_values; value++) {
        assert_within(value->key.data, value->key.size, base, size);
        if (value->type != GGUF_STRING)
            assert_within(value->numbers, value->count * gguf_type_bytes(value->type), base, size);
        for (size_t i = 0; value->type == GGUF_STRING && i < value->count; i++)
            assert_within(value->strings[i].data, value->strings[i].size, base, size);
    }
    for (size_t i = 0; i < n_tensors; i++)
        assert_within(tensors[i].data, tensors[i].bytes, (const char *)tensors[i].file.data, size);
}

static void a_corrupt_header_is_refused_or_stays_inside_the_file(void **state) {
    const struct sample *sample = *state;
    const size_t header_bytes = offset_after(sample, "weight.b") + 48;
    unsigned seed = 1, n_opened = 0;
    for (unsigned i = 0; i < N_CORRUPTIONS; i++) {
        const uint64_t small = (uint64_t)rand_r(&seed) % 40;
        const uint64_t values[] = {small, -small, 1ULL << (small + 24), (uint64_t)rand_r(&seed)};
        const struct patch patch = {(size_t)rand_r(&seed) % header_bytes, 1U << (i % 4),
                                    values[i / 4 % COUNT_OF(values)]};
        struct error err;
        struct gguf *file = open_patched(sample, patch, &err);
        if (file)
            assert_all_within(file, sample->bytes.size);
        else
            assert_non_null(strstr(err.message, sample->path));
        n_opened += file != NULL;
        gguf_free(file);
    }
    assert_in_range(n_opened, N_CORRUPTIONS / 20, N_CORRUPTIONS - N_CORRUPTIONS / 20);
}

#define SAMPLE_TEST(test) cmocka_unit_test_setup_teardown(test, write_sample, remove_sample)

int main(void) {
    const struct CMUnitTest tests[] = {
        SAMPLE_TEST(versions_2_and_3_read_back_what_was_written),
        SAMPLE_TEST(values_are_read_only_as_what_they_are),
        SAMPLE_TEST(every_truncation_is_called_cut_short),
        SAMPLE_TEST(each_kind_of_damage_is_named),
        SAMPLE_TEST(a_corrupt_header_is_refused_or_stays_inside_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
