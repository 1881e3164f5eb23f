doc: Embedding lookup, which copies the table's row for each of N indices.
dtype: float32
shape: {V: 30522, D: 256, N: 512}
inputs:
  Table: [V, D]
  Ids: {shape: [N], dtype: int32}
compute: |
  Y[i:N, d:D] = Table[Ids[i], d]
outputs: [Y]
