proto = declare_dependency(dependencies: core)
