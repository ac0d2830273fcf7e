/* Rewrites a GGUF model with its matrices in fewer bits, choosing types as llama-quantize does.
 * Weights are streamed, and the bytes do not depend on the number of threads. */
#pragma once

#include "engine/base/observer.h"
#include "engine/gguf/gguf.h"
#include "engine/quantise/mix.h"

/* What became of one tensor. */
struct quantised_tensor {
    const struct gguf_tensor *source;
    size_t index, n_tensors;
    const struct format *format; /* if it is the source's, the tensor was copied */
    size_t bytes;
    double rms, rms_error; /* of the source's values, and of the change in them; 0 in a dry run */
};

struct quantise_job {
    const char *input;  /* any part of a split model */
    const char *output; /* one file, which appears only on success and is never the input */
    const struct mix *mix;
    bool is_pure;       /* every matrix gets the mix's usual format */
    bool leaves_output; /* output.weight is copied */
    const struct format *output_format, *embedding_format; /* optional; each must be a target */
    uint32_t n_threads;                                    /* 0 means one for each core */
    const char *isa;                                       /* optional: as in struct cpu_settings */
    bool is_dry_run;                                       /* only reports the formats and sizes */
    /* Optional. It is called on the job's thread, for each tensor in turn. */
    void (*report)(void *context, const struct quantised_tensor *tensor);
    void *context;
};

MUST_CHECK bool quantise_model(const struct quantise_job *job, const struct observer *observer,
                               struct error *err);
