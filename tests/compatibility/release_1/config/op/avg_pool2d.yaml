doc: 2-D average pooling, channels last. Padding counts as zeros.
dtype: float32
shape: {N: 1, H: 56, W: 56, C: 64, R: 3, S: 3, stride: 2, pad: 1}
inputs:
  X: [N, H, W, C]
compute: |
  P = (H + 2*pad - R) // stride + 1
  Q = (W + 2*pad - S) // stride + 1
  Padded[n:N, h:H + 2*pad, w:W + 2*pad, c:C] = (
      X[n, h - pad, w - pad, c] if pad <= h < H + pad and pad <= w < W + pad else 0)
  Y[n:N, p:P, q:Q, c:C] = sum(
      Padded[n, p*stride + r, q*stride + s, c] for r in range(R) for s in range(S)) / (R*S)
outputs: [Y]
