doc: The tensor cores' product of a matrix of uint8 and a matrix of int8, summed in int32.
meaning:
  inputs:
    A: {shape: [16, 32], dtype: uint8}
    B: {shape: [32, 8], dtype: int8}
  compute: |
    C[i:16, j:8] = sum(int32(A[i, k]) * int32(B[k, j]) for k in range(32))
  outputs: [C]
layouts:
  A: A[lane // 4 + 8 * (e // 4 % 2), 4 * (lane % 4) + e % 4 + 16 * (e // 8)]
  B: B[4 * (lane % 4) + e % 4 + 16 * (e // 4), lane // 4]
  C: C[lane // 4 + 8 * (e // 2), 2 * (lane % 4) + e % 2]
capability: 80
intrinsic: llvm.nvvm.mma.m16n8k32.row.col.u8.s8
cost: 8
