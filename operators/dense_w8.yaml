doc: X @ W.T with 8-bit weights, which have one scale for each output.
dtype: float32
shape: {M: 1, N: 4096, K: 4096}
inputs:
  X: [M, K]
  W: {shape: [N, K], dtype: int8}
  Scale: [N]
constants: [W, Scale]
compute: |
  Y[i:M, j:N] = sum(X[i, k] * W[j, k] for k in range(K)) * Scale[j]
outputs: [Y]
