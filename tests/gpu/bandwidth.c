#include <cuda_runtime_api.h>
#include <stdio.h>

#include "engine/base/clock.h"
#include "tests/gpu/checks.h"

enum { N_SAMPLES = 33, N_COPIES = 4, COPY_BYTES = 1 << 30 };

static void require_cuda(cudaError_t status) {
    struct error err;
    error_set(&err, "%s", cudaGetErrorString(status));
    require(status == cudaSuccess, "measuring the bandwidth", &err);
}

double copy_bandwidth(void) {
    void *memory;
    double seconds[N_SAMPLES];
    require_cuda(cudaMalloc(&memory, (size_t)2 * COPY_BYTES));
    require_cuda(cudaMemsetAsync(memory, 0x5A, COPY_BYTES, NULL));
    for (size_t i = 0; i < N_SAMPLES; i++) {
        const double start = clock_seconds();
        for (int copy = 0; copy < N_COPIES; copy++)
            require_cuda(cudaMemcpyAsync((char *)memory + COPY_BYTES, memory, COPY_BYTES,
                                         cudaMemcpyDefault, NULL));
        require_cuda(cudaStreamSynchronize(NULL));
        seconds[i] = (clock_seconds() - start) / N_COPIES;
    }
    require_cuda(cudaFree(memory));
    const double bandwidth = 2.0 * COPY_BYTES / median(seconds, N_SAMPLES);
    printf("copy bandwidth: %.0f GB/s, read plus written\n", bandwidth / 1e9);
    return bandwidth;
}
