#include "engine/convert/tokenizer_patterns.h"

#include <string.h>

#include "engine/convert/folder.h"
#include "engine/gguf/gguf.h"
#include "kernels/numbers.h"

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+\n"
#define WORDS(digits) \
    CONTRACTIONS "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits \
               "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES
#define O200K CASED_WORDS(CONTRACTIONS "?", "\\p{N}{1,3}")
#define BUT_HAN(cases) "[" cases "\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_WORD(uppers, lowers) \
    LEAD BUT_HAN("\\p{Lu}\\p{Lt}") uppers BUT_HAN("\\p{Ll}") lowers CONTRACTIONS "?|"
#define DEEPSEEK_ENDING "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+\n\\p{N}\n"

/* Stands for the rest of a step. DeepSeek lists over a hundred ranges of letters. */
#define AND_SO_ON "\a"

/* The first row that fits has the name. */
static const struct known {
    const char *name, *steps;
    const char *added_token; /* one that it must have, or NULL */
    bool ignores_merges;     /* if set, it must take a word that is a token whole */
} known[] = {
    {.name = "gpt-2", .steps = GPT2_STEP},
    {.name = "smollm", .steps = "\\p{N}\n" GPT2_STEP},
    {.name = "falcon", .steps = PUNCTUATION_STEP GPT2_STEP "\\p{N}+\n[0-9][0-9][0-9]\n"},
    {.name = "glm4",
     .steps = WORDS("\\p{N}{1,3}"),
     .added_token = "[gMASK]",
     .ignores_merges = true},
    {.name = "llama-bpe", .steps = WORDS("\\p{N}{1,3}"), .ignores_merges = true},
    {.name = "dbrx", .steps = WORDS("\\p{N}{1,3}")},
    {.name = "qwen2", .steps = WORDS("\\p{N}")},
    {.name = "qwen35",
     .steps = CONTRACTIONS "|" LEAD
                           "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES},
    {.name = "tekken", .steps = CASED_WORDS("", "\\p{N}")},
    {.name = "minimax-m2", .steps = O200K, .added_token = "[e~["},
    {.name = "gpt-4o", .steps = O200K},
    {.name = "kimi-k2",
     .steps = "[\\p{Han}]+|" KIMI_WORD("*", "+")
         KIMI_WORD("+", "*") "\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES},
    {.name = "deepseek-llm",
     .steps = "[\\r\\n]\n\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA" AND_SO_ON
              "\n\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+\n"
              "\\s+$\n" DEEPSEEK_ENDING},
    {.name = "deepseek-coder", .steps = "[\\r\\n]\n\\s?\\p{L}+\n\\s?\\p{P}+\n" DEEPSEEK_ENDING},
    {.name = "deepseek-v3",
     .steps = "\\p{N}{1,3}\n[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+\n"
              "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|"
              "[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES},
};

void patterns_append_step(struct buffer *steps, const char *pattern) {
    for (; *pattern; pattern++)
        if (*pattern == '\r' || *pattern == '\n')
            buffer_append_text(steps, *pattern == '\r' ? "\\r" : "\\n");
        else
            buffer_append(steps, pattern, 1);
    buffer_append_text(steps, "\n");
}

bool patterns_has_added_token(const json_t *tokenizer, const char *text) {
    const json_t *added = json_object_get(tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        if (folder_text_is(json_array_get(added, i), "content", text))
            return true;
    return false;
}

static bool are_same_steps(const char *wanted, const char *steps) {
    for (; *wanted; wanted++) {
        if (*wanted == *AND_SO_ON)
            steps += strcspn(steps, "\n");
        else if (*wanted != *steps++)
            return false;
    }
    return !*steps;
}

static bool fits(const struct known *row, const char *steps, const json_t *tokenizer) {
    const json_t *model = json_object_get(tokenizer, "model");
    return are_same_steps(row->steps, steps) &&
           (!row->added_token || patterns_has_added_token(tokenizer, row->added_token)) &&
           (!row->ignores_merges || json_is_true(json_object_get(model, "ignore_merges")));
}

const char *patterns_name(const struct buffer *steps, const json_t *tokenizer, struct error *err) {
    const char *text = buffer_text(steps);
    for (const struct known *row = known; row < known + COUNT_OF(known); row++)
        if (fits(row, text, tokenizer))
            return row->name;
    error_set(
        err, "its pre-tokenizer (%s) is unknown; the supported ones are",
        gguf_quote((struct gguf_string){.data = text, .size = steps->size - (*text != '\0')}).text);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        error_set(err, "%s%s %s", err->message, i ? "," : "", known[i].name);
    return NULL;
}
