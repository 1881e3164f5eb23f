doc: The tensor cores' product of bfloat16 matrices, summed in float32.
meaning:
  inputs:
    A: {shape: [16, 16], dtype: bfloat16}
    B: {shape: [16, 8], dtype: bfloat16}
  compute: |
    C[i:16, j:8] = sum(float32(A[i, k]) * float32(B[k, j]) for k in range(16))
  outputs: [C]
layouts:
  A: A[lane // 4 + 8 * (e // 2 % 2), 2 * (lane % 4) + e % 2 + 8 * (e // 4)]
  B: B[2 * (lane % 4) + e % 2 + 8 * (e // 2), lane // 4]
  C: C[lane // 4 + 8 * (e // 2), 2 * (lane % 4) + e % 2]
capability: 80
intrinsic: llvm.nvvm.mma.m16n8k16.row.col.bf16
operand_bits: 8
cost: 8
