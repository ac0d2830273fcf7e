/* What POSIX lacks. Every Linux-only call is behind this header, with a portable fallback, but for
 * the getauxval with which kernels/kernels.c, a layer below, asks for an Arm processor's features.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum page_kind {
    PAGES_SMALL, /* for memory that may stay mostly unused */
    PAGES_HUGE,  /* for memory that is filled and then streamed */
};

/* AddressSanitizer knows nothing of mapped memory. In its builds, a fence follows each mapping and
 * each buffer that is cut from one; in others, fences take no room. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define HAS_FENCES 1
#endif
#endif
#if defined(HAS_FENCES) || defined(__SANITIZE_ADDRESS__)
enum { FENCE_BYTES = 4096 };
#else
enum { FENCE_BYTES = 0 };
#endif
void platform_fence(const void *start, size_t bytes);
void platform_unfence(const void *start, size_t bytes); /* platform_unmap does this itself */

/* Zeroed, page-aligned memory that is committed as it is touched, or NULL. */
void *platform_map(size_t bytes, enum page_kind kind);
void platform_unmap(void *memory, size_t bytes); /* accepts NULL */

/* Takes a part of a read-only file mapping out of the resident set. It stays readable. */
void platform_drop_file_pages(const void *start, size_t bytes);

/* Memory that this process could still take without swapping, within its cgroup's limits. */
uint64_t platform_available_bytes(void);

/* This process's resident set, now and at its largest. */
uint64_t platform_rss_bytes(void);
uint64_t platform_peak_rss_bytes(void);

/* The cgroup's CPU quota, rounded up to whole cores; 0 if there is none. */
unsigned platform_cpu_quota(void);

/* The folder that holds the running program; false if it is unknown or does not fit. */
bool platform_program_folder(char *folder, size_t size);

/* Names the calling thread, for `top -H` and debuggers. */
void platform_name_thread(const char *name);

/* A file in that folder that has no name, so it vanishes however the process ends; or -1, as on
 * systems without such files. The second gives it a name that is not taken, or sets errno. */
int platform_open_unnamed(const char *folder);
bool platform_give_name(int descriptor, const char *path);

/* The event for poll that a socket's peer has stopped sending, even behind unread bytes; or 0. */
short platform_poll_peer_closed(void);
