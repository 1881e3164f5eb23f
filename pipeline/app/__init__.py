"""The command and the Python API: overrides -> `Config` -> `Job` -> a mode, which calls the compiler."""
