"""Reduce an intersection of sets to independent factors, each of the most specific kind that fits."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from robustopt.conic.builder import Builder
from robustopt.conic.duality import bound_rows
from robustopt.conic.program import ConicProgram, NormCone
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    as_constants,
    constants,
    pattern,
    picker,
    row_max,
    scale_rows,
    stack,
)
from robustopt.errors import SetError
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.corners import could_start
from robustopt.sets.factor import THIN, Factor, maximize_over, region_contains, solve_region
from robustopt.sets.integers import WholeNumbers, whole
from robustopt.sets.points import PointsFactor

Shape = Factor | ConicProgram
"""A factor, or constraints on the columns [1, ξ, auxiliary columns] that need not be bounded."""

Part = Shape | WholeNumbers

Placed = tuple[Factor, Ints]
"""A factor, and the coordinates that it covers."""

_EMPTY = "The set is empty: no point meets all of its constraints. Loosen one of them."


def polyhedron(lower: Floats, upper: Floats, rows: Matrix | None = None, equality: Mask | bool = False) -> ConicProgram:
    """{lower ≤ ξ ≤ upper, rows @ [1, ξ] ≤ 0 or = 0}."""
    builder = Builder()
    builder.columns(len(lower), lower, upper)
    if rows is not None:
        sizes = row_max(rows[:, 1:])
        builder.rows(scale_rows(rows, 1 / np.where(sizes, sizes, 1.0)), equality)
    return builder.build()


class ConicFactor(Factor):
    """An intersection with no closed form. It is known by its conic description alone."""

    def __init__(self, parts: Sequence[Shape], dimension: int) -> None:
        self._parts = parts
        absolute = joined(parts, np.zeros(dimension))
        factors = [part for part in parts if isinstance(part, Factor)]
        inner = (f.anchor for f in factors if all(part_contains(part, f.anchor[None, :])[0] for part in parts))
        anchor = next(inner, None)
        if factors and not absolute.is_linear:  # bounded already, and its solves are dear
            if anchor is None:
                if (point := solve_region(absolute).x) is None:
                    raise SetError(_EMPTY)
                anchor = point[1 : 1 + dimension]
            self.anchor = anchor
            self._widths = np.min([f.widths + np.abs(f.anchor - anchor) * (f.widths > 0) for f in factors], axis=0)
            return
        axes = sp.eye_array(dimension, format="csr")
        extremes = maximize_over(absolute, stack([axes, -axes]))
        self.anchor = extremes.mean(axis=0) if anchor is None else anchor
        widths = np.abs(extremes - self.anchor).max(axis=0)
        noise = 1e-12 if absolute.is_linear else THIN
        self._widths = np.where(widths > noise * np.abs(self.anchor), widths, 0.0)

    @property
    def widths(self) -> Floats:
        return self._widths

    @cached_property
    def region(self) -> ConicProgram:
        return joined(self._parts, self.anchor)

    def scale_parameters(self, units: Floats) -> "ConicFactor":
        # The constructor would solve for the anchor and the widths again.
        factor = object.__new__(ConicFactor)
        factor._parts = [rescale_shape(part, units) for part in self._parts]
        factor._widths = self._widths / units
        factor.anchor = self.anchor / units
        return factor

    def contains(self, deviations: Floats) -> Mask:
        return np.all([part_contains(part, self.anchor + deviations) for part in self._parts], axis=0)

    def could_start(self, starts: Floats) -> Mask:
        known = starts.shape[1]
        points = starts + self.anchor[:known]
        tests = [
            part.could_start(points - part.anchor[:known]) if isinstance(part, Factor) else could_start(part, points)
            for part in self._parts
        ]
        return np.all(tests, axis=0)

    @property
    def exchangeable(self) -> bool:
        def is_so(part: Shape) -> bool:
            if isinstance(part, Factor):
                return part.exchangeable
            table = np.vstack([part.lower, part.upper, part.rows.toarray()])[:, 1:]
            return part.width == 1 + self.dimension and bool((table == table[:, :1]).all())

        return all(map(is_so, self._parts))


def rescale_shape(shape: Shape, units: Floats) -> Shape:
    """Return the set of the parameters divided by ``units``."""
    return shape.scale_parameters(units) if isinstance(shape, Factor) else shape.in_units(units)


def clipped(factor: Factor, lower: Floats, upper: Floats) -> list[Placed]:
    """The part of a factor between two points. An empty one is refused."""
    if (hull := factor.hull()) is not factor:
        return [(whole(part), at) for part, at in clipped(hull, lower, upper)]
    if not isinstance(factor, BudgetFactor):
        return intersect([factor, polyhedron(lower, upper)], factor.dimension)
    if (part := factor.within(lower, upper)) is None:
        raise SetError(_EMPTY)
    return [(part, np.arange(factor.dimension))]


def intersect(parts: Sequence[Part], dimension: int) -> list[Placed]:
    """Factors whose product is the intersection. An empty or unbounded one is refused."""
    shapes = [part for part in parts if not isinstance(part, WholeNumbers)]
    placed = _intersect(shapes, dimension)
    return placed if len(shapes) == len(parts) else [(whole(factor), at) for factor, at in placed]


def _intersect(parts: Sequence[Shape], dimension: int) -> list[Placed]:
    everything = np.arange(dimension)
    for part in parts:
        if isinstance(part, PointsFactor) and part.discrete:
            points = part.points
            for other in parts:
                if other is not part and not len(points := points[part_contains(other, points)]):
                    raise SetError("The set is empty: none of the scenarios lies in the other sets.")
            return [(PointsFactor(points, discrete=True), everything)]

    plain = [p for p in parts if isinstance(p, ConicProgram) and p.is_linear and p.width == 1 + dimension]
    others = [part for part in parts if not any(part is member for member in plain)]
    if not plain and len(others) == 1 and isinstance(others[0], Factor):
        return [(others[0], everything)]
    region = with_bounds_extracted(plain, dimension)
    if not others:
        return _split_polyhedron(region)
    budgets = [part for part in others if isinstance(part, BudgetFactor)]
    merged = _as_budget(region, budgets) if len(budgets) == len(others) else None
    return [(merged or ConicFactor([*others, region], dimension), everything)]


def part_contains(part: Shape, points: Floats) -> Mask:
    if isinstance(part, PointsFactor) and part.discrete:
        return part.lists(points)
    return part.contains(points - part.anchor) if isinstance(part, Factor) else region_contains(part, points)


def joined(parts: Sequence[Shape], origin: Floats) -> ConicProgram:
    """The constraints of all parts on [1, ξ − origin, each part's auxiliary columns]."""
    size = len(origin)
    regions = [(p.region, origin - p.anchor) if isinstance(p, Factor) else (p, origin) for p in parts]
    builder = Builder()
    shared = builder.columns(
        size,
        np.max([region.lower[1 : 1 + size] - shift for region, shift in regions], axis=0),
        np.min([region.upper[1 : 1 + size] - shift for region, shift in regions], axis=0),
    )
    for region, shift in regions:
        own = builder.columns(region.width - 1 - size, region.lower[1 + size :], region.upper[1 + size :])
        columns = stack([picker([0], 1), add(shared, as_constants(shift)), own])
        builder.rows(region.rows @ columns, region.equality)
        builder.cones([NormCone(cone.rows @ columns, cone.order) for cone in region.cones])
    return builder.build()


def with_bounds_extracted(regions: Sequence[ConicProgram], dimension: int) -> ConicProgram:
    """One polyhedron for all, in which rows on a single coordinate have become bounds."""
    rows = stack([stack([r.rows, bound_rows(r.lower, r.upper)]) for r in regions], 1 + dimension)
    equality = np.zeros(0, dtype=bool)
    for region in regions:
        bounds = int(np.isfinite([region.lower[1:], region.upper[1:]]).sum())
        equality = np.concatenate([equality, region.equality, np.zeros(bounds, dtype=bool)])
    body, limits = rows[:, 1:], -constants(rows)
    length = np.diff(body.indptr)
    single = body[length == 1]
    values, both = limits[length == 1] / single.data, equality[length == 1]
    lower, upper = np.full(dimension, -np.inf), np.full(dimension, np.inf)
    np.maximum.at(lower, single.indices, np.where((single.data < 0) | both, values, -np.inf))
    np.minimum.at(upper, single.indices, np.where((single.data > 0) | both, values, np.inf))
    broken = np.where(equality, limits != 0, limits < 0)[length == 0]
    if broken.any() or (lower - upper > 1e-12 * np.abs(lower)).any():
        raise SetError(_EMPTY)
    return polyhedron(np.minimum(lower, upper), upper, rows[length > 1], equality[length > 1])


def _split_polyhedron(region: ConicProgram) -> list[Placed]:
    if (budget := _as_budget(region, [])) is not None:
        return [(budget, np.arange(region.width - 1))]
    touched = pattern(region.rows[:, 1:])
    component = connected_components(touched.T @ touched, directed=False)[1]
    component[touched.sum(axis=0) == 0] = -1
    row_component = component[touched.indices[touched.indptr[:-1]]]
    placed: list[Placed] = []
    for label in np.unique(component):
        coordinates, rows = np.flatnonzero(component == label), row_component == label
        columns = np.concatenate([[0], 1 + coordinates])
        piece = replace(
            polyhedron(region.lower[columns[1:]], region.upper[columns[1:]]),
            rows=region.rows[rows][:, columns],
            equality=region.equality[rows],
        )
        placed.append((_as_budget(piece, []) or ConicFactor([piece], len(coordinates)), coordinates))
    return placed


def _as_budget(region: ConicProgram, budgets: Sequence[BudgetFactor]) -> BudgetFactor | None:
    """The intersection as one budget factor, if around one point every row only charges for moving away."""
    lower, upper, body = region.lower[1:], region.upper[1:], region.rows[:, 1:]
    if budgets:
        anchor = budgets[0].anchor
    else:
        lean = body.sum(axis=0)
        with np.errstate(invalid="ignore"):
            anchor = np.where(lean > 0, lower, np.where(lean < 0, upper, (lower + upper) / 2))
    if region.equality.any() or not np.isfinite(anchor).all():
        return None
    down = np.min([anchor - lower, *(budget.down for budget in budgets)], axis=0)
    up = np.min([upper - anchor, *(budget.up for budget in budgets)], axis=0)
    up = np.where(np.isclose(up, down, rtol=1e-13, atol=0), down, up)  # keep a rounded midpoint symmetric
    funds = -(region.rows @ np.concatenate([[1.0], anchor]))
    refunds = np.where(body.data > 0, down[body.indices], up[body.indices])
    same_anchor = all(np.array_equal(budget.anchor, anchor) for budget in budgets)
    if not same_anchor or refunds.any() or min(down.min(), up.min(), funds.min(initial=0)) < 0:
        return None
    weights = stack([abs(body), *(budget.weights for budget in budgets)])
    limits = np.concatenate([funds, np.ones(weights.shape[0] - len(funds))])
    if np.isinf(np.maximum(down, up)[weights.sum(axis=0) == 0]).any():
        return None
    return BudgetFactor(anchor, down, up, weights, limits)
