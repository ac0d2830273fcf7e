/* Prompt products with unquantised weights, through OpenBLAS. Its bits change with its thread
 * count, so it runs on the calling thread alone. */
#include "kernels/tiers.h"

#ifdef HAVE_OPENBLAS
#include <cblas.h>

enum { SLICE_COLS = PROMPT_SCRATCH_BYTES / sizeof(float) / PROMPT_MAX_GROUPS / GROUP_ROWS };

static void multiply(const struct kernels *kernels, const struct format *format,
                     const struct product *p, void *scratch) {
    const size_t n_rows = p->n_groups * GROUP_ROWS;
    for (size_t first = 0; first < p->n_cols; first += SLICE_COLS) {
        const size_t n_cols = p->n_cols - first < SLICE_COLS ? p->n_cols - first : SLICE_COLS;
        const char *weights = (const char *)p->weights + packed_group_bytes(format, first);
        for (size_t group = 0; group < p->n_groups; group++)
            kernels->widen[format_id(format)](weights + group * p->group_stride, n_cols,
                                              (float *)scratch + group * GROUP_ROWS, n_rows);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)p->n_tokens, (int)n_rows,
                    (int)n_cols, 1, (const float *)p->inputs + first,
                    (int)(p->input_stride / sizeof(float)), scratch, (int)n_rows,
                    p->accumulate || first ? 1 : 0, p->out, (int)p->out_stride);
    }
}

void blas_add_kernels(struct kernels *kernels) {
    openblas_set_num_threads(1);
#define ADD_PRODUCT(id) kernels->prompts[FORMAT_##id] = (struct prompt_kernel){multiply, NULL};
    FOR_EACH_FLOAT_FORMAT(ADD_PRODUCT)
}
#else
void blas_add_kernels(struct kernels *kernels) {
    (void)kernels;
}
#endif
