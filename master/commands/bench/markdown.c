#include "master/commands/bench/markdown.h"

#include <assert.h>
#include <string.h>

#include "engine/base/units.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"

/* Writes a cell from `value`, which is a field of `record` or of one of its nodes. */
typedef void cell_writer(struct buffer *out, const json_t *value, const json_t *record);

static void write_text(struct buffer *out, const json_t *value, const json_t *record) {
    (void)record;
    if (json_is_integer(value))
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else
        buffer_append_text(out, json_string_value(value));
}

static void write_number(struct buffer *out, const json_t *value, const json_t *record) {
    (void)record;
    buffer_printf(out, "%.2f", json_number_value(value));
}

static void write_size(struct buffer *out, const json_t *value, const json_t *record) {
    (void)record;
    buffer_append_text(out, units_size((uint64_t)json_number_value(value)).text);
}

static void write_percent(struct buffer *out, const json_t *value, const json_t *record) {
    (void)record;
    buffer_printf(out, "%.0f%%", 100 * json_number_value(value));
}

static void write_parameters(struct buffer *out, const json_t *value, const json_t *record) {
    (void)record;
    const double count = json_number_value(value);
    buffer_printf(out, "%.2f %s", count / (count < 1e9 ? 1e6 : 1e9), count < 1e9 ? "M" : "B");
}

static void write_speed(struct buffer *out, const json_t *value, const json_t *record) {
    buffer_printf(out, "%.2f \u00B1 %.2f", json_number_value(value),
                  json_number_value(json_object_get(record, "stddev_ts")));
    if (json_integer_value(json_object_get(record, "errors")))
        buffer_append_text(out, ", then failed");
}

static void write_each_node(struct buffer *out, const json_t *nodes, const char *field,
                            const char *separator) {
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        buffer_append_text(out, i ? separator : "");
        write_text(out, json_object_get(json_array_get(nodes, i), field), NULL);
    }
}

static void write_hosts(struct buffer *out, const json_t *value, const json_t *record) {
    (void)record;
    write_each_node(out, value, "name", ",");
}

static void write_threads(struct buffer *out, const json_t *value, const json_t *record) {
    (void)record;
    write_each_node(out, value, "n_threads", "+");
}

enum {
    SPEEDS = 1,       /* it is in the first table */
    NODES = 2,        /* it is in the second */
    OF_NODE = 4,      /* its field is a node's */
    WITH_RPC = 8,     /* only with workers */
    WITH_MODELS = 16, /* in the second table only with several models */
    LEFT = 32,
};

struct column {
    const char *title, *field;
    cell_writer *write;
    unsigned traits;
    size_t min_width;
    size_t list_offset; /* not 0: shown only if this list of the options has several values */
};

#define VARIED(list) SPEEDS | NODES, 0, offsetof(struct bench_options, list)

static const struct column columns[] = {
    {"model", "model_type", write_text, SPEEDS | NODES | WITH_MODELS | LEFT, 10, 0},
    {"size", "model_size", write_size, SPEEDS, 8, 0},
    {"params", "model_n_params", write_parameters, SPEEDS, 8, 0},
    {"backend", "backend", write_text, SPEEDS | NODES | LEFT, 0, 0},
    {"hosts", "nodes", write_hosts, SPEEDS | WITH_RPC | LEFT, 0, 0},
    {"sm", "split_mode", write_text, SPEEDS | WITH_RPC | LEFT, 6, 0},
    {"threads", "nodes", write_threads, SPEEDS, 0, 0},
    {"ngl", "n_gpu_layers", write_text, VARIED(n_offloaded_layers)},
    {"n_batch", "n_batch", write_text, VARIED(n_batch)},
    {"n_ubatch", "n_ubatch", write_text, VARIED(n_micro_batch)},
    {"type_k", "type_k", write_text, VARIED(key_formats)},
    {"type_v", "type_v", write_text, VARIED(value_formats)},
    {"n_parallel", "n_parallel", write_text, VARIED(n_parallel)},
    {"test", "test", write_text, SPEEDS | NODES, 0, 0},
    {"t/s", "avg_ts", write_speed, SPEEDS, 16, 0},
    {"ratio", "ratio", write_number, SPEEDS | WITH_RPC, 0, 0},
    {"load s", "load_s", write_number, NODES, 0, 0},
    {"ttft ms", "ttft_ms", write_number, NODES, 0, 0},
    {"wire/token", "wire_bytes_per_token", write_size, NODES | WITH_RPC, 0, 0},
    {"node", "name", write_text, NODES | OF_NODE | LEFT, 0, 0},
    {"layers", "layers", write_text, NODES | OF_NODE, 0, 0},
    {"weights", "weight_bytes", write_size, NODES | OF_NODE | WITH_RPC, 0, 0},
    {"threads", "n_threads", write_text, NODES | OF_NODE, 0, 0},
    {"busy", "busy_fraction", write_percent, NODES | OF_NODE, 0, 0},
    {"mean RSS", "mean_rss_bytes", write_size, NODES | OF_NODE, 0, 0},
    {"peak RSS", "peak_rss_bytes", write_size, NODES | OF_NODE, 0, 0},
};
static_assert(COUNT_OF(columns) <= MARKDOWN_MAX_COLUMNS, "each column needs a width");

static bool is_shown(const struct column *column, const struct bench_options *options,
                     unsigned which) {
    const struct number_list *list = (const void *)((const char *)options + column->list_offset);
    const size_t n_models = options->paths.count + options->repositories.count;
    if (column->traits & WITH_RPC && !cluster_options_has_nodes(&options->cluster))
        return false;
    if (column->traits & WITH_MODELS && which == NODES && n_models == 1)
        return false;
    return column->traits & which && (column->list_offset == 0 || list->count > 1);
}

static void write_cell(struct buffer *cell, const struct column *column, const json_t *record,
                       size_t node) {
    const json_t *source =
        column->traits & OF_NODE ? json_array_get(json_object_get(record, "nodes"), node) : record;
    const json_t *value = json_object_get(source, column->field);
    buffer_truncate(cell, 0);
    if (json_is_null(value))
        buffer_append_text(cell, column->write == write_speed ? "failed" : "");
    else if (node == 0 || column->traits & OF_NODE)
        column->write(cell, value, record);
}

static size_t n_characters(const char *text) {
    return utf8_count(text, strlen(text));
}

static size_t n_nodes(const json_t *record) {
    return json_array_size(json_object_get(record, "nodes"));
}

static size_t column_width(const struct column *column, const json_t *records) {
    struct buffer cell = {0};
    size_t width = max_size(column->min_width, strlen(column->title));
    for (size_t i = 0; i < json_array_size(records); i++)
        for (size_t node = 0; node < n_nodes(json_array_get(records, i)); node++) {
            write_cell(&cell, column, json_array_get(records, i), node);
            width = max_size(width, n_characters(buffer_text(&cell)));
        }
    buffer_free(&cell);
    return width;
}

static size_t longest_test_name(const struct bench_options *options) {
    size_t width = 0;
    struct bench_test test;
    for (size_t i = 0; bench_options_test(options, i, &test); i++)
        width = max_size(width, strlen(bench_test_name(&test).text));
    return width;
}

static void append_padded(struct buffer *out, const char *text, size_t width, bool is_left) {
    const int padding = (int)(width - min_size(width, n_characters(text)));
    buffer_printf(out, "| %*s%s%*s ", is_left ? 0 : padding, "", text, is_left ? padding : 0, "");
}

static void append_head(const struct markdown *table, struct buffer *out) {
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        if (table->widths[i])
            append_padded(out, columns[i].title, table->widths[i], columns[i].traits & LEFT);
    buffer_append_text(out, "|\n");
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        if (!table->widths[i])
            continue;
        buffer_append_text(out, "| ");
        for (size_t at = 1; at < table->widths[i]; at++)
            buffer_append_text(out, "-");
        buffer_append_text(out, columns[i].traits & LEFT ? "- " : ": ");
    }
    buffer_append_text(out, "|\n");
}

static void start_table(struct markdown *table, const struct bench_options *options, unsigned which,
                        const json_t *records, struct buffer *out) {
    *table = (struct markdown){.options = options};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        if (!is_shown(&columns[i], options, which))
            continue;
        table->widths[i] = column_width(&columns[i], records);
        if (strcmp(columns[i].field, "test") == 0)
            table->widths[i] = max_size(table->widths[i], longest_test_name(options));
    }
    append_head(table, out);
}

static void append_line(const struct markdown *table, const json_t *record, size_t node,
                        struct buffer *out) {
    struct buffer cell = {0};
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        if (!table->widths[i])
            continue;
        write_cell(&cell, &columns[i], record, node);
        append_padded(out, buffer_text(&cell), table->widths[i], columns[i].traits & LEFT);
    }
    buffer_append_text(out, "|\n");
    out->failed |= cell.failed;
    buffer_free(&cell);
}

void markdown_start(struct markdown *table, const struct bench_options *options,
                    const json_t *records, struct buffer *out) {
    start_table(table, options, SPEEDS, records, out);
}

void markdown_append_row(const struct markdown *table, const json_t *record, struct buffer *out) {
    append_line(table, record, 0, out);
}

void markdown_append_nodes(const struct markdown *speeds, const json_t *records,
                           struct buffer *out) {
    struct markdown table;
    buffer_append_text(out, "\n");
    start_table(&table, speeds->options, NODES, records, out);
    for (size_t i = 0; i < json_array_size(records); i++)
        for (size_t node = 0; node < n_nodes(json_array_get(records, i)); node++)
            append_line(&table, json_array_get(records, i), node, out);
}
