#include <cublas_v2.h>
#include <cuda_fp16.h>

#include <numeric>
#include <vector>

#include "tests/gpu/emulation/emulation.h"

struct emulated_blas {
    cudaStream_t stream = nullptr;
};

/* Column `index` of a matrix of halves. Its ends must be the device's. */
static std::vector<float> widen(const void *matrix, size_t stride, size_t index, size_t length) {
    const __half *column = (const __half *)matrix + index * stride;
    if (!emulation::is_on_device(column) || !emulation::is_on_device(column + length - 1))
        emulation::fault("cuBLAS read outside the device's allocations");
    return {column, column + length};
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "that product is not emulated";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = new emulated_blas;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *workspace, size_t) {
    emulation::check_pointers(&workspace, sizeof workspace);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_turn,
                            cublasOperation_t b_turn, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int a_stride, const void *b,
                            cudaDataType b_type, int b_stride, const void *beta, void *c,
                            cudaDataType c_type, int c_stride, cublasComputeType_t,
                            cublasGemmAlgo_t) {
    if (a_turn != CUBLAS_OP_T || b_turn != CUBLAS_OP_N || a_type != CUDA_R_16F ||
        b_type != CUDA_R_16F || c_type != CUDA_R_32F || *(const float *)alpha != 1 ||
        *(const float *)beta != 0 || a_stride < k || b_stride < k || c_stride < m)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    emulation::enqueue(handle->stream, [=] {
        std::vector<std::vector<float>> right(n);
        for (int j = 0; j < n; j++)
            right[j] = widen(b, b_stride, j, k);
        for (int i = 0; i < m; i++) {
            const std::vector<float> left = widen(a, a_stride, i, k);
            for (int j = 0; j < n; j++) {
                float *out = (float *)c + (size_t)j * c_stride + i;
                if (!emulation::is_on_device(out))
                    emulation::fault("cuBLAS wrote outside the device's allocations");
                *out = std::transform_reduce(left.begin(), left.end(), right[j].begin(), 0.0F);
            }
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}
