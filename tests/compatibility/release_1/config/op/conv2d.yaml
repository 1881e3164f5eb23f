doc: 2-D convolution, channels last.
dtype: float32
shape: {N: 1, H: 56, W: 56, C: 64, K: 64, R: 3, S: 3, stride: 1, pad: 1, dilation: 1, groups: 1}
inputs:
  X: [N, H, W, C]
  F: [R, S, C // groups, K]
compute: |
  assert C % groups == 0 and K % groups == 0
  Cg = C // groups
  Kg = K // groups
  P = (H + 2*pad - dilation*(R - 1) - 1) // stride + 1
  Q = (W + 2*pad - dilation*(S - 1) - 1) // stride + 1
  Padded[n:N, h:H + 2*pad, w:W + 2*pad, c:C] = (
      X[n, h - pad, w - pad, c] if pad <= h < H + pad and pad <= w < W + pad else 0)
  Y[n:N, p:P, q:Q, k:K] = sum(
      Padded[n, p*stride + r*dilation, q*stride + s*dilation,
             c if groups == 1 else k // Kg * Cg + c] * F[r, s, c, k]
      for r in range(R) for s in range(S) for c in range(Cg))
outputs: [Y]
