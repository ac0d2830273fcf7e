/* Cuts logits down to what each output asks for. */
#include <string.h>

#include "engine/exec/cpu/program.h"
#include "kernels/top.h"

static void cut_output(const void *job, size_t index, void *scratch) {
    (void)scratch;
    const struct cpu_program *program = job;
    const struct segment *segment = program->source.segment;
    const struct cpu_value all = cpu_value(program, program->step.last_value);
    const float *logits = all.data + index * all.width;

    struct step earlier = *program->step.step;
    earlier.n_outputs = (uint32_t)index;
    const struct step_result before = step_logits_size(&earlier, all.width);
    float *values = program->output_values + before.n_values;
    int32_t *ids = program->output_ids + before.n_ids;
    const int32_t *named_ids = earlier.named_ids;
    for (size_t i = 0; i < index; i++)
        named_ids += earlier.outputs[i].n_named_ids;

    const struct step_output *output = &earlier.outputs[index];
    if (output->k == 0) {
        memcpy(values, logits, all.width * sizeof *logits);
        return;
    }
    top_k(&program->cpu->kernels, logits, all.width, output->k, values + 1, ids);
    values[0] = top_log_sum_exp(&program->cpu->kernels, logits, all.width, values[1]);
    for (size_t i = 0; i < output->k; i++)
        ids[i] += (int32_t)segment->first_token;
    for (size_t i = 0; i < output->n_named_ids; i++)
        values[1 + output->k + i] = logits[(uint32_t)named_ids[i] - segment->first_token];
}

struct step_result cpu_cut_logits(struct cpu_program *program) {
    const struct step *step = program->step.step;
    cpu_run_tasks(program, step->n_outputs, cut_output, program);
    struct step_result result =
        step_logits_size(step, cpu_value(program, program->step.last_value).width);
    result.values = program->output_values;
    result.ids = program->output_ids;
    return result;
}
