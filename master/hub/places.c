#include "master/hub/places.h"

#include <stdlib.h>
#include <string.h>

/* The first of a place's variables that is set decides. */
static const struct rule {
    const char *variable, *within;
} rules[][6] = {
    [PLACE_TOKEN] = {{"HF_TOKEN_PATH", ""},
                     {"HF_HOME", "/token"},
                     {"XDG_CACHE_HOME", "/huggingface/token"},
                     {"HOME", "/.cache/huggingface/token"}},
    [PLACE_HUB_CACHE] = {{"HF_HUB_CACHE", ""},
                         {"HUGGINGFACE_HUB_CACHE", ""},
                         {"HF_HOME", "/hub"},
                         {"XDG_CACHE_HOME", "/huggingface/hub"},
                         {"HOME", "/.cache/huggingface/hub"}},
    [PLACE_LLAMA_CACHE] = {{"LLAMA_CACHE", ""},
                           {"XDG_CACHE_HOME", "/llama.cpp"},
                           {"HOME", "/.cache/llama.cpp"}},
};

struct cache_path place_find(enum place place) {
    const char *home = getenv("HOME");
    for (const struct rule *rule = rules[place]; rule->variable; rule++) {
        const char *value = getenv(rule->variable);
        if (value && home && strncmp(value, "~/", 2) == 0) /* as no shell has, in a unit file */
            return cache_path("%s%s%s", home, value + 1, rule->within);
        if (value && *value)
            return cache_path("%s%s", value, rule->within);
    }
    return (struct cache_path){""};
}
