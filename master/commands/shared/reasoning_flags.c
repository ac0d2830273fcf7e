#include "master/commands/shared/reasoning_flags.h"

const struct flag reasoning_flags[] = {
    {"-rea, --reasoning", "auto|on|off", "whether the model thinks; auto leaves it to the template",
     FLAG_CHOICE(struct reasoning_options, mode), .initial = "auto"},
    {"--reasoning-effort", "LEVEL", "for a template that takes one, such as low or high",
     FLAG_TEXT(struct reasoning_options, effort)},
    {"--reasoning-budget", "N", "end the thinking after N tokens; -1 is no limit",
     FLAG_INT(struct reasoning_options, budget, -1, INT32_MAX), .initial = "-1"},
    {"--reasoning-budget-message", "TEXT", "the last words of thinking that the budget ends",
     FLAG_TEXT(struct reasoning_options, budget_message)},
    {0},
};

struct reasoning_settings reasoning_options_settings(const struct reasoning_options *options) {
    return (struct reasoning_settings){.mode = (enum reasoning_mode)options->mode,
                                       .effort = options->effort,
                                       .has_budget = options->budget >= 0,
                                       .budget = options->budget < 0 ? 0 : (size_t)options->budget,
                                       .budget_message = options->budget_message};
}
