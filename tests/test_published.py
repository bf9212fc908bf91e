"""Instances from papers. The values are published, or were computed without this library."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog

import robustopt as ro
from robustopt import models
from robustopt.experiments.papers.families import bipartite_network, nearest_corner, simplex_and_two_points, two_buses
from robustopt.experiments.papers.instances import DISTANCES, stock_portfolio, three_sites


@pytest.mark.parametrize(
    ("policy", "deviation", "lag", "worst", "nominal"),
    [
        ("static", 0, 1, 33822.462, 33822.462),
        ("static", 0.025, 1, 35279.102, 35279.102),
        ("affine", 0.025, 1, 35104.669, 33932.248),
        ("affine", 0.05, 1, 36389.470, 34072.569),
        ("affine", 0.1, 1, 38990.239, 34415.890),
        ("affine", 0.2, 1, 44272.8275, 35076.7368),
        ("affine", 0.2, 0, 44198.646, 34681.083),
        ("affine", 0.2, 2, 44582.500, 35739.880),
    ],
)
def test_inventory(policy, deviation, lag, worst, nominal):
    problem = models.inventory(deviation, lag)
    assert problem.solve(policy).objective == pytest.approx(worst, abs=0.005)
    cheapest = problem.solve(policy, cheapest_at_nominal=True)
    assert cheapest.objective == pytest.approx(worst, abs=0.005)
    assert cheapest.value(problem.model.cost) == pytest.approx(nominal, rel=1e-6)
    assert cheapest.verify() < 1e-5


@pytest.mark.parametrize(
    ("policy", "deviation", "lag"), [("static", 0.05, 1), ("static", 0.2, 1), ("affine", 0.2, 3), ("affine", 0.2, 4)]
)
def test_inventory_infeasible(policy, deviation, lag):
    result = models.inventory(deviation, lag).solve(policy)
    assert result.status == "infeasible"
    assert any(row.startswith("stock[") for row in result.conflict.rows)


def test_inventory_counterpart_is_compact():
    assert models.inventory().counterpart("affine").nvariables() < 3000


WEALTH = [1.2, 1.170890, 1.160109, 1.152676, 1.147281, 1.142156, 1.137032, 1.131908, 1.126784, 1.126685]


@pytest.mark.parametrize(("budget", "wealth"), list(zip(range(0, 50, 5), WEALTH, strict=True)))
def test_bertsimas_sim_portfolio(budget, wealth, algorithm):
    result = stock_portfolio(budget).solve("static", algorithm=algorithm, gap=1e-8)
    assert result.objective == pytest.approx(wealth, abs=1e-6)


@pytest.mark.parametrize(
    ("demands", "cost"),
    [
        (ro.NormBall(0, 10 * math.sqrt(8)), 1950.8441),
        (ro.Budget(0, 20, math.sqrt(8), direction="up"), 1310.1289),
        (ro.Box(0, 20) & ro.Polyhedron(np.ones(8), 20 * math.sqrt(8)), 1310.1289),
    ],
)
def test_xu_burer_lot_sizing(demands, cost):
    assert models.lot_sizing(DISTANCES, 20, 20, demands).solve("affine").objective == pytest.approx(cost, abs=1e-3)


def zeng_zhao():
    base = np.array([206, 274, 220])
    rows = np.array([[1, 1, 1], [1, 1, 0]])
    return three_sites(ro.Box(base, base + 40) & ro.Polyhedron(rows, rows @ base + 40 * np.array([1.8, 1.2])))


@pytest.mark.parametrize("algorithm", ["dual", "cuts", "decomposition"])
def test_zeng_zhao_affine_rules_reach_the_exact_value(algorithm):
    assert zeng_zhao().solve("affine", algorithm=algorithm).objective == pytest.approx(33680)


def test_zeng_zhao_exact():
    problem = zeng_zhao()
    for policy in ("exact", ro.Exact(most_listed=0)):
        result = problem.solve(policy)
        assert (result.status, result.objective, result.bound) == ("optimal", *[pytest.approx(33680)] * 2)
        assert result.value(problem.model.open).tolist() == [1, 0, 1]
        assert result.value(problem.model.cost, at=result.worst_case()) == pytest.approx(33680)


def test_xu_burer_exact_bounds_meet_the_published_interval():
    """Xu and Burer prove that the value is in [1573.8, 1794.0], and affine rules give 1950.8."""
    result = models.lot_sizing(DISTANCES, 20, 20, ro.NormBall(0, 10 * math.sqrt(8))).solve(ro.Exact(pieces=1))
    assert result.status == "feasible" and "Only bounds" in result.message
    assert 1573.8 <= result.bound <= 1794.0 and result.bound <= result.objective <= 1950.85


@pytest.mark.parametrize(("m", "cost"), [(10, 1.14372), (16, 1.23077), (20, 1.27322)])
def test_bertsimas_goyal(m, cost):
    assert simplex_and_two_points(m).solve("affine").objective == pytest.approx(cost, abs=1e-5)
    assert simplex_and_two_points(m).solve("exact").objective == pytest.approx(1)


def test_affine_rules_are_optimal_on_a_simplex():
    rng = np.random.default_rng(0)
    B, corners = np.eye(5) + rng.random((5, 5)), rng.random((6, 5))
    exact = max(linprog(np.ones(5), -B, -h).fun for h in corners)
    assert models.covering(None, B, 0, 1, ro.ConvexHull(corners)).solve("affine").objective == pytest.approx(exact)


@pytest.mark.parametrize("half", [2, 3, 5])
def test_el_housni_goyal(half):
    assert bipartite_network(2 * half).solve("affine").objective == pytest.approx(half - 1)
    assert bipartite_network(2 * half).solve("exact").objective == pytest.approx(0, abs=1e-7)


def test_lorca_has_a_two_stage_dispatch_but_no_causal_one():
    assert two_buses(causal=False).solve("affine").status == "optimal"
    assert two_buses(causal=True).solve("affine").status == "infeasible"
    assert two_buses(causal=False).solve("exact").status == "optimal"
    assert two_buses(causal=True).solve("exact").status == "infeasible"


@pytest.mark.parametrize("size", [1, 2])
def test_hanasusanto_needs_a_plan_for_each_corner(size):
    problem = nearest_corner(size)
    assert problem.solve(ro.KAdaptable(2**size - 1)).status == "infeasible"
    enough = problem.solve(ro.KAdaptable(2**size))
    assert enough.status == "optimal" and enough.verify() < 1e-6
    assert enough.value(problem.model.y, at=[0.9] * size).tolist() == [1] * size


def covering_matrix(m, seed):
    return np.eye(m) + np.abs(np.random.default_rng(seed).normal(size=(m, m))) / math.sqrt(m)


@pytest.mark.parametrize(("m", "ratio"), [(10, 1.09), (20, 1.13)])
def test_el_housni_goyal_fast_affine_cost_ratio(m, ratio):
    ratios = []
    for seed in range(10):
        B, budget = covering_matrix(m, seed), np.random.default_rng(seed).uniform(1, 2) * math.sqrt(m)
        problem = models.covering(B, B, 1, 1, ro.Budget(0, 1, budget, direction="up"))
        ratios.append(problem.solve("fast-affine").objective / problem.solve("affine").objective)
    assert min(ratios) >= 1 - 1e-7 and np.mean(ratios) == pytest.approx(ratio, abs=0.04)
