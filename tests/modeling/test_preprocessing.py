"""Scaling and big-M tightening change no answer, and every answer is given in the model's units."""

from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy.optimize import linprog

import robustopt as ro
from robustopt import models

TRANSPORT_COSTS = np.array([[22.0, 33, 24], [33, 23, 30], [20, 25, 27]])
FIXED_COSTS = np.array([400.0, 414, 326])
CAPACITY_COSTS = np.array([18.0, 25, 20])
DEMANDS = np.array([206.0, 274, 220])


@pytest.mark.parametrize("policy", ["affine", "exact", ro.Exact(most_listed=0)])
@pytest.mark.parametrize(("money", "quantity"), list(product([1e-6, 1e7], [1e-3, 1e4])))
def test_solve_location_in_other_units_matches_published_value(money, quantity, policy):
    """Zeng and Zhao (2013) give 33,680."""
    rows = np.array([[1, 1, 1], [1, 1, 0]])
    limits = rows @ DEMANDS + 40 * np.array([1.8, 1.2])
    demands = ro.Box(quantity * DEMANDS, quantity * (DEMANDS + 40)) & ro.Polyhedron(rows, quantity * limits)
    costs = money / quantity * TRANSPORT_COSTS, money * FIXED_COSTS, money / quantity * CAPACITY_COSTS
    result = models.facility_location(*costs, 800 * quantity, demands).solve(policy)
    assert result.status == "optimal"
    assert (result.objective / money, result.bound / money) == pytest.approx((33_680, 33_680), rel=1e-5)


@pytest.mark.parametrize("big_m", [1e3, 1e6, 1e9, 1e12])
@pytest.mark.parametrize("uncertainty", [ro.Scenarios([DEMANDS]), ro.KullbackLeibler([DEMANDS, DEMANDS], 0.1)])
def test_solve_with_loose_big_m_matches_enumeration(uncertainty, big_m):
    unit_costs = TRANSPORT_COSTS + CAPACITY_COSTS[:, None]
    subsets = [np.array(is_open) for is_open in product([False, True], repeat=3) if any(is_open)]
    expected = min(FIXED_COSTS[is_open].sum() + unit_costs[is_open].min(axis=0) @ DEMANDS for is_open in subsets)
    problem = models.facility_location(TRANSPORT_COSTS, FIXED_COSTS, CAPACITY_COSTS, big_m, uncertainty)
    result = problem.solve("exact")
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected))
    assert result.verify() < 1e-6
    # The slack is that of the given M, not of the tightened one.
    site = int(result.value(problem.model.open).idxmax())
    assert result.slack(problem.model.built[site]) == pytest.approx(big_m - result.value(problem.model.capacity[site]))


@pytest.mark.parametrize("policy", ["static", "affine", "exact"])
def test_solve_with_big_m_on_free_capacity_proves_bound(policy):
    """The objective does not bound a capacity that has no cost. Site 2 alone is the cheapest."""
    demands = ro.Box(DEMANDS / 1e3, DEMANDS / 500)
    result = models.facility_location(TRANSPORT_COSTS, FIXED_COSTS, 0, 1e12, demands).solve(policy)
    expected = FIXED_COSTS[2] + TRANSPORT_COSTS[2] @ DEMANDS / 500
    assert (result.status, result.objective, result.bound) == ("optimal", *[pytest.approx(expected)] * 2)


@pytest.mark.parametrize("big_m", [1e6, 1e9])
def test_solve_with_binding_big_m_keeps_it(big_m):
    """The optimum lies far beyond the magnitude of the other data, so the restricted solve is not optimal."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.setup = pyo.Var(within=pyo.Binary)
    m.make = pyo.Var(within=pyo.NonNegativeReals)
    m.linked = pyo.Constraint(expr=m.make <= big_m * m.setup)
    m.served = pyo.Constraint(expr=m.make >= m.demand)
    m.profit = pyo.Objective(expr=m.make - 10 * m.setup, sense=pyo.maximize)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Box(1, 2))
    result = problem.solve("static")
    assert (result.status, result.objective) == ("optimal", pytest.approx(big_m - 10))
    assert (result.history["bound"] >= (big_m - 10) * (1 - 1e-6)).all()


@pytest.mark.parametrize("uncertainty", [ro.Box(1, 3), ro.NormBall(2, 1)])
@pytest.mark.parametrize("as_constraint", [False, True])
def test_solve_with_binding_large_limit_enforces_it(as_constraint, uncertainty):
    m = pyo.ConcreteModel()
    m.price = pyo.Param([0, 1], mutable=True)
    m.x = pyo.Var([0, 1], bounds=(1, None if as_constraint else 1e9))
    m.limit = pyo.Constraint([0, 1] * as_constraint, rule=lambda m, i: m.x[i] + 1e-3 * m.x[1 - i] <= 1.001e9)
    m.profit = pyo.Objective(expr=m.price[0] * m.x[0] + m.price[1] * m.x[1], sense=pyo.maximize)
    problem = ro.Problem(m)
    problem.uncertain(m.price, uncertainty)
    expected = 2e9 if isinstance(uncertainty, ro.Box) else (4 - 2**0.5) * 1e9
    assert problem.solve("static").objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("policy", ["static", "affine", "exact"])
@pytest.mark.parametrize("big_m", [1e3, 1e8])
def test_solve_with_uncertain_big_m_matches_closed_form(big_m, policy):
    """Site 0 alone is the cheapest: 42 + 5 * 18."""
    sites = range(4)
    m = pyo.ConcreteModel()
    m.p = pyo.Param(["demand", "availability"], mutable=True)
    m.open = pyo.Var(sites, within=pyo.Binary)
    m.make = pyo.Var(sites, bounds=lambda m, i: (0, [None, 4, 12, 11][i]))
    m.linked = pyo.Constraint(sites, rule=lambda m, i: m.make[i] <= big_m * m.p["availability"] * m.open[i])
    m.served = pyo.Constraint(expr=sum(m.make.values()) >= m.p["demand"])
    m.cost = pyo.Objective(expr=sum([42, 25, 51, 39][i] * m.open[i] + [5, 7, 4, 4][i] * m.make[i] for i in sites))
    problem = ro.Problem(m)
    problem.uncertain(m.p, ro.Ellipsoid([15, 0.9], [9, 0.005]))
    problem.adjustable(m.make)
    result = problem.solve(policy)
    assert (result.status, result.objective) == ("optimal", pytest.approx(132, rel=1e-5))


@pytest.mark.parametrize("penalty", [1e5, 1e7, 1e9])
@pytest.mark.parametrize(
    ("uncertainty", "policy"),
    [
        (ro.KullbackLeibler([[10] * 5, [13.5] * 5], 0.1), "exact"),
        (ro.NormBall(10, 3.5), "affine"),
        (ro.Box(10, 13.5), "lifted"),
        (ro.Box(10, 13.5), "exact"),
    ],
)
def test_solve_with_huge_penalty_matches_closed_form(uncertainty, policy, penalty):
    """Four batches of 3 and 1.5 single units cover the largest demand, 13.5, at a cost of 11.5."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(range(5), mutable=True)
    m.single = pyo.Var(within=pyo.NonNegativeReals)
    m.batches = pyo.Var(within=pyo.NonNegativeIntegers)
    m.shortfall = pyo.Var(range(5), within=pyo.NonNegativeReals)
    m.served = pyo.Constraint(range(5), rule=lambda m, i: m.single + 3 * m.batches + m.shortfall[i] >= m.demand[i])
    m.cost = pyo.Objective(expr=m.single + 2.5 * m.batches + penalty * sum(m.shortfall.values()))
    problem = ro.Problem(m)
    problem.uncertain(m.demand, uncertainty)
    problem.adjustable(m.shortfall)
    result = problem.solve(policy)
    assert (result.status, result.objective, result.bound) == ("optimal", *[pytest.approx(11.5)] * 2)
    assert result.verify() < 1e-6
    if policy == "exact":  # outside the set, the recourse pays the penalty
        assert result.evaluate([[14.5, 10, 10, 10, 10]])["cost"][0] == pytest.approx(11.5 + penalty)


@pytest.mark.parametrize(("target", "domain"), [(1e6, pyo.Integers), (1e5, pyo.Reals), (1e7, pyo.Reals)])
def test_solve_with_canceling_cost_terms_claims_only_proved_gap(target, domain):
    """The optimum is x = target + 2, at a cost of 44, while the expanded square has terms of target**2."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.x = pyo.Var(within=domain)
    m.y = pyo.Var(within=pyo.NonNegativeReals)
    m.served = pyo.Constraint(expr=m.x + m.y >= m.demand)
    m.cost = pyo.Objective(expr=(m.x - target) ** 2 + 4 * m.y)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Box(target + 8, target + 12))
    result = problem.solve("static")
    assert result.bound <= 44 * (1 + 1e-5)
    assert result.objective == pytest.approx(44, rel=1e-5 if result.status == "optimal" else 1e-2)


def test_solve_with_decaying_stock_matches_scipy():
    """Equilibrating the matrix alone would give period t the unit 0.5**t."""
    period_count = 60
    prices = 1 + np.arange(period_count) % 3 * 2.0
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(range(period_count), mutable=True)
    m.buy = pyo.Var(range(period_count), within=pyo.NonNegativeReals)
    m.stock = pyo.Var(range(period_count), within=pyo.NonNegativeReals)
    m.balance = pyo.Constraint(
        range(period_count), rule=lambda m, t: m.stock[t] + m.demand[t] <= m.buy[t] + (t and 0.5 * m.stock[t - 1])
    )
    m.cost = pyo.Objective(expr=sum(prices[t] * m.buy[t] for t in range(period_count)))
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Box(1e-4, 2e-4))
    matrix = np.hstack([-np.eye(period_count), np.eye(period_count) - 0.5 * np.eye(period_count, k=-1)])
    expected = linprog(np.r_[prices, 0 * prices], matrix, -np.ones(period_count)).fun * 2e-4
    assert problem.solve("static").objective == pytest.approx(expected)


def build_rush_problem(money, quantity, uncertainty=None):
    """Stock up to 8 costs 1 now, and a shortfall costs 3 later. Each component has a unit of its own."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True, initialize=10 * quantity)
    m.stock = pyo.Var(bounds=(0, 8e3 * quantity))
    m.rush = pyo.Var(within=pyo.NonNegativeReals)
    m.served = pyo.Constraint(expr=1e-2 * (m.stock / 1e3 + m.rush) == 1e-2 * m.demand)
    m.cost = pyo.Objective(expr=money / quantity * (m.stock / 1e3 + 3 * m.rush))
    problem = ro.Problem(m)
    problem.uncertain(m.demand, uncertainty or ro.Box(8 * quantity, 12 * quantity))
    problem.adjustable(m.rush)
    return problem


def match_relative(expected):
    return pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(("money", "quantity"), [(1e-9, 1e4), (1e7, 1e-5)])
def test_result_answers_in_model_units(money, quantity):
    problem = build_rush_problem(money, quantity)
    m = problem.model
    for policy in ("affine", "exact", "lifted", ro.Partitioned(2)):
        result = problem.solve(policy)
        assert (result.objective, result.history["bound"].iloc[-1]) == match_relative((20 * money, 20 * money))
        assert result.value([m.stock, m.rush], at=[11 * quantity]).tolist() == match_relative(
            [8e3 * quantity, 3 * quantity]
        )
        assert result.worst_case(m.demand) == match_relative(12 * quantity)
        assert result.distance_to_exact().bound == match_relative(20 * money)
    assert result.pieces.loc[0, ("upper", "demand")] == match_relative(10 * quantity)
    lifted = problem.solve(ro.Lifted([11 * quantity])).rule(m.rush)
    assert f"max(demand - {11 * quantity:.10g}, 0)" in lifted.index

    result = problem.solve("affine")
    assert result.rule(m.rush).tolist() == match_relative([-8 * quantity, 1])
    for reoptimize in (False, True):
        runs = result.evaluate([[13 * quantity]], track=m.rush, reoptimize=reoptimize)
        assert (runs["cost"][0], runs["rush"][0]) == match_relative((23 * money, 5 * quantity))
    runs = result.evaluate([[7.99 * quantity]])
    assert (runs["feasible"][0], runs["violation"][0]) == (False, match_relative(0.01 * quantity))

    nominal = problem.solve("nominal")
    assert (nominal.verify(), nominal.slack(m.served)) == match_relative((0.02 * quantity, -0.02 * quantity))
    conflict = problem.solve("static").conflict
    assert conflict.rows == ["served"]
    assert np.ptp(conflict.realisations["demand"]) >= 2 * quantity * (1 - 1e-6)


@pytest.mark.parametrize(("money", "quantity"), [(1e-9, 1e4), (1e7, 1e-5)])
@pytest.mark.parametrize("policy", ["affine", "exact", "per-sample"])
def test_worst_distribution_is_in_model_units(money, quantity, policy):
    ball = ro.Wasserstein(quantity * np.array([9, 10]), quantity / 2, support=ro.Box(8 * quantity, 12 * quantity))
    result = build_rush_problem(money, quantity, ball).solve(policy)
    worst = result.worst_case()
    assert (result.objective, worst.value) == match_relative((14 * money, 14 * money))
    assert worst.weights @ worst.atoms["demand"] == match_relative(10 * quantity)


def test_solve_with_unknown_policy_subclass_raises():
    class QuadraticRule(ro.Affine):
        name = "quadratic"

    with pytest.raises(ro.ModelError, match="QuadraticRule is a subclass of Policy"):
        build_rush_problem(1, 1).solve(QuadraticRule())


@pytest.mark.parametrize(
    ("policy", "algorithm"),
    [("exact", "cuts"), ("partitioned", "dual"), (ro.KAdaptable(), "dual"), ("affine", "decomposition")],
)
def test_solve_with_inapplicable_algorithm_raises(policy, algorithm):
    problem = build_rush_problem(1, 1)
    with pytest.raises(ro.ModelError, match=f"'{algorithm}' does not apply"):
        problem.solve(policy, algorithm=algorithm)
    with pytest.raises(ro.ModelError, match=f"'{algorithm}' does not apply"):
        problem.compare([policy], algorithm=algorithm)


def test_compare_passes_algorithm_where_it_applies():
    table = build_rush_problem(1, 1).compare(["affine", "exact"], algorithm="cuts")
    assert table["objective"].tolist() == match_relative([20, 20])
