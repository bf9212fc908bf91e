"""The deterministic program that every solver receives."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustopt.conic.sparse import (
    Floats,
    Mask,
    Matrix,
    add,
    as_constants,
    compute_term_sizes,
    constants,
    empty,
    picker,
    row_max,
    scale_rows,
    stack,
)

LARGE_LIMIT = 1e7
"""A bound or right-hand side beyond this ruins a solver's accuracy, so it is enforced only if a solution needs it."""


def dual_order(order: float) -> float:
    """The q with 1/order + 1/q = 1."""
    return np.inf if order == 1 else 1.0 if order == np.inf else order / (order - 1)


@dataclass(frozen=True)
class NormCone:
    """The constraint ‖v[1:]‖_order ≤ v[0], with 1 < order < ∞, for each of the ``count`` equal runs v of rows @ x."""

    rows: Matrix
    order: float
    count: int = 1

    @property
    def size(self) -> int:
        return int(self.rows.shape[0]) // self.count

    def each(self) -> list["NormCone"]:
        if self.count == 1:
            return [self]
        return [NormCone(self.rows[i * self.size : (i + 1) * self.size], self.order) for i in range(self.count)]

    def violation(self, x: Floats) -> float:
        values = (self.rows @ x).reshape(self.count, -1)
        excess = np.linalg.norm(values[:, 1:], self.order, axis=1) - values[:, 0]
        return float((excess / np.maximum(1.0, np.abs(values).max(axis=1))).max())


def _exponential_violation(values: Floats) -> float:
    """The lesser of the moves in x and in z that would restore y·exp(x/y) ≤ z."""
    x, y, z = values.reshape(-1, 3).T
    tiny_y, tiny_z = np.maximum(y, 1e-100), np.maximum(z, 1e-100)
    moves = np.minimum(tiny_y * np.exp(np.minimum(x / tiny_y, 300)) - z, x - tiny_y * np.log(tiny_z / tiny_y))
    return float((np.max([moves, -y, -z], axis=0) / np.maximum(1.0, np.abs([x, y, z]).max(axis=0))).max(initial=0.0))


@dataclass(frozen=True)
class ConicProgram:
    """Minimise cost·x + ‖squares @ x‖² over rows @ x ≤ 0 (= 0 where ``equality``), cones and bounds.

    Column 0 is the constant: x[0] is fixed at 1. An affine expression is thus one sparse row, and a change
    of variables is one matrix product.
    """

    cost: Floats
    squares: Matrix
    rows: Matrix
    equality: Mask
    cones: tuple[NormCone, ...]
    lower: Floats
    upper: Floats
    integer: Mask
    exponentials: Matrix = field(default_factory=lambda: empty(0, 1))
    """Each three rows (x, y, z) require y·exp(x/y) ≤ z, with y ≥ 0."""

    @property
    def width(self) -> int:
        return len(self.cost)

    @property
    def is_linear(self) -> bool:
        return not self.cones and self.squares.shape[0] == self.exponentials.shape[0] == 0

    def objective(self, x: Floats) -> float:
        return float(self.cost @ x + np.sum((self.squares @ x) ** 2))

    def violation(self, x: Floats) -> float:
        """The largest violation of a row, bound or cone, each relative to the size of its terms."""
        values = self.rows @ x
        size = np.maximum(1.0, compute_term_sizes(self.rows, x, self.integer | (np.arange(len(x)) == 0)))
        rows = np.where(self.equality, np.abs(values), values) / size
        bounds = np.maximum(self.lower - x, x - self.upper) / np.maximum(1.0, np.abs(x))
        cones = [cone.violation(x) for cone in self.cones]
        if self.exponentials.shape[0]:
            cones.append(_exponential_violation(self.exponentials @ x))
        return float(max([rows.max(initial=0.0), bounds.max(), *cones]))

    def without_objective(self) -> Self:
        return replace(self, cost=np.zeros(self.width), squares=self.squares[:0])

    def relaxed(self) -> Self:
        return replace(self, integer=np.zeros(self.width, dtype=bool))

    def relax_large_limits(self) -> Self:
        """Return the relaxation without the limits beyond ``LARGE_LIMIT``, or ``self`` if there are none.

        The rows keep their positions: a relaxed one becomes -1 <= 0.
        """
        is_large_row = ~self.equality & (constants(self.rows) < -LARGE_LIMIT)
        lower = np.where((self.lower < -LARGE_LIMIT) & (self.lower < self.upper), -np.inf, self.lower)
        upper = np.where((self.upper > LARGE_LIMIT) & (self.lower < self.upper), np.inf, self.upper)
        if not (is_large_row.any() or (lower != self.lower).any() or (upper != self.upper).any()):
            return self
        rows = add(scale_rows(self.rows, ~is_large_row), as_constants(-1.0 * is_large_row))
        return replace(self, rows=rows, lower=lower, upper=upper)

    def violates_large_limit(self, x: Floats) -> bool:
        """Return whether ``x`` violates a limit that ``relax_large_limits`` removes."""
        is_large_row = ~self.equality & (constants(self.rows) < -LARGE_LIMIT)
        is_outside = (x > np.maximum(self.upper, LARGE_LIMIT)) | (x < np.minimum(self.lower, -LARGE_LIMIT))
        return bool(is_outside.any() or (self.rows @ x)[is_large_row].max(initial=0.0) > 0)

    def with_integers_at(self, x: Floats) -> Self:
        """The continuous program that is left when the integer columns take their values in ``x``."""
        lower, upper = (np.where(self.integer, x, side) for side in (self.lower, self.upper))
        return replace(self.relaxed(), lower=lower, upper=upper)

    def in_units(self, leading: Floats) -> Self:
        """A region whose first columns count in these units, and the rest in their median, with rows of size 1."""
        units = np.concatenate([[1.0], leading, np.full(self.width - 1 - len(leading), np.median(leading))])
        columns = picker(np.arange(self.width), self.width, units)
        rows, cones = self.rows @ columns, tuple(replace(cone, rows=cone.rows @ columns) for cone in self.cones)
        rows = scale_rows(rows, 1 / np.where(sizes := row_max(rows[:, 1:]), sizes, 1.0))
        return replace(self, rows=rows, cones=cones, lower=self.lower / units, upper=self.upper / units)

    def with_rows(self, rows: Matrix) -> Self:
        """The program with further inequalities."""
        equality = np.concatenate([self.equality, np.zeros(rows.shape[0], dtype=bool)])
        return replace(self, rows=stack([self.rows, rows]), equality=equality)
