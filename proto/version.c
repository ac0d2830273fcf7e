#include "proto/version.h"

#include "engine/exec/cpu.h"
#include "engine/exec/cuda.h"
#include "kernels/kernels.h"
#include "proto/protocol.h"

bool version_describe(const char *program, const char *isa, struct buffer *out, struct error *err) {
    struct kernels kernels;
    if (!cpu_choose_kernels(&kernels, isa, err))
        return false;
    buffer_printf(out, "%s " SHOAL_VERSION "\nprotocol %d\nkernels %s%s\n", program,
                  PROTOCOL_VERSION, kernels.name, cuda_is_installed() ? ", cuda" : "");
    return true;
}
