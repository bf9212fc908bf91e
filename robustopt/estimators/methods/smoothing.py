"""Minimise μ + mean E(t, ρ²/2μ) over the coefficients and μ, by Newton's method on ever finer smoothings.

|z| becomes √(z² + τ²), and ρ² becomes ρ² + τ². Each row keeps a dual estimate of the sign of z, which sets its
curvature (Chan, Golub and Mulet, 1999) and gives the bound.
"""

import math
from typing import NamedTuple

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.envelopes import EvenEnvelope
from robustopt.estimators.formulation import Fit
from robustopt.estimators.methods.linear_systems import MOST_DENSE_FEATURES, MOST_DENSE_VALUES, factored, gram
from robustopt.estimators.row_costs import StateFormulation

_TOLERANCE, _MOST_STEPS = 1e-8, 300


class _State(NamedTuple):
    """``x`` has the coefficients, the intercept and μ. ``sizes`` are the smoothed |z|."""

    x: Floats
    value: float
    spreads: Floats
    z: Floats
    sizes: Floats
    h: Floats
    bends: Floats


class _Step(NamedTuple):
    """The dual estimates put the optimum below the value by at most ``decrement``, plus what is ``lost`` to smoothing,
    plus their ``residual``."""

    x: Floats
    bend: Floats
    decrement: float
    lost: float
    residual: float


class _Smoothed:
    def __init__(self, problem: StateFormulation, loss: EvenEnvelope) -> None:
        sample, (size, units), rows = problem.scaled_sample, problem.units, np.flatnonzero(problem.sample.weights)
        self._loss, self._weights, self._size = loss, sample.weights[rows], sample.size
        self._costs, factors = problem.costs.of(rows).times(units / size), loss.factors(sample.y[rows])
        ends = np.tile([[1.0 * sample.has_intercept], [0.0]], len(rows))
        self._design = np.ascontiguousarray(np.vstack([problem.unit_features(rows), ends]) * factors)
        self._offsets = factors * (sample.y[rows] - sample.level) - loss.shift
        self._signs, self.fineness = np.zeros(len(rows)), 0.3
        self._problem = problem

    def compute_coef(self, x: Floats) -> Floats:
        """Return the coefficients at ``x``, in the problem's ``units``."""
        preconditioner = self._problem.preconditioner
        return x[:-2] if preconditioner is None else preconditioner @ x[:-2]

    def at(self, x: Floats) -> _State | None:
        if x[-1] <= 0:
            return None
        loss, t = self._loss, x @ self._design - self._offsets
        spreads = (self._costs.squares(self.compute_coef(x), len(t)) + self.fineness**2) / (2 * x[-1])
        sizes = np.sqrt((z := t + loss.tilt * spreads) ** 2 + self.fineness**2)
        h, bends = loss.slope(sizes, spreads)
        if np.isinf(h.max()):
            return None
        return _State(x, x[-1] + self._weights @ loss.envelope(t, spreads, sizes, h), spreads, z, sizes, h, bends)

    def newton(self, state: _State) -> _Step:
        (x, _, spreads, z, sizes, h, bends), tilt, weights = state, self._loss.tilt, self._weights
        ratios, price, design = z / sizes, x[-1], self._design
        of_s = np.zeros(design.shape)  # the gradient of each s, and of each z
        precondition = self._problem.precondition
        of_s[:-2] = precondition(self._costs.directions(self.compute_coef(x)).T) / price
        of_s[-1] = -spreads / price
        of_z, turns = design + tilt * of_s if tilt else design, (1 - self._signs * ratios) / sizes

        def pulls(h: Floats, signs: Floats) -> Floats:
            return weights * ((tilt**2 + h**2) / 2 + tilt * h * signs)

        def gradient(h: Floats, signs: Floats) -> Floats:
            total = design @ (weights * (tilt + h * signs)) + of_s @ pulls(h, signs)
            total[-1] += 1
            return total

        def changes(dz: Floats, ds: Floats) -> tuple[Floats, Floats]:
            """Of h and of the signs."""
            return bends * (ratios * dz + h * ds), turns * dz

        hessian = gram(of_z, weights * h * turns)
        if bends.any():
            hessian += gram(of_z * ratios + of_s * h, weights * bends)
        pull = np.maximum(pulls(h, ratios), pulls(h, self._signs))
        hessian[:-2, :-2] += precondition(precondition(self._costs.mean(pull, self._size)).T) / price
        hessian[:, -1] -= of_s @ pull / price
        hessian[-1, -1] += pull @ spreads / price**2
        step = -(solve := factored(hessian))(slope := gradient(h, ratios))
        rise, turn = changes(step @ of_z, step @ of_s)
        signs, slopes = np.clip(ratios + turn, -1.0, 1.0), np.clip(h + rise, 0.0, self._loss.cap)
        self._signs = np.clip(signs, 0.01 * self._signs - 0.99, 0.01 * self._signs + 0.99)
        # s is not linear, so the valleys curve. This keeps a long step in them.
        relative = step[-1] / price
        squares = self._costs.squares(self.compute_coef(step - relative * x), len(h))
        curve = (squares + (relative * self.fineness) ** 2) / price / 2
        rise, turn = changes(tilt * curve, curve)
        bend = -solve(of_z @ (weights * (h * turn + ratios * rise)) + of_s @ (weights * h * rise))
        lost = weights @ (slopes * (sizes - signs * z)) + pulls(slopes, signs).sum() * self.fineness**2 / price
        residual = np.abs(gradient(slopes, signs)) @ np.maximum(np.abs(x), np.append(np.full(len(x) - 1, 1e-3), 0))
        return _Step(step, bend, abs(float(slope @ step)), float(lost), float(residual))

    def advance(self, state: _State, step: _Step) -> _State:
        for length in 0.5 ** np.arange(50):
            straight = state.x + length * step.x
            for x in (straight, straight + length**2 * step.bend):
                trial = self.at(x)
                if trial and trial.value <= state.value * (1 + 1e-15) - 0.1 * length * step.decrement:
                    return trial
        return state


def solve_smoothed(problem: StateFormulation, loss: EvenEnvelope) -> Fit:
    (count, width), (size, units) = problem.sample.X.shape, problem.units
    if width > MOST_DENSE_FEATURES or count * width > MOST_DENSE_VALUES:
        raise ModelError(
            f"`fit` takes at most {MOST_DENSE_FEATURES:,} features and {MOST_DENSE_VALUES:,} values; use `partial_fit`."
        )
    slope = loss.typical_slope(size)
    search = _Smoothed(problem, loss.in_units_of(size))
    state = search.at(np.append(np.zeros(width + 1), 0.3))
    least, stalls = math.inf, 0
    centring = 1.0 if loss.softness else min(1.0, 10 * (width + 2) / count)  # many kinks need a closer path
    for _ in range(_MOST_STEPS):
        if state is None:
            break
        try:
            step = search.newton(state)
        except np.linalg.LinAlgError:  # rounding has the last word
            break
        error, enough = step.decrement + step.lost + step.residual, _TOLERANCE * max(state.value, 1e-9)
        stalls = 0 if error < least else stalls + 1
        if error < least:
            least, best = error, state
        if least <= enough or (stalls >= 5 and least < 30 * enough):
            break
        state = search.advance(state, step)
        if step.decrement < centring * step.lost and step.lost > enough / 2:
            search.fineness /= 5
            state = search.at(state.x)
    coef = search.compute_coef(best.x) * units
    return Fit(coef, problem.sample.intercept(coef) + size * best.x[-2], (best.value - least) * size * slope)
