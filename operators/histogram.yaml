doc: Counts how often each whole number from 0 to Bins - 1 occurs.
dtype: uint8
shape: {N: 2000000, Bins: 256}
inputs:
  X: {shape: [N], range: [0, Bins]}
compute: |
  Counts[b:Bins] = sum(X[k] == b for k in range(N))
outputs: [Counts]
