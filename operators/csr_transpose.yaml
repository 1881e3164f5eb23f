doc: Transposes an M by N sparse matrix, given as SciPy's data, indices and indptr. It is a counting sort by column.
dtype: float32
shape: {M: 4096, N: 4096, NNZ: 131072}
inputs:
  Data: [NNZ]
  Indices: {shape: [NNZ], dtype: int32, range: [0, N]}
  Ptr: {shape: [M + 1], dtype: int32, offsets: NNZ}
compute: |
  Count[c:N] = sum(int32(1) for e in range(NNZ) if Indices[e] == c)
  PtrT[c:N + 1] = sum(Count[k] for k in range(c))
  # An entry goes after the earlier columns, and after the earlier entries of its own column.
  Start[c:N] = PtrT[c]
  Place[e:NNZ] = Start[Indices[e]] + sum(int32(1) for k in range(e) if Indices[k] == Indices[e])
  # An entry's row is the number of rows that end at or before it.
  Row[e:NNZ] = sum(int32(1) for i in range(M) if Ptr[i + 1] <= e)
  # Exactly one entry has each place. `max` selects it, and keeps the sign of a zero, which a sum would lose.
  DataT[p:NNZ] = max(Data[e] for e in range(NNZ) if Place[e] == p)
  IndicesT[p:NNZ] = sum(Row[e] for e in range(NNZ) if Place[e] == p)
outputs: [DataT, IndicesT, PtrT]
