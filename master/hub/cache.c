#include "master/hub/cache.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/atomic_file.h"
#include "engine/base/folders.h"
#include "master/hub/companion.h"

enum { INNER_PATH_BYTES = 320, VERSION_BYTES = 6, LOCK_POLL_NS = 50 * 1000 * 1000 };

struct cache_path cache_path(const char *format, ...) {
    struct cache_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

/* The hub ignores case, and one model should not be stored twice. */
static struct cache_path lower_case(const char *text) {
    struct cache_path lower = cache_path("%s", text);
    for (char *at = lower.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return lower;
}

bool cache_locate(struct cache_path *cache, const char *repository, struct error *err) {
    struct buffer base = {0};
    const bool is_found = folders_find_cache(&base, err);
    *cache = cache_path("%s/models/%s", buffer_text(&base), lower_case(repository).text);
    buffer_free(&base);
    if (!is_found)
        return false;
    return strlen(cache->text) + INNER_PATH_BYTES < sizeof cache->text ||
           fail(err, "the cache's path is too long; set XDG_CACHE_HOME to a shorter one");
}

struct cache_path cache_version_folder(const struct cache_path *cache,
                                       const struct choice *choice) {
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    const struct remote_file *files = BUFFER_ITEMS(&choice->files, struct remote_file);
    for (size_t i = 0; i < BUFFER_COUNT(&choice->files, struct remote_file); i++) {
        crypto_hash_sha256_update(&hash, (const uint8_t *)files[i].name, strlen(files[i].name) + 1);
        crypto_hash_sha256_update(&hash, (const uint8_t *)files[i].id, strlen(files[i].id) + 1);
    }
    unsigned char digest[crypto_hash_sha256_BYTES];
    char hex[2 * VERSION_BYTES + 1];
    crypto_hash_sha256_final(&hash, digest);
    return cache_path("%s/%s", cache->text, sodium_bin2hex(hex, sizeof hex, digest, VERSION_BYTES));
}

static struct cache_path ref_path(const struct cache_path *cache, const char *quant) {
    return cache_path("%s/refs/%s", cache->text, *quant ? lower_case(quant).text : "default");
}

static bool read_ref(const struct cache_path *cache, const char *quant, struct cache_path *model) {
    char line[INNER_PATH_BYTES] = "";
    FILE *ref = fopen(ref_path(cache, quant).text, "r");
    if (!ref)
        return false;
    const bool ok = fgets(line, sizeof line, ref);
    fclose(ref);
    *model = cache_path("%s/%.*s", cache->text, (int)strcspn(line, "\n"), line);
    return ok;
}

bool cache_check_model(const char *path, struct error *err) {
    struct gguf *file = gguf_open(path, err);
    const bool ok = file;
    gguf_free(file);
    return ok;
}

bool cache_recall(const struct cache_path *cache, const char *quant, struct cache_path *model) {
    struct error ignored;
    struct gguf *file = read_ref(cache, quant, model) ? gguf_open(model->text, &ignored) : NULL;
    const bool ok = file && companion_rule_out(file, &ignored);
    gguf_free(file);
    return ok;
}

bool cache_remember(const struct cache_path *cache, const char *quant,
                    const struct cache_path *model, struct error *err) {
    struct cache_path known;
    if (read_ref(cache, quant, &known) && strcmp(known.text, model->text) == 0)
        return true; /* the cache may well be read-only */
    const struct cache_path line = cache_path("%s\n", model->text + strlen(cache->text) + 1);
    struct atomic_file ref = {0};
    const bool ok = folders_make(cache_path("%s/refs", cache->text).text, 0777, err) &&
                    atomic_file_open(&ref, ref_path(cache, quant).text, err) &&
                    atomic_file_write(&ref, line.text, strlen(line.text), err) &&
                    atomic_file_commit(&ref, err);
    atomic_file_close(&ref);
    return ok;
}

static bool has_named_ref(const struct cache_path *cache, const char *model) {
    DIR *refs = opendir(cache_path("%s/refs", cache->text).text);
    bool is_found = false;
    for (const struct dirent *ref; refs && !is_found && (ref = readdir(refs));) {
        struct cache_path named;
        is_found = strcmp(ref->d_name, "default") != 0 && read_ref(cache, ref->d_name, &named) &&
                   strcmp(named.text, model) == 0;
    }
    if (refs)
        closedir(refs);
    return is_found;
}

void cache_visit_models(cache_visitor *visit, void *context) {
    struct cache_path root;
    struct buffer pattern = {0};
    glob_t refs = {0};
    if (!cache_locate(&root, "", &(struct error){""}))
        return;
    for (const char *at = root.text; *at; at++)
        buffer_printf(&pattern, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    buffer_append_text(&pattern, "*/*/refs/*");
    glob(buffer_text(&pattern), 0, NULL, &refs);
    for (size_t i = 0; i < refs.gl_pathc; i++) {
        const char *ref = refs.gl_pathv[i], *quant = strrchr(ref, '/') + 1;
        const struct cache_path cache =
            cache_path("%.*s", (int)(quant - strlen("/refs/") - ref), ref);
        const bool is_default = strcmp(quant, "default") == 0;
        struct cache_path model;
        if (read_ref(&cache, quant, &model) && !(is_default && has_named_ref(&cache, model.text)))
            visit(context, cache.text + strlen(root.text), is_default ? "" : quant, model.text);
    }
    globfree(&refs);
    buffer_free(&pattern);
}

/* The holder's own deadlines bound this wait, and the system frees the lock of one that dies. */
static bool wait_for_lock(int descriptor, const char *folder, const struct observer *observer,
                          struct error *err) {
    for (bool is_first = true; flock(descriptor, LOCK_EX | LOCK_NB) != 0; is_first = false) {
        if (errno != EWOULDBLOCK)
            return fail(err, "cannot lock %s: %s", folder, strerror(errno));
        if (is_first)
            observer_notice(observer, "waiting for another pull of this model");
        nanosleep(&(struct timespec){0, LOCK_POLL_NS}, NULL);
        if (!observer_check(observer, err))
            return false;
    }
    return true;
}

int cache_lock(const char *folder, const struct observer *observer, struct error *err) {
    int descriptor = -1;
    if (folders_make(folder, 0777, err)) {
        descriptor = open(cache_path("%s/.lock", folder).text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (descriptor < 0)
            error_set(err, "cannot write in %s: %s", folder, strerror(errno));
    }
    if (descriptor < 0) {
        error_set(err, "%s. Set XDG_CACHE_HOME to a folder that you can write in", err->message);
    } else if (!wait_for_lock(descriptor, folder, observer, err)) {
        close(descriptor);
        descriptor = -1;
    }
    return descriptor;
}

void cache_remove(const char *folder, const char *pattern) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing))
        if (fnmatch(pattern, entry->d_name, 0) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}
