#include "engine/text/tokenizer/roles.h"

#include <string.h>

#include "kernels/numbers.h"

enum { MAX_SPELLINGS = 8 };

/* Without its key, a role goes to the first of its spellings that the vocabulary has. */
static const struct keyed_role {
    const char *key;
    enum fill_role fill; /* or N_FILL_ROLES */
    bool ends;
    const char *spellings[MAX_SPELLINGS];
} keyed_roles[] = {
    {TOKENIZER_KEY("eot_token_id"), N_FILL_ROLES, true, {NULL}},
    {TOKENIZER_KEY("eom_token_id"), N_FILL_ROLES, true, {NULL}},
    {TOKENIZER_KEY("fim_pad_token_id"),
     N_FILL_ROLES,
     true,
     {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"}},
    {TOKENIZER_KEY("fim_rep_token_id"),
     FILL_REPOSITORY,
     true,
     {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    {TOKENIZER_KEY("fim_sep_token_id"), FILL_FILE, true, {"<|file_sep|>"}},
    {TOKENIZER_KEY("fim_pre_token_id"),
     FILL_PREFIX,
     false,
     {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
      "<|code_prefix|>", "<|prefix|>"}},
    {TOKENIZER_KEY("fim_suf_token_id"),
     FILL_SUFFIX,
     false,
     {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
      "<|code_suffix|>", "<|suffix|>"}},
    {TOKENIZER_KEY("fim_mid_token_id"),
     FILL_MIDDLE,
     false,
     {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
      "<|code_middle|>", "<|middle|>"}},
};

static const char *const end_spellings[] = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|calls|>",
    "<|flush|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "</s>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    "<｜end▁of▁sentence｜>",
    "<|end_of_sentence|>",
    "<|EOT|>",
    "[e~[",
};

/* GLM has no token for the end of a turn: it opens the next one. Its vocabulary has [gMASK]. */
static const char *const glm_end_spellings[] = {"<|user|>", "<|observation|>"};

/* HTML and prose have these too, so a vocabulary may have them as ordinary tokens: Qwen's and
 * Gemma's have </s>. They get a role only if they are control tokens or the template writes them.
 */
static const char *const ordinary_spellings[] = {"</s>",       "<eos>", "<EOT>", "_<EOT>", "[EOT]",
                                                 "[EOS]",      "<PAD>", "[PAD]", "<REPO>", "<PRE>",
                                                 "<reponame>", "<SUF>", "<MID>"};

/* gpt-oss writes several messages in one turn, and a reader needs these to tell them apart.
 * The last three are Gemma 4's, for its thoughts and the strings of its calls. */
static const char *const message_markup[] = {"<|start|>",     "<|channel|>", "<|message|>",
                                             "<|constrain|>", "<|channel>",  "<channel|>",
                                             "<|\"|>"};

/* Mistral's thinking, which would run into the answer if these were hidden. */
static const char *const shown_controls[] = {"[THINK]", "[/THINK]"};

static void retype(struct vocabulary *vocabulary, const char *text, enum token_type type) {
    const int32_t id = vocabulary_find_text(vocabulary, text);
    if (id != TOKEN_NONE)
        vocabulary->types[id] = (uint8_t)type;
}

/* The control token that has a role by this spelling, or TOKEN_NONE. */
static int32_t promote(struct vocabulary *vocabulary, const char *text, const char *templates) {
    const int32_t id = vocabulary_find_text(vocabulary, text);
    if (id == TOKEN_NONE || vocabulary->types[id] == TOKEN_CONTROL)
        return id;
    for (size_t i = 0; i < COUNT_OF(ordinary_spellings); i++)
        if (strcmp(text, ordinary_spellings[i]) == 0 && !strstr(templates, text))
            return TOKEN_NONE;
    vocabulary->types[id] = TOKEN_CONTROL;
    return id;
}

static void add_end(struct roles *roles, const struct vocabulary *vocabulary, int32_t id) {
    if (id == TOKEN_NONE || vocabulary->types[id] == TOKEN_MARKUP)
        return;
    for (size_t i = 0; i < BUFFER_COUNT(&roles->end_ids, int32_t); i++)
        if (BUFFER_ITEMS(&roles->end_ids, int32_t)[i] == id)
            return;
    BUFFER_PUSH(&roles->end_ids, int32_t, id);
}

static bool has_both(const struct vocabulary *vocabulary, const char *first, const char *second) {
    return vocabulary_find_text(vocabulary, first) != TOKEN_NONE &&
           vocabulary_find_text(vocabulary, second) != TOKEN_NONE;
}

static void assign_by_spelling(struct roles *roles, struct vocabulary *vocabulary,
                               const char *templates) {
    int32_t ids[COUNT_OF(end_spellings)];
    for (size_t i = 0; i < COUNT_OF(end_spellings); i++)
        ids[i] = promote(vocabulary, end_spellings[i], templates);
    for (size_t i = 0; i < COUNT_OF(message_markup); i++)
        retype(vocabulary, message_markup[i], TOKEN_MARKUP);
    for (size_t i = 0; i < COUNT_OF(shown_controls); i++) {
        const int32_t id = vocabulary_find_text(vocabulary, shown_controls[i]);
        if (id != TOKEN_NONE && vocabulary->types[id] == TOKEN_CONTROL)
            vocabulary->types[id] = TOKEN_MARKUP;
    }
    /* Where these end the turn, <|end|> ends only a message within it. */
    if (has_both(vocabulary, "<|return|>", "<|call|>") ||
        has_both(vocabulary, "<|calls|>", "<|flush|>"))
        retype(vocabulary, "<|end|>", TOKEN_MARKUP);
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        add_end(roles, vocabulary, ids[i]);
    for (size_t i = 0; i < COUNT_OF(glm_end_spellings); i++)
        if (has_both(vocabulary, "[gMASK]", glm_end_spellings[i]))
            add_end(roles, vocabulary, promote(vocabulary, glm_end_spellings[i], templates));
}

static bool assign_keyed(struct roles *roles, struct vocabulary *vocabulary,
                         const struct gguf *file, const struct keyed_role *role,
                         const char *templates, struct error *err) {
    int32_t id = TOKEN_NONE;
    if (!vocabulary_read_id(vocabulary, file, role->key, &id, err))
        return false;
    for (size_t i = 0; id == TOKEN_NONE && i < MAX_SPELLINGS && role->spellings[i]; i++)
        id = promote(vocabulary, role->spellings[i], templates);
    if (role->ends)
        add_end(roles, vocabulary, id);
    if (role->fill != N_FILL_ROLES)
        roles->fill_ids[role->fill] = id;
    return true;
}

/* CodeLlama's and CodeGemma's first files have these. A wrong one only leaves its role open. */
static void read_older_fill_keys(struct roles *roles, const struct vocabulary *vocabulary,
                                 const struct gguf *file) {
    static const char *const keys[] = {[FILL_PREFIX] = TOKENIZER_KEY("prefix_token_id"),
                                       [FILL_SUFFIX] = TOKENIZER_KEY("suffix_token_id"),
                                       [FILL_MIDDLE] = TOKENIZER_KEY("middle_token_id")};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        int32_t id = TOKEN_NONE;
        if (roles->fill_ids[i] == TOKEN_NONE &&
            vocabulary_read_id(vocabulary, file, keys[i], &id, &(struct error){""}))
            roles->fill_ids[i] = id;
    }
}

static bool add_listed_ends(struct roles *roles, const struct vocabulary *vocabulary,
                            const struct gguf *file, struct error *err) {
    const struct gguf_value *list = gguf_find_value(file, END_IDS_KEY);
    if (list && list->count > MAX_END_IDS)
        return fail(err, END_IDS_KEY " has %zu entries; the limit is %d", list->count, MAX_END_IDS);
    for (size_t i = 0; list && i < list->count; i++) {
        int64_t value;
        int32_t id;
        if (!gguf_integer_at(list, i, &value, err) ||
            !vocabulary_take_id(vocabulary, END_IDS_KEY, value, &id, err))
            return false;
        add_end(roles, vocabulary, id);
    }
    return true;
}

/* Some files type them as user-defined, which would let a message end its turn. */
static void reserve_ends(const struct roles *roles, struct vocabulary *vocabulary) {
    for (size_t i = 0; i < BUFFER_COUNT(&roles->end_ids, int32_t); i++) {
        uint8_t *type = &vocabulary->types[BUFFER_ITEMS(&roles->end_ids, int32_t)[i]];
        *type = *type == TOKEN_USER_DEFINED ? TOKEN_MARKUP : *type;
    }
}

bool roles_assign(struct roles *roles, struct vocabulary *vocabulary, const struct gguf *file,
                  const char *templates, struct error *err) {
    if (!vocabulary_read_id(vocabulary, file, TOKENIZER_KEY("bos_token_id"), &roles->bos, err) ||
        !vocabulary_read_id(vocabulary, file, TOKENIZER_KEY("eos_token_id"), &roles->eos, err) ||
        !vocabulary_read_id(vocabulary, file, SEPARATOR_ID_KEY, &roles->separator, err))
        return false;
    assign_by_spelling(roles, vocabulary, templates);
    add_end(roles, vocabulary, roles->eos);
    for (size_t i = 0; i < COUNT_OF(keyed_roles); i++)
        if (!assign_keyed(roles, vocabulary, file, &keyed_roles[i], templates, err))
            return false;
    read_older_fill_keys(roles, vocabulary, file);
    if (!add_listed_ends(roles, vocabulary, file, err))
        return false;
    reserve_ends(roles, vocabulary);
    return !roles->end_ids.failed || fail_no_memory(err);
}

void roles_free(struct roles *roles) {
    buffer_free(&roles->end_ids);
}

const char *const *roles_end_spellings(size_t *count) {
    *count = COUNT_OF(end_spellings);
    return end_spellings;
}
