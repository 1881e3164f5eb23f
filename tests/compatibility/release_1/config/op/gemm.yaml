doc: Matrix product.
dtype: float32
shape: {M: 1024, N: 1024, K: 1024}
inputs:
  A: [M, K]
  B: [K, N]
compute: |
  C[i:M, j:N] = sum(A[i, k] * B[k, j] for k in range(K))
outputs: [C]
