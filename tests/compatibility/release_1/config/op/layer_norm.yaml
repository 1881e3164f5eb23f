doc: Layer normalisation of each row.
dtype: float32
shape: {M: 512, N: 768, eps: 1e-5}
inputs:
  X: [M, N]
  Gamma: [N]
  Beta: [N]
compute: |
  Mean[i:M] = sum(X[i, j] for j in range(N)) / N
  Scale[i:M] = 1 / sqrt(sum((X[i, j] - Mean[i])**2 for j in range(N)) / N + eps)
  Y[i:M, j:N] = (X[i, j] - Mean[i]) * Scale[i] * Gamma[j] + Beta[j]
outputs: [Y]
