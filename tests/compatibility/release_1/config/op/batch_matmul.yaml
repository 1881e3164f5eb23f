doc: A matrix product for each entry of a batch.
dtype: float32
shape: {batch: 1, M: 512, N: 512, K: 512}
inputs:
  A: [batch, M, K]
  B: [batch, K, N]
compute: |
  C[b:batch, i:M, j:N] = sum(A[b, i, k] * B[b, k, j] for k in range(K))
outputs: [C]
