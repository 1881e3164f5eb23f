doc: The VNNI dot product of x86, which multiplies four unsigned bytes by four signed bytes in each lane.
meaning:
  shape: {L: 4}
  inputs:
    A: {shape: [L, 4], dtype: uint8}
    B: {shape: [L, 4], dtype: int8}
  compute: |
    C[l:L] = sum(int32(A[l, r]) * int32(B[l, r]) for r in range(4))
  outputs: [C]
layouts: {A: packed, B: packed, C: lanes}
forms:
  - {lanes: 16, features: [avx512vnni], intrinsic: llvm.x86.avx512.vpdpbusd.512}
  - {lanes: 8, features: [avx512vnni, avx512vl], intrinsic: llvm.x86.avx512.vpdpbusd.256}
  - {lanes: 4, features: [avx512vnni, avx512vl], intrinsic: llvm.x86.avx512.vpdpbusd.128}
  - {lanes: 8, features: [avxvnni], intrinsic: llvm.x86.avx512.vpdpbusd.256}
  - {lanes: 4, features: [avxvnni], intrinsic: llvm.x86.avx512.vpdpbusd.128}
code: |
  %result = call <L x i32> @intrinsic(<L x i32> %C, <4L x i8> %A, <4L x i8> %B)
cost: 1
