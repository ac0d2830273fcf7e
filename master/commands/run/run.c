/* shoal run: one answer, or a chat. All that can be refused is checked before weights move. */
#include <unistd.h>

#include "master/commands/command.h"
#include "master/commands/run/chat.h"
#include "master/commands/run/text_reader.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/runtime.h"

struct run {
    const struct run_options *options;
    bool has_prompt, is_chat;
    struct text_reader prompt_reader, system_reader;
    struct buffer prompt_text, system_text;
    struct buffer prompt; /* int32_t */
    struct model_file file;
    struct tokenizer *tokenizer;
    struct chat_template *template;
    struct conversation *conversation; /* NULL for raw text */
    struct sampler_settings sampling;
    struct sampler *sampler;
    struct grammar_source grammar_source;
    struct grammar grammar; /* its root is 0 if any text will do */
    struct lexicon lexicon;
    struct buffer stops; /* as the generator takes them */
    struct logits_file *logits;
    struct runtime runtime;
};

static bool open_texts(struct run *run, struct error *err) {
    const struct run_options *options = run->options;
    const bool is_terminal = isatty(STDIN_FILENO),
               is_given = text_source_is_given(&options->prompt);
    const bool chats_on = options->conversation == CHOICE_YES && !options->is_single_turn;
    run->has_prompt = is_given || !is_terminal;
    run->is_chat = is_terminal && (!is_given || chats_on);
    const struct text_source prompt =
        is_given ? options->prompt : (struct text_source){.path = "-"};
    return grammar_source_read(&run->grammar_source, &options->grammar, options->encoding, err) &&
           text_reader_start(&run->system_reader, options, &options->system, err) &&
           (!run->has_prompt || text_reader_start(&run->prompt_reader, options, &prompt, err));
}

static bool read_texts(struct run *run, struct error *err) {
    struct gauge gauge = {.tokenizer = run->tokenizer,
                          .n_context =
                              model_file_most_context(&run->file, run->options->model.context)};
    const bool ok = text_reader_finish(&run->system_reader, &gauge, &run->system_text, err) &&
                    text_reader_finish(&run->prompt_reader, &gauge, &run->prompt_text, err);
    gauge_clear(&gauge);
    return ok;
}

static bool open_model(struct run *run, struct error *err) {
    const struct run_options *options = run->options;
    if (!model_file_open(&run->file, options->model.path, options->model.repository, err) ||
        !model_check_predicts(run->file.model, err))
        return false;
    run->tokenizer = tokenizer_new(run->file.gguf, err);
    if (!run->tokenizer || !sampling_options_settings(&options->sampling, run->file.gguf,
                                                      run->tokenizer, &run->sampling, err))
        return fail_within(err, "%s", gguf_path(run->file.gguf));
    const size_t n_vocab = model_info(run->file.model)->n_vocab;
    run->sampler = sampler_new(&run->sampling, n_vocab, err);
    if (run->sampler && options->logits_path)
        run->logits = logits_file_new(options->logits_path, n_vocab, err);
    return run->sampler && (!options->logits_path || run->logits);
}

static bool read_stops(struct run *run, struct error *err) {
    const struct run_options *options = run->options;
    for (size_t i = 0; i < BUFFER_COUNT(&options->stops, const char *); i++) {
        (options->escapes == CHOICE_NO ? buffer_append_text : input_unescape)(
            &run->stops, BUFFER_ITEMS(&options->stops, const char *)[i]);
        buffer_append(&run->stops, "", 1);
    }
    return !run->stops.failed || fail_no_memory(err);
}

/* No control token is allowed, so what is printed is what the grammar has matched. */
static bool compile_grammar(struct run *run, struct error *err) {
    return !run->grammar_source.origin ||
           (lexicon_init(&run->lexicon, run->tokenizer, (const char *const[]){NULL}, err) &&
            grammar_source_compile(&run->grammar_source, &run->lexicon, &run->grammar, err));
}

static bool has_template(const struct run *run) {
    return run->options->template_path || chat_file_has_template(run->file.gguf);
}

static bool is_raw_text(const struct run *run) {
    if (run->options->conversation != CHOICE_NONE)
        return run->options->conversation == CHOICE_NO;
    return !has_template(run) && !run->is_chat && !run_options_steer_thinking(run->options) &&
           !text_source_is_given(&run->options->system);
}

static bool encode_raw_text(struct run *run, struct error *err) {
    if (!tokenizer_encode_prompt(run->tokenizer, buffer_text(&run->prompt_text),
                                 run->prompt_text.size, &run->prompt, err))
        return false;
    return run->prompt.size > 0 || fail(err, "the prompt is empty, and this model has no BOS token "
                                             "to start from; give it some text with -p");
}

/* Blank lines at the end of a file are its editor's, not part of the message. */
static void trim_message(const struct text_source *source, struct buffer *text) {
    while (!source->text && text->size && text->data[text->size - 1] == '\n')
        buffer_truncate(text, text->size - 1);
}

static bool start_conversation(struct run *run, struct error *err) {
    trim_message(&run->options->prompt, &run->prompt_text);
    trim_message(&run->options->system, &run->system_text);
    if (run->has_prompt && run->prompt_text.size == 0)
        return fail(err, "the prompt is empty; give -p TEXT or -f FILE, or pipe it");
    run->template = model_file_template(&run->file, run->tokenizer, run->options->template_path,
                                        run->options->encoding, err);
    if (!run->template)
        return false;
    const bool has_system = text_source_is_given(&run->options->system);
    struct reasoning_settings reasoning = reasoning_options_settings(&run->options->reasoning);
    if (run->grammar_source.schema) /* JSON has no room for thinking */
        reasoning.mode = REASONING_OFF;
    run->conversation = conversation_new(
        run->template, has_system ? buffer_text(&run->system_text) : NULL, &reasoning, err);
    if (run->conversation && reasoning.has_budget && !run->grammar.root &&
        !chat_template_lexicon(run->template, &run->lexicon, err))
        return false;
    if (!run->conversation || !run->has_prompt)
        return run->conversation != NULL;
    return conversation_ask(run->conversation, buffer_text(&run->prompt_text), err) &&
           conversation_encode(run->conversation, 0, &run->prompt, err);
}

static bool load_model(struct run *run, struct error *err) {
    const struct run_options *options = run->options;
    struct cluster_settings settings = model_options_settings(&options->model, &options->cluster);
    if (run->is_chat && model_info(run->file.model)->window && !settings.keeps_all_positions)
        settings.n_sequences = 2; /* for a bookmark, since a template may drop long thinking */
    if (!drafts_plan(&run->runtime.drafts, &options->drafts, run->file.model, &settings, err) ||
        !runtime_plan(&run->runtime, run->file.model, &settings, err))
        return false;
    const size_t n_prompt = BUFFER_COUNT(&run->prompt, int32_t);
    if (!scheduler_check_length(run->file.model, cluster_longest_request(run->runtime.cluster),
                                n_prompt, err))
        return false;
    if (!options->is_quiet)
        runtime_print_plan(&run->runtime);
    /* Its one text needs a copy only where a worker can be lost. */
    if ((settings.nodes && !saving_options_open(&options->saving, &run->runtime.saving, err)) ||
        !runtime_load(&run->runtime, err))
        return false;
    const bool uses_seed = run->sampling.temperature + run->sampling.dynatemp_range > 0 ||
                           run->sampling.xtc_probability > 0;
    if (!options->is_quiet && uses_seed)
        terminal_line(STYLE_DIM, "loaded in %.2f s; seed %u", run->runtime.load_seconds,
                      run->sampling.seed);
    else if (!options->is_quiet)
        terminal_line(STYLE_DIM, "loaded in %.2f s", run->runtime.load_seconds);
    return true;
}

static bool answer_once(const struct generator *generator, const struct buffer *prompt,
                        struct error *err) {
    struct answer answer = {0};
    const bool ok = generator_run(generator, prompt, &answer, err) && generator_end(&answer, err);
    generator_report(generator, &answer);
    answer_free(&answer);
    return ok;
}

static bool generate(struct run *run, struct error *err) {
    const struct run_options *options = run->options;
    const struct generator generator = {
        .runtime = &run->runtime,
        .tokenizer = run->tokenizer,
        .sampler = run->sampler,
        .logits = run->logits,
        .grammar = run->grammar.root ? &run->grammar : NULL,
        .lexicon = &run->lexicon,
        .template = run->template,
        .reasoning = reasoning_options_settings(&options->reasoning),
        .stops = &run->stops,
        .max_tokens = options->n_predict < 0 ? SIZE_MAX : (size_t)options->n_predict,
        .reads_channels =
            !run->grammar.root && run->template && chat_template_uses_harmony(run->template),
        .shows_control_tokens = options->shows_control_tokens,
        .prints_statistics = !options->is_quiet,
    };
    const bool ok = run->is_chat
                        ? chat_run(&generator, run->conversation, options->is_single_turn, err)
                        : answer_once(&generator, &run->prompt, err);
    return ok && (!run->logits || logits_file_finish(run->logits, err));
}

static void run_free(struct run *run) {
    struct store *store = run->runtime.saving.store;
    runtime_stop(&run->runtime);
    store_free(store);
    logits_file_free(run->logits);
    sampler_free(run->sampler);
    grammar_source_clear(&run->grammar_source);
    grammar_clear(&run->grammar);
    lexicon_clear(&run->lexicon);
    buffer_free(&run->stops);
    conversation_free(run->conversation);
    chat_template_free(run->template);
    tokenizer_free(run->tokenizer);
    model_file_close(&run->file);
    buffer_free(&run->prompt);
    buffer_free(&run->system_text);
    buffer_free(&run->prompt_text);
    text_reader_clear(&run->system_reader);
    text_reader_clear(&run->prompt_reader);
}

static bool run_model(const void *options, struct error *err) {
    struct run run = {.options = options};
    const bool ok =
        open_texts(&run, err) && read_stops(&run, err) && open_model(&run, err) &&
        compile_grammar(&run, err) && read_texts(&run, err) &&
        (is_raw_text(&run) ? encode_raw_text(&run, err) : start_conversation(&run, err)) &&
        load_model(&run, err) && generate(&run, err);
    run_free(&run);
    return ok;
}

const struct command run_command = {
    .name = "run",
    .summary = "answer a prompt, or chat",
    .usage =
        {"shoal run", "(-m FILE | -hf REPO) [-p TEXT | -f FILE] [options]",
         "Answers a prompt from -p, -f or piped input, through the model's chat template if it "
         "has one. Only generated text goes to stdout. On a terminal without a prompt, it "
         "starts a chat.",
         run_flag_groups,
         "shoal run -m model.gguf -p \"Why is the sky blue?\"\n"
         "shoal run -m model.gguf --rpc 192.168.1.20,192.168.1.21 --key master.key"},
    .options_size = sizeof(struct run_options),
    .check = run_options_check,
    .run = run_model,
};
