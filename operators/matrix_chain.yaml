doc: The product of three matrices, written as one sum. The compiler chooses which pair to multiply first.
dtype: float32
shape: {M: 128, K: 128, L: 128, N: 128}
inputs:
  A: [M, K]
  B: [K, L]
  C: [L, N]
compute: |
  Y[i:M, j:N] = sum(A[i, k] * B[k, l] * C[l, j] for k in range(K) for l in range(L))
outputs: [Y]
