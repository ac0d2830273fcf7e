#include "engine/text/chat/reasoning.h"

#include <string.h>

bool reasoning_is_off(const struct reasoning_settings *settings) {
    if (settings->mode == REASONING_OFF || (settings->has_budget && settings->budget == 0))
        return true;
    return settings->mode == REASONING_AUTO && settings->effort &&
           strcmp(settings->effort, "none") == 0;
}

/* Templates have several names for the switch. gpt-oss has none, and knows no effort below low. */
bool reasoning_set_variables(const struct reasoning_settings *settings,
                             const struct chat_template *chat, json_t *variables) {
    const bool is_off = reasoning_is_off(settings);
    const char *effort = !is_off                            ? settings->effort
                         : chat_template_uses_harmony(chat) ? "low"
                                                            : "none";
    if (!is_off && effort && strcmp(effort, "none") == 0) {
        effort = NULL;
        json_object_del(variables, "reasoning_effort");
    }
    const bool is_switched = is_off || settings->mode == REASONING_ON;
    return (!effort ||
            json_object_set_new(variables, "reasoning_effort", json_string(effort)) == 0) &&
           (!is_switched ||
            (json_object_set_new(variables, "enable_thinking", json_boolean(!is_off)) == 0 &&
             json_object_set_new(variables, "thinking", json_boolean(!is_off)) == 0)) &&
           (!is_off || json_object_set_new(variables, "thinking_budget", json_integer(0)) == 0);
}
