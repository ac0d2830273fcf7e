/* The engine's shapes, segments, steps and results, to and from messages.
 *
 * Encoding fills an empty message. Decoding checks only that the message has the right form: what
 * it says is for the executor to check. Decoded arrays point into the message. */
#pragma once

#include "proto/message.h"

/* Which request of which lease. */
struct ticket {
    uint64_t lease, number;
};

Wire__Request encode_envelope(struct ticket ticket, Wire__Request__KindCase kind);
Wire__Reply encode_reply_envelope(uint64_t number, Wire__Reply__KindCase kind);

/* A ping or a goodbye. */
void encode_signal(struct message *message, uint64_t lease, Wire__Request__KindCase kind);
void encode_status_query(struct message *message);

void encode_echo(struct message *message, struct ticket ticket, const void *bytes, size_t size);
void encode_measure(struct message *message, struct ticket ticket, const struct speed_trial *trial);
void encode_offer_weight(struct message *message, struct ticket ticket, uint32_t handle,
                         const struct weight_shape *shape, const struct weight_content *content);
void encode_write_strip(struct message *message, struct ticket ticket, uint32_t handle,
                        uint32_t index, const void *rows, size_t bytes);
void encode_add_weight(struct message *message, struct ticket ticket, uint32_t handle,
                       const struct weight_shape *shape);
void encode_write_weight(struct message *message, struct ticket ticket, uint32_t handle,
                         uint32_t first_row, const void *rows, size_t bytes);
void encode_add_state(struct message *message, struct ticket ticket, uint32_t handle,
                      const struct state_shape *shape);
void encode_add_segment(struct message *message, struct ticket ticket, uint32_t handle,
                        const struct segment *segment);
void encode_release(struct message *message, struct ticket ticket, const uint32_t *kept,
                    size_t n_kept);
void encode_run(struct message *message, struct ticket ticket, uint32_t segment,
                const struct step *step, const float *input, size_t n_input);
void encode_resume(struct message *message, struct ticket ticket, uint32_t segment,
                   const struct sum *sum);
void encode_transfer(struct message *message, struct ticket ticket,
                     const struct transfer *transfer);
void encode_cancel(struct message *message, struct ticket run);

void encode_done(struct message *message, uint64_t number);
void encode_refusal(struct message *message, uint64_t number, const char *reason);
void encode_pong(struct message *message, Wire__Pong *pong);
void encode_wanted(struct message *message, uint64_t number, const struct buffer *indices);
void encode_speed(struct message *message, uint64_t number, const struct speed *speed);
void encode_transferred(struct message *message, uint64_t number, const struct buffer *exported);
/* On the wire, `stats->wire_bytes` are only those sent to peers. */
void encode_result(struct message *message, uint64_t number, const struct step_result *result,
                   const struct device_stats *stats);
void encode_recalled(struct message *message, uint64_t number, const struct step_result *result);

struct weight_shape decode_weight_shape(const Wire__AddWeight *wire);
struct state_shape decode_state_shape(const Wire__AddState *wire);
struct frame decode_weight_rows(struct message *message); /* of a strip too */
MUST_CHECK bool decode_content(struct message *message, const Wire__OfferWeight *wire,
                               struct weight_content *content, struct error *err);
/* The caller frees `segment->ops`, even if this fails. */
MUST_CHECK bool decode_segment(const Wire__AddSegment *wire, struct segment *segment,
                               struct error *err);
const float *decode_input(struct message *message, size_t *n_input, struct error *err);
MUST_CHECK bool decode_sum(struct message *message, const Wire__Run *wire, struct sum *sum,
                           struct error *err);
MUST_CHECK bool decode_step(struct message *message, const Wire__Run *wire, struct step *step,
                            struct error *err);
MUST_CHECK bool decode_result(struct message *message, const Wire__Result *wire,
                              struct step_result *result, struct device_stats *stats,
                              struct error *err);
MUST_CHECK bool decode_transfer(struct message *message, const Wire__Transfer *wire,
                                struct transfer *transfer, struct error *err);
struct transfer_result decode_transferred(struct message *message);

/* Copies a peer's text, which may be NULL, cut to fit and with nothing that a terminal obeys. */
void decode_text(char *out, size_t size, const char *text);
