# Build, check and time in a child process on this machine.
name: local
build_timeout: 30     # seconds for one build
run_timeout: 10       # seconds for one check or timing, on top of an allowance that grows with the work
builders: 4           # at most this many candidates are compiled at once, and never more than there are cores
repeats: 5            # samples of a promising candidate
min_repeat_ms: 2      # a sample calls the kernel for at least this long
retime_rounds: 15     # turns that each finalist gets...
retime_seconds: 3     # ...unless three or more turns have already taken this long
max_growth_mb: 256    # a worker that has grown by more is replaced

# For runner=dask.
address: null         # tcp://HOST:PORT or tls://HOST:PORT; null starts a cluster on 127.0.0.1
connect_timeout: 10   # seconds to wait for the scheduler, and for a worker
tls_ca_file: null
tls_cert: null
tls_key: null
