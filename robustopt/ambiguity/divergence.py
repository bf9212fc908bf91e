"""Balls of probabilities on the samples themselves: Kullback-Leibler, chi-square and total variation."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from robustopt.ambiguity.criteria import Expectation, MeanCVaR
from robustopt.ambiguity.family import Bound, Sampled, Worst
from robustopt.ambiguity.loss import Loss, Maximum, loss_values
from robustopt.ambiguity.reweighing import ReweighingBound
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, scale_rows, total, weighted
from robustopt.sets.intersection import Placed
from robustopt.sets.points import PointsFactor


class DivergenceBall(Sampled):
    """The probabilities p on the samples whose divergence from the weights w is at most ``radius``."""

    def __init__(self, origin: Floats, samples: Floats, weights: Floats, radius: float) -> None:
        self.origin, self.samples, self.weights = origin, samples, weights
        self.spread = np.abs(samples).max(axis=0)
        # Past the divergence of the least likely sample alone, a ball holds no more distributions.
        self.radius = min(radius, self._divergence(np.arange(len(weights)) == weights.argmin()))

    is_finite = True
    natural_radius = 1.0

    @abstractmethod
    def _divergence(self, p: Floats) -> float: ...

    @abstractmethod
    def _best(self, values: Floats) -> Floats:
        """The probabilities with the highest mean of ``values``, which are not all equal, for a radius above 0."""

    @abstractmethod
    def _add_dual(self, builder: Builder, values: Matrix) -> Matrix: ...

    def resized(self, radius: float, weights: Floats | None = None) -> "DivergenceBall":
        weights = self.weights if weights is None else weights
        return type(self)(self.origin, self.samples[weights > 0], weights[weights > 0], radius)

    def scale_parameters(self, units: Floats) -> "DivergenceBall":
        return type(self)(self.origin / units, self.samples / units, self.weights, self.radius)

    def reach(self) -> list[Placed]:
        return [(PointsFactor(self.origin + self.samples, discrete=True), np.arange(len(self.origin)))]

    def arranged(self, loss: Loss) -> Loss:
        return loss

    def _bound(self, builder: Builder, loss: Loss, criterion: MeanCVaR) -> Bound:
        return ReweighingBound(builder, self, loss, criterion)

    def add_worst_mean(self, builder: Builder, values: Matrix) -> Matrix:
        return self._add_dual(builder, values) if self.radius else super().add_worst_mean(builder, values)

    def worst_probabilities(self, values: Floats) -> Floats:
        return self._best(values) if self.radius and np.ptp(values) else self.weights

    def _worst(self, loss: Loss, criterion: MeanCVaR, allowed: Callable[[float], float]) -> Worst:
        return self.reweighed(loss_values(loss, self.samples), criterion)

    def reweighed(self, costs: Floats, criterion: MeanCVaR) -> Worst:
        """Under CVaR, bisection finds the threshold at which the worst probabilities give the tail its share."""
        low, high = costs.min() - np.ptp(costs), costs.max()
        for _ in range(55 if len(criterion.branches) > 1 else 0):
            middle = (low + high) / 2
            heavy = self.worst_probabilities(criterion.bent(costs, middle)) @ (costs > middle) > 1 - criterion.level
            low, high = (middle, high) if heavy else (low, middle)
        heights = criterion.bent(costs, low)
        weights = self.worst_probabilities(heights)
        return Worst(
            float(weights @ heights), self.samples, weights, np.arange(len(costs)), threshold=low, heights=heights
        )

    def probability(self, rows: Maximum) -> float:
        return self.reweighed((rows.values(self.samples).max(axis=1) > 0) * 1.0, Expectation()).ceiling

    def reduced_risk(self, risk: float) -> float:
        """The largest weight of samples whose worst probability is at most ``risk`` (Jiang and Guan, 2016)."""
        low, high = 0.0, risk
        for _ in range(60):
            share = (low + high) / 2
            pair = type(self)(self.origin, self.samples, np.array([share, 1 - share]), 0.0)
            low, high = (share, high) if pair._divergence(np.array([risk, 1 - risk])) >= self.radius else (low, share)
        return low


class _TiltedBall(DivergenceBall):
    """The worst probabilities are the weights times a rising function of the values, as steep as the radius allows."""

    @abstractmethod
    def _tilt(self, below_top: Floats) -> Floats: ...

    def _best(self, values: Floats) -> Floats:
        from scipy.optimize import brentq  # slow to load

        gaps = (values - values.max()) / np.ptp(values)

        @cache
        def tilted(log_steepness: float) -> tuple[Floats, float]:
            p = self.weights * self._tilt(gaps * math.exp(log_steepness))
            p /= p.sum()
            return p, math.log(max(self._divergence(p) / self.radius, 1e-300))

        # Near the weights, a divergence is about the variance of the tilt, so its logarithm is nearly linear.
        variance = self.weights @ (gaps - self.weights @ gaps) ** 2
        low = high = float(np.clip(np.log(self.radius / max(variance, 1e-300)) / 2, -40, 40))
        step = 1.0
        while tilted(low)[1] > 0 and low > -40:
            low, high, step = max(low - step, -40), low, 2 * step
        while tilted(high)[1] < 0 and high < 40:
            low, high, step = high, min(high + step, 40), 2 * step
        if tilted(low)[1] > 0:
            return self.weights
        if tilted(high)[1] <= 0:
            return tilted(high)[0]
        return tilted(brentq(lambda at: tilted(at)[1], low, high, xtol=1e-13, maxiter=500))[0]


class KullbackLeiblerBall(_TiltedBall):
    def _divergence(self, p: Floats) -> float:
        return float(p @ np.log(np.maximum(p / self.weights, 1e-300)))

    def _tilt(self, below_top: Floats) -> Floats:
        return np.exp(below_top)

    def _add_dual(self, builder: Builder, values: Matrix) -> Matrix:
        """η + λ·radius, with Σ w λ exp((value − η)/λ) ≤ λ."""
        each = np.zeros(len(self.weights), dtype=np.intp)
        level, price = builder.columns(1, role="level"), builder.columns(1, 0.0, role="divergence_price")
        tilts = builder.columns(len(each), 0.0, role="tilt")
        builder.exponentials(
            add(values, -level[each], scale_rows(price[each], np.log(self.weights))), price[each], tilts
        )
        builder.rows(add(total(tilts), -price), role="tilt_total")
        return add(level, self.radius * price)


class ChiSquareBall(_TiltedBall):
    def _divergence(self, p: Floats) -> float:
        return float(np.sum((p - self.weights) ** 2 / self.weights))

    def _tilt(self, below_top: Floats) -> Floats:
        return np.maximum(0.0, 1 + below_top)

    def _add_dual(self, builder: Builder, values: Matrix) -> Matrix:
        """The mean plus √radius standard deviations, of the values with the lowest raised at will."""
        each = np.zeros(len(self.weights), dtype=np.intp)
        raised = add(values, builder.columns(len(each), 0.0, role="raise"))
        level, spread = builder.columns(1, role="level"), builder.columns(1, 0.0, role="spread")
        builder.norms(scale_rows(add(raised, -level[each]), np.sqrt(self.weights)), spread, 2, role="spread_bound")
        return add(weighted(raised, self.weights), math.sqrt(self.radius) * spread)


class TotalVariationBall(DivergenceBall):
    def _divergence(self, p: Floats) -> float:
        return float(np.abs(p - self.weights).sum() / 2)

    def _best(self, values: Floats) -> Floats:
        order, p = np.argsort(values), self.weights.copy()
        p[order] = np.clip(np.cumsum(p[order]) - self.radius, 0.0, p[order])
        p[order[-1]] += 1 - p.sum()
        return p

    def reweighed(self, costs: Floats, criterion: MeanCVaR) -> Worst:
        """The same probabilities are worst for every criterion."""
        return replace(super().reweighed(costs, criterion), weights=self.worst_probabilities(costs))

    def _add_dual(self, builder: Builder, values: Matrix) -> Matrix:
        """The probability ``radius`` goes from below a level to the top."""
        each = np.zeros(len(self.weights), dtype=np.intp)
        level, rise = builder.columns(1, role="level"), builder.columns(1, 0.0, role="rise")
        above = builder.columns(len(each), 0.0, role="above_level")
        builder.rows(add(values, -level[each], -above), role="above_level_bound")
        builder.rows(add(above, -rise[each]), role="rise_bound")
        return add(level, weighted(above, self.weights), self.radius * rise)
