#include "engine/text/tokenizer/pretokenizer.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/base/buffer.h"
#include "kernels/numbers.h"

/* Only single character classes are repeated below, which takes no stack however long the run. */

/* Unicode's White_Space, for use within a class. PCRE2's own \s also has U+180E. */
#define SPACE                                                                                \
    "\\t-\\r \\x{85}\\x{A0}\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}" \
    "\\x{3000}"
#define SPACES_BUT_LAST "[" SPACE "]+(?![^" SPACE "])"
#define WHITESPACE "[" SPACE "]*[\\r\\n]+|" SPACES_BUT_LAST "|[" SPACE "]+"
#define PUNCTUATION " ?[^" SPACE "\\p{L}\\p{N}]+"
#define CONTRACTION "(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
#define WORD_START "[^\\r\\n\\p{L}\\p{N}]?"

#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define GPT2 "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" PUNCTUATION "|" SPACES_BUT_LAST
#define WORDS(digits) \
    CONTRACTION "|" WORD_START "\\p{L}+|" digits "|" PUNCTUATION "[\\r\\n]*|" WHITESPACE
#define MARKED_WORDS                                               \
    CONTRACTION "|" WORD_START "[\\p{L}\\p{M}]+|\\p{N}| ?[^" SPACE \
                "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" WHITESPACE
#define ENDING "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
#define BY_CASE(upper, lower, ending) \
    WORD_START upper "*" lower "+" ending "|" WORD_START upper "+" lower "*" ending
#define CASED_WORDS(ending, digits) \
    BY_CASE(UPPER, LOWER, ending) "|" digits "|" PUNCTUATION "[\\r\\n/]*|" WHITESPACE
#define DEEPSEEK_WORDS                                                                       \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]" \
    "+[\\r\\n]*|" WHITESPACE

/* The Han script. PCRE2's own \p{Han} also has the punctuation that it shares with others. */
#define HAN                                                                         \
    "\\x{2E80}-\\x{2FD5}\\x{3005}\\x{3007}\\x{3021}-\\x{3029}\\x{3038}-\\x{303B}"   \
    "\\x{3400}-\\x{4DBF}\\x{4E00}-\\x{9FFF}\\x{F900}-\\x{FAD9}\\x{16FE2}\\x{16FE3}" \
    "\\x{16FF0}\\x{16FF1}\\x{20000}-\\x{323AF}"
#define LETTERS_BUT_HAN_AND(cases) "[^" cases "\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}" HAN "]"
#define KIMI_WORDS                                                                               \
    "[" HAN "]+|" BY_CASE(LETTERS_BUT_HAN_AND("\\p{Ll}"), LETTERS_BUT_HAN_AND("\\p{Lu}\\p{Lt}"), \
                          ENDING) "|\\p{N}{1,3}|" PUNCTUATION "[\\r\\n]*|" WHITESPACE

/* For DeepSeek's first tokenizers, which list most of the letters that have cases. */
#define DEEPSEEK_LETTERS                                                                        \
    "A-Za-z\\x{B5}\\x{C0}-\\x{D6}\\x{D8}-\\x{F6}\\x{F8}-\\x{1BA}\\x{1BC}-\\x{1BF}"              \
    "\\x{1C4}-\\x{293}\\x{295}-\\x{2AF}\\x{370}-\\x{373}\\x{376}\\x{377}\\x{37B}-\\x{37D}"      \
    "\\x{37F}\\x{386}\\x{388}-\\x{38A}\\x{38C}\\x{38E}-\\x{3A1}\\x{3A3}-\\x{3F5}"               \
    "\\x{3F7}-\\x{481}\\x{48A}-\\x{52F}\\x{531}-\\x{556}\\x{10A0}-\\x{10C5}\\x{13A0}-\\x{13F5}" \
    "\\x{13F8}-\\x{13FD}\\x{1C90}-\\x{1CBA}\\x{1CBD}-\\x{1CBF}\\x{1D00}-\\x{1D2B}"              \
    "\\x{1D6B}-\\x{1D77}\\x{1D79}-\\x{1D9A}\\x{1E00}-\\x{1F15}\\x{1F18}-\\x{1F1D}"              \
    "\\x{1F20}-\\x{1F45}\\x{1F48}-\\x{1F4D}\\x{1F50}-\\x{1F57}\\x{1F59}\\x{1F5B}\\x{1F5D}"      \
    "\\x{1F5F}-\\x{1F7D}\\x{1F80}-\\x{1FB4}\\x{1FB6}-\\x{1FBC}\\x{1FBE}\\x{1FC2}-\\x{1FC4}"     \
    "\\x{1FC6}-\\x{1FCC}\\x{1FD0}-\\x{1FD3}\\x{1FD6}-\\x{1FDB}\\x{1FE0}-\\x{1FEC}"              \
    "\\x{1FF2}-\\x{1FF4}\\x{1FF6}-\\x{1FFC}\\x{2102}\\x{2107}\\x{210A}-\\x{2113}\\x{2115}"      \
    "\\x{2119}-\\x{211D}\\x{2124}\\x{2126}\\x{2128}\\x{212A}-\\x{212D}\\x{212F}-\\x{2134}"      \
    "\\x{2139}\\x{213C}-\\x{213F}\\x{2145}-\\x{2149}\\x{214E}\\x{2183}\\x{2184}"                \
    "\\x{2C00}-\\x{2C7B}\\x{2C7E}-\\x{2CE4}\\x{2CEB}-\\x{2CEE}\\x{2CF2}\\x{2CF3}"               \
    "\\x{A640}-\\x{A66D}\\x{A680}-\\x{A69B}\\x{A722}-\\x{A76F}\\x{A771}-\\x{A787}"              \
    "\\x{A78B}-\\x{A78E}\\x{AB70}-\\x{ABBF}\\x{FB00}-\\x{FB06}\\x{FB13}-\\x{FB17}"              \
    "\\x{FF21}-\\x{FF3A}\\x{FF41}-\\x{FF5A}\\x{10400}-\\x{1044F}\\x{104B0}-\\x{104D3}"          \
    "\\x{104D8}-\\x{104FB}\\x{10C80}-\\x{10CB2}\\x{10CC0}-\\x{10CF2}\\x{118A0}-\\x{118DF}"      \
    "\\x{1E900}-\\x{1E943}"
#define DEEPSEEK_PUNCTUATION \
    "!-/:-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}"
#define DEEPSEEK_SCRIPTS "[\\x{800}-\\x{9FA5}\\x{AC00}-\\x{D7FF}]+"
#define SPACED(class) "[" SPACE "]?[" class "]+"
#define LAST_SPACES "(?<![" SPACE "])[" SPACE "]++\\z"

enum { MAX_NAMES = 6, MAX_PATTERNS = 6 };

/* Each pattern cuts the pieces that the one before left. What it skips is a piece too. */
static const struct recipe {
    const char *names[MAX_NAMES];
    const char *patterns[MAX_PATTERNS];
    struct pretokenizer_traits traits;
} recipes[] = {
    {.names = {"default"}, .patterns = {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}},
    {.names = {"gpt-2", "phi-2"}, .patterns = {GPT2}},
    {.names = {"mpt"}, .patterns = {GPT2}, .traits = {.normal_form = "NFC"}},
    {.names = {"smollm", "starcoder", "refact"}, .patterns = {"\\p{N}", GPT2}},
    {.names = {"falcon"}, .patterns = {"[\\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"}},
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "lfm2"},
     .patterns = {WORDS("\\p{N}{1,3}")},
     .traits = {.ignore_merges = true, .add_bos = true}},
    {.names = {"dbrx"}, .patterns = {WORDS("\\p{N}{1,3}")}},
    {.names = {"glm4", "glm5"},
     .patterns = {WORDS("\\p{N}{1,3}")},
     .traits = {.ignore_merges = true}},
    {.names = {"qwen2", "deepseek-r1-qwen"},
     .patterns = {WORDS("\\p{N}")},
     .traits = {.normal_form = "NFC"}},
    {.names = {"qwen35"}, .patterns = {MARKED_WORDS}, .traits = {.normal_form = "NFC"}},
    {.names = {"tekken"},
     .patterns = {CASED_WORDS("", "\\p{N}")},
     .traits = {.ignore_merges = true, .add_bos = true}},
    {.names = {"gpt-4o", "llama4"}, .patterns = {CASED_WORDS(ENDING, "\\p{N}{1,3}")}},
    {.names = {"minimax-m2"},
     .patterns = {CASED_WORDS(ENDING, "\\p{N}{1,3}")},
     .traits = {.normal_form = "NFC"}},
    {.names = {"kimi-k2"}, .patterns = {KIMI_WORDS}, .traits = {.ignore_merges = true}},
    {.names = {"deepseek-llm"},
     .patterns = {"[\\r\\n]", SPACED(DEEPSEEK_LETTERS), SPACED(DEEPSEEK_PUNCTUATION), LAST_SPACES,
                  DEEPSEEK_SCRIPTS, "\\p{N}"}},
    {.names = {"deepseek-coder"},
     .patterns = {"[\\r\\n]", SPACED("\\p{L}"), SPACED("\\p{P}"), DEEPSEEK_SCRIPTS, "\\p{N}"}},
    {.names = {"deepseek-v3", "joyai-llm"},
     .patterns = {"\\p{N}{1,3}", "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+", DEEPSEEK_WORDS}},
};

struct pretokenizer {
    const struct recipe *recipe;
    pcre2_code *patterns[MAX_PATTERNS];
    size_t n_patterns;
    pcre2_match_context *limits;
};

struct splitter {
    const struct pretokenizer *pretokenizer;
    pcre2_match_data *match;
    text_sink *sink;
    void *context;
};

static const struct recipe *find_recipe(struct gguf_string name, struct error *err) {
    struct buffer known = {0};
    const struct recipe *found = NULL;
    for (const struct recipe *recipe = recipes; recipe < recipes + COUNT_OF(recipes); recipe++) {
        for (size_t i = 0; i < MAX_NAMES && recipe->names[i]; i++) {
            buffer_printf(&known, "%s%s", known.size ? ", " : "", recipe->names[i]);
            if (gguf_string_is(name, recipe->names[i]))
                found = recipe;
        }
    }
    if (!found)
        error_set(err, "the pre-tokenizer \"%s\" is not supported; these are: %s",
                  gguf_quote(name).text, buffer_text(&known));
    buffer_free(&known);
    return found;
}

static bool fail_in_pcre2(int code, struct error *err) {
    PCRE2_UCHAR message[128];
    pcre2_get_error_message(code, message, sizeof message);
    return fail(err, "the pre-tokenizer failed in PCRE2: %s", (const char *)message);
}

static bool compile(struct pretokenizer *pretokenizer, struct error *err) {
    const char *const *sources = pretokenizer->recipe->patterns;
    for (size_t i = 0; i < MAX_PATTERNS && sources[i]; i++) {
        int code;
        PCRE2_SIZE offset;
        pcre2_code *pattern = pcre2_compile((PCRE2_SPTR)sources[i], PCRE2_ZERO_TERMINATED,
                                            PCRE2_UTF, &code, &offset, NULL);
        if (!pattern)
            return fail_in_pcre2(code, err);
        pretokenizer->patterns[pretokenizer->n_patterns++] = pattern;
        /* Where the system forbids generated code, PCRE2 interprets the pattern instead. */
        (void)pcre2_jit_compile(pattern, PCRE2_JIT_COMPLETE);
    }
    pretokenizer->limits = pcre2_match_context_create(NULL);
    if (!pretokenizer->limits)
        return fail_no_memory(err);
    /* The patterns take linear time, but a long run of spaces would pass the usual limit. */
    pcre2_set_match_limit(pretokenizer->limits, UINT32_MAX);
    return true;
}

struct pretokenizer *pretokenizer_new(struct gguf_string name, struct error *err) {
    struct pretokenizer *pretokenizer = calloc(1, sizeof *pretokenizer);
    if (!pretokenizer) {
        (void)fail_no_memory(err);
        return NULL;
    }
    pretokenizer->recipe = find_recipe(name, err);
    if (pretokenizer->recipe && compile(pretokenizer, err))
        return pretokenizer;
    pretokenizer_free(pretokenizer);
    return NULL;
}

void pretokenizer_free(struct pretokenizer *pretokenizer) {
    if (!pretokenizer)
        return;
    for (size_t i = 0; i < pretokenizer->n_patterns; i++)
        pcre2_code_free(pretokenizer->patterns[i]);
    pcre2_match_context_free(pretokenizer->limits);
    free(pretokenizer);
}

struct pretokenizer_traits pretokenizer_traits(const struct pretokenizer *pretokenizer) {
    return pretokenizer->recipe->traits;
}

static bool split(const struct splitter *splitter, size_t level, const char *text, size_t size,
                  struct error *err) {
    const struct pretokenizer *pretokenizer = splitter->pretokenizer;
    if (size > 0 && level == pretokenizer->n_patterns)
        return splitter->sink(splitter->context, text, size, err);
    for (size_t at = 0; at < size;) {
        const int code = pcre2_match(pretokenizer->patterns[level], (PCRE2_SPTR)text, size, at,
                                     PCRE2_NO_UTF_CHECK, splitter->match, pretokenizer->limits);
        if (code == PCRE2_ERROR_NOMATCH)
            return split(splitter, level + 1, text + at, size - at, err);
        if (code < 0)
            return fail_in_pcre2(code, err);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(splitter->match);
        const size_t start = bounds[0], end = bounds[1];
        if (!split(splitter, level + 1, text + at, start - at, err) ||
            !split(splitter, level + 1, text + start, end - start, err))
            return false;
        at = end;
    }
    return true;
}

bool pretokenizer_split(const struct pretokenizer *pretokenizer, const char *text, size_t size,
                        text_sink *sink, void *context, struct error *err) {
    const struct splitter splitter = {pretokenizer, pcre2_match_data_create(1, NULL), sink,
                                      context};
    const bool ok = splitter.match ? split(&splitter, 0, text, size, err) : fail_no_memory(err);
    pcre2_match_data_free(splitter.match);
    return ok;
}
