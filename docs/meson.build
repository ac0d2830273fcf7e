install_data('../README.md', '../LICENSE', install_dir: doc_folder)
install_subdir('../docs', install_dir: doc_folder, exclude_files: 'meson.build')

# Each program writes these from its flag tables. A sanitizer's build may not start outside scripts/sanitized.
if meson.can_run_host_binaries() and get_option('b_sanitize') == 'none'
    foreach name, program : {'shoal': shoal, 'rpc-server': rpc_server}
        forms = [
            [name + '.1', '--man-page', get_option('mandir') / 'man1'],
            [name, '--completion-bash', get_option('datadir') / 'bash-completion' / 'completions'],
        ]
        foreach form : forms
            custom_target(
                name + form[1],
                output: form[0],
                command: [program, form[1]],
                capture: true,
                install: true,
                install_dir: form[2],
            )
        endforeach
    endforeach
endif
