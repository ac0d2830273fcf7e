/* The routes that need only the tokenizer and the template. */
#pragma once

#include "master/server/call.h"

call_handler handle_tokenize, handle_detokenize, handle_apply_template;
