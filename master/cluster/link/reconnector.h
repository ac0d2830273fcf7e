/* Looks for a worker's device in the background, until it has a new lease on it. */
#pragma once

#include "engine/base/doorbell.h"
#include "master/cluster/link/remote_device.h"

struct reconnector;

/* The settings outlive it. It rings `reconnected` once it has the device. */
struct reconnector *reconnector_new(const struct remote_origin *origin,
                                    const struct remote_settings *settings,
                                    struct doorbell *reconnected, struct error *err);
void reconnector_free(struct reconnector *reconnector); /* with the device, unless that was taken */

/* NULL until it is found. The caller gives it its name. */
struct device *reconnector_take(struct reconnector *reconnector);
/* Whether its latest try found something there, but no worker that it can use. */
bool reconnector_was_refused(struct reconnector *reconnector, struct error *cause);
