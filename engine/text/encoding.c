#include "engine/text/encoding.h"

#include <stdlib.h>
#include <string.h>
#include <unicode/ucnv.h>

#include "kernels/numbers.h"

#define NAME_ITS_ENCODING "save it as UTF-8, or say what it is in with --encoding NAME"
#define NAME_ITS_BYTE_ORDER \
    "If it is UTF-16 without a byte-order mark, give --encoding NAME with UTF-16LE or UTF-16BE"

enum { PIVOT_UNITS = 4096, MARK_BYTES = 3 };

struct decoder {
    const char *encoding;
    bool has_mark, has_begun, is_after_return;
    bool is_verbatim;      /* only the encoding changes */
    UConverter *from, *to; /* NULL until the first bytes have come */
    UChar pivot[PIVOT_UNITS], *pivot_read, *pivot_write;
    size_t n_bytes, n_lines; /* so far */
    struct buffer decoded;
};

static UConverter *open_converter(const char *name, struct error *err) {
    UErrorCode status = U_ZERO_ERROR;
    UConverter *converter = *name ? ucnv_open(name, &status) : NULL;
    if (converter)
        ucnv_setToUCallBack(converter, UCNV_TO_U_CALLBACK_STOP, NULL, NULL, NULL, &status);
    else
        error_set(err,
                  "there is no encoding named \"%s\"; some are windows-1252, GBK, Big5, Shift_JIS, "
                  "EUC-KR and UTF-16LE",
                  name);
    return converter;
}

bool encoding_check_name(const char *name, struct error *err) {
    UConverter *converter = open_converter(name, err);
    ucnv_close(converter);
    return converter != NULL;
}

struct decoder *decoder_new(const char *encoding, struct error *err) {
    struct decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder) {
        (void)fail_no_memory(err);
        return NULL;
    }
    decoder->encoding = encoding ? encoding : "UTF-8";
    decoder->pivot_read = decoder->pivot_write = decoder->pivot;
    return decoder;
}

void decoder_free(struct decoder *decoder) {
    if (!decoder)
        return;
    ucnv_close(decoder->from);
    ucnv_close(decoder->to);
    buffer_free(&decoder->decoded);
    free(decoder);
}

/* A space or a line end in UTF-16 has a NUL, which is refused. A lone word of Greek, Cyrillic,
 * Hebrew or Arabic has none and is valid UTF-8, but every second byte is a control code. */
static bool check_not_a_wide_word(const char *bytes, size_t size, struct error *err) {
    for (size_t first = 0; first < 2 && size % 2 == 0; first++) {
        size_t at = first;
        while (at < size && (uint8_t)bytes[at] < ' ' && !strchr("\t\n\r", bytes[at]))
            at += 2;
        if (size > 0 && at >= size)
            return fail(err,
                        "byte 0x%02X at offset %zu and every second one after it are control "
                        "codes, not text. " NAME_ITS_BYTE_ORDER,
                        (uint8_t)bytes[first], first);
    }
    return true;
}

static bool start(struct decoder *decoder, const char *bytes, size_t size, struct error *err) {
    UErrorCode status = U_ZERO_ERROR;
    const char *mark = ucnv_detectUnicodeSignature(bytes, (int)min_size(size, 4), NULL, &status);
    /* ICU knows more marks, such as UTF-7's, with which an ordinary text may start. */
    decoder->has_mark =
        mark && (strcmp(mark, "UTF-8") == 0 || strstr(mark, "UTF-16") || strstr(mark, "UTF-32"));
    if (decoder->has_mark)
        decoder->encoding = mark;
    decoder->from = open_converter(decoder->encoding, err);
    decoder->to = decoder->from ? open_converter("UTF-8", err) : NULL;
    if (!decoder->to)
        return false;
    const UConverterType type = ucnv_getType(decoder->from);
    if (size > 0 && (type == UCNV_UTF16 || type == UCNV_UTF32))
        return fail(err, "it has no byte-order mark, so --encoding must give the order, as in %s",
                    type == UCNV_UTF16 ? "UTF-16LE or UTF-16BE" : "UTF-32LE or UTF-32BE");
    return type != UCNV_UTF8 || decoder->is_verbatim || check_not_a_wide_word(bytes, size, err);
}

/* Fills `decoded`, up to a bad byte if there is one. Moves `next` past what it has read. */
static UErrorCode convert(struct decoder *decoder, const char **next, const char *end,
                          bool is_last) {
    UErrorCode status;
    buffer_truncate(&decoder->decoded, 0);
    do {
        char chunk[1 << 14], *written = chunk;
        status = U_ZERO_ERROR;
        ucnv_convertEx(decoder->to, decoder->from, &written, chunk + sizeof chunk, next, end,
                       decoder->pivot, &decoder->pivot_read, &decoder->pivot_write,
                       decoder->pivot + PIVOT_UNITS, false, (UBool)is_last, &status);
        buffer_append(&decoder->decoded, chunk, (size_t)(written - chunk));
    } while (status == U_BUFFER_OVERFLOW_ERROR);
    return status;
}

/* Appends what was decoded, and counts its lines. False if it stops at a NUL. */
static bool append_lines(struct decoder *decoder, struct buffer *out) {
    const char *text = buffer_text(&decoder->decoded), *end = text + decoder->decoded.size;
    if (!decoder->has_begun && strncmp(text, "\uFEFF", MARK_BYTES) == 0)
        text += MARK_BYTES;
    decoder->has_begun |= decoder->decoded.size > 0;
    while (*text) {
        const size_t length = strcspn(text, "\r\n");
        const bool ends_line = length == 0 && !(*text == '\n' && decoder->is_after_return);
        buffer_append(out, ends_line ? "\n" : text, ends_line ? 1 : length);
        decoder->n_lines += ends_line;
        decoder->is_after_return = *text == '\r';
        text += max_size(length, 1);
    }
    return text == end;
}

static bool fail_at_nul(const struct decoder *decoder, const char *bytes, size_t size,
                        struct error *err) {
    const char *nul = memchr(bytes, 0, size);
    if (!nul || ucnv_getMinCharSize(decoder->from) > 1)
        return fail(err, "line %zu has a NUL, so it is not text in %s", decoder->n_lines + 1,
                    decoder->encoding);
    return fail(err,
                "byte 0x00 at offset %zu (line %zu) is a NUL byte, which text does not "
                "have. " NAME_ITS_BYTE_ORDER,
                decoder->n_bytes + (size_t)(nul - bytes), decoder->n_lines + 1);
}

/* The bad bytes are the last that were read. */
static bool fail_at_bad_byte(const struct decoder *decoder, UErrorCode cause, struct error *err) {
    char bad[32] = {0};
    int8_t n_bad = sizeof bad;
    ucnv_getInvalidChars(decoder->from, bad, &n_bad, &(UErrorCode){U_ZERO_ERROR});
    return fail(err, "byte 0x%02X at offset %zu (line %zu) is not valid %s%s; %s", (uint8_t)bad[0],
                decoder->n_bytes - (size_t)n_bad, decoder->n_lines + 1, decoder->encoding,
                cause == U_TRUNCATED_CHAR_FOUND ? ", or the text is cut off within a character"
                                                : "",
                decoder->has_mark ? "its byte-order mark overrides --encoding, so save it again"
                                  : NAME_ITS_ENCODING);
}

bool decoder_add(struct decoder *decoder, const char *bytes, size_t size, bool is_last,
                 struct buffer *out, struct error *err) {
    if (!decoder->from && !start(decoder, bytes, size, err))
        return false;
    const char *next = bytes;
    const UErrorCode status = convert(decoder, &next, bytes + size, is_last);
    const size_t kept = out->size;
    if (!append_lines(decoder, out))
        return fail_at_nul(decoder, bytes, size, err);
    if (decoder->is_verbatim) { /* its lines were only to be counted */
        buffer_truncate(out, kept);
        buffer_append(out, decoder->decoded.data, decoder->decoded.size);
    }
    decoder->n_bytes += (size_t)(next - bytes);
    if (U_FAILURE(status))
        return fail_at_bad_byte(decoder, status, err);
    return !(decoder->decoded.failed || out->failed) || fail_no_memory(err);
}

enum manner { AS_FILE, VERBATIM, VERBATIM_UNFINISHED };

static bool decode_as(const char *bytes, size_t size, const char *encoding, enum manner manner,
                      struct buffer *out, struct error *err) {
    const size_t kept = out->size;
    struct decoder *decoder = decoder_new(encoding, err);
    if (decoder)
        decoder->is_verbatim = manner != AS_FILE;
    const bool is_last = manner != VERBATIM_UNFINISHED;
    const bool ok = decoder && decoder_add(decoder, size ? bytes : "", size, is_last, out, err);
    decoder_free(decoder);
    if (!ok)
        buffer_truncate(out, kept);
    return ok;
}

bool encoding_decode(const char *bytes, size_t size, const char *encoding, struct buffer *out,
                     struct error *err) {
    return decode_as(bytes, size, NULL, AS_FILE, out, err) ||
           (encoding && decode_as(bytes, size, encoding, AS_FILE, out, err));
}

/* An argument has no NUL, so it is never in UTF-16 or UTF-32, whatever the files beside it are. */
static bool suits_arguments(const char *encoding) {
    UConverter *converter = encoding ? open_converter(encoding, &(struct error){""}) : NULL;
    const bool does = converter && ucnv_getMinCharSize(converter) == 1;
    ucnv_close(converter);
    return does;
}

bool encoding_decode_argument(const char *text, const char *encoding, bool may_be_cut,
                              struct buffer *out, struct error *err) {
    const size_t size = strlen(text), kept = out->size;
    if (decode_as(text, size, NULL, VERBATIM, out, err) ||
        (suits_arguments(encoding) && decode_as(text, size, encoding, VERBATIM, out, err)))
        return true;
    if (!may_be_cut || !decode_as(text, size, NULL, VERBATIM_UNFINISHED, out, &(struct error){""}))
        return false;
    buffer_truncate(out, kept);
    buffer_append(out, text, size);
    return !out->failed || fail_no_memory(err);
}
