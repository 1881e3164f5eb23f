doc: The headline workloads. All float32, batch 1, channels last.
workloads:
  - {name: gemm_1024_1024_1024, op: gemm, shape: {M: 1024, N: 1024, K: 1024}}
  - {name: gemm_128_768_3072, op: gemm, shape: {M: 128, N: 768, K: 3072}}
  - {name: gemm_509_509_509, op: gemm, shape: {M: 509, N: 509, K: 509}}
  - {name: gemm_128_128_128, op: gemm, shape: {M: 128, N: 128, K: 128}}
  - {name: gemm_1_1000_2048, op: gemm, shape: {M: 1, N: 1000, K: 2048}}
  - {name: dense_gelu_128_3072_768, op: dense_gelu, shape: {M: 128, N: 3072, K: 768}}
  - {name: attention_12_128_64, op: attention, shape: {heads: 12, seq: 128, size: 64}}
  - {name: conv2d_56_64_64_3_1_1, op: conv2d, shape: {H: 56, W: 56, C: 64, K: 64, R: 3, S: 3, stride: 1, pad: 1}}
  - {name: conv2d_224_3_64_7_2_3, op: conv2d, shape: {H: 224, W: 224, C: 3, K: 64, R: 7, S: 7, stride: 2, pad: 3}}
  - {name: conv2d_7_512_512_3_1_1, op: conv2d, shape: {H: 7, W: 7, C: 512, K: 512, R: 3, S: 3, stride: 1, pad: 1}}
  - {name: conv2d_bn_relu_28_128_256_1_2_0, op: conv2d_bn_relu, shape: {H: 28, W: 28, C: 128, K: 256, R: 1, S: 1, stride: 2, pad: 0}}
  - {name: transposed_conv2d_8_256_128_4_2_1, op: transposed_conv2d, shape: {H: 8, W: 8, C: 256, K: 128, R: 4, S: 4, stride: 2, pad: 1}}
  - {name: depthwise_112_32_3_1_1, op: depthwise_conv2d, shape: {H: 112, W: 112, C: 32, R: 3, S: 3, stride: 1, pad: 1}}
  - {name: softmax_1024_1024, op: softmax, shape: {M: 1024, N: 1024}}
  - {name: layer_norm_512_768, op: layer_norm, shape: {M: 512, N: 768}}
  - {name: frobenius_norm_1024_1024, op: frobenius_norm, shape: {M: 1024, N: 1024}}
