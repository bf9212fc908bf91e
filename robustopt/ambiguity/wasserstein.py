"""The distributions within a Wasserstein distance of weighted samples."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.family import Sampled, Worst
from robustopt.ambiguity.ground import Ground
from robustopt.ambiguity.lanes import Lanes
from robustopt.ambiguity.lipschitz import LipschitzBound, is_unconfined
from robustopt.ambiguity.loss import Highest, Loss, Maximum, disjoint, loss_values
from robustopt.ambiguity.refinement import evaluate
from robustopt.ambiguity.transport_bound import TransportBound
from robustopt.ambiguity.worst_moves import WorstMoves
from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Mask, Matrix, add, sum_rows
from robustopt.sets.factor import Factor, Terms
from robustopt.sets.intersection import Placed
from robustopt.sets.points import PointsFactor

MOST_PIECES, MOST_PIECE_VALUES = 4096, 50_000_000


class WassersteinBall(Sampled):
    """``radius`` is in the metric's own lengths, and that of ``resized`` in the user's."""

    def __init__(self, ground: Ground, weights: Floats, radius: float) -> None:
        self.ground, self.weights, self.samples, self.origin = ground, weights, ground.samples, ground.support.origin
        # Past the length of the longest move, a ball holds no more distributions.
        self.radius = min(radius, float(ground.farthest.max())) if radius else 0.0
        self.spread = np.maximum(ground.support.spread, self.radius * ground.metric.reach)

    @property
    def is_finite(self) -> bool:
        return not self.radius

    @property
    def natural_radius(self) -> float:
        return self.ground.metric.unit

    def resized(self, radius: float, weights: Floats | None = None) -> "WassersteinBall":
        radius /= self.ground.metric.unit
        if weights is None:
            return WassersteinBall(self.ground, self.weights, radius)
        return WassersteinBall(replace(self.ground, samples=self.samples[weights > 0]), weights[weights > 0], radius)

    def scale_parameters(self, units: Floats) -> "WassersteinBall":
        return WassersteinBall(self.ground.scale_parameters(units), self.weights, self.radius)

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.ground, self.radius)

    def reach(self) -> list[Placed]:
        ground, every = self.ground, np.arange(len(self.origin))
        if self.is_finite:
            return [(PointsFactor(self.origin + self.samples, discrete=True), every)]
        if ground.order == np.inf:
            return [(NeighbourhoodFactor(self.lanes), every)]
        if not len(fixed := np.setdiff1d(every, moving := ground.metric.moving)):
            return ground.support.placed
        placed = [(factor, moving[at]) for factor, at in ground.support.take(moving).placed]
        return [(PointsFactor((self.origin + self.samples)[:, fixed], discrete=True), fixed), *placed]

    def admits(self, point: Floats) -> bool:
        return bool(self.ground.support.contains(point[None, :])[0])

    def arranged(self, loss: Loss) -> Loss | None:
        if self.is_finite and all(term.size for term in loss):
            return loss
        most = max(min(MOST_PIECES, MOST_PIECE_VALUES // len(self.weights)), *(term.count for term in loss))
        apart = disjoint(loss, most)
        if apart is None or self.ground.separable or self.is_finite or is_unconfined(self.ground, apart):
            return apart
        return disjoint(apart, most, np.arange(len(self.origin)))

    def _bound(self, builder: Builder, loss: Loss, criterion: MeanCVaR) -> TransportBound | LipschitzBound:
        if not self.is_finite and (len(loss) == 1 or self.ground.separable):
            return TransportBound(builder, self.ground, self.weights, self.radius, loss, criterion)
        average = TransportBound(builder, Ground.at_rest(self.origin, self.samples), self.weights, 0.0, loss, criterion)
        return average if self.is_finite else LipschitzBound(average, self.ground, self.radius, loss, criterion)

    def _worst(self, loss: Loss, criterion: MeanCVaR, allowed: Callable[[float], float]) -> Worst:
        samples = self.reweighed(loss_values(loss, self.samples), criterion)
        if self.is_finite:
            return samples
        builder = Builder()
        bound = self._bound(builder, loss, criterion)
        if isinstance(bound, LipschitzBound):
            slack = allowed(samples.ceiling + bound.gain(np.ones(1)))
            return bound.distribution(samples, self.ground, self.radius, criterion, slack)
        return WorstMoves(bound, evaluate(builder, bound), loss, criterion).distribution(allowed)

    def probability(self, rows: Maximum) -> float:
        """The samples nearest to a violation are moved there, for as long as the radius lasts."""
        rows, ground = rows.on(np.arange(len(self.origin))), self.ground
        needs = -rows.values(self.samples)
        if self.is_finite:
            return float(self.weights @ (needs.min(axis=1) < 0))
        slopes = rows.certain[1] * (ground.metric.reach > 0)
        rates, most = ground.metric.rates(slopes), ground.support.highest(slopes) - self.samples @ slopes.T
        lengths = np.where(needs < 0, 0.0, np.where(most > needs, needs / np.where(rates, rates, 1.0), np.inf))
        known, steepest, every = (
            np.isinf(lengths) | (lengths == 0),
            ground.metric.steepest(slopes),
            np.arange(len(needs)),
        )
        while True:
            row = lengths.argmin(axis=1)
            shares = self._affordable(lengths[every, row])
            sample = np.flatnonzero((shares > 0) & ~known[every, row])
            pairs = sample, row[sample]
            known[pairs] = True
            sample = sample[~ground.stays(sample, steepest[row[sample]] * lengths[pairs][:, None], lengths[pairs])]
            if not len(sample):
                return float(self.weights @ shares)
            for j in np.unique(row[sample]):
                own = sample[row[sample] == j]
                lengths[own, j] = ground.distances(slopes[j], np.minimum(needs[own, j], most[own, j] * (1 - 1e-7)), own)

    def _affordable(self, lengths: Floats) -> Floats:
        """The share of each sample that can be moved its length, the nearest first."""
        if self.ground.order == np.inf:
            return (lengths < self.radius) * 1.0
        order = np.argsort(lengths)[: np.count_nonzero(np.isfinite(lengths))]
        costs, shares = (
            self.weights[order] * (lengths[order] / self.radius) ** self.ground.order,
            np.zeros(len(lengths)),
        )
        left = 1 - (np.cumsum(costs) - costs)
        shares[order] = np.where(left >= costs, 1.0, np.maximum(left, 0.0) / np.where(costs > 0, costs, 1.0))
        return shares


class NeighbourhoodFactor(Factor):
    """The points of the support within the radius of some sample, which a ball of order ∞ reaches."""

    def __init__(self, lanes: Lanes, anchor_sample: Floats | None = None) -> None:
        ground = lanes.ground
        if anchor_sample is None:
            anchor_sample = ground.samples[np.abs(ground.samples).sum(axis=1).argmin()]
        self._lanes, self._shift = lanes, anchor_sample
        self.anchor, reach = ground.support.origin + self._shift, lanes.radius * ground.metric.reach
        lower = np.maximum(ground.samples.min(axis=0) - reach, ground.support.lower)
        upper = np.minimum(ground.samples.max(axis=0) + reach, ground.support.upper)
        self._widths = np.maximum(upper - self._shift, self._shift - lower)

    @property
    def widths(self) -> Floats:
        return self._widths

    @property
    def polyhedral(self) -> bool:
        return False

    @property
    def region(self) -> ConicProgram:
        raise TypeError("A union of balls is not convex; it is known by `maximize` and `add_support`.")

    def scale_parameters(self, units: Floats) -> "NeighbourhoodFactor":
        ground = self._lanes.ground.scale_parameters(units)
        return NeighbourhoodFactor(Lanes(ground, self._lanes.radius), self._shift / units)

    def maximize(self, directions: Matrix) -> Matrix:
        step = max(1, MOST_PIECE_VALUES // 10 // len(self._lanes.rooms))
        blocks = [directions[start : start + step].toarray() for start in range(0, directions.shape[0], step)]
        return Matrix(np.vstack([self._lanes.highest(block) for block in blocks]) - self._shift)

    def contains(self, deviations: Floats) -> Mask:
        ground, points = self._lanes.ground, deviations + self._shift
        nearest = np.array([ground.metric.lengths(point - ground.samples).min() for point in points])
        return ground.support.contains(self.anchor + deviations) & (nearest <= self._lanes.radius * (1 + 1e-9))

    def add_support(self, builder: Builder, terms: Terms) -> Matrix:
        size, samples = self.dimension, len(self._lanes.rooms)
        slopes = sum_rows(terms.slopes, terms.term * size + terms.coordinate, terms.count * size)
        highest = Highest(builder, self._lanes.add_every_value(builder, slopes), np.arange(terms.count).repeat(samples))
        return add(highest.value, sum_rows(terms.slopes, terms.term, terms.count, -self._shift[terms.coordinate]))

    def support_size(self, entries: int, terms: int) -> int:
        return terms * len(self._lanes.rooms) + 2 * entries
