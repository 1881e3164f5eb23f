doc: 2-D maximum pooling, channels last.
dtype: float32
shape: {N: 1, H: 112, W: 112, C: 64, R: 3, S: 3, stride: 2, pad: 1}
inputs:
  X: [N, H, W, C]
compute: |
  P = (H + 2*pad - R) // stride + 1
  Q = (W + 2*pad - S) // stride + 1
  Y[n:N, p:P, q:Q, c:C] = max(
      X[n, p*stride + r - pad, q*stride + s - pad, c] for r in range(R) for s in range(S)
      if pad <= p*stride + r < H + pad and pad <= q*stride + s < W + pad)
outputs: [Y]
