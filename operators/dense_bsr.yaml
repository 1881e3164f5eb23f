doc: A dense layer with block-sparse weights, Y = X @ W.T. W is N by K in blocks of R by C, and is given as the data, indices and indptr of SciPy's BSR format.
dtype: float32
shape: {M: 64, N: 2048, K: 2048, R: 16, C: 16, Blocks: 1024}
inputs:
  X: [M, K]
  Data: [Blocks, R, C]
  Indices: {shape: [Blocks], dtype: int32}
  Ptr: {shape: [N // R + 1], dtype: int32, offsets: Blocks}
compute: |
  assert N % R == 0 and K % C == 0
  Y[i:M, j:N] = sum(
      X[i, int64(Indices[p]) * C + c] * Data[p, j % R, c]
      for p in range(Ptr[j // R], Ptr[j // R + 1]) for c in range(C))
outputs: [Y]
