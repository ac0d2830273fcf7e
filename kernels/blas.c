#include "kernels/blas.h"

#ifdef HAVE_OPENBLAS
#include <cblas.h>

bool blas_init(void) {
    openblas_set_num_threads(1);
    return true;
}

void blas_multiply(const struct kernels *kernels, const struct format *format,
                   const struct product *p, float *scratch) {
    const size_t n_rows = p->n_groups * GROUP_ROWS;
    for (size_t first = 0; first < p->n_cols; first += BLAS_COLS) {
        const size_t n_cols = p->n_cols - first < BLAS_COLS ? p->n_cols - first : BLAS_COLS;
        const char *weights = (const char *)p->weights + packed_group_bytes(format, first);
        for (size_t group = 0; group < p->n_groups; group++)
            kernels->widen[format_id(format)](weights + group * p->group_stride, n_cols,
                                              scratch + group * GROUP_ROWS, n_rows);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)p->n_tokens, (int)n_rows,
                    (int)n_cols, 1, (const float *)p->inputs + first,
                    (int)(p->input_stride / sizeof(float)), scratch, (int)n_rows,
                    p->accumulate || first ? 1 : 0, p->out, (int)p->out_stride);
    }
}
#else
bool blas_init(void) {
    return false;
}

void blas_multiply(const struct kernels *kernels, const struct format *format,
                   const struct product *p, float *scratch) {
    (void)scratch;
    kernels->multiply[format_id(format)](p);
}
#endif
