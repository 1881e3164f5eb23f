doc: Bilinear sampling at a grid of points, channels first, with zeros outside, as PyTorch's grid_sample.
dtype: float32
shape: {N: 1, C: 3, H: 256, W: 256, P: 256, Q: 256}
inputs:
  X: [N, C, H, W]
  Grid: {shape: [N, P, Q, 2], range: [-1.1, 1.1]}
compute: |
  Sx[n:N, p:P, q:Q] = ((Grid[n, p, q, 0] + 1) * W - 1) / 2
  Sy[n:N, p:P, q:Q] = ((Grid[n, p, q, 1] + 1) * H - 1) / 2
  Left[n:N, p:P, q:Q] = int32(floor(Sx[n, p, q]))
  Top[n:N, p:P, q:Q] = int32(floor(Sy[n, p, q]))
  Fx[n:N, p:P, q:Q] = Sx[n, p, q] - floor(Sx[n, p, q])
  Fy[n:N, p:P, q:Q] = Sy[n, p, q] - floor(Sy[n, p, q])
  Y[n:N, c:C, p:P, q:Q] = sum(
      X[n, c, Top[n, p, q] + r, Left[n, p, q] + s]
      * ((Fy[n, p, q] if r else 1 - Fy[n, p, q]) * (Fx[n, p, q] if s else 1 - Fx[n, p, q]))
      for r in range(2) for s in range(2) if 0 <= Top[n, p, q] + r < H and 0 <= Left[n, p, q] + s < W)
outputs: [Y]
