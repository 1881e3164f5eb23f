doc: One step of decoding. It writes the token's key and value into row Pos of the caches, and attends over rows 0 to Pos.
dtype: float32
shape: {heads: 12, rows: 2048, size: 64}
inputs:
  Q: [heads, size]
  K: [heads, size]
  V: [heads, size]
  Keys: [heads, rows, size]
  Values: [heads, rows, size]
  Pos: {shape: [], dtype: int32, range: [0, rows]}
compute: |
  scale = 1 / sqrt(size)
  NewKeys[h:heads, t:rows, d:size] = K[h, d] if t == Pos else Keys[h, t, d]
  NewValues[h:heads, t:rows, d:size] = V[h, d] if t == Pos else Values[h, t, d]
  Score[h:heads, t:rows] = sum(Q[h, d] * NewKeys[h, t, d] for d in range(size))
  Max[h:heads] = max(Score[h, t] for t in range(Pos + 1))
  Exp[h:heads, t:rows] = exp((Score[h, t] - Max[h]) * scale)
  Sum[h:heads] = sum(Exp[h, t] for t in range(Pos + 1))
  Y[h:heads, d:size] = sum(Exp[h, t] * NewValues[h, t, d] for t in range(Pos + 1)) / Sum[h]
outputs: [Y, NewKeys, NewValues]
inplace: {NewKeys: Keys, NewValues: Values}
