doc: 2-D convolution of each channel with its own filter, channels last.
dtype: float32
shape: {N: 1, H: 112, W: 112, C: 32, R: 3, S: 3, stride: 1, pad: 1}
inputs:
  X: [N, H, W, C]
  F: [R, S, C]
compute: |
  P = (H + 2*pad - R) // stride + 1
  Q = (W + 2*pad - S) // stride + 1
  Padded[n:N, h:H + 2*pad, w:W + 2*pad, c:C] = (
      X[n, h - pad, w - pad, c] if pad <= h < H + pad and pad <= w < W + pad else 0)
  Y[n:N, p:P, q:Q, c:C] = sum(
      Padded[n, p*stride + r, q*stride + s, c] * F[r, s, c] for r in range(R) for s in range(S))
outputs: [Y]
