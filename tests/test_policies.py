"""Piecewise and covering policies, against closed forms and against each other."""

import math
from itertools import combinations, combinations_with_replacement, groupby, product

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog
from test_exact import absolute_values

import robustopt as ro
from robustopt import models


def test_a_lifted_rule_reads_as_hinges():
    problem = absolute_values(ro.Box(-1, 3), 1)
    result = problem.solve(ro.Lifted({0: [0]}))
    rule = result.rule(problem.model.y[0])
    assert list(rule.index) == ["intercept", "z[0]", "max(z[0] - 0, 0)", "max(z[0] - 1, 0)"]
    for z in (-1, -0.3, 0.5, 2, 3):
        assert result.value(problem.model.y[0], at=[z]) == pytest.approx(rule @ [1, z, max(z, 0), max(z - 1, 0)])


def two_routes():
    """Take one of two routes, whose lengths are z and 1 − z."""
    model = pyo.ConcreteModel()
    model.first, model.z = pyo.Var(within=pyo.Binary), pyo.Param(mutable=True)
    model.cost = pyo.Objective(expr=model.z * model.first + (1 - model.z) * (1 - model.first))
    problem = ro.Problem(model)
    problem.uncertain(model.z, ro.Box(0, 1))
    problem.adjustable(model.first)
    return problem


@pytest.mark.parametrize("policy", [ro.KAdaptable(2), ro.KAdaptable(2, heuristic=True), ro.Partitioned(2), "exact"])
def test_two_plans_halve_the_worst_case(policy):
    problem = two_routes()
    result = problem.solve(policy)
    assert problem.solve("static").objective == pytest.approx(1)
    assert result.objective == pytest.approx(0.5, abs=1e-5)
    assert result.evaluate([[0.1], [0.8]])["cost"].tolist() == pytest.approx([0.1, 0.2])
    assert result.verify() < 1e-6
    assert ("heuristic" in result.message) == ("heuristic" in result.policy)


def test_pieces_are_listed():
    result = two_routes().solve(ro.Partitioned(2))
    assert result.pieces["upper"].to_numpy().ravel().tolist() == pytest.approx([0.5, math.inf])
    assert result.rule()["intercept"].tolist() == [1, 0]


@pytest.mark.parametrize(("seed", "plans"), [(0, 2), (1, 2), (2, 2), (3, 3)])
def test_k_adaptable_selection_against_every_choice_of_plans(seed, plans):
    """Pick two of four items whose costs rise within a budget. For fixed plans the adversary has a linear program."""
    base = np.random.default_rng(seed).uniform(1, 1.5, 4)
    model = pyo.ConcreteModel()
    model.y, model.price = pyo.Var(range(4), within=pyo.Binary), pyo.Param(range(4), mutable=True)
    model.two = pyo.Constraint(expr=sum(model.y.values()) == 2)
    model.cost = pyo.Objective(expr=pyo.sum_product(model.price, model.y))
    problem = ro.Problem(model)
    problem.uncertain(model.price, ro.Budget(base, base, 1.5, direction="up"))
    problem.adjustable(model.y)

    def worst(chosen):
        rows = np.block([[-np.array(chosen) * base, np.ones((plans, 1))], [np.ones(4), 0]])
        return -linprog(-np.eye(5)[4], rows, [*(np.array(chosen) @ base), 1.5], bounds=[(0, 1)] * 4 + [(0, None)]).fun

    expected = min(
        map(worst, combinations([np.isin(range(4), pair) * 1.0 for pair in combinations(range(4), 2)], plans))
    )
    result = problem.solve(ro.KAdaptable(plans))
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-5))
    assert result.value(model.cost, at=result.worst_case()) == pytest.approx(expected, rel=1e-5)
    heuristic = problem.solve(ro.KAdaptable(plans, heuristic=True))
    assert heuristic.bound <= expected + 1e-6 <= heuristic.objective + 2e-6


@pytest.mark.generated(12)
def test_plans_with_uncertain_costs_against_enumeration(seed):
    """Two binaries come first and four wait. The adversary mixes five points, or on odd multiples of 3 picks one."""
    rng, plans, sense, is_finite = np.random.default_rng(seed), 2 + (seed % 4 == 0), (-1) ** (seed // 2), seed % 6 == 3
    points, rows = rng.normal(size=(5, 7)) * 10.0 ** rng.integers(-2, 4), rng.integers(-2, 3, (3, 6))
    rows[0, :2] = 0
    limits, is_equal = rows @ rng.integers(2, size=6) + rng.integers(-1, 3, 3), rng.random() < 0.2
    model = pyo.ConcreteModel()
    model.v, model.price = pyo.Var(range(6), within=pyo.Binary), pyo.Param(range(7), mutable=True)
    model.slack = pyo.Var(range(3), bounds=lambda _, i: (0, 0 if is_equal and not i else None))
    values = list(model.v.values())
    model.row = pyo.Constraint(range(3), rule=lambda m, i: np.dot(rows[i], values) + m.slack[i] == limits[i])
    model.cost = pyo.Objective(
        expr=sense * (model.price[6] + sum(model.price[j] * values[j] for j in range(6))), sense=sense
    )
    if seed % 2:  # without the slacks, some rows hold priced variables alone
        model.direct = pyo.Constraint(range(3), rule=lambda m, i: (None, np.dot(rows[i], values), limits[i]))
    problem = ro.Problem(model)
    problem.uncertain(model.price, (ro.Scenarios if is_finite else ro.ConvexHull)(points))
    problem.adjustable([*values[2:], model.slack])

    def worst(chosen):
        costs = np.array(chosen) @ points[:, :6].T + points[:, 6]
        if is_finite:
            return costs.min(axis=0).max()
        below, bounds = np.column_stack([-costs, np.ones(plans)]), [(0, 1)] * 5 + [(None, None)]
        return -linprog(-np.eye(6)[5], below, np.zeros(plans), [[1] * 5 + [0]], [1], bounds).fun

    allowed = [v for v in product((0, 1), repeat=6) if (rows @ v <= limits).all()]
    allowed = [v for v in allowed if not is_equal or rows[0] @ v == limits[0]]
    groups = [list(group) for _, group in groupby(allowed, lambda v: v[:2])]
    choices = [chosen for group in groups for chosen in combinations_with_replacement(group, plans)]
    expected = min(map(worst, choices), default=None)
    result, heuristic = (problem.solve(ro.KAdaptable(plans, heuristic)) for heuristic in (False, True))
    if expected is None:
        assert result.status == heuristic.status == "infeasible"
        return
    assert (result.status, result.algorithm) == ("optimal", "branch and bound" if is_finite else "mixture of plans")
    attained, margin = result.value(model.cost, at="worst"), 1e-5 * np.abs(points).max()
    assert [result.objective, result.bound, attained] == pytest.approx([sense * expected] * 3, abs=margin)
    assert sense * heuristic.bound <= expected + margin <= sense * heuristic.objective + 2 * margin


def covering(demands, m=6, seed=0):
    B = np.eye(m) + np.abs(np.random.default_rng(seed).normal(size=(m, m))) / math.sqrt(m)
    return models.covering(B, B, 1, 1, demands)


SETS = [
    ro.Budget(0, 1, 2.5, direction="up"),
    ro.Budget(2, [1, 2, 1, 3, 1, 2], 2),
    ro.Budget(0, 1, 1, [0.5, 0.1, 0.6, 0.2, 0.4, 0.3], "up") & ro.Budget(0, 1, 1, [0.1, 0.6, 0.2, 0.5, 0.3, 0.4], "up"),
    ro.NormBall(0, 1) & ro.Box(0, 1),
]


@pytest.mark.parametrize("demands", SETS)
@pytest.mark.parametrize("policy", ["simplex", "fast-affine"])
def test_covering_rules_are_feasible_and_attain_their_worst_case(policy, demands):
    problem = covering(demands)
    result, affine = problem.solve(policy), problem.solve("affine")
    assert result.status == "optimal" and result.verify() < 1e-6
    assert result.value(problem.model.cost, at=result.worst_case()) == pytest.approx(result.objective, rel=1e-5)
    corners = np.array([affine.worst_case(row=row) for row in problem.model.cover.values()] + [affine.worst_case()])
    runs = result.evaluate(np.random.default_rng(0).dirichlet(np.full(len(corners), 0.2), 200) @ corners)
    assert runs["feasible"].all() and runs["cost"].max() <= result.objective * (1 + 1e-6)
    assert 0 <= result.distance_to_exact().relative < 0.5
    assert policy == "simplex" or result.objective >= affine.objective * (1 - 1e-6)


@pytest.mark.parametrize("policy", ["simplex", "fast-affine"])
def test_covering_rules_are_exact_on_a_simplex_with_separate_covers(policy):
    problem = models.covering(None, np.diag([1, 2, 4]), 0, [3, 8, 4], ro.Budget(0, 1, 1, direction="up"))
    assert problem.solve(policy).objective == pytest.approx(4)


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: absolute_values(ro.Box(-1, 1)).solve("simplex"), "covering problems"),
        (lambda: two_routes().solve("lifted"), "first is an integer"),
        (lambda: two_routes().counterpart("exact"), "'affine'"),
        (lambda: models.inventory().solve(ro.KAdaptable(2)), "depends_on"),
        (lambda: ro.KAdaptable(0), "plans is 0"),
        (lambda: ro.Partitioned(rule="linear"), "'linear'"),
        (lambda: ro.Lifted(1.5), "breakpoints"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(attempt, complaint):
    with pytest.raises(ro.ModelError, match=complaint):
        attempt()


@pytest.mark.parametrize("policy", ["lifted", ro.Partitioned(4)])
def test_piecewise_rules_keep_to_depends_on(policy):
    problem = absolute_values(ro.NormBall(0, 1, norm=1), 3)
    y, z = problem.model.y, problem.model.z
    problem.adjustable(y[0], z[0])
    result = problem.solve(policy)
    seen = [result.value(y[0], at=[0.2, a, b]) for a, b in ((0.7, 0), (-0.7, 0), (0, 0.7), (0.1, -0.6))]
    assert seen == pytest.approx([seen[0]] * 4)
