"""The whole uncertainty set of a problem: a product of independent factors."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    empty,
    entry_rows,
    from_entries,
    picker,
    stack,
    sum_rows,
)
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.factor import FAR, Factor
from robustopt.sets.intersection import Placed, clipped
from robustopt.sets.points import PointsFactor
from robustopt.solvers.control import Control


class ProductSet:
    """Factors on disjoint coordinates, which together cover 0 … dimension − 1."""

    def __init__(self, placed: Sequence[Placed]) -> None:
        greedy = [(f, at) for f, at in placed if type(f) is BudgetFactor and f.closed_form]
        if len(greedy) > 1:  # one vectorised factor in place of many
            merged = BudgetFactor.product([f for f, _ in greedy]), np.concatenate([at for _, at in greedy])
            placed = [merged, *((f, at) for f, at in placed if not (type(f) is BudgetFactor and f.closed_form))]
        self.placed = list(placed)
        self.dimension = sum(len(coordinates) for _, coordinates in placed)
        self._owner, self._local = np.zeros((2, self.dimension), dtype=np.intp)
        for number, (_, coordinates) in enumerate(placed):
            self._owner[coordinates], self._local[coordinates] = number, np.arange(len(coordinates))
        self.anchor, self.center, self.widths = (self._gather(name) for name in ("anchor", "center", "widths"))
        self.symmetric: Mask = self._gather("symmetric") > 0
        self.scales = self._gather("scales")
        self.endless: Mask = self._gather("endless") > 0
        self.limits: Floats = np.where(self.endless, FAR, 1.0) * self.widths
        """Like ``widths``, but vast where a parameter is ``endless``."""

    def _gather(self, attribute: str) -> Floats:
        values = np.zeros(self.dimension)
        for factor, coordinates in self.placed:
            values[coordinates] = getattr(factor, attribute)
        return values

    @cached_property
    def stepped(self) -> Mask:
        """The parameters that belong to a finite factor."""
        return self._gather("discrete") > 0

    @property
    def polyhedral(self) -> bool:
        return all(factor.polyhedral for factor, _ in self.placed)

    @property
    def has_dual(self) -> bool:
        return all(factor.has_dual for factor, _ in self.placed)

    @cached_property
    def reach(self) -> tuple[Floats, Floats]:
        """How far each parameter can move down, and up."""
        down, up = np.zeros((2, self.dimension))
        for factor, coordinates in self.placed:
            down[coordinates], up[coordinates] = factor.reach
        return down, up

    def listed(self, most: int, felt: Mask, control: Control) -> Floats | None:
        """Every combination of ``listed`` deviations of the factors with a ``felt`` parameter; None if over ``most``.

        It is None after the deadline too. Points that the user gave one by one are listed however many they are.
        """
        points: Floats = np.zeros((1, self.dimension))
        for factor, coordinates in self.placed:
            if not (felt[coordinates] * factor.widths).any():
                continue
            own = factor.listed(most // len(points), control)
            if own is None or len(own) * len(points) > max(most, len(own)):
                return None
            points = np.repeat(points, len(own), axis=0)
            points[:, coordinates] = np.tile(own, (len(points) // len(own), 1))
        return points

    def scale_parameters(self, units: Floats) -> "ProductSet":
        """Return the set of the parameters divided by ``units``."""
        if (units == 1).all():
            return self
        return ProductSet(
            [(f if (units[at] == 1).all() else f.scale_parameters(units[at]), at) for f, at in self.placed]
        )

    def within(self, lower: Floats, upper: Floats) -> "ProductSet":
        """The part between two realisations, with its own anchor. An empty one is refused."""
        placed: list[Placed] = []
        for factor, at in self.placed:
            uncut = np.isinf(lower[at]).all() and np.isinf(upper[at]).all()
            parts = [(factor, np.arange(len(at)))] if uncut else clipped(factor, lower[at], upper[at])
            placed += [(part, at[local]) for part, local in parts]
        return ProductSet(placed)

    def add_point(self, builder: Builder) -> Matrix:
        """Add columns that range over the set itself, not its hull, and return the deviation."""
        deviation = empty(self.dimension, 1)
        for factor, coordinates in self.placed:
            if isinstance(factor, PointsFactor) and factor.discrete:
                own = factor.corners.moves @ builder.include(factor.corners.region)
            else:
                own = builder.include(factor.region)[1 : 1 + factor.dimension]
            deviation = add(deviation, sum_rows(own, coordinates, self.dimension))
        return deviation

    def best(self, direction: Floats) -> Floats:
        """A deviation that maximises direction·δ."""
        return self.maximize(Matrix(direction[None, :])).toarray()[0]

    def by_factor(self, parameters: Ints) -> Iterator[tuple[Factor, Ints, Ints, Ints]]:
        """Each factor that owns some of ``parameters``: its coordinates, those entries, their local numbers."""
        order = np.argsort(self._owner[parameters], kind="stable")
        owners, starts = np.unique(self._owner[parameters[order]], return_index=True)
        for owner, entries in zip(owners, np.split(order, starts[1:]), strict=False):
            factor, coordinates = self.placed[owner]
            yield factor, coordinates, entries, self._local[parameters[entries]]

    def maximize(self, directions: Matrix) -> Matrix:
        """For each row a, a deviation from the anchor that maximises a·δ."""
        rows = entry_rows(directions)
        found = [(rows[:0], rows[:0], directions.data[:0])]
        for factor, coordinates, entries, local in self.by_factor(directions.indices):
            used, place = np.unique(rows[entries], return_inverse=True)
            best = factor.maximize(from_entries(place, local, directions.data[entries], (len(used), factor.dimension)))
            found.append((used[entry_rows(best)], coordinates[best.indices], best.data))
        i, j, values = map(np.concatenate, zip(*found, strict=True))
        return from_entries(i, j, values, directions.shape)

    def escapes(self, deviations: Matrix) -> Mask:
        """Which of the rows that ``maximize`` gave stand for an endless direction."""
        far = self.endless[deviations.indices] & (np.abs(deviations.data) > self.limits[deviations.indices] / 1e3)
        return np.bincount(entry_rows(deviations), far, deviations.shape[0]) > 0

    def support(self, directions: Matrix) -> Floats:
        """For each row a, the greatest a·δ."""
        return np.asarray(directions.multiply(self.maximize(directions)).sum(axis=1), dtype=float)

    def contains(self, points: Floats) -> Mask:
        """Which realisations (rows) lie in the set. Scenarios count as their hull."""
        inside = np.ones(len(points), dtype=bool)
        for factor, coordinates in self.placed:
            inside &= factor.contains(points[:, coordinates] - factor.anchor)
        return inside

    def split(self, rows: Ints, parameters: Ints) -> Ints:
        """Number (row, parameter) pairs 0, 1, … so that a row's maximum is a sum over its numbers."""
        numbers, taken = np.zeros(len(rows), dtype=np.intp), 0
        for factor, _, entries, local in self.by_factor(parameters):
            place = np.unique(rows[entries], return_inverse=True)[1]
            order = np.lexsort((local, place))
            touched = from_entries(place, local, 1.0, (place.max() + 1, factor.dimension))
            labels = factor.split(touched.sorted_indices())
            numbers[entries[order]] = taken + labels
            taken += int(labels.max()) + 1
        return numbers

    def span(self, parameters: Ints) -> Matrix:
        """Deviations in the set that span the factors which own ``parameters``."""
        spans = [f.span @ picker(at, self.dimension) for f, at, _, _ in self.by_factor(parameters)]
        return stack(spans, self.dimension)

    def directions(self, parameters: Ints) -> Matrix:
        """A sparse basis of the same space as ``span``: the axes, wherever a factor is not flat."""
        blocks = []
        for factor, coordinates, _, _ in self.by_factor(parameters):
            moving = np.flatnonzero(factor.widths)
            axes = picker(moving, factor.dimension, factor.widths[moving])
            blocks.append(
                (axes if factor.span.shape[0] == len(moving) else factor.span) @ picker(coordinates, self.dimension)
            )
        return stack(blocks, self.dimension)
