doc: Turing's product of a matrix of int8 and a matrix of int8, summed in int32.
meaning:
  inputs:
    A: {shape: [8, 16], dtype: int8}
    B: {shape: [16, 8], dtype: int8}
  compute: |
    C[i:8, j:8] = sum(int32(A[i, k]) * int32(B[k, j]) for k in range(16))
  outputs: [C]
layouts:
  A: A[lane // 4, 4 * (lane % 4) + e]
  B: B[4 * (lane % 4) + e, lane // 4]
  C: C[lane // 4, 2 * (lane % 4) + e]
capability: 75
intrinsic: llvm.nvvm.mma.m8n8k16.row.col.s8
cost: 4
