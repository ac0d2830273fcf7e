/* A block's threads are coroutines. Each warp runs alone until the block's next barrier, and each
 * lane until the warp's, forwards in one block and backwards in the next. So wherever a barrier is
 * missing, some thread reads too early.
 *
 * This file is built without the sanitizers, which would take a switch of stacks for an error. */
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "tests/gpu/emulation/emulation.h"

/* Callers must assume that these functions change every register that any function may. */
#if __has_attribute(noipa)
#define OPAQUE __attribute__((noipa))
#else
#define OPAQUE __attribute__((noinline))
#endif

using emulation::N_LANES;

dim3 threadIdx, blockIdx, blockDim, gridDim; // NOLINT(cert-err58-cpp): they cannot throw

namespace {

constexpr size_t MAX_THREADS = 1024, MAX_SHARED_BYTES = 48 << 10, MAX_GRID_SIDE = 65535;
constexpr size_t STACK_BYTES = (256 << 10) + 4096;

/* Far faster than swapcontext, which makes a system call. */
struct resume_point {
    void *words[5];
};

enum state { READY, AT_WARP, AT_BLOCK, ENDED };

struct thread {
    resume_point point;
    enum state state;
    bool exists;
};

struct {
    thread threads[MAX_THREADS];
    resume_point scheduler;
    const std::function<void()> *kernel;
    float *shared;
    unsigned running, n_exchanges;
    bool is_backwards;
    emulation::slot slots[2][N_LANES]; /* one is read while the next is filled */
} block;

/* Of shared memory, by kernel. */
std::map<const void *, size_t> &allowances() {
    thread_local std::map<const void *, size_t> own;
    return own;
}

OPAQUE void jump(resume_point *to) {
    __builtin_longjmp(to->words, 1);
}

OPAQUE void switch_to(resume_point *from, resume_point *to) {
    if (!__builtin_setjmp(from->words))
        jump(to);
}

void stop_at(state state) {
    thread &own = block.threads[block.running];
    own.state = state;
    switch_to(&own.point, &block.scheduler);
}

void run_kernels() {
    for (;;) {
        (*block.kernel)();
        stop_at(ENDED);
    }
}

OPAQUE void start_thread() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {};
    context.uc_stack.ss_size = STACK_BYTES;
    context.uc_stack.ss_sp =
        mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (context.uc_stack.ss_sp == MAP_FAILED)
        emulation::fault("the host is out of memory");
    context.uc_stack.ss_size -= block.running % 64 * 64; /* staggered, for the host's caches */
    makecontext(&context, run_kernels, 0);
    block.threads[block.running].exists = true;
    if (!__builtin_setjmp(block.scheduler.words))
        setcontext(&context);
}

unsigned in_order(unsigned index, unsigned count) {
    return block.is_backwards ? count - 1 - index : index;
}

state resume(unsigned index) {
    thread &own = block.threads[block.running = index];
    threadIdx = {index % blockDim.x, index / blockDim.x, 0};
    if (!own.exists)
        start_thread();
    else if (own.state != ENDED)
        switch_to(&block.scheduler, &own.point);
    return own.state;
}

/* Whether it waits at the block's barrier. */
bool run_warp(unsigned warp) {
    for (;; block.n_exchanges++) {
        unsigned counts[ENDED + 1] = {};
        for (unsigned i = 0; i < N_LANES; i++)
            counts[resume(warp * N_LANES + in_order(i, N_LANES))]++;
        if (!counts[AT_WARP])
            return counts[AT_BLOCK];
        if (counts[AT_WARP] != N_LANES)
            emulation::fault("only some lanes took part in an operation of their whole warp");
    }
}

void run_block(size_t shared_bytes) {
    const unsigned n_warps = blockDim.x * blockDim.y / N_LANES;
    std::vector<float> shared(shared_bytes / sizeof(float), NAN);
    block.shared = shared.data();
    block.is_backwards = !block.is_backwards;
    for (unsigned i = 0; i < n_warps * N_LANES; i++)
        block.threads[i].state = READY;
    for (bool is_waiting = true; is_waiting;) {
        is_waiting = false;
        for (unsigned i = 0; i < n_warps; i++)
            is_waiting |= run_warp(in_order(i, n_warps));
    }
}

} // namespace

bool emulation::allow_shared_bytes(const void *kernel, size_t bytes) {
    allowances()[kernel] = bytes;
    return bytes <= most_shared_bytes();
}

bool emulation::is_launchable(const void *kernel, dim3 blocks, dim3 threads, size_t shared_bytes) {
    return blocks.x && blocks.y && blocks.z && blocks.y <= MAX_GRID_SIDE &&
           blocks.z <= MAX_GRID_SIDE && threads.x && threads.y && threads.z == 1 &&
           threads.x % N_LANES == 0 && (size_t)threads.x * threads.y <= MAX_THREADS &&
           shared_bytes <= std::max(MAX_SHARED_BYTES, allowances()[kernel]);
}

void emulation::run_grid(dim3 blocks, dim3 threads, size_t shared_bytes,
                         const std::function<void()> &kernel) {
    gridDim = blocks;
    blockDim = threads;
    block.kernel = &kernel;
    for (blockIdx.z = 0; blockIdx.z < blocks.z; blockIdx.z++)
        for (blockIdx.y = 0; blockIdx.y < blocks.y; blockIdx.y++)
            for (blockIdx.x = 0; blockIdx.x < blocks.x; blockIdx.x++)
                run_block(shared_bytes);
}

unsigned emulation::lane() {
    return block.running % N_LANES;
}

float *emulation::dynamic_shared() {
    return block.shared;
}

void emulation::await_block() {
    stop_at(AT_BLOCK);
}

emulation::slot *emulation::own_slot() {
    return &block.slots[block.n_exchanges % 2][lane()];
}

const emulation::slot *emulation::await_warp() {
    const slot *slots = block.slots[block.n_exchanges % 2];
    stop_at(AT_WARP);
    return slots;
}
