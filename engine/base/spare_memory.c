#include "engine/base/spare_memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

static atomic_size_t spare_bytes;
static struct {
    pthread_mutex_t lock;
    void (*shrink)(void *context);
    void *context;
} holder = {.lock = PTHREAD_MUTEX_INITIALIZER};

void spare_memory_add(int64_t bytes) {
    spare_bytes += (size_t)bytes;
}

uint64_t spare_memory_bytes(void) {
    return spare_bytes;
}

void spare_memory_set_holder(void (*shrink)(void *context), void *context) {
    pthread_mutex_lock(&holder.lock);
    holder.shrink = shrink;
    holder.context = context;
    pthread_mutex_unlock(&holder.lock);
}

void spare_memory_reclaim(void) {
    pthread_mutex_lock(&holder.lock);
    if (holder.shrink)
        holder.shrink(holder.context);
    pthread_mutex_unlock(&holder.lock);
}

void spare_memory_give_back(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
