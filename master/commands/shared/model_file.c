#include "master/commands/shared/model_file.h"

#include <stdlib.h>

#include "engine/arch/load.h"
#include "master/hub/hub.h"
#include "master/terminal/input.h"
#include "master/terminal/job_view.h"
#include "master/terminal/terminal.h"

static char *pull(const char *repository, bool is_nextn, const volatile sig_atomic_t *interrupted,
                  struct error *err) {
    struct job_view view;
    job_view_start(&view);
    if (interrupted)
        view.observer.interrupted = interrupted;
    char *path = is_nextn ? hub_pull_nextn(repository, &view.observer, err)
                          : hub_pull(repository, HUB_PREFER_CACHE, &view.observer, err);
    job_view_end(&view);
    return path;
}

char *model_file_pull(const char *repository, struct error *err) {
    return pull(repository, false, NULL, err);
}

static bool preview(struct model_file *file, const char *repository, bool is_nextn,
                    struct error *err) {
    struct job_view view;
    struct hub_preview found;
    job_view_start(&view);
    const bool ok = hub_preview(&found, repository, is_nextn, &view.observer, err);
    job_view_end(&view);
    file->gguf = found.file;
    file->nextn = found.nextn;
    return ok;
}

bool model_file_open_gguf(struct model_file *file, const char *path, const char *repository,
                          bool is_nextn, struct error *err) {
    if (!path && file->is_preview)
        return preview(file, repository, is_nextn, err);
    char *pulled = path ? NULL : pull(repository, is_nextn, file->interrupted, err);
    if (!path && !pulled)
        return false;
    file->gguf = gguf_open(path ? path : pulled, err);
    free(pulled);
    return file->gguf != NULL;
}

/* A pull would refuse the model for its tokenizer too, so a plan must not promise that it runs. */
static bool check_tokenizer(const struct gguf *file, struct error *err) {
    struct tokenizer *tokenizer = tokenizer_new(file, err);
    const bool ok = tokenizer;
    tokenizer_free(tokenizer);
    return ok;
}

bool model_file_open(struct model_file *file, const char *path, const char *repository,
                     struct error *err) {
    if (!model_file_open_gguf(file, path, repository, false, err))
        return false;
    file->model = model_new(file->gguf, err);
    return file->model && (gguf_has_weights(file->gguf) || check_tokenizer(file->gguf, err));
}

void model_file_close(struct model_file *file) {
    model_free(file->model);
    gguf_free(file->gguf);
    gguf_free(file->nextn);
    *file = (struct model_file){0};
}

size_t model_file_most_context(const struct model_file *file, struct flag_optional asked) {
    const size_t n_asked = (size_t)flag_value_or(asked, 0);
    const size_t longest = model_info(file->model)->longest_sequence;
    return n_asked && n_asked < longest ? n_asked : longest;
}

struct chat_template *model_file_template(const struct model_file *file,
                                          struct tokenizer *tokenizer, const char *path,
                                          const char *encoding, struct error *err) {
    struct buffer text = {0};
    struct chat_template *template = NULL;
    if (!path && !chat_file_has_template(file->gguf) && !model_info(file->model)->is_encoder)
        terminal_warning("this model has no chat template, so ChatML is used; "
                         "--chat-template-file gives another");
    if (!path || (input_read_text(path, encoding, &text, err) &&
                  (text.size > 0 || fail(err, "%s: the chat template is empty", path)) &&
                  tokenizer_reserve_markers(tokenizer, &text, err))) {
        template = chat_template_new(file->gguf, tokenizer, text.data, text.size, err);
        if (!template)
            error_prefix(err, "%s", path ? path : gguf_path(file->gguf));
    }
    buffer_free(&text);
    return template;
}
