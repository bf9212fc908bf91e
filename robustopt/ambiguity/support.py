"""The convex set in which a distribution must stay. Unlike an uncertainty set, it need not be bounded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from robustopt.ambiguity.metric import Metric
from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, Mask, Matrix, constants, picker, scale_rows, sum_rows, with_data
from robustopt.errors import SetError
from robustopt.sets.ball import BallFactor
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.factor import FAR, Factor, Terms, UnboundedSetError, maximize_over
from robustopt.sets.integers import WholeNumbers
from robustopt.sets.intersection import (
    ConicFactor,
    Part,
    Placed,
    Shape,
    intersect,
    joined,
    part_contains,
    polyhedron,
    rescale_shape,
    with_bounds_extracted,
)
from robustopt.sets.product import ProductSet

_FLAT = 1e-7  # a gain this small over one width is the solver's rounding, however far the set goes on


class Support:
    """The intersection of ``parts``, in deviations from ``origin``, which must lie in it.

    ``lower`` and ``upper`` enclose it. ``spread`` is a typical size for each coordinate.
    """

    def __init__(self, parts: Sequence[Part], origin: Floats, spread: Floats) -> None:
        self.origin, self.spread = origin, spread
        shapes = [part for part in parts if not isinstance(part, WholeNumbers)]
        factors = [part for part in shapes if isinstance(part, Factor)]
        if len(shapes) < len(parts) or any(factor.discrete for factor in factors):
            raise SetError("The support must be convex: use ConvexHull in place of Scenarios, and leave out Integers.")
        plain = with_bounds_extracted([part for part in shapes if not isinstance(part, Factor)], len(origin))
        self._parts: list[Shape] = [*factors, plain]
        boxes = [(f.anchor - f.down, f.anchor + f.up) for f in factors if isinstance(f, BudgetFactor)]
        boxes += [(f.anchor - f.widths, f.anchor + f.widths) for f in factors] + [(plain.lower[1:], plain.upper[1:])]
        self._ends = np.max([low for low, _ in boxes], axis=0), np.min([high for _, high in boxes], axis=0)
        self.lower, self.upper = (end - origin for end in self._ends)
        is_simple = all(isinstance(factor, BudgetFactor) and not factor.weights.nnz for factor in factors)
        self.is_box = is_simple and not plain.rows.shape[0]

    @property
    def is_everything(self) -> bool:
        return self.is_box and bool(np.isinf([self.lower, self.upper]).all())

    def take(self, coordinates: Ints) -> "Support":
        """Some coordinates of a box."""
        box = polyhedron(*(end[coordinates] for end in self._ends))
        return Support([box], self.origin[coordinates], self.spread[coordinates])

    def scale_parameters(self, units: Floats) -> "Support":
        return Support([rescale_shape(part, units) for part in self._parts], self.origin / units, self.spread / units)

    @cached_property
    def region(self) -> ConicProgram:
        return polyhedron(self.lower, self.upper) if self.is_box else joined(self._parts, self.origin)

    @cached_property
    def placed(self) -> list[Placed]:
        """The support as factors of an uncertainty set."""
        if self.is_box:
            closed = np.isfinite(self.upper - self.lower)
            placed: list[Placed] = []
            if len(at := np.flatnonzero(closed)):
                placed.append((_BoxAround(self.take(at)), at))
            if len(at := np.flatnonzero(~closed)):
                placed.append((OpenFactor(self.take(at), self.spread[at]), at))
            return placed
        try:
            return intersect(self._parts, len(self.origin))
        except UnboundedSetError:
            return [(OpenFactor(self, self.spread), np.arange(len(self.origin)))]

    @cached_property
    def _whole(self) -> ProductSet:
        return ProductSet(self.placed)

    @cached_property
    def enclosure(self) -> tuple[Floats, Floats]:
        """``lower`` and ``upper``, but finite wherever the support is bounded."""
        if self.is_box:
            return self.lower, self.upper
        middle, widths = self._whole.anchor - self.origin, np.where(self._whole.endless, np.inf, self._whole.widths)
        return np.maximum(self.lower, middle - widths), np.minimum(self.upper, middle + widths)

    def contains(self, points: Floats) -> Mask:
        """Which realisations, not deviations, lie in the support."""
        return np.all([part_contains(part, points) for part in self._parts], axis=0)

    def highest(self, slopes: Floats) -> Floats:
        """For each row a, the greatest a·δ, which may be infinite."""
        if self.is_box:
            return np.sum(slopes * np.where(slopes > 0, self.upper, np.where(slopes < 0, self.lower, 0.0)), axis=1)
        points = self._whole.maximize(Matrix(slopes))
        values = np.sum(slopes * (points.toarray() + self._whole.anchor - self.origin), axis=1)
        return np.where(self._whole.escapes(points), np.inf, values)

    def clearance(self, deviations: Floats, metric: Metric) -> Floats:
        """For each point, a length within which no move leaves the support. It may be less than the longest."""
        slacks = [(self.upper - deviations, metric.reach), (deviations - self.lower, metric.reach)]
        for part in self._parts:
            if isinstance(part, ConicProgram):
                values = (deviations + self.origin) @ part.rows[:, 1:].T + constants(part.rows)
                slacks.append((-values * ~part.equality, metric.rates(part.rows[:, 1:].toarray())))
                continue
            moved = deviations + (self.origin - part.anchor)
            if isinstance(part, BudgetFactor):
                rates = replace(metric, axes=abs(metric.axes)).rates(part.weights.toarray())
                slacks.append((1 - np.abs(moved) @ part.weights.T, rates))
            elif isinstance(part, BallFactor) and part.axes.shape[1] == part.dimension:
                inverse = np.linalg.inv(part.axes.toarray())
                rate = np.linalg.norm(metric.rates(inverse), part.order)
                if rate and part.order == 2 and metric.norm <= 2:
                    rate = min(rate, np.linalg.norm(inverse @ metric.axes, 2))
                slacks.append((1 - np.linalg.norm(moved @ inverse.T, part.order, 1, keepdims=True), np.array([rate])))
            else:
                return np.zeros(len(deviations))
        lengths = [(slack[:, rate > 0] / rate[rate > 0]).min(axis=1, initial=np.inf) for slack, rate in slacks]
        return np.maximum(0.0, np.min(lengths, axis=0))

    @cached_property
    def recession(self) -> ConicProgram:
        """The directions in which a polyhedral support goes on for ever."""
        region = self.region
        lower, upper = (np.where(np.isfinite(side), 0.0, side) for side in (region.lower, region.upper))
        lower[0] = upper[0] = 1.0
        rows = with_data(region.rows, region.rows.data * (region.rows.indices > 0))
        return replace(region, rows=rows, lower=lower, upper=upper)


class _BoxAround(BudgetFactor):
    """A bounded box, anchored and scaled by the samples, since it may be millions of times wider than they are."""

    def __init__(self, support: Support) -> None:
        super().__init__(support.origin, np.maximum(0.0, -support.lower), np.maximum(0.0, support.upper))
        self._typical = np.where(support.spread > 0, support.spread, np.maximum(np.abs(support.origin), 1.0))

    @property
    def scales(self) -> Floats:
        return np.minimum(self.widths, 16 * self._typical)

    def scale_parameters(self, units: Floats) -> "_BoxAround":
        factor = object.__new__(_BoxAround)
        BudgetFactor.__init__(factor, self.anchor / units, self.down / units, self.up / units)
        factor._typical = self._typical / units
        return factor


class OpenFactor(Factor):
    """A polyhedral support that is not bounded."""

    def __init__(self, support: Support, spread: Floats) -> None:
        self.anchor, self._support = support.origin, support
        ends = np.abs([support.lower, support.upper])
        self._endless = np.isinf(ends.max(axis=0))
        self._widths = np.where(self._endless, np.where(spread > 0, spread, 1.0), ends.max(axis=0))

    @property
    def region(self) -> ConicProgram:
        return self._support.region

    @property
    def widths(self) -> Floats:
        return self._widths

    @property
    def endless(self) -> Mask:
        return self._endless

    @cached_property
    def span(self) -> Matrix:
        if self._support.is_box:
            return picker(np.arange(self.dimension), self.dimension, self.widths)
        return ConicFactor([self._near(self.region)], self.dimension).span

    def scale_parameters(self, units: Floats) -> "OpenFactor":
        return OpenFactor(self._support.scale_parameters(units), self._widths / units)

    def _near(self, region: ConicProgram) -> ConicProgram:
        widths = np.concatenate([[1.0], self.widths])
        return replace(region, lower=np.maximum(region.lower, -widths), upper=np.minimum(region.upper, widths))

    def split(self, touched: Matrix) -> Ints:
        return np.arange(touched.nnz) if self._support.is_box else super().split(touched)

    def maximize(self, directions: Matrix) -> Matrix:
        support = self._support
        if support.is_box:
            gains, at = directions.data, directions.indices
            ends = np.where(gains > 0, support.upper[at], support.lower[at])
            far = FAR * self.widths[at] * np.sign(gains) * (np.abs(gains) * self.widths[at] > _FLAT)
            return with_data(directions, np.where(np.isfinite(ends), ends, far))
        points = FAR * maximize_over(self._near(support.recession), directions)
        for row in np.flatnonzero(directions.multiply(points).sum(axis=1) <= FAR * _FLAT):
            try:
                points[row] = maximize_over(self.region, directions[[row]])[0]
            except UnboundedSetError:
                points[row] = maximize_over(self._near(self.region), directions[[row]])[0]
        return Matrix(points)

    def add_support(self, builder: Builder, terms: Terms) -> Matrix:
        """On a box, no slope may lead to an open side, and the closed side is the worst."""
        if not self._support.is_box:
            return super().add_support(builder, terms)
        lower, upper = self._support.lower[terms.coordinate], self._support.upper[terms.coordinate]
        signed = scale_rows(terms.slopes, np.where(np.isinf(upper), 1.0, -1.0))
        builder.rows(signed, np.isinf(lower) & np.isinf(upper), role="no_escape", name=terms.entry_name)
        ends = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
        return sum_rows(terms.slopes, terms.term, terms.count, ends)
