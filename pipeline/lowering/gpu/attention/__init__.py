"""Builds the CUDA kernel of an online softmax between two products (see `language/online/stage.py`).

A block takes some rows of queries, and each of its warps a part of those rows:

    copy the queries to shared memory, and find the keys that the rows see      # `bounds`
    for each tile of those keys:
        copy later tiles of the keys and the values to shared memory
        scores = queries @ keys                                                 # `products`
        mask the scores, raise the rows' maxima, and exponentiate               # `state`
        sums = sums * repair + weights @ values                                 # `products`
    if a sum is not finite: compute the warp's rows again, one key at a time    # `nonfinite`
    store the results

The scores, the weights and the sums never leave the registers. `operands` finds the matrices in the stage,
`frame` has the coordinates, and `build` joins these parts with those of `tensor_cores`.
"""
