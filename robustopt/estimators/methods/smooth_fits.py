"""Fits that are smooth at their optimum, by quasi-Newton steps. Each is returned only if a dual solution proves it."""

import math

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.estimators.envelopes import Envelope, EvenEnvelope
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.mean_losses import logistic
from robustopt.estimators.methods.certificates import certify_fit, compute_balancing_factors
from robustopt.estimators.methods.linear_systems import gram
from robustopt.estimators.methods.quasi_newton import Point, descend
from robustopt.estimators.row_costs import StateFormulation

_SETTLED = 1e-17  # the share of the value left to gain, at which the coefficients have about eight digits
_PROBES = 1e-3 * np.sinh(np.linspace(-10, 10, 100))


def solve_ridge_logistic(problem: Formulation) -> Fit | None:
    sample = problem.sample
    design, weights, signed = sample.design(), sample.weights, sample.weights * sample.y
    bowl = np.append(np.full(sample.size, 2 * problem.ridge), 0.0)

    def at(x: Floats) -> Point:
        values, slopes, bends = logistic(sample.y * (x @ design))
        slopes, pull = signed * slopes, bowl * x
        value = float(weights @ values + pull @ x / 2)
        return Point(x, value, design @ slopes + pull, slopes, lambda: gram(design, weights * bends) + np.diag(bowl))

    for point, left in descend(at, np.zeros(len(design)), 12):
        if left <= _SETTLED * point.value:
            intercept = sample.intercept(point.x[:-1]) + point.x[-1]
            fit = certify_fit(problem, Fit(point.x[:-1], intercept, 0.0, point.slopes))
            if fit.bound >= (1 - 1e-11) * point.value:
                return fit
    return None


def solve_curved(problem: StateFormulation, loss: Envelope) -> Fit | None:
    """min μ + mean E(t, ρ²/2μ), over the coefficients, the intercept and log μ."""
    sample, costs, size = problem.sample, problem.costs, problem.sample.size
    unit = math.sqrt(sample.target @ sample.target)
    if not (unit and loss.bends(unit * _PROBES, 1e-7 * unit).any() and len(problem.moves.moving) == size):
        return None  # straight pieces end at a kink, and a feature that stays still leaves no bound
    design, weights, factors = sample.design(), sample.weights, loss.factors(sample.y)
    offsets, used = factors * (sample.y - sample.level) - loss.shift, weights > 0

    def state(x: Floats) -> tuple[Floats, Floats, float]:
        price = float(np.exp(x[-1]))
        t = factors * (x[:-1] @ design) - offsets
        return t * used, costs.squares(x[:size], len(t)) * used / (2 * price), price

    def at(x: Floats) -> Point | None:
        if abs(x[-1] - start[-1]) > 30:
            return None
        t, spreads, price = state(x)
        if spreads.max() >= widest:
            return None
        slopes = loss.slopes(t, spreads)
        moved, pulls = t + spreads * slopes, weights * slopes**2 / 2
        spent = float(pulls @ spreads)
        gradient = np.append(design @ (weights * factors * slopes), price - spent)
        gradient[:size] += (pull := costs.pull(pulls, x[:size]) / price)

        def hessian() -> Floats:
            matrix = np.zeros((len(x), len(x)))
            matrix[:-1, :-1] = gram(design, weights * loss.bends(moved, 0.05 * unit))
            matrix[:size, :size] += costs.mean(pulls, size) / price
            matrix[:size, -1], matrix[-1, -1] = -pull, max(price, spent) + spent
            return matrix

        return Point(x, price + float(weights @ loss.each(moved)) - spent, gradient, slopes, hessian)

    # A named loss has a quick method for the kinks of wider spreads, so it is handed over early.
    widest, retreats = (loss.softness, 6) if isinstance(loss, EvenEnvelope) else (loss.widest_spread, 60)
    start = np.append(np.zeros(size + 1), math.log(0.1 * unit * loss.typical_slope(unit)))
    for point, left in descend(at, start, retreats):
        if left <= _SETTLED * point.value:
            t, spreads, _ = state(point.x)
            bound = _tangent_bound(problem, design, factors, offsets, *loss.tangents(t + spreads * point.slopes))
            if bound >= (1 - 1e-8) * point.value:
                return Fit(point.x[:size], sample.intercept(point.x[:size]) + point.x[size], bound)
    return None


def _tangent_bound(
    problem: StateFormulation, design: Floats, factors: Floats, offsets: Floats, slopes: Floats, levels: Floats
) -> float:
    """ℓ ≥ 0 is above any share of a tangent, which puts the worst loss above a constant + qᵀβ + √(βᵀMβ). The shares
    cancel the intercept's slope and keep qᵀM⁻¹q ≤ 1, so the constant is a bound."""
    sample = problem.sample
    shares, pulls = sample.weights, factors * slopes
    if sample.has_intercept:
        shares = shares * compute_balancing_factors(shares * np.abs(pulls), pulls > 0)
    q, M = design[:-1] @ (shares * pulls), problem.costs.mean(shares * slopes**2, sample.size)
    whitened = np.linalg.solve(np.linalg.cholesky(M), q)
    return float(shares @ (levels - slopes * offsets)) / max(1.0, float(whitened @ whitened))
