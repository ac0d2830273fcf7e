/* Which of a repository's files make up the model that was asked for. `{0}` is an empty choice. */
#pragma once

#include "engine/convert/convert.h"
#include "engine/quantise/mix.h"
#include "master/hub/listing.h"

struct choice {
    /* Of struct remote_file, borrowed from the listing: a GGUF's parts in order, or the settings
     * and then the weights to convert. */
    struct buffer files;
    size_t n_settings; /* 0 unless the model is to be converted */
    enum convert_type type;
    const struct mix *mix; /* NULL unless the files, or their conversion, are to be quantised */
    const char *quant;     /* a name that asks for just this model, or "" */
};

/* What a name without a type gets: the first of these that there is. NULL ends them. */
extern const char *const choice_preferred_quants[];

/* `quant` may be empty. Replaces an earlier choice. Free `files` even if this fails. */
MUST_CHECK bool choice_make(struct choice *choice, const struct listing *listing, const char *quant,
                            struct error *err);

/* Likewise for the mtp- file of that type, or of any, that is named most like the model at
 * `model_path`. Both may be empty. */
MUST_CHECK bool choice_make_nextn(struct choice *choice, const struct listing *listing,
                                  const char *quant, const char *model_path, struct error *err);
