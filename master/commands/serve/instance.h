/* One of a server's models, opened and loaded as its flags say. These are for a struct model_host,
 * and a source's options are a struct serve_options. */
#pragma once

#include "master/server/models/catalogue.h"

struct served *instance_open(const struct model_source *source, struct error *err);
MUST_CHECK bool instance_load(struct served *served, struct model_load *load, struct error *err);
void instance_unload(struct served *served);
void instance_close(struct served *served);
