"""Builds the kernel of a matrix product that runs on CUDA's tensor cores. See docs/tensor-cores.md.

A block computes one tile of the result, and each of its warps a part of that tile:

    for k0:                                       # `main_loop`
        copy a later tile of each operand to shared memory      # `copies`
        for each step of the instruction's terms:
            load fragments of both tiles, and multiply them     # `fragments`
    exchange the sums between lanes, and store them             # `epilogue`

Those four modules and `warps` know nothing of schedules. `tiling` reads a stage's loops, `operands` divides
its term into the two matrices, and `build` joins the parts.
"""
