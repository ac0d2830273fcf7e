/* Chooses a product's method, its blocks, and what they fetch ahead. */
#include "kernels/cuda/product_tiles.cuh"

constexpr size_t LINE_BYTES = 128, MAX_SPAN_BYTES = 128 << 10;
/* Of L2: how far a product fetches ahead of itself, and how much of the next one. */
constexpr size_t LEAD_PERCENT = 32, EARLY_PERCENT = 48, LATE_PERCENT = 24;

gpu_method gpu_choose_method(const gpu_queue *queue, const gpu_products *products,
                             uint32_t n_rows) {
    bool suits_tensors = queue->has_tensor_cores && n_rows > GPU_FEWEST_ROWS;
    for (const gpu_product *p = products->items; p < products->items + products->count; p++)
        for (uint32_t m = 0; m < p->n_matrices; m++)
            suits_tensors &= format_is_quantised(format_get(p->matrices[m].format));
    if (suits_tensors && n_rows <= GPU_BATCH_ROWS)
        return GPU_BY_TENSORS;
    return n_rows <= GPU_FEW_ROWS ? GPU_BY_DOTS : GPU_BY_BLAS;
}

struct product_sizes {
    size_t n_tiles, n_matrices, bytes; /* the second is of the product with the most */
};

static product_sizes measure(const gpu_products &products) {
    product_sizes sizes = {};
    for (const gpu_product *p = products.items; p < products.items + products.count; p++) {
        sizes.n_tiles += p->matrices[0].n_tiles;
        sizes.n_matrices = max_size(sizes.n_matrices, p->n_matrices);
        for (uint32_t m = 0; m < p->n_matrices; m++)
            sizes.bytes += gpu_matrix_bytes(&p->matrices[m]);
    }
    return sizes;
}

/* The same share of each of the next matrices, `bytes` in all. */
static void plan_spans(lookahead *ahead, const gpu_products &next, size_t bytes, size_t n_blocks) {
    const double share = fmin(1, (double)bytes / (double)max_size(measure(next).bytes, 1));
    lookahead::span *span = ahead->next;
    for (const gpu_product *p = next.items; p < next.items + next.count; p++)
        for (uint32_t m = 0; m < p->n_matrices && span < ahead->next + MAX_SPANS; m++) {
            const size_t each = (size_t)(share * gpu_matrix_bytes(&p->matrices[m])) / n_blocks;
            *span++ = {(const char *)p->matrices[m].data,
                       (uint32_t)min_size(each / LINE_BYTES * LINE_BYTES, MAX_SPAN_BYTES)};
        }
}

tile_plan plan_tiles(const gpu_queue *queue, const gpu_products &products,
                     const gpu_products &next) {
    const product_sizes own = measure(products);
    const uint32_t n_units = products.items->matrices->n_units;
    tile_plan plan = {
        (uint32_t)own.n_tiles, tile_threads(*products.items->matrices, own.n_matrices), {}};
    const uint32_t n_warps = plan.threads.x / WARP;

    /* Fetching ahead pays only where it reaches past the tiles that are being read. */
    const size_t n_running = queue->n_multiprocessors * BLOCKS_PER_MULTIPROCESSOR * 2 * MAX_WARPS /
                             (n_warps * own.n_matrices);
    const size_t n_leading = queue->l2_bytes * LEAD_PERCENT / 100 / (own.bytes / own.n_tiles);
    plan.ahead.lead_units = (n_leading > n_running ? n_leading : own.n_tiles) * n_units;

    /* A small product starts long before its input is there, while the memory is idle. */
    const size_t early_bytes = queue->l2_bytes * EARLY_PERCENT / 100;
    plan.ahead.is_early = own.bytes < early_bytes;
    const size_t n_fetching = min_size(own.n_tiles, max_size(n_leading, n_running));
    plan.ahead.first_block = own.n_tiles - n_fetching;
    plan_spans(&plan.ahead, next,
               plan.ahead.is_early ? early_bytes - own.bytes : queue->l2_bytes * LATE_PERCENT / 100,
               n_fetching);
    return plan;
}
