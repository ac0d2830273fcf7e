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
    'announcement.c',
    'connections.c',
    'encoding.c',
    'encoding_copies.c',
    'encoding_links.c',
    'encoding_transfers.c',
    'encoding_weights.c',
    'endpoint.c',
    'hashes.c',
    'keys.c',
    'link.c',
    'listener.c',
    'mesh.c',
    'message.c',
    'peer_handshake.c',
    'peer_meeting.c',
    'peer_stream.c',
    'probe.c',
    'socket.c',
    'version.c',
)

avahi = dependency('avahi-client', required: get_option('avahi'))
without_avahi = files('dns_sd/absent.c')
if avahi.found()
    proto_libraries += avahi
    proto_sources += files('dns_sd/browser.c', 'dns_sd/client.c', 'dns_sd/publisher.c')
else
    proto_sources += without_avahi
endif

proto = declare_dependency(
    link_with: static_library('proto', proto_sources, schema, dependencies: proto_libraries),
    sources: schema[1],
    dependencies: proto_libraries,
)
