doc: 2-D convolution, channels first.
dtype: float32
shape: {N: 1, H: 56, W: 56, C: 64, K: 64, R: 3, S: 3, stride: 1, pad: 1, dilation: 1, groups: 1}
inputs:
  X: [N, C, H, W]
  F: [K, C // groups, R, S]
compute: |
  assert C % groups == 0 and K % groups == 0
  Cg = C // groups
  Kg = K // groups
  P = (H + 2*pad - dilation*(R - 1) - 1) // stride + 1
  Q = (W + 2*pad - dilation*(S - 1) - 1) // stride + 1
  Padded[n:N, c:C, h:H + 2*pad, w:W + 2*pad] = (
      X[n, c, h - pad, w - pad] if pad <= h < H + pad and pad <= w < W + pad else 0)
  Y[n:N, k:K, p:P, q:Q] = sum(
      Padded[n, c if groups == 1 else k // Kg * Cg + c,
             p*stride + r*dilation, q*stride + s*dilation] * F[k, c, r, s]
      for c in range(Cg) for r in range(R) for s in range(S))
outputs: [Y]
