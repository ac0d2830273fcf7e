#include "kernels/cuda/product.cuh"

size_t gpu_input_bytes(size_t n_rows, size_t n_cols) {
    return round_up(n_rows, GPU_BATCH_ROWS) * padded_cols(n_cols) * sizeof(float);
}

void gpu_multiply(gpu_queue *queue, const gpu_products *products, const gpu_input *input,
                  const gpu_input_room *room) {
    if (input->n_rows > GPU_BATCH_ROWS && can_be_staged(queue, products->items[0]))
        multiply_staged(queue, *products, {input->n_rows, nullptr, nullptr, 0, 0, 0}, *input,
                        *room);
    else
        multiply_streamed(queue, *products, {}, *input, *room);
}
