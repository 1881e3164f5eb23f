# AArch64 servers with NEON, on Linux: AWS Graviton 2 and later, Ampere Altra.
kind: cpu
threads: null
chip: neoverse-n1
cpu:
  triple: aarch64-unknown-linux-gnu
  features: +dotprod,+fp-armv8,+fullfp16,+lse,+neon
  vector_bytes: 16
  registers: 32
  l1_bytes: 65536
  l2_bytes: 1048576
  l3_bytes: 33554432
  line_bytes: 64
