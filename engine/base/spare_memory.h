/* Spare memory: what this process holds, but gives back as soon as the machine runs short. Like the
 * system's own cache of files, it counts as free when a model is planned. Any thread may use this.
 */
#pragma once

#include <stdint.h>

void spare_memory_add(int64_t bytes);
uint64_t spare_memory_bytes(void);

/* Names the one holder of such memory, or none with NULL. Once this returns, the earlier one is not
 * called any more. */
void spare_memory_set_holder(void (*shrink)(void *context), void *context);
/* Has the holder give up what the machine needs. Call it often while taking much memory. */
void spare_memory_reclaim(void);

/* Hands what has been freed to the system. An allocator would keep most of it. */
void spare_memory_give_back(void);
