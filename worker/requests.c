#include "worker/requests.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/platform.h"

/* Reading the resident set costs a visit to /proc, which a short step would feel. */
static const double memory_sample_interval_s = 0.1;

/* A request and its reply. */
struct exchange {
    struct offer *offer;
    struct lease *lease;
    const Wire__Request *request;
    struct message *message;
    struct step_result result;
    struct message *reply; /* left empty, it says "done" */
    bool waits;
};

static bool add_weight(struct exchange *exchange, struct error *err) {
    const Wire__AddWeight *wire = exchange->request->add_weight;
    struct weight_shape shape = decode_weight_shape(wire);
    return executor_add_weight(exchange->lease->executor, wire->handle, &shape, err);
}

static bool write_weight(struct exchange *exchange, struct error *err) {
    const Wire__WriteWeight *wire = exchange->request->write_weight;
    struct frame rows = decode_weight_rows(exchange->message);
    return executor_write_weight(exchange->lease->executor, wire->handle, wire->first_row,
                                 rows.data, rows.size, err);
}

static bool offer_weight(struct exchange *exchange, struct error *err) {
    const Wire__OfferWeight *wire = exchange->request->offer_weight;
    const struct weight_shape shape = decode_weight_shape(wire->weight);
    struct lease *lease = exchange->lease;
    struct weight_content content;
    struct buffer wanted = {0};
    if (!lease->loading)
        lease->loading = loading_new(exchange->offer, lease->executor, lease->prefetches, err);
    const bool ok =
        lease->loading && decode_content(exchange->message, wire, &content, err) &&
        loading_offer(lease->loading, wire->weight->handle, &shape, &content, &wanted, err);
    if (ok)
        encode_wanted(exchange->reply, exchange->request->number, &wanted);
    buffer_free(&wanted);
    return ok;
}

static bool write_strip(struct exchange *exchange, struct error *err) {
    const Wire__WriteStrip *wire = exchange->request->write_strip;
    struct frame rows = decode_weight_rows(exchange->message);
    if (!exchange->lease->loading)
        return fail(err, "no weight is offered");
    return loading_write_strip(exchange->lease->loading, wire->handle, wire->index, rows.data,
                               rows.size, err);
}

static bool measure(struct exchange *exchange, struct error *err) {
    const Wire__Measure *wire = exchange->request->measure;
    struct speed speed;
    if (!speed_measure(exchange->offer->backend, &exchange->offer->budget,
                       exchange->lease->max_threads,
                       &(struct speed_trial){wire->format, wire->model_bytes}, &speed, err))
        return false;
    encode_speed(exchange->reply, exchange->request->number, &speed);
    return true;
}

static bool echo(struct exchange *exchange, struct error *err) {
    (void)exchange, (void)err;
    return true;
}

static bool add_state(struct exchange *exchange, struct error *err) {
    const Wire__AddState *wire = exchange->request->add_state;
    struct state_shape shape = decode_state_shape(wire);
    return executor_add_state(exchange->lease->executor, wire->handle, &shape, err);
}

static void end_loading(struct lease *lease) {
    loading_free(lease->loading);
    lease->loading = NULL;
}

static bool release(struct exchange *exchange, struct error *err) {
    const Wire__Release *wire = exchange->request->release;
    for (size_t i = 1; i < wire->n_kept_weights; i++)
        if (wire->kept_weights[i] <= wire->kept_weights[i - 1])
            return fail(err, "the weights to keep are not in rising order");
    end_loading(exchange->lease);
    executor_release(exchange->lease->executor, wire->kept_weights, wire->n_kept_weights);
    return true;
}

static bool add_segment(struct exchange *exchange, struct error *err) {
    const Wire__AddSegment *wire = exchange->request->add_segment;
    end_loading(exchange->lease);
    struct segment segment;
    bool ok = decode_segment(wire, &segment, err) &&
              executor_add_segment(exchange->lease->executor, wire->handle, &segment, err);
    free(segment.ops);
    return ok;
}

static const atomic_bool *cancellation(const struct exchange *exchange) {
    return &exchange->lease->is_cancelled[exchange->request->number % CREDIT_REQUESTS];
}

static bool run(struct exchange *exchange, struct error *err) {
    struct relay *relay = &exchange->lease->links.relay;
    struct step step;
    struct relayed_step relayed = {.segment = exchange->request->run->segment,
                                   .step = &step,
                                   .is_abandoned = cancellation(exchange)};
    relayed.input = decode_input(exchange->message, &relayed.n_input, err);
    const bool ok = relayed.input &&
                    decode_step(exchange->message, exchange->request->run, &step, err) &&
                    relay_run(relay, exchange->lease->executor, &relayed, &exchange->result, err);
    exchange->waits = relay_is_waiting(relay);
    return ok;
}

static bool resume(struct exchange *exchange, struct error *err) {
    const Wire__Run *wire = exchange->request->resume;
    struct sum sum;
    return decode_sum(exchange->message, wire, &sum, err) &&
           executor_resume(exchange->lease->executor, wire->segment, &sum, &exchange->result, err);
}

static bool transfer(struct exchange *exchange, struct error *err) {
    struct transfer transfer;
    struct buffer exported = {0};
    const bool ok =
        decode_transfer(exchange->message, exchange->request->transfer, &transfer, err) &&
        executor_transfer(exchange->lease->executor, &transfer, &exported, err);
    if (ok)
        encode_transferred(exchange->reply, exchange->request->number, &exported);
    buffer_free(&exported);
    return ok;
}

static bool open_links(struct exchange *exchange, struct error *err) {
    return links_open(&exchange->lease->links, exchange->request, exchange->reply, err);
}

static bool connect_links(struct exchange *exchange, struct error *err) {
    return links_connect(&exchange->lease->links, exchange->request->connect_links, err);
}

static bool query_links(struct exchange *exchange, struct error *err) {
    (void)err;
    exchange->waits =
        !links_answer_query(&exchange->lease->links, exchange->request->number, exchange->reply);
    return true;
}

static bool recall(struct exchange *exchange, struct error *err) {
    struct step_result output;
    if (!relay_recall(&exchange->lease->links.relay, exchange->request->recall, &output, err))
        return false;
    encode_recalled(exchange->reply, exchange->request->number, &output);
    return true;
}

/* Every kind that the socket thread does not answer itself. */
static const struct handler {
    bool (*carry_out)(struct exchange *exchange, struct error *err);
    bool takes_memory, has_result;
} handlers[] = {
    [WIRE__REQUEST__KIND_ADD_WEIGHT] = {add_weight, .takes_memory = true},
    [WIRE__REQUEST__KIND_WRITE_WEIGHT] = {write_weight, .takes_memory = false},
    [WIRE__REQUEST__KIND_ADD_STATE] = {add_state, .takes_memory = true},
    [WIRE__REQUEST__KIND_ADD_SEGMENT] = {add_segment, .takes_memory = true},
    [WIRE__REQUEST__KIND_RUN] = {run, .has_result = true},
    [WIRE__REQUEST__KIND_RESUME] = {resume, .has_result = true},
    [WIRE__REQUEST__KIND_OFFER_WEIGHT] = {offer_weight, .takes_memory = true},
    [WIRE__REQUEST__KIND_WRITE_STRIP] = {write_strip, .takes_memory = false},
    [WIRE__REQUEST__KIND_MEASURE] = {measure, .takes_memory = false},
    [WIRE__REQUEST__KIND_ECHO] = {echo, .takes_memory = false},
    [WIRE__REQUEST__KIND_TRANSFER] = {transfer, .takes_memory = false},
    [WIRE__REQUEST__KIND_RELEASE] = {release, .takes_memory = false},
    [WIRE__REQUEST__KIND_OPEN_LINKS] = {open_links, .takes_memory = false},
    [WIRE__REQUEST__KIND_CONNECT_LINKS] = {connect_links, .takes_memory = false},
    [WIRE__REQUEST__KIND_QUERY_LINKS] = {query_links, .takes_memory = false},
    [WIRE__REQUEST__KIND_RECALL] = {recall, .takes_memory = false},
};

bool request_computes(const Wire__Request *request) {
    return handlers[request->kind_case].has_result;
}

/* Other programs may have taken a GPU's memory, so that it runs out below the limit. */
static bool carry_out(const struct handler *handler, struct exchange *exchange, struct error *err) {
    struct offer *offer = exchange->offer;
    if (handler->carry_out(exchange, err))
        return true;
    if (!handler->takes_memory || !offer->backend->ops->available_bytes ||
        !offer->budget.idle_bytes)
        return false;
    budget_drop_idle(&offer->budget, offer->backend, 0);
    return handler->carry_out(exchange, err);
}

static void count_step(struct lease *lease, double started_at) {
    double now = clock_seconds();
    lease->stats.busy_seconds += now - started_at;
    lease->stats.wire_bytes += relay_take_sent_bytes(&lease->links.relay);
    if (now - lease->memory_sampled_at < memory_sample_interval_s)
        return;
    lease->memory_sampled_at = now;
    lease->stats.rss_bytes = platform_rss_bytes();
    lease->stats.peak_rss_bytes = platform_peak_rss_bytes();
}

static void name_other_holders(struct lease_table *leases, const struct lease *lease,
                               struct error *err) {
    struct buffer others = {0};
    leases_describe_others(leases, lease, &others);
    if (others.size > 0)
        error_set(err, "%s; %s", err->message, buffer_text(&others));
    buffer_free(&others);
}

enum request_outcome request_carry_out(struct offer *offer, struct lease_table *leases,
                                       struct lease *lease, const Wire__Request *request,
                                       struct message *message, struct message *reply) {
    const struct handler *handler = &handlers[request->kind_case];
    struct exchange exchange = {
        .offer = offer, .lease = lease, .request = request, .message = message, .reply = reply};
    struct error err;
    if (!lease->executor)
        lease->executor = executor_new(offer->backend, &offer->budget, lease->max_threads, &err);
    if (lease->executor)
        executor_watch(lease->executor, cancellation(&exchange));
    double started_at = clock_seconds();

    if (!lease->executor || !carry_out(handler, &exchange, &err)) {
        if (handler->takes_memory)
            name_other_holders(leases, lease, &err);
        encode_refusal(reply, request->number, err.message);
    } else if (exchange.waits) {
        count_step(lease, started_at);
        return REQUEST_WAITS;
    } else if (handler->has_result) {
        count_step(lease, started_at);
        encode_result(reply, request->number, &exchange.result, &lease->stats);
    } else {
        lease->held_bytes = executor_used_bytes(lease->executor);
        if (reply->n_frames == 0 && !reply->flaw)
            encode_done(reply, request->number);
    }
    if (reply->flaw) {
        error_set(&err, "cannot reply: %s", reply->flaw);
        message_clear(reply);
        encode_refusal(reply, request->number, err.message);
    }
    return exchange.result.suspended ? REQUEST_SUSPENDED : REQUEST_ANSWERED;
}
