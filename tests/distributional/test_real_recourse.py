"""Two-stage problems over Wasserstein balls, against one linear program over every point that can matter."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from random_distributional import Maxima, check_worst_case, random_ball, random_criterion
from scipy.optimize import linprog

import robustopt as ro
from robustopt import models
from robustopt.evaluation import expected


def covering_data(seed, size, count):
    rng = np.random.default_rng(seed)
    B = np.eye(size) + rng.uniform(0, 0.6, (size, size))
    return B, rng.uniform(0.5, 1, size), rng.uniform(1, 2, size), rng.uniform(0.1, 0.7, (count, size)).round(2)


def enumerated(B, c, d, samples, radius, order):
    """On the unit box, a 1-norm ball of order 1 moves each coordinate to an end or not at all, and an ∞-norm ball of
    order ∞ moves to a corner. The variables are x, λ, the heights, and a recourse for each point."""
    count = len(samples)
    ends = [
        [(0, v, 1) if order == 1 else (max(0, v - radius), min(1, v + radius)) for v in sample] for sample in samples
    ]
    source, points = map(
        np.array, zip(*[(i, p) for i in range(count) for p in itertools.product(*ends[i])], strict=True)
    )
    each, lengths = sp.eye(len(points)), np.abs(points - samples[source]).sum(axis=1, keepdims=True) * (order == 1)
    rows = sp.bmat(
        [
            [-np.tile(B, (len(points), 1)), None, None, sp.kron(each, -B)],
            [None, -lengths, -np.eye(count)[source], sp.kron(each, [d])],
        ]
    )
    cost = np.concatenate([c, [radius], np.full(count, 1 / count), np.zeros(points.size)])
    return linprog(cost, rows, np.concatenate([-points.ravel(), np.zeros(len(points))])).fun


@pytest.mark.parametrize("order", [1, np.inf])
@pytest.mark.parametrize(("seed", "size", "count", "radius"), [(0, 2, 6, 0.1), (1, 3, 4, 0.4), (2, 5, 3, 0.2)])
def test_covering_matches_enumeration_with_the_policies_in_order(seed, size, count, radius, order):
    B, c, d, samples = covering_data(seed, size, count)
    problem = models.covering(B, B, c, d, ro.Wasserstein(samples, radius, order, order, ro.Box(0, 1)))
    table = problem.compare(["exact", "per-sample", "affine", "static"])
    assert table["objective"]["exact"] == pytest.approx(enumerated(B, c, d, samples, radius, order), rel=1e-6)
    assert (table["status"] == "optimal").all() and table["violation"].max() <= 1e-6
    assert (np.diff(table["objective"]) >= -1e-6).all()


@pytest.mark.generated(30, also=[40193])
def test_a_maximum_in_disguise_has_the_value_of_the_maximum(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 4)
    if seed % 2:  # the proof that more parameters would get
        monkeypatch.setattr(expected, "_FEW_PARAMETERS", 0)
    ball, loss, criterion = random_ball(rng, size, most=4), Maxima.random(rng, size), random_criterion(rng)
    problem = loss.problem(ball.declared(), disguised=True)
    result = problem.solve("exact", criterion=criterion)
    assert (result.status, result.algorithm) == ("optimal", "scenario generation")
    plain = loss.problem(ball.declared()).solve("exact", criterion=criterion)
    assert result.objective == pytest.approx(plain.objective, rel=1e-6, abs=1e-6)
    x = result.value(problem.model.x).to_numpy()
    check_worst_case(ball, result, criterion, lambda points: loss.losses(x, points), rng)
    rules = problem.solve("per-sample", criterion=criterion)
    assert rules.objective >= result.objective - 1e-6 * max(1, abs(result.objective))
    slack = 1e-6 * max(1, abs(rules.objective))  # rows hold to 1e-6 of their terms, which are costs here
    assert rules.verify() <= slack and rules.worst_case().value <= rules.objective + slack


def two_suppliers(ambiguity, most=10):
    """Two supplies share one capacity, bought at 1 a unit. Each unit delivered costs 1 or 2."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param([0, 1], mutable=True)
    m.capacity, m.supply = pyo.Var(bounds=(0, most)), pyo.Var([0, 1], within=pyo.NonNegativeReals)
    m.served = pyo.Constraint([0, 1], rule=lambda m, i: m.supply[i] >= m.demand[i])
    m.shared = pyo.Constraint(expr=m.supply[0] + m.supply[1] <= m.capacity)
    m.cost = pyo.Objective(expr=m.capacity + m.supply[0] + 2 * m.supply[1])
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ambiguity)
    problem.adjustable(m.supply)
    return problem


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("options", "capacity"),
    [
        ({"support": ro.Box(0, 4)}, 8),
        ({"support": ro.NormBall(2, 2)}, 4 + 8**0.5),
        ({"support": ro.Box(-np.inf, 3), "order": 2}, 6),
        ({"order": np.inf}, 4 + 0.1 * 2**0.5),
    ],
)
def test_the_recourse_must_be_feasible_wherever_a_distribution_can_go(options, capacity, lazy):
    problem = two_suppliers(ro.Wasserstein([[1, 2], [2, 2]], 0.1, **options))
    if lazy:
        problem.lazy(problem.model.shared)
    result = problem.solve("exact")
    assert result.status == "optimal" and result.verify() <= 1e-6
    assert result.objective == pytest.approx(capacity + 5.5 + 0.1 * 5**0.5, rel=1e-6)


def test_an_infeasible_recourse_is_proved_so_and_named():
    result = two_suppliers(ro.Wasserstein([[1, 2]], 0.1, support=ro.Box(0, 6))).solve("exact")
    assert result.status == "infeasible" and "shared" in result.conflict.rows
    assert two_suppliers(ro.Wasserstein([[1, 2]], 0.1), most=None).solve("exact").status == "infeasible"


def test_a_rule_for_each_sample_can_be_read_and_keeps_the_rows():
    samples = np.array([[1, 2], [2, 1]])
    problem = two_suppliers(ro.Wasserstein(samples, 0.3, norm=1, support=ro.Box(0, 4)))
    result = problem.solve("per-sample")
    points = np.random.default_rng(0).uniform(0, 4, (50, 2))
    for number, sample in enumerate(samples):
        rule = result.rule().loc[number]
        assert list(rule.columns) == ["intercept", "demand[0]", "demand[1]", "transport cost"]
        supply = np.column_stack([np.ones(50), points, np.abs(points - sample).sum(axis=1)]) @ rule.to_numpy().T
        assert (supply >= points - 1e-7).all() and (supply.sum(axis=1) <= 8 + 1e-7).all()
    assert result.distance_to_exact().bound == pytest.approx(8 + 4.5 + 0.6)


def test_rules_for_each_sample_approach_the_sample_average_at_order_2():
    B, c, d, samples = covering_data(3, 3, 5)
    problem = models.covering(B, B, c, d, ro.Wasserstein(samples, 0, order=2, support=ro.Box(0, 1)))
    average, *values = (result.objective for result in problem.solve_path([0, 1e-5, 1e-3, 0.1], "per-sample"))
    assert average - 1e-7 <= values[0] <= min(values[1], average + 1e-3) and values[1] <= values[2]


def test_without_a_proof_only_bounds_are_claimed():
    B, c, d, samples = covering_data(5, 9, 3)
    problem = models.covering(B, B, c, d, ro.Wasserstein(samples, 0.3, support=ro.Box(0, 1)))
    result = problem.solve("exact")
    assert result.status == "feasible" and "No exact proof" in result.message
    assert result.bound <= result.worst_case().value * (1 + 1e-6) <= result.objective * (1 + 2e-6)
    assert result.objective == pytest.approx(problem.solve("per-sample").objective, rel=1e-6)


def test_integer_recourse_is_exact_on_the_samples_and_refused_off_them():
    def trucks(radius):
        m = pyo.ConcreteModel()
        m.load_, m.trucks = pyo.Param(mutable=True), pyo.Var(within=pyo.NonNegativeIntegers)
        m.carried = pyo.Constraint(expr=2 * m.trucks >= m.load_)
        m.cost = pyo.Objective(expr=m.trucks)
        problem = ro.Problem(m)
        problem.uncertain(m.load_, ro.Wasserstein([1, 2, 5], radius, support=ro.Box(0, 6)))
        problem.adjustable(m.trucks)
        return problem.solve("exact")

    assert trucks(0).objective == pytest.approx(5 / 3)
    with pytest.raises(ro.ModelError, match="trucks is an integer"):
        trucks(0.1)


def test_restricted_information_is_never_ignored():
    problem = two_suppliers(ro.Wasserstein([[1, 2], [2, 2]], 0.1, support=ro.Box(0, 4)))
    problem.adjustable(problem.model.supply[1], depends_on=problem.model.demand[0])
    with pytest.raises(ro.ModelError, match=r"restricts supply\[1\]"):
        problem.solve("exact")
    assert problem.solve("affine").objective == pytest.approx(8 + 1.6 + 8)
    assert problem.solve(ro.Exact(foresight=True)).objective == pytest.approx(8 + 5.5 + 0.1 * 5**0.5)
