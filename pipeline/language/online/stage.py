"""The stage that an online softmax becomes: a running maximum, and sums that are rescaled when it grows.

For each row, the keys may be visited in blocks of any size, in any order:

    m = -inf, and every sum = 0
    for each block of keys:
        x[j] = score(j) if max(starts) <= j < min(stops) else -inf
        new = max(m, max(x));  shift = new if new > -inf else 0
        sum = sum * exp((m - shift) * scale) + sum(exp((x[j] - shift) * scale) * value(j) for j)
        m = new
    the stage's element = result(m, sums)

Two such states, over different keys, merge by the same rescaling. A quantity that only the pass knows, such
as `m`, appears in expressions as a `Load` with no indices, which is called its *symbol*.
"""

from dataclasses import dataclass, field

from pipeline.base.expr import Expr, Load
from pipeline.language.operator import Axis, Stage


@dataclass(frozen=True)
class Product:
    """A sum that the score reads for each row and key, such as `sum(Q[i, d] * K[j, d] for d)`."""

    symbol: Load
    source: str  # the stage that the formula has for it
    axes: tuple[Axis, ...]
    term: Expr


@dataclass(frozen=True)
class WeightedSum:
    """The sum over the keys of the exponentials, each times `value`. It has one accumulator for each column.

    Where one of the `guards` fails, the weight is 0, and the term must add nothing even if `value` is not
    finite. The symbol `is_empty` is true if no key passes the `filters`, in which case the maximum is -inf.
    """

    symbol: Load
    columns: tuple[Axis, ...]
    value: Expr | None
    guards: tuple[Expr, ...]
    is_empty: Load
    filters: tuple[Expr, ...]


@dataclass(frozen=True, kw_only=True)
class Online(Stage):
    """A stage that is computed by one pass over `key`, as the module's docstring shows.

    `body` has no meaning of its own. It only contains every load, for analyses of the dataflow. The score,
    the products, the values and the bounds can all be evaluated at any row and key, masked or not.
    """

    rows: tuple[Axis, ...]  # the stage's axes that the score depends on
    products: tuple[Product, ...]
    score: Expr
    scale: float  # always positive
    maximum: Load
    sums: tuple[WeightedSum, ...]
    result: Expr
    starts: tuple[Expr, ...] = ()  # functions of the row, which may lie outside the key's range
    stops: tuple[Expr, ...] = ()
    bounded: frozenset[Expr] = field(default_factory=frozenset)  # the guards that are exactly such bounds
    # The keys outside the bounds may be skipped. The condition `finite`, if there is one, says that a row's
    # values are all finite. Guards can then be ignored. Otherwise no key may be skipped, as 0 * inf is NaN.
    finite: Expr | None = None
    tests_values: bool = False  # whether, instead, the pass itself must test the values that it skips
    # A mask tensor usually leaves each row one unbroken run of keys. For a row where `is_plain` holds, the
    # score within the bounds is `plain_score`, which does not read that mask. Using it is optional.
    is_plain: Expr | None = None
    plain_score: Expr | None = None

    @property
    def key(self) -> Axis:
        return self.reduce_axes[0]

    @property
    def columns(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis not in self.rows)
