# This machine, detected.
kind: cpu
threads: null  # null: one for each core that this process may use
chip: null
cpu: null
