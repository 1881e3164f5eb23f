doc: Sum of two matrices, element by element.
dtype: float32
shape: {M: 1024, N: 1024}
inputs:
  A: [M, N]
  B: [M, N]
compute: |
  C[i:M, j:N] = A[i, j] + B[i, j]
outputs: [C]
