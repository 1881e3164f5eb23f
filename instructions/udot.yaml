doc: The dot product of AArch64 that multiplies four unsigned bytes by four unsigned bytes in each lane.
meaning:
  shape: {L: 4}
  inputs:
    A: {shape: [L, 4], dtype: uint8}
    B: {shape: [L, 4], dtype: uint8}
  compute: |
    C[l:L] = sum(int32(A[l, r]) * int32(B[l, r]) for r in range(4))
  outputs: [C]
layouts: {A: packed, B: packed, C: lanes}
forms:
  - {lanes: 4, features: [dotprod], intrinsic: llvm.aarch64.neon.udot}
code: |
  %result = call <L x i32> @intrinsic(<L x i32> %C, <4L x i8> %A, <4L x i8> %B)
cost: 1
