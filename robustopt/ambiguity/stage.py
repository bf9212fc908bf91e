"""One maximum of affine pieces over all samples, as a small relaxation that grows where it is wrong.

Three things are left out until a solution shows a need for them. Samples on which one piece is highest are replaced
by their mean, which is a relaxation by Jensen's inequality. A piece has no row for a group where it was never
highest. And a sample has multipliers of its own for the support only if the shared lanes understate its gain.
"""

from functools import cached_property

import numpy as np

from robustopt.ambiguity.ground import best_gain
from robustopt.ambiguity.lanes import Lanes
from robustopt.ambiguity.loss import Highest, Maximum
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Mask, Matrix, add, at, from_entries, group_sums, picker
from robustopt.solvers.control import Solution

_MOST_UNGROUPED = 400
_FEW_PIECES = 8
_FIRST_OWN = 32


class Stage:
    """Each sample's height is the highest of piece + gain. Without ``grouped``, every sample stands alone."""

    def __init__(self, lanes: Lanes, weights: Floats, pieces: Maximum, *, grouped: bool) -> None:
        self.lanes, self.pieces, self._weights = lanes, pieces, weights
        count = len(weights)
        alone = not grouped or (count <= _MOST_UNGROUPED and pieces.count > 1)
        self.group: Ints = np.arange(count) if alone else np.zeros(count, dtype=np.intp)
        self.held: Mask = np.zeros((self.group[-1] + 1, pieces.count), dtype=bool)
        """Groups × pieces: which have a row."""
        self.held[:, slice(None) if pieces.count <= _FEW_PIECES else [0, -1]] = True
        self.own: Mask = np.zeros((count, pieces.count), dtype=bool)
        """Samples × pieces: which have their true gain. Each is alone in its group."""
        self._random = np.random.default_rng(0)

    @cached_property
    def _features(self) -> Floats:
        return np.hstack([self.lanes.ground.samples, self.lanes.loads])

    @property
    def masses(self) -> Floats:
        return group_sums(self.group, self._weights, len(self.held))

    @property
    def complete(self) -> bool:
        apart = self.pieces.count == 1 or len(self.held) == len(self.group)
        return bool(apart and self.held.all() and self.own[~self.lanes.exact].all())

    def add_to(self, builder: Builder, price: Matrix) -> Matrix:
        """For each group, an expression whose least value is at most the mean height of its samples."""
        groups = len(self.held)
        means = picker(self.group, groups, self._weights / self.masses[self.group]).T @ self._features
        self._pairs = group, piece = np.nonzero(self.held)
        member = np.zeros(groups, dtype=np.intp)
        member[self.group] = np.arange(len(self.group))
        self._owners = np.where(self.own[member[group], piece], member[group], -1)
        values = self.lanes.add_values(builder, self.pieces.slopes, price, means, (group, piece), self._owners)
        self._highest = Highest(builder, add(self.pieces.base[piece], values), group)
        return self._highest.value

    def read(self, x: Floats, price: float) -> float:
        """Take in a solution. Returns the price, raised if need be so that rounding makes no gain endless."""
        self._x, (base, self.slopes) = x, self.pieces.numbers(x)
        self._plain = base + self.lanes.ground.samples @ self.slopes.T
        least = self.lanes.least_prices(self.slopes)
        self._too_steep = np.where(self.held.any(axis=0), 0.0, np.maximum(0.0, least - price * (1 + 1e-9)))
        if self.lanes.ground.order == 1 and not self.lanes.exact.all():
            rates = self.lanes.ground.metric.rates(self.slopes)
            least = rates[rates <= price * (1 + 1e-7) + 1e-10]
        return float(least.max(initial=price))

    def heights(self, price: float) -> Floats:
        """Each sample's height from above, at the solution last read."""
        lanes = self.lanes
        self._low = self._high = self._plain + lanes.gains(self.slopes, price)
        if not lanes.exact.all():
            self._high = np.where(lanes.exact[:, None], self._low, self._plain + lanes.ceilings(self.slopes, price))
        own = np.flatnonzero(self._owners >= 0)
        where = self._owners[own], self._pairs[1][own]
        self._low[where] = self._high[where] = np.minimum(at(self._highest.rows[own], self._x), self._high[where])
        return self._high.max(axis=1)

    def heights_without_support(self, price: float) -> Floats:
        order, radius = self.lanes.ground.order, self.lanes.radius
        rates = self.lanes.ground.metric.rates(self.slopes) * (1.0 if order == 1 else radius)
        return (self._plain + best_gain(order, rates, np.array(1.0 if order == np.inf else 1e30), price)).max(axis=1)

    def regroup(self, tolerance: float) -> bool:
        """Split each group whose height is understated by its samples' highest pieces, and hold those."""
        best, heights = self._low.argmax(axis=1), self._low.max(axis=1)
        excess = np.bincount(self.group, self._weights * heights) - self.masses * at(self._highest.value, self._x)
        steep = np.argsort(-self._too_steep)[: min(_FEW_PIECES, np.count_nonzero(self._too_steep))]
        before = self.held.sum()
        self.held[0, steep] = True
        if np.maximum(excess, 0.0).sum() > tolerance:
            wrong = (excess > tolerance / len(excess))[self.group]
            self._split(best * wrong)
            self.held[self.group[wrong], best[wrong]] = True
        return bool(self.held.sum() > before)

    def add_own_gains(self, tolerance: float) -> bool:
        """Give their true gains to the pairs whose ceilings are most above their sample's height."""
        alone = (np.bincount(self.group) == 1)[self.group]
        heights = np.maximum(
            self._low.max(axis=1), np.where(alone, at(self._highest.value, self._x)[self.group], -np.inf)
        )
        sample, piece = np.nonzero(self._high > heights[:, None] + tolerance)
        order = np.lexsort((-self._high[sample, piece], heights[sample] - self._low[sample, piece]))
        chosen = order[: max(_FIRST_OWN, 3 * self.own.sum())]
        self._make_own(sample[chosen], piece[chosen])
        return len(chosen) > 0

    def widen(self) -> bool:
        """Hold about twice the pieces; or make more groups; or, last, give every pair its true gain."""
        if not self.held.all():
            self.held |= self._random.random(self.held.shape) < 2 * self.held.mean()
        elif len(self.held) < len(self.group) and self.pieces.count > 1:
            self._split(self._random.integers(8, size=len(self.group)))
        elif (missing := ~self.own & ~self.lanes.exact[:, None]).any():
            self._make_own(*np.nonzero(missing))
        else:
            return False
        return True

    def _make_own(self, samples: Ints, pieces: Ints) -> None:
        self.own[samples, pieces] = True
        self._split(self.own.any(axis=1) * (1 + np.arange(len(self.group))))
        self.held[self.group[samples], pieces] = True

    def _split(self, keys: Ints) -> None:
        _, first, group = np.unique(self.group * (keys.max() + 1) + keys, return_index=True, return_inverse=True)
        self.group, self.held = group, self.held[self.group[first]]

    def shares(self, solution: Solution, masses: Floats, threshold: Matrix, trace: float) -> Matrix:
        """Samples × pieces: the part of each sample's mass that lies on each piece."""
        shares = self._highest.shares(solution, group_sums(self.group, masses, len(self.held)), threshold, trace)
        return from_entries(self._pairs[0], self._pairs[1], shares, (len(self.held), self.pieces.count))[self.group]
