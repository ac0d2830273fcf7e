/* Cuts a streamed product into tasks and blocks. */
#include "kernels/cuda/streamed.cuh"

constexpr size_t MAX_ROW_BYTES = 40 << 10; /* of an input in shared memory */
constexpr size_t LEAD_PERCENT = 40;        /* of L2, for the weights that are asked for ahead */
constexpr size_t UNIT_COST = 4, TASK_COST = 1;

/* The number that ends a single row's product soonest. */
static uint32_t choose_slices(const gpu_queue *queue, const stream_plan &plan, uint32_t n_units) {
    const size_t n_terms = divide_up(plan.n_tiles, queue->n_multiprocessors) * plan.n_terms;
    const auto cost = [=](uint32_t n_slices) {
        return divide_up(n_terms * n_slices, STREAM_WARPS) *
               (divide_up(n_units, n_slices) * UNIT_COST + TASK_COST);
    };
    uint32_t best = 1;
    for (uint32_t n = 2; n <= min_size(n_units, STREAM_WARPS / plan.n_terms); n++)
        best = cost(n) < cost(best) ? n : best;
    return best;
}

launch_shape plan_stream(const gpu_queue *queue, stream_args *a, uint32_t group_rows,
                         size_t piece_bytes) {
    stream_plan &plan = a->plan;
    const size_t row_bytes = padded_cols(a->input.n_cols) / OCTET * piece_bytes;
    plan.prepares_input =
        group_rows == 1 && a->input.outlasts_product && row_bytes <= MAX_ROW_BYTES;
    const size_t input_bytes = plan.prepares_input ? row_bytes : 0;
    const size_t tile_bytes = plan.n_terms * plan.n_slices *
                              (sizeof(stream_task) + group_rows * GPU_TILE_ROWS * sizeof(float));
    plan.n_groups = divide_up(a->input.n_rows, group_rows);
    const size_t n_sharing = max_size(queue->n_multiprocessors / plan.n_groups, 1);
    const size_t n_fitting = (queue->shared_bytes - input_bytes) / tile_bytes;
    const size_t n_blocks = round_up(divide_up(plan.n_tiles, n_fitting), n_sharing);
    plan.block_tiles = divide_up(plan.n_tiles, n_blocks);
    const gpu_matrix &matrix = a->products.items->matrices[0];
    const size_t lead_bytes = queue->l2_bytes * LEAD_PERCENT / 100;
    plan.lead_units =
        max_size(lead_bytes / queue->n_multiprocessors / STREAM_WARPS / matrix.unit_bytes, 1);
    plan.lead_tasks =
        max_size(plan.lead_units / divide_up(matrix.n_units, plan.n_slices), 1) * STREAM_WARPS;
    return {divide_up(plan.n_tiles, plan.block_tiles) * plan.n_groups, INPUT_THREADS,
            max_size(plan.block_tiles * tile_bytes + input_bytes,
                     round_up(a->routes.n_experts, WARP) * sizeof(float))};
}

void multiply_streamed(gpu_queue *queue, const gpu_products &products, const routing &routes,
                       const gpu_input &input, const gpu_input_room &room) {
    const gpu_product &first = products.items[0];
    stream_plan plan = {};
    plan.n_tiles = routes.kind == routing::GATES
                       ? routes.n_used * padded_cols(first.width) / GPU_TILE_ROWS
                       : count_parts(products, GPU_TILE_ROWS);
    plan.n_terms = routes.kind == routing::DOWNS ? routes.n_used : first.n_matrices;
    plan.n_slices = choose_slices(queue, plan, first.matrices[0].n_units);
    (gpu_product_is_in_halves(queue, &first) ? stream_in_halves : stream_in_floats)(
        queue, {plan, routes, input, room, products});
}
