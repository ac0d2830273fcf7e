/* rpc-server: parses its flags, opens its devices and its port, and serves until a signal. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/manual.h"
#include "engine/exec/cpu/pool.h"
#include "proto/version.h"
#include "worker/announcing.h"
#include "worker/log.h"
#include "worker/server.h"
#include "worker/stop.h"

enum { STATUS_USAGE = 2, RESOLVE_TIMEOUT_S = 10 };

struct options {
    const char *host, *key_path;
    uint32_t port, link_port;
    struct device_choice devices;
    struct source_choice sources;
    bool needs_no_key, is_unannounced, lists_devices;
    uint32_t manual_form;
};

static const struct flag network_flags[] = {
    /* The service's unit gives one, which the administrator's flags may override. */
    {"-H, --host", "HOST", "the address to listen on; 0.0.0.0 is all of them, and needs --key",
     FLAG_CUSTOM(struct options, host, const char *, flag_parse_text), .initial = "127.0.0.1"},
    {"-p, --port", "N", "the port to listen on; 0 picks a free one",
     FLAG_UINT(struct options, port, 0, UINT16_MAX), .initial = "50052"},
    {"--link-port", "N",
     "the port on which other nodes link to it, for a firewall; further devices take the next "
     "ports (default: any that is free)",
     FLAG_UINT(struct options, link_port, 0, UINT16_MAX - MAX_WORKER_DEVICES)},
    {"--key", "FILE", "the worker.key from `shoal keygen`: serve only its master, and encrypt",
     FLAG_TEXT(struct options, key_path)},
    {"--no-key", NULL, "listen beyond loopback without a key: serve anyone, and in plain text",
     FLAG_SWITCH(struct options, needs_no_key)},
    {"--no-announce", NULL, "do not tell the LAN of this worker, so that `--rpc auto` misses it",
     FLAG_SWITCH(struct options, is_unannounced)},
    {0},
};

static const struct flag device_flags[] = {
    {"-d, --device", "LIST", "the devices to offer, like CPU,CUDA0 (default: every GPU, else CPU)",
     FLAG_LIST(struct options, devices.names)},
    {"--list-devices", NULL, "list this machine's devices and exit",
     FLAG_SWITCH(struct options, lists_devices)},
    {"-m, --mem", "SIZE",
     "memory that each device offers to all masters together, like 8G (default: what is available)",
     FLAG_SIZE(struct options, devices.memory_bytes)},
    {"-t, --threads", "N", "CPU threads (default: the physical cores that it may use)",
     FLAG_UINT(struct options, devices.cpu.n_threads, 0, POOL_MAX_THREADS)},
    {"--cpus", "LIST", "the processors to bind the threads to, like 0-7,16-23",
     FLAG_LIST(struct options, devices.cpu.cpus)},
    {0},
};

static const struct flag weight_flags[] = {
    {"--cache-dir", "DIR",
     "where to cache weights (default: $XDG_CACHE_HOME/shoal, or ~/.cache/shoal)",
     FLAG_TEXT(struct options, sources.cache_folder)},
    {"--cache-size", "SIZE", "the most that the cache takes; it also leaves some of its disk free",
     FLAG_SIZE(struct options, sources.cache_bytes), .initial = "64G"},
    {"--no-cache", NULL, "store no weights on disk",
     FLAG_SWITCH(struct options, sources.skips_cache)},
    {"--model-dir", "DIR", "take weights from the GGUF files under DIR, where their hashes match",
     FLAG_TEXT(struct options, sources.model_folder)},
    {"--no-keep", NULL, "free a master's weights when it leaves, not when their memory is needed",
     FLAG_SWITCH(struct options, sources.drops_weights)},
    {"-c, --cache", NULL, NULL, FLAG_IGNORED},
    {0},
};

static const struct flags_usage usage = {
    .program = "rpc-server",
    .synopsis = "[options]",
    .description = "Offers this machine's CPU or GPUs to `shoal --rpc`. It needs no model file: a "
                   "master sends the weights, once. SHOAL_ISA=scalar|avx2|avxvnni|avx512|neon caps "
                   "the kernels.",
    .groups =
        (const struct flag_group[]){
            {"Network", network_flags, 0},
            {"Devices", device_flags, 0},
            {"Weights", weight_flags, 0},
            {"Documentation", manual_flags, offsetof(struct options, manual_form)},
            {0},
        },
    .examples = "rpc-server -H 0.0.0.0 --key worker.key\n"
                "rpc-server -p 50053 -t 4 --mem 8G",
};

static const struct manual manual = {
    .summary = "lend this machine to a language model that runs across a LAN",
    .usage = &usage,
    .environment = (const struct manual_variable[]){MANUAL_COMMON_VARIABLES, {0}},
    .see_also = "shoal",
};

static void log_stranger(const char *address) {
    log_line("turned away a master at %s: its key is not from this worker's pair", address);
}

static bool check_exposure(const struct options *options, const struct address *address,
                           struct error *err) {
    if (options->key_path || address_is_loopback(address))
        return true;
    if (!options->needs_no_key)
        return fail(err, "without a key, anyone who can reach the port could use this machine, and "
                         "anyone on the way could read the text. Run `shoal keygen DIR` and give "
                         "--key DIR/worker.key, or give --no-key if you trust the whole network");
    log_line("warning: with --no-key, anyone who can reach the port can use this machine");
    return true;
}

struct port {
    struct listener *listener;
    struct dns_sd_publisher *publisher; /* optional */
};

/* `endpoint->port` becomes the port that it listens on. */
static bool listen_at(const struct options *options, struct endpoint *endpoint,
                      const struct keys *keys, struct port *port, struct error *err) {
    struct addresses addresses;
    const struct address *address = &addresses.items[0];
    if (endpoint_resolve(endpoint, RESOLVE_TIMEOUT_S, &addresses, err) &&
        check_exposure(options, address, err))
        port->listener =
            listener_new(&(struct listener_settings){.address = *address,
                                                     .keys = keys,
                                                     .link_port = (uint16_t)options->link_port,
                                                     .on_stranger = log_stranger},
                         err);
    if (!port->listener)
        return fail_within(err, "cannot listen on %s", endpoint_name(endpoint).text);
    endpoint->port = listener_port(port->listener);
    if (!keys || address_is_loopback(address) || options->is_unannounced)
        return true;
    port->publisher = announcing_start(address, endpoint->port, keys, err);
    return port->publisher;
}

static bool open_port(const struct options *options, struct endpoint *endpoint, struct port *port,
                      struct error *err) {
    if (!options->key_path)
        return listen_at(options, endpoint, NULL, port, err);
    struct keys keys;
    struct error warning;
    if (!keys_load(options->key_path, KEY_WORKER, &keys, &warning, err))
        return false;
    if (*warning.message)
        log_line("%s", warning.message);
    const bool ok = listen_at(options, endpoint, &keys, port, err);
    keys_wipe(&keys);
    return ok;
}

static bool serve(const struct options *options, struct endpoint *endpoint, struct error *err) {
    if (!stop_catch_signals(err))
        return false;
    struct sources sources;
    struct offers offers = {0};
    struct port port = {0};
    struct server *server = NULL;
    if (sources_open(&sources, &options->sources, err) &&
        devices_open(&options->devices, &sources, &offers, err) &&
        open_port(options, endpoint, &port, err))
        server = server_new(port.listener, &offers, err);
    bool ok = server;
    if (ok) {
        log_line("listening on %s", endpoint_name(endpoint).text);
        stop_await();
    }
    dns_sd_withdraw(port.publisher);
    server_free(server);
    listener_free(port.listener);
    devices_close(&offers);
    sources_close(&sources);
    return ok;
}

static bool parse_host(const struct options *options, struct endpoint *endpoint,
                       struct error *err) {
    if (!endpoint_parse(options->host, endpoint, err))
        return fail_within(err, "--host \"%s\"", options->host);
    endpoint->port = (uint16_t)options->port;
    return endpoint->is_bare || fail(err, "--host takes no port; give that with -p");
}

/* For the flags that only ask for a text. */
static bool print_text(enum flags_result result, const struct options *options, struct error *err) {
    struct buffer text = {0};
    bool ok = true;
    if (result == FLAGS_HELP)
        flags_help(&usage, &text);
    else if (result == FLAGS_VERSION)
        ok = version_describe(usage.program, options->devices.cpu.isa, &text, err);
    else
        manual_write(&manual, options->manual_form, &text);
    ok = ok && (!text.failed || fail_no_memory(err));
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
    return ok && ((fflush(stdout) == 0 && !ferror(stdout)) ||
                  fail(err, "cannot write to standard output"));
}

int main(int argc, char **argv) {
    struct options options = {.devices.cpu.isa = getenv("SHOAL_ISA")};
    struct endpoint endpoint;
    struct error err;
    struct buffer warnings = {0};
    const enum flags_result result =
        flags_parse(&usage, argv + (argc > 0), &options, &warnings, &err);
    for (char *rest = warnings.data, *line; (line = strsep(&rest, "\n")) && *line;)
        log_line("warning: %s", line);
    buffer_free(&warnings);
    if (result == FLAGS_WRONG || (result == FLAGS_OK && !parse_host(&options, &endpoint, &err))) {
        log_line("error: %s\nSee `rpc-server --help`.", err.message);
        flags_free(&usage, &options);
        return STATUS_USAGE;
    }
    bool ok;
    if (result != FLAGS_OK || options.manual_form != MANUAL_NONE)
        ok = print_text(result, &options, &err);
    else if (options.lists_devices)
        ok = devices_print(&options.devices.cpu, &err);
    else
        ok = serve(&options, &endpoint, &err);
    if (!ok)
        log_line("error: %s", err.message);
    flags_free(&usage, &options);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
