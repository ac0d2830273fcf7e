/* shoal pull: a model from the hub into the cache. */
#include <stdio.h>
#include <stdlib.h>

#include "master/commands/command.h"
#include "master/hub/hub.h"
#include "master/hub/name.h"
#include "master/terminal/job_view.h"

struct options {
    const char *name;
};

static const struct flag rows[] = {
    {NULL, "REPO[:QUANT]",
     "the repository, as OWNER/NAME, and the type or the file wanted; without one, Q4_K_M or the "
     "nearest to it. Safetensors are converted, to F16 if no type is given. A type that the "
     "repository lacks is made as by `shoal quantize`",
     FLAG_TEXT(struct options, name), .required = true},
    {0},
};

static bool check(const void *parsed, struct error *err) {
    struct hub_name name;
    return hub_name_parse(&name, ((const struct options *)parsed)->name, err);
}

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    struct job_view view;
    job_view_start(&view);
    char *path = hub_pull(options->name, HUB_PREFER_NEWEST, &view.observer, err);
    job_view_end(&view);
    if (!path)
        return false;
    puts(path);
    free(path);
    return true;
}

const struct command pull_command = {
    .name = "pull",
    .summary = "download a model from Hugging Face",
    .usage =
        {"shoal pull", "REPO[:QUANT]",
         "Downloads a model into $XDG_CACHE_HOME/shoal/models, or brings it up to date, and "
         "prints the path of its GGUF file. A pull that is cut off resumes, and files in Hugging "
         "Face's or llama.cpp's cache are not fetched again. HF_TOKEN or `hf auth login` gives "
         "access to gated and private models, and HF_ENDPOINT names another hub.",
         (const struct flag_group[]){{"Arguments", rows, 0}, {0}},
         "shoal pull Qwen/Qwen3-0.6B-GGUF:Q8_0\n"
         "shoal pull HuggingFaceTB/SmolLM2-135M-Instruct:Q4_K_M"},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
