doc: >-
  ResNet-50 (v1.5) on one 224 x 224 image: float32, channels last, constant weights. The residual additions are
  left out, and with them the shift and the ReLU of the convolutions that feed them.
workloads:
  - {name: conv2d_bn_relu_224_3_64_7_2, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 224, W: 224, C: 3, K: 64, R: 7, S: 7, stride: 2, pad: 3}}
  - {name: conv2d_bn_relu_56_64_64_1_1, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 56, W: 56, C: 64, K: 64, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_56_64_64_3_1, op: conv2d_bn_relu, count: 3, constants: [F, Scale, Shift],
     shape: {H: 56, W: 56, C: 64, K: 64, R: 3, S: 3, stride: 1, pad: 1}}
  - {name: conv2d_56_64_256_1_1, op: conv2d, count: 4, constants: [F],
     shape: {H: 56, W: 56, C: 64, K: 256, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_56_256_64_1_1, op: conv2d_bn_relu, count: 2, constants: [F, Scale, Shift],
     shape: {H: 56, W: 56, C: 256, K: 64, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_56_256_128_1_1, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 56, W: 56, C: 256, K: 128, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_56_128_128_3_2, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 56, W: 56, C: 128, K: 128, R: 3, S: 3, stride: 2, pad: 1}}
  - {name: conv2d_28_128_512_1_1, op: conv2d, count: 4, constants: [F],
     shape: {H: 28, W: 28, C: 128, K: 512, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_56_256_512_1_2, op: conv2d, count: 1, constants: [F],
     shape: {H: 56, W: 56, C: 256, K: 512, R: 1, S: 1, stride: 2, pad: 0}}
  - {name: conv2d_bn_relu_28_512_128_1_1, op: conv2d_bn_relu, count: 3, constants: [F, Scale, Shift],
     shape: {H: 28, W: 28, C: 512, K: 128, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_28_128_128_3_1, op: conv2d_bn_relu, count: 3, constants: [F, Scale, Shift],
     shape: {H: 28, W: 28, C: 128, K: 128, R: 3, S: 3, stride: 1, pad: 1}}
  - {name: conv2d_bn_relu_28_512_256_1_1, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 28, W: 28, C: 512, K: 256, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_28_256_256_3_2, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 28, W: 28, C: 256, K: 256, R: 3, S: 3, stride: 2, pad: 1}}
  - {name: conv2d_14_256_1024_1_1, op: conv2d, count: 6, constants: [F],
     shape: {H: 14, W: 14, C: 256, K: 1024, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_28_512_1024_1_2, op: conv2d, count: 1, constants: [F],
     shape: {H: 28, W: 28, C: 512, K: 1024, R: 1, S: 1, stride: 2, pad: 0}}
  - {name: conv2d_bn_relu_14_1024_256_1_1, op: conv2d_bn_relu, count: 5, constants: [F, Scale, Shift],
     shape: {H: 14, W: 14, C: 1024, K: 256, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_14_256_256_3_1, op: conv2d_bn_relu, count: 5, constants: [F, Scale, Shift],
     shape: {H: 14, W: 14, C: 256, K: 256, R: 3, S: 3, stride: 1, pad: 1}}
  - {name: conv2d_bn_relu_14_1024_512_1_1, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 14, W: 14, C: 1024, K: 512, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_14_512_512_3_2, op: conv2d_bn_relu, count: 1, constants: [F, Scale, Shift],
     shape: {H: 14, W: 14, C: 512, K: 512, R: 3, S: 3, stride: 2, pad: 1}}
  - {name: conv2d_7_512_2048_1_1, op: conv2d, count: 3, constants: [F],
     shape: {H: 7, W: 7, C: 512, K: 2048, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_14_1024_2048_1_2, op: conv2d, count: 1, constants: [F],
     shape: {H: 14, W: 14, C: 1024, K: 2048, R: 1, S: 1, stride: 2, pad: 0}}
  - {name: conv2d_bn_relu_7_2048_512_1_1, op: conv2d_bn_relu, count: 2, constants: [F, Scale, Shift],
     shape: {H: 7, W: 7, C: 2048, K: 512, R: 1, S: 1, stride: 1, pad: 0}}
  - {name: conv2d_bn_relu_7_512_512_3_1, op: conv2d_bn_relu, count: 2, constants: [F, Scale, Shift],
     shape: {H: 7, W: 7, C: 512, K: 512, R: 3, S: 3, stride: 1, pad: 1}}
  - {name: max_pool, op: max_pool2d, shape: {H: 112, W: 112, C: 64, R: 3, S: 3, stride: 2, pad: 1}}
  - {name: global_pool, op: avg_pool2d, shape: {H: 7, W: 7, C: 2048, R: 7, S: 7, stride: 1, pad: 0}}
  - {name: classifier, op: gemm, constants: [B], shape: {M: 1, N: 1000, K: 2048}}
