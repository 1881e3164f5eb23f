doc: >-
  BERT-base on one sequence of 128 tokens: float32, constant weights. The embedding lookups, the attention mask,
  the residual additions and the pooler are left out.
workloads:
  - name: projection   # queries, keys, values, and the attention's output
    count: 48
    shape: {M: 128, N: 768, K: 768}
    op: &dense
      shape: {M: 1, N: 1, K: 1}
      inputs: {X: [M, K], W: [K, N], Bias: [N]}
      constants: [W, Bias]
      compute: |
        Y[i:M, j:N] = sum(X[i, k] * W[k, j] for k in range(K)) + Bias[j]
      outputs: [Y]
  - {name: attention, count: 12, op: attention, shape: {heads: 12, seq: 128, size: 64}}
  - {name: expand_gelu, count: 12, op: dense_gelu, constants: [W, Bias], shape: {M: 128, N: 3072, K: 768}}
  - {name: contract, count: 12, op: *dense, shape: {M: 128, N: 768, K: 3072}}
  - {name: layer_norm, count: 25, op: layer_norm, constants: [Gamma, Beta], shape: {M: 128, N: 768, eps: 1e-12}}
