"""The model of one CPU core: it turns counts of instructions and bytes into cycles.

Two callers do the counting. `cpu.py` counts in a lowered loop nest. `rules/tile_cost.py` counts in a register
tile that has no loop nest yet, because a rule ranks hundreds of tiles and cannot afford to lower each. Both
get their cycles here, so they agree on what the same work costs.

For example, one iteration of a matrix product's tile of 6 rows by 2 vectors has 12 multiply-adds and 8 loads.
At two of each in a cycle, the arithmetic takes 6 cycles and is the bottleneck. The loads add a fifth of their
4 cycles and the loop adds a quarter of a cycle, which makes 7.05.

The chip's speeds are in `Cpu.timing`. The constants below are estimates chosen by hand, for any chip.
"""

from pipeline.base.integers import ceil_div
from pipeline.base.target import Cpu

_EXPOSED_LOADS = 0.2  # Loads take issue slots, so this fraction of their time adds to the bottleneck's.
_EXPOSED_OVERLAP = 0.3  # When computing overlaps cache misses, this fraction of the shorter is not hidden.
_BRANCH_CYCLES = 0.25  # for a loop's counter and branch, in each iteration
_SPILL_CYCLES = 2  # to store and reload a vector that has no register
_LANE_FOLD_CYCLES = 3  # for the shuffles and additions that reduce one vector to a scalar


def iteration_cycles(cpu: Cpu, arithmetic: float, loads: float, chain: float, spills: float) -> float:
    """Return the cycles of one iteration of an innermost loop whose operands are in L1.

    `arithmetic` and `loads` count vector instructions. `chain` is the number of updates to one accumulator,
    each of which waits for the one before. `spills` is the number of vectors that have no register.
    """
    timing = cpu.timing
    load_cycles = loads / timing.loads_per_cycle
    bottleneck = max(arithmetic / timing.arithmetic_per_cycle, load_cycles, chain * timing.add_latency)
    return bottleneck + _EXPOSED_LOADS * load_cycles + spills * _SPILL_CYCLES + _BRANCH_CYCLES


def fill_cycles(cpu: Cpu, level: int, nbytes: float) -> float:
    """Return the cycles to bring this many bytes into the cache of level 1, 2 or 3."""
    rates = {1: cpu.timing.l1_fill_bytes, 2: cpu.timing.l2_fill_bytes, 3: cpu.timing.l3_fill_bytes}
    return nbytes / rates[level]


def overlap(computing: float, filling: float) -> float:
    """Return the total cycles when `computing` cycles of arithmetic overlap `filling` cycles of cache fills.

    The total is the larger of the two, plus a small part of the other.
    """
    return max(computing, filling) + _EXPOSED_OVERLAP * min(computing, filling)


def lane_fold_cycles(cpu: Cpu, vectors: int) -> float:
    """Return the cycles to reduce this many vectors of partial results to one scalar."""
    return _LANE_FOLD_CYCLES + vectors / cpu.timing.arithmetic_per_cycle


def parallel_speedup(tasks: int, threads: int) -> float:
    """Return the speedup from sharing equal tasks among threads. The busiest thread sets the time."""
    return tasks / ceil_div(tasks, threads)
