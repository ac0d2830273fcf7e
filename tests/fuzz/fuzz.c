#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/numbers.h"

enum { WORKER_BYTES = 8 << 20 };

void require(bool ok, const struct error *err) {
    if (ok)
        return;
    printf("%s\n", err->message);
    fflush(stdout);
    abort();
}

struct input take_run(struct input *input, size_t size) {
    const struct input run = {input->data, min_size(size, input->size)};
    *input = (struct input){input->data + run.size, input->size - run.size};
    return run;
}

size_t take_number(struct input *input, size_t n_bytes) {
    const struct input run = take_run(input, n_bytes);
    size_t number = 0;
    for (size_t i = 0; i < run.size; i++)
        number |= (size_t)run.data[i] << 8 * i;
    return number;
}

struct path {
    char text[4096];
};

static struct path data_path(const char *name) {
    const char *folder = getenv("SHOAL_FUZZ_DATA");
    REQUIRE(folder != NULL);
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

struct gguf *open_as_gguf(struct input input, size_t n_zeros) {
    struct path path = data_path("input-XXXXXX");
    const int descriptor = mkstemp(path.text);
    REQUIRE(write(descriptor, input.data, input.size) == (ssize_t)input.size);
    REQUIRE(ftruncate(descriptor, (off_t)(input.size + n_zeros)) == 0);
    close(descriptor);
    struct gguf *file = gguf_open(path.text, &(struct error){""});
    unlink(path.text);
    return file;
}

struct gguf *open_data_file(const char *name) {
    struct error err;
    struct gguf *file = gguf_open(data_path(name).text, &err);
    require(file, &err);
    return file;
}

void own_worker_start(struct own_worker *worker, uint32_t n_threads, enum keeping keeping) {
    const struct path cache = data_path("strips");
    const struct source_choice sources = {.cache_folder = cache.text,
                                          .cache_bytes = WORKER_BYTES,
                                          .skips_cache = keeping != KEEPS_ON_DISK,
                                          .drops_weights = keeping != KEEPS_IN_MEMORY};
    const struct device_choice devices = {"CPU", WORKER_BYTES, {.n_threads = n_threads}};
    struct addresses addresses;
    struct error err;
    worker->endpoint = (struct endpoint){.host = "127.0.0.1"};
    require(sources_open(&worker->sources, &sources, &err) &&
                devices_open(&devices, &worker->sources, &worker->offers, &err) &&
                endpoint_resolve(&worker->endpoint, 1, &addresses, &err),
            &err);
    worker->listener =
        listener_new(&(struct listener_settings){.address = addresses.items[0]}, &err);
    require(worker->listener, &err);
    worker->endpoint.port = listener_port(worker->listener);
    require(endpoint_resolve(&worker->endpoint, 1, &addresses, &err), &err);
    worker->address = addresses.items[0];
    worker->server = server_new(worker->listener, &worker->offers, &err);
    require(worker->server, &err);
}
