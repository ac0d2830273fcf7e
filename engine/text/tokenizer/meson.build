engine_libraries += dependency('libpcre2-8')
engine_sources += files(
    'bpe.c',
    'codec.c',
    'gauge.c',
    'markers.c',
    'merger.c',
    'normalizer.c',
    'pretokenizer.c',
    'roles.c',
    'sentencepiece.c',
    'special.c',
    'string_index.c',
    'tokenizer.c',
    'vocabulary.c',
)
