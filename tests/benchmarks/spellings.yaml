# Each entry has several spellings of one result, Y. `shape` is timed, and `small` is tested.
dense_relu:
  shape: {M: 256, N: 512, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {X: [M, K], W: [K, N], B: [N]}
  spellings:
    merged: Y[i:M, j:N] = max(sum(X[i, k] * W[k, j] for k in range(K)) + B[j], 0)
    split, with a select: |
      P[i:M, j:N] = sum(W[k, j] * X[i, k] for k in range(K))
      Z[i:M, j:N] = P[i, j] + B[j]
      Y[i:M, j:N] = Z[i, j] if Z[i, j] > 0 else 0
    products as a stage: |
      T[i:M, j:N, k:K] = X[i, k] * W[k, j]
      Z[i:M, j:N] = B[j] + sum(T[i, j, k] for k in range(K))
      Y[i:M, j:N] = Z[i, j] * (Z[i, j] > 0)
    transposed result: |
      P[j:N, i:M] = sum(X[i, k] * W[k, j] for k in range(K))
      Y[i:M, j:N] = max(P[j, i] + B[j], 0)
    transposed operands: |
      Xt[k:K, i:M] = X[i, k]
      Wt[j:N, k:K] = W[k, j]
      Y[i:M, j:N] = max(sum(Xt[k, i] * Wt[j, k] for k in range(K)) + B[j], 0)
scaled_product:
  shape: {M: 256, N: 512, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {X: [M, K], W: [K, N], S: [N]}
  spellings:
    scale after: Y[i:M, j:N] = sum(X[i, k] * W[k, j] for k in range(K)) * S[j] / 3
    scale inside: Y[i:M, j:N] = sum(X[i, k] * W[k, j] * S[j] / 3 for k in range(K))
    scale first: Y[i:M, j:N] = sum(S[j] / 3 * X[i, k] * W[k, j] for k in range(K))
    scaled stage: |
      V[k:K, j:N] = W[k, j] * S[j] / 3
      Y[i:M, j:N] = sum(X[i, k] * V[k, j] for k in range(K))
triangular_product:
  shape: {M: 512, N: 256}
  small: {M: 7, N: 5}
  inputs: {A: [M, M], B: [M, N]}
  spellings:
    range: Y[i:M, j:N] = sum(A[i, k] * B[k, j] for k in range(i + 1))
    condition: Y[i:M, j:N] = sum(A[i, k] * B[k, j] for k in range(M) if k <= i)
    select: Y[i:M, j:N] = sum(A[i, k] * B[k, j] if k <= i else 0 for k in range(M))
    mask factor: Y[i:M, j:N] = sum(A[i, k] * B[k, j] * (k <= i) for k in range(M))
    masked stage: |
      L[i:M, k:M] = A[i, k] if k <= i else 0
      Y[i:M, j:N] = sum(L[i, k] * B[k, j] for k in range(M))
convolution:
  shape: {H: 28, C: 64, K: 64}
  small: {H: 4, C: 3, K: 5}
  inputs: {X: [H, H, C], F: [3, 3, C, K]}
  spellings:
    padded stage: |
      P[y:H+2, x:H+2, c:C] = X[y-1, x-1, c] if 1 <= y <= H and 1 <= x <= H else 0
      Y[y:H, x:H, k:K] = sum(P[y+r, x+s, c] * F[r, s, c, k] for r in range(3) for s in range(3) for c in range(C))
    condition, channels first: |
      Y[y:H, x:H, k:K] = sum(
          X[y+r, x+s, c] * F[r+1, s+1, c, k] for c in range(C) for s in range(-1, 2) for r in range(-1, 2)
          if 0 <= y+r < H and 0 <= x+s < H)
    nested sums: |
      P[y:H+2, x:H+2, c:C] = 0 if y < 1 or y > H or x < 1 or x > H else X[y-1, x-1, c]
      Y[y:H, x:H, k:K] = sum(sum(sum(P[y+r, x+s, c] * F[r, s, c, k] for c in range(C)) for s in range(3)) for r in range(3))
    patches: |
      P[y:H+2, x:H+2, c:C] = X[y-1, x-1, c] if 1 <= y <= H and 1 <= x <= H else 0
      Q[p:H*H, t:9*C] = P[p // H + t // (3*C), p % H + t // C % 3, t % C]
      Z[p:H*H, k:K] = sum(Q[p, t] * F[t // (3*C), t // C % 3, t % C, k] for t in range(9*C))
      Y[y:H, x:H, k:K] = Z[y*H + x, k]
    range: |
      Y[y:H, x:H, k:K] = sum(
          X[y+r-1, x+s-1, c] * F[r, s, c, k] for r in range(max(0, 1-y), min(3, H+1-y))
          for s in range(max(0, 1-x), min(3, H+1-x)) for c in range(C))
softmax:
  shape: {M: 512, N: 1024}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    stages: |
      Max[i:M] = max(X[i, j] for j in range(N))
      E[i:M, j:N] = exp(X[i, j] - Max[i])
      Y[i:M, j:N] = E[i, j] / sum(E[i, k] for k in range(N))
    exp twice: |
      Max[i:M] = max(X[i, j] for j in range(N))
      Sum[i:M] = sum(exp(X[i, j] - Max[i]) for j in range(N))
      Y[i:M, j:N] = exp(X[i, j] - Max[i]) / Sum[i]
    one line: |
      Y[i:M, j:N] = exp(X[i, j] - max(X[i, k] for k in range(N))) / sum(
          exp(X[i, k] - max(X[i, l] for l in range(N))) for k in range(N))
    reciprocal, kept axis: |
      Max[i:M, u:1] = max(X[i, j] for j in range(N))
      E[i:M, j:N] = exp(X[i, j] - Max[i, 0])
      R[i:M, u:1] = 1 / sum(E[i, j] for j in range(N))
      Y[i:M, j:N] = E[i, j] * R[i, 0]
    transposed stage: |
      Max[i:M] = max(X[i, j] for j in range(N))
      E[j:N, i:M] = exp(X[i, j] - Max[i])
      Y[i:M, j:N] = E[j, i] / sum(E[k, i] for k in range(N))
    broadcast stages: |
      Max[i:M, j:N] = max(X[i, k] for k in range(N))
      E[i:M, j:N] = exp(X[i, j] - Max[i, j])
      Sum[i:M, j:N] = sum(E[i, k] for k in range(N))
      Y[i:M, j:N] = E[i, j] / Sum[i, j]
layer_norm:
  shape: {M: 512, N: 768}
  small: {M: 3, N: 11}
  inputs: {X: [M, N], G: [N]}
  spellings:
    centred: |
      Mean[i:M] = sum(X[i, j] for j in range(N)) / N
      Var[i:M] = sum((X[i, j] - Mean[i])**2 for j in range(N)) / N
      Y[i:M, j:N] = (X[i, j] - Mean[i]) / sqrt(Var[i] + 1e-5) * G[j]
    divided terms: |
      Mean[i:M] = sum(X[i, j] / N for j in range(N))
      D[i:M, j:N] = X[i, j] - Mean[i]
      Var[i:M] = sum(D[i, j] * D[i, j] / N for j in range(N))
      Y[i:M, j:N] = G[j] * D[i, j] * (Var[i] + 1e-5) ** -0.5
    moments: |
      Mean[i:M] = sum(X[i, j] for j in range(N)) / N
      Scale[i:M] = 1 / sqrt(sum(X[i, j] * X[i, j] for j in range(N)) / N - Mean[i]**2 + 1e-5)
      Y[i:M, j:N] = (X[i, j] - Mean[i]) * Scale[i] * G[j]
silu:
  shape: {M: 256, N: 1024}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    quotient: Y[i:M, j:N] = X[i, j] / (1 + exp(-X[i, j]))
    power: Y[i:M, j:N] = X[i, j] * (1 + exp(-X[i, j])) ** -1
    power of e: Y[i:M, j:N] = X[i, j] / (1 + 2.718281828459045 ** -X[i, j])
    flattened: |
      F[p:M*N] = X[p // N, p % N]
      S[p:M*N] = 1 / (1 + exp(-F[p]))
      Y[i:M, j:N] = F[i*N + j] * S[i*N + j]
total_of_squares:
  shape: {M: 1024, N: 1000}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    rows first: Y[()] = sum(X[i, j]**2 for i in range(M) for j in range(N))
    columns first: Y[()] = sum(X[i, j] * X[i, j] for j in range(N) for i in range(M))
    sums of rows: Y[()] = sum(sum(X[i, j]**2 for j in range(N)) for i in range(M))
    sums of columns: Y[()] = sum(sum(abs(X[i, j])**2 for i in range(M)) for j in range(N))
    flattened: Y[()] = sum(X[p // N, p % N]**2 for p in range(M * N))
masked_mean:
  shape: {B: 32, T: 128, D: 384}
  small: {B: 3, T: 7, D: 5}
  inputs: {X: [B, T, D], Length: {shape: [B], dtype: int32, range: [1, T + 1]}}
  spellings:
    range: Y[b:B, d:D] = sum(X[b, t, d] for t in range(Length[b])) / float32(Length[b])
    condition: Y[b:B, d:D] = sum(X[b, t, d] for t in range(T) if t < Length[b]) / float32(Length[b])
    select: Y[b:B, d:D] = sum(0 if t >= Length[b] else X[b, t, d] for t in range(T)) / float32(Length[b])
    counted: |
      Valid[b:B, t:T] = t < Length[b]
      Y[b:B, d:D] = sum(X[b, t, d] for t in range(T) if Valid[b, t]) / sum(float32(Valid[b, t]) for t in range(T))
max_pool:
  shape: {H: 56, C: 64}
  small: {H: 3, C: 5}
  inputs: {X: [2*H, 2*H, C]}
  spellings:
    reduction: Y[y:H, x:H, c:C] = max(X[2*y + r, 2*x + s, c] for r in range(2) for s in range(2))
    written out: Y[y:H, x:H, c:C] = max(X[2*y, 2*x, c], X[2*y, 2*x+1, c], X[2*y+1, 2*x, c], X[2*y+1, 2*x+1, c])
    separated: |
      R[y:2*H, x:H, c:C] = max(X[y, 2*x + s, c] for s in range(2))
      Y[y:H, x:H, c:C] = R[2*y, x, c] if R[2*y, x, c] > R[2*y+1, x, c] else R[2*y+1, x, c]
    moving range: Y[y:H, x:H, c:C] = max(X[r, s, c] for r in range(2*y, 2*y + 2) for s in range(2*x, 2*x + 2))
    condition: Y[y:H, x:H, c:C] = max(X[r, s, c] for r in range(2*H) for s in range(2*H) if r // 2 == y and s // 2 == x)
filter:
  shape: {N: 200000, R: 15}
  small: {N: 11, R: 4}
  inputs: {X: [N + R - 1], F: [R]}
  spellings:
    taps: Y[i:N] = sum(X[i + r] * F[r] for r in range(R))
    reversed: Y[i:N] = sum(X[i + R - 1 - r] * F[R - 1 - r] for r in range(R))
    moving range: Y[i:N] = sum(X[k] * F[k - i] for k in range(i, i + R))
    condition: Y[i:N] = sum(X[k] * F[k - i] for k in range(N + R - 1) if i <= k < i + R)
distances:
  shape: {M: 256, N: 256, K: 128}
  small: {M: 5, N: 9, K: 7}
  inputs: {A: [M, K], B: [N, K]}
  spellings:
    square: Y[i:M, j:N] = sum((A[i, k] - B[j, k])**2 for k in range(K))
    differences as a stage: |
      D[k:K, i:M, j:N] = A[i, k] - B[j, k]
      Y[i:M, j:N] = sum(D[k, i, j] * D[k, i, j] for k in range(K))
cosine_similarity:
  shape: {M: 256, N: 256, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {A: [M, K], B: [N, K]}
  spellings:
    divided after: |
      Y[i:M, j:N] = sum(A[i, k] * B[j, k] for k in range(K)) / sqrt(
          sum(A[i, k]**2 for k in range(K)) * sum(B[j, k]**2 for k in range(K)))
    normalised first: |
      U[i:M, k:K] = A[i, k] / sqrt(sum(A[i, l]**2 for l in range(K)))
      V[j:N, k:K] = B[j, k] / sqrt(sum(B[j, l]**2 for l in range(K)))
      Y[i:M, j:N] = sum(U[i, k] * V[j, k] for k in range(K))
    divided inside: |
      P[i:M] = sqrt(sum(A[i, k]**2 for k in range(K)))
      Q[j:N] = sqrt(sum(B[j, k]**2 for k in range(K)))
      Y[i:M, j:N] = sum(A[i, k] / P[i] * B[j, k] / Q[j] for k in range(K))
activated_operand:
  shape: {M: 256, N: 256, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {A: [M, K], B: [K, N]}
  spellings:
    stage: |
      T[i:M, k:K] = tanh(A[i, k])
      Y[i:M, j:N] = sum(T[i, k] * B[k, j] for k in range(K))
    inside the sum: Y[i:M, j:N] = sum(tanh(A[i, k]) * B[k, j] for k in range(K))
decay_table:
  shape: {M: 512, N: 512}
  small: {M: 5, N: 9}
  inputs: {X: [M, N], A: [M], B: [N]}
  spellings:
    stages: |
      P[i:M] = exp(A[i])
      Q[j:N] = sin(B[j])
      Y[i:M, j:N] = X[i, j] * P[i] + Q[j]
    merged: Y[i:M, j:N] = X[i, j] * exp(A[i]) + sin(B[j])
embedding:
  shape: {V: 8192, D: 256, N: 512}
  small: {V: 9, D: 5, N: 7}
  inputs: {Table: [V, D], Ids: {shape: [N], dtype: int32, range: [0, V]}}
  spellings:
    gather: Y[i:N, d:D] = Table[Ids[i], d]
    condition: Y[i:N, d:D] = sum(Table[v, d] for v in range(V) if v == Ids[i])
argmax:
  shape: {M: 256, N: 4096}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    argmax: Y[i:M] = argmax(X[i, j] for j in range(N))
    argmin: Y[i:M] = argmin(-X[i, j] for j in range(N))
    first equal: |
      Max[i:M] = max(X[i, j] for j in range(N))
      Y[i:M] = min(j for j in range(N) if X[i, j] == Max[i])
stencil:
  shape: {H: 512, W: 512}
  small: {H: 4, W: 9}
  inputs: {X: [H, W]}
  spellings:
    padded stage: |
      P[y:H+2, x:W+2] = X[y-1, x-1] if 1 <= y <= H and 1 <= x <= W else 0
      Y[y:H, x:W] = sum(P[y+r, x+s] for r in range(3) for s in range(3)) / 9
    condition: |
      Y[y:H, x:W] = sum(X[y+r, x+s] / 9 for r in range(-1, 2) for s in range(-1, 2) if 0 <= y+r < H and 0 <= x+s < W)
    separated: |
      R[y:H, x:W] = (X[y, x-1] if x > 0 else 0) + X[y, x] + (X[y, x+1] if x < W-1 else 0)
      Y[y:H, x:W] = ((R[y-1, x] if y > 0 else 0) + R[y, x] + (R[y+1, x] if y < H-1 else 0)) / 9
    moving range: |
      Y[y:H, x:W] = sum(X[r, s] for r in range(max(y-1, 0), min(y+2, H)) for s in range(max(x-1, 0), min(x+2, W))) / 9
split_heads:
  shape: {T: 128, H: 12, D: 64, K: 256}
  small: {T: 5, H: 2, D: 3, K: 7}
  inputs: {X: [T, K], W: [K, H*D]}
  spellings:
    merged: Y[h:H, t:T, d:D] = sum(X[t, k] * W[k, h*D + d] for k in range(K))
    reshaped after: |
      P[t:T, j:H*D] = sum(X[t, k] * W[k, j] for k in range(K))
      Y[h:H, t:T, d:D] = P[t, h*D + d]
two_products:
  shape: {M: 256, N: 256, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {A: [M, K], B: [M, K], W: [2*K, N]}
  spellings:
    two sums: Y[i:M, j:N] = sum(A[i, k] * W[k, j] for k in range(K)) + sum(B[i, k] * W[K+k, j] for k in range(K))
    one sum: Y[i:M, j:N] = sum(A[i, k] * W[k, j] + B[i, k] * W[K+k, j] for k in range(K))
    concatenated: |
      C[i:M, k:2*K] = A[i, k] if k < K else B[i, k-K]
      Y[i:M, j:N] = sum(C[i, k] * W[k, j] for k in range(2*K))
matrix_vector:
  shape: {M: 1024, K: 512}
  small: {M: 5, K: 9}
  inputs: {A: [M, K], X: [K], B: [M]}
  spellings:
    merged: Y[i:M] = sum(A[i, k] * X[k] for k in range(K)) + B[i]
    bias as a term: Y[i:M] = sum(A[i, k] * X[k] if k < K else B[i] for k in range(K + 1))
    transposed stage: |
      T[k:K, i:M] = A[i, k] * X[k]
      Y[i:M] = B[i] - sum(-T[k, i] for k in range(K))
    in blocks: Y[i:M] = sum(A[i, b*8 + k] * X[b*8 + k] for k in range(8) for b in range((K + 7) // 8) if b*8 + k < K) + B[i]
    backwards: Y[i:M] = sum(A[i, k] * X[k] for k in range(K - 1, -1, -1)) + B[i]
negated_product:
  shape: {M: 256, N: 256, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {A: [M, K], B: [K, N]}
  spellings:
    outside: Y[i:M, j:N] = -sum(A[i, k] * B[k, j] for k in range(K))
    inside: Y[i:M, j:N] = sum(-(A[i, k] * B[k, j]) for k in range(K))
    one operand: Y[i:M, j:N] = sum(-A[i, k] * B[k, j] for k in range(K))
    in blocks: Y[i:M, j:N] = -sum(sum(A[i, k] * B[k, j] for k in range(b*64, min(b*64 + 64, K))) for b in range((K + 63) // 64))
    flattened: |
      Z[p:M*N] = sum(A[p // N, k] * B[k, p % N] for k in range(K))
      Y[i:M, j:N] = -Z[i*N + j]
column_norm:
  shape: {M: 1024, N: 256}
  small: {M: 5, N: 9}
  inputs: {X: [M, N]}
  spellings:
    merged: Y[i:M, j:N] = X[i, j] / sqrt(sum(X[k, j]**2 for k in range(M)))
    squares as a stage: |
      S[i:M, j:N] = X[i, j] * X[i, j]
      R[j:N] = sum(S[i, j] for i in range(M)) ** -0.5
      Y[i:M, j:N] = R[j] * X[i, j]
    transposed: |
      T[j:N, i:M] = X[i, j]
      Z[j:N, i:M] = T[j, i] / sqrt(sum(T[j, k]**2 for k in range(M)))
      Y[i:M, j:N] = Z[j, i]
gelu:
  shape: {M: 256, N: 1024}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    power: Y[i:M, j:N] = 0.5 * X[i, j] * (1 + tanh(sqrt(2 / 3.14159265) * (X[i, j] + 0.044715 * X[i, j]**3)))
    stages: |
      C[i:M, j:N] = X[i, j] * X[i, j] * X[i, j]
      U[i:M, j:N] = (X[i, j] + 0.044715 * C[i, j]) / 1.2533141
      T[i:M, j:N] = tanh(U[i, j])
      Y[i:M, j:N] = (X[i, j] + X[i, j] * T[i, j]) / 2
    float exponent: Y[i:M, j:N] = 0.5 * X[i, j] * (1 + tanh(0.7978846 * (X[i, j] + 0.044715 * X[i, j]**3.0)))
clamp:
  shape: {M: 128, N: 512}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    functions: Y[i:M, j:N] = min(max(X[i, j], -0.5), 0.5)
    selects: Y[i:M, j:N] = -0.5 if X[i, j] < -0.5 else 0.5 if X[i, j] > 0.5 else X[i, j]
    masks: Y[i:M, j:N] = X[i, j] * (abs(X[i, j]) <= 0.5) + 0.5 * (X[i, j] > 0.5) - 0.5 * (X[i, j] < -0.5)
row_maximum:
  shape: {M: 256, N: 1024}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    magnitude: Y[i:M] = max(abs(X[i, j]) for j in range(N))
    select: Y[i:M] = max(X[i, j] if X[i, j] > 0 else -X[i, j] for j in range(N))
    negated: Y[i:M] = -min(-abs(X[i, j]) for j in range(N))
count:
  shape: {M: 256, N: 1024}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    cast terms: Y[i:M] = sum(float32(X[i, j] > 0) for j in range(N))
    condition: Y[i:M] = float32(sum(1 for j in range(N) if X[i, j] > 0))
    truth values: Y[i:M] = float32(sum(X[i, j] > 0 for j in range(N)))
rotation:
  shape: {T: 1024, D: 128}
  small: {T: 3, D: 6}
  inputs: {X: [T, D], C: [T, D], S: [T, D]}
  spellings:
    select: Y[t:T, d:D] = X[t, d] * C[t, d] + (-X[t, d + D//2] if d < D//2 else X[t, d - D//2]) * S[t, d]
    remainder: Y[t:T, d:D] = X[t, d] * C[t, d] + X[t, (d + D//2) % D] * S[t, d] * (-1 if d < D//2 else 1)
    halves: |
      L[t:T, d:D//2] = X[t, d] * C[t, d] - X[t, d + D//2] * S[t, d]
      H[t:T, d:D//2] = X[t, d + D//2] * C[t, d + D//2] + X[t, d] * S[t, d + D//2]
      Y[t:T, d:D] = L[t, d] if d < D//2 else H[t, d - D//2]
depthwise:
  shape: {C: 32, H: 56}
  small: {C: 3, H: 5}
  inputs: {X: [H + 2, H + 2, C], F: [3, 3, C]}
  spellings:
    two loops: Y[y:H, x:H, c:C] = sum(X[y+r, x+s, c] * F[r, s, c] for r in range(3) for s in range(3))
    one loop: Y[y:H, x:H, c:C] = sum(X[y + t//3, x + t%3, c] * F[t//3, t%3, c] for t in range(9))
    written out: |
      Y[y:H, x:H, c:C] = sum(X[y+r, x, c] * F[r, 0, c] + X[y+r, x+1, c] * F[r, 1, c] + X[y+r, x+2, c] * F[r, 2, c] for r in range(3))
    channels first between: |
      Z[c:C, y:H, x:H] = sum(X[y+r, x+s, c] * F[r, s, c] for s in range(3) for r in range(3))
      Y[y:H, x:H, c:C] = Z[c, y, x]
    diagonal filter: |
      Y[y:H, x:H, c:C] = sum(X[y+r, x+s, k] * F[r, s, c] for r in range(3) for s in range(3) for k in range(C) if k == c)
group_norm:
  shape: {G: 32, C: 8, P: 1024}
  small: {G: 2, C: 3, P: 5}
  inputs: {X: [G*C, P]}
  spellings:
    by group: |
      S[g:G] = sum(X[g*C + c, p]**2 for c in range(C) for p in range(P))
      Y[c:G*C, p:P] = X[c, p] / sqrt(S[c // C])
    by channel: |
      S[c:G*C] = sum(X[c // C * C + k, p]**2 for k in range(C) for p in range(P))
      Y[c:G*C, p:P] = X[c, p] / sqrt(S[c])
    condition: |
      S[g:G] = sum(X[c, p]**2 for c in range(G*C) for p in range(P) if c // C == g)
      Y[c:G*C, p:P] = X[c, p] / sqrt(S[c // C])
attention:
  shape: {H: 8, T: 256, D: 64}
  small: {H: 2, T: 5, D: 3}
  inputs: {Q: [H, T, D], K: [H, T, D], V: [H, T, D]}
  spellings:
    masked scores: |
      S[h:H, i:T, j:T] = sum(Q[h, i, d] * K[h, j, d] for d in range(D)) / sqrt(D) if j <= i else -inf
      M[h:H, i:T] = max(S[h, i, j] for j in range(T))
      E[h:H, i:T, j:T] = exp(S[h, i, j] - M[h, i])
      Y[h:H, i:T, d:D] = sum(E[h, i, j] * V[h, j, d] for j in range(T)) / sum(E[h, i, j] for j in range(T))
    ranges: |
      S[h:H, i:T, j:T] = sum(Q[h, i, d] * K[h, j, d] / sqrt(D) for d in range(D))
      M[h:H, i:T] = max(S[h, i, j] for j in range(i + 1))
      Z[h:H, i:T] = sum(exp(S[h, i, j] - M[h, i]) for j in range(i + 1))
      Y[h:H, i:T, d:D] = sum(exp(S[h, i, j] - M[h, i]) / Z[h, i] * V[h, j, d] for j in range(i + 1))
    added mask: |
      Mask[i:T, j:T] = 0 if j <= i else -inf
      R[h:H, i:T, d:D] = Q[h, i, d] * D**-0.5
      Kt[h:H, d:D, j:T] = K[h, j, d]
      S[h:H, i:T, j:T] = sum(R[h, i, d] * Kt[h, d, j] for d in range(D)) + Mask[i, j]
      E[h:H, i:T, j:T] = exp(S[h, i, j] - max(S[h, i, k] for k in range(T)))
      P[h:H, i:T, j:T] = E[h, i, j] / sum(E[h, i, k] for k in range(T))
      Y[h:H, i:T, d:D] = sum(P[h, i, j] * V[h, j, d] for j in range(T))
masked_product:
  shape: {M: 256, N: 256, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {A: [M, K], B: [K, N], Keep: {shape: [K], dtype: bool}}
  spellings:
    masked stage: |
      C[i:M, k:K] = A[i, k] if Keep[k] else 0
      Y[i:M, j:N] = sum(C[i, k] * B[k, j] for k in range(K))
    mask factor: Y[i:M, j:N] = sum(A[i, k] * B[k, j] * Keep[k] for k in range(K))
    condition: Y[i:M, j:N] = sum(A[i, k] * B[k, j] for k in range(K) if Keep[k])
upsampling:
  shape: {C: 16, H: 64}
  small: {C: 2, H: 5}
  inputs: {X: [C, H, H]}
  spellings:
    quotient: Y[c:C, y:2*H, x:2*H] = X[c, y // 2, x // 2]
    shift: Y[c:C, y:2*H, x:2*H] = X[c, y >> 1, x >> 1]
    repeated: |
      R[c:C, y:H, a:2, x:H, b:2] = X[c, y, x]
      Y[c:C, y:2*H, x:2*H] = R[c, y // 2, y % 2, x // 2, x % 2]
lower_triangle:
  shape: {M: 256, K: 256}
  small: {M: 9, K: 7}
  inputs: {A: [M, K], B: [K, M]}
  spellings:
    masked after: |
      P[i:M, j:M] = sum(A[i, k] * B[k, j] for k in range(K))
      Y[i:M, j:M] = P[i, j] if j <= i else 0
    merged: Y[i:M, j:M] = sum(A[i, k] * B[k, j] for k in range(K)) if j <= i else 0
    condition: Y[i:M, j:M] = sum(A[i, k] * B[k, j] for k in range(K) if j <= i)
upper_product:
  shape: {M: 512, N: 256}
  small: {M: 37, N: 5}
  inputs: {A: [M, M], B: [M, N]}
  spellings:
    range: Y[i:M, j:N] = sum(A[i, k] * B[k, j] for k in range(i, M))
    mirrored: Y[i:M, j:N] = sum(A[i, M - 1 - k] * B[M - 1 - k, j] for k in range(M - i))
batch_product:
  shape: {B: 16, M: 64, N: 96, K: 128}
  small: {B: 2, M: 5, N: 9, K: 7}
  inputs: {X: [B, M, K], W: [K, N]}
  spellings:
    direct: Y[b:B, i:M, j:N] = sum(X[b, i, k] * W[k, j] for k in range(K))
    rows joined: |
      Z[r:B*M, j:N] = sum(X[r // M, r % M, k] * W[k, j] for k in range(K))
      Y[b:B, i:M, j:N] = Z[b*M + i, j]
    broadcast weights: |
      V[b:B, k:K, j:N] = W[k, j]
      Y[b:B, i:M, j:N] = sum(X[b, i, k] * V[b, k, j] for k in range(K))
    halves: |
      Y[b:B, i:M, j:N] = sum(X[b, i, k] * W[k, j] for k in range(0, K, 2)) + sum(X[b, i, k] * W[k, j] for k in range(1, K, 2))
planar_convolution:
  shape: {H: 28, C: 32, K: 64}
  small: {H: 4, C: 3, K: 5}
  inputs: {X: [C, H, H], F: [K, C, 3, 3], B: [K]}
  spellings:
    padded stage: |
      P[c:C, y:H+2, x:H+2] = X[c, y-1, x-1] if 1 <= y <= H and 1 <= x <= H else 0
      Y[k:K, y:H, x:H] = sum(P[c, y+r, x+s] * F[k, c, r, s] for c in range(C) for r in range(3) for s in range(3)) + B[k]
    select in the sum: |
      Y[k:K, y:H, x:H] = B[k] + sum(
          F[k, c, r, s] * (X[c, y+r-1, x+s-1] if y+r >= 1 and y+r <= H and x+s >= 1 and x+s <= H else 0)
          for r in range(3) for s in range(3) for c in range(C))
    clamp and mask: |
      Y[k:K, y:H, x:H] = B[k] + sum(
          X[c, min(max(y+r-1, 0), H-1), min(max(x+s-1, 0), H-1)] * (1 <= y+r <= H and 1 <= x+s <= H) * F[k, c, r, s]
          for c in range(C) for r in range(3) for s in range(3))
    padded twice, channels last: |
      P[y:H+2, x:H, c:C] = X[c, y-1, x] if 1 <= y <= H else 0
      Q[y:H+2, x:H+2, c:C] = P[y, x-1, c] if 1 <= x <= H else 0
      Z[y:H, x:H, k:K] = sum(Q[y+r, x+s, c] * F[k, c, r, s] for r in range(3) for s in range(3) for c in range(C))
      Y[k:K, y:H, x:H] = Z[y, x, k] + B[k]
    windows as a stage: |
      U[y:H, x:H, c:C, r:3, s:3] = X[c, y+r-1, x+s-1] if 1 <= y+r <= H and 1 <= x+s <= H else 0
      Y[k:K, y:H, x:H] = sum(U[y, x, c, r, s] * F[k, c, r, s] for c in range(C) for r in range(3) for s in range(3)) + B[k]
cross_entropy:
  shape: {M: 256, N: 1000}
  small: {M: 3, N: 11}
  inputs: {X: [M, N], Label: {shape: [M], dtype: int32, range: [0, N]}}
  spellings:
    gather: |
      Max[i:M] = max(X[i, j] for j in range(N))
      Y[i:M] = log(sum(exp(X[i, j] - Max[i]) for j in range(N))) + Max[i] - X[i, Label[i]]
    log softmax: |
      Z[i:M, j:N] = X[i, j] - max(X[i, k] for k in range(N))
      L[i:M, j:N] = Z[i, j] - log(sum(exp(Z[i, k]) for k in range(N)))
      Y[i:M] = -L[i, Label[i]]
    condition: |
      Z[i:M, j:N] = X[i, j] - max(X[i, k] for k in range(N))
      L[i:M, j:N] = Z[i, j] - log(sum(exp(Z[i, k]) for k in range(N)))
      Y[i:M] = -sum(L[i, j] for j in range(N) if j == Label[i])
    one-hot: |
      Z[i:M, j:N] = X[i, j] - max(X[i, k] for k in range(N))
      L[i:M, j:N] = Z[i, j] - log(sum(exp(Z[i, k]) for k in range(N)))
      Y[i:M] = -sum(L[i, j] * (j == Label[i]) for j in range(N))
masked_softmax:
  shape: {H: 4, T: 256}
  small: {H: 2, T: 11}
  inputs: {X: [H, T, T]}
  spellings:
    masked stage: |
      S[h:H, i:T, j:T] = X[h, i, j] if j <= i else -inf
      E[h:H, i:T, j:T] = exp(S[h, i, j] - max(S[h, i, k] for k in range(T)))
      Y[h:H, i:T, j:T] = E[h, i, j] / sum(E[h, i, k] for k in range(T))
    ranges: |
      Max[h:H, i:T] = max(X[h, i, j] for j in range(i + 1))
      E[h:H, i:T, j:T] = exp(X[h, i, j] - Max[h, i])
      Y[h:H, i:T, j:T] = E[h, i, j] / sum(E[h, i, k] for k in range(i + 1)) if j <= i else 0
    mask factor: |
      Max[h:H, i:T] = max(X[h, i, j] for j in range(T) if j <= i)
      E[h:H, i:T, j:T] = exp(X[h, i, j] - Max[h, i]) * (j <= i)
      Y[h:H, i:T, j:T] = E[h, i, j] / sum(E[h, i, k] for k in range(T))
running_sum:
  shape: {M: 64, N: 2048}
  small: {M: 3, N: 11}
  inputs: {X: [M, N]}
  spellings:
    range: Y[i:M, j:N] = sum(X[i, k] for k in range(j + 1))
    mask factor: Y[i:M, j:N] = sum(X[i, k] * (k <= j) for k in range(N))
    backwards: Y[i:M, j:N] = sum(X[i, j - k] for k in range(j + 1))
    exclusive: Y[i:M, j:N] = X[i, j] + sum(X[i, k] for k in range(j))
    transposed stage: |
      Z[j:N, i:M] = sum(X[i, k] for k in range(N) if k <= j)
      Y[i:M, j:N] = Z[j, i]
byte_product:
  shape: {M: 128, N: 256, K: 512}
  small: {M: 5, N: 9, K: 17}
  inputs: {A: {shape: [M, K], dtype: int8}, B: {shape: [K, N], dtype: int8}}
  spellings:
    both cast: Y[i:M, j:N] = sum(int32(A[i, k]) * int32(B[k, j]) for k in range(K))
    one cast: Y[i:M, j:N] = sum(B[k, j] * int32(A[i, k]) for k in range(K))
    cast stages: |
      P[i:M, k:K] = int32(A[i, k])
      Q[j:N, k:K] = int32(B[k, j])
      Y[i:M, j:N] = sum(P[i, k] * Q[j, k] for k in range(K))
    short products: Y[i:M, j:N] = sum(int32(int16(A[i, k]) * int16(B[k, j])) for k in range(K))
channel_mean:
  shape: {H: 56, C: 128}
  small: {H: 3, C: 5}
  inputs: {X: [H, H, C]}
  spellings:
    one sum: Y[c:C] = sum(X[y, x, c] for y in range(H) for x in range(H)) / (H * H)
    divided terms: Y[c:C] = sum(X[y, x, c] / H / H for x in range(H) for y in range(H))
    mean of means: Y[c:C] = sum(sum(X[y, x, c] for y in range(H)) / H for x in range(H)) / H
gated_product:
  shape: {M: 128, N: 256, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {X: [M, K], W: [K, 2*N]}
  spellings:
    two sums: Y[i:M, j:N] = tanh(sum(X[i, k] * W[k, j] for k in range(K))) * sum(X[i, k] * W[k, N + j] for k in range(K))
    one product: |
      P[i:M, j:2*N] = sum(X[i, k] * W[k, j] for k in range(K))
      Y[i:M, j:N] = tanh(P[i, j]) * P[i, N + j]
    product per column: |
      P[i:M, g:2, j:N] = sum(X[i, k] * W[k, g*N + j] for k in range(K))
      Y[i:M, j:N] = tanh(P[i, 0, j]) * P[i, 1, j]
strided_product:
  shape: {M: 128, N: 256, K: 256}
  small: {M: 5, N: 9, K: 7}
  inputs: {X: [4*M, K], W: [K, N]}
  spellings:
    sliced first: Y[i:M, j:N] = sum(X[4*i, k] * W[k, j] for k in range(K))
    sliced after: |
      P[i:4*M, j:N] = sum(X[i, k] * W[k, j] for k in range(K))
      Y[i:M, j:N] = P[4*i, j]
diagonal:
  shape: {M: 256, K: 256}
  small: {M: 5, K: 7}
  inputs: {A: [M, K], B: [M, K]}
  spellings:
    direct: Y[i:M] = sum(A[i, k] * B[i, k] for k in range(K))
    of the product: |
      P[i:M, j:M] = sum(A[i, k] * B[j, k] for k in range(K))
      Y[i:M] = P[i, i]
spreading_convolution:
  shape: {L: 256, C: 64, K: 64}
  small: {L: 4, C: 3, K: 5}
  inputs: {X: [L, C], F: [4, C, K]}
  spellings:
    remainder: |
      Y[p:2*L, k:K] = sum(X[(p-r) // 2, c] * F[r, c, k] for r in range(4) for c in range(C) if p >= r and (p-r) % 2 == 0)
    dilated stage: |
      D[p:2*L+3, c:C] = X[(p-3) // 2, c] if p >= 3 and p % 2 == 1 else 0
      Y[p:2*L, k:K] = sum(D[p+3-r, c] * F[r, c, k] for r in range(4) for c in range(C))
    equation: |
      Y[p:2*L, k:K] = sum(X[l, c] * F[r, c, k] for l in range(L) for r in range(4) for c in range(C) if 2*l + r == p)
interleaved_rotary:
  shape: {T: 128, H: 16, D: 64}
  small: {T: 3, H: 2, D: 6}
  inputs: {X: [T, H, D], Cos: [T, D // 2], Sin: [T, D // 2]}
  spellings:
    select: |
      Y[t:T, h:H, d:D] = X[t, h, d] * Cos[t, d // 2] + (-X[t, h, d + 1] if d % 2 == 0 else X[t, h, d - 1]) * Sin[t, d // 2]
    partner: |
      Y[t:T, h:H, d:D] = X[t, h, d] * Cos[t, d // 2] + X[t, h, d ^ 1] * Sin[t, d // 2] * (2 * (d % 2) - 1)
    pairs: |
      Re[t:T, h:H, p:D // 2] = X[t, h, 2*p] * Cos[t, p] - X[t, h, 2*p + 1] * Sin[t, p]
      Im[t:T, h:H, p:D // 2] = X[t, h, 2*p + 1] * Cos[t, p] + X[t, h, 2*p] * Sin[t, p]
      Y[t:T, h:H, d:D] = Re[t, h, d // 2] if d % 2 == 0 else Im[t, h, d // 2]
instance_norm:
  shape: {B: 4, P: 1024, C: 64}
  small: {B: 2, P: 7, C: 5}
  inputs: {X: [B, P, C]}
  spellings:
    direct: |
      Mean[b:B, c:C] = sum(X[b, p, c] for p in range(P)) / P
      Var[b:B, c:C] = sum((X[b, p, c] - Mean[b, c])**2 for p in range(P)) / P
      Y[b:B, p:P, c:C] = (X[b, p, c] - Mean[b, c]) / sqrt(Var[b, c] + 1e-5)
    channels first between: |
      Z[b:B, c:C, p:P] = X[b, p, c]
      Mean[b:B, c:C] = sum(Z[b, c, p] for p in range(P)) / P
      D[b:B, c:C, p:P] = Z[b, c, p] - Mean[b, c]
      R[b:B, c:C] = 1 / sqrt(sum(D[b, c, p]**2 for p in range(P)) / P + 1e-5)
      Y[b:B, p:P, c:C] = D[b, c, p] * R[b, c]
    statistics transposed: |
      Mean[c:C, b:B] = sum(X[b, p, c] for p in range(P)) / P
      Var[c:C, b:B] = sum((X[b, p, c] - Mean[c, b])**2 for p in range(P)) / P
      Y[b:B, p:P, c:C] = (X[b, p, c] - Mean[c, b]) / sqrt(Var[c, b] + 1e-5)
planar_pool:
  shape: {C: 64, H: 56}
  small: {C: 3, H: 5}
  inputs: {X: [C, 2*H, 2*H]}
  spellings:
    reduction: Y[c:C, y:H, x:H] = sum(X[c, 2*y + r, 2*x + s] for r in range(2) for s in range(2)) / 4
    written out: Y[c:C, y:H, x:H] = (X[c, 2*y, 2*x] + X[c, 2*y, 2*x+1] + X[c, 2*y+1, 2*x] + X[c, 2*y+1, 2*x+1]) * 0.25
    reshaped: |
      R[c:C, y:H, r:2, x:H, s:2] = X[c, 2*y + r, 2*x + s]
      Y[c:C, y:H, x:H] = sum(R[c, y, r, x, s] / 4 for r in range(2) for s in range(2))
    rows first: |
      R[c:C, y:H, x:2*H] = X[c, 2*y, x] + X[c, 2*y + 1, x]
      Y[c:C, y:H, x:H] = sum(R[c, y, 2*x + s] for s in range(2)) / 4
column_argmax:
  shape: {C: 21, P: 16384}
  small: {C: 5, P: 11}
  inputs: {X: [C, P]}
  spellings:
    argmax: Y[p:P] = argmax(X[c, p] for c in range(C))
    first equal: |
      Max[p:P] = max(X[c, p] for c in range(C))
      Y[p:P] = min(c if X[c, p] == Max[p] else C for c in range(C))
    transposed: |
      Z[p:P, c:C] = X[c, p]
      Y[p:P] = argmax(Z[p, c] for c in range(C))
suffix_sum:
  shape: {M: 1024, N: 256}
  small: {M: 11, N: 3}
  inputs: {X: [M, N]}
  spellings:
    range: Y[i:M, j:N] = sum(X[k, j] for k in range(i, M))
    flipped: |
      F[i:M, j:N] = X[M - 1 - i, j]
      S[i:M, j:N] = sum(F[k, j] for k in range(i + 1))
      Y[i:M, j:N] = S[M - 1 - i, j]
    triangular matrix: |
      U[i:M, k:M] = 1.0 if k >= i else 0.0
      Y[i:M, j:N] = sum(U[i, k] * X[k, j] for k in range(M))
permuted_einsum:
  shape: {B: 4, T: 128, H: 8, D: 64}
  small: {B: 2, T: 5, H: 3, D: 7}
  inputs: {Q: [B, T, H, D], K: [B, T, H, D]}
  spellings:
    direct: Y[b:B, h:H, i:T, j:T] = sum(Q[b, i, h, d] * K[b, j, h, d] for d in range(D))
    permuted operands: |
      A[b:B, h:H, i:T, d:D] = Q[b, i, h, d]
      C[b:B, h:H, d:D, j:T] = K[b, j, h, d]
      Y[b:B, h:H, i:T, j:T] = sum(A[b, h, i, d] * C[b, h, d, j] for d in range(D))
    heads last: |
      S[b:B, i:T, j:T, h:H] = sum(Q[b, i, h, d] * K[b, j, h, d] for d in range(D))
      Y[b:B, h:H, i:T, j:T] = S[b, i, j, h]
    joined batch: |
      S[g:B*H, i:T, j:T] = sum(Q[g // H, i, g % H, d] * K[g // H, j, g % H, d] for d in range(D))
      Y[b:B, h:H, i:T, j:T] = S[b*H + h, i, j]
reflected_convolution:
  shape: {H: 28, C: 32, K: 64}
  small: {H: 4, C: 3, K: 5}
  inputs: {X: [C, H, H], F: [K, C, 3, 3]}
  spellings:
    padded stage: |
      P[c:C, y:H+2, x:H+2] = X[c, H-1 - abs(H-1 - abs(y-1)), H-1 - abs(H-1 - abs(x-1))]
      Y[k:K, y:H, x:H] = sum(P[c, y+r, x+s] * F[k, c, r, s] for c in range(C) for r in range(3) for s in range(3))
    in the sum: |
      Y[k:K, y:H, x:H] = sum(
          X[c, H-1 - abs(H-1 - abs(y+r-1)), H-1 - abs(H-1 - abs(x+s-1))] * F[k, c, r, s]
          for c in range(C) for r in range(3) for s in range(3))
circular_filter:
  shape: {M: 64, N: 2048, R: 9}
  small: {M: 3, N: 11, R: 4}
  inputs: {X: [M, N], F: [R]}
  spellings:
    remainder: Y[i:M, j:N] = sum(X[i, (j + r) % N] * F[r] for r in range(R))
    padded stage: |
      P[i:M, j:N + R - 1] = X[i, j] if j < N else X[i, j - N]
      Y[i:M, j:N] = sum(P[i, j + r] * F[r] for r in range(R))
    select: Y[i:M, j:N] = sum((X[i, j + r] if j + r < N else X[i, j + r - N]) * F[r] for r in range(R))
roll:
  shape: {M: 256, N: 1000, S: 3}
  small: {M: 3, N: 11, S: 3}
  inputs: {X: [M, N]}
  spellings:
    remainder: Y[i:M, j:N] = X[i, (j + S) % N]
    select: Y[i:M, j:N] = X[i, j + S] if j < N - S else X[i, j + S - N]
segment_sum:
  shape: {E: 8192, V: 512, D: 64}
  small: {E: 11, V: 4, D: 3}
  inputs: {X: [E, D], Ids: {shape: [E], dtype: int32, range: [0, V]}}
  spellings:
    condition: Y[v:V, d:D] = sum(X[e, d] for e in range(E) if Ids[e] == v)
    one-hot: |
      Hot[e:E, v:V] = float32(Ids[e] == v)
      Y[v:V, d:D] = sum(Hot[e, v] * X[e, d] for e in range(E))
    transposed stage: |
      Z[d:D, v:V] = sum(X[e, d] if v == Ids[e] else 0 for e in range(E))
      Y[v:V, d:D] = Z[d, v]
