doc: >
  A template for a matrix product in the manner of a BLAS. Copy this file to start a space of your own.
  Each thread takes a block of columns and packs a panel of B, and a tile of C stays in registers.

knobs:                                                      # asked for in this order
  nv: {values: [1, 2, 3, 4], default: 2}                    # vectors in a row of the register tile
  mr: {between: [1, "min(M, 14)"], default: 6}              # rows of the register tile
  nb: {powers_of_two: [1, 32], default: 8}                  # register tiles across a panel
  kc: {values: [64, 128, 192, 256, 384, 512], default: 256} # depth of a panel
  ku: {values: [1, 2, 4, 8], default: 4}                    # unrolling of the innermost sum
  pack: [true, false]

require:
  - mr * nv + nv + 1 <= registers                           # accumulators, a row of B, an element of A
  - nb == 1 or (nb - 1) * nv * lanes * threads < N          # a block for every thread
  - kc * nb * nv * vector_bytes <= l2_bytes                 # the panel stays in cache

steps:
  - split: {stage: C, loop: i, factors: [mr], into: [i0, i1]}
  - split: {stage: C, loop: j, factors: [nb, nv * lanes], into: [j0, j1, j2]}
  - split: {stage: C, loop: k, factors: [kc // ku, ku], into: [k0, k1, k2]}
  - reorder: {stage: C, loops: [j0, k0, i0, j1, k1, k2, i1, j2]}
  - parallel: {stage: C, loop: j0, when: threads > 1}
  - unroll: {stage: C, loop: k2}
  - unroll: {stage: C, loop: i1}
  - vectorize: {stage: C, loop: j2}
  - cache_write: {stage: C, at: j1}
  - cache_read: {stage: C, tensor: B, at: k0, layout: [j1, k1, k2, j2], when: pack}
