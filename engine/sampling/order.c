/* llama.cpp lets the user list the samplers. Ours run in its default order, so a list can only
 * leave some out, or move those that are off. */
#include <string.h>

#include "engine/sampling/sampler.h"
#include "kernels/numbers.h"

static const struct {
    char letter;
    const char *names; /* each between blanks */
} samplers[] = {
    {.letter = 'e', .names = " penalties "},
    {.letter = 'd', .names = " dry "},
    {.letter = 's', .names = " top_n_sigma top-n-sigma "},
    {.letter = 'k', .names = " top_k top-k "},
    {.letter = 'y', .names = " typ_p typ-p typ typical typical-p typical_p "},
    {.letter = 'p', .names = " top_p top-p nucleus "},
    {.letter = 'm', .names = " min_p min-p "},
    {.letter = 'x', .names = " xtc "},
    {.letter = 't', .names = " temperature temp "},
};

#define DEFAULT_NAMES "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature"

static char letter_of(const char *name, size_t size) {
    for (size_t i = 0; i < COUNT_OF(samplers); i++)
        for (const char *at = samplers[i].names + 1; *at; at += strcspn(at, " ") + 1)
            if (strcspn(at, " ") == size && memcmp(at, name, size) == 0)
                return samplers[i].letter;
    return '\0';
}

bool sampler_order_letters(struct sampler_settings *settings, const char *letters,
                           struct error *err) {
    const size_t count = strspn(letters, SAMPLER_ORDER);
    if (letters[count])
        return fail(err, "the letters of the supported samplers are " SAMPLER_ORDER);
    if (count >= sizeof settings->order)
        return fail(err, "it lists more than %zu samplers", sizeof settings->order - 1);
    memcpy(settings->order, letters, count + 1);
    return true;
}

bool sampler_order_names(struct sampler_settings *settings, const char *names, struct error *err) {
    char letters[sizeof settings->order + 1] = "";
    for (size_t count = 0; count < sizeof settings->order && *(names += strspn(names, "; "));) {
        const size_t size = strcspn(names, "; ");
        letters[count] = letter_of(names, size);
        if (!letters[count++])
            return fail(err, "the sampler \"%.*s\" is not supported; these are: " DEFAULT_NAMES,
                        (int)min_size(size, 64), names);
        names += size;
    }
    return sampler_order_letters(settings, letters, err);
}

bool sampler_is_on(const struct sampler_settings *s, char letter) {
    const bool has_effect[] = {
        s->repeat_last_n != 0 &&
            (s->repeat_penalty != 1 || s->presence_penalty != 0 || s->frequency_penalty != 0),
        s->dry.multiplier != 0 && s->dry.last_n != 0,
        s->top_n_sigma > 0,
        s->top_k > 0,
        s->typical_p<1, s->top_p<1, s->min_p> 0, s->xtc_probability> 0 && s->xtc_threshold <= 0.5F,
        s->temperature != 1 || s->dynatemp_range > 0,
    };
    _Static_assert(COUNT_OF(has_effect) == COUNT_OF(samplers), "one for each sampler");
    return strchr(s->order, letter) && has_effect[strcspn(SAMPLER_ORDER, (char[]){letter, '\0'})];
}

bool sampler_check_order(const struct sampler_settings *settings, struct error *err) {
    const char *rest = SAMPLER_ORDER;
    for (const char *letter = settings->order; *letter; letter++) {
        if (strchr(SAMPLER_ORDER, *letter) && !sampler_is_on(settings, *letter))
            continue;
        rest = strchr(rest, *letter);
        if (!rest)
            return fail(err, "another order of samplers is not supported; list those that are on "
                             "once each, in the order " DEFAULT_NAMES);
        rest++;
    }
    return true;
}
