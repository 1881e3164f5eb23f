doc: Matrix product of 8-bit integers, summed in 32 bits.
dtype: int8
shape: {M: 1024, N: 1024, K: 1024}
inputs:
  A: [M, K]
  B: [K, N]
compute: |
  C[i:M, j:N] = sum(int32(A[i, k]) * int32(B[k, j]) for k in range(K))
outputs: [C]
