"""Prove that a linear recourse meets its rows, and a cost ceiling, on the whole set; or find where it cannot.

By Farkas' lemma it fails at δ exactly when some mix π ≥ 0 of the rows, in which the recourse cannot help, is
positive there. The cost is one more row. With Σπ = 1 every multiplier is bounded, so no big-M is guessed.

The products of π and δ are exact once δ is a choice of binaries. A polyhedron without such a form adds the
optimality conditions of its own linear program. The products' limits come from linear programs, and shrink over
a few rounds, since only the mixes that can be positive matter.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from robustopt.conic.builder import Builder
from robustopt.conic.duality import bound_rows
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import (
    Floats,
    Matrix,
    add,
    as_constants,
    constants,
    picker,
    row_max,
    scale_rows,
    stack,
    sum_rows,
    total,
)
from robustopt.errors import SolverError
from robustopt.evaluation.recourse import OutOfTimeError, Recourse
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.corners import Corners
from robustopt.sets.factor import Factor, maximize_over
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.highs import PLAIN_SEARCH, HighsModel

TOLERANCE = FEASIBILITY / 20
"""What is proved: everywhere, some recourse keeps every row within this share of its size."""

_SCALE = 1000.0  # the multipliers' sum; it lifts the tolerance well clear of the solver's own
_SUSPECT = TOLERANCE * _SCALE
_MOST_ROUNDS = 5
_MARGIN = 1e-6  # added to each limit that a linear program gives


@dataclass(frozen=True)
class _Choice:
    """One factor: its corners, and over π the gain from each of their axes."""

    corners: Corners
    gains: Matrix
    is_binary: bool


class Farkas:
    """The search for a deviation at which ``recourse`` is infeasible or costs more than ``ceiling``."""

    def __init__(self, recourse: Recourse, ceiling: float) -> None:
        program, rows = recourse.program, recourse.program.rows
        # Each column becomes a step ≥ 0 away from a bound, unless it has none.
        free, lower, upper = np.flatnonzero(program.adaptive), program.lower, program.upper
        rest = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
        way, room = np.where(np.isinf(lower) & np.isfinite(upper), -1, 1)[free], (upper - lower)[free]
        boxed, sizes = np.flatnonzero(np.isfinite(room)), np.r_[max(1.0, abs(ceiling)), recourse.sizes[1:]]

        first = int(np.isinf(ceiling))
        picked = np.concatenate([np.arange(first, len(rows)), np.flatnonzero(program.equality)])
        scales = np.where(np.arange(len(picked)) < len(rows) - first, 1.0, -1.0) / sizes[picked]
        level = rows.base @ rest
        level[0] += np.sum((program.squares @ rest) ** 2) - ceiling
        self._level = np.concatenate([scales * level[picked], -np.minimum(1.0, room[boxed])])
        steps = scale_rows(rows.base[picked], scales) @ picker(free, program.width, way).T
        helps = stack([steps.tocsr(), picker(boxed, len(free), 1 / np.maximum(1.0, room[boxed]))]).T.tocsr()
        used = row_max(helps) > 0
        self._helps = scale_rows(helps[used], 1 / row_max(helps)[used])
        self._two_way = (np.isinf(lower) & np.isinf(upper))[free][used]

        moved = scale_rows(recourse.pressure[picked], scales)
        self._pressure = stack([moved, Matrix((len(boxed), rows.dimension))])
        felt = abs(self._pressure).sum(axis=0) * program.uncertainty.widths > 0
        self._choices = []
        for factor, at in (placed for placed in program.uncertainty.placed if felt[placed[1]].any()):
            corners = factor.corners or (
                _by_side(factor) if isinstance(factor, BudgetFactor) else _whole_region(factor)
            )
            self._level = self._level + self._pressure[:, at] @ corners.offset
            gains = (self._pressure[:, at] @ corners.axes).T.tocsr()
            self._choices.append(_Choice(corners, gains, factor.corners is not None))
        self._gains = stack([choice.gains for choice in self._choices], len(self._level))
        self._has_cost = not first

    def suspects(self, control: Control) -> Iterator[list[Floats]]:
        """Directions in δ whose extreme points seem to fail. When they run out, no point of the set does.

        Rounding can frame an innocent point, so the caller tries them. None is offered twice.
        """
        if not len(self._level):
            return
        weights, limits = np.ones(len(self._level)), None
        for _ in range(_MOST_ROUNDS):
            try:
                tighter = self._limits(self._program(weights, limits), control)
            except SolverError:  # the program is on the edge of infeasibility; looser limits are still valid
                if limits is None:
                    limits = _SCALE * np.outer([-1, 1], row_max(self._gains))
                break
            if tighter is None:
                return
            before, limits = limits, tighter[:, 1:]
            least, most = tighter[:, 0]
            # Where every mix has much of the cost row, its multiplier can be the unit, which is tighter still.
            if self._has_cost and weights[1:].any() and least > max(0.01 * _SCALE, 0.1 * most):
                weights = np.eye(1, len(weights))[0] * _SCALE / most
                ends = np.concatenate([limits, limits * most / least])
                limits = np.array([ends.min(axis=0), ends.max(axis=0)])
            elif before is not None and np.ptp(limits, axis=0).sum() >= 0.9 * np.ptp(before, axis=0).sum():
                break

        model = HighsModel(self._program(weights, limits), mip_feasibility_tolerance=1e-8, **PLAIN_SEARCH)
        binaries, mix = np.flatnonzero(model.program.integer), slice(1, 1 + len(self._level))
        while True:
            seen: dict[float, Floats] = {}

            def watch(state: Solution, seen: dict[float, Floats] = seen) -> bool:
                if state.x is not None:
                    seen[state.objective] = state.x
                return state.x is not None and state.objective <= state.bound / 4

            found = model.solve(control.inner(gap=0.0), watch=watch)
            if found.x is None:
                if found.status is Status.TIME_LIMIT:
                    raise OutOfTimeError
                return
            yield [x[mix] @ self._pressure for x in (found.x, *seen.values())]
            on = found.x[binaries] > 0.5
            model.add_rows(add(total(picker(binaries, len(found.x), 2.0 * on - 1)), as_constants([1.0 - on.sum()])))

    def _limits(self, program: ConicProgram, control: Control) -> Floats | None:
        """The least and the greatest of the first multiplier and of each gain. None if the program has no point."""
        model = HighsModel(program.relaxed(), simplex_strategy=4, dual_feasibility_tolerance=1e-9)
        aims = stack([picker([0], len(self._level)), self._gains])
        limits = np.zeros((2, aims.shape[0]))
        for side, sign in enumerate((1, -1)):
            for i in np.flatnonzero(row_max(aims)):
                cost = np.zeros(program.width)
                cost[1 + aims[[i]].indices] = sign * aims[[i]].data
                model.set_cost(cost)
                found = model.solve(control)
                if found.status is Status.TIME_LIMIT:
                    raise OutOfTimeError
                if found.x is None:
                    return None
                limits[side, i] = sign * (found.bound - _MARGIN)
        return limits

    def _program(self, weights: Floats, limits: Floats | None) -> ConicProgram:
        """The mixes with weights·π at the scale; and, given ``limits`` on the gains, those that can be positive."""
        builder = Builder()
        mix = builder.columns(len(self._level), 0.0)
        builder.rows(-self._helps @ mix, self._two_way)
        builder.rows(add(Matrix(weights[None, :]) @ mix, as_constants([-_SCALE])), equality=True)
        if limits is None:
            return builder.build()
        value, ends = Matrix(self._level[None, :]) @ mix, np.cumsum([c.gains.shape[0] for c in self._choices])
        for choice, (low, high) in zip(self._choices, np.split(limits, ends, axis=1), strict=False):
            value = add(value, _add_products(builder, choice, choice.gains @ mix, low, high))
        builder.rows(add(as_constants([_SUSPECT]), -value))
        return builder.build(-value)


def _add_products(builder: Builder, choice: _Choice, gains: Matrix, low: Floats, high: Floats) -> Matrix:
    """Σ step·z·gain over the choices z in [0, 1], of which each axis takes at most one in all."""
    corners, count = choice.corners, gains.shape[0]
    point = builder.include(corners.region)
    taken, axis = point[1 : 1 + len(corners.axis)], corners.axis
    products = builder.columns(len(axis))
    builder.rows(add(products, -scale_rows(taken, high[axis])))
    builder.rows(add(-products, scale_rows(taken, low[axis])))
    idle = add(as_constants(np.ones(count)), -sum_rows(taken, axis, count))
    remainder = add(gains, -sum_rows(products, axis, count))
    builder.rows(add(remainder, -scale_rows(idle, high)))
    builder.rows(add(-remainder, scale_rows(idle, low)))
    value = total(scale_rows(products, corners.step))
    if not choice.is_binary:
        spread = float(np.maximum(-low, high)[axis] @ np.abs(corners.step))
        _add_optimality(builder, corners.region, point, scale_rows(gains[axis], corners.step), spread, value)
    return value


def _by_side(factor: BudgetFactor) -> Corners:
    """Budgets over a continuous choice for each way in which a coordinate can move."""
    side, axis = np.nonzero(steps := np.array([factor.up, -factor.down]))
    builder, size = Builder(), factor.dimension
    shares = builder.columns(len(axis), 0.0)
    once = sum_rows(shares, axis, size)
    spent = factor.weights @ sum_rows(shares, axis, size, np.abs(steps[side, axis]))
    used = stack([once[np.diff(once.indptr) > 0], spent])
    builder.rows(add(used, as_constants(-np.ones(used.shape[0]))))
    axes = picker(np.arange(size), size, factor.widths)
    return Corners(builder.build(), np.zeros(size), axes, axis, steps[side, axis] / factor.widths[axis])


def _whole_region(factor: Factor) -> Corners:
    """A polyhedron in columns that run from 0 to 1, each of the first being a continuous choice on its own axis."""
    region, size = factor.region, factor.dimension
    each = sp.eye_array(region.width - 1, format="csr")
    extremes = maximize_over(region, stack([each, -each]))
    low, span = extremes.min(axis=0), np.ptp(extremes, axis=0)
    span = np.where(span > 1e-12 * np.abs(low), span, 0.0)
    columns = stack([picker([0], 1), add(picker(1 + np.arange(len(low)), region.width, span), as_constants(low))])
    rows = region.rows @ columns
    moving = np.flatnonzero(sizes := row_max(rows[:, 1:]))
    unit = replace(
        region,
        rows=scale_rows(rows[moving], 1 / sizes[moving]),
        equality=region.equality[moving],
        lower=np.eye(1, region.width)[0],
        upper=np.ones(region.width),
    )
    return Corners(unit, low[:size], picker(np.arange(size), size, span[:size]), np.arange(size), np.ones(size))


def _add_optimality(
    builder: Builder, region: ConicProgram, point: Matrix, gains: Matrix, spread: float, value: Matrix
) -> None:
    """Make ``point`` maximise gains·z over the region, and ``value`` that maximum.

    A face's price times its greatest slack is at most ``spread``, the most by which two points' values differ.
    """
    faces = stack([region.rows, bound_rows(region.lower, region.upper)])
    loosest = np.column_stack([np.ones(faces.shape[0]), maximize_over(region, -faces[:, 1:])])
    slack = -faces.multiply(loosest).sum(axis=1)
    flat = slack < 1e-9
    faces = scale_rows(faces, 1 / np.where(flat, 1.0, slack))
    prices = builder.columns(len(flat), np.where(flat, -np.inf, 0.0))
    tight = builder.columns(int((~flat).sum()), 0, 1, integer=True)
    padded = sum_rows(gains, np.arange(gains.shape[0]), region.width - 1)
    builder.rows(add(faces[:, 1:].T.tocsr() @ prices, -padded), equality=True)
    builder.rows(add(prices[~flat], -spread * tight))
    builder.rows(add(-faces[~flat] @ point, tight, as_constants(-np.ones(tight.shape[0]))))
    builder.rows(add(as_constants([region.width - 1.0 - flat.sum()]), -total(tight)))  # some vertex is optimal
    builder.rows(add(value, Matrix(constants(faces)[None, :]) @ prices), equality=True)
