/* Looks for a worker's device in the background, until it has a new lease on it. */
#pragma once

#include "engine/base/doorbell.h"
#include "master/cluster/remote_device.h"

struct scout;

/* The settings outlive it. It rings `news` once it has the device. */
struct scout *scout_new(const struct remote_origin *origin, const struct remote_settings *settings,
                        struct doorbell *news, struct error *err);
void scout_free(struct scout *scout); /* with the device, unless that was taken */

/* NULL until it is found. The caller gives it its name. */
struct device *scout_take(struct scout *scout);
/* Whether its latest try found something there, but no worker that it can use. */
bool scout_was_refused(struct scout *scout, struct error *cause);
