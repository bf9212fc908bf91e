"""Linear images of a p-norm ball: the factor behind Ellipsoid and NormBall."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram, NormCone, dual_order
from robustopt.conic.sparse import (
    Floats,
    Mask,
    Matrix,
    add,
    combine_entries,
    entry_rows,
    group_sums,
    picker,
    row_max,
    scale_rows,
    stack,
    with_data,
)
from robustopt.sets.factor import Factor, Terms


class BallFactor(Factor):
    """{axes @ z : ‖z‖_order ≤ 1}, with 1 < order < ∞ and linearly independent axes."""

    closed_form = True

    def __init__(self, anchor: Floats, axes: Matrix, order: float) -> None:
        self.anchor, self.axes, self.order = anchor, axes, order

    @cached_property
    def widths(self) -> Floats:
        return self.axes.multiply(self._unit_maximizers(self.axes)).sum(axis=1)

    @property
    def polyhedral(self) -> bool:
        return False

    @property
    def symmetric(self) -> Mask:
        return np.ones(self.dimension, dtype=bool)

    @property
    def absolute(self) -> bool:
        return bool(self.axes.nnz == self.axes.shape[1])

    @property
    def exchangeable(self) -> bool:
        return self.absolute and not (np.ptp(self.widths) or np.ptp(self.anchor))

    def scale_parameters(self, units: Floats) -> "BallFactor":
        return BallFactor(self.anchor / units, scale_rows(self.axes, 1 / units), self.order)

    def could_start(self, starts: Floats) -> Mask:
        padded = np.pad(starts, ((0, 0), (0, self.dimension - starts.shape[1])))
        return self.contains(padded) if self.absolute else np.ones(len(starts), dtype=bool)

    @cached_property
    def region(self) -> ConicProgram:
        builder = Builder()
        inner = builder.columns(self.dimension)
        if self.axes.nnz == self.dimension == self.axes.shape[1]:
            inner = scale_rows(inner, 1 / self.axes.data)
        else:
            deviations, inner = inner, builder.columns(self.axes.shape[1])
            builder.rows(add(deviations, -self.axes @ inner), equality=True)
        builder.cones([NormCone(stack([picker([0], 1), inner]), self.order)])
        return builder.build()

    @cached_property
    def span(self) -> Matrix:
        return self.axes.T.tocsr()

    def contains(self, deviations: Floats) -> Mask:
        if self.axes.shape[0] == self.axes.shape[1]:
            inner = scipy.sparse.linalg.splu(sp.csc_array(self.axes)).solve(deviations.T)
        else:
            inner = np.linalg.lstsq(self.axes.toarray(), deviations.T)[0]
        flat = np.abs((self.axes @ inner).T - deviations) <= 1e-9 * (self.widths + np.abs(self.anchor))
        return flat.all(axis=1) & (np.linalg.norm(inner, self.order, axis=0) <= 1 + 1e-9)

    def _unit_maximizers(self, gains: Matrix) -> Matrix:
        """For each row g, the z in the unit ball that maximises g·z (equality in Hölder's inequality)."""
        rows = entry_rows(gains)
        largest = row_max(gains)
        sizes = (np.abs(gains.data) / np.where(largest, largest, 1.0)[rows]) ** (dual_order(self.order) - 1)
        lengths = group_sums(rows, sizes**self.order, gains.shape[0]) ** (1 / self.order)
        return with_data(gains, np.sign(gains.data) * sizes / np.where(lengths, lengths, 1.0)[rows])

    def maximize(self, directions: Matrix) -> Matrix:
        return self._unit_maximizers(directions @ self.axes) @ self.span

    def add_support(self, builder: Builder, terms: Terms) -> Matrix:
        """The support function is the dual norm of axesᵀa."""
        owner, _, mix = combine_entries(terms.term, self.axes[terms.coordinate])
        norms = builder.columns(terms.count, 0.0, role="norm", name=terms.term_name)
        order = np.argsort(np.concatenate([np.arange(terms.count), owner]), kind="stable")
        members = stack([norms, mix @ terms.slopes])[order]
        edges = np.concatenate([[0], np.cumsum(1 + np.bincount(owner, minlength=terms.count))])
        cones = [NormCone(members[span], dual_order(self.order)) for span in map(slice, edges, edges[1:])]
        builder.cones(cones, role="norm_bound", name=terms.term_name)
        return norms

    def support_size(self, entries: int, terms: int) -> int:
        return entries + terms
