#include "tests/fuzz/serving.h"

#include "engine/arch/load.h"
#include "tests/random.h"

enum { MAX_VOCAB = 512, MAX_PICKS = 48 };

const struct served *served_data_file(void) {
    static struct served served;
    struct error err;
    if (served.model)
        return &served;
    const struct gguf *file = open_data_file("model.gguf");
    served = (struct served){.sampling = sampler_defaults(),
                             .max_tokens = SIZE_MAX,
                             .pooling = POOLING_LAST,
                             .splits_thinking = true};
    require((served.model = model_new(file, &err)) &&
                (served.tokenizer = tokenizer_new(file, &err)) &&
                (served.template = chat_template_new(file, served.tokenizer, NULL, 0, &err)) &&
                served_complete(&served, &err),
            &err);
    REQUIRE(served.lexicon.count <= MAX_VOCAB);
    return &served;
}

bool sample_some(const struct sampler_settings *settings, const struct grammar *grammar,
                 struct input input, struct buffer *text) {
    const struct lexicon *lexicon = &served_data_file()->lexicon;
    struct error err;
    struct sampler_settings own = *settings;
    own.seed = 1;
    if (grammar)
        require((own.constraint = constraint_new(grammar, lexicon, &err)), &err);
    struct sampler *sampler = sampler_new(&own, lexicon->count, &err);
    int32_t tokens[MAX_PICKS] = {0};
    bool has_ended = false;
    uint64_t seed = input.size;
    for (size_t n = 0; sampler && n < (grammar ? MAX_PICKS : 2) && !has_ended; n++) {
        float logits[MAX_VOCAB] = {0};
        logits[3 + (uint8_t) "\"]},"[random_below(&seed, 4)]] = 9; /* bytes start at id 3 */
        logits[3 + take_number(&input, 1)] = 9;
        for (int i = 0; i < 16; i++)
            logits[random_below(&seed, lexicon->count)] += 1;
        sampler_prepare(sampler, tokens, n);
        tokens[n] = sampler_pick(sampler, logits);
        if (tokens[n] == PICK_NONE) { /* with every byte at hand, a grammar has no dead end */
            REQUIRE(own.n_biases || own.n_banned_ids || !constraint_check(own.constraint, &err));
            break;
        }
        has_ended = lexicon_is_end(lexicon, tokens[n]);
        buffer_append(text, lexicon_piece(lexicon, tokens[n])->text,
                      lexicon_piece(lexicon, tokens[n])->size);
    }
    sampler_free(sampler);
    constraint_free(own.constraint);
    return has_ended;
}
