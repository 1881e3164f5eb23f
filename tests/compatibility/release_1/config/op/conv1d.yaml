doc: 1-D convolution, channels last.
dtype: float32
shape: {N: 1, L: 256, C: 64, K: 128, R: 3, stride: 1, pad: 1}
inputs:
  X: [N, L, C]
  F: [R, C, K]
compute: |
  P = (L + 2*pad - R) // stride + 1
  Padded[n:N, l:L + 2*pad, c:C] = X[n, l - pad, c] if pad <= l < L + pad else 0
  Y[n:N, p:P, k:K] = sum(Padded[n, p*stride + r, c] * F[r, c, k] for r in range(R) for c in range(C))
outputs: [Y]
