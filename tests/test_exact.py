"""The exact policy beyond continuous recourse on a polytope, and what its results claim."""

import math
from itertools import combinations, product

import numpy as np
import pyomo.environ as pyo
import pytest
from random_models import RandomModel
from scipy.optimize import linprog

import robustopt as ro
from robustopt import models

pytestmark = pytest.mark.filterwarnings("ignore:.*lie outside:robustopt.RobustOptWarning")


def absolute_values(chosen, size=2):
    """The worst Σ y, with y ≥ |z|."""
    model = pyo.ConcreteModel()
    model.y, model.z = pyo.Var(range(size)), pyo.Param(range(size), mutable=True)
    model.above = pyo.Constraint(range(size), [1, -1], rule=lambda m, i, sign: m.y[i] >= sign * m.z[i])
    model.cost = pyo.Objective(expr=sum(model.y.values()))
    problem = ro.Problem(model)
    problem.uncertain(model.z, chosen, allow_unused=True)
    problem.adjustable(model.y)
    return problem


def test_affine_rules_double_the_cost_on_a_diamond():
    problem = absolute_values(ro.NormBall(0, 1, norm=1))
    table = problem.compare(["static", "affine", "lifted", "exact"])
    assert table["objective"].tolist() == pytest.approx([2, 2, 1, 1])
    assert table["distance_to_exact"].tolist() == pytest.approx([0.5, 0.5, 0, 0], abs=1e-6)
    distance = problem.solve("affine").distance_to_exact()
    assert (distance.relative, distance.absolute, distance.bound) == pytest.approx((0.5, 1, 1))
    problem.model.cost.expr *= 1e-10
    distance = problem.solve("affine").distance_to_exact()
    assert (distance.absolute / 1e-10, distance.bound / 1e-10) == pytest.approx((1, 1))


def test_recourse_on_demand_and_history():
    problem = absolute_values(ro.Budget(0, [1, 2, 3], 1.5), 3)
    result = problem.solve("exact")
    assert result.objective == pytest.approx(4)
    assert result.worst_case().abs().tolist() == pytest.approx([0, 1, 3])
    assert result.value(problem.model.y, at=[-0.5, 1, 0]).tolist() == pytest.approx([0.5, 1, 0])
    history = result.history
    assert history["bound"].is_monotonic_increasing and history["gap"].iloc[-1] <= 1e-6
    assert result.plot_history().axes[0].lines[0].get_ydata()[-1] == pytest.approx(4)
    with pytest.raises(ro.ModelError, match="follows no rule"):
        result.rule()


def test_a_ball_is_closed_by_a_rule_where_one_is_optimal():
    result = absolute_values(ro.NormBall(0, 1), 3).solve("exact", gap=1e-5)
    assert (result.status, result.objective) == ("optimal", pytest.approx(math.sqrt(3), rel=1e-5))


def test_restricted_information_gives_only_a_bound():
    problem = absolute_values(ro.NormBall(0, 1, norm=1))
    problem.adjustable(problem.model.y[0], [problem.model.z[1]])
    # Seeing z1 = 0, y0 must be 1; and y0 = 1 − |z1| with y1 = |z1| costs 1 throughout.
    assert problem.solve("exact").objective == pytest.approx(1)

    problem = absolute_values(ro.Scenarios([[1, 0, 0], [0, 1, 0]]), 3)
    y, z = problem.model.y, problem.model.z
    problem.adjustable(y[0], [z[2], z[0] + z[1]])
    result = problem.solve("exact")
    assert (result.status, result.objective, result.bound) == ("feasible", pytest.approx(2), pytest.approx(1))
    assert "only the bound" in result.message
    assert problem.solve(ro.Exact(foresight=True)).objective == pytest.approx(1)


@pytest.mark.generated(20)
def test_integer_recourse_with_uncertain_coefficients_on_scenarios(seed):
    """Buy x now; then pack whole items y, whose yields are uncertain, to meet a need of 10."""
    rng = np.random.default_rng(seed)
    yields, prices = rng.uniform(1, 5, (4, 3)), rng.uniform(1, 5, 3)
    model = pyo.ConcreteModel()
    model.x = pyo.Var(within=pyo.Integers, bounds=(0, 6))
    model.y = pyo.Var(range(3), within=pyo.Integers, bounds=(0, 2))
    model.a = pyo.Param(range(3), mutable=True)
    model.need = pyo.Constraint(expr=model.x + pyo.sum_product(model.a, model.y) >= 10)
    model.cost = pyo.Objective(expr=0.9 * model.x + sum(prices[j] * model.y[j] for j in range(3)))
    problem = ro.Problem(model)
    problem.uncertain(model.a, ro.Scenarios(yields))
    problem.adjustable(model.y)

    plans = np.array(list(product(range(3), repeat=3)))
    costs = np.array([np.where(x + yields @ plans.T >= 10, 0.9 * x + plans @ prices, np.inf) for x in range(7)])
    assert problem.solve("exact").objective == pytest.approx(costs.min(axis=2).max(axis=1).min())
    pairs = np.array(list(combinations(range(len(plans)), 2)))
    best_pair = costs[:, :, pairs].min(axis=3).max(axis=1).min()
    assert problem.solve(ro.KAdaptable(2)).objective == pytest.approx(best_pair)
    assert problem.solve(ro.KAdaptable(2, heuristic=True)).objective >= best_pair - 1e-6


@pytest.mark.parametrize("seed", [20101, 20111])
def test_a_start_for_part_of_the_integers_gives_no_false_bound(seed):
    test_integer_recourse_with_uncertain_coefficients_on_scenarios(seed)


def test_integer_recourse_on_an_interval_gives_bounds():
    model = pyo.ConcreteModel()
    model.whole, model.part = pyo.Var(within=pyo.NonNegativeIntegers), pyo.Var(within=pyo.NonNegativeReals)
    model.z = pyo.Param(mutable=True)
    model.split = pyo.Constraint(expr=model.whole + model.part == model.z)
    model.cost = pyo.Objective(expr=model.part)
    problem = ro.Problem(model)
    problem.uncertain(model.z, ro.Box(0, 2))
    problem.adjustable([model.whole, model.part])
    result = problem.solve("exact")
    assert result.bound <= 1 <= result.objective + 1e-6 < 2  # the supremum of a fractional part


def test_whole_parameters_are_not_relaxed():
    model = pyo.ConcreteModel()
    model.top, model.z = pyo.Var(), pyo.Param(range(2), mutable=True)
    model.above = pyo.Constraint(expr=model.top >= 3 * model.z[0] + 2 * model.z[1])
    model.cost = pyo.Objective(expr=model.top)
    problem = ro.Problem(model)
    problem.uncertain(model.z, ro.Box(0, 1) & ro.Polyhedron([2, 2], 3) & ro.Integers())
    problem.adjustable(model.top)
    assert problem.compare(["static", "affine", "exact"])["objective"].tolist() == pytest.approx([3, 3, 3])


@pytest.mark.parametrize("most_listed", [0, 1000])
@pytest.mark.parametrize("outages", [1, 2])
def test_n_minus_k_against_every_outage(outages, most_listed):
    rng = np.random.default_rng(outages)
    building, running = rng.uniform(1, 3, 5), rng.uniform(1, 9, 5)
    model = pyo.ConcreteModel()
    model.size, model.output = (pyo.Var(range(5), within=pyo.NonNegativeReals) for _ in range(2))
    model.up = pyo.Param(range(5), mutable=True)
    model.limit = pyo.Constraint(range(5), rule=lambda m, i: m.output[i] <= m.up[i] * m.size[i])
    model.served = pyo.Constraint(expr=sum(model.output.values()) >= 10)
    model.cost = pyo.Objective(expr=sum(building[i] * model.size[i] + running[i] * model.output[i] for i in range(5)))
    problem = ro.Problem(model)
    problem.uncertain(model.up, ro.Budget(1, 1, outages + 0.5, direction="down") & ro.Integers())
    problem.adjustable(model.output)

    states = [np.isin(range(5), out, invert=True) for out in combinations(range(5), outages)]
    each, ones = np.eye(len(states)), np.ones((len(states), 1))
    rows = np.block(
        [
            [-np.vstack([np.diag(up * 1.0) for up in states]), np.eye(5 * len(states)), np.zeros((5 * len(states), 1))],
            [0 * ones * building, -np.kron(each, np.ones(5)), 0 * ones],
            [ones * building, np.kron(each, running), -ones],
        ]
    )
    expected = linprog(np.eye(rows.shape[1])[-1], rows, np.repeat([0] * 5 + [-10, 0], len(states))).fun
    result = problem.solve(ro.Exact(most_listed=most_listed))
    assert result.objective == pytest.approx(expected, rel=1e-6)
    assert set(result.worst_case()) <= {0, 1}


def test_an_integer_set_too_large_to_list():
    """The worst weighted sum is a knapsack problem, solved here by dynamic programming."""
    rng = np.random.default_rng(0)
    weights, gains = rng.integers(3, 20, 25), rng.uniform(1, 9, 25)
    best = np.zeros(101)
    for weight, gain in zip(weights, gains, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + gain)
    problem = models.covering(None, np.eye(25), 0, gains, ro.Box(0, 1) & ro.Polyhedron(weights, 100.5) & ro.Integers())
    assert problem.solve("exact").objective == pytest.approx(best[-1], rel=1e-6)


def test_a_listing_of_vertices_gives_way_to_the_time_limit(monkeypatch):
    """Eight million bases to try, on a clock that gains a second with each batch of them.

    The worst Σ |z| is 8, at a corner of the box that the other rows leave alone."""
    clock, solve = [0.0], np.linalg.solve

    def slow(matrices, sides):
        clock[0] += matrices.ndim == 3
        return solve(matrices, sides)

    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr(np.linalg, "solve", slow)
    cuts = ro.Polyhedron(np.random.default_rng(0).uniform(0.5, 1, (15, 8)), np.full(15, 2))
    result = absolute_values(ro.Box(-1, 1) & cuts, 8).solve(ro.Exact(most_listed=10**6), time_limit=100)
    assert (result.status, result.objective, result.seconds) == ("optimal", pytest.approx(8), 50)


def test_a_time_limit_of_zero_claims_nothing():
    result = absolute_values(ro.Box(-1, 1)).solve("exact", time_limit=0)
    assert (result.status, result.has_solution, result.bound) == ("time_limit", False, -math.inf)


def test_a_price_that_magnifies_the_tolerance_is_mentioned():
    problem = models.covering(None, np.eye(2), 0, [1, 1e8], ro.Box([0, -1], [1, 0]))
    assert "million times" in problem.solve("exact").message


@pytest.mark.generated(20, 60)
def test_lazy_rows_change_no_answer(seed):
    drawn = RandomModel.two_stage(seed)
    problem = drawn.problem()
    problem.lazy(problem.model.row)
    methods = [("static", {}), ("affine", {}), ("exact", {})]
    if drawn.integer.any():
        methods.append(("affine", {"algorithm": "decomposition"}))
    for policy, options in methods:
        status, objective = drawn.enumerate(policy)
        result = problem.solve(policy, **options)
        assert result.status == status
        if status == "optimal":
            assert result.objective == pytest.approx(objective, rel=1e-5, abs=1e-5)
            assert result.evaluate(drawn.vertices)["feasible"].all()
