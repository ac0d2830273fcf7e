project(
    'shoal',
    'c',
    version: '0.2.0',
    license: 'MIT',
    meson_version: '>= 0.61',
    default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
module_folder = get_option('libdir') / 'shoal' # under the prefix
doc_folder = get_option('datadir') / 'doc' / 'shoal'
add_project_arguments(
    '-D_POSIX_C_SOURCE=200809L',
    '-D_DEFAULT_SOURCE',
    '-DSHOAL_VERSION="@0@"'.format(meson.project_version()),
    '-DSHOAL_MODULE_FOLDER="@0@"'.format(module_folder),
    '-ffp-contract=off', # a multiply and an add are fused only where the source says so
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    '-Wvla',
    '-Wformat=2',
    language: 'c',
)

root = include_directories('.')
programs = get_option('programs')
libm = cc.find_library('m', required: false)
threads = dependency('threads')

subdir('kernels')
subdir('engine')
if programs
    subdir('proto')
    subdir('worker')
    subdir('master')
    subdir('scripts')
    subdir('docs')
endif
subdir('tests')
