#include "master/terminal/json_output.h"

bool json_output_print(json_t *value, struct error *err) {
    if (!value)
        return fail_no_memory(err);
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(value);
    return true;
}
