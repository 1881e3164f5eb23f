# Derives a space for any operator from its structure and the target's data. Rules run in this order, and
# each is passed over on the targets that it is not for.
rules:
  # Rewrites, which must come first
  - stream_softmax
  - fuse_attention
  - normalize
  - chunk_searches
  - separate_filters
  - order_contractions
  - hoist_invariants
  - quantize_activations: {least_columns: 64, longest_block: 128}
  - use_strassen: {least_extent: 1536}
  - use_winograd
  - simplify_stencils
  # Steps that change the stages
  - linearize
  - tile_quantized
  - keep_weights_narrow: {least_bytes: 65536}
  - use_tensor_cores: {per_warp: [8, 16, 32, 64], warps: [1, 2, 4], depth_bytes: [32, 64, 128], stages: [1, 2, 3, 4]}
  - inline: {cheap: 8, most_copies: 32}
  - tile_online
  - bind_online: {warp_rows: [16, 32], warps: [1, 2, 4, 8], blocks: [16, 32, 64, 128], stages: [1, 2, 3]}
  - tile_winograd
  - split_reductions: {least_terms: 32768}
  - split_across_blocks: {least_terms: 256}
  - fuse_epilogues: {cheap: 8}
  # CPUs
  - tile_ragged
  - slide_windows
  - fuse_rows
  - tile_reductions: {most_unrolled: 128}
  - vectorize_elementwise: {task_elements: 16384}
  - overlap_sweeps
  # GPUs
  - map_ragged: {threads: 128}
  - fuse_rows_in_blocks: {threads: 256}
  - tile_products: {per_thread: [1, 2, 4, 8, 16], threads: [1, 2, 4, 8, 16, 32], depths: [4, 8, 16, 32]}
  - transpose_in_shared: {side: 32}
  - map_threads: {threads: 256, most_unrolled: 32}
