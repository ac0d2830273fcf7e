#include "engine/exec/cuda.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/platform.h"
#include "engine/exec/cuda_module.h"
#include "engine/exec/self_test.h"
#include "kernels/numbers.h"

#define MODULE_FILE "shoal-cuda.so"
#define MODULE_VARIABLE "SHOAL_CUDA_MODULE" /* another path to it */
#define DRIVER_FILE "libcuda.so.1"

/* From the program's folder: after `meson install`, and in the build tree. */
static const char *const module_folders[] = {("../" SHOAL_MODULE_FOLDER), "../engine/exec/cuda"};

static bool find_module(char path[PATH_MAX], struct error *err) {
    char program[PATH_MAX];
    if (platform_program_folder(program, sizeof program)) {
        for (size_t i = 0; i < COUNT_OF(module_folders); i++) {
            const int length =
                snprintf(path, PATH_MAX, "%s/%s/" MODULE_FILE, program, module_folders[i]);
            if (length < PATH_MAX && access(path, F_OK) == 0)
                return true;
        }
    }
    return fail(err, "this build has no CUDA module (" MODULE_FILE "); install shoal-cuda, or "
                     "the CUDA toolkit and build with -Dcuda=enabled");
}

bool cuda_is_installed(void) {
    char path[PATH_MAX];
    struct error ignored;
    return find_module(path, &ignored);
}

/* The module is never unloaded, since the CUDA runtime leaves threads and exit handlers behind. */
static const struct cuda_module *load_module(struct error *err) {
    char found[PATH_MAX];
    const char *path = getenv(MODULE_VARIABLE);
    if (!path || !*path) {
        if (!find_module(found, err))
            return NULL;
        path = found;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct cuda_module *module = library ? dlsym(library, CUDA_MODULE_SYMBOL) : NULL;
    if (!module) {
        error_set(err, "cannot load the CUDA module: %s", dlerror());
        return NULL;
    }
    if (strcmp(module->version, SHOAL_VERSION) != 0) {
        error_set(err, "%s is from Shoal %s, but this is %s; install them together", path,
                  module->version, SHOAL_VERSION);
        return NULL;
    }
    return module;
}

bool cuda_list(struct cuda_gpus *list, struct error *err) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *path = getenv(MODULE_VARIABLE);
    list->has_driver = false;
    list->count = 0;
    if (visible && !*visible)
        return fail(err, "CUDA_VISIBLE_DEVICES is empty");
    if ((!path || !*path) && !dlopen(DRIVER_FILE, RTLD_LAZY | RTLD_LOCAL))
        return fail(err, "this machine has no NVIDIA driver (" DRIVER_FILE ")");
    list->has_driver = true;
    const struct cuda_module *module = load_module(err);
    return module && module->list(list, err);
}

struct backend *cuda_backend_new(uint32_t index, struct error *err) {
    const struct cuda_module *module = load_module(err);
    struct backend *backend = module ? module->open(index, err) : NULL;
    if (backend && self_test(backend, err))
        return backend;
    backend_free(backend);
    error_prefix(err, "CUDA%u", index);
    return NULL;
}
