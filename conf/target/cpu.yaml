# This machine, detected.
kind: cpu
threads: null  # the cores that this process may use
chip: null
cpu: null
