#include "engine/exec/cpu/cores.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/platform.h"

struct cores {
    hwloc_topology_t topology;
    hwloc_bitmap_t allowed, listed; /* the second is empty without a list */
};

static bool read_number(const char **text, unsigned long *number) {
    char *end;
    if (**text < '0' || **text > '9')
        return false;
    *number = strtoul(*text, &end, 10);
    *text = end;
    return true;
}

static bool read_range(const char **text, unsigned long *first, unsigned long *last) {
    if (!read_number(text, first))
        return false;
    *last = *first;
    if (**text != '-')
        return true;
    ++*text;
    return read_number(text, last) && *last >= *first;
}

/* hwloc's own reader takes open and backward ranges, and reads 010 as eight. */
static bool read_list(struct cores *cores, const char *list, struct error *err) {
    for (const char *text = list;; text++) {
        unsigned long first, last;
        text += strspn(text, " ");
        if (!read_range(&text, &first, &last) || (*text && *text != ','))
            return fail(err, "\"%s\" is not a list of processors like 0-7,16-23", list);
        for (unsigned long cpu = first; cpu <= last; cpu++) {
            if (cpu > UINT16_MAX || !hwloc_bitmap_isset(cores->allowed, (unsigned)cpu)) {
                char allowed[256];
                hwloc_bitmap_list_snprintf(allowed, sizeof allowed, cores->allowed);
                return fail(err, "processor %lu is not among those that this process may use (%s)",
                            cpu, allowed);
            }
            if (hwloc_bitmap_set(cores->listed, (unsigned)cpu) != 0)
                return fail_no_memory(err);
        }
        if (!*text)
            return true;
    }
}

static bool discover(struct cores *cores, struct error *err) {
    if (!cores || !(cores->allowed = hwloc_bitmap_alloc()) ||
        !(cores->listed = hwloc_bitmap_alloc()))
        return fail_no_memory(err);
    if (hwloc_topology_init(&cores->topology) != 0)
        return fail(err, "hwloc cannot start");
    /* Otherwise it visits every processor in turn, which is slow when they are busy. */
    hwloc_topology_set_flags(cores->topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    if (hwloc_topology_load(cores->topology) != 0)
        return fail(err, "hwloc cannot find this machine's processors");
    if (hwloc_get_cpubind(cores->topology, cores->allowed, HWLOC_CPUBIND_THREAD) != 0)
        hwloc_bitmap_copy(cores->allowed, hwloc_topology_get_allowed_cpuset(cores->topology));
    return true;
}

struct cores *cores_new(const char *list, struct error *err) {
    struct cores *cores = calloc(1, sizeof *cores);
    if (discover(cores, err) && (!list || read_list(cores, list, err)))
        return cores;
    cores_free(cores);
    return NULL;
}

void cores_free(struct cores *cores) {
    if (!cores)
        return;
    if (cores->topology)
        hwloc_topology_destroy(cores->topology);
    hwloc_bitmap_free(cores->allowed);
    hwloc_bitmap_free(cores->listed);
    free(cores);
}

uint32_t cores_count(const struct cores *cores) {
    if (!hwloc_bitmap_iszero(cores->listed))
        return (uint32_t)hwloc_bitmap_weight(cores->listed);
    const int depth = hwloc_get_type_or_below_depth(cores->topology, HWLOC_OBJ_CORE);
    uint32_t count = 0;
    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_by_depth(cores->topology, depth, core));)
        count += hwloc_bitmap_intersects(core->cpuset, cores->allowed) != 0;
    const uint32_t quota = platform_cpu_quota();
    return quota && quota < count ? quota : count ? count : 1;
}

const char *cores_model(const struct cores *cores) {
    hwloc_obj_t package = hwloc_get_obj_by_type(cores->topology, HWLOC_OBJ_PACKAGE, 0);
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    return model ? model : "CPU";
}

void cores_bind(const struct cores *cores, uint32_t thread) {
    if (hwloc_bitmap_iszero(cores->listed))
        return;
    int cpu = hwloc_bitmap_first(cores->listed);
    for (uint32_t turn = thread % cores_count(cores); turn > 0; turn--)
        cpu = hwloc_bitmap_next(cores->listed, cpu);
    hwloc_obj_t processor = hwloc_get_pu_obj_by_os_index(cores->topology, (unsigned)cpu);
    if (processor) /* where the system refuses, the thread runs unbound */
        hwloc_set_cpubind(cores->topology, processor->cpuset, HWLOC_CPUBIND_THREAD);
}
