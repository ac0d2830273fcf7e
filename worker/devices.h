/* The hardware that a worker offers, and how much of its memory. */
#pragma once

#include "engine/exec/cpu.h"
#include "engine/exec/cpu/pool.h"
#include "engine/exec/executor.h"
#include "proto/protocol.h"
#include "worker/sources.h"

enum { MAX_READERS = 8 };

struct device_choice {
    const char *names;     /* optional: "CPU,CUDA0". By default every GPU, else the CPU. */
    uint64_t memory_bytes; /* for each device; 0: what is available */
    struct cpu_settings cpu;
};

struct offer {
    struct backend *backend;
    struct memory_budget budget; /* shared by all masters */
    bool follows_machine;        /* it also shrinks when other programs take memory */
    const struct sources *sources;
    struct cores *cores;
    struct pool *readers; /* they read and check strips for it */
    uint32_t n_readers;
};

struct offers {
    struct offer items[MAX_WORKER_DEVICES];
    size_t count;
};

/* Starts from `{0}`, and logs what it offers. Close it even if this fails. */
MUST_CHECK bool devices_open(const struct device_choice *choice, const struct sources *sources,
                             struct offers *offers, struct error *err);
void devices_close(struct offers *offers);

/* Lists on stdout all that could be offered. */
MUST_CHECK bool devices_print(const struct cpu_settings *cpu, struct error *err);

/* What one more master could take. Any thread may ask. */
uint64_t offer_free_bytes(const struct offer *offer);

/* Frees idle weights if other programs are short of memory. On the device's compute thread. */
void offer_relieve_machine(struct offer *offer);
