doc: The position of each row's greatest element. It is the first of equals, or the first NaN.
dtype: float32
shape: {M: 256, N: 4096}
inputs:
  X: [M, N]
compute: |
  Y[i:M] = argmax(X[i, j] for j in range(N))
outputs: [Y]
