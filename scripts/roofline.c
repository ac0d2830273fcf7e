/* roofline THREADS: this machine's ceilings for inference, as one JSON object.
 *
 * Generation reads every weight for each token, so memory bounds it. A prompt is bound by
 * multiply-accumulates (MACs). Each figure is the best of every way that this processor has. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/clock.h"
#include "engine/base/platform.h"
#include "engine/base/thread.h"
#include "kernels/numbers.h"

enum {
    MAX_THREADS = 256,
    REPEATS = 3,
    LINE_BYTES = 64,
    MAX_STREAMS = 8,
    MAX_PREFETCH_BYTES = 4096,
    STAGGER_BYTES = 5 * LINE_BYTES, /* keeps the streams out of each other's cache sets */
    TOTAL_READ_BYTES = 1 << 30,     /* far more than a cache holds */
    MIN_THREAD_READ_BYTES = 1 << 27,
    MULTIPLY_ROUNDS = 10 * 1000 * 1000,
    CHAINS = 12, /* independent sums, which hide an instruction's latency */
};

struct job {
    const char *data;
    size_t n_streams, stream_bytes, prefetch_bytes;
    uint64_t sum;
};

typedef void *work(void *job);

#define DEFINE_READER(name, vector_bytes, attributes)                                  \
    attributes static void *name(void *argument) {                                     \
        typedef uint64_t vector __attribute__((vector_size(vector_bytes), may_alias)); \
        struct job *job = argument;                                                    \
        const struct job my = *job;                                                    \
        vector sum = {0};                                                              \
        for (size_t at = 0; at < my.stream_bytes; at += LINE_BYTES)                    \
            for (size_t stream = 0; stream < my.n_streams; stream++) {                 \
                const char *line = my.data + stream * my.stream_bytes + at;            \
                __builtin_prefetch(line + my.prefetch_bytes);                          \
                for (size_t part = 0; part < LINE_BYTES; part += sizeof sum)           \
                    sum ^= *(const vector *)(line + part);                             \
            }                                                                          \
        for (size_t lane = 0; lane < sizeof sum / sizeof job->sum; lane++)             \
            job->sum ^= sum[lane];                                                     \
        return NULL;                                                                   \
    }

/* `instruction` works on register \r, which is each chain's in turn, and on register 15. */
#define DEFINE_MULTIPLIER(name, instruction)                                       \
    static void *name(void *job) {                                                 \
        size_t n_rounds = MULTIPLY_ROUNDS;                                         \
        __asm__ volatile(CLEAR "1: .irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction \
                               "\n.endr\n" REPEAT                                  \
                         : "+r"(n_rounds)                                          \
                         :                                                         \
                         : "cc", REGISTERS);                                       \
        return job;                                                                \
    }

/* The ways that this processor lacks are NULL. */
struct instructions {
    work *read;
    struct multiplier {
        const char *name;
        work *run;
        unsigned n_macs; /* of one instruction */
    } int8[4], f32[2];
};

#if defined(__x86_64__)
#include <cpuid.h>

#define CLEAR "vzeroall\n"
#define REPEAT "dec %0\n jnz 1b\n vzeroupper"
#define REGISTERS                                                                            \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"

DEFINE_READER(read_avx2, 32, __attribute__((target("avx2"))))
DEFINE_READER(read_avx512, 64, __attribute__((target("avx512f"))))
DEFINE_MULTIPLIER(int8_avx2, "vpmaddubsw %%ymm15, %%ymm15, %%ymm\\r")
DEFINE_MULTIPLIER(int8_avx_vnni, "%{vex%} vpdpbusd %%ymm15, %%ymm15, %%ymm\\r")
DEFINE_MULTIPLIER(int8_avx512, "vpmaddubsw %%zmm15, %%zmm15, %%zmm\\r")
DEFINE_MULTIPLIER(int8_avx512_vnni, "vpdpbusd %%zmm15, %%zmm15, %%zmm\\r")
DEFINE_MULTIPLIER(f32_avx2, "vfmadd231ps %%ymm15, %%ymm15, %%ymm\\r")
DEFINE_MULTIPLIER(f32_avx512, "vfmadd231ps %%zmm15, %%zmm15, %%zmm\\r")

static struct instructions find_instructions(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return (struct instructions){0};
    unsigned eax, ebx, ecx, edx;
    const bool has_avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & 1U << 4;
    const bool has_avx512 = __builtin_cpu_supports("avx512bw");
    return (struct instructions){
        has_avx512 ? read_avx512 : read_avx2,
        {{"AVX2", int8_avx2, 32},
         {"AVX-VNNI", has_avx_vnni ? int8_avx_vnni : NULL, 32},
         {"AVX-512", has_avx512 ? int8_avx512 : NULL, 64},
         {"AVX-512 VNNI", __builtin_cpu_supports("avx512vnni") ? int8_avx512_vnni : NULL, 64}},
        {{"AVX2", f32_avx2, 8}, {"AVX-512", has_avx512 ? f32_avx512 : NULL, 16}},
    };
}
#else
static struct instructions find_instructions(void) {
    return (struct instructions){0};
}
#endif

static double best_seconds(work *run, struct job *jobs, size_t n_threads) {
    double best = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        struct thread threads[MAX_THREADS] = {0};
        struct error err;
        const double start = clock_seconds();
        for (size_t i = 0; i < n_threads; i++)
            if (!thread_start(&threads[i], run, &jobs[i], &err)) {
                fprintf(stderr, "error: %s\n", err.message);
                exit(1);
            }
        for (size_t i = 0; i < n_threads; i++)
            thread_join(&threads[i]);
        const double seconds = clock_seconds() - start;
        best = repeat == 0 || seconds < best ? seconds : best;
    }
    return best;
}

/* One core reads faster from several far-apart streams than from one. */
static double read_rate(work *read, const char *data, size_t thread_bytes, size_t n_threads) {
    double best = 0;
    for (size_t n_streams = 1; n_streams <= MAX_STREAMS; n_streams *= 2)
        for (size_t ahead = MAX_PREFETCH_BYTES / 16; ahead <= MAX_PREFETCH_BYTES; ahead *= 4) {
            const size_t stream_bytes =
                (thread_bytes - MAX_PREFETCH_BYTES) / n_streams - STAGGER_BYTES;
            struct job jobs[MAX_THREADS];
            for (size_t i = 0; i < n_threads; i++)
                jobs[i] = (struct job){data + i * thread_bytes, n_streams, stream_bytes, ahead, 0};
            const double rate = (double)(n_threads * n_streams * stream_bytes) /
                                best_seconds(read, jobs, n_threads);
            best = rate > best ? rate : best;
        }
    return best;
}

static void print_multiply_rate(const char *key, const struct multiplier *multipliers, size_t count,
                                size_t n_threads) {
    struct job jobs[MAX_THREADS] = {0};
    double best = 0;
    const char *name = "";
    for (const struct multiplier *way = multipliers; way < multipliers + count; way++) {
        const double n_macs = (double)n_threads * MULTIPLY_ROUNDS * CHAINS * way->n_macs;
        const double rate = way->run ? n_macs / best_seconds(way->run, jobs, n_threads) : 0;
        if (rate > best) {
            best = rate;
            name = way->name;
        }
    }
    printf(", \"%s_macs_per_s\": %.4g, \"%s_instructions\": \"%s\"", key, best, key, name);
}

int main(int argc, char **argv) {
    char *end = NULL;
    const size_t n_threads = argc == 2 ? strtoul(argv[1], &end, 10) : 0;
    if (n_threads < 1 || n_threads > MAX_THREADS || *end) {
        fprintf(stderr, "usage: roofline THREADS (1 to %d)\n", MAX_THREADS);
        return 2;
    }
    const struct instructions found = find_instructions();
    if (!found.read) {
        puts("null"); /* only x86-64 with AVX2 is measured */
        return 0;
    }
    const size_t thread_bytes =
        round_up(max_size(TOTAL_READ_BYTES / n_threads, MIN_THREAD_READ_BYTES), MAX_PREFETCH_BYTES);
    char *data = platform_map(thread_bytes * n_threads, PAGES_HUGE);
    if (!data) {
        fputs("error: out of memory\n", stderr);
        return 1;
    }
    memset(data, 1, thread_bytes * n_threads);
    printf("{\"bytes_per_s\": %.4g", read_rate(found.read, data, thread_bytes, n_threads));
    platform_unmap(data, thread_bytes * n_threads);
    print_multiply_rate("int8", found.int8, COUNT_OF(found.int8), n_threads);
    print_multiply_rate("f32", found.f32, COUNT_OF(found.f32), n_threads);
    puts("}");
    return 0;
}
