doc: Rotary position embedding. Element d of each head turns with element d + size / 2, as in Llama.
dtype: float32
shape: {seq: 512, heads: 32, size: 128, base: 10000.0}
inputs:
  X: [seq, heads, size]
  Position: {shape: [seq], dtype: int32, range: [0, 4096]}
compute: |
  assert size % 2 == 0
  half = size // 2
  Frequency[d:half] = float64(base ** (-d / half))
  # The angle is a float64, because a float32 has few digits left for it at a late position.
  Cos[t:seq, d:half] = float32(cos(Position[t] * Frequency[d]))
  Sin[t:seq, d:half] = float32(sin(Position[t] * Frequency[d]))
  Y[t:seq, h:heads, d:size] = (
      X[t, h, d] * Cos[t, d] - X[t, h, d + half] * Sin[t, d] if d < half
      else X[t, h, d] * Cos[t, d - half] + X[t, h, d - half] * Sin[t, d - half]
  )
outputs: [Y]
