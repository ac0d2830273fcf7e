#include "engine/base/spare_memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

static atomic_size_t spare_bytes;

void spare_memory_add(int64_t bytes) {
    spare_bytes += (size_t)bytes;
}

uint64_t spare_memory_bytes(void) {
    return spare_bytes;
}

void spare_memory_give_back(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
