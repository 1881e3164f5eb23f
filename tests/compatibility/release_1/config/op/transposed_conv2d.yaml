doc: Transposed 2-D convolution, channels last. Pixel h adds to row h*stride + r - pad through tap r.
dtype: float32
shape: {N: 1, H: 8, W: 8, C: 256, K: 128, R: 4, S: 4, stride: 2, pad: 1}
inputs:
  X: [N, H, W, C]
  F: [R, S, C, K]
compute: |
  P = (H - 1)*stride + R - 2*pad
  Q = (W - 1)*stride + S - 2*pad
  Y[n:N, p:P, q:Q, k:K] = sum(
      X[n, (p + pad - r) // stride, (q + pad - s) // stride, c] * F[r, s, c, k]
      for r in range(R) for s in range(S) for c in range(C)
      if (p + pad - r) % stride == 0 and 0 <= p + pad - r < H*stride
      and (q + pad - s) % stride == 0 and 0 <= q + pad - s < W*stride)
outputs: [Y]
