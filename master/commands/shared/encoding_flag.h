/* --encoding, for the commands that read text files. */
#pragma once

#include "engine/base/flags.h"

extern const struct flag encoding_flags[]; /* fills a const char *, which stays NULL without it */
