doc: Root-mean-square normalisation of each row.
dtype: float32
shape: {M: 512, N: 4096, eps: 1e-6}
inputs:
  X: [M, N]
  Gamma: [N]
compute: |
  Scale[i:M] = 1 / sqrt(sum(X[i, j]**2 for j in range(N)) / N + eps)
  Y[i:M, j:N] = X[i, j] * Scale[i] * Gamma[j]
outputs: [Y]
