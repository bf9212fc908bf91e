"""Fit any ``Envelope`` by cutting planes. A tangent g·t + c below ℓ puts g·t + c + g²·s/2 below E, which is conic."""

import math
from dataclasses import dataclass, replace

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Matrix, add, as_constants, empty, scale_rows, weighted
from robustopt.errors import SolverError
from robustopt.estimators.envelopes import Envelope
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.losses import Loss
from robustopt.estimators.mean_losses import MeanLoss, Term
from robustopt.estimators.methods.mean_fits import solve_whole
from robustopt.estimators.row_costs import StateFormulation
from robustopt.estimators.sample import Sample

_TOLERANCE, _FURTHEST, _MOST_ROUNDS, _MOST_VALUES = 1e-7, 1e4, 60, 1_000_000


@dataclass(frozen=True)
class _Tangents(Loss):
    """Each belongs to one of ``rows``, in order, among those that count. The loss is in units of ``unit``."""

    loss: Envelope
    unit: float
    rows: Ints
    slopes: Floats
    levels: Floats
    widest: float
    """The most that s can be."""

    def value(self, residuals: Floats, sample: Sample) -> float:
        return self.loss.value(residuals, sample)

    def in_units_of(self, size: float) -> "_Tangents":
        return replace(self, levels=self.levels / size, widest=self.widest / size)

    def plus(self, rows: Ints, t: Floats) -> "_Tangents":
        new = np.column_stack([rows, *self.loss.tangents(t)])
        rows, slopes, levels = np.vstack([np.column_stack([self.rows, self.slopes, self.levels]), new]).T
        first = np.unique(rows + 1j * slopes, return_index=True)[1]
        return replace(self, rows=rows[first].astype(np.intp), slopes=slopes[first], levels=levels[first])

    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        price, given, spreads = self.loss.add_transport(builder, sample, coef, offset, reach, 1.0)
        t, highest, g = builder.columns(given.shape[0]), builder.columns(given.shape[0], 0.0), self.slopes / self.unit
        builder.rows(add(given, -t), equality=True)
        if self.widest < np.inf:
            builder.rows(add(spreads, as_constants(np.full(t.shape[0], -self.unit * self.widest))))
        lines = add(scale_rows(t[self.rows], g), as_constants(self.levels / self.unit))
        builder.rows(add(lines, scale_rows(spreads[self.rows], g**2 / 2), -highest[self.rows]))
        return add(price, weighted(highest, sample.weights[sample.weights > 0]))


@dataclass(frozen=True)
class _SharedSpread(MeanLoss):
    """The tangents when each row's s is its own multiple of one Λ. The interior-point method takes those."""

    cuts: _Tangents
    multiples: Floats

    @property
    def term(self) -> Term:
        rows, g = self.cuts.rows, self.cuts.slopes / self.cuts.unit
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        pieces = np.zeros((places.max() + 2, 3, len(self.multiples)))  # the rest stay 0, which is below ℓ too
        pieces[places, :, rows] = np.column_stack(
            [g, g**2 / 2 * self.multiples[rows], self.cuts.levels / self.cuts.unit]
        )
        return Term(pieces)

    def value(self, residuals: Floats, sample: Sample) -> float:
        return self.cuts.value(residuals, sample)

    def in_units_of(self, size: float) -> "_SharedSpread":
        return replace(self, cuts=self.cuts.in_units_of(size))

    def argument(self, y: Floats) -> tuple[Floats, Floats]:
        return (factors := self.cuts.loss.factors(y)), y - factors * self.cuts.loss.shift

    def add_price(self, builder: Builder, reach: Matrix) -> Matrix:
        if not (most := self.multiples.max()):
            return empty(1, 1)
        price, spread = builder.columns(1, 0.0), builder.columns(1, 0.0, self.cuts.unit * self.cuts.widest / most)
        builder.squares_below(reach[[self.multiples.argmax()]] / math.sqrt(most), 2 * price, spread)
        return price


def shares_a_spread(problem: StateFormulation) -> bool:
    count, width = problem.sample.X.shape
    return problem.costs.are_proportional and width <= count and count * width <= _MOST_VALUES


def _solve_dense(problem: Formulation, cuts: _Tangents) -> Fit | None:
    sample = problem.sample
    squares = problem.reach(np.ones(sample.size)) ** 2
    return solve_whole(problem, _SharedSpread(cuts, squares[sample.weights > 0] / (sample.weights @ squares or 1.0)))


def solve_by_tangents(problem: Formulation, loss: Envelope, *, dense: bool = False) -> Fit:
    """Each round adds the tangents where the adversary sends the rows. Their mean slope sets the next unit.

    ``dense`` is for a problem that ``shares_a_spread``.
    """
    sample, size = problem.sample, problem.units[0]
    if sample.X.size > _MOST_VALUES:
        raise SolverError(f"With a ConvexLoss, `fit` takes at most {_MOST_VALUES:,} values; use `partial_fit`.")
    rows, factors = np.arange(len(used := np.flatnonzero(sample.weights))), loss.factors(sample.y)
    widest = loss.widest_spread if loss.is_widest_proved else np.inf
    cuts = _Tangents(loss, loss.typical_slope(size), rows[:0], np.zeros(0), np.zeros(0), widest)
    for point in (-2 * size, 0.0, 2 * size):
        cuts = cuts.plus(rows, np.full(len(rows), point))
    best, least, bound, failures = None, np.inf, 0.0, 0
    for _ in range(_MOST_ROUNDS):
        try:
            fit = (_solve_dense(problem, cuts) if dense else None) or replace(problem, loss=cuts).solve()
        except SolverError:
            if best is None:
                raise
            if (failures := failures + 1) > 3:
                break
            cuts = replace(cuts, unit=3 * cuts.unit)
            continue
        residuals, reach = problem.residuals(fit.coef, fit.intercept), problem.reach(fit.coef)
        value, pushes, shares = loss.reply(residuals, sample, reach)
        if value < least:
            best, least = fit, value
        bound, held = least - abs(least - fit.bound * cuts.unit), len(cuts.rows)  # one above shows the solver's error
        moves = np.clip(factors * pushes * reach**2, -_FURTHEST * size, _FURTHEST * size)
        for moved in (points := (loss.arguments(residuals, sample) + moves)[:, used])[shares > 1e-9]:
            cuts = cuts.plus(rows, moved)
        pull = math.sqrt(shares @ (loss.tangents(points.ravel())[0] ** 2).reshape(points.shape) @ sample.weights[used])
        unit = max(pull, 1e-4 * loss.typical_slope(size))
        is_stuck, cuts = len(cuts.rows) == held and 0.5 < unit / cuts.unit < 2, replace(cuts, unit=unit)
        if least - bound <= _TOLERANCE * least + 1e-12 * problem.size_of_loss or is_stuck:
            break
    assert best is not None
    return best._replace(bound=bound)
