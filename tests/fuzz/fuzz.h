/* What the libFuzzer targets share. $SHOAL_FUZZ_DATA is a folder that tests/e2e/fuzzing.py fills.
 */
#pragma once

#include "engine/gguf/gguf.h"
#include "worker/server.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aborts with the error's message, which libFuzzer counts as a finding. */
void require(bool ok, const struct error *err);
#define REQUIRE(condition) require(condition, &(struct error){"not so: " #condition})

/* The rest of an input. Past its end, numbers are 0 and runs are short. */
struct input {
    const uint8_t *data;
    size_t size;
};
size_t take_number(struct input *input, size_t n_bytes);
struct input take_run(struct input *input, size_t size);

/* The file has so many zeros after the input. NULL if it is refused. */
struct gguf *open_as_gguf(struct input input, size_t n_zeros);
struct gguf *open_data_file(const char *name);

/* A real worker in this process, on a free loopback port. It runs until the process ends. */
struct own_worker {
    struct sources sources;
    struct offers offers;
    struct listener *listener;
    struct server *server;
    struct address address;
    struct endpoint endpoint;
};
enum keeping { KEEPS_NOTHING, KEEPS_IN_MEMORY, KEEPS_ON_DISK };
void own_worker_start(struct own_worker *worker, uint32_t n_threads, enum keeping keeping);
