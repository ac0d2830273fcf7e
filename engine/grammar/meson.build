engine_sources += files(
    'characters.c',
    'constraint.c',
    'grammar.c',
    'json_rules.c',
    'lexicon.c',
    'matcher.c',
    'number_range.c',
    'pattern.c',
    'schema.c',
    'schema_combine.c',
    'schema_keywords.c',
    'schema_types.c',
)
