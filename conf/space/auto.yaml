# Derives a space for any operator from its structure and the target's data. Rules run in this order, and
# each is passed over on the targets that it is not for.
rules:
  - inline: {cheap: 8, most_copies: 32}
  - split_reductions: {least_terms: 32768}
  - fuse_epilogues: {cheap: 8}
  # CPUs
  - fuse_rows
  - tile_reductions: {most_unrolled: 256}
  - vectorize_elementwise: {task_elements: 16384}
