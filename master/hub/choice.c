#include "master/hub/choice.h"

#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#include "engine/gguf/split.h"
#include "kernels/numbers.h"
#include "master/hub/companion.h"

enum { MAX_LISTED_BYTES = 1500 };

const char *const choice_preferred_quants[] = {
    "Q4_K_M", "Q4_K_S", "Q5_K_M", "Q5_K_S", "Q4_0", "Q4_1", "Q5_0", "Q5_1",
    "Q6_K",   "Q8_0",   "MXFP4",  "F16",    "FP16", "BF16", "F32",  NULL,
};

/* The GGUF files that may be chosen. */
struct field {
    const struct listing *listing;
    const char *asked;
    enum likeness worst;
};

/* As a whole word, so that F16 is not found in BF16, nor Q4_0 in Q4_0_4_4. */
static bool has_word(const char *path, const char *word) {
    const size_t size = strlen(word);
    for (const char *at = path; *at; at++)
        if ((at == path || strchr("/-._ ", at[-1])) && strncasecmp(at, word, size) == 0 &&
            strchr("/-. ", at[size]))
            return true;
    return false;
}

/* llama-quantize's name for the type is the longer one, and publishers use both. */
static bool has_type(const char *path, const char *quant) {
    if (strcasecmp(quant, "MXFP4") == 0 || strcasecmp(quant, "MXFP4_MOE") == 0)
        return has_word(path, "MXFP4") || has_word(path, "MXFP4_MOE");
    return !*quant || has_word(path, quant);
}

/* Whatever is not the start of a GGUF file counts as a companion. */
static enum likeness judge(const struct remote_file *file, const char *asked) {
    struct split_name split;
    return fnmatch("*.[gG][gG][uU][fF]", file->name, 0) == 0 &&
                   (!split_parse_name(file->name, &split) || split.index == 0)
               ? companion_judge_path(file->path, asked)
               : LIKE_COMPANION;
}

/* A draft's name is passed over only where there is a likelier model, since one may well be called
 * "Eagle". A name that might be either, as with "imatrix", only loses a tie within its type. */
static struct field make_field(const struct listing *listing, const char *asked) {
    struct field field = {.listing = listing, .asked = asked, .worst = LIKE_DRAFT};
    size_t count;
    const struct remote_file *files = listing_files(listing, &count);
    for (size_t i = 0; i < count; i++) {
        const bool is_weights = fnmatch("model*.safetensors", files[i].path, FNM_PATHNAME) == 0;
        if (is_weights || judge(&files[i], asked) <= LIKE_EITHER)
            field.worst = LIKE_EITHER;
    }
    return field;
}

/* Of several, the shortest path is the plain one: whole, and without a variant's mark. */
static bool is_plainer(const struct remote_file *a, const struct remote_file *b,
                       const char *asked) {
    if (judge(a, asked) != judge(b, asked))
        return judge(a, asked) < judge(b, asked);
    return strlen(a->path) < strlen(b->path);
}

/* `n_found` counts those that are as likely a model as the best. */
static const struct remote_file *find_gguf(const struct field *field, const char *quant,
                                           size_t *n_found) {
    size_t count;
    const struct remote_file *files = listing_files(field->listing, &count), *best = NULL;
    enum likeness worst = field->worst;
    *n_found = 0;
    for (size_t i = 0; i < count; i++) {
        const enum likeness likeness = judge(&files[i], field->asked);
        if (!has_type(files[i].path, quant) || likeness > worst)
            continue;
        *n_found = likeness < worst ? 1 : *n_found + 1;
        worst = likeness;
        if (!best || is_plainer(&files[i], best, field->asked))
            best = &files[i];
    }
    return best;
}

static const struct remote_file *choose_gguf(struct choice *choice, const struct field *field) {
    size_t n_found;
    if (*choice->quant)
        return find_gguf(field, choice->quant, &n_found);
    for (const char *const *quant = choice_preferred_quants; *quant; quant++) {
        const struct remote_file *file = find_gguf(field, *quant, &n_found);
        if (file) {
            choice->quant = *quant;
            return file;
        }
    }
    const struct remote_file *only = find_gguf(field, "", &n_found);
    return n_found == 1 ? only : NULL;
}

/* For a mix that no file is named after: the file of its full name, or else one to quantise. */
static const struct remote_file *choose_for_mix(struct choice *choice, const struct field *field) {
    static const char *const unquantised[] = {"F16", "FP16", "BF16", "F32"};
    const struct mix *mix = mix_find(choice->quant);
    if (!mix || !format_is_quantised(format_get(mix->usual)))
        return NULL;
    size_t n_found;
    choice->quant = mix->name;
    const struct remote_file *file = find_gguf(field, mix->name, &n_found);
    for (size_t i = 0; !file && i < COUNT_OF(unquantised); i++) {
        file = find_gguf(field, unquantised[i], &n_found);
        choice->mix = file ? mix : NULL;
    }
    return file;
}

static bool add_parts(struct choice *choice, const struct listing *listing,
                      const struct remote_file *first, struct error *err) {
    struct split_name split;
    if (!split_parse_name(first->path, &split))
        split.n_parts = 1;
    buffer_append(&choice->files, first, sizeof *first);
    struct buffer path = {0};
    bool ok = true;
    for (size_t index = 1; ok && index < split.n_parts; index++) {
        buffer_truncate(&path, 0);
        split_append_name(&path, first->path, &split, index);
        const struct remote_file *part = listing_find(listing, buffer_text(&path));
        if (part)
            buffer_append(&choice->files, part, sizeof *part);
        else
            ok = fail(err, "the repository lacks %s, a part of this split model",
                      buffer_text(&path));
    }
    buffer_free(&path);
    return ok;
}

/* A repository may hold its weights twice, in transformers' layout and in the publisher's own. */
static bool add_safetensors(struct choice *choice, const struct listing *listing) {
    static const char *const patterns[] = {"model.safetensors", "model*-of-*.safetensors",
                                           "*.safetensors"};
    size_t count, n_weights = 0;
    const struct remote_file *files = listing_files(listing, &count);
    for (size_t i = 0; i < count; i++)
        if (convert_reads_file(files[i].path)) {
            struct remote_file in_place = files[i];
            in_place.name = in_place.path; /* conversion looks in subfolders too */
            buffer_append(&choice->files, &in_place, sizeof in_place);
            choice->n_settings++;
        }
    for (size_t pattern = 0; !n_weights && pattern < COUNT_OF(patterns); pattern++)
        for (size_t i = 0; i < count; i++)
            if (fnmatch(patterns[pattern], files[i].path, FNM_PATHNAME) == 0) {
                buffer_append(&choice->files, &files[i], sizeof *files);
                n_weights++;
            }
    return n_weights > 0;
}

static bool refuse_among_ggufs(const struct listing *listing, const char *quant,
                               struct error *err) {
    if (*quant)
        error_set(err, "no GGUF file there is of the type %s. After the colon, put", quant);
    else
        error_set(err, "no GGUF file there is of a usual type. Add a colon and");
    error_set(err, "%s the type or the name of one of these:", err->message);
    size_t count;
    const struct remote_file *files = listing_files(listing, &count);
    for (size_t i = 0; i < count; i++) {
        if (judge(&files[i], "") == LIKE_COMPANION)
            continue;
        if (strlen(err->message) > MAX_LISTED_BYTES)
            return fail(err, "%s\n  and more", err->message);
        error_set(err, "%s\n  %s", err->message, files[i].name);
    }
    return false;
}

static bool choose_conversion(struct choice *choice, const struct field *field, struct error *err) {
    const struct listing *listing = field->listing;
    const char *asked = choice->quant;
    if (!*asked)
        choice->quant = "F16";
    const bool has_weights = add_safetensors(choice, listing);
    choice->type = CONVERT_F16;
    const bool is_direct = convert_find_type(choice->quant, &choice->type);
    choice->mix = is_direct ? NULL : mix_find(choice->quant);
    const bool is_makeable = is_direct || choice->mix;
    size_t n_ggufs;
    if (find_gguf(field, "", &n_ggufs) && !(has_weights && is_makeable))
        return refuse_among_ggufs(listing, asked, err);
    if (!has_weights)
        return fail(err,
                    "the repository has no GGUF or safetensors files of a model; look for a GGUF "
                    "version of the model");
    if (!is_makeable)
        return fail(err,
                    "the repository has only safetensors, which cannot be made into %s. Ask for "
                    "%s, or look for a GGUF version",
                    asked, MIX_NAMES);
    return (listing_find(listing, "config.json") &&
            (listing_find(listing, "tokenizer.json") || listing_find(listing, "tokenizer.model") ||
             listing_find(listing, "tiktoken.model"))) ||
           fail(err,
                "its safetensors cannot be converted without config.json and tokenizer.json or "
                "tokenizer.model; look for a GGUF version of the model");
}

bool choice_make(struct choice *choice, const struct listing *listing, const char *quant,
                 struct error *err) {
    buffer_free(&choice->files);
    *choice = (struct choice){.quant = quant};
    const struct field field = make_field(listing, quant);
    const struct remote_file *gguf = choose_gguf(choice, &field);
    if (!gguf)
        gguf = choose_for_mix(choice, &field);
    return (gguf ? add_parts(choice, listing, gguf, err)
                 : choose_conversion(choice, &field, err)) &&
           (!choice->files.failed || fail_no_memory(err));
}

/* Of those that are named equally well, the smallest makes the cheapest guesses. */
bool choice_make_nextn(struct choice *choice, const struct listing *listing, const char *quant,
                       const char *model_path, struct error *err) {
    buffer_free(&choice->files);
    *choice = (struct choice){.quant = quant};
    size_t count, best_rank = 0;
    const struct remote_file *files = listing_files(listing, &count), *best = NULL;
    for (const struct remote_file *file = files; file < files + count; file++) {
        const size_t rank =
            has_type(file->path, quant) ? companion_rank_nextn(file->path, model_path) : 0;
        if (rank > best_rank || (best && rank == best_rank && file->bytes < best->bytes)) {
            best = file;
            best_rank = rank;
        }
    }
    if (!best)
        return fail(err, "the repository has no mtp- file%s%s", *quant ? " of the type " : "",
                    quant);
    return add_parts(choice, listing, best, err) && (!choice->files.failed || fail_no_memory(err));
}
