"""Limits on users' files. Each is far above real use, and the error for exceeding a limit names it."""

FILE_BYTES = 1 << 20
YAML_DEPTH = 32
YAML_ALIASED_VALUES = 100_000  # the total number of values that a file's aliases expand to

EXPRESSION_DEPTH = 150
EXPRESSION_NODES = 20_000  # per stage, after powers and chained comparisons are expanded
CONSTANTS = 1000
CONSTANT_BITS = 128  # in the magnitude of an integer constant
INPUTS = 64
SIZES = 16  # that vary at run time
STAGES = 256
AXES = 16  # per stage, including reduction axes; also the maximum rank of an input
TENSOR_BYTES = 1 << 36
ITERATIONS = 1 << 50  # per stage
INDEX_MAGNITUDE = 1 << 62  # the largest value that index arithmetic may reach

WORKLOADS = 2000  # per suite
COUNT = 1 << 40  # the number of times that one workload of a suite runs
