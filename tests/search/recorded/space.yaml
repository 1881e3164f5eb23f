doc: The space that timings.json covers, point for point. `python -m tests.support.recorded` records it again.
knobs:
  nv: [1, 2, 3, 4]
  mr: [1, 2, 4, 6, 8]
  nb: [1, 4]
  kc: [4, 16, 64]
  ku: [1, 4]
  pack: [false, true]
steps:
  - split: {stage: C, loop: i, factors: [mr], into: [i0, i1]}
  - split: {stage: C, loop: j, factors: [nb, nv * 8], into: [j0, j1, j2]}
  - split: {stage: C, loop: k, factors: [kc // ku, ku], into: [k0, k1, k2]}
  - reorder: {stage: C, loops: [j0, k0, i0, j1, k1, k2, i1, j2]}
  - unroll: {stage: C, loop: k2}
  - unroll: {stage: C, loop: i1}
  - vectorize: {stage: C, loop: j2}
  - cache_write: {stage: C, at: j1}
  - cache_read: {stage: C, tensor: B, at: k0, layout: [j1, k1, k2, j2], when: pack}
