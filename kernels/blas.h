/* Prompt products with unquantised weights, through OpenBLAS.
 *
 * Its bits change with its thread count and with the shape of a call, so it runs on the calling
 * thread alone, and equal products are cut into equal calls. */
#pragma once

#include "kernels/kernels.h"

enum {
    BLAS_MAX_GROUPS = 16,
    BLAS_COLS = 512,
    BLAS_SCRATCH_FLOATS = BLAS_MAX_GROUPS * GROUP_ROWS * BLAS_COLS
};

/* Call before any product. Returns false in a build without the library. */
bool blas_init(void);

/* At most BLAS_MAX_GROUPS groups. Any number of threads may call it at once. */
void blas_multiply(const struct kernels *kernels, const struct format *format,
                   const struct product *product, float *scratch);
