shape: {N: 6, M: 5}
inputs:
  X: {shape: [N, M], range: [0.5, 2]}
  Q: {shape: [N], dtype: int8, constant: true}
  Ids: {shape: [N], dtype: int32}
  S: []
compute: |
  A[i:N, j:M] = -(X[i, j] - (X[i, 0] + 1)) * (X[i, j] / (2 * S)) ** 2.5 - -1.5 + X[i, j] ** -1.25
  B[i:N] = Q[i] // 3 % 5 - abs(Q[i]) if not (i > 2 or Q[i] != 0) and i <= 4 else -2
  C[i:N] = exp(X[Ids[i], 1]) + log(S) + sqrt(X[i, 2]) * tanh(X[i, 3]) - erf(min(S, max(X[i, 4], -inf)))
  D[i:N] = prod(X[i, j] for j in range(1, M, 2) if j != i) + min(A[i, j] for j in range(M)) + float64(B[i])
  E[()] = sum(X[i, 0] == S for i in range(N)) + max(int64(C[i] ** 3) for i in range(N))
outputs: [D, E]
