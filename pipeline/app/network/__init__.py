"""The modes for `network=`.

file      reads and writes network.yaml
loaded    a job's network: its graph and kernels, and the builds and checks that all modes share
timing    times whole networks, and their kernels inside real runs
tables    the kernels' figures, for the terminal, result.json and the report
tune      the tuning run; `allocation` chooses the kernels to search, `winners` chooses their schedules
          inside the network, and `summary` presents the result
show, replay, bench
"""
