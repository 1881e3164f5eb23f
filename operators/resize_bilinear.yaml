doc: Bilinear resize from H by W to P by Q, channels first, as PyTorch's interpolate without align_corners.
dtype: float32
shape: {N: 1, C: 3, H: 720, W: 1280, P: 1080, Q: 1920}
inputs:
  X: [N, C, H, W]
compute: |
  Sy[p:P] = max((p + 0.5) * H / P - 0.5, 0)
  Sx[q:Q] = max((q + 0.5) * W / Q - 0.5, 0)
  Top[p:P] = int32(Sy[p])
  Left[q:Q] = int32(Sx[q])
  Bottom[p:P] = min(Top[p] + 1, H - 1)
  Right[q:Q] = min(Left[q] + 1, W - 1)
  Fy[p:P] = Sy[p] - floor(Sy[p])
  Fx[q:Q] = Sx[q] - floor(Sx[q])
  Y[n:N, c:C, p:P, q:Q] = (
      (1 - Fy[p]) * ((1 - Fx[q]) * X[n, c, Top[p], Left[q]] + Fx[q] * X[n, c, Top[p], Right[q]])
      + Fy[p] * ((1 - Fx[q]) * X[n, c, Bottom[p], Left[q]] + Fx[q] * X[n, c, Bottom[p], Right[q]]))
outputs: [Y]
