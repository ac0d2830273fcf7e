/* The settings of an indexer, which picks the positions that sparse attention sees. */
#pragma once

#include "engine/arch/builder.h"

#define INDEXING_LAYERS "attention.indexer.types"
#define INDEXER_KEYS \
    "attention.indexer.head_count", "attention.indexer.key_length", "attention.indexer.top_k"

/* For blocks of `ratio` positions. The file's top k counts in those, or else in tokens.
 *
 * A nextn head has no slots to pool blocks in. It gets a window of as many tokens instead, which is
 * the same until a text outgrows that. */
MUST_CHECK bool indexer_read(const struct model *model, uint32_t layer, uint32_t ratio,
                             bool counts_blocks, struct attention_spec *spec, struct error *err);

/* A layer's entry in attention.compress_ratios, which may list more. */
MUST_CHECK bool indexer_read_ratio(const struct model *model, uint32_t layer, uint32_t *ratio,
                                   struct error *err);

/* Whether a layer reuses an earlier one's selection. `indexes` holds where the file does not say.
 * A nextn head always makes its own. */
MUST_CHECK bool indexer_read_borrowing(const struct model *model, uint32_t layer, bool indexes,
                                       struct attention_spec *spec, struct error *err);

/* For indexers that select positions. Gives a lane to each selection that later layers borrow. */
MUST_CHECK bool indexer_add_lanes(struct model *model, struct error *err);
