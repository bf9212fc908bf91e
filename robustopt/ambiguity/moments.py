"""The distributions with a given mean, and at most a given covariance or given variances.

Both reduce to coordinates z with mean 0 and variance at most 1, each on an interval, and any dependence. The dual
then has a tilt η and a price λ for each: the worst case is the least Σλ + max over pieces of sup piece − η·z − λ·z².
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.family import Ambiguity, Bound, Worst
from robustopt.ambiguity.ground import dot_runs, solved
from robustopt.ambiguity.loss import Highest, Loss, Maximum, add_threshold, couple, disjoint, under
from robustopt.ambiguity.metric import Metric
from robustopt.ambiguity.refinement import evaluate
from robustopt.ambiguity.support import Support
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import (
    Floats,
    Matrix,
    add,
    as_constants,
    at,
    empty,
    scale_rows,
    stack,
    sum_rows,
    total,
    weighted,
)
from robustopt.errors import ModelError
from robustopt.sets.intersection import Placed, intersect, polyhedron
from robustopt.solvers.control import Solution

_MOST_PIECES = 1024


class MomentSet(Ambiguity):
    """The covariance is at most ``axes`` @ ``axes``ᵀ or, if ``marginal``, only the variances are. The support is a
    box, and everything unless ``marginal``."""

    def __init__(self, support: Support, axes: Matrix, *, marginal: bool) -> None:
        self.origin, self.support, self.axes, self.marginal = support.origin, support, axes, marginal
        self.spread: Floats = np.sqrt(axes.multiply(axes).sum(axis=1)) * (support.lower < 0) * (support.upper > 0)

    def reach(self) -> list[Placed]:
        lower, upper = (self.origin + np.where(self.spread > 0, end, 0.0) for end in self.support.enclosure)
        equations = None
        if not self.marginal and self.axes.shape[1] < np.count_nonzero(self.spread):
            flat = np.linalg.svd(self.axes.toarray())[0][:, self.axes.shape[1] :].T
            equations = Matrix(np.column_stack([-flat @ self.origin, flat]))
        box = polyhedron(lower, upper, equations, equality=True)
        return Support([box], self.origin, self.spread).placed if self.spread.any() else intersect([box], len(lower))

    def scale_parameters(self, units: Floats) -> "MomentSet":
        return MomentSet(self.support.scale_parameters(units), scale_rows(self.axes, 1 / units), marginal=self.marginal)

    def admits(self, point: Floats) -> bool:
        return bool(self.support.contains(point[None, :])[0])

    def arranged(self, loss: Loss) -> Loss | None:
        most = max(_MOST_PIECES, *(term.count for term in loss))
        if self.marginal:
            return disjoint(loss, most)
        used = np.unique(np.concatenate([term.coordinates for term in loss]))
        return disjoint(loss, most, used if len(used) else None)

    def _bound(self, builder: Builder, loss: Loss, criterion: MeanCVaR) -> "_MomentBound":
        return _MomentBound(builder, self, loss, criterion)

    def _worst(self, loss: Loss, criterion: MeanCVaR, allowed: Callable[[float], float]) -> Worst:
        builder = Builder()
        bound = self._bound(builder, loss, criterion)
        return bound.distribution(evaluate(builder, bound))

    def deviations(self, rows: Maximum) -> Floats:
        """The greatest standard deviation of each piece that holds no columns."""
        slopes = rows.certain[1]
        if self.marginal:
            return np.abs(slopes) @ self.spread[rows.coordinates]
        return np.linalg.norm(slopes @ self.axes[rows.coordinates], axis=1)

    def probability(self, rows: Maximum) -> float:
        """Cantelli's inequality for each piece that the support lets pass 0, added up."""
        (means, slopes), variances = rows.certain, self.deviations(rows) ** 2
        passes = means + self.support.take(rows.coordinates).highest(slopes * (self.spread[rows.coordinates] > 0)) > 0
        chances = np.where(means > 0, 1.0, variances / np.where(variances, variances + means**2, 1.0))
        return min(1.0, float(chances @ passes))


class _MomentBound(Bound):
    """Exact from the start. ``sums`` are as ``under`` gives them, with their slopes on z."""

    def __init__(self, builder: Builder, moments: MomentSet, loss: Loss, criterion: MeanCVaR) -> None:
        self._moments, self._threshold = moments, add_threshold(builder, criterion)
        sums = under(loss, criterion, self._threshold)
        self._whole = sums[0][0]
        if moments.marginal or self._whole.size == 1:
            spread = moments.spread
            self._sums = [
                [replace(t, slopes=scale_rows(t.slopes, np.tile(spread[t.coordinates], t.count))) for t in terms]
                for terms in sums
            ]
            self._ends = np.array([moments.support.lower, moments.support.upper]) / np.where(spread, spread, 1.0)
            return
        if self._whole.count > 2:
            raise ModelError(
                f"Under a whole covariance matrix this loss has {self._whole.count} pieces, CVaR counted, whose worst "
                "case is a semidefinite program. Give MeanCovariance a vector of variances, which leaves the "
                "correlations open, or use two pieces or one parameter."
            )
        # Only the difference of two pieces matters, and only by its standard deviation.
        slopes = self._whole.slopes
        self._difference = add(slopes[-self._whole.size :], -slopes[: self._whole.size])
        metric = Metric(moments.axes[self._whole.coordinates], np.arange(moments.axes.shape[1]), 2.0)
        rates = stack([empty(1, 1), metric.add_rates(builder, self._difference)])[: self._whole.count]
        self._sums = [[Maximum(np.zeros(1, dtype=np.intp), self._whole.base, rates)]]
        self._ends = np.array([[-np.inf], [np.inf]])

    def add_to(self, builder: Builder) -> Matrix:
        if len(self._sums) == 1 and all(term.count == 1 for term in self._sums[0]):
            self._value, self._highest = add(*(term.base for term in self._sums[0])), None
            return self._value
        count = self._ends.shape[1]
        tilts, prices = builder.columns(count, role="tilt"), builder.columns(count, 0.0, role="variance_price")

        def highest(term: Maximum) -> Highest:
            at = np.tile(term.coordinates, term.count)
            ends = np.abs(self._ends[:, at])
            down, up = (
                builder.columns(len(at), 0.0, np.where(np.isinf(end), 0, np.inf), role="blocked") for end in ends
            )
            gains, ends = builder.columns(len(at), 0.0, role="gain"), np.where(np.isinf(ends), 0.0, ends)
            builder.squares_below(add(term.slopes, -tilts[at], down, -up) / 2, gains, prices[at], role="gain_bound")
            gains = add(gains, scale_rows(down, ends[0]), scale_rows(up, ends[1]))
            values = add(term.base, dot_runs(np.ones((term.count, term.size)), gains))
            return Highest(builder, values, np.zeros(term.count, dtype=np.intp))

        self._terms = [[highest(term) for term in terms] for terms in self._sums]
        self._highest = Highest.among(builder, [add(*(term.value for term in terms)) for terms in self._terms])
        self._value = add(self._highest.value, total(prices))
        return self._value

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        return float(at(self._value, x)[0]), False

    def distribution(self, solution: Solution) -> Worst:
        """The duals give each piece its probability. The best places for those parts are a small concave problem."""
        assert solution.x is not None
        moments, size = self._moments, len(self._moments.origin)
        if self._highest is None:
            return Worst(solution.objective, np.zeros((1, size)), np.ones(1))
        weights, slopes = [], []
        for mass, terms, highest in zip(
            self._highest.shares(solution, np.ones(1), self._threshold), self._sums, self._terms, strict=True
        ):
            if not mass:
                continue
            splits = [own.shares(solution, np.array([mass]), self._threshold) for own in highest]
            shares, chosen = couple(
                [(np.zeros(np.count_nonzero(split), dtype=np.intp), split[split > 0]) for split in splits]
            )
            weights.append(mass * shares)
            slopes.append(np.zeros((len(shares), self._ends.shape[1])))
            for term, split, own in zip(terms, splits, chosen, strict=True):
                slopes[-1][:, term.coordinates] = term.numbers(solution.x)[1][split > 0][own]
        probabilities = np.concatenate(weights)
        z = _best_places(np.vstack(slopes), probabilities, self._ends)
        if moments.marginal:
            return Worst(solution.objective, z * moments.spread, probabilities)
        coordinates = self._whole.coordinates
        direction = np.ones(1) if self._whole.size == 1 else at(self._difference, solution.x)
        gains = direction @ moments.axes[coordinates]
        axis = moments.axes @ gains / (np.linalg.norm(gains) or 1.0)
        return Worst(solution.objective, np.outer(z[:, coordinates[0] * (self._whole.size == 1)], axis), probabilities)


def _best_places(slopes: Floats, weights: Floats, ends: Floats) -> Floats:
    """Atoms × coordinates z between their ends, with mean 0 and variance at most 1, that maximise E[slopes·z]."""
    builder, roots, (count, size) = Builder(), np.sqrt(weights), slopes.shape
    scaled = builder.columns(count * size, *(np.outer(end, roots).ravel() for end in ends))
    builder.rows(sum_rows(scaled, np.arange(size).repeat(count), size, np.tile(roots, size)), equality=True)
    builder.norms(scaled, as_constants(np.ones(size)), 2)
    x = solved(builder, -weighted(scaled, (slopes.T * roots).ravel() / (np.abs(slopes).max() or 1.0)))
    z = at(scaled, x).reshape(size, count).T / roots[:, None]
    return np.clip(z * np.ptp(slopes, axis=0).astype(bool), *ends)
