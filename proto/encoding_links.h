/* The requests that make direct links, and their replies. As in encoding.h. */
#pragma once

#include "proto/encoding.h"
#include "proto/mesh.h"

void encode_open_links(struct message *message, struct ticket ticket, bool is_fresh);
void encode_connect_links(struct message *message, struct ticket ticket,
                          const struct peer_invitation *invitations, size_t count,
                          double silence_s);
void encode_query_links(struct message *message, struct ticket ticket);
void encode_recall(struct message *message, struct ticket ticket, uint64_t tag);

/* With port 0, `failure` says why there is none. */
void encode_link_port(struct message *message, uint64_t number, uint16_t port, const char *failure);
/* `statuses` is of struct link_status, here and below. */
void encode_link_statuses(struct message *message, uint64_t number, const struct buffer *statuses);

/* One whose address means nothing here gets none. */
MUST_CHECK bool decode_invitation(const Wire__Invitation *wire, struct peer_invitation *invitation,
                                  struct error *err);
void decode_link_statuses(const Wire__Links *wire, struct buffer *statuses);
