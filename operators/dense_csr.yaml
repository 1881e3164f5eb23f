doc: A dense layer with sparse weights, Y = X @ W.T. W is N by K, and is given as the data, indices and indptr of SciPy's CSR format.
dtype: float32
shape: {M: 64, N: 2048, K: 2048, NNZ: 131072}
inputs:
  X: [M, K]
  Data: [NNZ]
  Indices: {shape: [NNZ], dtype: int32}
  Ptr: {shape: [N + 1], dtype: int32, offsets: NNZ}
compute: |
  Y[i:M, j:N] = sum(X[i, Indices[p]] * Data[p] for p in range(Ptr[j], Ptr[j + 1]))
outputs: [Y]
