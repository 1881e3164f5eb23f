doc: Dense layer with bias and ReLU.
dtype: float32
shape: {M: 128, N: 3072, K: 768}
inputs:
  X: [M, K]
  W: [K, N]
  Bias: [N]
compute: |
  Y[i:M, j:N] = max(sum(X[i, k] * W[k, j] for k in range(K)) + Bias[j], 0)
outputs: [Y]
