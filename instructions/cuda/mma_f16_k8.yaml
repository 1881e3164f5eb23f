doc: Turing's product of float16 matrices, summed in float32. Later chips have one of twice the depth.
meaning:
  inputs:
    A: {shape: [16, 8], dtype: float16}
    B: {shape: [8, 8], dtype: float16}
  compute: |
    C[i:16, j:8] = sum(float32(A[i, k]) * float32(B[k, j]) for k in range(8))
  outputs: [C]
layouts:
  A: A[lane // 4 + 8 * (e // 2), 2 * (lane % 4) + e % 2]
  B: B[2 * (lane % 4) + e, lane // 4]
  C: C[lane // 4 + 8 * (e // 2), 2 * (lane % 4) + e % 2]
capability: 75
intrinsic: llvm.nvvm.mma.m16n8k8.row.col.f32.f32
operand_bits: 11
cost: 5
