/* The summary for a reader. The totals come last, where a terminal leaves them in view. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/units.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"
#include "master/commands/inspect/summary.h"
#include "master/terminal/escape.h"

enum { NAME_COLUMNS = 44, SHOWN_ITEMS = 4, SHOWN_BYTES = 72 };

static void print_name(const char *name, size_t size) {
    fputs("  ", stdout);
    escape_print(name, size);
    printf("%*s ", (int)(NAME_COLUMNS - min_size(size, NAME_COLUMNS)), "");
}

static void print_string(struct gguf_string string) {
    const bool is_long = string.size > SHOWN_BYTES;
    putchar('"');
    escape_print(string.data, is_long ? utf8_complete_size(string.data, SHOWN_BYTES) : string.size);
    putchar('"');
    if (is_long)
        printf("... (%zu bytes)", string.size);
}

static void print_item(const struct gguf_value *value, size_t index) {
    struct error ignored;
    int64_t integer;
    uint64_t bits;
    double real;
    if (value->type == GGUF_STRING)
        print_string(value->strings[index]);
    else if (value->type == GGUF_BOOL)
        fputs(value->numbers[index] ? "true" : "false", stdout);
    else if (value->type == GGUF_U64 && gguf_bits_at(value, index, &bits, &ignored))
        printf("%" PRIu64, bits);
    else if (gguf_integer_at(value, index, &integer, &ignored))
        printf("%" PRId64, integer);
    else if (gguf_float_at(value, index, &real, &ignored))
        printf("%.*g", value->type == GGUF_F32 ? 7 : 15, real);
}

static void print_value(const struct gguf_value *value) {
    char type[40];
    snprintf(type, sizeof type, value->is_array ? "%s[%zu]" : "%s", gguf_type_name(value->type),
             value->count);
    print_name(value->key.data, value->key.size);
    printf("%-15s", type);
    for (size_t i = 0; i < min_size(value->count, SHOWN_ITEMS); i++) {
        fputs(i ? ", " : " ", stdout);
        print_item(value, i);
    }
    puts(value->count > SHOWN_ITEMS ? ", ..." : "");
}

static void print_tensor(const struct gguf_tensor *tensor) {
    print_name(tensor->name, strlen(tensor->name));
    printf("%-8s %10s  %zu", tensor->format->name, units_size(tensor->bytes).text, tensor->dims[0]);
    for (size_t axis = 1; axis < tensor->rank; axis++)
        printf(" x %zu", tensor->dims[axis]);
    putchar('\n');
}

static void print_model(const struct summary *summary) {
    const struct model_info *shape = summary->shape;
    const size_t n_parts = gguf_part_count(summary->file);
    printf("\nModel\n  file          %s (GGUF version %" PRIu32, gguf_path(summary->file),
           gguf_version(summary->file));
    if (n_parts > 1)
        printf(", in %zu parts", n_parts);
    printf(")\n  parameters    %" PRIu64 "\n", summary->n_parameters);
    if (shape)
        printf("  architecture  %s: %" PRIu32 " layers of width %" PRIu32 ", trained on %" PRIu32
               " tokens of context\n",
               shape->architecture, shape->n_layers, shape->width, shape->trained_context);
    if (summary->problem)
        printf("  cannot run    %s\n", summary->problem);
}

static void print_memory(const struct summary *summary) {
    printf("\nMemory\n  weights       %10s\n", units_size(summary->weight_bytes).text);
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++) {
        const struct format_use *use = &summary->formats[id];
        if (use->n_tensors)
            printf("    %-11s %10s  in %zu tensor%s\n", format_get(id)->name,
                   units_size(use->bytes).text, use->n_tensors, use->n_tensors == 1 ? "" : "s");
    }
    if (!summary->shape)
        return;
    if (summary->table_bytes)
        printf("  lookup tables %10s  of those weights stay in the file, and take no memory\n",
               units_size(summary->table_bytes).text);
    printf("  KV cache      %10s  for %" PRIu64 " tokens in %s\n",
           units_size(summary->cache_bytes).text, summary->n_context, summary->cache_type);
    printf("  total         %10s  over all nodes, besides each one's working buffers\n",
           units_size(summary_total_bytes(summary)).text);
}

void summary_print_text(const struct summary *summary) {
    size_t count;
    const struct gguf_value *values = gguf_values(summary->file, &count);
    printf("Metadata (%zu)\n", count);
    for (size_t i = 0; i < count; i++)
        print_value(&values[i]);
    const struct gguf_tensor *tensors = gguf_tensors(summary->file, &count);
    printf("\nTensors (%zu)\n", count);
    for (size_t i = 0; i < count; i++)
        print_tensor(&tensors[i]);
    print_model(summary);
    print_memory(summary);
}
