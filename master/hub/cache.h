/* The folder of one repository in the cache:
 *
 *     owner/name/VERSION/FILE    the files of one model; VERSION follows from their contents
 *     owner/name/refs/quant      holds the "VERSION/FILE" that this name last meant
 *
 * So a commit that leaves a model's files alone costs no download. A FILE may be a symbolic link
 * into another program's cache, and nothing is ever written through one. */
#pragma once

#include <limits.h>

#include "engine/base/observer.h"
#include "master/hub/choice.h"

struct cache_path {
    char text[PATH_MAX];
};

/* cache_locate leaves room for every path in the cache, so this need not fail. */
struct cache_path cache_path(const char *format, ...) PRINTF_LIKE(1);

/* Touches nothing on disk. */
MUST_CHECK bool cache_locate(struct cache_path *cache, const char *repository, struct error *err);
struct cache_path cache_version_folder(const struct cache_path *cache, const struct choice *choice);

/* Whether all the parts of a model are there, at their full length. */
MUST_CHECK bool cache_check_model(const char *path, struct error *err);

/* `quant` may be empty. Only a model that passes that check is recalled, and no companion of one.
 */
bool cache_recall(const struct cache_path *cache, const char *quant, struct cache_path *model);
MUST_CHECK bool cache_remember(const struct cache_path *cache, const char *quant,
                               const struct cache_path *model, struct error *err);

/* Goes through the models that have been remembered, and opens none. Names are in lower case.
 * `quant` is empty only for a default that was never asked for by its type. */
typedef void cache_visitor(void *context, const char *repository, const char *quant,
                           const char *path);
void cache_visit_models(cache_visitor *visit, void *context);

/* Makes a version's folder and waits until no other pull is working in it. Returns a descriptor,
 * whose closing ends the lock, or -1. */
int cache_lock(const char *folder, const struct observer *observer, struct error *err);

/* Removes the files of a version's folder that match a shell pattern. */
void cache_remove(const char *folder, const char *pattern);
