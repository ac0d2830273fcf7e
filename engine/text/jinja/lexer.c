#include "engine/text/jinja/lexer.h"

#include "engine/text/jinja/literal.h"
#include "engine/text/jinja/unicode.h"

struct lexer {
    struct runtime *rt;
    struct string source;
    size_t at;
    struct vector lexemes;
};

static void advance_to(struct lexer *lexer, size_t end) {
    for (; lexer->at < end; lexer->at++)
        lexer->rt->line += string_at(lexer->source, lexer->at) == '\n';
}

static struct lexeme *emit(struct lexer *lexer, enum lexeme_kind kind, size_t end) {
    struct lexeme *lexeme = vector_extend(lexer->rt, &lexer->lexemes, 1, sizeof *lexeme);
    *lexeme = (struct lexeme){.kind = kind,
                              .line = lexer->rt->line,
                              .spelling = string_slice(lexer->source, lexer->at, end)};
    advance_to(lexer, end);
    return lexeme;
}

/* Where the next "{{", "{%" or "{#" starts, or the end of the source. */
static size_t find_opening(struct string source, size_t at) {
    while (at < source.size &&
           !(string_at(source, at) == '{' && is_one_of(string_at(source, at + 1), "{%#")))
        at++;
    return at;
}

static size_t skip_opening(struct string source, size_t at) {
    return at + 2 + is_one_of(string_at(source, at + 2), "-+");
}

/* If `closing` stands at `at`, perhaps with a sign: where the text after it starts. Else 0. */
static size_t match_closing(struct string source, size_t at, const char *closing) {
    const bool is_tag = closing[0] != '}';
    const uint32_t first = string_at(source, at);
    if (first == '-' && string_has_text_at(source, at + 1, closing))
        return string_skip(source, at + 3, unicode_is_space);
    if (first == '+' && is_tag && string_has_text_at(source, at + 1, closing))
        return at + 3;
    if (string_has_text_at(source, at, closing))
        return at + 2 + (is_tag && string_at(source, at + 2) == '\n');
    return 0;
}

/* If a tag that holds only `word` opens at `at`: where its closing stands. Else 0. */
static size_t match_bare_tag(struct string source, size_t at, const char *word, size_t size) {
    if (!string_has_text_at(source, at, "{%"))
        return 0;
    at = string_skip(source, skip_opening(source, at), unicode_is_space);
    if (!string_has_text_at(source, at, word))
        return 0;
    at = string_skip(source, at + size, unicode_is_space);
    return match_closing(source, at, "%}") ? at : 0;
}

/* Emits the text before the opening at `opening`, less the white space that this removes. */
static void emit_text(struct lexer *lexer, size_t opening) {
    const struct string source = lexer->source;
    const uint32_t sign = string_at(source, opening + 2);
    size_t end = opening;
    if (sign == '-') {
        while (end > lexer->at && unicode_is_space(string_at(source, end - 1)))
            end--;
    } else if (sign != '+' && is_one_of(string_at(source, opening + 1), "%#")) {
        while (end > lexer->at && string_at(source, end - 1) != '\n' &&
               unicode_is_space(string_at(source, end - 1)))
            end--;
        if (end > 0 && string_at(source, end - 1) != '\n')
            end = opening;
    }
    if (end > lexer->at)
        emit(lexer, LEXEME_TEXT, end);
    advance_to(lexer, opening);
}

static void lex_comment(struct lexer *lexer) {
    for (size_t at = skip_opening(lexer->source, lexer->at); at < lexer->source.size; at++) {
        const size_t end = match_closing(lexer->source, at, "#}");
        if (end) {
            advance_to(lexer, end);
            return;
        }
    }
    runtime_raise(lexer->rt, "the comment has no closing '#}'");
}

static void lex_raw(struct lexer *lexer, size_t closing) {
    const struct string source = lexer->source;
    /* Unlike other tags, this one leaves the line end after it. */
    if (string_at(source, closing) == '+')
        runtime_raise(lexer->rt, "'raw' cannot end with '+%%}'");
    const size_t start =
        string_at(source, closing) == '%' ? closing + 2 : match_closing(source, closing, "%}");
    for (size_t at = start; at < source.size; at++) {
        const size_t last_closing = match_bare_tag(source, at, "endraw", 6);
        if (last_closing) {
            advance_to(lexer, start);
            emit_text(lexer, at);
            advance_to(lexer, match_closing(source, last_closing, "%}"));
            return;
        }
    }
    runtime_raise(lexer->rt, "'raw' has no 'endraw'");
}

static size_t symbol_size(struct string source, size_t at) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (string_has_text_at(source, at, pairs[i]))
            return 2;
    return is_one_of(string_at(source, at), "+-*/%~()[]{}<>=.,:|");
}

static void lex_word(struct lexer *lexer) {
    const struct string source = lexer->source;
    const uint32_t first = string_at(source, lexer->at);
    size_t end = lexer->at;
    if (first >= '0' && first <= '9') {
        const struct value number = literal_read_number(lexer->rt, source, &end);
        emit(lexer, LEXEME_NUMBER, end)->value = number;
    } else if (is_one_of(first, "'\"")) {
        const struct value string = literal_read_string(lexer->rt, source, &end);
        emit(lexer, LEXEME_STRING, end)->value = string;
    } else if (unicode_is_word(first)) {
        emit(lexer, LEXEME_NAME, string_skip(source, end, unicode_is_word));
    } else if (symbol_size(source, end)) {
        emit(lexer, LEXEME_SYMBOL, end + symbol_size(source, end));
    } else {
        runtime_raise(lexer->rt, "unexpected character '%s'",
                      string_show(lexer->rt, string_slice(source, end, end + 1)));
    }
}

static void lex_code(struct lexer *lexer, bool is_tag) {
    const struct string source = lexer->source;
    const char *closing = is_tag ? "%}" : "}}";
    const unsigned first_line = lexer->rt->line;
    emit(lexer, is_tag ? LEXEME_TAG_START : LEXEME_PRINT_START, skip_opening(source, lexer->at));
    for (long n_braces = 0;; lex_word(lexer)) {
        advance_to(lexer, string_skip(source, lexer->at, unicode_is_space));
        if (lexer->at == source.size) {
            lexer->rt->line = first_line;
            runtime_raise(lexer->rt, "the tag has no closing '%s'", closing);
        }
        const size_t end = n_braces > 0 ? 0 : match_closing(source, lexer->at, closing);
        if (end) {
            emit(lexer, is_tag ? LEXEME_TAG_END : LEXEME_PRINT_END, end)->spelling =
                string_from(lexer->rt, closing);
            return;
        }
        n_braces += (string_at(source, lexer->at) == '{') - (string_at(source, lexer->at) == '}');
    }
}

const struct lexeme *lex_template(struct runtime *rt, struct string source) {
    if (source.size && string_at(source, source.size - 1) == '\n')
        source.size--;
    struct lexer lexer = {.rt = rt, .source = source};
    rt->line = 1;
    for (;;) {
        emit_text(&lexer, find_opening(source, lexer.at));
        if (lexer.at == source.size)
            break;
        const size_t raw_closing = match_bare_tag(source, lexer.at, "raw", 3);
        if (raw_closing)
            lex_raw(&lexer, raw_closing);
        else if (string_at(source, lexer.at + 1) == '#')
            lex_comment(&lexer);
        else
            lex_code(&lexer, string_at(source, lexer.at + 1) == '%');
    }
    emit(&lexer, LEXEME_END, source.size);
    return lexer.lexemes.items;
}
