/* A program's man page and bash completion, made from the tables that parse its flags. */
#pragma once

#include "engine/base/flags.h"

struct manual_variable {
    const char *name, *meaning;
};

struct manual {
    const char *summary; /* its line in `apropos` */
    const struct flags_usage *usage;
    /* Each one's `program` is the program's name, a space and the command's. Flags without a
     * command are the first one's. */
    const struct flags_usage *const *commands;
    size_t n_commands;
    const struct manual_variable *environment; /* ends with {0} */
    const char *see_also;                      /* another program's name */
};

enum manual_form { MANUAL_NONE, MANUAL_PAGE, MANUAL_COMPLETION };

/* The flags that ask for either. They fill a uint32_t with its `manual_form`. */
extern const struct flag manual_flags[];

/* For its description alone: the parser knows it without a row. */
extern const struct flag version_flag;

/* Both programs heed these. */
#define MANUAL_COMMON_VARIABLES                                                                 \
    {"SHOAL_ISA", "the widest CPU kernels to use: scalar, avx2, avxvnni, avx512 or neon"},      \
        {"CUDA_VISIBLE_DEVICES", "the GPUs to use, in order; empty hides them all"},            \
        {"SHOAL_CUDA_MODULE",                                                                   \
         "the path of shoal-cuda.so, if it is not installed with the program"},                 \
    {                                                                                           \
        "XDG_CACHE_HOME", "holds the folder shoal, with all that is cached (default: ~/.cache)" \
    }

void manual_write_page(const struct manual *manual, struct buffer *out);
void manual_write_completion(const struct manual *manual, struct buffer *out);

static inline void manual_write(const struct manual *manual, enum manual_form form,
                                struct buffer *out) {
    (form == MANUAL_PAGE ? manual_write_page : manual_write_completion)(manual, out);
}
