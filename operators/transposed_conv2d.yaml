doc: Transposed 2-D convolution, channels last. Pixel h adds to row h*stride + r - pad through tap r.
dtype: float32
shape: {N: 1, H: 8, W: 8, C: 256, K: 128, R: 4, S: 4, stride: 2, pad: 1}
inputs:
  X: [N, H, W, C]
  F: [R, S, C, K]
compute: |
  P = (H - 1)*stride + R - 2*pad
  Q = (W - 1)*stride + S - 2*pad
  # Only every stride-th tap meets a pixel, so the outputs fall into stride x stride phases (a, b),
  # and each phase is a small dense convolution.
  U = (R + stride - 1) // stride
  V = (S + stride - 1) // stride
  I = (P + pad - 1) // stride + 1
  J = (Q + pad - 1) // stride + 1
  Padded[n:N, h:I + U - 1, w:J + V - 1, c:C] = (
      X[n, h - U + 1, w - V + 1, c] if 0 <= h - U + 1 < H and 0 <= w - V + 1 < W else 0)
  Phase[n:N, a:stride, b:stride, i:I, j:J, k:K] = sum(
      Padded[n, i - u + U - 1, j - v + V - 1, c] * F[u*stride + a, v*stride + b, c, k]
      for u in range(U) for v in range(V) for c in range(C) if u*stride + a < R and v*stride + b < S)
  Y[n:N, p:P, q:Q, k:K] = Phase[
      n, (p + pad) % stride, (q + pad) % stride, (p + pad) // stride, (q + pad) // stride, k]
outputs: [Y]
