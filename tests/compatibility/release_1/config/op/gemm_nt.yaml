doc: Matrix product with the second matrix transposed.
dtype: float32
shape: {M: 1024, N: 1024, K: 1024}
inputs:
  A: [M, K]
  B: [N, K]
compute: |
  C[i:M, j:N] = sum(A[i, k] * B[j, k] for k in range(K))
outputs: [C]
