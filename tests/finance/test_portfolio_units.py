"""Metamorphic tests: a change of the returns' unit or order changes each portfolio in the known way."""

import inspect
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize, minimize_scalar

import robustopt as ro
from robustopt import finance

MARKET_KINDS = ("plain", "daily", "mixed_scales", "cash", "few_periods", "gross")


@dataclass(frozen=True)
class Settings:
    """The arguments of a case for the returns in their original unit."""

    risk_aversion: float
    radius: float
    budget: float
    norm: float
    target_return: float | None
    bounds: tuple | None


def draw_returns(rng, kind):
    asset_count = rng.integers(3, 12)
    period_count = max(2, asset_count - 1) if kind == "few_periods" else rng.integers(20, 60)
    volatilities = rng.uniform(0.01, 0.08, asset_count)
    if kind == "mixed_scales":
        volatilities *= 10.0 ** rng.uniform(-3, 0, asset_count)
    shocks = rng.normal(size=(period_count, asset_count)) + rng.uniform(0, 2) * rng.normal(size=(period_count, 1))
    returns = volatilities * (shocks + rng.uniform(0, 0.6, asset_count)) / (30 if kind == "daily" else 1)
    if kind == "cash":
        returns[:, 0] = rng.choice([0, 0.002])
    return pd.DataFrame(returns + (kind == "gross"), columns=[f"asset_{i}" for i in range(asset_count)])


def draw_settings(rng, returns, allows_short_sales):
    upper = pd.Series(rng.uniform(0.4, 1, returns.shape[1]), returns.columns)
    return Settings(
        risk_aversion=rng.choice([0.1, 1, 10, 300]),
        radius=rng.choice([0, 1e-4, 0.01, 0.3]) * returns.std().mean(),
        budget=rng.choice([0.5, 1.5, 4]),
        norm=rng.choice([1, 2, np.inf]),
        target_return=returns.mean().mean() if rng.random() < 0.6 else None,
        bounds=[(0, 1), (0, 1), (-0.5, upper), None][rng.integers(3 + allows_short_sales)],
    )


def solve_portfolio(name, returns, settings, scale):
    """Solve for ``returns`` that have been multiplied by ``scale``."""
    aversion = settings.risk_aversion / scale
    radius = settings.radius * scale
    target = None if settings.target_return is None else settings.target_return * scale
    options = {"bounds": settings.bounds}
    match name:
        case "markowitz":
            return finance.markowitz(returns, aversion, **options)
        case "budget_robust":
            return finance.budget_robust(returns, settings.budget, aversion, **options)
        case "ellipsoidal_robust":
            return finance.ellipsoidal_robust(returns, settings.budget, aversion, **options)
        case "least_variance":
            return finance.least_variance(returns, target, **options)
        case "efficient_frontier":
            return finance.efficient_frontier(returns, 3, **options).portfolios[1]
        case "wasserstein_mean_variance":
            return finance.wasserstein_mean_variance(returns, radius, aversion, norm=settings.norm, **options)
        case "wasserstein_least_variance":
            target = None if target is None else target - 1.01 * radius
            return finance.wasserstein_least_variance(returns, radius, target, norm=settings.norm, **options)
    support = ro.Box(-2 * scale, np.inf) if settings.budget > 1 and settings.norm == 1 else None
    return finance.wasserstein_cvar(returns, radius, 2, 0.8, norm=settings.norm, support=support, **options)


def compute_objective(name, returns, settings, weights):
    """Evaluate the documented objective in the original unit. It ignores the support of ``wasserstein_cvar``."""
    realized = returns @ weights
    reach = settings.radius * np.linalg.norm(weights, {1: np.inf, 2: 2, np.inf: 1}[settings.norm])
    loss = settings.risk_aversion * realized.var() - realized.mean()
    match name:
        case "markowitz":
            return loss
        case "budget_robust":
            errors = -np.sort(-1.96 * returns.std(axis=0) * np.abs(weights)) / np.sqrt(len(returns))
            return loss + errors @ np.clip(settings.budget - np.arange(len(weights)), 0, 1)
        case "ellipsoidal_robust":
            return loss + settings.budget * realized.std() / np.sqrt(len(returns))
        case "least_variance" | "efficient_frontier":
            return realized.var()
        case "wasserstein_least_variance":
            return (realized.std() + reach) ** 2
        case "wasserstein_cvar":
            cvar = min(level + np.maximum(-realized - level, 0).mean() / 0.2 for level in -realized)
            return 2 * cvar - realized.mean() + (1 + 2 / 0.2) * reach

    def compute_gain(angle):
        return -reach * np.cos(angle) - settings.risk_aversion * (realized.std() + reach * np.sin(angle)) ** 2

    return -minimize_scalar(compute_gain, bounds=(0, np.pi / 2), options={"xatol": 1e-9}).fun - realized.mean()


DEGREES = {
    "markowitz": 1,
    "budget_robust": 1,
    "ellipsoidal_robust": 1,
    "least_variance": 2,
    "efficient_frontier": 2,
    "wasserstein_mean_variance": 1,
    "wasserstein_least_variance": 2,
    "wasserstein_cvar": 1,
}


def search_locally(name, returns, settings, start):
    """Return the objective of feasible weights that SciPy finds from ``start``, with no target return."""
    lower, upper = settings.bounds or (-np.inf, np.inf)
    limits = np.column_stack([np.full(len(start), lower), np.full(len(start), upper)])
    scale = abs(compute_objective(name, returns, settings, start)) or 1.0
    weights = minimize(
        lambda weights: compute_objective(name, returns, settings, weights) / scale,
        start,
        bounds=limits,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        options={"maxiter": 10, "ftol": 1e-14},
    ).x.clip(*limits.T)
    return compute_objective(name, returns, settings, weights) if abs(weights.sum() - 1) < 1e-12 else np.inf


def test_cases_cover_every_portfolio():
    functions = {name for name in finance.__all__ if inspect.isfunction(getattr(finance, name))}
    assert functions - {"compare", "portfolio_problem"} == set(DEGREES)


@pytest.mark.generated(8 * len(DEGREES))
def test_portfolio_in_other_units_has_same_objective_weights_and_valid_bound(seed):
    rng = np.random.default_rng(seed)
    name = list(DEGREES)[seed % len(DEGREES)]
    kind = rng.choice(MARKET_KINDS)
    returns = draw_returns(rng, kind)
    # Unlimited short sales can be an arbitrage if the covariance is singular or the loss is linear.
    settings = draw_settings(rng, returns, kind != "few_periods" and name != "wasserstein_cvar")
    scale = 10.0 ** rng.choice([-6, 7, rng.uniform(-6, 7)])
    shuffled = returns.iloc[rng.permutation(len(returns)), rng.permutation(returns.shape[1])]

    original = solve_portfolio(name, returns, settings, 1.0)
    transformed = solve_portfolio(name, scale * shuffled, settings, scale)

    if name == "efficient_frontier":
        # The target inherits the error of the first portfolio's return, so the variances are compared at one target.
        target = transformed.expected_return / scale
        assert target == pytest.approx(original.expected_return, abs=1e-4 * np.ptp(returns.mean()))
        original = finance.least_variance(returns, target, bounds=settings.bounds)

    factor = scale ** DEGREES[name]
    weights = transformed.weights[returns.columns].to_numpy()
    values = returns.to_numpy()
    # An optimum of 0 has no relative error.
    roundoff = (1e-11 * np.abs(values).max()) ** DEGREES[name]
    assert max(original.gap, transformed.gap) <= 1e-6
    assert transformed.objective / factor == pytest.approx(original.objective, rel=2e-6, abs=roundoff)
    attained = compute_objective(name, values, settings, weights)
    assert attained == pytest.approx(original.objective, rel=2e-6, abs=roundoff)
    assert weights.sum() == pytest.approx(1, abs=1e-7 * np.abs(weights).sum())
    best_known = min(original.objective, attained)
    if name != "efficient_frontier" and (DEGREES[name] == 1 or settings.target_return is None):
        best_known = min(best_known, search_locally(name, values, settings, weights))
    assert max(original.bound, transformed.bound / factor) <= best_known + 1e-8 * abs(best_known) + roundoff
    if kind in ("plain", "daily") and name != "wasserstein_cvar":
        assert weights == pytest.approx(original.weights.to_numpy(), abs=2e-3 * np.abs(weights).max())
