doc: The tensor cores' product of float32 matrices whose elements are first rounded to TF32.
meaning:
  inputs:
    A: {shape: [16, 8], dtype: float32}
    B: {shape: [8, 8], dtype: float32}
  compute: |
    C[i:16, j:8] = sum(A[i, k] * B[k, j] for k in range(8))
  outputs: [C]
layouts:
  A: A[lane // 4 + 8 * (e % 2), lane % 4 + 4 * (e // 2)]
  B: B[lane % 4 + 4 * e, lane // 4]
  C: C[lane // 4 + 8 * (e // 2), 2 * (lane % 4) + e % 2]
capability: 80
intrinsic: llvm.nvvm.mma.m16n8k8.row.col.tf32
operand_bits: 11
cost: 8
