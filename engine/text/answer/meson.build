engine_sources += files(
    'budget.c',
    'call_rules.c',
    'calls.c',
    'form.c',
    'format.c',
    'harmony.c',
    'harmony_rules.c',
    'literal.c',
    'message.c',
    'rules.c',
    'spelling.c',
)
