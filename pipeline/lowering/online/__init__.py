"""Builds the loop nest of an online softmax (an `Online` stage) for a CPU.

`nest` has the outer loops, over tasks and blocks of keys. `tile` has the work on one tile of rows and one
block, and `frame` has the buffers, variables and expressions that both use.
"""

from pipeline.lowering.online.nest import online_nest

__all__ = ["online_nest"]
