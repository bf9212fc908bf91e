"""Conic duality: the support function of any conic region, as columns and rows of another program."""

import numpy as np

from robustopt.conic.builder import Builder, Namer
from robustopt.conic.program import ConicProgram, NormCone, dual_order
from robustopt.conic.sparse import Matrix, add, from_entries, repeated, stack


def bound_rows(lower: np.ndarray, upper: np.ndarray) -> Matrix:
    """The finite bounds of every column but the constant, as rows ≤ 0: first lower, then upper."""
    low, high = (np.flatnonzero(np.isfinite(side))[1:] for side in (lower, upper))
    rows = np.arange(len(low) + len(high))
    values = np.r_[lower[low], -upper[high], np.where(rows < len(low), -1.0, 1.0)]
    return from_entries(np.r_[rows, rows], np.r_[0 * rows, low, high], values, (len(rows), len(lower)))


def add_support(builder: Builder, region: ConicProgram, slopes: Matrix, name: Namer) -> Matrix:
    """Return expressions whose least values are max {a_t(x)·v : v in region}, one for each t.

    ``slopes`` stacks the vectors a_t, each of ``region.width - 1`` expressions. The expressions always bound
    the maxima from above. They attain them when the region is a polyhedron or has a point strictly inside
    its cones.
    """
    dimension = region.width - 1
    reached, value = add_multipliers(builder, region, slopes.shape[0] // dimension, dimension, name)
    builder.rows(
        add(slopes, -reached),
        equality=True,
        role="dual_balance",
        name=lambda i: f"{name(i // dimension)}:{i % dimension}",
    )
    return value


def add_multipliers(
    builder: Builder, region: ConicProgram, count: int, dimension: int, name: Namer = str
) -> tuple[Matrix, Matrix]:
    """Add ``count`` valid inequalities a·v ≤ b on the region's leading ``dimension`` columns, each of which can be
    any there is. Returns the stacked a, and b."""
    linear = stack([region.rows, bound_rows(region.lower, region.upper)])
    members = stack([-linear, *(cone.rows for cone in region.cones)])
    size = members.shape[0]
    lower = np.full(size, -np.inf)
    lower[: linear.shape[0]] = 0.0
    lower[np.flatnonzero(region.equality)] = -np.inf
    multipliers = builder.columns(
        count * size, np.tile(lower, count), role="multiplier", name=lambda i: f"{name(i // size)}:{i % size}"
    )
    edges = linear.shape[0] + np.cumsum([0, *(cone.rows.shape[0] for cone in region.cones)])
    for number, cone in enumerate(region.cones):
        own = (np.arange(count)[:, None] * size + np.arange(edges[number], edges[number + 1])).ravel()
        builder.cones(
            [NormCone(multipliers[own], dual_order(cone.order), count)],
            role="dual_cone",
            name=lambda i, number=number: f"{name(i)}:{number}",  # type: ignore[misc]
        )

    def mixed(columns: slice) -> Matrix:
        return repeated(members[:, columns].T.tocsr(), count) @ multipliers

    if dimension < region.width - 1:
        builder.rows(mixed(slice(1 + dimension, None)), equality=True, role="auxiliary_balance")
    return -mixed(slice(1, 1 + dimension)), mixed(slice(0, 1))
