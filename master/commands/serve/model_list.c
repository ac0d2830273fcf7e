#include "master/commands/serve/model_list.h"

#include <stdlib.h>
#include <strings.h>

#include "kernels/numbers.h"
#include "master/commands/serve/model_search.h"
#include "master/commands/shared/model_file.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/terminal.h"

bool model_list_init(struct model_list *list, const struct serve_options *options,
                     struct error *err) {
    list->options = options;
    return (!options->models_folder || model_search_check_folder(options->models_folder, err) ||
            fail_within(err, "--models-dir")) &&
           (!options->presets_path || presets_read(&list->presets, options, err));
}

bool model_list_pull(struct model_list *list, struct error *err) {
    const char *own = list->options->model.repository;
    if (own && !(list->pulled_path = model_file_pull(own, err)))
        return false;
    for (size_t i = 0; i < list->presets.count; i++) {
        struct preset *preset = &list->presets.items[i];
        const char *repository = preset->options.model.repository;
        if (!repository || (preset->pulled_path = model_file_pull(repository, err)))
            continue;
        if (interrupt_is_pending())
            return false;
        terminal_notice("passing over %s: %s", preset->name, err->message);
    }
    return true;
}

void model_list_clear(struct model_list *list) {
    presets_clear(&list->presets);
    free(list->pulled_path);
}

static struct model_source source_of(const struct serve_options *options, const char *name,
                                     const char *path) {
    return (struct model_source){.name = name,
                                 .path = path,
                                 .options = options,
                                 .n_parallel = serving_most_parallel(&options->serving),
                                 .stop_timeout_s = options->stop_timeout_s};
}

static void offer_own(const struct model_list *list, struct catalogue *catalogue) {
    const struct serve_options *options = list->options;
    const char *path = options->model.path ? options->model.path : list->pulled_path;
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    struct model_source source = source_of(options, options->alias ? options->alias : file, path);
    source.loads_at_start = true;
    catalogue_offer(catalogue, &source);
}

struct offering {
    struct model_list *list;
    struct catalogue *catalogue;
};

static struct preset *find_preset(const struct presets *presets, const char *name) {
    for (size_t i = 1; i < presets->count; i++)
        if (strcasecmp(presets->items[i].name, name) == 0)
            return &presets->items[i];
    return presets->items;
}

static void offer(void *context, const char *name, const char *path) {
    const struct offering *offering = context;
    struct preset *preset = find_preset(&offering->list->presets, name);
    const struct serve_options *options = preset ? &preset->options : offering->list->options;
    struct model_source source = source_of(options, name, path);
    source.aliases = options->alias;
    source.has_siblings = true;
    source.loads_at_start = preset && preset->loads_at_start;
    if (preset)
        preset->is_used = true;
    catalogue_offer(offering->catalogue, &source);
}

void model_list_offer(void *context, struct catalogue *catalogue) {
    struct model_list *list = context;
    if (serve_options_name_a_model(list->options)) {
        offer_own(list, catalogue);
        return;
    }
    struct offering offering = {.list = list, .catalogue = catalogue};
    for (size_t i = 0; i < list->presets.count; i++) {
        const struct preset *preset = &list->presets.items[i];
        const char *path = preset->pulled_path ? preset->pulled_path : preset->options.model.path;
        if (path)
            offer(&offering, preset->name, path);
    }
    if (list->options->models_folder)
        model_search_folder(list->options->models_folder, offer, &offering);
    else
        model_search_pulled(offer, &offering);
}

void model_list_warn_of_unused(const struct model_list *list) {
    for (size_t i = 1; i < list->presets.count; i++) {
        const struct preset *preset = &list->presets.items[i];
        if (!preset->is_used && !preset->options.model.repository)
            terminal_warning("%s: there is no model named %s, and its section names none with "
                             "`model` or `hf-repo`",
                             list->options->presets_path, preset->name);
    }
}

uint32_t model_list_most_parallel(const struct model_list *list) {
    size_t most = serving_most_parallel(&list->options->serving);
    for (size_t i = 0; i < list->presets.count; i++)
        most = max_size(most, serving_most_parallel(&list->presets.items[i].options.serving));
    return (uint32_t)most;
}
