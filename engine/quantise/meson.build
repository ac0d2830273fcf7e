engine_sources += files('mix.c', 'piece.c', 'plan.c', 'quantise.c', 'stream.c', 'target.c')

# GCC leaves a loop with a choice in it scalar if its arithmetic might trap. No result changes.
engine_libraries += declare_dependency(
    link_with: static_library(
        'encoders',
        files('direct.c', 'fit.c', 'pack.c', 'span.c', 'tile.c'),
        c_args: ['-fno-math-errno', '-fno-trapping-math'],
        dependencies: kernels,
    ),
)
