"""Loop nests to LLVM IR text, for CPUs and for NVPTX.

Read upward: `builder` places instructions, `arithmetic` and `functions` compute on values, `memory`
and `columns` load and store them, `expressions` evaluates the IR's expressions, and `statements` the rest.
"""
