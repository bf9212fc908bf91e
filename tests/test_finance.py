"""Portfolios against closed forms, a published value, and a general solver."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import robustopt as ro
from robustopt import finance

RNG = np.random.default_rng(0)
RETURNS = pd.DataFrame(
    RNG.normal(0.01, 0.02, (60, 1)) + RNG.normal([0, 0.005, 0.01, 0.02], [0.01, 0.02, 0.04, 0.08], (60, 4)),
    columns=list("abcd"),
)
MEAN, COVARIANCE = RETURNS.mean().to_numpy(), RETURNS.cov(ddof=0).to_numpy()


def on_simplex(objective, *rows):
    rows = [{"type": "eq", "fun": lambda w: w.sum() - 1}, *rows]
    return (
        minimize(lambda w: 100 * objective(w), np.full(4, 0.25), bounds=[(0, 1)] * 4, constraints=rows, tol=1e-13).fun
        / 100
    )


def test_with_short_sales_the_optimality_equations_give_the_weights():
    ones = np.ones((1, 4))
    system = np.block([[6 * COVARIANCE, ones.T], [ones, np.zeros((1, 1))]])
    found = finance.markowitz(RETURNS, 3, bounds=None)
    assert found.weights.to_numpy() == pytest.approx(np.linalg.solve(system, [*MEAN, 1])[:4], abs=1e-7)
    assert list(found.weights.index) == list("abcd") and found.gap <= 1e-7
    rows = np.vstack([ones, MEAN])
    weights = np.linalg.solve(np.block([[COVARIANCE, rows.T], [rows, np.zeros((2, 2))]]), [0, 0, 0, 0, 1, 0.05])[:4]
    found = finance.least_variance(RETURNS, 0.05, bounds=None)
    assert found.weights.to_numpy() == pytest.approx(weights, abs=1e-7)
    assert found.objective == pytest.approx(np.mean((RETURNS.to_numpy() @ weights - 0.05) ** 2))


def test_moments_and_bounds_are_matched_by_label():
    mean, covariance = RETURNS.mean()[::-1], RETURNS.cov(ddof=0).iloc[[2, 0, 3, 1], [1, 3, 0, 2]]
    limits = (0, {"d": 0.1, "c": 1, "b": 1, "a": 1})
    given, estimated = (
        finance.markowitz(mean=mean, covariance=covariance, bounds=limits),
        finance.markowitz(RETURNS, bounds=limits),
    )
    assert given.weights.to_dict() == pytest.approx(estimated.weights.to_dict(), abs=1e-7)
    assert given.weights["d"] == pytest.approx(0.1)
    assert given.realised(RETURNS).to_numpy() == pytest.approx(RETURNS @ estimated.weights, abs=1e-7)


def test_the_frontier_runs_from_least_variance_to_the_best_asset():
    frontier = finance.efficient_frontier(RETURNS, 5)
    table = frontier.table
    assert table["volatility"][0] ** 2 == pytest.approx(on_simplex(lambda w: w @ COVARIANCE @ w), rel=1e-6)
    target = {"type": "eq", "fun": lambda w: 100 * (MEAN @ w - table["expected_return"][2])}
    assert table["volatility"][2] ** 2 == pytest.approx(on_simplex(lambda w: w @ COVARIANCE @ w, target), rel=1e-6)
    assert frontier.weights.iloc[-1].to_numpy() == pytest.approx(1.0 * (MEAN.max() == MEAN), abs=1e-7)
    assert len(frontier.plot({"$equal$": frontier.portfolios[1]}).axes[0].lines) == 2


def test_the_budget_portfolio_of_bertsimas_and_sim():
    i = np.arange(1, 151)
    deviation = 0.05 / 450 * np.sqrt(2 * i * 150 * 151)
    found = finance.budget_robust(mean=1.15 + 0.05 * i / 150, deviation=deviation, budget=5, risk_aversion=0)
    assert -found.objective == pytest.approx(1.170890, abs=5e-7)
    assert found.worst_case() @ found.weights == pytest.approx(-found.objective)


def test_an_ellipsoid_charges_standard_errors_and_size_zero_is_nominal():
    expected = on_simplex(lambda w: 2 * w @ COVARIANCE @ w - MEAN @ w + 1.5 * np.sqrt(w @ COVARIANCE @ w / 60))
    assert finance.ellipsoidal_robust(RETURNS, 1.5, 2).objective == pytest.approx(expected, abs=1e-9)
    nominal = finance.markowitz(RETURNS, 2).objective
    for robust in (finance.ellipsoidal_robust, finance.budget_robust, finance.wasserstein_mean_variance):
        assert robust(RETURNS, 0, 2).objective == pytest.approx(nominal, abs=1e-10)


@pytest.mark.parametrize(("norm", "dual"), [(1, np.inf), (2, 2), (np.inf, 1)])
@pytest.mark.parametrize("radius", [0.002, 0.05])
def test_wasserstein_mean_variance_is_attained_and_no_other_weights_are_better(norm, dual, radius):
    angles = np.linspace(0, np.pi / 2, 20001)

    def worst(w):
        reach = radius * np.linalg.norm(w, dual)
        return (
            np.max(reach * np.cos(angles) + 5 * (np.sqrt(w @ COVARIANCE @ w) + reach * np.sin(angles)) ** 2) - MEAN @ w
        )

    found = finance.wasserstein_mean_variance(RETURNS, radius, 5, norm=norm)
    assert found.gap <= 1e-6 and found.objective <= on_simplex(worst) + 1e-9
    atoms = found.worst_case().atoms
    assert ro.transport(RETURNS, atoms, norm=norm, order=2).distance <= radius * (1 + 1e-9)
    assert 5 * np.var(atoms @ found.weights) - np.mean(atoms @ found.weights) == pytest.approx(found.objective)


def test_wasserstein_least_variance_keeps_its_target_over_the_ball():
    found = finance.wasserstein_least_variance(RETURNS, 0.004, 0.014)
    target = {"type": "ineq", "fun": lambda w: 100 * (MEAN @ w - 0.004 * np.linalg.norm(w) - 0.014)}
    assert np.sqrt(found.objective) == pytest.approx(
        on_simplex(lambda w: np.sqrt(w @ COVARIANCE @ w) + 0.004 * np.linalg.norm(w), target)
    )
    assert np.var(found.worst_case().atoms @ found.weights) == pytest.approx(found.objective)


def test_wasserstein_cvar_goes_from_the_sample_average_to_equal_weights():
    average, wide = (finance.wasserstein_cvar(RETURNS, radius, 2, 0.9, support=None) for radius in (0, 5))
    assert wide.weights.to_numpy() == pytest.approx(0.25)
    table = finance.compare({"average": average, "wide": wide}, RETURNS, 0.9)
    assert (2 * table["cvar"] - table["mean"]).tolist() == pytest.approx(
        [average.objective, wide.objective - 5 * 21 / 4]
    )
    assert table["cvar"]["wide"] == pytest.approx(-RETURNS.mean(axis=1).nsmallest(6).mean())
    assert list(wide.worst_case().atoms.columns) == list("abcd")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: finance.markowitz(RETURNS.where(RETURNS < 0.15)), r"`returns`\[\d+, 'd'\] is NaN"),
        (lambda: finance.markowitz(RETURNS["a"]), "a column for each asset"),
        (lambda: finance.markowitz(RETURNS.set_axis(list("abca"), axis=1)), "'a' twice"),
        (lambda: finance.markowitz(RETURNS, -1), "negative"),
        (lambda: finance.markowitz(RETURNS, bounds=(0, 0.2)), "sum to 0 to 0.8"),
        (lambda: finance.markowitz(RETURNS, 0, bounds=None), "without limit"),
        (lambda: finance.markowitz(mean=MEAN), "needs `returns` or `covariance`"),
        (lambda: finance.markowitz(RETURNS).worst_case(), "no worst case"),
        (lambda: finance.least_variance(RETURNS, 0.5), "give a target from"),
        (lambda: finance.wasserstein_least_variance(RETURNS, 0.5, 0.01), "lower the target"),
        (lambda: finance.wasserstein_cvar(100 * RETURNS, 0.1), "outside the support"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ro.RobustOptError, match=message):
        call()
