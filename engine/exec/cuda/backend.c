/* The module's entry: finds and opens GPUs, and keeps weights and caches on them. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/exec/cuda/pass.h"
#include "engine/exec/cuda/program.h"
#include "engine/exec/cuda_module.h"
#include "kernels/cuda/transfer.h"
#include "kernels/numbers.h"

enum {
    MIN_SCRATCH_BYTES = MAX_WIDTH * sizeof(float), /* the widest row */
    MAX_SCRATCH_BYTES = 128 << 20,
    SCRATCH_SHARE = 256, /* of the GPU's memory */
    /* Not offered, since graphs, odd rows, the gaps between sorted routes, lingering values and the
       kernels' code are charged to no budget. */
    RESERVED_BYTES = 384 << 20,
    RESERVED_SHARE = 64,
    /* Of shared memory: the most for a launch, which leaves some to L1, and a kernel's own. */
    MAX_SHARED_BYTES = 96 << 10,
    OWN_SHARED_BYTES = 1 << 10,
};

static void weight_free(struct backend *backend, void *weight) {
    struct gpu_matrix *matrix = weight;
    if (matrix)
        gpu_release(gpu_enter(backend), matrix->data);
    free(matrix);
}

/* A vector is a matrix with no tiles. */
static void *weight_new(struct backend *backend, const struct weight_shape *shape,
                        struct error *err) {
    if (!gpu_runs_format(shape->format)) {
        error_set(err, "%s cannot run the type %s", backend->info.name,
                  format_get(shape->format)->name);
        return NULL;
    }
    struct gpu_matrix *matrix = malloc(sizeof *matrix);
    if (!matrix) {
        (void)fail_no_memory(err);
        return NULL;
    }
    const bool is_vector = shape->kind == WEIGHT_VECTOR;
    *matrix =
        gpu_matrix_shape(format_get(shape->format), is_vector ? 0 : shape->n_rows, shape->n_cols);
    const size_t bytes = is_vector ? shape->n_cols * sizeof(float) : gpu_matrix_bytes(matrix);
    matrix->data = gpu_allocate(gpu_enter(backend), bytes, err);
    if (matrix->data)
        return matrix;
    free(matrix);
    return NULL;
}

static bool weight_write(struct backend *backend, void *weight, const struct weight_part *part,
                         const void *rows, struct error *err) {
    struct gpu *gpu = gpu_enter(backend);
    const struct gpu_matrix *matrix = weight;
    if (matrix->n_tiles)
        gpu_matrix_write(&gpu->queue, matrix, part->first_row, part->n_rows, part->first_col,
                         part->n_cols, rows);
    else
        gpu_copy(&gpu->queue, matrix->data, rows, sizeof(float) * matrix->n_cols);
    return gpu_leave(gpu, err);
}

static void cache_free(struct backend *backend, void *cache) {
    struct gpu_cache *pages = cache;
    if (pages)
        gpu_release(gpu_enter(backend), pages->data);
    free(pages);
}

static void *cache_new(struct backend *backend, const struct state_shape *shape,
                       struct error *err) {
    if (state_has_nibbles(shape) || state_is_mixed(shape)) {
        error_set(err, "%s cannot keep a Q4_0 cache, nor keys and values that are unalike",
                  backend->info.name);
        return NULL;
    }
    struct gpu *gpu = gpu_enter(backend);
    struct gpu_cache *cache = malloc(sizeof *cache);
    if (!cache) {
        (void)fail_no_memory(err);
        return NULL;
    }
    *cache = (struct gpu_cache){
        .format = shape->formats.keys, .n_kv_heads = shape->n_heads, .head_size = shape->key_size};
    cache->is_for_tensor_cores = gpu_suits_tensor_cores(&gpu->queue, cache);
    const size_t slot_bytes = sizeof(float) * shape->n_heads * shape->key_size * shape->value_size;
    cache->data = gpu_allocate(
        gpu,
        shape->n_blocks * (shape->kind == STATE_RECURRENT ? slot_bytes : gpu_page_bytes(cache)),
        err);
    if (cache->data)
        return cache;
    free(cache);
    return NULL;
}

/* A kernel changes the layout, of as many heads or strips at a time as the scratch holds. */
static bool cache_copy(struct backend *backend, const struct block_copy *copy, struct error *err) {
    struct gpu *gpu = gpu_enter(backend);
    struct gpu_queue *queue = &gpu->queue;
    const struct gpu_cache *cache = copy->state;
    const struct state_shape *shape = copy->shape;
    const bool is_slot = shape->kind == STATE_RECURRENT;
    const uint32_t n_cols = shape->n_heads * shape->value_size;
    const struct gpu_slots slots = {.data = cache->data,
                                    .n_rows = shape->key_size,
                                    .n_cols = n_cols,
                                    .row_stride = copy->is_of_delta_net ? 1 : n_cols,
                                    .col_stride = copy->is_of_delta_net ? shape->key_size : 1};
    const uint32_t n_units = is_slot ? n_cols / SLOT_STRIP : shape->n_heads;
    const size_t unit_bytes =
        is_slot ? sizeof(float) * shape->key_size * SLOT_STRIP : gpu_page_bytes(cache) / n_units;
    struct gpu_transfer part = {.block = copy->index, .is_import = copy->from};
    for (; part.first < n_units; part.first += part.count) {
        part.count = (uint32_t)min_size(n_units - part.first, queue->scratch_bytes / unit_bytes);
        const size_t at = part.first * unit_bytes, bytes = part.count * unit_bytes;
        if (copy->from)
            gpu_copy(queue, queue->scratch, (const char *)copy->from + at, bytes);
        if (is_slot)
            gpu_transfer_strips(queue, &slots, &part);
        else
            gpu_transfer_heads(queue, cache, &part);
        if (copy->to)
            gpu_copy(queue, (char *)copy->to + at, queue->scratch, bytes);
    }
    return gpu_leave(gpu, err);
}

/* It leaves the queue alone, which is another thread's. */
static uint64_t available_bytes(const struct backend *backend) {
    size_t free_bytes, total_bytes;
    if (cudaSetDevice(((const struct gpu *)backend)->index) != cudaSuccess ||
        cudaMemGetInfo(&free_bytes, &total_bytes) != cudaSuccess)
        return 0;
    return free_bytes - min_size(free_bytes, RESERVED_BYTES + free_bytes / RESERVED_SHARE);
}

static void close_gpu(struct backend *backend) {
    struct gpu *gpu = gpu_enter(backend);
    gpu_release(gpu, gpu->queue.scratch);
    if (gpu->queue.stream)
        gpu_check(&gpu->queue, cudaStreamDestroy(gpu->queue.stream));
    free(gpu);
}

static const struct backend_ops gpu_ops = {
    .free = close_gpu,
    .available_bytes = available_bytes,
    .weight_new = weight_new,
    .weight_write = weight_write,
    .weight_free = weight_free,
    .state_new = cache_new,
    .state_copy = cache_copy,
    .state_free = cache_free,
    .program_new = gpu_program_new,
    .program_run = gpu_program_run,
    .program_free = gpu_program_free,
};

static bool count_gpus(uint32_t *count, struct error *err) {
    int n_gpus = 0, driver = 0;
    const cudaError_t status = cudaGetDeviceCount(&n_gpus);
    if (status == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess)
        return driver ? fail(err, "the NVIDIA driver is for CUDA %d, but this build needs CUDA %d",
                             driver / 1000, CUDART_VERSION / 1000)
                      : fail(err, "this machine has no NVIDIA driver");
    if (status != cudaSuccess)
        return fail(err, "%s", cudaGetErrorString(status));
    *count = min_size(n_gpus, CUDA_MAX_GPUS);
    return true;
}

static bool describe(uint32_t index, struct cuda_gpu *gpu, struct cudaDeviceProp *properties,
                     struct error *err) {
    const cudaError_t status = cudaGetDeviceProperties(properties, (int)index);
    if (status != cudaSuccess)
        return fail(err, "cannot query GPU %u: %s", index, cudaGetErrorString(status));
    snprintf(gpu->name, sizeof gpu->name, "CUDA%u", index);
    snprintf(gpu->description, sizeof gpu->description, "%.96s, sm_%d%d", properties->name,
             properties->major, properties->minor);
    gpu->total_bytes = properties->totalGlobalMem;
    return true;
}

static bool list_gpus(struct cuda_gpus *list, struct error *err) {
    uint32_t count;
    struct cudaDeviceProp properties;
    if (!count_gpus(&count, err))
        return false;
    for (uint32_t i = 0; i < count; i++)
        if (!describe(i, &list->gpus[i], &properties, err))
            return false;
    list->count = count;
    return true;
}

static bool start_gpu(struct gpu *gpu, struct error *err) {
    uint32_t count;
    struct cuda_gpu found;
    struct cudaDeviceProp properties;
    if (!count_gpus(&count, err))
        return false;
    if ((uint32_t)gpu->index >= count)
        return fail(err, "there is no such GPU; the last is CUDA%u", count - 1);
    if (!describe(gpu->index, &found, &properties, err))
        return false;
    struct backend_info *info = &gpu->backend.info;
    snprintf(info->name, sizeof info->name, "%s", found.name);
    snprintf(info->description, sizeof info->description, "%s", found.description);
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++)
        info->lacking_formats |= (uint64_t)!gpu_runs_format(id) << id;
    info->features = pass_features();

    struct gpu_queue *queue = &gpu_enter(&gpu->backend)->queue;
    if (!gpu_check(queue, cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking)))
        return fail(err, "cannot open %s: %s", found.description, queue->failure);
    if (!gpu_probe(queue))
        return fail(err, "%s; build with -Dgpu_architectures=%d%d", queue->failure,
                    properties.major, properties.minor);
    queue->n_multiprocessors = properties.multiProcessorCount;
    queue->l2_bytes = properties.l2CacheSize;
    queue->shared_bytes =
        min_size(properties.sharedMemPerBlockOptin - OWN_SHARED_BYTES, MAX_SHARED_BYTES);
    queue->scratch_bytes =
        max_size(MIN_SCRATCH_BYTES, min_size(MAX_SCRATCH_BYTES, found.total_bytes / SCRATCH_SHARE));
    if (!(queue->scratch = gpu_allocate(gpu, queue->scratch_bytes, err)))
        return false;
    info->free_bytes = available_bytes(&gpu->backend);
    return gpu_leave(gpu, err);
}

static struct backend *open_gpu(uint32_t index, struct error *err) {
    struct gpu *gpu = calloc(1, sizeof *gpu);
    if (!gpu) {
        (void)fail_no_memory(err);
        return NULL;
    }
    gpu->backend.ops = &gpu_ops;
    gpu->index = (int)index;
    if (start_gpu(gpu, err))
        return &gpu->backend;
    close_gpu(&gpu->backend);
    (void)cudaGetLastError();
    return NULL;
}

__attribute__((visibility("default")))
const struct cuda_module shoal_cuda_module = {SHOAL_VERSION, list_gpus, open_gpu};
