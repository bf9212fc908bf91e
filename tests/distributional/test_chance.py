"""Chance constraints, against quantiles, Cantelli's formula, and searches over the decision."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import brentq, linprog

import robustopt as ro

SAMPLES = np.random.default_rng(0).uniform(1, 3, (10, 2)).round(2)


def cover(ambiguity, size=2, **chance):
    """min Σx with each x ≥ its own demand."""
    m = pyo.ConcreteModel()
    m.z, m.x = pyo.Param(range(size), mutable=True), pyo.Var(range(size))
    m.cover = pyo.Constraint(range(size), rule=lambda m, j: m.x[j] >= m.z[j])
    m.cost = pyo.Objective(expr=sum(m.x.values()))
    problem = ro.Problem(m)
    problem.uncertain(m.z, ambiguity)
    problem.chance(m.cover, **chance)
    return problem


def knapsack(ambiguity, bounded=True, **chance):
    """max 2a + 3b with z·(a, b) ≤ 10."""
    m = pyo.ConcreteModel()
    m.z, m.x = pyo.Param(range(2), mutable=True), pyo.Var(range(2), within=pyo.NonNegativeReals)
    m.room = pyo.Constraint(expr=m.z[0] * m.x[0] + m.z[1] * m.x[1] <= 10)
    if bounded:
        m.most = pyo.Constraint(expr=m.x[0] + m.x[1] <= 20)
    m.value = pyo.Objective(expr=2 * m.x[0] + 3 * m.x[1], sense=pyo.maximize)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ambiguity)
    problem.chance(m.room, **chance)
    return problem


def worst_probability(distances, radius, order):
    count = len(distances)
    if order == np.inf:
        return np.mean(distances < radius - 1e-9)
    return -linprog(-np.ones(count), [np.maximum(distances, 0) ** order], [radius**order], bounds=(0, 1 / count)).fun


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_a_single_row_gets_its_exact_worst_quantile(order):
    result = cover(ro.Wasserstein(SAMPLES, 0.05, order=order), risk=0.25).solve("static")
    levels = [brentq(lambda x, z=z: worst_probability(x - z, 0.05, order) - 0.2500001, 0, 9) for z in SAMPLES.T]
    assert result.objective == pytest.approx(sum(levels), abs=1e-5)
    assert result.chances["form"].tolist() == ["quantile"] * 2 and result.chances["exact"].all()
    assert (result.chances["probability"] <= 0.25).all() and result.verify() == 0
    assert "exact form" in result.message


def test_a_support_lowers_the_quantile():
    """A quarter of the sample (0, 0) can be moved 1 in all: along the axis, and then only along the slanted face."""
    m = pyo.ConcreteModel()
    m.z, m.x = pyo.Param(range(2), mutable=True), pyo.Var()
    m.cover, m.cost = pyo.Constraint(expr=m.x >= m.z[0]), pyo.Objective(expr=m.x)
    problem = ro.Problem(m)
    problem.uncertain(
        m.z, ro.Wasserstein([[0, 0]], 1, norm=1, support=ro.Polyhedron([[1, -1]], [1])), allow_unused=True
    )
    problem.chance(m.cover, 0.25)
    assert problem.solve("static").objective == pytest.approx(2.5, abs=1e-6)


@pytest.mark.parametrize(
    ("ambiguity", "given_up"),
    [
        (ro.Wasserstein(SAMPLES, 0), 3),
        (ro.TotalVariation(SAMPLES, 0.1), 2),
        (ro.ChiSquare(SAMPLES, 0.1), 1),  # two samples could have 0.2 + √(0.1 × 0.16) = 0.326
        (ro.KullbackLeibler(SAMPLES, 0.02), 2),  # 0.3 is 0.028 from 0.2
        (ro.KullbackLeibler(SAMPLES, 0.03), 1),
    ],
)
def test_on_the_samples_a_joint_constraint_gives_up_the_best_few(ambiguity, given_up):
    kept = itertools.combinations(SAMPLES, 10 - given_up)
    exact = cover(ambiguity, risk=0.3, joint=True, form="exact").solve("static")
    assert exact.objective == pytest.approx(min(np.max(rows, axis=0).sum() for rows in kept))
    single = cover(ambiguity, risk=0.3).solve("static")
    assert single.objective == pytest.approx(np.sort(SAMPLES, axis=0)[-1 - given_up].sum())
    for form in ("cvar", "bonferroni"):
        safe = cover(ambiguity, risk=0.3, joint=True, form=form).solve("static")
        assert safe.objective >= exact.objective - 1e-7 and "conservative" in safe.message
        assert safe.chances[["form", "exact"]].to_numpy().tolist() == [[form, False]]


@pytest.mark.parametrize("order", [1, np.inf])
def test_a_joint_constraint_in_a_ball_is_the_best_on_a_fine_grid(order):
    ball = ro.Wasserstein(SAMPLES, 0.02, norm=1, order=order)
    problem = cover(ball, risk=0.3, joint=True, form="exact")
    result = problem.solve("static")

    def probability(x):
        distances = np.sort(np.maximum(0, (x - SAMPLES).min(axis=1)))
        if order == np.inf:
            return np.mean(distances < 0.02 - 1e-7)
        return np.interp(0.02, np.cumsum([0, *distances]) / 10, np.linspace(0, 1, 11))

    grid = np.linspace(2, 3.5, 151)
    best = min(a + b for a in grid for b in grid if probability(np.array([a, b])) <= 0.3 + 1e-9)
    assert best - 0.02 <= result.objective <= best + 1e-6
    assert result.chances["probability"].iloc[0] == pytest.approx(
        probability(result.value(problem.model.x).to_numpy()), abs=1e-4
    )
    assert cover(ball, risk=0.3, joint=True).solve("static").objective >= result.objective - 1e-7


@pytest.mark.parametrize(("norm", "dual", "order"), [(1, np.inf, 1), (2, 2, 1), (np.inf, 1, np.inf)])
def test_uncertain_coefficients_against_a_search_over_directions(norm, dual, order):
    ball = ro.Wasserstein(SAMPLES, 0.03, norm, order)
    exact, safe = (knapsack(ball, risk=0.3, form=form).solve("static") for form in ("exact", "auto"))
    best = 0
    for share in np.linspace(0, 1, 401):
        x = np.array([share, 1 - share])
        loads, rate = np.sort(SAMPLES @ x)[::-1], np.linalg.norm(x, dual)
        moved = brentq(lambda t, loads=loads, rate=rate: np.maximum(t - loads[:3], 0).sum() / 10 - 0.03 * rate, 0, 9)
        best = max(best, (2 * x[0] + 3 * x[1]) * 10 / (moved if order == 1 else loads[3] + 0.03 * rate))
    assert best - 1e-6 <= exact.objective <= best * 1.002
    assert safe.objective <= exact.objective + 1e-6 and safe.chances["form"].iloc[0] == "cvar"


def test_under_moments_one_row_is_cantellis_bound():
    result = cover(ro.MeanCovariance([5, 7], [[4, 1], [1, 9]]), risk=0.1).solve("static")
    assert result.objective == pytest.approx(12 + 3 * (2 + 3)) and result.chances["exact"].all()
    assert result.chances["probability"].tolist() == pytest.approx([0.1, 0.1], abs=1e-5)
    joint = cover(ro.MeanCovariance([5, 7], [[4, 1], [1, 9]]), risk=0.2, joint=True).solve("static")
    assert joint.objective == pytest.approx(result.objective) and joint.chances["form"].tolist() == ["bonferroni"]


def test_under_moments_a_support_can_be_cheaper_than_cantellis_bound():
    problem = cover(ro.MeanCovariance([1, 2], [1, 4], ro.Box(0, 5)), risk=0.1)
    assert problem.solve("static").value(problem.model.x).tolist() == pytest.approx([4, 5], abs=1e-6)
    problem.chance(problem.model.cover, 0.1, joint=True, form="cvar")
    assert not problem.compare(["static"])["chances_exact"]["static"]


def test_both_sides_of_a_range_share_one_risk_and_a_rule_can_keep_it():
    m = pyo.ConcreteModel()
    m.z, m.width, m.y = pyo.Param(mutable=True), pyo.Var(), pyo.Var()
    m.follows = pyo.Constraint(expr=m.y == m.z)
    m.band = pyo.Constraint(expr=pyo.inequality(-1, m.y - m.width, 1))
    m.cost = pyo.Objective(expr=m.width)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.Wasserstein([-9, 0, 0.5, 1, 9], 0))
    problem.adjustable(m.y)
    problem.chance(m.band, 0.4, form="exact")
    assert problem.solve("affine").objective == pytest.approx(0, abs=1e-7)
    problem.chance(m.band, 0.39, form="exact")
    assert problem.solve("affine").status == "infeasible"
    with pytest.raises(ro.ModelError, match="holds an adjustable variable"):
        problem.solve("exact")
    with pytest.raises(ro.ModelError, match="follows is an equality"):
        problem.chance(m.follows)


def test_over_an_uncertainty_set_the_rows_hold_everywhere():
    assert cover(ro.Box(0, 4), risk=0.5).solve("static").objective == pytest.approx(8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cover(ro.Wasserstein(SAMPLES, 0.1), risk=5), "such as 0.05"),
        (lambda: cover(ro.Wasserstein(SAMPLES, 0.1), form="big-M"), "unknown"),
        (lambda: cover(ro.Wasserstein(SAMPLES, 0.1, order=2), joint=True, form="exact"), "has an exact form at"),
        (lambda: knapsack(ro.Wasserstein(SAMPLES, 0.1), bounded=False, form="exact"), "no big-M is guessed"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ro.ModelError, match=message):
        make().solve("static")


@pytest.mark.generated(16)
def test_every_form_keeps_its_risk_and_the_exact_one_is_least(seed):
    """Any decision is beaten by none whose coordinates are the samples', moved by the radius at order ∞."""
    rng = np.random.default_rng(seed)
    size, count, unit = rng.integers(1, 4), rng.integers(2, 8), 10.0 ** rng.integers(-2, 4)
    samples = unit * rng.uniform(-1, 3, (count, size)).round(rng.choice([0, 3]))
    weights, risk, radius = rng.dirichlet(np.full(count, 3.0)), rng.uniform(0.1, 0.6), rng.uniform(0.01, 0.09)
    ambiguity, reach, worst = [
        (ro.Wasserstein(samples, 0, weights=weights), 0, lambda p: p),
        (ro.Wasserstein(samples, radius * unit, order=np.inf, weights=weights), radius * unit, lambda p: p),
        (ro.TotalVariation(samples, radius, weights), 0, lambda p: p and p + radius),
        (ro.ChiSquare(samples, radius, weights), 0, lambda p: p + np.sqrt(radius * p * max(0, 1 - p))),
    ][seed % 4]

    def is_safe(x):
        return worst(weights @ (samples + reach > np.add(x, 1e-6 * unit)).any(axis=1)) <= risk

    least = min(sum(x) for x in itertools.product(*(samples + reach).T) if is_safe(x))
    for form in ("exact", "cvar", "bonferroni"):
        problem = cover(ambiguity, size, risk=risk, joint=True, form=form)
        result = problem.solve("static")
        assert result.status == "optimal" and is_safe(result.value(problem.model.x).to_numpy())
        assert form != "exact" or result.objective == pytest.approx(least, abs=1e-5 * unit)
