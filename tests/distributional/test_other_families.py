"""Divergence balls against a general solver, and mean-covariance sets against Scarf's and Cantelli's formulas."""

import numpy as np
import pyomo.environ as pyo
import pytest
from random_distributional import Maxima, criterion_of, random_criterion
from scipy.optimize import minimize
from scipy.special import rel_entr

import robustopt as ro
from robustopt import finance, models

DIVERGENCES = {
    ro.KullbackLeibler: lambda p, w: rel_entr(p, w).sum(),
    ro.ChiSquare: lambda p, w: ((p - w) ** 2 / w).sum(),
    ro.TotalVariation: lambda p, w: np.abs(p - w).sum() / 2,
}


def highest_by_slsqp(kind, losses, weights, radius, criterion):
    """Over the probabilities p, their parts q in the tail, and u ≥ p − weights."""
    count, tail = len(losses), 1 - criterion.level
    gains = np.concatenate([criterion.mean * losses, criterion.cvar / tail * losses, np.zeros(count)])

    def room(v):
        p, q, u = np.split(v, 3)
        spent = u.sum() if kind is ro.TotalVariation else DIVERGENCES[kind](np.maximum(p, 1e-12), weights)
        return np.concatenate([p - q, u - p + weights, [radius - spent]])

    sums = {"type": "eq", "fun": lambda v: [v[:count].sum() - 1, v[count : 2 * count].sum() - tail]}
    start, rows = np.concatenate([weights, tail * weights, 0 * weights]), [sums, {"type": "ineq", "fun": room}]
    return -minimize(lambda v: -gains @ v, start, bounds=[(0, 1)] * len(start), constraints=rows, tol=1e-10).fun


@pytest.mark.parametrize("kind", DIVERGENCES, ids=lambda kind: kind.__name__)
@pytest.mark.generated(10)
def test_divergence_balls(kind, seed):
    rng = np.random.default_rng(seed)
    samples, weights, radius = (
        rng.normal(size=(6, 2)),
        rng.dirichlet(np.full(6, 4.0)),
        rng.choice([0, 0.01, 0.2, 0.8, 50]),
    )
    loss, criterion = Maxima.random(rng, 2), random_criterion(rng)
    loss.integer = seed < 2
    problem = loss.problem(kind(samples, radius, weights), disguised=seed % 3 == 0)
    result = problem.solve("exact", criterion=criterion)
    losses, worst = loss.losses(result.value(problem.model.x), samples), result.worst_case()
    p = np.bincount(worst.sources, worst.weights, 6)
    assert result.status == "optimal" and worst.attained and DIVERGENCES[kind](p, weights) <= radius + 1e-9
    assert criterion_of(losses, p, criterion) == pytest.approx(result.objective, abs=1e-6)
    assert highest_by_slsqp(kind, losses, weights, radius, criterion) <= result.objective + 1e-4
    if seed % 3:
        whole = problem.counterpart("exact", criterion=criterion)
        pyo.SolverFactory("clarabel").solve(whole)
        assert pyo.value(whole.cost) == pytest.approx(result.objective, abs=2e-6)


@pytest.mark.parametrize("kind", DIVERGENCES, ids=lambda kind: kind.__name__)
@pytest.mark.generated(3)
def test_repeating_the_samples_changes_the_method_and_not_the_value(kind, seed):
    rng = np.random.default_rng(seed)
    samples, loss, criterion = rng.normal(size=(30, 2)), Maxima.random(rng, 2), random_criterion(rng)
    few, many = (loss.problem(kind(np.tile(samples, (n, 1)), 0.1)).solve("exact", criterion=criterion) for n in (1, 40))
    assert many.status == "optimal" and many.objective == pytest.approx(few.objective, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("over", "under", "mean", "std"), [(1, 3, 100, 20), (4, 1, 50, 10), (1, 9, 2e4, 9e3)])
@pytest.mark.parametrize("support", [None, ro.Box(0, np.inf)])
def test_scarfs_newsvendor(over, under, mean, std, support):
    problem = models.newsvendor(over, under, ro.MeanCovariance(mean, std**2, support))
    result = problem.solve("exact")
    assert result.objective == pytest.approx(std * np.sqrt(over * under), rel=1e-6)
    order = mean + std / 2 * (np.sqrt(under / over) - np.sqrt(over / under))
    assert result.value(problem.model.order[0]) == pytest.approx(order, rel=1e-4)
    worst = result.worst_case()
    assert worst.attained and len(worst.atoms) == 2
    assert worst.weights @ worst.atoms.iloc[:, 0] == pytest.approx(mean)
    assert worst.weights @ (worst.atoms.iloc[:, 0] - mean) ** 2 == pytest.approx(std**2, rel=1e-6)


def test_scarf_orders_nothing_when_demand_is_too_uncertain():
    problem = models.newsvendor(4, 1, ro.MeanCovariance(10, 8**2, ro.Box(0, np.inf)))
    result = problem.solve("exact")
    assert result.value(problem.model.order[0]) == pytest.approx(0, abs=1e-6)
    assert result.objective == pytest.approx(10) and result.worst_case().atoms.min(axis=None) >= 0


def test_items_with_open_correlations_add_up():
    over, under, std = np.array([1, 2, 3]), np.array([4, 2, 9]), np.array([1, 2, 0.5])
    problem = models.newsvendor(over, under, ro.MeanCovariance(20, std**2))
    assert problem.solve("exact").objective == pytest.approx(std @ np.sqrt(over * under))
    tail = ro.CVaR(0.9)
    alone = [
        models.newsvendor(o, u, ro.MeanCovariance(20, s**2)).solve("exact", criterion=tail)
        for o, u, s in zip(over, under, std, strict=True)
    ]
    together = problem.solve("exact", criterion=tail)
    assert (
        together.objective == pytest.approx(sum(result.objective for result in alone))
        and together.worst_case().attained
    )
    with pytest.raises(ro.ModelError, match="vector of variances"):
        models.newsvendor(over, under, ro.MeanCovariance(20, np.diag(std**2))).solve("exact")


@pytest.mark.parametrize("rank", [2, 3])
def test_the_worst_cvar_of_a_portfolio_is_its_mean_plus_cantellis_multiple(rank):
    rng = np.random.default_rng(0)
    mean, root = rng.uniform(0, 0.1, 3), rng.uniform(0, 0.2, (3, rank))
    problem = finance.portfolio_problem("abc", ro.MeanCovariance(mean, root @ root.T))
    result = problem.solve("static", criterion=ro.CVaR(0.9))
    simplex = {"bounds": [(0, 1)] * 3, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    best = minimize(lambda w: 3 * np.linalg.norm(w @ root) - mean @ w, np.full(3, 1 / 3), tol=1e-12, **simplex)
    assert result.objective == pytest.approx(best.fun, abs=1e-7)
    worst = result.worst_case()
    moves = worst.atoms.to_numpy() - mean
    assert worst.attained and worst.weights @ moves == pytest.approx(0, abs=1e-8)
    assert np.linalg.eigvalsh(root @ root.T - moves.T * worst.weights.to_numpy() @ moves).min() >= -1e-8
    assert problem.solve("static").objective == pytest.approx(-mean.max())
