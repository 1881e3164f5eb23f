doc: >
  The bfloat16 dot product of AVX-512, which adds two products to each float32 lane. It treats subnormal
  operands and accumulators as zero, and flushes a subnormal result to zero.
meaning:
  shape: {L: 4}
  inputs:
    A: {shape: [L, 2], dtype: bfloat16}
    B: {shape: [L, 2], dtype: bfloat16}
  compute: |
    C[l:L] = sum(float32(A[l, r]) * float32(B[l, r]) for r in range(2))
  outputs: [C]
layouts: {A: packed, B: packed, C: lanes}
forms:
  - {lanes: 16, features: [avx512bf16], intrinsic: llvm.x86.avx512bf16.dpbf16ps.512}
  - {lanes: 8, features: [avx512bf16, avx512vl], intrinsic: llvm.x86.avx512bf16.dpbf16ps.256}
  - {lanes: 4, features: [avx512bf16, avx512vl], intrinsic: llvm.x86.avx512bf16.dpbf16ps.128}
code: |
  %a = bitcast <2L x i16> %A to <2L x bfloat>
  %b = bitcast <2L x i16> %B to <2L x bfloat>
  %result = call <L x float> @intrinsic(<L x float> %C, <2L x bfloat> %a, <2L x bfloat> %b)
cost: 1
