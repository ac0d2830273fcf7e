core_sources += files(
    'architectures.c',
    'blocks.c',
    'builder.c',
    'cost.c',
    'load.c',
    'models/gemma3.c',
    'models/gpt_oss.c',
    'models/qwen35.c',
    'nextn.c',
    'share.c',
    'subgraph.c',
)
