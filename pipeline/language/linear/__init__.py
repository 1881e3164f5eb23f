"""Find the reductions that take quadratic time as written and need only linear time: scatters and scans.

terms       separates a reduction's term from its conditions
scatters    solves a condition for one of the stage's axes
intervals   turns the edges of evenly spaced bins into such a condition
scans       finds a bound that moves with one of the stage's axes
slots       sizes the table of a scan that has a total for each key
rewrite     applies all of these, and keeps what a mask does to infinities and NaN
sweeps      the stages that result, which lowering and the reference each compute in their own way
"""

from pipeline.language.linear.rewrite import linear_stages, linearized
from pipeline.language.linear.sweeps import KeyedScan, Scan, Scatter, Sweep

__all__ = ["KeyedScan", "Scan", "Scatter", "Sweep", "linear_stages", "linearized"]
