# This machine, detected.
kind: cpu
threads: null
chip: null
cpu: null
