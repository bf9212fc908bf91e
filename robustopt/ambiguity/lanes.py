"""Gains from below, by moves along a few directions that all samples share, so that they share multipliers too.

A sample may go along each lane as far as its room there. If the ground is separable, the lanes are the axes and lose
nothing. Otherwise they follow the steepest direction as far as the sample's clearance, which loses nothing until the
support binds. A program that holds them is thus a relaxation, and its solution is optimal if the true gains fit it.
"""

from functools import cached_property

import numpy as np

from robustopt.ambiguity.ground import Ground, best_gain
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
    repeated,
    runs,
    scale_rows,
    stack,
    sum_rows,
    with_data,
)


class Lanes:
    """A sample's gain is at least ``loads`` @ tolls, with one toll for each slope and lane.

    Prices are per unit of length at order 1, and per squared ``radius`` at order 2.
    """

    def __init__(self, ground: Ground, radius: float) -> None:
        self.ground, self.radius, order = ground, radius, ground.order
        self._unit = radius if order == 2 else 1.0
        self._directions = None
        if not (radius and len(ground.metric.moving)):
            rooms: Floats = np.zeros((len(ground.samples), 0))
        elif ground.separable and order != 2 and not ground.support.is_everything:
            self._directions, rooms = ground.sides
        else:
            rooms = _levelled(ground.clearance) if order == 2 else ground.clearance[:, None]
        self.rooms: Floats = np.minimum(rooms, radius) if order == np.inf else rooms
        self._longest = self.rooms.max(axis=0) / self._unit
        self._endless = np.isinf(self._longest) & (order == 1)
        self.loads: Floats = (self.rooms > 0) * 1.0 if order == 2 else np.where(self._endless, 0.0, self.rooms)

    @cached_property
    def exact(self) -> Mask:
        """The samples whose gains the lanes give in full."""
        if self._directions is not None or not self.rooms.shape[1]:
            return np.ones(len(self.rooms), dtype=bool)
        return self.ground.clearance >= (self.radius if self.ground.order == np.inf else np.inf)

    def rates(self, slopes: Floats) -> Floats:
        """Slopes × lanes."""
        if self._directions is not None:
            return slopes @ self._directions.T
        return np.repeat(self.ground.metric.rates(slopes)[:, None], self.rooms.shape[1], axis=1)

    def moves(self, slope: Floats, lengths: Floats) -> Floats:
        """The moves for one slope, given samples × lanes."""
        if self._directions is not None:
            return lengths @ self._directions
        return lengths.sum(axis=1, keepdims=True) * self.ground.metric.steepest(slope[None, :])

    def least_prices(self, slopes: Floats) -> Floats:
        """For each slope, the price below which a lane without end gains without end."""
        return self.rates(slopes)[:, self._endless].max(axis=1, initial=0.0)

    def gains(self, slopes: Floats, price: float) -> Floats:
        """Samples × slopes, leaving out the lanes without end."""
        rooms = np.minimum(self._longest, 1e30) if self.ground.order == 2 else np.ones(len(self._longest))
        return self.loads @ best_gain(self.ground.order, self.rates(slopes) * self._unit, rooms, price).T

    def ceilings(self, slopes: Floats, price: float) -> Floats:
        """Samples × slopes: gains from above. No move gains more than the support's highest point, nor any faster
        than the rate."""
        ground, rates = self.ground, self.ground.metric.rates(slopes)
        gaps = np.maximum(0.0, ground.support.highest(slopes) - ground.samples @ slopes.T)
        rooms = np.minimum(gaps / np.where(rates, rates, 1.0), self.radius if ground.order == np.inf else 1e30)
        return best_gain(ground.order, rates * self._unit, rooms / self._unit, price)

    def _add_tolls(self, builder: Builder, slopes: Matrix, price: Matrix) -> Matrix:
        """Slopes × lanes, stacked."""
        count, lanes = slopes.shape[0] // self.ground.dimension, self.rooms.shape[1]
        if not lanes:
            return empty(0, 1)
        if self._directions is None:
            rates = self.ground.metric.add_rates(builder, slopes)[np.repeat(np.arange(count), lanes)]
        else:
            rates = repeated(self._directions, count) @ slopes
        if self._directions is None and self.ground.order == np.inf:
            return rates
        idle = (np.diff(rates.indptr) == 0) | (builder.signs(rates) < 0)
        endless = np.tile(self._endless, count)
        paid, capped = np.flatnonzero(~idle & ~endless), np.flatnonzero(~idle & endless)
        tolls = builder.columns(len(paid), 0.0, role="toll")
        if self.ground.order == 2:
            longest = np.tile(self._longest, count)[paid]
            blocked = builder.columns(len(paid), 0.0, np.where(np.isinf(longest), 0.0, np.inf), role="blocked_rate")
            roots = add(rates[paid] * self._unit, -blocked) / 2
            builder.squares_below(roots, tolls, price[0 * paid], role="toll_bound")
            tolls = add(tolls, scale_rows(blocked, np.where(np.isinf(longest), 0.0, longest)))
        else:
            used = np.concatenate([paid, capped])
            builder.rows(add(rates[used], -price[0 * used], -stack([tolls, empty(len(capped), 1)])), role="toll_bound")
        return sum_rows(tolls, paid, count * lanes)

    def add_values(
        self, builder: Builder, slopes: Matrix, price: Matrix, features: Floats, pairs: tuple[Ints, Ints], own: Ints
    ) -> Matrix:
        """For each pair of a line of ``features`` and one of the stacked slopes: slope·δ plus the gain.

        A line is a sample and its loads, or the mean of several. Where ``own`` names a sample and not −1, the gain is
        that sample's true one.
        """
        (line, piece), size, lanes = pairs, self.ground.dimension, self.rooms.shape[1]
        used, piece = np.unique(piece, return_inverse=True)
        slopes = slopes[runs(used, size)]
        parts = stack([slopes, self._add_tolls(builder, slopes, price)])
        kept = np.flatnonzero(np.diff(parts.indptr))
        is_toll, beyond = kept >= len(used) * size, kept - len(used) * size
        owner = np.where(is_toll, beyond // max(1, lanes), kept // size)
        feature = np.where(is_toll, size + beyond % max(1, lanes), kept % size)
        mix = from_entries(owner, np.arange(len(kept)), 1.0, (len(used), len(kept)))[piece]
        pair = entry_rows(mix)
        shared = ~(is_toll[mix.indices] & (own >= 0)[pair])
        values = with_data(mix, features[line[pair], feature[mix.indices]] * shared) @ parts[kept]
        if not len(alone := np.flatnonzero(own >= 0)):
            return values
        slopes = slopes[runs(piece[alone], size)]
        gains = self.ground.add_gains(builder, slopes, own[alone], price[0 * alone], self.radius)
        return add(values, sum_rows(gains, alone, len(own)))

    def add_at_samples(self, builder: Builder, slopes: Matrix, sample: Ints, piece: Ints) -> Matrix:
        """At order ∞: for each pair of a sample and a slope, the highest slope·δ around the sample. It is exact."""
        features, own = np.hstack([self.ground.samples, self.loads]), np.where(self.exact[sample], -1, sample)
        return self.add_values(builder, slopes, empty(1, 1), features, (sample, piece), own)

    def add_every_value(self, builder: Builder, slopes: Matrix) -> Matrix:
        """``add_at_samples`` for every sample, and each slope in turn."""
        count = len(self.rooms)
        piece, sample = np.divmod(np.arange(slopes.shape[0] // self.ground.dimension * count), count)
        return self.add_at_samples(builder, slopes, sample, piece)

    def highest(self, slopes: Floats) -> Floats:
        """At order ∞: for each slope, the highest point around any sample."""
        ground = self.ground
        plain = ground.samples @ slopes.T
        floors = plain + self.gains(slopes, 0.0)
        tried = np.arange(len(plain))[:, None] == floors.argmax(axis=0)
        if not self.exact.all():
            tried |= ~self.exact[:, None] & (plain + self.ceilings(slopes, 0.0) > floors.max(axis=0))
        piece, sample = np.nonzero(tried.T)
        points = ground.samples[sample] + self.best_moves(slopes[piece], sample)
        order = np.lexsort((np.sum(points * slopes[piece], axis=1), piece))
        return points[order[np.diff(piece, append=-1) != 0]]

    def best_moves(self, slopes: Floats, samples: Ints) -> Floats:
        """At order ∞."""
        return self.ground.best_moves(slopes, samples, np.zeros(len(samples)), np.full(len(samples), self.radius))


def _levelled(clearance: Floats) -> Floats:
    """A lane for each of a few clearances, most of them low. Each sample takes the longest that it has room for."""
    ranks = np.geomspace(1, len(clearance), 1 + 2 * len(clearance).bit_length()).astype(int) - 1
    levels = np.unique(np.sort(clearance)[ranks])
    return np.where(np.arange(len(levels)) == np.searchsorted(levels, clearance, "right")[:, None] - 1, levels, 0.0)
