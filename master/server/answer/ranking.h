/* /v1/rerank: documents in the order of how well they answer a query. */
#pragma once

#include "master/server/call.h"

call_handler handle_rerank;
