"""Interval arithmetic on uncertain rows, and the variable bounds that it implies."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from robustopt.conic.sparse import Floats, Ints, Mask, entry_rows, group_sums
from robustopt.problem.program import UncertainProgram
from robustopt.problem.rows import UncertainRows

_ROUNDOFF = 1e-15
_MIN_IMPROVEMENT = 0.01
_MAX_TIGHTENING_PASSES = 20


class Intervals(NamedTuple):
    lower: Floats
    upper: Floats


def _multiply(left: Floats, right: Floats) -> Floats:
    """The elementwise product, with 0 * inf = 0."""
    return np.multiply(left, right, out=np.zeros(len(left)), where=(left != 0) & (right != 0))


@dataclass(frozen=True)
class IntervalRows:
    """Inequalities "row <= 0" whose coefficients lie in intervals. Entry e multiplies ``column[e]`` in ``row[e]``."""

    row: Ints
    column: Ints
    coefficients: Intervals
    row_count: int

    @classmethod
    def from_rows(cls, rows: UncertainRows, deviations: Intervals) -> Self:
        """``deviations`` has an interval for the parameter of each entry of ``rows``."""
        entry = entry_rows(rows.slopes)
        column_count = rows.base.shape[1]
        row = np.concatenate([entry_rows(rows.base), rows.row[entry]]).astype(np.int64)
        column = np.concatenate([rows.base.indices, rows.slopes.indices])
        keys, inverse = np.unique(row * column_count + column, return_inverse=True)
        changes = [_multiply(rows.slopes.data, end[entry]) for end in deviations]
        ends = []
        for change in (np.minimum(*changes), np.maximum(*changes)):
            terms = np.concatenate([rows.base.data, change])
            total = group_sums(inverse, terms, len(keys))
            # A coefficient that reaches 0 must not cross it by roundoff: its sign decides which bound is needed.
            is_roundoff = np.abs(total) < 8 * _ROUNDOFF * group_sums(inverse, np.abs(terms), len(keys))
            ends.append(np.where(is_roundoff, 0.0, total))
        return cls(keys // column_count, keys % column_count, Intervals(*ends), len(rows))

    def compute_term_ranges(self, bounds: Intervals) -> Intervals:
        """Return the range of each entry's term, for variables within ``bounds``."""
        products = [_multiply(coefficient, end[self.column]) for coefficient in self.coefficients for end in bounds]
        return Intervals(np.minimum.reduce(products), np.maximum.reduce(products))

    def compute_entry_bounds(self, bounds: Intervals) -> Intervals:
        """Return, for each entry, the bounds on its variable that its row implies given the other variables' bounds."""
        minima = self.compute_term_ranges(bounds).lower
        is_infinite = np.isinf(minima)
        minima[is_infinite] = 0.0
        remainder = minima - group_sums(self.row, minima, self.row_count)[self.row] + _ROUNDOFF * np.abs(minima)
        is_usable = (group_sums(self.row, is_infinite, self.row_count)[self.row] == is_infinite) & (self.column > 0)
        gives_upper = is_usable & (self.coefficients.lower > 0)
        gives_lower = is_usable & (self.coefficients.upper < 0)
        quotients = [remainder / np.where(gives_upper | gives_lower, end, 1.0) for end in self.coefficients]
        return Intervals(
            np.where(gives_lower, np.minimum(*quotients), -np.inf),
            np.where(gives_upper, np.maximum(*quotients), np.inf),
        )


@dataclass(frozen=True)
class BoundPropagation:
    """Derives bounds from rows that always hold, and from disjunctions in which every disjunct bounds a variable.

    ``row_disjunct`` is the index of the disjunct that enforces each row, or -1 if the row always holds.
    ``disjunct_disjunction`` is the index of each disjunct's disjunction, of which at least one disjunct holds.
    """

    rows: IntervalRows
    row_disjunct: Ints
    disjunct_disjunction: Ints

    def compute_bounds(self, declared: Intervals, required_columns: Ints) -> Intervals:
        """Tighten the ``declared`` bounds. Passes beyond a fixed count run only to bound ``required_columns``."""
        bounds = declared
        pass_count = 0
        while True:
            entry_bounds = self.rows.compute_entry_bounds(bounds)
            upper = self._tighten_upper(entry_bounds.upper, bounds)
            lower = -self._tighten_upper(-entry_bounds.lower, Intervals(-upper, -bounds.lower))
            previous = bounds
            bounds = Intervals(lower, upper)
            pass_count += 1
            if pass_count < _MAX_TIGHTENING_PASSES:
                is_done = np.array_equal(bounds, previous)
            else:
                is_infinite = np.isinf(bounds)
                is_done = np.array_equal(is_infinite, np.isinf(previous)) or not is_infinite[:, required_columns].any()
            if is_done:
                return bounds

    def _tighten_upper(self, entry_limits: Floats, bounds: Intervals) -> Floats:
        entries = np.flatnonzero(entry_limits < bounds.upper[self.rows.column])
        disjunct = self.row_disjunct[self.rows.row[entries]]
        limits = bounds.upper.copy()
        unconditional = entries[disjunct < 0]
        np.minimum.at(limits, self.rows.column[unconditional], entry_limits[unconditional])
        conditional = entries[disjunct >= 0]
        if len(conditional):
            columns, common_limits = self._combine_disjuncts(
                disjunct[disjunct >= 0], self.rows.column[conditional], entry_limits[conditional]
            )
            np.minimum.at(limits, columns, common_limits)
        # Crossing bounds prove the rows infeasible, which the solver finds out. Any bound is valid then.
        limits = np.maximum(limits, np.minimum(bounds.lower, bounds.upper))
        is_improved = limits < bounds.upper
        changed = limits[is_improved]
        widths = changed - bounds.lower[is_improved]
        min_steps = _MIN_IMPROVEMENT * np.where(np.isfinite(widths), widths, np.abs(changed))
        is_improved[is_improved] = bounds.upper[is_improved] - changed > min_steps
        return np.where(is_improved, limits, bounds.upper)

    def _combine_disjuncts(self, disjunct: Ints, column: Ints, limits: Floats) -> tuple[Ints, Floats]:
        """Return the columns that every disjunct of some disjunction limits, each with the largest of those limits."""
        table = pd.DataFrame({"disjunct": disjunct, "column": column, "limit": limits})
        table = table.groupby(["disjunct", "column"], as_index=False)["limit"].min()
        table["disjunction"] = self.disjunct_disjunction[table["disjunct"]]
        table = table.groupby(["disjunction", "column"], as_index=False)["limit"].agg(["max", "size"])
        table = table[table["size"] == np.bincount(self.disjunct_disjunction)[table["disjunction"]]]
        return table["column"].to_numpy(), table["max"].to_numpy()


def compute_implied_bounds(program: UncertainProgram) -> Intervals:
    """Return bounds on the variables that hold wherever the constraints hold at some realization."""
    row_count = len(program.rows)
    sides = np.concatenate([np.arange(1, row_count), np.flatnonzero(program.equality)])
    rows = program.rows.take(sides, np.where(np.arange(len(sides)) < row_count - 1, 1.0, -1.0))
    propagation = BoundPropagation(_enclose_rows(rows, program), np.full(len(sides), -1), sides[:0])
    return propagation.compute_bounds(Intervals(program.lower, program.upper), np.arange(program.width))


def tighten_dominated_bounds(program: UncertainProgram, bounds: Intervals, is_eligible: Mask) -> Intervals:
    """Lower the upper bound of each eligible variable to a value above which no constraint or cost benefits from it.

    Clipping a solution within ``bounds`` to the result keeps it feasible, and does not raise its cost.
    """
    rows = _enclose_rows(program.rows, program)
    is_helpful = rows.coefficients.lower < 0
    is_excluded = program.equality[rows.row] | (is_helpful & ((rows.row == 0) | (rows.coefficients.upper >= 0)))
    is_excluded |= (rows.row == 0) & (rows.coefficients.lower < rows.coefficients.upper)
    is_eligible = is_eligible & ~program.integer & (bounds.lower >= 0)
    is_eligible[np.concatenate([[0], rows.column[is_excluded], program.squares.indices])] = False
    entries = np.flatnonzero(is_helpful & is_eligible[rows.column])
    for _ in range(_MAX_TIGHTENING_PASSES):
        maxima = rows.compute_term_ranges(bounds).upper
        others = group_sums(rows.row, maxima, rows.row_count)[rows.row[entries]] - maxima[entries]
        sufficient = bounds.lower.copy()
        np.maximum.at(sufficient, rows.column[entries], others / -rows.coefficients.upper[entries])
        is_tighter = is_eligible & (sufficient < bounds.upper)
        if not is_tighter.any():
            break
        bounds = Intervals(bounds.lower, np.where(is_tighter, sufficient, bounds.upper))
    return bounds


def compute_row_maxima(program: UncertainProgram, bounds: Intervals) -> Floats:
    """Return an upper bound on each row over the set, for variables within ``bounds``."""
    rows = _enclose_rows(program.rows, program)
    return group_sums(rows.row, rows.compute_term_ranges(bounds).upper, rows.row_count)


def _enclose_rows(rows: UncertainRows, program: UncertainProgram) -> IntervalRows:
    widths = np.where(program.uncertainty.endless, np.inf, program.uncertainty.widths)[rows.parameter]
    return IntervalRows.from_rows(rows, Intervals(-widths, widths))
