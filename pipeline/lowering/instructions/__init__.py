"""Describes dot-product instructions, such as `vpdpbusd`, as data. See docs/instructions.md.

`products` recognises a product of narrow values in an expression, `catalog` reads the instruction files, and
`selection` fits a product to an instruction. The pass `passes/tensorize.py` then rewrites the loops.
"""
