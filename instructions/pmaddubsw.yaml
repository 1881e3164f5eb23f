doc: >
  A dot product of small unsigned bytes and signed bytes for x86 without VNNI. pmaddubsw adds each two products
  in 16 bits, which cannot saturate while A is below 128, and pmaddwd adds each two of those sums.
meaning:
  shape: {L: 4}
  inputs:
    A: {shape: [L, 4], dtype: uint8, range: [0, 128]}
    B: {shape: [L, 4], dtype: int8}
  compute: |
    C[l:L] = sum(int32(A[l, r]) * int32(B[l, r]) for r in range(4))
  outputs: [C]
layouts: {A: packed, B: packed, C: lanes}
forms:
  - {lanes: 16, features: [avx512bw], intrinsic: llvm.x86.avx512.pmaddubs.w.512, widening: llvm.x86.avx512.pmaddw.d.512}
  - {lanes: 8, features: [avx2], intrinsic: llvm.x86.avx2.pmadd.ub.sw, widening: llvm.x86.avx2.pmadd.wd}
  - {lanes: 4, features: [avx2], intrinsic: llvm.x86.ssse3.pmadd.ub.sw.128, widening: llvm.x86.sse2.pmadd.wd}
code: |
  %halves = bitcast <L x i32> %C to <2L x i16>
  %pairs = call <2L x i16> @intrinsic(<4L x i8> %A, <4L x i8> %B)
  %sums = add <2L x i16> %halves, %pairs
  %result = bitcast <2L x i16> %sums to <L x i32>
widen: |
  %halves = bitcast <L x i32> %H to <2L x i16>
  %sums = call <L x i32> @widening(<2L x i16> %halves, <2L x i16> splat (i16 1))
  %result = add <L x i32> %C, %sums
cost: 3
