/* GPU 0 has tensor cores, and GPU 1 is as old as the kernels allow. CUDA_VISIBLE_DEVICES chooses
 * among them. Their memory is mapped only while their work runs, and is poisoned between
 * allocations.
 *
 * $EMULATED_GPU_RIVAL names a file with the MiB that another program holds on each. With
 * $EMULATED_GPU_HIDES_RIVAL set, that shows only when an allocation fails. */
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <vector>

#include "tests/gpu/emulation/emulation.h"

namespace {

constexpr size_t TOTAL_BYTES = 1 << 30, ALIGNMENT = 256, GAP = 4096;
constexpr size_t SPAN_BYTES = 2 * TOTAL_BYTES; /* room for the gaps */
constexpr int VERSIONS[] = {90, 61};

struct memory {
    char *base = nullptr;
    std::map<size_t, size_t> allocations; /* sizes, by offset */
    size_t used_bytes = 0;
};

struct machine {
    std::recursive_mutex lock;
    memory devices[std::size(VERSIONS)];
    std::map<void *, size_t> pinned;
    int running = 0, running_version = 0; /* the device whose work runs */
};

machine &the_machine() {
    static machine *const only = new machine;
    return *only;
}

thread_local int current = 0;

std::vector<int> visible_versions() {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    std::vector<int> versions;
    for (list = list ? list : "0,1"; *list == '0' || *list == '1'; list += list[1] ? 2 : 1)
        versions.push_back(VERSIONS[*list - '0']);
    versions.resize(std::min(versions.size(), std::size(VERSIONS)));
    return versions;
}

size_t shared_bytes_of(int version) {
    return (version >= 80 ? 99 : 48) << 10;
}

size_t free_bytes(bool counts_rival) {
    size_t rival_mib = 0;
    if (const char *path = getenv("EMULATED_GPU_RIVAL"); path && counts_rival)
        std::ifstream(path) >> rival_mib;
    const size_t taken = the_machine().devices[current].used_bytes + (rival_mib << 20);
    return TOTAL_BYTES - std::min(taken, TOTAL_BYTES);
}

char *map_memory(size_t bytes, int access) {
    void *start = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        emulation::fault("the host is out of memory");
    madvise(start, bytes, MADV_HUGEPAGE); /* so that changing its protection is quick */
    return (char *)start;
}

bool is_in_a_span(const char *pointer) {
    const std::lock_guard guard(the_machine().lock);
    return std::any_of(std::begin(the_machine().devices), std::end(the_machine().devices),
                       [=](const memory &own) {
                           return own.base && (uintptr_t)pointer - (uintptr_t)own.base < SPAN_BYTES;
                       });
}

} // namespace

void emulation::fault(const char *what) {
    fprintf(stderr, "emulated GPU: %s\n", what);
    abort();
}

int emulation::current_device() {
    return current;
}

int emulation::ptx_version() {
    return visible_versions().at(current);
}

size_t emulation::most_shared_bytes() {
    return shared_bytes_of(ptx_version());
}

bool emulation::has_tensor_cores() {
    return the_machine().running_version >= 75;
}

void emulation::on_device(int device, const std::function<void()> &work) {
    const std::lock_guard guard(the_machine().lock);
    const memory *own = &the_machine().devices[device];
    the_machine().running = device;
    the_machine().running_version = visible_versions().at(device);
    if (own->base && mprotect(own->base, SPAN_BYTES, PROT_READ | PROT_WRITE) != 0)
        fault("the host is out of memory");
    work();
    if (own->base)
        mprotect(own->base, SPAN_BYTES, PROT_NONE);
}

bool emulation::is_on_device(const void *address) {
    const memory *own = &the_machine().devices[the_machine().running];
    const size_t offset = (uintptr_t)address - (uintptr_t)own->base;
    auto after = own->allocations.upper_bound(offset);
    return after-- != own->allocations.begin() && offset - after->first < after->second;
}

void emulation::check_pointers(const void *object, size_t bytes) {
    for (size_t at = 0; at + sizeof(char *) <= bytes; at += sizeof(char *)) {
        char *pointer, name[1];
        memcpy(&pointer, (const char *)object + at, sizeof pointer);
        if ((uintptr_t)pointer >> 44 == 0) /* two small numbers */
            continue;
        if (is_in_a_span(pointer)) /* asking the sanitizer is slow */
            continue;
        void *start = nullptr;
        size_t size = 0;
        if (strcmp(__asan_locate_address(pointer, name, sizeof name, &start, &size), "heap") == 0 &&
            (uintptr_t)pointer - (uintptr_t)start < size)
            fault("a kernel was given a pointer to host memory");
    }
}

const char *cudaGetErrorString(cudaError_t status) {
    static const char *const texts[] = {"no error", "invalid argument", "out of memory",
                                        "the driver is too old", "no device is visible"};
    return texts[status];
}

cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = (int)visible_versions().size();
    return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    const int version = visible_versions().at(device);
    *properties = {"Emulated GPU",          TOTAL_BYTES, version / 10, version % 10, 6, 1 << 20,
                   shared_bytes_of(version)};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if ((size_t)device >= visible_versions().size())
        return cudaErrorInvalidValue;
    current = device;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    const std::lock_guard guard(the_machine().lock);
    *free = free_bytes(!getenv("EMULATED_GPU_HIDES_RIVAL"));
    *total = TOTAL_BYTES;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **start, size_t bytes) {
    const std::lock_guard guard(the_machine().lock);
    memory &own = the_machine().devices[current];
    if (!own.base)
        own.base = map_memory(SPAN_BYTES, PROT_NONE);
    size_t offset = GAP;
    for (const auto &[taken, size] : own.allocations) {
        if (offset + bytes + GAP <= taken)
            break;
        offset = (taken + size + GAP + ALIGNMENT) / ALIGNMENT * ALIGNMENT;
    }
    if (bytes > free_bytes(true) || offset + bytes + GAP > SPAN_BYTES)
        return cudaErrorMemoryAllocation;
    own.used_bytes += own.allocations[offset] = bytes;
    *start = own.base + offset;
    __asan_poison_memory_region(own.base + offset - GAP, GAP);
    __asan_poison_memory_region(own.base + offset + bytes / 8 * 8, GAP);
    __asan_unpoison_memory_region(*start, bytes);
    return cudaSuccess;
}

cudaError_t cudaFree(void *start) {
    const std::lock_guard guard(the_machine().lock);
    memory &own = the_machine().devices[current];
    if (!start)
        return cudaSuccess;
    const auto found = own.allocations.find((uintptr_t)start - (uintptr_t)own.base);
    if (found == own.allocations.end())
        emulation::fault("what was freed is not an allocation of the current device");
    __asan_poison_memory_region(start, found->second);
    own.used_bytes -= found->second;
    own.allocations.erase(found);
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **start, size_t bytes) {
    const std::lock_guard guard(the_machine().lock);
    *start = map_memory(bytes + GAP, PROT_READ | PROT_WRITE);
    __asan_poison_memory_region((char *)*start + bytes, GAP);
    the_machine().pinned[*start] = bytes + GAP;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *start) {
    const std::lock_guard guard(the_machine().lock);
    if (!start)
        return cudaSuccess;
    const size_t bytes = the_machine().pinned.at(start);
    the_machine().pinned.erase(start);
    __asan_unpoison_memory_region(start, bytes);
    munmap(start, bytes);
    return cudaSuccess;
}
