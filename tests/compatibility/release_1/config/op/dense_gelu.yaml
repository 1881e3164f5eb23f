doc: Dense layer with bias and the exact GELU.
dtype: float32
shape: {M: 128, N: 3072, K: 768}
inputs:
  X: [M, K]
  W: [K, N]
  Bias: [N]
compute: |
  Z[i:M, j:N] = sum(X[i, k] * W[k, j] for k in range(K)) + Bias[j]
  Y[i:M, j:N] = 0.5 * Z[i, j] * (1 + erf(Z[i, j] * sqrt(0.5)))
outputs: [Y]
