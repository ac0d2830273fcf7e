#include <string.h>

#include "engine/exec/cpu.h"
#include "engine/exec/self_test.h"
#include "kernels/format.h"
#include "tests/unit/unit.h"

/* A CPU that loses the last rows of each matrix in one format. */
struct faulty_ops {
    struct backend_ops ops;
    const struct backend_ops *sound;
    uint32_t format, latest_format;
};

static void *note_weight(struct backend *backend, const struct weight_shape *shape,
                         struct error *err) {
    struct faulty_ops *faulty = (struct faulty_ops *)backend->ops;
    faulty->latest_format = shape->kind == WEIGHT_MATRIX ? shape->format : FORMAT_ID_LIMIT;
    return faulty->sound->weight_new(backend, shape, err);
}

static bool lose_rows(struct backend *backend, void *weight, const struct weight_part *part,
                      const void *rows, struct error *err) {
    const struct faulty_ops *faulty = (const struct faulty_ops *)backend->ops;
    struct weight_part less = *part;
    less.n_rows -= faulty->latest_format == faulty->format ? WEIGHT_ROW_ALIGNMENT : 0;
    return faulty->sound->weight_write(backend, weight, &less, rows, err);
}

static void a_device_is_refused_for_a_fault_in_any_format(void **state) {
    (void)state;
    struct error err;
    struct backend *cpu = cpu_backend_new(&(struct cpu_settings){.n_threads = 1}, &err);
    assert_non_null(cpu);
    assert_true(self_test(cpu, &err));
    struct faulty_ops faulty = {*cpu->ops, cpu->ops, 0, 0};
    faulty.ops.weight_new = note_weight;
    faulty.ops.weight_write = lose_rows;
    cpu->ops = &faulty.ops;
    for (; faulty.format < FORMAT_ID_LIMIT; faulty.format++) {
        if (!format_get(faulty.format) || !format_is_runnable(format_get(faulty.format)))
            continue;
        assert_false(self_test(cpu, &err));
        assert_non_null(strstr(err.message, "differ from the CPU's"));
    }
    backend_free(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_device_is_refused_for_a_fault_in_any_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
