check_kernels = executable(
    'check_kernels',
    files('check.c', 'products.c', 'rows.c'),
    dependencies: core,
)
test('kernels', check_kernels, timeout: 120)
