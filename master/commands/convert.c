/* shoal convert: a Hugging Face folder to a GGUF file. */
#include "engine/convert/convert.h"

#include <stdio.h>

#include "engine/base/atomic_file.h"
#include "master/commands/command.h"
#include "master/commands/shared/encoding_flag.h"
#include "master/terminal/job_view.h"

struct options {
    const char *folder, *output, *name, *encoding;
    uint32_t type;
};

static const struct flag rows[] = {
    {NULL, "DIR", "the folder with config.json, the tokenizer and the .safetensors files",
     FLAG_TEXT(struct options, folder), .required = true},
    {"-o, --outfile", "FILE", "the GGUF file to write", FLAG_TEXT(struct options, output),
     .required = true},
    {"--outtype", CONVERT_TYPE_NAMES,
     "the type of the matrices; auto keeps BF16, and otherwise means F16",
     FLAG_CHOICE(struct options, type), .initial = "f16"},
    {"--model-name", "NAME", "the model's name in the file, if not the folder's",
     FLAG_TEXT(struct options, name)},
    {0},
};

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    struct buffer target = {0};
    bool ok = atomic_file_follow_links(options->output, &target, err);
    const struct convert_job job = {.folder = options->folder,
                                    .output = buffer_text(&target),
                                    .name = options->name,
                                    .type = options->type,
                                    .encoding = options->encoding};
    struct job_view view;
    job_view_start(&view);
    ok = ok && convert_model(&job, &view.observer, err);
    job_view_end(&view);
    buffer_free(&target);
    if (ok)
        puts(options->output);
    return ok;
}

const struct command convert_command = {
    .name = "convert",
    .summary = "turn a folder of safetensors into a GGUF file",
    .usage = {"shoal convert", "DIR --outfile FILE [options]",
              "Converts a Llama, Mistral, Mixtral, Qwen2, Qwen3, Qwen3.5, Qwen3-Next, ERNIE 4.5, "
              "Gemma 3, Phi-3 or gpt-oss model from Hugging Face's layout to GGUF, and prints the "
              "new file's path.",
              (const struct flag_group[]){
                  {"Options", rows, 0},
                  {NULL, encoding_flags, offsetof(struct options, encoding)},
                  {0}},
              "shoal convert SmolLM2-135M-Instruct --outfile smollm2.gguf --outtype q8_0"},
    .options_size = sizeof(struct options),
    .run = run,
};
