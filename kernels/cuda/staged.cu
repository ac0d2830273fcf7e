/* Prepares the input of a staged product, and chooses its blocks. */
#include "kernels/cuda/staged.cuh"

bool can_be_staged(const gpu_queue *queue, const gpu_product &product) {
    return queue->has_tensor_cores &&
           product.matrices[0].format == product.matrices[product.n_matrices - 1].format;
}

bool can_stage_many_rows(const gpu_queue *queue) {
    return queue->shared_bytes >= sizeof(staged_input<MANY_STAGED_ROWS>);
}

/* A block takes a row to each of its places. */
static __global__ void __launch_bounds__(INPUT_THREADS, 2)
    prepare_stages(gpu_input input, sorted_routes routes, gpu_input_room room) {
    __shared__ uint32_t places[WARP];
    take_turn();
    const uint32_t row = blockIdx.x, n = routes.places ? routes.n_used : 1;
    if (threadIdx.x < n)
        places[threadIdx.x] = routes.places ? routes.places[row * n + threadIdx.x] : row;
    const float scale = prepare_row<uint4, true>(input, row, [&](uint32_t i, uint4 halves) {
        uint4 *stage =
            (uint4 *)room.values + (size_t)(i - i % STAGE_PIECES) * whole_octets(routes.n_places);
        for (uint32_t slot = 0; slot < n; slot++)
            if (const uint32_t place = places[slot]; place != NO_PLACE)
                stage[place * STAGE_PIECES + (i ^ place) % STAGE_PIECES] = halves;
    });
    if (threadIdx.x < n && places[threadIdx.x] != NO_PLACE)
        room.scales[places[threadIdx.x]] = scale;
}

/* Large blocks read the least, but there must be enough of them for all multiprocessors. */
void multiply_staged(gpu_queue *queue, const gpu_products &products, const sorted_routes &routes,
                     const gpu_input &input, const gpu_input_room &room) {
    const size_t n_threads = round_up(divide_up(input.n_cols, 2 * OCTET), WARP);
    launch(queue, prepare_stages, {input.n_rows, min_size(n_threads, INPUT_THREADS)}, input, routes,
           room);
    const auto n_blocks = [&](uint32_t n_warps) {
        return (routes.batches ? routes.n_batches : divide_up(input.n_rows, MANY_STAGED_ROWS)) *
               count_parts(products, block_cols(products, n_warps));
    };
    uint32_t n_rows = routes.batch_rows;
    if (!routes.batches)
        n_rows = can_stage_many_rows(queue) && input.n_rows > 2 * FEW_STAGED_ROWS &&
                         2 * n_blocks(FEW_WARPS) >= queue->n_multiprocessors
                     ? MANY_STAGED_ROWS
                     : FEW_STAGED_ROWS;
    const staged_args args = {routes.batches, room, routes.n_places,
                              routes.batches ? routes.n_batches : parts_of(input.n_rows, n_rows),
                              products};
    if (n_rows == FEW_STAGED_ROWS)
        launch_staged<FEW_STAGED_ROWS>(queue, args, FEW_WARPS);
    else
        launch_many_rows(queue, args,
                         n_blocks(MANY_WARPS) >= 2 * queue->n_multiprocessors ? MANY_WARPS
                                                                              : FEW_WARPS);
}
