/* An answer as a series of blocks, in the order in which they were written: Anthropic's content
 * blocks, and the output items of OpenAI's Responses. Only the last one grows. */
#pragma once

#include "engine/text/answer/message.h"

enum block_kind { BLOCK_THINKING, BLOCK_TEXT, BLOCK_CALL };

struct block {
    enum block_kind kind;
    size_t index, call; /* among the blocks, and among the message's calls */
    size_t start, end;  /* in the message's thinking, its content, or that call's arguments */
};

/* `{0}` has none. */
struct blocks {
    struct buffer items; /* of struct block */
    size_t thinking_size, content_size, n_calls;
    size_t n_started, n_stopped, sent_end; /* of a stream; the third is in the last that started */
};

/* Takes in what the message has gained. */
void blocks_update(struct blocks *blocks, const struct chat_message *message);

static inline size_t blocks_count(const struct blocks *blocks) {
    return BUFFER_COUNT(&blocks->items, struct block);
}

static inline const struct block *blocks_at(const struct blocks *blocks, size_t index) {
    return BUFFER_ITEMS(&blocks->items, struct block) + index;
}

const struct tool_call *block_call(const struct block *block, const struct chat_message *message);
json_t *block_text(const struct block *block, const struct chat_message *message);
/* Whether it is a call that the answer's end has cut short. */
bool block_is_cut(const struct block *block, const struct chat_message *message);
/* An object, which is empty if the arguments are not one. The second keeps the digits of all
 * numbers, and is only for append_with_all_digits. */
json_t *block_arguments(const struct block *block, const struct chat_message *message);
json_t *block_exact_arguments(const struct block *block, const struct chat_message *message);

/* Each appends a stream's events, and is optional. `grow` gets a block of only the new text. */
struct completion;
typedef void block_writer(struct completion *completion, const struct block *block,
                          struct buffer *out);
struct block_writers {
    block_writer *start, *grow, *stop;
};
/* Writes what is unsent. */
void blocks_send(struct blocks *blocks, bool has_ended, const struct block_writers *writers,
                 struct completion *completion, struct buffer *out);
