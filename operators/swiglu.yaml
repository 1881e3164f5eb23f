doc: SwiGLU, the gated half of a transformer's feed-forward block, silu(X @ Wgate) * (X @ Wup).
dtype: float32
shape: {M: 128, N: 1536, K: 576}
inputs:
  X: [M, K]
  Wgate: [K, N]
  Wup: [K, N]
compute: |
  Gate[i:M, j:N] = sum(X[i, k] * Wgate[k, j] for k in range(K))
  Up[i:M, j:N] = sum(X[i, k] * Wup[k, j] for k in range(K))
  Y[i:M, j:N] = Gate[i, j] / (1 + exp(-Gate[i, j])) * Up[i, j]
outputs: [Y]
