/* What `shoal tokenize` does not show: users' spans, decoding and the end of generation. The rules
 * of special tokens and of SentencePiece are here too, where tokens can be compared by text. */
#include "tests/unit/unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "engine/gguf/writer.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE };
enum { MAX_TOKENS = 16, MAX_KEYS = 3, MAX_TEXT = 64 };
enum { PARSE = 1, ADD = 2 };

struct token {
    const char *text;
    int32_t type; /* 0 means normal */
    float score;
};

/* After its own tokens, a vocabulary has each printable ASCII character. */
struct design {
    struct token tokens[MAX_TOKENS];
    const char *merge; /* if set, the model is BPE */
    const char *name;
    struct {
        const char *name;
        uint32_t value;
    } numbers[MAX_KEYS];
    bool add_space_prefix, add_eos;
};

struct fixture {
    struct gguf *file;
    struct tokenizer *tokenizer;
    struct buffer text;
};

static struct gguf_string string_of(const char *text) {
    return (struct gguf_string){text, strlen(text)};
}

static void write_tokens(struct gguf_writer *writer, const struct token tokens[MAX_TOKENS]) {
    char ascii[128];
    struct gguf_string texts[MAX_TOKENS + sizeof ascii];
    int32_t types[COUNT_OF(texts)];
    float scores[COUNT_OF(texts)] = {0};
    size_t count = 0;
    for (; count < MAX_TOKENS && tokens[count].text; count++) {
        texts[count] = string_of(tokens[count].text);
        types[count] = tokens[count].type ? tokens[count].type : NORMAL;
        scores[count] = tokens[count].score;
    }
    for (size_t code = '!'; code <= '~'; code++, count++) {
        ascii[code] = (char)code;
        texts[count] = (struct gguf_string){&ascii[code], 1};
        types[count] = NORMAL;
    }
    gguf_writer_add_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, texts, count);
    gguf_writer_add_array(writer, "tokenizer.ggml.token_type", GGUF_I32, types, count);
    gguf_writer_add_array(writer, "tokenizer.ggml.scores", GGUF_F32, scores, count);
}

static void write_design(const char *path, const struct design *design) {
    struct error err;
    struct gguf_writer *writer = gguf_writer_new(path, &err);
    assert_ok(writer, err);
    write_tokens(writer, design->tokens);
    gguf_writer_add_string(writer, "general.name", design->name ? design->name : "test");
    gguf_writer_add_string(writer, "tokenizer.ggml.model", design->merge ? "gpt2" : "llama");
    gguf_writer_add_bool(writer, "tokenizer.ggml.add_space_prefix", design->add_space_prefix);
    gguf_writer_add_bool(writer, "tokenizer.ggml.add_eos_token", design->add_eos);
    if (design->merge)
        gguf_writer_add_array(writer, "tokenizer.ggml.merges", GGUF_STRING,
                              (struct gguf_string[]){string_of(design->merge)}, 1);
    for (size_t i = 0; i < MAX_KEYS && design->numbers[i].name; i++)
        gguf_writer_add_u32(writer, design->numbers[i].name, design->numbers[i].value);
    assert_ok(gguf_writer_start(writer, &err) && gguf_writer_finish(writer, &err), err);
    gguf_writer_free(writer);
}

static struct fixture load(const struct design *design) {
    char path[] = "/tmp/shoal-vocabulary-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    write_design(path, design);
    struct error err;
    struct fixture fixture = {.file = gguf_open(path, &err)};
    unlink(path);
    assert_ok(fixture.file, err);
    fixture.tokenizer = tokenizer_new(fixture.file, &err);
    assert_ok(fixture.tokenizer, err);
    return fixture;
}

static void unload(struct fixture *fixture) {
    buffer_free(&fixture->text);
    tokenizer_free(fixture->tokenizer);
    gguf_free(fixture->file);
}

/* The tokens as stored, with a space between them. */
static const char *spell(struct fixture *fixture, const int32_t *ids, size_t n_ids) {
    const struct gguf_value *tokens = gguf_find_value(fixture->file, "tokenizer.ggml.tokens");
    buffer_truncate(&fixture->text, 0);
    for (size_t i = 0; i < n_ids; i++) {
        const struct gguf_string text = tokens->strings[ids[i]];
        buffer_printf(&fixture->text, "%s%.*s", i ? " " : "", (int)text.size, text.data);
    }
    return buffer_text(&fixture->text);
}

/* In `marked`, braces surround what a user wrote. */
static const char *encode(struct fixture *fixture, const char *marked, unsigned options) {
    char text[MAX_TEXT];
    uint8_t is_user_text[MAX_TEXT];
    struct tokenizer_input input = {text, 0, options & ADD, options & PARSE,
                                    strchr(marked, '{') ? is_user_text : NULL};
    for (bool is_inside = false; *marked; marked++) {
        if (*marked == '{' || *marked == '}') {
            is_inside = *marked == '{';
            continue;
        }
        is_user_text[input.size] = is_inside;
        text[input.size++] = *marked;
    }
    struct error err;
    struct buffer ids = {0};
    assert_ok(tokenizer_encode(fixture->tokenizer, &input, &ids, &err), err);
    spell(fixture, BUFFER_ITEMS(&ids, int32_t), BUFFER_COUNT(&ids, int32_t));
    buffer_free(&ids);
    return buffer_text(&fixture->text);
}

static const char *decode(struct fixture *fixture, int32_t id, bool show_control) {
    buffer_truncate(&fixture->text, 0);
    tokenizer_decode(fixture->tokenizer, id, show_control, &fixture->text);
    return buffer_text(&fixture->text);
}

static const char *end_tokens(struct fixture *fixture) {
    size_t n_ids;
    const int32_t *ids = tokenizer_end_ids(fixture->tokenizer, &n_ids);
    return spell(fixture, ids, n_ids);
}

#define TOKEN(...) \
    { .text = __VA_ARGS__ }
#define FIRST_TOKENS TOKEN("<unk>", UNKNOWN), TOKEN("<s>", CONTROL), TOKEN("</s>", CONTROL)

static void sentencepiece_merges_the_best_score_first_and_the_leftmost_of_equals(void **state) {
    (void)state;
    struct fixture f = load(
        &(struct design){.tokens = {FIRST_TOKENS, TOKEN("ab", .score = -2),
                                    TOKEN("bc", .score = -1), TOKEN("xx"), TOKEN("cd", .score = 1),
                                    TOKEN("xyz"), TOKEN("<0xC3>", BYTE), TOKEN("<0xA9>", BYTE)}});
    assert_string_equal(encode(&f, "abc", 0), "a bc");
    assert_string_equal(encode(&f, "abcd", 0), "ab cd");
    assert_string_equal(encode(&f, "xxx", 0), "xx x");
    assert_string_equal(encode(&f, "xyz", 0), "x y z");
    assert_string_equal(encode(&f, "é", 0), "<0xC3> <0xA9>");
    unload(&f);
}

static void a_space_goes_before_the_text_and_after_each_special_token(void **state) {
    (void)state;
    struct fixture f = load(&(struct design){.tokens = {FIRST_TOKENS, TOKEN("▁"), TOKEN("▁a")},
                                             .add_space_prefix = true,
                                             .add_eos = true});
    assert_string_equal(encode(&f, "a</s>a</s> a", PARSE), "▁a </s> ▁a </s> ▁ ▁a");
    assert_string_equal(encode(&f, "<s>a", PARSE | ADD), "<s> <s> ▁a </s>");
    unload(&f);
}

static void longer_special_tokens_are_cut_out_first_wherever_they_are(void **state) {
    (void)state;
    struct fixture f = load(&(struct design){
        .tokens = {FIRST_TOKENS, TOKEN("ab", USER_DEFINED), TOKEN("bcd", CONTROL)}});
    assert_string_equal(encode(&f, "abcdab", PARSE), "a bcd ab");
    assert_string_equal(encode(&f, "abcd<s>", 0), "ab c d < s >");
    unload(&f);
}

static void phi3_drops_whitespace_after_most_special_tokens(void **state) {
    (void)state;
    struct fixture f =
        load(&(struct design){.tokens = {FIRST_TOKENS, TOKEN("▁")}, .name = "My Phi-3 mini"});
    assert_string_equal(encode(&f, "</s> \n a<s> a", PARSE), "</s> a <s> ▁ a");
    unload(&f);
}

static void a_control_token_that_touches_a_users_text_stays_text(void **state) {
    (void)state;
    struct fixture f = load(&(struct design){.tokens = {FIRST_TOKENS, TOKEN("<t>", USER_DEFINED)}});
    assert_string_equal(encode(&f, "<s>{</s>}</s>", PARSE), "<s> < / s > </s>");
    assert_string_equal(encode(&f, "<{s>}<s{>}", PARSE), "< s > < s >");
    assert_string_equal(encode(&f, "{<t>}", PARSE), "<t>");
    unload(&f);
}

static void merges_cannot_spell_a_control_token_in_a_users_text(void **state) {
    (void)state;
    const char *merges[] = {NULL, "# #"};
    for (size_t i = 0; i < COUNT_OF(merges); i++) {
        struct fixture f = load(
            &(struct design){.tokens = {FIRST_TOKENS, TOKEN("##", CONTROL)}, .merge = merges[i]});
        assert_string_equal(encode(&f, "##{##}", PARSE), "## # #");
        unload(&f);
    }
}

static void generation_ends_at_the_tokens_named_by_key_or_known_by_text(void **state) {
    (void)state;
    struct fixture f = load(
        &(struct design){.tokens = {TOKEN("<stop>", CONTROL), TOKEN("<turn>", USER_DEFINED),
                                    TOKEN("<|im_end|>"), TOKEN("<|im_start|>", CONTROL),
                                    TOKEN("<|fim_pad|>"), TOKEN("<|file_sep|>"), TOKEN("<sep>")},
                         .numbers = {{"tokenizer.ggml.eos_token_id", 0},
                                     {"tokenizer.ggml.eot_token_id", 1},
                                     {"tokenizer.ggml.fim_sep_token_id", 6}}});
    assert_string_equal(end_tokens(&f), "<|im_end|> <stop> <turn> <|fim_pad|> <sep>");
    assert_string_equal(encode(&f, "<|im_end|>", PARSE), "<|im_end|>");
    assert_string_equal(decode(&f, 2, false), "");
    assert_string_equal(encode(&f, "<turn>{<turn>}", PARSE), "<turn> < t u r n >");
    unload(&f);
}

static void the_end_of_a_message_within_a_turn_is_shown_and_does_not_stop(void **state) {
    (void)state;
    struct fixture f = load(
        &(struct design){.tokens = {TOKEN("<|end|>", CONTROL), TOKEN("<|call|>", CONTROL),
                                    TOKEN("<|return|>", CONTROL), TOKEN("<|start|>", CONTROL)}});
    assert_string_equal(end_tokens(&f), "<|return|> <|call|>");
    assert_string_equal(decode(&f, 0, false), "<|end|>");
    assert_string_equal(encode(&f, "<|start|><|end|>", 0), "<|start|> <|end|>");
    assert_string_equal(encode(&f, "{<|end|>}", PARSE), "< | e n d | >");
    unload(&f);
}

static void a_bpe_file_that_names_no_eos_has_none(void **state) {
    (void)state;
    struct fixture f = load(&(struct design){.tokens = {TOKEN("</s>")}, .merge = "a b"});
    assert_string_equal(end_tokens(&f), "");
    assert_string_equal(decode(&f, 0, false), "</s>");
    unload(&f);
}

static void a_token_decodes_by_its_type(void **state) {
    (void)state;
    struct fixture f =
        load(&(struct design){.tokens = {FIRST_TOKENS, TOKEN("▁a▁"), TOKEN("▁b", USER_DEFINED),
                                         TOKEN("[PAD1]", UNUSED), TOKEN("<0xE4>", BYTE)}});
    const char *texts[][2] = {{"", "<unk>"}, {"", "<s>"}, {"", "</s>"},    {" a ", " a "},
                              {"▁b", "▁b"},  {"", ""},    {"\xE4", "\xE4"}};
    for (int32_t id = 0; id < (int32_t)COUNT_OF(texts); id++) {
        assert_string_equal(decode(&f, id, false), texts[id][0]);
        assert_string_equal(decode(&f, id, true), texts[id][1]);
    }
    assert_string_equal(decode(&f, TOKEN_NONE, true), "");
    assert_string_equal(decode(&f, (int32_t)tokenizer_size(f.tokenizer), true), "");
    unload(&f);
}

static void bpe_decodes_its_alphabet_to_bytes_and_leaves_other_letters(void **state) {
    (void)state;
    struct fixture f = load(&(struct design){
        .tokens = {TOKEN("ĠÃ©ĊŃġ"), TOKEN("Ġ", USER_DEFINED), TOKEN("中\xFF")}, .merge = "a b"});
    assert_string_equal(decode(&f, 0, false), " é\n\xAD\x7F");
    assert_string_equal(decode(&f, 1, false), "Ġ");
    assert_string_equal(decode(&f, 2, false), "中\xFF");
    unload(&f);
}

static void a_character_spread_over_tokens_is_complete_only_with_the_last(void **state) {
    (void)state;
    struct fixture f = load(&(struct design){
        .tokens = {TOKEN("aðŁ"), TOKEN("¦"), TOKEN("ĻÃ"), TOKEN("©"), TOKEN("ä"), TOKEN("b")},
        .merge = "a b"});
    const char *complete[] = {"a", "a", "a🦙", "a🦙é", "a🦙é", "a🦙é\uFFFDb"};
    struct buffer bytes = {0};
    for (int32_t id = 0; id < (int32_t)COUNT_OF(complete); id++) {
        tokenizer_decode(f.tokenizer, id, false, &bytes);
        buffer_truncate(&f.text, 0);
        utf8_append_valid(&f.text, bytes.data, utf8_complete_size(bytes.data, bytes.size));
        assert_string_equal(buffer_text(&f.text), complete[id]);
    }
    buffer_free(&bytes);
    unload(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sentencepiece_merges_the_best_score_first_and_the_leftmost_of_equals),
        cmocka_unit_test(a_space_goes_before_the_text_and_after_each_special_token),
        cmocka_unit_test(longer_special_tokens_are_cut_out_first_wherever_they_are),
        cmocka_unit_test(phi3_drops_whitespace_after_most_special_tokens),
        cmocka_unit_test(a_control_token_that_touches_a_users_text_stays_text),
        cmocka_unit_test(merges_cannot_spell_a_control_token_in_a_users_text),
        cmocka_unit_test(generation_ends_at_the_tokens_named_by_key_or_known_by_text),
        cmocka_unit_test(the_end_of_a_message_within_a_turn_is_shown_and_does_not_stop),
        cmocka_unit_test(a_bpe_file_that_names_no_eos_has_none),
        cmocka_unit_test(a_token_decodes_by_its_type),
        cmocka_unit_test(bpe_decodes_its_alphabet_to_bytes_and_leaves_other_letters),
        cmocka_unit_test(a_character_spread_over_tokens_is_complete_only_with_the_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
