"""How every row and bound responds to the parameters under a decision, and its worst case."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robustopt.conic.sparse import Floats, Ints, Mask, Matrix, compute_term_sizes, scale_rows
from robustopt.problem.program import Decision, UncertainProgram

_VALUES_AT_ONCE = 4_000_000


class Runs(NamedTuple):
    """For each sample: the cost, the largest violation, the largest relative one, its row, and tracked columns."""

    cost: Floats
    violation: Floats
    relative: Floats
    row: Ints
    tracked: Floats


def _sides(program: UncertainProgram) -> tuple[UncertainProgram, Ints, Floats]:
    """The program with its bounds as rows; and those rows, with each equality once more, and their signs."""
    program = program.with_bounds_as_rows(np.arange(program.width) > 0)
    rows = np.concatenate([np.arange(len(program.rows)), np.flatnonzero(program.equality)])
    return program, rows, np.where(np.arange(len(rows)) < len(program.rows), 1.0, -1.0)


def _find_exact_columns(program: UncertainProgram) -> Mask:
    """The columns whose values carry no solver tolerance: the constant, integers and fixed variables."""
    return program.integer | (program.lower == program.upper)


def simulate_points(
    program: UncertainProgram,
    decide: Callable[[Floats], Floats],
    deviations: Floats,
    tracked: Ints,
    units: Floats | float = 1.0,
    *,
    min_sizes: Floats | float = 1.0,
) -> Runs:
    """Put each sample and its decision into the rows, which are numbered as in ``Response``.

    The cost and the absolute violations are multiplied by the rows' ``units``. A relative violation is taken against
    the size of the row's terms, or ``min_sizes`` if that is more.
    """
    is_exact = _find_exact_columns(program)
    program, order, signs = _sides(program)
    rows = program.rows.take(order, signs)
    step = max(1, _VALUES_AT_ONCE // (len(rows) + len(rows.row) + program.width))
    row_units = np.reshape(units, (-1, 1))
    parts = []
    for part in np.split(deviations, np.arange(step, len(deviations), step)):
        x = decide(part).T
        values = rows.base @ x + rows.incidence @ ((rows.slopes @ x) * part.T[rows.parameter])
        cost, values[0] = values[0] + np.sum((program.squares @ x) ** 2, axis=0) + 0 * x[0], 0 * x[0]
        relative = values / np.maximum(np.reshape(min_sizes, (-1, 1)), compute_term_sizes(rows.base, x, is_exact))
        violation = (values * row_units).max(axis=0)
        parts.append((cost * row_units[0], violation, relative.max(axis=0), relative.argmax(axis=0), x[tracked].T))
    return Runs(*map(np.concatenate, zip(*parts, strict=True)))


class Response:
    """Under the decision, row i equals ``values[i] + gradient[i] @ δ``.

    The rows are the objective, the constraints, the variables' bounds, and then each equality once more with
    the opposite sign. So every row but the first should be at most zero.
    """

    def __init__(self, program: UncertainProgram, decision: Decision) -> None:
        self._uncertainty, self._declared, x = program.uncertainty, program, decision.values
        program, rows, signs = _sides(program)
        self._program, self._rows = program, rows
        base = program.rows.base
        self.origin: Ints = program.origin[rows]
        self.values: Floats = signs * (base @ x)[rows]
        self.values[0] += np.sum((program.squares @ x) ** 2)
        self.gradient: Matrix = scale_rows((base @ decision.slopes + program.rows.gradient(x))[rows], signs)
        self._reach = np.abs(x) + abs(decision.slopes) @ self._uncertainty.widths
        is_exact = _find_exact_columns(self._declared)
        term_sizes = compute_term_sizes(base, np.where(is_exact, x, self._reach), is_exact)
        self.sizes: Floats = np.maximum(1.0, term_sizes[rows])
        """The size of each row's terms, against which its violation is judged."""

    @cached_property
    def model_size(self) -> float:
        """The size of the largest row, with each column counted only as far as its bounds vouch for it, or as 1.

        Unlike ``sizes``, it does not grow when a solver drifts along a direction whose terms cancel.
        """
        rows, bounds = self._declared.rows, np.abs([self._declared.lower, self._declared.upper])
        vouched = np.minimum(self._reach, np.where(np.isfinite(bounds), bounds, 0.0).max(axis=0).clip(1.0))
        moves = (abs(rows.slopes) @ vouched) * self._uncertainty.widths[rows.parameter]
        return max(1.0, float((abs(rows.base) @ vouched + rows.incidence @ moves).max()))

    def worst(self, rows: Ints) -> tuple[Floats, Matrix]:
        """The greatest value of each of ``rows`` over the set, and the deviations that attain them."""
        gradient = self.gradient[rows]
        deviations = self._uncertainty.maximize(gradient)
        values = self.values[rows] + gradient.multiply(deviations).sum(axis=1)
        return np.where(self._uncertainty.escapes(deviations), np.inf, values), deviations

    @cached_property
    def worst_cost(self) -> tuple[float, Floats]:
        values, deviations = self.worst(np.zeros(1, dtype=np.intp))
        return float(values[0]), deviations.toarray()[0]

    @cached_property
    def has_recourse(self) -> Mask:
        return self._program.has_recourse[self._rows]

    @cached_property
    def suspects(self) -> Ints:
        """The constraints that a box around the set does not clear."""
        return 1 + np.flatnonzero((self.values + abs(self.gradient) @ self._uncertainty.limits)[1:] > 0)

    def largest_violation(
        self, *, relative: bool = False, among: Mask | None = None, units: Floats | float = 1.0
    ) -> tuple[float, int | None, Floats]:
        """The largest violation over the set, its row (None if there is none), and the deviation behind it.

        It is ``relative`` to the row's size, or else multiplied by the row's entry in ``units``.
        """
        suspects = self.suspects if among is None else self.suspects[among[self.suspects]]
        values, deviations = self.worst(suspects)
        values = values * (1 / self.sizes if relative else np.broadcast_to(units, len(self.sizes)))[suspects]
        if not (values > 0).any():
            return 0.0, None, np.zeros(self._uncertainty.dimension)
        top = int(np.argmax(values))
        return float(values[top]), int(suspects[top]), deviations[[top]].toarray()[0]

    def simulate(self, deviations: Floats, units: Floats | float = 1.0) -> tuple[Floats, Floats, Floats, Ints]:
        """For each sample: the cost and largest violation times ``units``; the largest relative one, and its row."""
        reach = np.abs(deviations).max(axis=0, initial=0.0)
        rows = np.flatnonzero(self.values + abs(self.gradient) @ reach > 0)
        rows = np.union1d([0], rows)
        gradient, values, sizes = self.gradient[rows], self.values[rows, None], self.sizes[rows, None]
        if gradient.nnz > 0.1 * np.prod(gradient.shape):
            gradient = gradient.toarray()
        cost, absolute, relative = np.zeros((3, len(deviations)))
        row = np.zeros(len(deviations), dtype=np.intp)
        row_units = np.broadcast_to(units, len(self.sizes))[rows, None]
        step = max(1, _VALUES_AT_ONCE // len(rows))
        for start in range(0, len(deviations), step):
            part = slice(start, start + step)
            found = gradient @ deviations[part].T + values
            cost[part], found[0] = found[0] * row_units[0], 0.0
            absolute[part] = (found * row_units).max(axis=0)
            found /= sizes
            relative[part], row[part] = found.max(axis=0), rows[found.argmax(axis=0)]
        return cost, absolute, relative, row
