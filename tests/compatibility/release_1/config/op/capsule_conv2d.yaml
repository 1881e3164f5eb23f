doc: 2-D capsule convolution, in which each tap is a product of D x D matrices. Channels last.
dtype: float32
shape: {N: 1, H: 16, W: 16, C: 32, K: 32, R: 3, S: 3, D: 4, stride: 2, pad: 1}
inputs:
  X: [N, H, W, D, D, C]
  F: [R, S, D, D, C, K]
compute: |
  P = (H + 2*pad - R) // stride + 1
  Q = (W + 2*pad - S) // stride + 1
  Padded[n:N, h:H + 2*pad, w:W + 2*pad, i:D, d:D, c:C] = (
      X[n, h - pad, w - pad, i, d, c] if pad <= h < H + pad and pad <= w < W + pad else 0)
  Y[n:N, p:P, q:Q, i:D, j:D, k:K] = sum(
      Padded[n, p*stride + r, q*stride + s, i, d, c] * F[r, s, d, j, c, k]
      for r in range(R) for s in range(S) for d in range(D) for c in range(C))
outputs: [Y]
