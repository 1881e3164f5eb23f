doc: Causal grouped-query attention. Each of the groups of consecutive heads shares its keys and values.
dtype: float32
shape: {heads: 9, groups: 3, seq: 1024, size: 64}
inputs:
  Q: [heads, seq, size]
  K: [groups, seq, size]
  V: [groups, seq, size]
compute: |
  assert heads % groups == 0
  scale = 1 / sqrt(size)
  share = heads // groups
  Dot[h:heads, i:seq, j:seq] = sum(Q[h, i, d] * K[h // share, j, d] for d in range(size))
  Score[h:heads, i:seq, j:seq] = Dot[h, i, j] * scale if j <= i else -inf
  Max[h:heads, i:seq] = max(Score[h, i, j] for j in range(seq))
  Exp[h:heads, i:seq, j:seq] = exp(Score[h, i, j] - Max[h, i])
  Sum[h:heads, i:seq] = sum(Exp[h, i, j] for j in range(seq))
  Y[h:heads, i:seq, d:size] = sum(Exp[h, i, j] * V[h // share, j, d] for j in range(seq)) / Sum[h, i]
outputs: [Y]
