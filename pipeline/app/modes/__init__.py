"""One module per mode. `mode=NAME` calls `run(job)` in the file NAME.py."""
