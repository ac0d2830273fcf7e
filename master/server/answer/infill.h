/* Filling in the middle: prompts that give a model the text before a gap and the text after it. */
#pragma once

#include "master/server/answer/translation.h"

MUST_CHECK bool infill_is_supported(const struct served *served);
/* Or refuses the call. */
MUST_CHECK bool infill_check(struct call *call);

/* For /infill, and for a body with `prompt` and `suffix`. The model must support it. */
translator infill_translate, infill_translate_suffix;
