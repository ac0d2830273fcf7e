/* /v1/embeddings, and llama-server's own /embedding. */
#pragma once

#include "master/server/call.h"

call_handler handle_embeddings, handle_native_embeddings;
