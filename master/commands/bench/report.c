#include "master/commands/bench/report.h"

#include <stdlib.h>
#include <string.h>

#include "master/server/json_build.h"
#include "master/terminal/output.h"

static void append_json(struct buffer *out, const json_t *value, size_t flags) {
    json_build_dump(out, value, flags | JSON_REAL_PRECISION(9));
}

/* Spreadsheets compute a cell that starts so, in quotes or not, unless an apostrophe goes first. */
static bool looks_like_formula(const char *text) {
    text += strspn(text, " \t\r\n");
    return *text && strchr("=+-@", *text);
}

static void append_csv_cell(struct buffer *out, const json_t *value) {
    struct buffer cell = {0};
    if (json_is_string(value))
        buffer_printf(&cell, "%s%s", looks_like_formula(json_string_value(value)) ? "'" : "",
                      json_string_value(value));
    else if (!json_is_null(value))
        append_json(&cell, value, JSON_COMPACT);
    buffer_append_text(out, "\"");
    for (size_t i = 0; i < cell.size; i++)
        buffer_append(out, cell.data[i] == '"' ? "\"\"" : &cell.data[i], 1 + (cell.data[i] == '"'));
    buffer_append_text(out, "\"");
    out->failed |= cell.failed;
    buffer_free(&cell);
}

static void append_csv_line(struct buffer *out, json_t *record, bool is_header) {
    const char *name, *separator = "";
    json_t *value;
    json_object_foreach(record, name, value) {
        buffer_append_text(out, separator);
        separator = ",";
        if (is_header)
            buffer_append_text(out, name);
        else
            append_csv_cell(out, value);
    }
    buffer_append_text(out, "\n");
}

static double number(const json_t *record, const char *name) {
    return json_number_value(json_object_get(record, name));
}

static void append_prompts_row(const json_t *record, bool is_first, struct buffer *out) {
    if (is_first)
        buffer_append_text(
            out,
            "| prompts          | plain t/s | drafted t/s | ratio | drafts |  right | same text |\n"
            "| ---------------- | --------: | ----------: | ----: | -----: | -----: | --------- "
            "|\n");
    buffer_printf(out, "| %-16s | %9.2f | %11.2f | %5.2f | %6.0f | %6.0f | %-9s |\n",
                  json_string_value(json_object_get(record, "prompts")), number(record, "plain_ts"),
                  number(record, "drafted_ts"), number(record, "ratio"), number(record, "draft_n"),
                  number(record, "draft_n_accepted"),
                  json_is_true(json_object_get(record, "is_same_text")) ? "yes" : "no");
}

static bool has_table_of_tests(const struct report *report) {
    return report->format == REPORT_MARKDOWN && !report->options->prompts_path;
}

static void append_record(const struct report *report, json_t *record, struct buffer *out) {
    const bool is_first = json_array_size(report->records) == 0;
    switch (report->format) {
    case REPORT_MARKDOWN:
        if (has_table_of_tests(report))
            markdown_append_row(&report->markdown, record, out);
        else
            append_prompts_row(record, is_first, out);
        break;
    case REPORT_JSON:
        buffer_append_text(out, is_first ? "[\n" : ",\n");
        append_json(out, record, JSON_INDENT(2));
        break;
    case REPORT_JSON_LINES:
        append_json(out, record, 0);
        buffer_append_text(out, "\n");
        break;
    case REPORT_CSV:
        if (is_first)
            append_csv_line(out, record, true);
        append_csv_line(out, record, false);
        break;
    }
}

static bool print(struct report *report, struct buffer *text, struct error *err) {
    const bool ok = text->failed
                        ? fail_no_memory(err)
                        : output_write(text->data, text->size, &report->is_output_closed, err);
    buffer_free(text);
    return ok;
}

bool report_add(struct report *report, json_t *records, struct error *err) {
    struct buffer text = {0};
    if (!report->records) {
        report->records = json_array();
        if (has_table_of_tests(report))
            markdown_start(&report->markdown, report->options, records, &text);
    }
    for (size_t i = 0; i < json_array_size(records); i++) {
        append_record(report, json_array_get(records, i), &text);
        text.failed |= json_array_append(report->records, json_array_get(records, i)) != 0;
    }
    return print(report, &text, err);
}

bool report_finish(struct report *report, struct error *err) {
    struct buffer text = {0};
    if (report->records && report->format == REPORT_JSON)
        buffer_append_text(&text, "\n]\n");
    if (report->records && has_table_of_tests(report))
        markdown_append_nodes(&report->markdown, report->records, &text);
    json_decref(report->records);
    report->records = NULL;
    return print(report, &text, err);
}
