doc: A sparse M by K matrix times a dense one, Y = A @ X. A is given as the data, indices and indptr of SciPy's CSR format.
dtype: float32
shape: {M: 4096, K: 4096, N: 64, NNZ: 131072}
inputs:
  Data: [NNZ]
  Indices: {shape: [NNZ], dtype: int32}
  Ptr: {shape: [M + 1], dtype: int32, offsets: NNZ}
  X: [K, N]
compute: |
  Y[i:M, j:N] = sum(Data[p] * X[Indices[p], j] for p in range(Ptr[i], Ptr[i + 1]))
outputs: [Y]
