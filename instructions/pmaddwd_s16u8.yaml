doc: A dot product of signed 16-bit integers and unsigned bytes for x86. The bytes are widened as they are loaded.
meaning:
  shape: {L: 4}
  inputs:
    A: {shape: [L, 2], dtype: int16}
    B: {shape: [L, 2], dtype: uint8}
  compute: |
    C[l:L] = sum(int32(A[l, r]) * int32(B[l, r]) for r in range(2))
  outputs: [C]
layouts: {A: packed, B: packed, C: lanes}
forms:
  - {lanes: 16, features: [avx512bw], intrinsic: llvm.x86.avx512.pmaddw.d.512}
  - {lanes: 8, features: [avx2], intrinsic: llvm.x86.avx2.pmadd.wd}
  - {lanes: 4, features: [avx2], intrinsic: llvm.x86.sse2.pmadd.wd}
code: |
  %b = zext <2L x i8> %B to <2L x i16>
  %products = call <L x i32> @intrinsic(<2L x i16> %A, <2L x i16> %b)
  %result = add <L x i32> %C, %products
cost: 2
