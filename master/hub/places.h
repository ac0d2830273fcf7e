/* Where Hugging Face's tools and llama.cpp keep things, by the variables that they read. */
#pragma once

#include "master/hub/cache.h"

enum place { PLACE_TOKEN, PLACE_HUB_CACHE, PLACE_LLAMA_CACHE };

/* It need not exist, and is "" where not even HOME is set. */
struct cache_path place_find(enum place place);
