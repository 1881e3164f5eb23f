doc: Attention scores from queries and keys that are laid out as [seq, heads, size].
dtype: float32
shape: {batch: 1, seq: 128, heads: 12, size: 64}
inputs:
  Q: [batch, seq, heads, size]
  K: [batch, seq, heads, size]
compute: |
  Y[b:batch, h:heads, i:seq, j:seq] = sum(Q[b, i, h, d] * K[b, j, h, d] for d in range(size))
outputs: [Y]
