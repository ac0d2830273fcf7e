#include "master/server/http/text_routes.h"

#include "master/server/answer/shapes.h"
#include "master/server/request/fields.h"

/* A piece that is not whole characters is shown as its bytes. */
static json_t *shape_piece(const struct tokenizer *tokenizer, int32_t id) {
    struct buffer text = {0};
    tokenizer_decode(tokenizer, id, true, &text);
    json_t *piece = json_stringn(buffer_text(&text), text.size);
    piece = piece ? piece : shape_bytes(text.data, text.size);
    buffer_free(&text);
    return json_pack("{si so}", "id", (int)id, "piece", piece);
}

/* One at a time, since millions of tokens would take far more memory as Jansson's values. */
static void reply_with_tokens(struct call *call, const struct buffer *ids, bool with_pieces) {
    buffer_append_text(&call->content, "{\"tokens\":[");
    for (size_t i = 0; i < BUFFER_COUNT(ids, int32_t); i++) {
        const int32_t id = BUFFER_ITEMS(ids, int32_t)[i];
        buffer_append_text(&call->content, i ? "," : "");
        json_append_text(&call->content,
                         with_pieces ? shape_piece(call->served->tokenizer, id) : json_integer(id));
    }
    buffer_append_text(&call->content, "]}");
    call->status = HTTP_OK;
    call->content_type = JSON_TYPE;
}

void handle_tokenize(struct call *call) {
    const struct tokenizer *tokenizer = call->served->tokenizer;
    const json_t *content = field(call->body, "content");
    struct tokenizer_input input = {.text = json_string_value(content),
                                    .size = json_string_length(content),
                                    .parse_special = true};
    struct buffer ids = {0};
    struct error err;
    bool with_pieces = false;
    if (field_require(call->body, "content", JSON_STRING, &err) &&
        field_flag(call->body, "add_special", &input.add_special, &err) &&
        field_flag(call->body, "parse_special", &input.parse_special, &err) &&
        field_flag(call->body, "with_pieces", &with_pieces, &err) &&
        tokenizer_encode(tokenizer, &input, &ids, &err))
        reply_with_tokens(call, &ids, with_pieces);
    else
        call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
    buffer_free(&ids);
}

static bool detokenize(const struct served *served, json_t *body, struct buffer *text,
                       struct error *err) {
    const json_t *tokens = field(body, "tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const json_t *token = json_array_get(tokens, i);
        const json_int_t id = json_integer_value(token);
        if (!json_is_integer(token) || id < 0 || (size_t)id >= served->lexicon.count)
            return fail(err, "tokens[%zu] must be an id from 0 to %zu", i,
                        served->lexicon.count - 1);
        tokenizer_decode(served->tokenizer, (int32_t)id, true, text);
    }
    return field_require(body, "tokens", JSON_ARRAY, err);
}

static void reply_with_text(struct call *call, const char *key,
                            bool (*make)(const struct served *, json_t *, struct buffer *,
                                         struct error *)) {
    struct buffer text = {0};
    struct error err;
    if (!make(call->served, call->body, &text, &err))
        call_refuse(call, HTTP_BAD_REQUEST, "%s", err.message);
    else if (!text.failed)
        call_reply(call, HTTP_OK, json_pack("{so}", key, shape_text_from(&text, 0)));
    buffer_free(&text);
}

void handle_detokenize(struct call *call) {
    reply_with_text(call, "content", detokenize);
}

void handle_apply_template(struct call *call) {
    reply_with_text(call, "prompt", api_request_render_chat);
}
