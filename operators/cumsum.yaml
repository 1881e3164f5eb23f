doc: The running sum along each row.
dtype: float32
shape: {M: 64, N: 4096}
inputs:
  X: [M, N]
compute: |
  Y[i:M, j:N] = sum(X[i, k] for k in range(j + 1))
outputs: [Y]
