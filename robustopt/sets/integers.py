"""The whole-number points of a factor."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import (
    Floats,
    Mask,
    Matrix,
    add,
    as_constants,
    entry_rows,
    from_entries,
    picker,
    row_max,
    stack,
)
from robustopt.errors import SetError
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.corners import TRIED_AT_ONCE, Corners, whole_points
from robustopt.sets.factor import Factor, Terms, solve_region
from robustopt.sets.points import PointsFactor
from robustopt.solvers.control import Control

_MOST_AS_POINTS = 5000
_MOST_CONIC_CANDIDATES = 1_000_000
_EMPTY = "The set is empty: it has no point in whole numbers. Widen it, or leave out `Integers()`."


class WholeNumbers:
    """The part that ``Integers()`` adds to an intersection."""


def whole(factor: Factor) -> Factor:
    """The factor's integer points, as the kind of factor that serves them best."""
    if isinstance(factor, PointsFactor) and factor.discrete:
        if not len(points := factor.points[(factor.points == np.round(factor.points)).all(axis=1)]):
            raise SetError(_EMPTY)
        return PointsFactor(points, discrete=True)
    down, up = factor.reach
    lower, upper = np.ceil(factor.anchor - down - 1e-7), np.floor(factor.anchor + up + 1e-7)
    if (lower > upper).any():
        raise SetError(_EMPTY)
    if isinstance(factor, BudgetFactor) and (budget := _whole_budget(factor, lower, upper)) is not None:
        return budget
    listed = _list(factor, lower, upper, _MOST_AS_POINTS if factor.polyhedral else _MOST_CONIC_CANDIDATES, Control())
    if listed is not None:
        if not len(listed):
            raise SetError(_EMPTY)
        return PointsFactor(listed, discrete=True)
    if not factor.polyhedral:
        raise SetError("`Integers()` with a ball or an ellipsoid has too many points to list; use a polyhedral set.")
    return IntegerFactor(factor, lower, upper)


def _list(factor: Factor, lower: Floats, upper: Floats, most: int, control: Control) -> Floats | None:
    def admits(starts: Floats) -> Mask:
        return factor.could_start(starts - factor.anchor[: starts.shape[1]])

    if (points := whole_points(lower, upper, admits, most, control)) is None:
        return None
    inside = np.zeros(len(points), dtype=bool)
    for start in range(0, len(points), TRIED_AT_ONCE):  # each may take a solve
        if control.expired:
            return None
        inside[start : start + TRIED_AT_ONCE] = factor.contains(points[start : start + TRIED_AT_ONCE] - factor.anchor)
    return points[inside] + 0.0


def _whole_budget(factor: BudgetFactor, lower: Floats, upper: Floats) -> "WholeBudgetFactor | None":
    """Nested budgets that count whole steps have whole vertices, so the integer points' hull is a budget set."""
    weights = factor.weights
    anchor = np.where(weights.sum(axis=0) > 0, factor.anchor, np.clip(np.round(factor.anchor), lower, upper))
    unit = row_max(weights)
    even = np.allclose(weights.data, unit[entry_rows(weights)], rtol=1e-12, atol=0)
    if not (factor.closed_form and even and (anchor == np.round(anchor)).all()):
        return None
    counts = from_entries(entry_rows(weights), weights.indices, 1.0, weights.shape)
    return WholeBudgetFactor(anchor, anchor - lower, upper - anchor, counts, np.floor(1 / unit + 1e-9))


def _with_whole_deviations(region: ConicProgram, dimension: int) -> ConicProgram:
    return replace(region, integer=np.isin(np.arange(region.width), 1 + np.arange(dimension)))


class WholeBudgetFactor(BudgetFactor):
    """The integer points of a budget set whose vertices are all whole."""

    discrete = True

    @cached_property
    def region(self) -> ConicProgram:
        return _with_whole_deviations(super().region, self.dimension)

    def maximize(self, directions: Matrix) -> Matrix:
        return super().maximize(directions).rint()

    def listed(self, most: int, control: Control) -> Floats | None:
        points = _list(self, self.anchor - np.round(self.down), self.anchor + np.round(self.up), most, control)
        return None if points is None else points - self.anchor

    def hull(self) -> Factor:
        return BudgetFactor(self.anchor, self.down, self.up, self.weights, np.ones(self.weights.shape[0]))


class IntegerFactor(Factor):
    """Too many integer points to list, with no known hull. Each worst case is an integer program."""

    discrete = True
    has_dual = False

    def __init__(self, relaxed: Factor, lower: Floats, upper: Floats) -> None:
        self._relaxed, self._lower, self._upper = relaxed, lower, upper
        point = solve_region(self._around(lower)).x
        if point is None:
            raise SetError(_EMPTY)
        self.anchor = lower + point[1 : 1 + len(lower)]

    def _around(self, origin: Floats) -> ConicProgram:
        size, region = len(origin), self._relaxed.region
        builder = Builder()
        steps = builder.columns(size, self._lower - origin, self._upper - origin, integer=True)
        own = builder.columns(region.width - 1 - size, region.lower[1 + size :], region.upper[1 + size :])
        shift = as_constants(origin - self._relaxed.anchor)
        builder.rows(region.rows @ stack([picker([0], 1), add(steps, shift), own]), region.equality)
        return builder.build()

    @cached_property
    def region(self) -> ConicProgram:
        return self._around(self.anchor)

    @cached_property
    def widths(self) -> Floats:
        return np.maximum(self._upper - self.anchor, self.anchor - self._lower)

    def contains(self, deviations: Floats) -> Mask:
        return self._relaxed.contains(deviations + self.anchor - self._relaxed.anchor)

    def hull(self) -> Factor:
        return self._relaxed

    def listed(self, most: int, control: Control) -> Floats | None:
        points = _list(self._relaxed, self._lower, self._upper, most, control) if most > _MOST_AS_POINTS else None
        return None if points is None else points - self.anchor

    @cached_property
    def corners(self) -> Corners:
        """Each coordinate in binary digits."""
        size, region = self.dimension, self.region
        digits = np.frexp(self._upper - self._lower)[1]
        owner = np.repeat(np.arange(size), digits)
        builder = Builder()
        bits = builder.columns(len(owner), 0, 1, integer=True)
        values = 2.0 ** (np.arange(len(owner)) - np.searchsorted(owner, owner))
        axes = from_entries(owner, np.arange(len(owner)), values, (size, len(owner)))
        steps = axes @ bits
        moves = add(steps, as_constants(self._lower - self.anchor))
        own = builder.columns(region.width - 1 - size, region.lower[1 + size :], region.upper[1 + size :])
        builder.rows(region.rows @ stack([picker([0], 1), moves, own]), region.equality)
        builder.rows(add(steps, as_constants(self._lower - self._upper))[digits > 1])
        return Corners(builder.build(), self._lower - self.anchor, axes, np.arange(len(owner)), np.ones(len(owner)))

    def add_support(self, builder: Builder, terms: Terms) -> Matrix:
        raise SetError(
            "This integer set has too many points to list and no known hull, so no counterpart can be written "
            "for it. Solve with the default algorithm, which cuts; or leave out `Integers()`."
        )
