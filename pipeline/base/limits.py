"""The stated limits on users' files. Each is far above real use; past one, the refusal names it."""

FILE_BYTES = 1 << 20
YAML_DEPTH = 32
YAML_ALIASED_VALUES = 100_000  # values that a file's aliases expand to, in all

EXPRESSION_DEPTH = 150
EXPRESSION_NODES = 20_000  # of one stage, after powers and chained comparisons are written out
CONSTANTS = 1000
CONSTANT_BITS = 128  # of an integer constant's magnitude
INPUTS = 64
STAGES = 256
AXES = 16  # of one stage, reduction axes included; also the rank of an input
TENSOR_BYTES = 1 << 36
ITERATIONS = 1 << 50  # of one stage
INDEX_MAGNITUDE = 1 << 62  # of any arithmetic on axes

WORKLOADS = 2000  # of one suite
COUNT = 1 << 40  # times that one of them runs
