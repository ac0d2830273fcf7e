/* A back end: the hardware behind an executor, a CPU's cores or one GPU.
 *
 * The executor has checked every argument, so only the hardware can fail here. Calls come from one
 * thread at a time, though not always the same one. Weights, states and programs are the back
 * end's own types; each `_new` returns NULL on failure. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "engine/exec/transfer.h"
#include "engine/graph/layout.h"
#include "engine/graph/operations.h"
#include "engine/graph/step.h"
#include "kernels/format.h"

struct backend_info {
    char name[16];            /* "CPU", "CUDA0" */
    char description[128];    /* the processor, and the kernels in use */
    uint64_t free_bytes;      /* what could be taken when it was opened */
    uint32_t n_threads;       /* 0 for a GPU */
    uint64_t lacking_formats; /* bit i: it refuses weights in format i, even if that is runnable */
    uint64_t features;        /* of engine/graph/op.h: the operations that it runs */
};

static inline bool backend_info_is_cpu(const struct backend_info *info) {
    return info->n_threads > 0;
}

static inline bool backend_info_is_alike(const struct backend_info *a,
                                         const struct backend_info *b) {
    return a->n_threads == b->n_threads && strcmp(a->description, b->description) == 0;
}

/* Bit i: it takes weights in format i. */
static inline uint64_t backend_info_formats(const struct backend_info *info) {
    uint64_t formats = 0;
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++)
        if (format_get(id) && format_is_runnable(format_get(id)))
            formats |= UINT64_C(1) << id;
    return formats & ~info->lacking_formats;
}

/* An operation's handles, looked up. NULL where it names none. */
struct op_binding {
    const struct weight_shape *weight_shapes[MAX_OP_WEIGHTS];
    void *weights[MAX_OP_WEIGHTS];
    const struct state_shape *state_shape;
    void *state;
};

/* All of this outlives the program. */
struct program_source {
    const struct segment *segment;
    const struct layout *layout;
    const struct op_binding *bindings; /* one for each operation */
    uint32_t max_threads;              /* 0: no cap */
};

/* A step, with its table changes applied. Valid until the step finishes. */
struct program_step {
    const struct step *step;
    const uint32_t *pages; /* [sequence * limits.n_pages + index] */
    uint32_t last_value;   /* at which it ends */
    bool gives_logits;     /* that value is to be cut down as its outputs ask */
    /* Optional. Once it is set, the back end may stop, and give an empty result. */
    const atomic_bool *is_abandoned;
};

/* One block of a state, in the layout of transfer.h. It is written `from` or read `to` bytes at any
 * alignment, and the other is NULL. */
struct block_copy {
    void *state;
    const struct state_shape *shape;
    bool is_of_delta_net; /* a back end may lay such slots out in another way than the rest */
    uint32_t index;
    const void *from;
    void *to;
};

struct backend;

struct backend_ops {
    void (*free)(struct backend *backend);
    /* What could be taken now. Any thread may ask. NULL if its memory is the machine's own. */
    uint64_t (*available_bytes)(const struct backend *backend);
    /* Optional: a count that keeps rising while a step runs. Any thread may ask. */
    uint64_t (*progress)(const struct backend *backend);

    void *(*weight_new)(struct backend *backend, const struct weight_shape *shape,
                        struct error *err);
    /* The part's `rows` are as a GGUF file holds them, end to end and at any alignment. They are
     * not needed afterwards. */
    bool (*weight_write)(struct backend *backend, void *weight, const struct weight_part *part,
                         const void *rows, struct error *err);
    /* Optional: the same, all on the caller's thread. Several may each write a part at once. */
    void (*weight_fill)(void *weight, const struct weight_part *part, const void *rows);
    void (*weight_free)(struct backend *backend, void *weight);

    void *(*state_new)(struct backend *backend, const struct state_shape *shape, struct error *err);
    bool (*state_copy)(struct backend *backend, const struct block_copy *copy, struct error *err);
    void (*state_free)(struct backend *backend, void *state);

    void *(*program_new)(struct backend *backend, const struct program_source *source,
                         struct error *err);
    /* Runs from operation `first_op`, with `input` as value `first_op`, until the last value or the
     * next OP_REDUCE. `first_op` is 0, which also does the step's page copies, or follows the
     * OP_REDUCE that suspended it, or the tap. The result is valid until the program's next run. */
    bool (*program_run)(struct backend *backend, void *program, const struct program_step *step,
                        uint32_t first_op, const float *input, struct step_result *result,
                        struct error *err);
    void (*program_free)(struct backend *backend, void *program);
};

/* The first member of each back end's own state. */
struct backend {
    const struct backend_ops *ops;
    struct backend_info info;
};

static inline void backend_free(struct backend *backend) {
    if (backend)
        backend->ops->free(backend);
}
