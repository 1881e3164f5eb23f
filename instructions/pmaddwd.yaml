doc: The x86 instruction that multiplies two pairs of signed 16-bit integers in each lane, and adds the products.
meaning:
  shape: {L: 4}
  inputs:
    A: {shape: [L, 2], dtype: int16}
    B: {shape: [L, 2], dtype: int16}
  compute: |
    C[l:L] = sum(int32(A[l, r]) * int32(B[l, r]) for r in range(2))
  outputs: [C]
layouts: {A: packed, B: packed, C: lanes}
forms:
  - {lanes: 16, features: [avx512bw], intrinsic: llvm.x86.avx512.pmaddw.d.512}
  - {lanes: 8, features: [avx2], intrinsic: llvm.x86.avx2.pmadd.wd}
  - {lanes: 4, features: [avx2], intrinsic: llvm.x86.sse2.pmadd.wd}
code: |
  %products = call <L x i32> @intrinsic(<2L x i16> %A, <2L x i16> %B)
  %result = add <L x i32> %C, %products
cost: 2
