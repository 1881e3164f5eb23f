"""Translate loop nests to the text of LLVM IR, for CPUs and for NVPTX.

Each module builds on the ones before it. `builder` places instructions, `arithmetic` and `functions` compute
on values, `memory` and `columns` load and store values, and `expressions` and `statements` translate the
nodes of the loop-nest IR.
"""
