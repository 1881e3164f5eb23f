# Build, check and time in a child process on this machine.
name: local
build_timeout: 30
run_timeout: 10
builders: 4
repeats: 5
min_repeat_ms: 2
retime_rounds: 15
retime_seconds: 3
cache: null
max_growth_mb: 256

# For runner=dask.
address: null
connect_timeout: 10
tls_ca_file: null
tls_cert: null
tls_key: null
