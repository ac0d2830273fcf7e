#include "engine/base/llama_flags.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "kernels/numbers.h"

/* The first row that matches counts. */
static const struct llama_gap gaps[] = {
    {"--spec-type --spec-default -md --model-draft --spec-draft-model -hfd -hfrd --hf-repo-draft "
     "--spec-draft-hf --draft* --spec-draft-n-m* --spec-draft-p-* -cd --ctx-size-draft -td -tbd "
     "--threads*-draft --spec-draft-threads*",
     .advice = "`shoal run` and `shoal serve` take it"},
    {"--spec-ngram-* -lcs -lcd --lookup-cache-*",
     .advice = "lookup uses the context alone, and tunes itself; leave it out"},
    {"--spec-* --no-spec-* --*-draft -Cd -Crd -Cbd -otd -cmoed -ncmoed -devd -ngld -ctkd -ctvd",
     .advice = "a draft model runs on this machine's CPU, with an F16 cache; leave it out"},
    {"-ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn -kvo -nkvo "
     "--kv-offload --no-kv-offload --op-offload --no-op-offload -nopo --no-host",
     .advice = "each layer stays whole, with its cache; place layers with -ngl and -ts"},
    {"-mg --main-gpu", .advice = "name the GPUs to use with -dev"},
    {"-fit --fit -fitt --fit-target -fitc --fit-ctx",
     .advice = "the plan always fits the free memory; leave it out, and see `shoal plan`"},
    {"-C -Cr -Cb -Crb --cpu-mask* --cpu-range* --cpu-strict* --prio --prio-batch --poll "
     "--poll-batch",
     .advice = "bind threads with --cpus, and set their priority with nice"},
    {"--numa", .advice = "run one rpc-server for each NUMA node, each with its --cpus"},
    {"--repack -nr --no-repack -dio -ndio --dio --no-dio --direct-io --no-direct-io -lm "
     "--load-mode -mmp --mmap --no-mmap --mlock --warmup --no-warmup --check-tensors -dt "
     "--defrag-thold -bs --backend-sampling -tb --threads-batch -fa --flash-attn -cb -nocb "
     "--cont-batching --no-cont-batching -kvu -no-kvu --kv-unified* --no-kv-unified "
     "--threads-http --sleep-idle-seconds --reuse-port --sse-ping-interval",
     .advice = "there is nothing to tune here; leave it out"},
    {"-cram --cache-ram", .advice = "`shoal run` and `shoal serve` take it"},
    {"--slot-save-path --prompt-cache*",
     .advice = "`shoal serve --slot-save-path` keeps prompts' state on disk"},
    {"--cache-reuse --cache-prompt --cache-idle-slots --no-cache-idle-slots "
     "-ctxcp --ctx-checkpoints --swa-checkpoints -cpent -cms --checkpoint-* -sps --slot-*",
     .advice = "prefixes are reused from the KV cache, whose size -c sets; leave it out"},
    {"--no-cache-prompt", .advice = "set cache_prompt to false in each request",
     .matters_from = LLAMA_SERVER},
    {"--context-shift --no-context-shift --keep",
     .advice = "an answer ends when the context is full; make room with -c"},
    {"--lora* --control-vector*", .advice = "merge the adapter into the model first",
     .matters_from = LLAMA_MODEL},
    {"--rope-* --yarn-* --override-kv -gan -gaw --grp-attn-* --attention",
     .advice = "the model's metadata decides this; use a file that was converted with that setting",
     .matters_from = LLAMA_MODEL, .heeds_off = true},
    {"-hff --hf-file", .advice = "write -hf REPO:FILE", .matters_from = LLAMA_MODEL},
    {"-hft --hf-token", .advice = "set HF_TOKEN"},
    {"--offline", .advice = "set HF_HUB_OFFLINE=1"},
    {"-mu --model-url -dr --docker-repo --*-default --fim-*",
     .advice = "name the model with -m FILE or -hf REPO", .matters_from = LLAMA_MODEL},
    {"-mm --mmproj -mmu --mmproj-url --image --audio -mv --model-vocoder -hfv -hfrv --hf-repo-v "
     "-hffv --hf-file-v",
     .advice = "models read and write only text; leave it out", .matters_from = LLAMA_ANSWERS},
    {"--mmproj-* --no-mmproj* -mmdev --image-* --video* --mtmd-* --media-path --tts-*",
     .advice = "models read and write only text; leave it out"},
    {"--samplers --sampler-seq --sampling-seq --top-nsigma --top-n-sigma --xtc-* --typical "
     "--typical-p --dry-multiplier --dry-base --dry-allowed-length --dry-penalty-last-n "
     "--dry-sequence-breaker --adaptive-* --dynatemp-* --mirostat* -l --logit-bias",
     .advice = "`shoal run` and `shoal serve` take it"},
    {"--grammar --grammar-file -j --json-schema -jf --json-schema-file",
     .advice = "`shoal run` and `shoal serve` take it"},
    {"-r --reverse-prompt", .advice = "give stop in a request to `shoal serve`",
     .matters_from = LLAMA_ANSWERS},
    {"--chat-template --in-prefix --in-prefix-bos --in-suffix",
     .advice = "give a Jinja template with --chat-template-file", .matters_from = LLAMA_ANSWERS},
    {"--jinja --no-jinja", .advice = "templates are always Jinja; leave it out"},
    {"-rea --reasoning --reasoning-budget --reasoning-budget-message --reasoning-effort",
     .advice = "`shoal run` and `shoal serve` take it"},
    {"--reasoning-preserve --no-reasoning-preserve",
     .advice = "the template decides which thinking it keeps; set its variable, such as "
               "preserve_thinking or clear_thinking, with `shoal serve --chat-template-kwargs`",
     .matters_from = LLAMA_SERVER, .heeds_off = true},
    {"--skip-chat-parsing", .advice = "--reasoning-format none leaves thinking in the content",
     .matters_from = LLAMA_SERVER},
    {"--no-prefill-assistant", .advice = "a last message from the assistant is always continued",
     .matters_from = LLAMA_SERVER},
    {"--api-prefix --path", .advice = "a reverse proxy in front can add a prefix or other files",
     .matters_from = LLAMA_SERVER},
    {"--cors-methods --cors-headers --cors-credentials --no-cors-credentials",
     .advice = "--cors-origins alone says which sites may use the API"},
    {"--tools --tools-runtime -ag --agent --mcp-servers-* --ui-mcp-proxy --webui-mcp-proxy",
     .advice = "the server runs no tools; let the client run them", .matters_from = LLAMA_SERVER},
    {"--ui-config* --webui-config*", .advice = "the page keeps its settings in the browser"},
    {"--props --tags", .advice = "GET /props, /cluster and /metrics describe the server"},
    {"--log-file --log-colors --log-verbose --log-verbosity --log-prefix --log-timestamps "
     "--log-jsonl --no-log-* -v --verbose -lv --verbosity --verbose-prompt --perf --no-perf "
     "--show-timings --no-show-timings -ptc --print-token-count -co --color -oe --output-err",
     .advice = "the log goes to stderr, and heeds NO_COLOR; `shoal serve` has -v and --log-file"},
    {"--log-prompts-dir", .advice = "no text is ever logged; POST /apply-template shows a prompt"},
    {"-mli --multiline-input", .advice = "end a line with \\ to continue it, or paste the lines"},
    {"-if --interactive-first", .advice = "`shoal run` without a prompt starts a chat"},
    {"-bf --binary-file", .advice = "give the text with -f"},
    {"--no-ui-mcp-proxy --no-webui-mcp-proxy -no-ag --no-agent --no-skip-chat-parsing "
     "--prefill-assistant "
     "--display-prompt --no-display-prompt --simple-io --keep-split --license",
     .advice = "leave it out"},
    {"--hellaswag* --winogrande* --multiple-choice* --kl-divergence* --save-all-logits --ppl-*",
     .advice = "`shoal perplexity` measures only the perplexity of a text"},
    {"--imatrix --include-weights --exclude-weights --tensor-type --tensor-type-file "
     "--prune-layers",
     .advice = "make that file with llama-quantize"},
    {"-cl --cache-list", .advice = "`shoal pull REPO` prints where a model is cached"},
    {"--usage", .advice = "use --help"},
    {"--list-devices --completion-bash", .advice = "give it to `shoal` by itself"},

    /* Those that other commands have. */
    {"-m --model -hf -hfr --hf-repo -c --ctx-size -b --batch-size -ub --ubatch-size -ctk -ctv "
     "--cache-type-k --cache-type-v --swa-full -t --threads -ngl --gpu-layers --n-gpu-layers --rpc "
     "-sm --split-mode -ts --tensor-split -dev --device -n --predict --n-predict -s --seed --temp "
     "--temperature --top-k --top-p --min-p --repeat-penalty --repeat-last-n --presence-penalty "
     "--frequency-penalty --ignore-eos --chat-template-file --log-disable",
     .advice = "`shoal run` and `shoal serve` take it"},
    {"-p --prompt -f --file -sys --system-prompt -sysf --system-prompt-file -cnv --conversation "
     "-no-cnv --no-conversation -i --interactive -st --single-turn -e --escape --no-escape -sp "
     "--special",
     .advice = "`shoal run` takes it"},
    {"--host --port --api-key --api-key-file --cors-origins -np --parallel -to --timeout -a "
     "--alias --chat-template-kwargs --reasoning-format -embd --embedding --embeddings --pooling "
     "--rerank --reranking --metrics --ui --no-ui --webui --no-webui --models-* "
     "--no-models-autoload --ssl-* --slots --no-slots --spm-infill",
     .advice = "`shoal serve` takes it"},
    {"--embd-normalize --embd-output-format --embd-separator --cls-separator",
     .advice = "`shoal embed` takes it"},
    {"--n-prompt --n-gen -pg -d --n-depth --repetitions --delay -o --output --progress",
     .advice = "`shoal bench` takes it"},
    {"-H --cache", .advice = "rpc-server takes it"},
};

static bool matches_any(const char *patterns, const char *name) {
    while (*patterns) {
        char pattern[LLAMA_NAME_BYTES];
        const size_t size = strcspn(patterns, " ");
        snprintf(pattern, sizeof pattern, "%.*s", (int)size, patterns);
        if (fnmatch(pattern, name, 0) == 0)
            return true;
        patterns += size + (patterns[size] != '\0');
    }
    return false;
}

static void hyphenate(char *name) {
    while ((name = strchr(name, '_')))
        *name = '-';
}

const struct llama_gap *llama_gap_find(const char *flag, size_t size) {
    char name[LLAMA_NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)size, flag);
    hyphenate(name);
    for (size_t i = 0; i < COUNT_OF(gaps); i++)
        if (matches_any(gaps[i].names, name))
            return &gaps[i];
    return NULL;
}

#define PREFIX "LLAMA_ARG_"
#define NO_PREFIX PREFIX "NO_"

/* LLAMA_ARG_X_Y stands for --x-y, unless its row names another flag. A variable without a row works
 * too, but help does not show it. */
static const struct alias {
    const char *name, *flag, *rival;
} aliases[] = {
    {PREFIX "MODEL", .rival = "--hf-repo"},
    {PREFIX "HF_REPO", .rival = "--model"},
    {PREFIX "HF_FILE", .rival = "--model"},
    {PREFIX "CHAT_TEMPLATE", .rival = "--chat-template-file"},
    {PREFIX "CHAT_TEMPLATE_FILE", .rival = "--no-conversation"},
    {"LLAMA_API_KEY", .flag = "--api-key"},
    {PREFIX "BATCH", .flag = "--batch-size"},
    {PREFIX "UBATCH", .flag = "--ubatch-size"},
    {PREFIX "N_PARALLEL", .flag = "--parallel"},
    {PREFIX "THINK", .flag = "--reasoning-format"},
    {PREFIX "THINK_BUDGET", .flag = "--reasoning-budget"},
    {PREFIX "THINK_BUDGET_MESSAGE", .flag = "--reasoning-budget-message"},
    {PREFIX "STATIC_PATH", .flag = "--path"},
    {PREFIX "ENDPOINT_METRICS", .flag = "--metrics"},
    {PREFIX "ENDPOINT_PROPS", .flag = "--props"},
    {PREFIX "ENDPOINT_SLOTS", .flag = "--slots"},
    {.name = PREFIX "CHAT_TEMPLATE_KWARGS"},
    {"LLAMA_CHAT_TEMPLATE_KWARGS", .flag = "--chat-template-kwargs"},
    {"LLAMA_OFFLINE", .flag = "--offline"},
    {"LLAMA_LOG_FILE", .flag = "--log-file"},
    {.name = PREFIX "ALIAS"},
    {.name = PREFIX "API_KEY_FILE"},
    {.name = PREFIX "CACHE_RAM"},
    {.name = PREFIX "CACHE_TYPE_K"},
    {.name = PREFIX "CACHE_TYPE_V"},
    {.name = PREFIX "CORS_ORIGINS"},
    {.name = PREFIX "CTX_SIZE"},
    {.name = PREFIX "DEVICE"},
    {.name = PREFIX "EMBEDDINGS"},
    {.name = PREFIX "FREQUENCY_PENALTY"},
    {.name = PREFIX "HOST"},
    {.name = PREFIX "MIN_P"},
    {.name = PREFIX "N_GPU_LAYERS"},
    {.name = PREFIX "N_PREDICT"},
    {.name = PREFIX "NO_WEBUI"},
    {.name = PREFIX "POOLING"},
    {.name = PREFIX "PORT"},
    {.name = PREFIX "PRESENCE_PENALTY"},
    {.name = PREFIX "REPEAT_PENALTY"},
    {.name = PREFIX "REASONING"},
    {.name = PREFIX "RERANKING"},
    {.name = PREFIX "RPC"},
    {PREFIX "SPEC_DRAFT_HF_REPO", .flag = "--spec-draft-hf", .rival = "--spec-draft-model"},
    {PREFIX "SPEC_DRAFT_MODEL", .rival = "--spec-draft-hf"},
    {.name = PREFIX "SPEC_DRAFT_N_MAX"},
    {.name = PREFIX "SPEC_TYPE"},
    {.name = PREFIX "SPLIT_MODE"},
    {.name = PREFIX "SWA_FULL"},
    {.name = PREFIX "TEMPERATURE"},
    {.name = PREFIX "TENSOR_SPLIT"},
    {.name = PREFIX "THREADS"},
    {.name = PREFIX "TIMEOUT"},
    {.name = PREFIX "TOP_K"},
    {.name = PREFIX "TOP_P"},
};

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static void write_flag(const struct alias *alias, char flag[LLAMA_NAME_BYTES]) {
    snprintf(flag, LLAMA_NAME_BYTES, "--%s",
             alias->flag ? alias->flag + strlen("--") : alias->name + strlen(PREFIX));
    hyphenate(flag);
    for (; *flag; flag++)
        *flag = (char)tolower((unsigned char)*flag);
}

static enum llama_truth truth_of(const char *value) {
    static const struct {
        const char *word;
        enum llama_truth truth;
    } words[] = {{"1", LLAMA_ON},        {"on", LLAMA_ON},     {"true", LLAMA_ON},
                 {"enabled", LLAMA_ON},  {"0", LLAMA_OFF},     {"off", LLAMA_OFF},
                 {"false", LLAMA_OFF},   {"auto", LLAMA_AUTO}, {"-1", LLAMA_AUTO},
                 {"disabled", LLAMA_OFF}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i].word) == 0)
            return words[i].truth;
    return LLAMA_OTHER;
}

bool llama_variable_read(const char *entry, struct llama_variable *variable) {
    const int size = (int)strcspn(entry, "=");
    if (!entry[size] || size + strlen("NO_") >= LLAMA_NAME_BYTES)
        return false;
    *variable = (struct llama_variable){.truth = LLAMA_OFF};
    memcpy(variable->name, entry, (size_t)size);
    char plain[LLAMA_NAME_BYTES], negated[LLAMA_NAME_BYTES + sizeof NO_PREFIX];
    if (starts_with(entry, NO_PREFIX)) {
        snprintf(plain, sizeof plain, PREFIX "%s", variable->name + strlen(NO_PREFIX));
    } else {
        memcpy(plain, variable->name, sizeof plain);
        snprintf(negated, sizeof negated, NO_PREFIX "%s", plain + strlen(PREFIX));
        variable->value = entry + size + 1;
        variable->truth = truth_of(variable->value);
        variable->has_no_form = getenv(negated) != NULL;
    }
    struct alias alias = {.name = plain};
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (strcmp(plain, aliases[i].name) == 0)
            alias = aliases[i];
    if (!alias.flag && !starts_with(plain, PREFIX))
        return false;
    write_flag(&alias, variable->flag);
    snprintf(variable->negation, sizeof variable->negation, "--no%.90s", variable->flag + 1);
    variable->rival = alias.rival;
    return true;
}

const char *llama_variable_name(const char *flag, size_t size) {
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        char own[LLAMA_NAME_BYTES];
        write_flag(&aliases[i], own);
        if (strlen(own) == size && strncmp(own, flag, size) == 0)
            return aliases[i].name;
    }
    return NULL;
}
