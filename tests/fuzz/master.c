/* An input says how to spoil the replies of three real workers, while a master plans, loads,
 * generates and recovers with them.
 *
 * After a byte of options, each change is five bytes and some data: the worker, which of its
 * replies, what to do, where, and the data's size. Whatever comes back, the request must end. */
#include <pthread.h>
#include <stdio.h>

#include "engine/arch/load.h"
#include "kernels/numbers.h"
#include "master/scheduler/generation.h"
#include "tests/fuzz/fuzz.h"

enum { N_WORKERS = 3 };
enum {
    TENSOR_SPLIT = 1,
    THIRD_WORKER = 2,
    WITH_LOCAL = 4,
    ALL_LOGITS = 8,
    NO_LINKS = 0x10,
    MEASURES = 0xf0 /* slow */
};
/* Protobuf takes the last of two values for a field, so appending changes any of a header's. */
enum change { OVERWRITE, APPEND, CUT, REPLACE, DROP_FRAMES, SEND_TWICE, N_CHANGES };

static struct own_worker workers[N_WORKERS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for these two */
static struct input changes;
static size_t n_replies[N_WORKERS];

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
void __real_listener_send(struct listener *listener, const struct route *route,
                          struct message *message);
void __wrap_listener_send(struct listener *listener, const struct route *route,
                          struct message *message);
// NOLINTEND(bugprone-reserved-identifier)

static void change_frame(struct buffer *frame, enum change change, size_t at, struct input data) {
    if (change == CUT || change == REPLACE)
        buffer_truncate(frame, change == CUT ? min_size(at, frame->size) : 0);
    if (change == APPEND || change == REPLACE)
        buffer_append(frame, data.data, data.size);
    for (size_t i = 0; change == OVERWRITE && i < data.size && frame->size > 0; i++)
        frame->data[(at + i) % frame->size] = (char)data.data[i];
}

static void change_message(struct message *message, size_t what, size_t at, struct input data) {
    const size_t chosen = what / N_CHANGES % message->n_frames;
    const size_t n_kept = what % N_CHANGES == DROP_FRAMES ? chosen + 1 : message->n_frames;
    struct message changed = {0};
    for (size_t i = 0; i < n_kept; i++) {
        struct buffer frame = {0};
        buffer_append(&frame, message_frame(message, i).data, message_frame(message, i).size);
        if (i == chosen)
            change_frame(&frame, what % N_CHANGES, at, data);
        message_add(&changed, frame.data, frame.size);
        buffer_free(&frame);
    }
    message_clear(message);
    message_share(message, &changed);
    message_clear(&changed);
}

void __wrap_listener_send(struct listener *listener, const struct route *route,
                          struct message *message) {
    size_t index = 0;
    while (workers[index].listener != listener)
        index++;
    /* A changed port would have a worker dial some other program. */
    const Wire__Reply *sound = message_reply(message, &(struct error){""});
    const bool is_port = sound->kind_case == WIRE__REPLY__KIND_LINKS && sound->links->has_port;
    bool sends_twice = false;
    pthread_mutex_lock(&lock);
    const size_t number = n_replies[index]++;
    for (struct input rest = changes; rest.size > 0;) {
        const size_t worker = take_number(&rest, 1) % N_WORKERS, reply = take_number(&rest, 1);
        const size_t what = take_number(&rest, 1), at = take_number(&rest, 1);
        const struct input data = take_run(&rest, take_number(&rest, 1));
        if (worker == index && reply == number && !is_port) {
            change_message(message, what, at, data);
            sends_twice |= what % N_CHANGES == SEND_TWICE;
        }
    }
    pthread_mutex_unlock(&lock);
    struct message copy = {0};
    message_share(&copy, message);
    if (sends_twice)
        __real_listener_send(listener, route, &copy);
    message_clear(&copy);
    __real_listener_send(listener, route, message);
}

static void set_changes(struct input input) {
    pthread_mutex_lock(&lock);
    changes = input;
    for (size_t i = 0; i < N_WORKERS; i++)
        n_replies[i] = 0;
    pthread_mutex_unlock(&lock);
}

static bool check_token(void *model, int32_t token, const float *logits) {
    (void)logits;
    REQUIRE((uint32_t)token < model_info(model)->n_vocab);
    return true;
}

static void generate(struct cluster *cluster, bool wants_logits) {
    struct error err;
    struct sampler_settings sampling = sampler_defaults();
    sampling.seed = 1;
    sampling.top_k = 4;
    sampling.repeat_penalty = 1.5F;
    struct scheduler *scheduler = scheduler_new(cluster, NULL, &err);
    const struct model *model = cluster_model(cluster);
    struct generation_request generation = {
        .request = {.prompt = (int32_t[]){1, 2, 3}, .n_prompt = 3},
        .max_tokens = 2,
        .sampler = sampler_new(&sampling, model_info(model)->n_vocab, &err),
        .wants_logits = wants_logits,
        .on_token = check_token,
        .context = (void *)model};
    require(scheduler && generation.sampler && generation_add(scheduler, &generation, &err), &err);
    while (scheduler_is_busy(scheduler))
        REQUIRE(scheduler_advance(scheduler, &err) || generation.request.finish == FINISH_FAILED);
    scheduler_free(scheduler);
    sampler_free(generation.sampler);
}

/* A master that misreads its welcome cannot say goodbye, so the leases are ended here. */
static void renew_servers(void) {
    for (struct own_worker *worker = workers; worker < workers + N_WORKERS; worker++) {
        struct error err;
        server_free(worker->server);
        require((worker->server = server_new(worker->listener, &worker->offers, &err)), &err);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static struct gguf *file;
    static struct model *model;
    static unsigned n_runs;
    struct error err;
    if (!file) {
        file = open_data_file("model.gguf");
        require((model = model_new(file, &err)), &err);
        for (size_t i = 0; i < N_WORKERS; i++)
            own_worker_start(&workers[i], 1, i == 1 ? KEEPS_NOTHING : KEEPS_IN_MEMORY);
    }
    struct input input = {data, size};
    const size_t options = take_number(&input, 1);
    struct buffer nodes = {0};
    buffer_append_text(&nodes, options & WITH_LOCAL ? NODE_LOCAL : "");
    const size_t n_workers = options & THIRD_WORKER ? 3 : 2;
    for (size_t i = 0; i < n_workers; i++)
        buffer_printf(&nodes, " %s", endpoint_name(&workers[i].endpoint).text);
    const struct cluster_settings settings = {
        .nodes = buffer_text(&nodes),
        .remote = {.timeout_s = 2},
        .cpu = {.n_threads = 1},
        .devices = "none",
        .mode = options & TENSOR_SPLIT ? SPLIT_TENSOR : SPLIT_LAYER,
        .shares = (double[]){1, 1, 1, 1},
        .n_shares = n_workers + !!(options & WITH_LOCAL),
        .max_offloaded_layers = -1,
        .n_context = 64,
        .cache = CACHE_OF(FORMAT_F16),
        .max_step_rows = 4,
        .n_sequences = 1,
        .remeasures = (options & MEASURES) == MEASURES,
        .has_no_links = options & NO_LINKS,
        .recovers = true,
    };
    set_changes(input);
    struct cluster *cluster = cluster_new(model, &settings, &err);
    if (cluster && cluster_load(cluster, &err))
        generate(cluster, options & ALL_LOGITS);
    cluster_free(cluster);
    set_changes((struct input){0});
    buffer_free(&nodes);
    if (++n_runs % 200 == 0)
        renew_servers();
    return 0;
}
