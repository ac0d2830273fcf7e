proto_libraries = [core, dependency('libprotobuf-c'), dependency('libsodium'), dependency('libzmq')]

schema = custom_target(
    'schema',
    input: 'wire.proto',
    output: ['wire.pb-c.c', 'wire.pb-c.h'],
    command: [
        find_program('protoc-c'),
        '--proto_path=' + meson.current_source_dir(),
        '--c_out=@OUTDIR@',
        meson.current_source_dir() / 'wire.proto',
    ],
)

proto_sources = files(
    'connections.c',
    'encoding.c',
    'encoding_weights.c',
    'endpoint.c',
    'hashes.c',
    'keys.c',
    'link.c',
    'listener.c',
    'message.c',
    'probe.c',
    'socket.c',
    'version.c',
)

proto = declare_dependency(
    link_with: static_library('proto', proto_sources, schema, dependencies: proto_libraries),
    sources: schema[1],
    dependencies: proto_libraries,
)
