doc: Adds each row of X to the row of Y that its id names. An id outside 0 to V - 1 is left out.
dtype: float32
shape: {E: 8192, V: 2048, D: 32}
inputs:
  X: [E, D]
  Ids: {shape: [E], dtype: int32, range: [0, V]}
compute: |
  Y[v:V, d:D] = sum(X[e, d] for e in range(E) if Ids[e] == v)
outputs: [Y]
