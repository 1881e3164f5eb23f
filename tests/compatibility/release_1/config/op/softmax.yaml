doc: Softmax along each row.
dtype: float32
shape: {M: 1024, N: 1024}
inputs:
  X: [M, N]
compute: |
  Max[i:M] = max(X[i, j] for j in range(N))
  Exp[i:M, j:N] = exp(X[i, j] - Max[i])
  Sum[i:M] = sum(Exp[i, j] for j in range(N))
  Y[i:M, j:N] = Exp[i, j] / Sum[i]
outputs: [Y]
