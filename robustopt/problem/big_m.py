"""Reduce loose big-M coefficients, which let a solver's integrality tolerance relax a constraint."""

from dataclasses import replace

import numpy as np

from robustopt.conic.sparse import Floats, add, as_constants, entry_rows, from_entries, group_sums, values_at, with_data
from robustopt.problem.interval_bounds import compute_implied_bounds, compute_row_maxima, tighten_dominated_bounds
from robustopt.problem.magnitudes import TYPICAL_MAGNITUDE
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram

_LOOSE_COEFFICIENT = 2048 * TYPICAL_MAGNITUDE
_RESTRICTED_COEFFICIENT = 512 * TYPICAL_MAGNITUDE


class BigMCoefficients:
    """The large coefficients of integer variables in the inequalities of a scaled program.

    Write such an inequality as f(x) <= sum(M * t), where the integer t >= 0 is a variable's distance from its most
    restrictive bound. Reducing M always restricts the program. It removes no solution with f(x) <= M.

    ``has_free_recourse`` says that adjustable variables follow no rule, so their values may be clipped.

    Attributes
    ----------
    sizes : ndarray of shape (coefficient_count,)
        The given M of each.
    """

    def __init__(self, program: UncertainProgram, outlook: Outlook | None, *, has_free_recourse: bool) -> None:
        self._program = program
        self._outlook = outlook
        self._has_free_recourse = has_free_recourse
        base = program.rows.base
        row = entry_rows(base)
        column = base.indices
        # A chance constraint may be violated, so bounds cannot rest on it, and its CVaR form depends on M.
        is_candidate_row = (
            ~program.equality if outlook is None else ~program.equality & ~outlook.by_chance(program.origin)
        )
        ends = np.where(base.data > 0, np.floor(program.upper[column]), np.ceil(program.lower[column]))
        is_loose = program.integer[column] & (np.abs(base.data) > _LOOSE_COEFFICIENT) & np.isfinite(ends)
        entries = np.flatnonzero(is_loose & is_candidate_row[row] & (row > 0))
        sizes = np.abs(base.data[entries])
        if len(entries):
            # An uncertain M is scaled as a whole. Its size is its least value, and it must vanish at the bound.
            variation = program.compute_coefficient_variation(
                np.where(program.uncertainty.endless, np.inf, program.uncertainty.widths)
            )
            changes = values_at(variation, row[entries], column[entries])
            sizes = sizes - changes
            is_reducible = (sizes > _LOOSE_COEFFICIENT) & ((changes == 0) | (ends[entries] == 0))
            entries = entries[is_reducible]
            sizes = sizes[is_reducible]
        self._entries = entries
        self._rows = row[entries]
        self._ends = ends[entries]
        self.sizes: Floats = sizes

    def build_program(self, sizes: Floats) -> UncertainProgram:
        """Return the program with ``sizes`` in place of the given M."""
        if np.array_equal(sizes, self.sizes):
            return self._program
        base = self._program.rows.base
        data = base.data.copy()
        data[self._entries] = data[self._entries] / self.sizes * sizes
        # The two shifts are added in turn, so that the given M cancels exactly.
        removed = group_sums(self._rows, base.data[self._entries] * self._ends, base.shape[0])
        inserted = group_sums(self._rows, data[self._entries] * self._ends, base.shape[0])
        base = add(with_data(base, data), as_constants(removed), as_constants(-inserted))
        rows = self._program.rows
        positions = self._rows, rows.base.indices[self._entries]
        slope_positions = rows.row[entry_rows(rows.slopes)], rows.slopes.indices
        is_reduced = values_at(from_entries(*positions, 1.0, base.shape), *slope_positions) > 0
        ratios = values_at(from_entries(*positions, sizes / self.sizes, base.shape), *slope_positions)
        slopes = with_data(rows.slopes, rows.slopes.data * np.where(is_reduced, ratios, 1.0))
        return replace(self._program, rows=replace(rows, base=base, slopes=slopes))

    def compute_restricted_sizes(self) -> Floats:
        """Return moderate values of M. They give feasible solutions, but may exclude the optimal ones."""
        if not len(self.sizes):
            return self.sizes
        constant = np.eye(1, self._program.width)[0]
        offsets = self.build_program(0 * self.sizes).rows.base @ constant
        return np.minimum(self.sizes, np.maximum(offsets[self._rows], 0.0) + _RESTRICTED_COEFFICIENT)

    def compute_valid_sizes(self, cutoff: float = np.inf) -> Floats:
        """Return values of M that are proved to keep an optimal solution, if the optimum is at most ``cutoff``."""
        if not len(self.sizes):
            return self.sizes
        bounds = compute_implied_bounds(bound_by_objective(self._program, self._outlook, cutoff))
        is_eligible = ~self._program.adaptive | self._has_free_recourse
        if self._outlook is not None:
            chance_rows = self._program.rows.take(np.flatnonzero(self._outlook.by_chance(self._program.origin)))
            is_eligible[np.concatenate([chance_rows.base.indices, chance_rows.slopes.indices])] = False
        bounds = tighten_dominated_bounds(self._program, bounds, is_eligible)
        maxima = compute_row_maxima(self.build_program(0 * self.sizes), bounds)
        return np.minimum(self.sizes, np.maximum(1.01 * maxima[self._rows], TYPICAL_MAGNITUDE))


def bound_by_objective(program: UncertainProgram, outlook: Outlook | None, cutoff: float) -> UncertainProgram:
    """Return constraints that hold at every realization, for each solution with an objective of at most ``cutoff``."""
    program = program if outlook is None else outlook.sure(program)
    if np.isinf(cutoff):
        return program
    limited = program.costing_at_most(cutoff + 1e-5 * max(1.0, abs(cutoff)))
    if outlook is None:
        return limited
    # Under a distribution the cost is below the cutoff at some realization only, which bounds just the first stage.
    lower, upper = compute_implied_bounds(limited)
    lower = np.where(program.adaptive, program.lower, lower)
    upper = np.where(program.adaptive, program.upper, upper)
    return replace(program, lower=lower, upper=upper)
