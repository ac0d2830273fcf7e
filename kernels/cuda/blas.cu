#include <cublas_v2.h>
#include <stdlib.h>

#include "kernels/cuda/product.cuh"

extern "C" {
#include "kernels/cuda/blas.h"
}

constexpr uint32_t THREADS = 256, THREAD_COLS = 4;
constexpr size_t WORKSPACE_BYTES = 32 << 20;  /* what cuBLAS asks for on Hopper */
constexpr uint32_t STRIP_TILES_MULTIPLE = 32; /* cuBLAS works on up to 256 rows at a time */

struct gpu_blas {
    gpu_queue *queue;
    cublasHandle_t handle;
    void *workspace;
};

static bool blas_check(gpu_queue *queue, cublasStatus_t status) {
    if (status != CUBLAS_STATUS_SUCCESS && !queue->failure)
        queue->failure = cublasGetStatusString(status);
    return !queue->failure;
}

gpu_blas *gpu_blas_new(gpu_queue *queue) {
    gpu_blas *blas = (gpu_blas *)calloc(1, sizeof *blas);
    if (!blas) {
        gpu_check(queue, cudaErrorMemoryAllocation);
        return NULL;
    }
    blas->queue = queue;
    if (gpu_check(queue, cudaMalloc(&blas->workspace, WORKSPACE_BYTES)) &&
        blas_check(queue, cublasCreate(&blas->handle)) &&
        blas_check(queue, cublasSetStream(blas->handle, queue->stream)) &&
        blas_check(queue, cublasSetWorkspace(blas->handle, blas->workspace, WORKSPACE_BYTES)))
        return blas;
    gpu_blas_free(blas);
    return NULL;
}

void gpu_blas_free(gpu_blas *blas) {
    if (!blas)
        return;
    if (blas->handle)
        blas_check(blas->queue, cublasDestroy(blas->handle));
    gpu_check(blas->queue, cudaFree(blas->workspace));
    free(blas);
}

/* The matrix is expanded into the scratch memory in equal strips of rows. */
static void multiply_matrix(gpu_blas *blas, const gpu_matrix &matrix, const gpu_halves &input,
                            float *out) {
    gpu_queue *queue = blas->queue;
    const size_t stride = (size_t)matrix.n_units * matrix.unit_cols;
    const size_t n_fitting = queue->scratch_bytes / (stride * GPU_TILE_ROWS * sizeof(__half));
    const size_t n_even = divide_up(matrix.n_tiles, divide_up(matrix.n_tiles, n_fitting));
    const uint32_t strip_tiles = min_size(n_fitting, round_up(n_even, STRIP_TILES_MULTIPLE));
    const float one = 1, zero = 0;
    for (uint32_t tile = 0; tile < matrix.n_tiles && !queue->failure; tile += strip_tiles) {
        const uint32_t first_row = tile * GPU_TILE_ROWS;
        const uint32_t n_rows = min_size(strip_tiles * GPU_TILE_ROWS, matrix.n_rows - first_row);
        gpu_matrix_to_halves(queue, &matrix, tile, divide_up(n_rows, GPU_TILE_ROWS),
                             queue->scratch);
        blas_check(queue, cublasGemmEx(blas->handle, CUBLAS_OP_T, CUBLAS_OP_N, n_rows, input.n_rows,
                                       matrix.n_cols, &one, queue->scratch, CUDA_R_16F, stride,
                                       input.halves, CUDA_R_16F, gpu_halves_stride(input.n_cols),
                                       &zero, out + first_row, CUDA_R_32F, matrix.n_rows,
                                       CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    }
}

static __global__ void finish(gpu_product product, const float *second, const float *scales) {
    take_turn();
    const uint32_t row = blockIdx.y, width = product.matrices[0].n_rows;
    const uint32_t first = blockIdx.x * THREADS * THREAD_COLS + threadIdx.x;
    float *out = product.out + (size_t)row * width;
    float values[THREAD_COLS], seconds[THREAD_COLS];
    UNROLL
    for (uint32_t i = 0; i < THREAD_COLS; i++) {
        const uint32_t col = min(first + i * THREADS, width - 1);
        values[i] = out[col];
        seconds[i] = product.n_matrices == 2 ? second[(size_t)row * width + col] : 0;
    }
    UNROLL
    for (uint32_t i = 0; i < THREAD_COLS; i++)
        values[i] = finish_product(product, row, min(first + i * THREADS, width - 1),
                                   values[i] * scales[row], seconds[i] * scales[row]);
    UNROLL
    for (uint32_t i = 0; i < THREAD_COLS; i++)
        if (first + i * THREADS < width)
            out[first + i * THREADS] = values[i];
}

void gpu_blas_multiply(gpu_blas *blas, const gpu_product *product, const gpu_halves *input,
                       float *spare) {
    for (uint32_t m = 0; m < product->n_matrices; m++)
        multiply_matrix(blas, product->matrices[m], *input, m ? spare : product->out);
    const dim3 blocks(divide_up(product->matrices[0].n_rows, THREADS * THREAD_COLS), input->n_rows);
    launch(blas->queue, finish, {blocks, THREADS}, *product, (const float *)spare,
           (const float *)input->scales);
}
