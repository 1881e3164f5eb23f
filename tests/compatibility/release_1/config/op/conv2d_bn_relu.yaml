doc: 2-D convolution, batch normalisation for inference (a scale and a shift) and ReLU, channels last.
dtype: float32
shape: {N: 1, H: 56, W: 56, C: 64, K: 64, R: 3, S: 3, stride: 1, pad: 1}
inputs:
  X: [N, H, W, C]
  F: [R, S, C, K]
  Scale: [K]
  Shift: [K]
compute: |
  P = (H + 2*pad - R) // stride + 1
  Q = (W + 2*pad - S) // stride + 1
  Padded[n:N, h:H + 2*pad, w:W + 2*pad, c:C] = (
      X[n, h - pad, w - pad, c] if pad <= h < H + pad and pad <= w < W + pad else 0)
  Conv[n:N, p:P, q:Q, k:K] = sum(
      Padded[n, p*stride + r, q*stride + s, c] * F[r, s, c, k]
      for r in range(R) for s in range(S) for c in range(C))
  Y[n:N, p:P, q:Q, k:K] = max(Conv[n, p, q, k] * Scale[k] + Shift[k], 0)
outputs: [Y]
