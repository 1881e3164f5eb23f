doc: Frobenius norm of a matrix.
dtype: float32
shape: {M: 1024, N: 1024}
inputs:
  X: [M, N]
compute: |
  Y[()] = sqrt(sum(X[i, j]**2 for i in range(M) for j in range(N)))
outputs: [Y]
