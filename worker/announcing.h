/* Tells the LAN of this worker, for masters with `--rpc auto`. */
#pragma once

#include "proto/dns_sd/dns_sd.h"

/* For a worker that listens at `address`, which is not loopback. End it with dns_sd_withdraw. */
struct dns_sd_publisher *announcing_start(const struct address *address, uint16_t port,
                                          const struct keys *keys, struct error *err);
