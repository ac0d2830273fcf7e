#include "master/commands/shared/saving_flags.h"

#include "master/commands/shared/runtime.h"

static bool parse_limit(const struct flag *flag, const char *text, void *field, struct error *err) {
    const bool is_auto = strcmp(text, "auto") == 0;
    if (!is_auto && strcmp(text, "-1") != 0)
        return flag_parse_size(flag, text, field, err);
    *(uint64_t *)field = is_auto ? STORE_SHARE_OF_FREE : UINT64_MAX;
    return true;
}

const struct flag saving_flags[] = {
    {"-cram, --cache-ram", "MIB",
     "memory for copies of the KV cache, which spare a prompt from being computed again; 0 is "
     "none, "
     "-1 no limit, and auto a quarter of what is free, up to 8G",
     FLAG_CUSTOM(struct saving_options, memory_bytes, uint64_t, parse_limit), .initial = "auto"},
    {"--restore-always", NULL, "save and restore such copies even where computing is faster",
     FLAG_SWITCH(struct saving_options, ignores_cost)},
    {0},
};

const struct flag saving_folder_flags[] = {
    {"--slot-save-path", "FOLDER",
     "keep them in this folder too, so that they survive a restart; they reveal what was said",
     FLAG_TEXT(struct saving_options, folder)},
    {"--slot-save-size", "MIB",
     "the most that they take there; -1 is no limit, and auto a quarter of what is free, up to 32G",
     FLAG_CUSTOM(struct saving_options, folder_bytes, uint64_t, parse_limit), .initial = "auto"},
    {0},
};

bool saving_options_open(const struct saving_options *options, struct saving_settings *settings,
                         struct error *err) {
    const struct observer user = {.notice = runtime_notice};
    *settings = (struct saving_settings){.ignores_cost = options->ignores_cost, .user = user};
    const char *folder = options->folder && *options->folder ? options->folder : NULL;
    if (!folder && options->memory_bytes == 0)
        return true;
    settings->store = store_new(&(struct store_settings){.memory_bytes = options->memory_bytes,
                                                         .folder_bytes = options->folder_bytes,
                                                         .folder = folder,
                                                         .user = user},
                                err);
    return settings->store || (folder && fail_within(err, "--slot-save-path"));
}
