"""Gaps of portfolios whose objective is very small, zero or very large, and the shapes accepted for per-asset data."""

import numpy as np
import pandas as pd
import pytest

import robustopt as ro
from robustopt import finance
from robustopt.finance.market import Market

RNG = np.random.default_rng(0)
RETURNS = pd.DataFrame(RNG.normal([0.01, 0.02, 0.03], [0.02, 0.05, 0.1], (60, 3)), columns=list("abc"))
MEAN = RETURNS.mean()
COVARIANCE = RETURNS.cov(ddof=0)


@pytest.mark.parametrize("returns", [None, RETURNS])
@pytest.mark.parametrize("table", [MEAN.to_frame().T, MEAN[::-1].to_frame("mean").T, MEAN.to_frame()])
@pytest.mark.parametrize(
    "solve",
    [
        lambda *data, **moments: finance.markowitz(*data, 5, **moments),
        lambda *data, **moments: finance.budget_robust(*data, deviation=moments["mean"] / 2, **moments),
        lambda *data, **moments: finance.ellipsoidal_robust(*data, shape=COVARIANCE / 60, **moments),
        lambda *data, **moments: finance.least_variance(*data, MEAN.mean(), **moments),
        lambda *data, **moments: finance.efficient_frontier(*data, 3, **moments).portfolios[1],
    ],
)
def test_mean_as_one_row_or_column_gives_the_portfolio_of_a_series(solve, table, returns):
    expected = solve(returns, mean=MEAN, covariance=COVARIANCE)
    portfolio = solve(returns, mean=table, covariance=COVARIANCE)
    assert portfolio.weights.to_dict() == pytest.approx(expected.weights.to_dict(), abs=1e-6)
    assert portfolio.objective == pytest.approx(expected.objective)


def test_mean_with_several_rows_and_columns_is_rejected():
    with pytest.raises(ro.ModelError, match=r"`mean` has the shape \(2, 3\)"):
        finance.markowitz(mean=RETURNS[:2], covariance=COVARIANCE)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e7])
@pytest.mark.parametrize("ratio", [1, 1e-3, 1e-5])
def test_least_variance_of_independent_assets_is_the_harmonic_sum(unit, ratio):
    variances = (unit * np.array([ratio, 2 * ratio, 0.5, 1])) ** 2
    expected = 1 / np.sum(1 / variances)
    portfolio = finance.least_variance(mean=unit * np.arange(4), covariance=np.diag(variances))
    assert portfolio.objective == pytest.approx(expected, rel=1e-6, abs=0)
    assert portfolio.bound <= expected * (1 + 1e-12)
    assert portfolio.weights.to_numpy() == pytest.approx(expected / variances, abs=1e-3)


@pytest.mark.parametrize("risk_aversion", [1e-10, 1e-6, 1e8])
def test_markowitz_with_extreme_risk_aversion_solves_its_optimality_equations(risk_aversion):
    ones = np.ones((1, 3))
    system = np.block([[2 * COVARIANCE.to_numpy(), ones.T], [ones, np.zeros((1, 1))]])
    expected = np.linalg.solve(system, [*MEAN / risk_aversion, 1])[:3]
    portfolio = finance.markowitz(RETURNS, risk_aversion, bounds=None)
    assert portfolio.weights.to_numpy() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e7])
def test_riskless_optimum_has_zero_objective_and_closed_gap(unit):
    returns = unit * RETURNS.assign(cash=0.0)
    for portfolio in (finance.least_variance(returns), finance.ellipsoidal_robust(returns, 50, 1 / unit)):
        assert portfolio.weights["cash"] == pytest.approx(1, abs=1e-12)
        assert portfolio.gap <= 1e-6


def test_frontier_starts_at_the_highest_return_among_riskless_portfolios():
    frontier = finance.efficient_frontier(RETURNS.assign(cash=0.0, deposit=0.002), 3)
    assert frontier.weights["deposit"][0] == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1])
@pytest.mark.parametrize("bound", [1, 3])
def test_unconfirmed_bound_gives_a_warning_and_its_gap(unit, bound):
    with pytest.warns(ro.RobustOptWarning, match="proved optimal only within 5.0e-01"):
        portfolio = finance.Portfolio.of(Market(unit * RETURNS, None), np.full(3, 1 / 3), 2 * unit, bound * unit)
    assert portfolio.gap == pytest.approx(0.5)
