doc: Scaled dot-product attention.
dtype: float32
shape: {heads: 12, seq: 128, size: 64}
inputs:
  Q: [heads, seq, size]
  K: [heads, seq, size]
  V: [heads, seq, size]
compute: |
  scale = 1 / sqrt(size)
  Score[h:heads, i:seq, j:seq] = sum(Q[h, i, d] * K[h, j, d] for d in range(size))
  Max[h:heads, i:seq] = max(Score[h, i, j] for j in range(seq))
  Exp[h:heads, i:seq, j:seq] = exp((Score[h, i, j] - Max[h, i]) * scale)
  Sum[h:heads, i:seq] = sum(Exp[h, i, j] for j in range(seq))
  Y[h:heads, i:seq, d:size] = sum(Exp[h, i, j] * V[h, j, d] for j in range(seq)) / Sum[h, i]
outputs: [Y]
