"""Averaged stochastic gradients for μ + mean E(t, ρ²/2μ), in memory that does not grow with the rows.

Steps are taken for centred and whitened features, whose moments are kept as rows arrive. μ is kept as a multiple of the
typical ρ, so that it follows the coefficients to 0 and back.
"""

import math

import numpy as np
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

from robustopt.conic.sparse import Floats
from robustopt.estimators.envelopes import Envelope
from robustopt.estimators.formulation import Fit
from robustopt.estimators.row_costs import StateFormulation

_DECAY, _FORGETTING, _MOST_WHITENED = 0.55, 3, 300


class _Moments:
    """Of the rows so far. Past some hundreds of features only their variances are kept."""

    def __init__(self, size: int) -> None:
        self._features, self._targets = StandardScaler(with_mean=False), StandardScaler()
        self._scatter = np.zeros((size, size)) if size <= _MOST_WHITENED else None
        self.means, self.freedom, self.weight, self.rows = np.zeros(size), np.zeros(size), 0.0, 0

    def learn(self, problem: StateFormulation, weights: Floats) -> None:
        sample, centre, added = problem.sample, float(problem.sample.has_intercept), weights.sum()
        if self._scatter is not None:
            rows, shift = sample.compressed[:, :-1], sample.means - self.means
            self._scatter += added * (rows.T @ rows + np.outer(shift, shift) * self.weight / (self.weight + added))
        self.weight, self.rows = self.weight + added, self.rows + int(np.count_nonzero(weights))
        self.freedom += (problem.moves.reach**2 - self.freedom) * added / self.weight
        means = self._features.partial_fit(sample.X, sample_weight=weights).mean_
        self.means, squares = centre * means, self._features.var_ + (1 - centre) * means**2
        spreads = np.where(squares > 1e-14 * means**2, squares, means**2) + self.freedom
        self._inverse = np.divide(1.0, spreads, out=0 * spreads, where=spreads > 0)
        if self._scatter is not None:  # shrunk toward its diagonal while the rows are few
            scales = np.outer(roots := np.sqrt(self._inverse), roots)
            correlations = self._scatter / self.weight * scales
            np.fill_diagonal(correlations, 1 + len(roots) / self.rows)
            self._inverse = np.linalg.inv(correlations) * scales
        targets = self._targets.partial_fit(sample.y[:, None], sample_weight=weights)
        self.level = centre * targets.mean_[0]
        self.size = math.sqrt(targets.var_[0] + (1 - centre) * targets.mean_[0] ** 2) or 1.0

    def step_for(self, gradient: Floats) -> Floats:
        return self._inverse * gradient if self._scatter is None else self._inverse @ gradient


class Descent:
    """It goes on from ``start``, as if that had taken ``steps``."""

    def __init__(self, start: Fit, steps: int) -> None:
        self._point = np.append(start.coef, start.intercept)
        self._average, self._steps, self._rate = self._point.copy(), steps, 0.0
        self._moments: _Moments | None = None
        self._typical = 0.0  # the recent |t|, over which a straight loss seems to bend

    @property
    def fit(self) -> Fit:
        return Fit(self._average[:-1].copy(), float(self._average[-1]), 0.0)

    def run(self, problem: StateFormulation, weights: Floats, order: np.ndarray, batch: int, speed: float) -> None:
        """One step for each ``batch`` of the rows in ``order``. ``weights`` are as the user gave them."""
        sample, loss, point = problem.sample, problem.loss, self._point
        assert isinstance(loss, Envelope)
        self._moments = moments = self._moments or _Moments(sample.size)
        moments.learn(problem, weights)
        size, weights = 1.0 if loss.is_margin else moments.size, weights * moments.rows / moments.weight
        slope = loss.half_rise(size)
        self._rate, self._typical = self._rate or 1 / slope, self._typical or size
        if not (self._steps or loss.is_margin):
            point[-1] = moments.level
        X, factors = sample.X.tocsr() if sp.issparse(sample.X) else sample.X, loss.factors(sample.y)
        for rows in np.array_split(order, -(-len(order) // batch)):
            self._steps += 1
            decay, own, costs = self._steps**-_DECAY, X[rows], problem.costs.of(rows)
            shares, coef, floor = weights[rows] / len(rows), point[:-1], (0.1 * decay * size) ** 2
            squares, reach = costs.squares(coef, len(rows)) + floor, math.sqrt(moments.freedom @ coef**2 + floor)
            self._rate = min(self._rate, (1 - decay / 2) * loss.widest_spread * reach / squares.max())
            rate = self._rate / reach * moments.freedom.any()
            t = factors[rows] * (own @ coef + point[-1] - sample.y[rows]) + loss.shift
            slopes, unit = loss.slopes(t, rate * squares), self._typical / loss.half_rise(self._typical)
            self._typical += (shares @ np.abs(t) + decay * size - self._typical) / 10
            signed, pulls = shares * factors[rows] * slopes, rate * shares * slopes**2
            gradient = signed @ own - moments.means * signed.sum() + costs.pull(pulls, coef)
            step, lift = moments.step_for(gradient), signed.sum() * sample.has_intercept
            # An implicit step, as for a quadratic loss, which no speed can make unstable.
            bend = shares @ (own @ step - moments.means @ step + lift) ** 2 / unit
            bend = bend * max(1.0, float(np.mean(slopes**2)) / slope**2) + step @ costs.pull(pulls, step)
            stride = 1 / (1 / (unit * speed * decay) + bend / (gradient @ step + lift**2 or 1.0))
            point -= stride * np.append(step, lift - moments.means @ step)
            if rate:
                self._rate *= math.exp(max(-1.0, decay * (shares.sum() - rate * pulls @ squares) / 2))
            self._average += (point - self._average) * (_FORGETTING + 1) / (self._steps + _FORGETTING)
