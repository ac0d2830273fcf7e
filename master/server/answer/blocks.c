#include "master/server/answer/blocks.h"

#include "engine/grammar/schema.h"
#include "master/server/json_build.h"
#include "master/server/json_parse.h"

const struct tool_call *block_call(const struct block *block, const struct chat_message *message) {
    return BUFFER_ITEMS(&message->calls, struct tool_call) + block->call;
}

static const struct buffer *source_of(const struct block *block,
                                      const struct chat_message *message) {
    return block->kind == BLOCK_CALL   ? &block_call(block, message)->arguments
           : block->kind == BLOCK_TEXT ? &message->content
                                       : &message->thinking;
}

static void add(struct blocks *blocks, const struct chat_message *message, struct block block) {
    block.index = blocks_count(blocks);
    block.end = source_of(&block, message)->size;
    buffer_append(&blocks->items, &block, sizeof block);
}

void blocks_update(struct blocks *blocks, const struct chat_message *message) {
    if (blocks_count(blocks) > 0) {
        struct block *last = BUFFER_ITEMS(&blocks->items, struct block) + blocks_count(blocks) - 1;
        last->end = source_of(last, message)->size;
        blocks->thinking_size = last->kind == BLOCK_THINKING ? last->end : blocks->thinking_size;
        blocks->content_size = last->kind == BLOCK_TEXT ? last->end : blocks->content_size;
    }
    if (message->thinking.size > blocks->thinking_size)
        add(blocks, message,
            (struct block){.kind = BLOCK_THINKING, .start = blocks->thinking_size});
    if (message->content.size > blocks->content_size)
        add(blocks, message, (struct block){.kind = BLOCK_TEXT, .start = blocks->content_size});
    blocks->thinking_size = message->thinking.size;
    blocks->content_size = message->content.size;
    while (blocks->n_calls < chat_message_n_calls(message))
        add(blocks, message, (struct block){.kind = BLOCK_CALL, .call = blocks->n_calls++});
}

json_t *block_text(const struct block *block, const struct chat_message *message) {
    return json_build_bytes(buffer_text(source_of(block, message)) + block->start,
                            block->end - block->start);
}

/* On one line. False unless they are a whole object. */
static bool copy_arguments(const struct block *block, const struct chat_message *message,
                           struct buffer *out) {
    return literal_to_json(&block_call(block, message)->arguments, NULL, out) == TYPE_OBJECT;
}

bool block_is_cut(const struct block *block, const struct chat_message *message) {
    struct buffer text = {0};
    const bool is_cut = block->kind == BLOCK_CALL && !copy_arguments(block, message, &text);
    buffer_free(&text);
    return is_cut;
}

json_t *block_arguments(const struct block *block, const struct chat_message *message) {
    const struct buffer *text = &block_call(block, message)->arguments;
    json_t *arguments = json_parse(buffer_text(text), text->size, NULL);
    if (json_is_object(arguments))
        return arguments;
    json_decref(arguments);
    return json_object();
}

json_t *block_exact_arguments(const struct block *block, const struct chat_message *message) {
    struct buffer text = {0};
    const bool is_whole = copy_arguments(block, message, &text);
    json_t *arguments = text.failed ? NULL
                        : is_whole  ? json_build_verbatim(text.data, text.size)
                                    : json_object();
    buffer_free(&text);
    return arguments;
}

void blocks_send(struct blocks *blocks, bool has_ended, const struct block_writers *writers,
                 struct completion *completion, struct buffer *out) {
    for (; blocks->n_stopped < blocks_count(blocks); blocks->n_stopped++) {
        const struct block *block = blocks_at(blocks, blocks->n_stopped);
        if (blocks->n_started == block->index) {
            blocks->n_started++;
            blocks->sent_end = block->start;
            if (writers->start)
                writers->start(completion, block, out);
        }
        struct block unsent = *block;
        unsent.start = blocks->sent_end;
        blocks->sent_end = block->end;
        if (writers->grow && unsent.start < unsent.end)
            writers->grow(completion, &unsent, out);
        if (block->index + 1 == blocks_count(blocks) && !has_ended)
            return;
        if (writers->stop)
            writers->stop(completion, block, out);
    }
}
