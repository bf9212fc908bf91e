"""The extreme points of a set: as a choice of binaries, or listed outright when they are few."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations, islice

import numpy as np

from robustopt.conic.duality import bound_rows
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, Mask, Matrix, add, as_constants, picker, row_range, stack, sum_rows
from robustopt.solvers.control import Control

_MOST_CELLS = 40_000_000
TRIED_AT_ONCE = 1000
"""Bases or points, between two looks at the clock."""


@dataclass(frozen=True)
class Corners:
    """Deviations that lie in the set and include its extreme points.

    The leading columns of ``region`` are binaries. Binary k adds ``step[k]`` times column ``axis[k]`` of ``axes``
    to ``offset``, and at most one binary of an axis is on.
    """

    region: ConicProgram
    offset: Floats
    axes: Matrix
    axis: Ints
    step: Floats

    @property
    def moves(self) -> Matrix:
        """The deviation, in terms of the region's columns."""
        chosen = picker(1 + np.arange(len(self.axis)), self.region.width, self.step)
        return add(as_constants(self.offset), self.axes @ sum_rows(chosen, self.axis, self.axes.shape[1]))

    def listed(self, most: int, control: Control) -> Floats | None:
        region = self.region
        found = whole_points(region.lower[1:], region.upper[1:], partial(could_start, region), most, control)
        return None if found is None else np.column_stack([np.ones(len(found)), found]) @ self.moves.T


def whole_points(
    lower: Floats, upper: Floats, admits: Callable[[Floats], Mask], most: int, control: Control
) -> Floats | None:
    """The integer points of a box whose every beginning ``admits`` keeps; None past ``most``, or the deadline."""
    points: Floats = np.zeros((1, 0))
    for low, high in zip(lower, upper, strict=True):
        if control.expired or len(points) * (high - low + 1) * len(lower) > _MOST_CELLS:
            return None
        values = np.arange(low, high + 1)
        points = np.column_stack([np.repeat(points, len(values), axis=0), np.tile(values, len(points))])
        if len(points := points[admits(points)]) > most:
            return None
    return points


def could_start(region: ConicProgram, starts: Floats) -> Mask:
    """False where the later columns' bounds show that no point of the region has these leading columns."""
    known = 1 + starts.shape[1]
    least, greatest = row_range(region.rows[:, known:], region.lower[known:], region.upper[known:])
    full = np.column_stack([np.ones(len(starts)), starts])
    values, slack = full @ region.rows[:, :known].T, 1e-9 * (1 + np.abs(full) @ abs(region.rows[:, :known]).T)
    return ((values + least <= slack) & (~region.equality | (values + greatest >= -slack))).all(axis=1)


def vertices(region: ConicProgram, dimension: int, most: int, control: Control) -> Floats | None:
    """A polyhedron's vertices, cut to the leading columns; None past ``most`` bases to try, or the deadline."""
    size = region.width - 1
    if size > 12:
        return None
    rows = stack([region.rows, bound_rows(region.lower, region.upper)]).toarray()
    if math.comb(len(rows), size) > most:
        return None
    equality = np.arange(len(rows)) < 0
    equality[: len(region.equality)] = region.equality
    # Units differ, so the test for a singular basis is made with rows and columns of size 1.
    reach = np.where(np.isfinite(span := region.upper - region.lower) & (span > 0), span, 1.0)[1:]
    body = rows[:, 1:] * reach
    sizes = np.abs(body).max(axis=1, initial=0.0)
    body, sides = body / np.where(sizes, sizes, 1.0)[:, None], -rows[:, 0] / np.where(sizes, sizes, 1.0)
    every, found = combinations(range(len(rows)), size), []
    while len(bases := np.array(list(islice(every, TRIED_AT_ONCE)))):
        if control.expired:
            return None
        bases = bases[np.linalg.cond(body[bases]) < 1e13]
        points = np.linalg.solve(body[bases], sides[bases][..., None])[..., 0]
        excess, slack = points @ body.T - sides, 1e-9 * (np.abs(points) @ np.abs(body).T + np.abs(sides)) + 1e-13
        found.append(points[(np.where(equality, np.abs(excess), excess) <= slack).all(axis=1), :dimension])
    points = np.vstack(found)
    extent = np.abs(points).max(axis=0)
    first = np.unique(np.round(points / np.where(extent, extent, 1.0), 10) + 0.0, axis=0, return_index=True)[1]
    return points[first] * reach[:dimension]
