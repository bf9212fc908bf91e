"""Samples in their support, and what moving one of them can gain against the price of transport.

For a slope a, a price λ and an order p, the gain of a sample is the supremum of a·Δ − λ‖Δ‖^p over the moves Δ that
stay in the support. At order ∞ there is no price, and ‖Δ‖ is at most the radius.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from robustopt.ambiguity.metric import Metric
from robustopt.ambiguity.support import Support
from robustopt.conic.builder import Builder
from robustopt.conic.duality import add_multipliers
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    as_constants,
    at,
    picker,
    repeated,
    scale_rows,
    sum_rows,
    total,
)
from robustopt.errors import SolverError
from robustopt.solvers.control import Control
from robustopt.solvers.dispatch import solve


def best_length(order: float, rates: Floats, rooms: Floats, price: Floats | float) -> Floats:
    """The t from 0 to ``rooms`` that maximises rate·t − price·t^order, the shortest among equals."""
    if order == 2:
        with np.errstate(over="ignore"):
            return np.clip(rates / np.maximum(2 * price, 1e-300), 0.0, rooms)
    return np.where(rates > price, rooms, 0.0)


def best_gain(order: float, rates: Floats, rooms: Floats, price: Floats | float) -> Floats:
    lengths = best_length(order, rates, rooms, price)
    with np.errstate(over="ignore"):
        return lengths * (rates - price * (lengths if order == 2 else 1.0))


def dot_runs(numbers: Floats, expressions: Matrix) -> Matrix:
    """Each row of ``numbers`` times its own run of the expressions."""
    count, size = numbers.shape
    return sum_rows(expressions, np.repeat(np.arange(count), size), count, numbers.ravel())


@dataclass(frozen=True)
class Ground:
    samples: Floats
    metric: Metric
    support: Support
    order: float

    @classmethod
    def at_rest(cls, origin: Floats, samples: Floats) -> "Ground":
        """For samples that do not move, where the metric and the support make no difference."""
        ones = np.ones(len(origin))
        return cls(samples, Metric.scaled(ones, np.inf), Support([], origin, ones), np.inf)

    @property
    def dimension(self) -> int:
        return self.samples.shape[1]

    @property
    def separable(self) -> bool:
        """Whether a gain is the sum of each coordinate's own."""
        alike = self.metric.norm == self.order or len(self.metric.moving) < 2
        return alike and self.support.is_box and self.metric.diagonal

    def take(self, coordinates: Ints) -> "Ground":
        """Some coordinates of a box with a diagonal metric."""
        if len(coordinates) == self.dimension:
            return self
        metric = Metric.scaled(self.metric.reach[coordinates], self.metric.norm)
        return Ground(self.samples[:, coordinates], metric, self.support.take(coordinates), self.order)

    def scale_parameters(self, units: Floats) -> "Ground":
        """Return the geometry of the parameters divided by ``units``. Transport distances are unchanged."""
        metric = replace(self.metric, axes=scale_rows(self.metric.axes, 1 / units))
        return Ground(self.samples / units, metric, self.support.scale_parameters(units), self.order)

    @cached_property
    def clearance(self) -> Floats:
        if self.support.is_everything:
            return np.full(len(self.samples), np.inf)
        return self.support.clearance(self.samples, self.metric)

    @cached_property
    def farthest(self) -> Floats:
        """For each sample, a length that no move in the support exceeds. It is infinite if there is none."""
        metric, (lower, upper) = self.metric, self.support.enclosure
        if np.isinf((upper - lower)[metric.moving]).any():
            return np.full(len(self.samples), np.inf)
        reach = np.maximum(upper - self.samples, self.samples - lower)
        reach[reach <= 4 * np.spacing(np.abs(self.support.origin))] = 0.0  # what rounding leaves of a single point
        if metric.diagonal:
            return metric.lengths(reach)
        return np.linalg.norm(
            reach[:, metric.moving] @ np.abs(metric.whitened(np.eye(self.dimension)[metric.moving])), axis=1
        )

    @cached_property
    def sides(self) -> tuple[Matrix, Floats]:
        """On a box: the moves of length 1 up and down each axis, and how far each sample can go along each."""
        up, metric = self.metric.axes.T.tocsr(), self.metric
        rooms = [
            metric.whitened(side) for side in (self.support.upper - self.samples, self.samples - self.support.lower)
        ]
        return sp.vstack([up, -up], format="csr"), np.maximum(0.0, np.hstack(rooms))

    @cached_property
    def _units(self) -> Floats:
        return np.where(self.metric.reach > 0, self.metric.reach, 1.0)

    def _add_within(self, builder: Builder, region: ConicProgram, points: Matrix) -> None:
        """Keep each of the stacked points in the region."""
        count, leading = points.shape[0] // self.dimension, picker(1 + np.arange(self.dimension), region.width)
        copies = repeated(leading, count) @ builder.include(region.in_units(self._units), count)
        builder.rows(add(scale_rows(points, np.tile(1 / self._units, count)), -copies), equality=True)

    def add_gains(self, builder: Builder, slopes: Matrix, samples: Ints, prices: Matrix, radius: float) -> Matrix:
        """Expressions whose least values are the gains of stacked slopes, each at its own sample and price.

        It is exact, by duality: a valid inequality of the support takes part of the slope, and the rest is free.
        At order 2 a price is per squared ``radius``.
        """
        count = len(samples)
        taken, highest = add_multipliers(builder, self.support.region.in_units(self._units), count, self.dimension)
        taken = scale_rows(taken, np.tile(1 / self._units, count))
        gains, rest = add(highest, -dot_runs(self.samples[samples], taken)), add(slopes, -taken)
        if self.order == 1:
            self.metric.limit_rates(builder, rest, prices)
            return gains
        rates = radius * self.metric.add_rates(builder, rest)
        if self.order == np.inf:
            return add(gains, rates)
        free = builder.columns(count, 0.0, role="gain")
        builder.squares_below(rates / 2, free, prices, role="gain_bound")
        return add(gains, free)

    def add_moves(self, builder: Builder, samples: Ints, limits: Floats | float = np.inf) -> tuple[Matrix, Matrix]:
        """Add a move in the support for each of ``samples``. Returns the stacked moves, and bounds on their lengths."""
        count = len(samples)
        lengths, z = builder.columns(count, 0.0, limits), builder.columns(count * len(self.metric.moving))
        builder.norms(z, lengths, self.metric.norm)
        moves = repeated(self.metric.axes, count) @ z
        self._add_within(builder, self.support.region, add(moves, as_constants(self.samples[samples].ravel())))
        return moves, lengths

    def stays(self, samples: Ints, moves: Floats, lengths: Floats) -> Mask:
        """True where a move is known, without a solver, to stay in the support."""
        if not self.support.is_box:
            return lengths <= self.clearance[samples]
        points = self.samples[samples] + moves
        return ((self.support.lower <= points) & (points <= self.support.upper)).all(axis=1)

    def best_moves(self, slopes: Floats, samples: Ints, prices: Floats, limits: Floats) -> Floats:
        """For each slope, the move of its sample that gains most at its price, within a finite limit on its length.

        A separable ground of order 1 takes the limit for each coordinate by itself.
        """
        if self.separable and self.order != 2:
            directions, rooms = self.sides
            rooms = np.minimum(rooms[samples], limits[:, None])
            return best_length(self.order, slopes @ directions.T, rooms, prices[:, None]) @ directions
        rates = self.metric.rates(slopes)
        lengths = best_length(self.order, rates, limits, prices)
        moves = self.metric.steepest(slopes) * lengths[:, None]
        if len(hard := np.flatnonzero((lengths > 0) & ~self.stays(samples, moves, lengths))):
            builder = Builder()
            chosen, paid = self.add_moves(builder, samples[hard], limits[hard])
            cost, prices = -total(dot_runs(slopes[hard] / rates[hard, None], chosen)), prices[hard] / rates[hard]
            squares = scale_rows(paid, np.sqrt(prices)) if self.order == 2 else None
            x = solved(builder, cost if self.order == 2 else add(cost, total(scale_rows(paid, prices))), squares)
            moves[hard] = at(chosen, x).reshape(len(hard), -1)
        return moves

    def rays(self, slopes: Floats) -> Floats:
        """For each slope, the steepest move of length 1 that the support allows without end; zeros if none gains."""
        support, count = self.support, len(slopes)
        if np.isfinite(self.farthest[0]):
            return np.zeros_like(slopes)
        if support.is_everything or (support.is_box and self.metric.diagonal):
            return self.metric.steepest(slopes * np.isinf(np.where(slopes > 0, support.upper, support.lower)))
        builder, rates = Builder(), self.metric.rates(slopes)
        z = builder.columns(count * len(self.metric.moving))
        builder.norms(z, as_constants(np.ones(count)), self.metric.norm)
        rays = repeated(self.metric.axes, count) @ z
        self._add_within(builder, support.recession, rays)
        x = solved(builder, -total(dot_runs(slopes / np.where(rates, rates, 1.0)[:, None], rays)))
        found = at(rays, x).reshape(count, -1)
        return found * (np.sum(found * slopes, axis=1) > 1e-7 * rates)[:, None]

    def distances(self, slope: Floats, needs: Floats, samples: Ints) -> Floats:
        """The shortest move in the support by which each sample gains its need, which it must be able to."""
        builder, rate = Builder(), self.metric.rates(slope[None, :])[0]
        moves, lengths = self.add_moves(builder, samples)
        builder.rows(add(as_constants(needs / rate), -dot_runs(np.tile(slope / rate, (len(samples), 1)), moves)))
        return at(lengths, solved(builder, total(lengths)))


def solved(builder: Builder, cost: Matrix, squares: Matrix | None = None) -> Floats:
    """The solution of a program that is known to have one."""
    if (x := solve(builder.build(cost, squares), Control()).x) is None:
        raise SolverError("The moves of the samples could not be found; rescale the samples and the support.")
    return x
