doc: 3-D convolution, channels last.
dtype: float32
shape: {N: 1, D: 16, H: 14, W: 14, C: 64, K: 64, T: 3, R: 3, S: 3, stride: 1, pad: 1}
inputs:
  X: [N, D, H, W, C]
  F: [T, R, S, C, K]
compute: |
  O = (D + 2*pad - T) // stride + 1
  P = (H + 2*pad - R) // stride + 1
  Q = (W + 2*pad - S) // stride + 1
  Padded[n:N, d:D + 2*pad, h:H + 2*pad, w:W + 2*pad, c:C] = (
      X[n, d - pad, h - pad, w - pad, c]
      if pad <= d < D + pad and pad <= h < H + pad and pad <= w < W + pad else 0)
  Y[n:N, o:O, p:P, q:Q, k:K] = sum(
      Padded[n, o*stride + t, p*stride + r, q*stride + s, c] * F[t, r, s, c, k]
      for t in range(T) for r in range(R) for s in range(S) for c in range(C))
outputs: [Y]
