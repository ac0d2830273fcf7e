#define _GNU_SOURCE /* NOLINT: for O_TMPFILE and POLLRDHUP */
#include "engine/base/platform.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "kernels/numbers.h"

#if defined(HAS_FENCES) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)(start), (void)(bytes))
#endif

#ifndef MAP_NORESERVE
#define MAP_NORESERVE 0
#endif
#ifndef POLLRDHUP
#define POLLRDHUP 0
#endif

enum { HUGE_PAGE_BYTES = 2 << 20 };

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

void platform_fence(const void *start, size_t bytes) {
    ASAN_POISON_MEMORY_REGION(start, bytes);
}

void platform_unfence(const void *start, size_t bytes) {
    ASAN_UNPOISON_MEMORY_REGION(start, bytes);
}

void *platform_map(size_t used_bytes, enum page_kind kind) {
    const size_t bytes = round_up(used_bytes + FENCE_BYTES, page_bytes());
    const size_t slack = kind == PAGES_HUGE && bytes >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *mapping = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) // NOLINT(performance-no-int-to-ptr)
        return NULL;
    char *start = mapping;
    if (slack) {
        const size_t before = -(uintptr_t)mapping % slack;
        start += before;
        if (before)
            munmap(mapping, before);
        munmap(start + bytes, slack - before);
    }
#ifdef MADV_HUGEPAGE
    madvise(start, bytes, kind == PAGES_HUGE ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
    platform_fence(start + used_bytes, FENCE_BYTES);
    return start;
}

void platform_unmap(void *memory, size_t bytes) {
    if (!memory)
        return;
    platform_unfence(memory, round_up(bytes + FENCE_BYTES, page_bytes()));
    munmap(memory, bytes + FENCE_BYTES);
}

void platform_drop_file_pages(const void *start, size_t bytes) {
    const size_t before = (uintptr_t)start % page_bytes();
    madvise((char *)start - before, bytes + before, MADV_DONTNEED);
}

/* Copies what follows `label` on the first line that starts with it. */
static bool read_field(const char *folder, const char *name, const char *label,
                       char value[PATH_MAX]) {
    char path[PATH_MAX + 64], line[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strncmp(line, label, strlen(label)) == 0;
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        snprintf(value, PATH_MAX, "%s", line + strlen(label));
    }
    return found;
}

/* 0 where the field is missing or is a word such as "max". */
static uint64_t read_number(const char *folder, const char *name, const char *label) {
    char value[PATH_MAX];
    return read_field(folder, name, label, value) ? strtoull(value, NULL, 10) : 0;
}

/* The least of `limit` over this process's cgroup (version 2) and its ancestors. */
static uint64_t tightest_cgroup_limit(uint64_t (*limit)(const char *folder)) {
    static const char mount[] = "/sys/fs/cgroup";
    char group[PATH_MAX] = "", folder[PATH_MAX + sizeof mount];
    read_field("/proc/self", "cgroup", "0::", group);
    snprintf(folder, sizeof folder, "%s%s", mount, group);
    uint64_t least = UINT64_MAX;
    for (char *end = strchr(folder, '\0'); end && end >= folder + strlen(mount);
         end = strrchr(folder, '/')) {
        *end = '\0';
        const uint64_t here = limit(folder);
        least = here < least ? here : least;
    }
    return least;
}

static uint64_t cgroup_free_bytes(const char *folder) {
    const uint64_t limit = read_number(folder, "memory.max", "");
    if (!limit)
        return UINT64_MAX;
    const uint64_t reclaimable = read_number(folder, "memory.stat", "inactive_file ") +
                                 read_number(folder, "memory.stat", "active_file ");
    const uint64_t used = read_number(folder, "memory.current", "");
    return limit + reclaimable > used ? limit + reclaimable - used : 0;
}

static uint64_t cgroup_cores(const char *folder) {
    char value[PATH_MAX], *rest;
    if (!read_field(folder, "cpu.max", "", value))
        return UINT64_MAX;
    const uint64_t quota = strtoull(value, &rest, 10), period = strtoull(rest, NULL, 10);
    return quota && period ? divide_up(quota, period) : UINT64_MAX;
}

uint64_t platform_available_bytes(void) {
    uint64_t bytes = 1024 * read_number("/proc", "meminfo", "MemAvailable:");
    if (!bytes)
        bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * page_bytes() / 4 * 3;
    const uint64_t allowed = tightest_cgroup_limit(cgroup_free_bytes);
    return allowed < bytes ? allowed : bytes;
}

uint64_t platform_rss_bytes(void) {
    const uint64_t bytes = 1024 * read_number("/proc/self", "status", "VmRSS:");
    return bytes ? bytes : platform_peak_rss_bytes();
}

uint64_t platform_peak_rss_bytes(void) {
    const uint64_t bytes = 1024 * read_number("/proc/self", "status", "VmHWM:");
    struct rusage usage;
    if (bytes || getrusage(RUSAGE_SELF, &usage) != 0)
        return bytes;
    return (uint64_t)usage.ru_maxrss; /* in bytes on macOS, which has no /proc */
}

unsigned platform_cpu_quota(void) {
    const uint64_t cores = tightest_cgroup_limit(cgroup_cores);
    return cores > UINT_MAX ? 0 : (unsigned)cores;
}

bool platform_program_folder(char *folder, size_t size) {
    const ssize_t length = readlink("/proc/self/exe", folder, size);
    if (length <= 0 || (size_t)length >= size)
        return false;
    folder[length] = '\0';
    char *slash = strrchr(folder, '/');
    if (slash)
        *slash = '\0';
    return slash;
}

void platform_name_thread(const char *name) {
#ifdef __linux__
    prctl(PR_SET_NAME, name);
#else
    (void)name;
#endif
}

int platform_open_unnamed(const char *folder) {
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0)
        return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
    (void)folder;
    return -1;
}

bool platform_give_name(int descriptor, const char *path) {
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

short platform_poll_peer_closed(void) {
    return POLLRDHUP;
}
