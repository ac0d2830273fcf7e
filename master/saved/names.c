#include "master/saved/names.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "kernels/numbers.h"
#include "proto/hashes.h"

enum { SAMPLE_BYTES = 1024, KIND_MASK = 3, INEXACT_BIT = 4 };

static bool describe_parts(const struct gguf *file, bool is_lasting, struct buffer *facts,
                           struct error *err) {
    size_t n_tensors;
    const struct gguf_tensor *tensors = gguf_tensors(file, &n_tensors);
    for (size_t i = 0; i < n_tensors; i++) {
        struct stat status;
        if (i > 0 && tensors[i].file.descriptor == tensors[i - 1].file.descriptor)
            continue;
        if (fstat(tensors[i].file.descriptor, &status) != 0)
            return fail(err, "%s: %s", gguf_path(file), strerror(errno));
        BUFFER_PUSH(facts, int64_t, status.st_size);
        BUFFER_PUSH(facts, int64_t, status.st_mtim.tv_sec);
        if (is_lasting)
            continue;
        const int64_t place[] = {(int64_t)status.st_dev, (int64_t)status.st_ino,
                                 status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                                 status.st_ctim.tv_nsec};
        buffer_append(facts, place, sizeof place);
    }
    return true;
}

/* Lists of strings are the tokenizer's, and no state depends on those. */
static void describe_values(const struct gguf *file, struct buffer *facts) {
    size_t count;
    const struct gguf_value *values = gguf_values(file, &count);
    for (const struct gguf_value *value = values; value < values + count; value++) {
        buffer_append(facts, value->key.data, value->key.size);
        BUFFER_PUSH(facts, uint64_t, value->count);
        if (value->type != GGUF_STRING)
            buffer_append(facts, value->numbers, value->count * gguf_type_bytes(value->type));
        else if (!value->is_array)
            buffer_append(facts, value->strings->data, value->strings->size);
    }
}

/* Hashing all weights would take longer than a start does. A sample of each tensor tells apart the
 * models that have one size, one time and one header, as fine-tunes in a package store do. */
static bool sample_tensors(const struct gguf *file, struct buffer *facts, struct error *err) {
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(file, &count);
    for (const struct gguf_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const size_t size = min_size(tensor->bytes, SAMPLE_BYTES);
        buffer_printf(facts, "%s %s %zu", tensor->name, tensor->format->name, tensor->bytes);
        void *sample = buffer_extend(facts, size);
        if (sample && !gguf_read_tensor(tensor, (tensor->bytes - size) / 2, size, sample, err))
            return false;
    }
    return true;
}

bool names_of_model(const struct gguf *file, bool is_lasting, struct hash *name,
                    struct error *err) {
    struct buffer facts = {0};
    if (is_lasting)
        describe_values(file, &facts);
    const bool ok = describe_parts(file, is_lasting, &facts, err) &&
                    (!is_lasting || sample_tensors(file, &facts, err)) &&
                    (!facts.failed || fail_no_memory(err));
    *name = hash_of(buffer_text(&facts), facts.size);
    buffer_free(&facts);
    return ok;
}

void saved_text_start(struct saved_text *text, const struct saved_form *form,
                      const struct hash *owner, bool is_long) {
    const struct hash parts[] = {form->name, *owner, {{is_long}}};
    buffer_free(&text->pages);
    *text = (struct saved_text){
        .form = form, .root = hash_of(parts, sizeof parts), .owner = hash_of(owner, sizeof *owner)};
}

void saved_text_cut(struct saved_text *text, size_t n_tokens) {
    const size_t n_kept = min_size(n_tokens / PAGE_TOKENS, BUFFER_COUNT(&text->pages, struct hash));
    buffer_truncate(&text->pages, n_kept * sizeof(struct hash));
}

static struct hash extend(const struct hash *before, const int32_t *tokens, size_t n_tokens) {
    struct {
        struct hash before;
        int32_t tokens[PAGE_TOKENS];
    } page = {.before = *before};
    memcpy(page.tokens, tokens, n_tokens * sizeof *tokens);
    return hash_of(&page, sizeof page.before + n_tokens * sizeof *tokens);
}

/* Without the memory to keep the pages' names, it only takes longer. */
static struct hash name_of_prefix(struct saved_text *text, size_t end) {
    assert(end > 0 && end <= text->n_tokens);
    size_t n_pages = min_size(end / PAGE_TOKENS, BUFFER_COUNT(&text->pages, struct hash));
    struct hash name = n_pages ? BUFFER_ITEMS(&text->pages, struct hash)[n_pages - 1] : text->root;
    for (; n_pages < end / PAGE_TOKENS; n_pages++) {
        name = extend(&name, text->tokens + n_pages * PAGE_TOKENS, PAGE_TOKENS);
        buffer_append(&text->pages, &name, sizeof name);
    }
    return end % PAGE_TOKENS
               ? extend(&name, text->tokens + n_pages * PAGE_TOKENS, end % PAGE_TOKENS)
               : name;
}

/* The records of one prefix differ only in the last bits of their names. */
static struct hash with_marks(struct hash name, enum state_kind kind, bool is_inexact) {
    uint8_t *last = &name.bytes[HASH_BYTES - 1];
    *last = (uint8_t)((*last & ~(KIND_MASK | INEXACT_BIT)) | kind | (is_inexact ? INEXACT_BIT : 0));
    return name;
}

struct hash saved_text_name(struct saved_text *text, struct record_key key) {
    return with_marks(name_of_prefix(text, key.end), key.kind, text->form->is_inexact);
}

static bool find_exactly(struct saved_text *text, struct store *store, struct record_key key,
                         struct hash *name, double *seconds) {
    const struct hash prefix = name_of_prefix(text, key.end);
    for (int is_inexact = 0; is_inexact <= text->form->is_inexact; is_inexact++) {
        *name = with_marks(prefix, key.kind, is_inexact);
        if (store_has(store, name, seconds))
            return true;
    }
    return false;
}

bool saved_text_find(struct saved_text *text, struct store *store, struct record_key key,
                     struct hash *name, double *seconds) {
    const struct record_key whole = {.kind = key.kind, .end = round_up(key.end, PAGE_TOKENS)};
    const bool may_be_whole =
        key.kind != STATE_RECURRENT && whole.end > key.end && whole.end <= text->n_tokens;
    return (may_be_whole && find_exactly(text, store, whole, name, seconds)) ||
           find_exactly(text, store, key, name, seconds);
}

size_t saved_form_first_in_window(const struct saved_form *form, size_t position) {
    return (position + 1 - min_size(position + 1, form->window)) / PAGE_TOKENS;
}

/* The likeliest to be missing come first. */
bool saved_form_checkpoint(const struct saved_form *form, size_t position, size_t index,
                           struct record_key *key) {
    *key = (struct record_key){.kind = STATE_RECURRENT, .end = position};
    if (form->bytes[STATE_RECURRENT] && index-- == 0)
        return true;
    key->kind = STATE_PAGED;
    if (form->bytes[STATE_PAGED] && position % PAGE_TOKENS && index-- == 0)
        return true;
    const size_t end = (saved_form_first_in_window(form, position) + index + 1) * PAGE_TOKENS;
    *key = (struct record_key){.kind = STATE_RING, .end = min_size(end, position)};
    return form->bytes[STATE_RING] && end - PAGE_TOKENS < position;
}

static bool add_record(struct resumption *resumption, struct saved_text *text, struct store *store,
                       struct record_key key) {
    struct found_record found = {.key = key};
    if (!saved_text_find(text, store, key, &found.name, &resumption->read_seconds))
        return false;
    buffer_append(&resumption->records, &found, sizeof found);
    return !resumption->records.failed;
}

static bool fits_ring(const struct saved_form *form, size_t position) {
    return !form->bytes[STATE_RING] ||
           divide_up(position, PAGE_TOKENS) - saved_form_first_in_window(form, position) <=
               form->n_ring_pages;
}

static bool has_checkpoint(struct saved_text *text, struct store *store, size_t position) {
    struct record_key key;
    for (size_t i = 0; saved_form_checkpoint(text->form, position, i, &key); i++)
        if (!saved_text_find(text, store, key, &(struct hash){0}, &(double){0}))
            return false;
    return fits_ring(text->form, position);
}

static struct record_key full_page(size_t index) {
    return (struct record_key){.kind = STATE_PAGED, .end = (index + 1) * PAGE_TOKENS};
}

struct resumption saved_text_resume(struct saved_text *text, struct store *store,
                                    size_t n_pages_at_hand, size_t least, size_t most) {
    assert(most <= text->n_tokens);
    const bool is_paged = text->form->bytes[STATE_PAGED] > 0;
    size_t n_pages = is_paged ? n_pages_at_hand : most / PAGE_TOKENS;
    while (n_pages < most / PAGE_TOKENS &&
           saved_text_find(text, store, full_page(n_pages), &(struct hash){0}, &(double){0}))
        n_pages++;
    size_t position = min_size(most, (n_pages + 1) * PAGE_TOKENS - 1);
    while (position > least && !has_checkpoint(text, store, position))
        position--;
    struct resumption resumption = {.position = position};
    bool is_whole = position > least;
    for (size_t i = n_pages_at_hand; is_whole && is_paged && i < position / PAGE_TOKENS; i++)
        is_whole = add_record(&resumption, text, store, full_page(i));
    struct record_key key;
    for (size_t i = 0; is_whole && saved_form_checkpoint(text->form, position, i, &key); i++)
        is_whole = add_record(&resumption, text, store, key);
    if (is_whole)
        return resumption;
    buffer_free(&resumption.records);
    return (struct resumption){0};
}

void saved_text_freshen(struct saved_text *text, struct store *store, size_t n_tokens) {
    struct hash name;
    for (size_t i = n_tokens / PAGE_TOKENS; i-- > 0;)
        if (saved_text_find(text, store, full_page(i), &name, &(double){0}))
            store_freshen(store, &name);
}

void saved_text_erase(struct saved_text *text, struct store *store) {
    for (size_t end = 1; end <= text->n_tokens; end++) {
        const struct hash prefix = name_of_prefix(text, end);
        for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
            for (int is_inexact = 0; text->form->bytes[kind] && is_inexact < 2; is_inexact++) {
                const struct hash name = with_marks(prefix, kind, is_inexact);
                store_erase(store, &name);
            }
    }
}
