"""Finitely many points, or their hull: the factor behind Scenarios and ConvexHull."""

from functools import cached_property

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.limits import check_size
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Mask, Matrix, add, combine_entries, distinct_rows, picker, stack, total
from robustopt.sets.corners import Corners
from robustopt.sets.factor import Factor, Terms, independent_rows
from robustopt.solvers.control import Control

_SCORES_AT_ONCE = 4_000_000


class PointsFactor(Factor):
    """The rows of ``points``. A row that is affine in the parameters cannot tell them from their hull."""

    closed_form = True

    def __init__(self, points: Floats, *, discrete: bool, anchor: Floats | None = None) -> None:
        self.points, self.discrete = points, discrete
        self.anchor = points[np.argmin(np.abs(points - points.mean(axis=0)).sum(axis=1))] if anchor is None else anchor
        self._deviations = points - self.anchor

    @cached_property
    def widths(self) -> Floats:
        return np.abs(self._deviations).max(axis=0)

    @property
    def center(self) -> Floats:
        return self.points.mean(axis=0)

    @property
    def polyhedral(self) -> bool:
        return True

    @cached_property
    def region(self) -> ConicProgram:
        builder = Builder()
        deviations, shares = builder.columns(self.dimension), builder.columns(len(self.points), 0.0)
        builder.rows(add(deviations, -Matrix(self._deviations.T) @ shares), equality=True)
        builder.rows(add(total(shares), picker([0], 1, -1.0)), equality=True)
        return builder.build()

    @cached_property
    def span(self) -> Matrix:
        return Matrix(independent_rows(self._deviations, self.widths, 1e-9))

    @cached_property
    def corners(self) -> Corners:
        builder = Builder()
        chosen = builder.columns(len(self.points), 0, 1, integer=True)
        builder.rows(add(total(chosen), picker([0], 1, -1.0)), equality=True)
        each = np.arange(len(self.points))
        return Corners(builder.build(), 0 * self.anchor, Matrix(self._deviations.T), each, np.ones(len(each)))

    def scale_parameters(self, units: Floats) -> "PointsFactor":
        return PointsFactor(self.points / units, discrete=self.discrete, anchor=self.anchor / units)

    def listed(self, most: int, control: Control) -> Floats:
        return self._deviations

    def lists(self, candidates: Floats) -> Mask:
        """Which candidates are among the points, up to rounding."""
        slack = 1e-9 * (self.widths + np.abs(self.anchor))
        return np.array([(np.abs(self.points - point) <= slack).all(axis=1).any() for point in candidates])

    def contains(self, deviations: Floats) -> Mask:
        inside = self.lists(self.anchor + deviations).astype(bool)
        inside[~inside] = super().contains(deviations[~inside])  # one linear program for each
        return inside

    def maximize(self, directions: Matrix) -> Matrix:
        step = max(1, _SCORES_AT_ONCE // len(self.points))
        best = [
            np.argmax(directions[start : start + step] @ self._deviations.T, axis=1)
            for start in range(0, directions.shape[0], step)
        ]
        return stack([Matrix(self._deviations[chosen]) for chosen in best], self.dimension)

    def add_support(self, builder: Builder, terms: Terms) -> Matrix:
        """One row a point, less the points that a term cannot tell apart. The anchor gives the bound of 0."""
        remedy = "Use fewer points, restrict `depends_on`, or pass algorithm='cuts'."
        check_size(terms.slopes.nnz * len(self.points), f"A constraint for each of {len(self.points):,} points", remedy)
        owner, point, mix = combine_entries(terms.term, Matrix(self._deviations.T)[terms.coordinate])
        kept = distinct_rows(mix)[0]
        highest = builder.columns(terms.count, 0.0, role="highest", name=terms.term_name)
        builder.rows(
            add(mix[kept] @ terms.slopes, -highest[owner[kept]]),
            role="scenario",
            name=lambda i: f"{terms.term_name(owner[kept[i]])}:{point[kept[i]]}",
        )
        return highest

    def support_size(self, entries: int, terms: int) -> int:
        return terms * len(self.points)
