/* Work waits in its stream until that is synchronised, so a result that is read too early, or a
 * buffer that is reused too early, is wrong every time. */
#include <cstring>
#include <vector>

#include "tests/gpu/emulation/emulation.h"

struct emulated_graph {
    std::vector<std::function<void()>> work;
};

struct emulated_stream {
    int device = emulation::current_device();
    emulated_graph waiting;
    emulated_graph *capture = nullptr;
};

cudaError_t emulation::enqueue(cudaStream_t stream, std::function<void()> work) {
    if (!stream || stream->device != current_device())
        fault("work was queued for a device that is not the thread's current one");
    (stream->capture ? stream->capture : &stream->waiting)->work.push_back(std::move(work));
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    *stream = new emulated_stream;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (stream->capture)
        return cudaErrorInvalidValue;
    emulation::on_device(stream->device, [&] {
        for (const auto &work : stream->waiting.work)
            work();
    });
    stream->waiting.work.clear();
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t bytes, cudaStream_t stream) {
    emulation::check_pointers(&memory, sizeof memory);
    return emulation::enqueue(stream, [=] { memset(memory, byte, bytes); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
    return emulation::enqueue(stream, [=] { memcpy(to, from, bytes); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    if (stream->capture)
        return cudaErrorInvalidValue;
    stream->capture = new emulated_graph;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = stream->capture;
    stream->capture = nullptr;
    return *graph ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *recorded, cudaGraph_t graph,
                                          unsigned long long) {
    *recorded = new emulated_graph(*graph);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t recorded, cudaStream_t stream) {
    for (const auto &work : recorded->work)
        emulation::enqueue(stream, work);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t recorded) {
    return cudaGraphDestroy(recorded);
}
