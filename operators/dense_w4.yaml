doc: X @ W.T with 4-bit weights, the first of each two in a byte's low bits, and one scale for each group.
dtype: float32
shape: {M: 1, N: 4096, K: 4096, group: 32}
inputs:
  X: [M, K]
  W: {shape: [N, K // 2], dtype: uint8}
  Scale: [N, K // group]
constants: [W, Scale]
compute: |
  assert K % group == 0 and group % 2 == 0
  Weight[j:N, k:K] = (int8(W[j, k // 2] >> 4 * (k % 2) & 15) - 8) * Scale[j, k // group]
  Y[i:M, j:N] = sum(X[i, k] * Weight[j, k] for k in range(K))
outputs: [Y]
