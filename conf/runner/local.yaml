# Build, check and time in a child process on this machine.
name: local
build_timeout: 30     # seconds for one build
run_timeout: 10       # seconds for one check or timing, on top of an allowance that grows with the work
builders: 4           # at most this many candidates are compiled at once, and never more than there are cores
repeats: 5            # the number of timing samples that a promising candidate gets
min_repeat_ms: 2      # a sample calls the kernel for at least this long
retime_rounds: 15     # the most rounds in which the finalists are timed again
retime_seconds: 3     # after three rounds, the re-timing ends once it has taken this long
cache: null           # warm, or cold: constant inputs come from memory. null is warm, except for a large network
max_growth_mb: 256    # a worker process whose memory has grown by more is replaced

# For runner=dask.
address: null         # tcp://HOST:PORT or tls://HOST:PORT; null starts a cluster on 127.0.0.1
connect_timeout: 10   # seconds to wait for the scheduler, and for a worker
tls_ca_file: null
tls_cert: null
tls_key: null
