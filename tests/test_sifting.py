"""Dense conic programs solved a few columns at a time, against the whole program and against SciPy."""

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import nnls

import robustopt as ro
from robustopt import finance
from robustopt.solvers import clarabel, sifting


@pytest.fixture
def widths(monkeypatch):
    """The columns of each program that Clarabel is given."""
    seen, run = [], clarabel._run
    monkeypatch.setattr(clarabel, "_run", lambda *given: seen.append(len(given[-1].cost)) or run(*given))
    return seen


def returns(rng, count, size):
    market = rng.normal(0, 0.01, (count, 1)) * rng.uniform(0.5, 1.5, size)
    return market + rng.normal(5e-4, rng.uniform(0.01, 0.03, size), (count, size))


def test_the_least_variance_of_many_assets_is_nonnegative_least_squares(widths):
    """min ‖Aw‖² + (Σw − 1)² over w ≥ 0 is a multiple of the portfolio."""
    table = returns(np.random.default_rng(0), 600, 200)
    expected = nnls(np.vstack([100 * (table - table.mean(axis=0)), np.ones(200)]), np.eye(601)[-1])[0]
    found = finance.least_variance(table)
    assert found.weights.to_numpy() == pytest.approx(expected / expected.sum(), abs=1e-5) and max(widths) < 130


def test_an_ellipsoid_of_many_assets_meets_the_optimality_conditions(widths):
    """No asset's marginal worst loss is below the portfolio's own."""
    table = returns(np.random.default_rng(1), 600, 200)
    mean, covariance = table.mean(axis=0), np.cov(table.T)
    problem = finance.portfolio_problem(range(200), ro.Ellipsoid(mean, covariance, radius=2))
    result = problem.solve("static")
    weights = result.value(problem.model.weight).to_numpy()
    marginal = 2 * covariance @ weights / np.sqrt(weights @ covariance @ weights) - mean
    assert marginal.min() == pytest.approx(result.objective, rel=1e-4) and result.gap < 1e-6 and max(widths) < 130


@pytest.mark.generated(24)
def test_sifting_changes_no_answer(seed, monkeypatch):
    """Caps can make the first columns, or all, infeasible; and without a total the problem can be unbounded."""
    rng, size = np.random.default_rng(seed), 40
    table = returns(rng, rng.choice([15, 120]), size) * 10.0 ** rng.integers(-1, 4)
    m, cap = pyo.ConcreteModel(), rng.choice([None, 0.5, 0.1, 0.02])
    m.gain = pyo.Param(range(size), mutable=True)
    m.x = pyo.Var(range(size), bounds=lambda _, j: (-0.1 if j < seed % 3 else 0, cap))
    if seed % 5:
        m.total = pyo.Constraint(expr=sum(m.x.values()) == 1)
    m.pair = pyo.Constraint(expr=m.x[7] <= m.x[8])
    m.cost = pyo.Objective(expr=seed % 2 * np.dot(table[0], list(m.x.values())) ** 2 - pyo.sum_product(m.gain, m.x))
    mean, covariance, radius = table.mean(axis=0), np.cov(table.T), rng.choice([0.05, 0.5, 3])
    is_random = seed % 4 == 3
    declared = ro.MeanCovariance(mean, covariance) if is_random else ro.Ellipsoid(mean, covariance, radius=radius)
    (problem := ro.Problem(m)).uncertain(m.gain, declared)
    whole = problem.solve("static", criterion=ro.CVaR(0.5))
    for name, value in {"_FROM_COLUMNS": 1, "_FROM_ENTRIES_A_COLUMN": 1, "_FIRST": 4, "_MOST_SHARE": 1}.items():
        monkeypatch.setattr(sifting, name, value)
    sifted = problem.solve("static", criterion=ro.CVaR(0.5))
    assert sifted.status == whole.status
    if whole.has_solution:
        assert (sifted.objective, sifted.bound) == pytest.approx((whole.objective,) * 2, rel=2e-6, abs=1e-7)
