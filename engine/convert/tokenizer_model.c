/* The protobuf is read by hand: a dozen fields need no copy of SentencePiece's schema, and a
 * downloaded file does not get to decide how much an unpacker allocates. */
#include "engine/convert/tokenizer_model.h"

#include <math.h>

#include "engine/convert/added_tokens.h"
#include "engine/gguf/reader.h"
#include "engine/text/utf8.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* The fields that matter, by message. A piece's types have GGUF's numbers. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TRAINER_KIND = 3, TRAINER_SPACE_IS_SUFFIX = 24, TRAINER_BYTE_FALLBACK = 35 };
enum { TRAINER_UNKNOWN_ID = 40, TRAINER_BOS_ID, TRAINER_EOS_ID, TRAINER_PADDING_ID };
enum {
    NORMALIZER_NAME = 1,
    NORMALIZER_MAP,
    NORMALIZER_PREFIX,
    NORMALIZER_SQUEEZES,
    NORMALIZER_MARKS_SPACES
};
enum { KIND_UNIGRAM = 1, KIND_BPE = 2 };

struct field {
    uint64_t number;
    uint64_t value;      /* of a number */
    struct reader bytes; /* of a string or a message */
};

static uint64_t read_varint(struct reader *reader) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint64_t byte = reader_unsigned(reader, 1);
        value |= (byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    reader->cut_short = true;
    return 0;
}

/* False at the message's end, and at damage, which sets `cut_short`. */
static bool next_field(struct reader *message, struct field *field) {
    if (message->cut_short || message->position == message->size)
        return false;
    const uint64_t tag = read_varint(message), wire_type = tag & 7;
    *field = (struct field){.number = tag >> 3};
    if (wire_type == WIRE_VARINT) {
        field->value = read_varint(message);
    } else if (wire_type == WIRE_FIXED32 || wire_type == WIRE_FIXED64) {
        field->value = reader_unsigned(message, wire_type == WIRE_FIXED32 ? 4 : 8);
    } else if (wire_type == WIRE_BYTES) {
        field->bytes.size = read_varint(message);
        field->bytes.data = reader_items(message, field->bytes.size, 1);
    } else {
        message->cut_short = true;
    }
    return !message->cut_short;
}

static bool is_whole(struct reader message) {
    for (struct field field; next_field(&message, &field);)
        ;
    return !message.cut_short;
}

/* The last field of this number, as the format has it, or one with the value `otherwise`. */
static struct field find_field(struct reader message, uint64_t number, uint64_t otherwise) {
    struct field found = {.value = otherwise};
    for (struct field field; next_field(&message, &field);)
        if (field.number == number)
            found = field;
    return found;
}

static bool fail_damaged(struct error *err) {
    return fail(err, "it is damaged, or is not a SentencePiece model. Download it again, or add "
                     "the model's tokenizer.json");
}

static bool read_piece(struct reader piece, size_t id, struct buffer *text, struct tokens *tokens,
                       struct error *err) {
    const struct reader bytes = find_field(piece, PIECE_TEXT, 0).bytes;
    const uint64_t type = find_field(piece, PIECE_TYPE, TOKEN_NORMAL).value;
    const uint32_t score_bits = (uint32_t)find_field(piece, PIECE_SCORE, 0).value;
    float score;
    memcpy(&score, &score_bits, sizeof score);
    if (!is_whole(piece) || type < TOKEN_NORMAL || type > TOKEN_BYTE || isnan(score))
        return fail_damaged(err);
    buffer_truncate(text, 0);
    utf8_append_valid(text, (const char *)bytes.data, bytes.size);
    if (text->failed)
        return fail_no_memory(err);
    if (text->size != bytes.size)
        return fail_damaged(err);
    if (type == TOKEN_USER_DEFINED)
        added_tokens_unmark_spaces(text);
    if (!tokens_set(tokens, id, (struct gguf_string){buffer_text(text), text->size},
                    (enum token_type)type, err))
        return false;
    tokens_set_score(tokens, id, score);
    return true;
}

static bool read_pieces(struct reader model, struct tokens *tokens, struct error *err) {
    struct buffer text = {0};
    size_t count = 0;
    bool ok = true;
    for (struct field field; ok && next_field(&model, &field);)
        if (field.number == MODEL_PIECE)
            ok = read_piece(field.bytes, count++, &text, tokens, err);
    buffer_free(&text);
    return ok && (count > 0 || fail_damaged(err));
}

static bool check_kind(struct reader trainer, struct reader normalizer, struct error *err) {
    const uint64_t kind = find_field(trainer, TRAINER_KIND, KIND_UNIGRAM).value;
    if (kind != KIND_BPE)
        return fail(err, "its model is %s, and only BPE can be converted",
                    kind == KIND_UNIGRAM ? "Unigram" : "of words or characters");
    if (!find_field(trainer, TRAINER_BYTE_FALLBACK, false).value)
        return fail(err, "it was trained without byte_fallback, which GGUF's tokenizer relies on");
    return (!find_field(trainer, TRAINER_SPACE_IS_SUFFIX, false).value &&
            find_field(normalizer, NORMALIZER_MARKS_SPACES, true).value) ||
           fail(err, "GGUF has no equivalent of treat_whitespace_as_suffix, or of turning "
                     "escape_whitespaces off");
}

/* Of SentencePiece's tables of characters, one is plain NFKC. */
static bool read_normal_form(struct reader normalizer, const char **form, struct error *err) {
    const struct reader bytes = find_field(normalizer, NORMALIZER_NAME, 0).bytes;
    const struct gguf_string name = {.data = (const char *)bytes.data, .size = bytes.size};
    *form = find_field(normalizer, NORMALIZER_MAP, 0).bytes.size ? "NFKC" : NULL;
    if (*form && !gguf_string_is(name, "nfkc"))
        return fail(err, "GGUF has no equivalent of its normalizer \"%s\"", gguf_quote(name).text);
    return !find_field(normalizer, NORMALIZER_SQUEEZES, true).value ||
           fail(err, "GGUF has no equivalent of its setting remove_extra_whitespaces");
}

bool tokenizer_model_read(struct mapping file, struct scheme *scheme, struct tokens *tokens,
                          struct error *err) {
    const struct reader model = {.data = file.data, .size = file.size};
    const struct reader trainer = find_field(model, MODEL_TRAINER, 0).bytes;
    const struct reader normalizer = find_field(model, MODEL_NORMALIZER, 0).bytes;
    /* The two come last, so a file that is cut between fields lacks them. */
    if (!trainer.data || !normalizer.data || !is_whole(model) || !is_whole(trainer) ||
        !is_whole(normalizer))
        return fail_damaged(err);
    if (!check_kind(trainer, normalizer, err) || !read_pieces(model, tokens, err))
        return false;
    /* An id of -1, for none, is stored as the largest number. */
    *scheme = (struct scheme){
        .kind = SCHEME_SENTENCEPIECE,
        .pre_tokenizer = "default",
        .adds_space_prefix = find_field(normalizer, NORMALIZER_PREFIX, true).value,
        .adds_bos = true,
        .ids = {[SPECIAL_BOS] = find_field(trainer, TRAINER_BOS_ID, 1).value,
                [SPECIAL_EOS] = find_field(trainer, TRAINER_EOS_ID, 2).value,
                [SPECIAL_UNKNOWN] = find_field(trainer, TRAINER_UNKNOWN_ID, 0).value,
                [SPECIAL_PADDING] = find_field(trainer, TRAINER_PADDING_ID, NO_TOKEN).value},
    };
    return read_normal_form(normalizer, &scheme->normal_form, err);
}
