doc: >
  A dot product of signed bytes for x86 without VNNI. The even and the odd bytes are widened in
  place to 16 bits, and pmaddwd multiplies each set and adds the pairs. Unlike pmaddubsw, it never saturates.
meaning:
  shape: {L: 4}
  inputs:
    A: {shape: [L, 4], dtype: int8}
    B: {shape: [L, 4], dtype: int8}
  compute: |
    C[l:L] = sum(int32(A[l, r]) * int32(B[l, r]) for r in range(4))
  outputs: [C]
layouts: {A: packed, B: packed, C: lanes}
forms:
  - {lanes: 16, features: [avx512bw], intrinsic: llvm.x86.avx512.pmaddw.d.512}
  - {lanes: 8, features: [avx2], intrinsic: llvm.x86.avx2.pmadd.wd}
  - {lanes: 4, features: [avx2], intrinsic: llvm.x86.sse2.pmadd.wd}
code: |
  %a = bitcast <4L x i8> %A to <2L x i16>
  %a_shifted = shl <2L x i16> %a, splat (i16 8)
  %a_even = ashr <2L x i16> %a_shifted, splat (i16 8)
  %a_odd = ashr <2L x i16> %a, splat (i16 8)
  %b = bitcast <4L x i8> %B to <2L x i16>
  %b_shifted = shl <2L x i16> %b, splat (i16 8)
  %b_even = ashr <2L x i16> %b_shifted, splat (i16 8)
  %b_odd = ashr <2L x i16> %b, splat (i16 8)
  %even = call <L x i32> @intrinsic(<2L x i16> %a_even, <2L x i16> %b_even)
  %odd = call <L x i32> @intrinsic(<2L x i16> %a_odd, <2L x i16> %b_odd)
  %products = add <L x i32> %even, %odd
  %result = add <L x i32> %C, %products
cost: 4
