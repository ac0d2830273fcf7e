#include "kernels/cuda/product_dots.cuh"

void gpu_multiply_by_dots(gpu_queue *queue, const gpu_products *products, const gpu_input *input,
                          const gpu_products *next) {
    multiply_tiles(queue, *products, by_dots{*input}, *next);
}
