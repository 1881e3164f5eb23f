doc: Transformer decoders, sparse and irregular operators, and images.
workloads:
  # The layers of a decoder
  - {name: rms_norm_512_4096, op: rms_norm, shape: {M: 512, N: 4096}}
  - {name: swiglu_128_1536_576, op: swiglu, shape: {M: 128, N: 1536, K: 576}, constants: [Wgate, Wup]}
  - {name: rotary_512_32_128, op: rotary_embedding, shape: {seq: 512, heads: 32, size: 128}}
  - {name: causal_attention_1024, op: causal_attention, shape: {heads: 9, groups: 3, seq: 1024, size: 64}}
  - {name: decode_1024_of_2048, op: decode_step, shape: {heads: 12, rows: 2048, size: 64}}
  - name: decode_32_of_2048   # decode_step, timed near the start of its caches
    op:
      shape: {heads: 12, rows: 2048, size: 64}
      inputs:
        Q: [heads, size]
        K: [heads, size]
        V: [heads, size]
        Keys: [heads, rows, size]
        Values: [heads, rows, size]
        Pos: {shape: [], dtype: int32, range: [0, 64]}
      compute: |
        scale = 1 / sqrt(size)
        NewKeys[h:heads, t:rows, d:size] = K[h, d] if t == Pos else Keys[h, t, d]
        NewValues[h:heads, t:rows, d:size] = V[h, d] if t == Pos else Values[h, t, d]
        Score[h:heads, t:rows] = sum(Q[h, d] * NewKeys[h, t, d] for d in range(size))
        Max[h:heads] = max(Score[h, t] for t in range(Pos + 1))
        Exp[h:heads, t:rows] = exp((Score[h, t] - Max[h]) * scale)
        Sum[h:heads] = sum(Exp[h, t] for t in range(Pos + 1))
        Y[h:heads, d:size] = sum(Exp[h, t] * NewValues[h, t, d] for t in range(Pos + 1)) / Sum[h]
      outputs: [Y, NewKeys, NewValues]
      inplace: {NewKeys: Keys, NewValues: Values}
  - {name: dense_w4_1_4096_4096, op: dense_w4, shape: {M: 1, N: 4096, K: 4096, group: 32}}
  - {name: dense_w8_1_4096_4096, op: dense_w8, shape: {M: 1, N: 4096, K: 4096}}
  - {name: argmax_256_4096, op: argmax, shape: {M: 256, N: 4096}}
  # Sparse matrices. Their rows differ in length, and some are empty.
  - {name: csr_dense_4096_64, op: csr_dense, shape: {M: 4096, K: 4096, N: 64, NNZ: 131072}}
  - {name: dense_csr_64_2048, op: dense_csr, shape: {M: 64, N: 2048, K: 2048, NNZ: 131072}}
  - {name: dense_bsr_64_2048, op: dense_bsr, shape: {M: 64, N: 2048, K: 2048, R: 16, C: 16, Blocks: 1024}}
  - {name: csr_transpose_4096, op: csr_transpose, shape: {M: 4096, N: 4096, NNZ: 131072}}
  - {name: embedding_bag_1024_64, op: embedding_bag, shape: {V: 100000, D: 64, B: 1024, N: 32768}}
  # Scatters and scans
  - {name: scatter_add_8192_32, op: scatter_add, shape: {E: 8192, V: 2048, D: 32}}
  - {name: histogram_2000000, op: histogram, shape: {N: 2000000, Bins: 256}}
  - {name: cumsum_64_4096, op: cumsum, shape: {M: 64, N: 4096}}
  # A product of three matrices, written as one sum
  - {name: matrix_chain_128, op: matrix_chain, shape: {M: 128, K: 128, L: 128, N: 128}}
  # Images
  - {name: blur_1080_1920, op: blur, shape: {H: 1080, W: 1920, C: 3}}
  - {name: resize_720_to_1080, op: resize_bilinear, shape: {C: 3, H: 720, W: 1280, P: 1080, Q: 1920}}
  - {name: grid_sample_256, op: grid_sample, shape: {C: 3, H: 256, W: 256, P: 256, Q: 256}}
