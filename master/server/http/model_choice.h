/* What a request says of its model. */
#pragma once

#include "master/server/call.h"

/* As catalogue_choose, by the body's "model", or Ollama's older "name", or ?model=. */
MUST_CHECK bool model_choose(struct call *call);

/* Whether its model may be loaded for it: as ?autoload= says, or else the server's flags. */
bool model_may_load(const struct call *call);

bool query_is_on(const char *value); /* it may be NULL */
