doc: Sums the table's rows over each of B bags of indices. Bag b is Ids[Offsets[b]:Offsets[b + 1]], as with PyTorch's include_last_offset.
dtype: float32
shape: {V: 100000, D: 64, B: 1024, N: 32768}
inputs:
  Table: [V, D]
  Ids: {shape: [N], dtype: int32}
  Offsets: {shape: [B + 1], dtype: int32, offsets: N}
compute: |
  Y[b:B, d:D] = sum(Table[Ids[p], d] for p in range(Offsets[b], Offsets[b + 1]))
outputs: [Y]
