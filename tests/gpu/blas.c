/* cuBLAS, as the yardstick for prompts. */
#include <cublas_v2.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "tests/gpu/checks.h"
#include "tests/random.h"

enum { N_SAMPLES = 9, N_PRODUCTS = 20 };

static void require_success(int status) {
    struct error err;
    error_set(&err, "CUDA or cuBLAS gave status %d", status);
    require(status == 0, "timing cuBLAS", &err);
}

/* Zeros would be multiplied faster. */
static void *random_halves(size_t count) {
    uint64_t seed = count;
    void *own = allocate(2 * count), *on_gpu;
    random_weights(&seed, format_get(FORMAT_F16), count, 1, -1, own);
    require_success(cudaMalloc(&on_gpu, 2 * count));
    require_success(cudaMemcpy(on_gpu, own, 2 * count, cudaMemcpyDefault));
    free(own);
    return on_gpu;
}

double blas_seconds(int n_rows, int n_cols, int n_tokens) {
    cublasHandle_t handle;
    require_success(cublasCreate(&handle));
    void *weights = random_halves((size_t)n_rows * n_cols),
         *x = random_halves((size_t)n_tokens * n_cols);
    void *out = random_halves((size_t)n_tokens * n_rows);
    const float one = 1, zero = 0;
    double seconds[N_SAMPLES];
    for (size_t i = 0; i < N_SAMPLES; i++) {
        const double start = clock_seconds();
        for (int product = 0; product < N_PRODUCTS; product++)
            require_success(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n_rows, n_tokens, n_cols,
                                         &one, weights, CUDA_R_16F, n_cols, x, CUDA_R_16F, n_cols,
                                         &zero, out, CUDA_R_16F, n_rows, CUBLAS_COMPUTE_32F,
                                         CUBLAS_GEMM_DEFAULT));
        require_success(cudaDeviceSynchronize());
        seconds[i] = (clock_seconds() - start) / N_PRODUCTS;
    }
    void *buffers[] = {weights, x, out};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        require_success(cudaFree(buffers[i]));
    require_success(cublasDestroy(handle));
    return median(seconds, N_SAMPLES);
}
