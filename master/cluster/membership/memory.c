#include "master/cluster/membership/memory.h"

#include "engine/base/platform.h"
#include "engine/base/spare_memory.h"
#include "kernels/numbers.h"

/* A worker that fails here fails its next check too. */
void memory_release_unused(struct candidates *candidates) {
    for (size_t i = 0; i < candidates->count; i++) {
        struct candidate *candidate = &candidates->items[i];
        struct error err;
        if (!candidates_is_device_used(candidates, i) && candidate->holding.is_touched &&
            candidate->device->ops->release(candidate->device, NULL, 0, &err))
            candidate_forget_holding(candidate);
    }
}

/* The system counts a sibling's KV cache as free until it is written. */
static uint64_t available_to_master(const struct device *master, const struct siblings *siblings) {
    const uint64_t spare = spare_memory_bytes(), available = platform_available_bytes() + spare;
    const uint64_t held = siblings_held_bytes(siblings, master->info.name);
    const uint64_t untouched =
        held ? held + spare - min_size(platform_rss_bytes(), held + spare) : 0;
    return min_size(master->info.hardware.free_bytes, available - min_size(untouched, available));
}

void memory_recount(struct candidates *candidates, const struct siblings *siblings) {
    const bool master_holds_weights = candidates->items->holding.weights.size > 0;
    const uint64_t master_bytes = available_to_master(candidates->master, siblings);
    for (struct candidate *each = candidates->items; each < candidates->items + candidates->count;
         each++) {
        if (candidate_is_worker(each)) {
            each->info.hardware.free_bytes = each->device->info.hardware.free_bytes;
            each->info.others_bytes = each->device->info.others_bytes;
        }
        if (each->is_master && !master_holds_weights)
            each->info.hardware.free_bytes = master_bytes;
    }
}

bool memory_is_shared(const struct candidates *candidates, const struct siblings *siblings) {
    for (size_t i = 0; i < candidates->count; i++)
        if (siblings_leave_others(siblings, &candidates->items[i].info))
            return true;
    return false;
}

bool memory_was_freed(const struct candidates *candidates) {
    for (size_t i = 0; i < candidates->count; i++) {
        const struct candidate *each = &candidates->items[i];
        if (each->device && each->device->info.others_bytes < each->info.others_bytes)
            return true;
    }
    return false;
}
