master_sources += files(
)
