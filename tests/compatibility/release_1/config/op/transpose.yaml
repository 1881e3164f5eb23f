doc: Matrix transpose.
dtype: float32
shape: {M: 1024, N: 1024}
inputs:
  X: [M, N]
compute: |
  Y[j:N, i:M] = X[i, j]
outputs: [Y]
