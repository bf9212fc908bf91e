"""The same contract for each installed solver, through each of its Pyomo interfaces."""

from functools import cache

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.common.log import LoggingIntercept

import robustopt as ro
from robustopt import models

pytestmark = pytest.mark.filterwarnings("ignore:Using the Community license")

CONTINUOUS_SOLVERS = ["ipopt", "ipopt_v2", "appsi_ipopt"]
LINEAR_SOLVERS = ["highs", "appsi_highs", "cbc", "appsi_cbc", "gurobi_direct_v2", "glpk"]
MIXED_CONIC_SOLVERS = [
    *("scip", "scip_direct", "scip_persistent", "cplex", "cplex_direct", "cplex_persistent", "appsi_cplex"),
    *("gurobi", "gurobi_direct", "gurobi_persistent", "gurobi_persistent_v2", "appsi_gurobi"),
    *("xpress", "xpress_persistent", "xpress_direct_v2", "xpress_persistent_v2"),
]


@cache
def is_installed(name):
    with LoggingIntercept(module="pyomo"):
        return name in pyo.SolverFactory and bool(pyo.SolverFactory(name).available(exception_flag=False))


@pytest.fixture
def solver(request):
    if not is_installed(request.param):
        pytest.skip(f"{request.param} is not installed")
    return pyo.SolverFactory(request.param)


def parametrize_solvers(*groups):
    return pytest.mark.parametrize("solver", [name for group in groups for name in group], indirect=True)


def build_scalar_problem(domain, constraint, cost):
    """Minimize ``cost(m)`` subject to ``constraint(m)`` for each u in [1, 3], with x free and y ≥ 0 in ``domain``."""
    m = pyo.ConcreteModel()
    m.u = pyo.Param(mutable=True)
    m.x = pyo.Var()
    m.y = pyo.Var(within=domain, bounds=(0, None))
    m.limits = pyo.ConstraintList()
    for relation in constraint(m):
        m.limits.add(relation)
    m.cost = pyo.Objective(expr=cost(m))
    problem = ro.Problem(m)
    problem.uncertain(m.u, ro.Box(1, 3))
    return problem


def build_market_split(with_slack):
    """Cornuéjols and Dawande's family: branch and bound cannot decide within seconds whether it is feasible."""
    weights = np.random.default_rng(0).integers(0, 100, (7, 60))
    m = pyo.ConcreteModel()
    m.u = pyo.Param(mutable=True)
    m.x = pyo.Var(range(60), within=pyo.Binary)
    m.slack = pyo.Var(range(7), [-1, 1], bounds=(0, None if with_slack else 0))
    m.split = pyo.ConstraintList()
    for i, row in enumerate(weights.tolist()):
        m.split.add(
            pyo.quicksum(w * m.x[j] for j, w in enumerate(row)) + m.slack[i, 1] - m.slack[i, -1] == sum(row) // 2
        )
    m.cost = pyo.Objective(expr=sum(m.slack.values()) + 0.01 * m.x[0] + m.u)
    problem = ro.Problem(m)
    problem.uncertain(m.u, ro.Box(0, 10_000))
    return problem


def check_endings(solver, domain):
    def get_status(constraint, cost):
        return build_scalar_problem(domain, constraint, cost).solve("static", solver=solver).status

    assert get_status(lambda m: [m.x - m.y >= m.u, m.x - m.y <= 2], lambda m: m.x) == "infeasible"
    assert get_status(lambda m: [m.x + m.y >= m.u, m.x + 2 * m.y >= 0], lambda m: m.x) == "unbounded"


@parametrize_solvers(CONTINUOUS_SOLVERS, LINEAR_SOLVERS, MIXED_CONIC_SOLVERS)
def test_linear_program(solver):
    problem = build_scalar_problem(pyo.Reals, lambda m: [m.x + 2 * m.y >= m.u, m.x >= m.y], lambda m: m.x + m.y + 5)
    result = problem.solve("static", solver=solver, time_limit=600)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(7)  # x = y = 1
    check_endings(solver, pyo.Reals)


@parametrize_solvers(LINEAR_SOLVERS, MIXED_CONIC_SOLVERS)
def test_mixed_integer_program(solver):
    """The instance of Zeng and Zhao (2013), whose optimum is 33,680."""
    lower = np.array([206, 274, 220])
    totals = ro.Polyhedron([[1, 1, 1], [1, 1, 0]], [lower.sum() + 72, lower[:2].sum() + 48])
    transport_cost = [[22, 33, 24], [33, 23, 30], [20, 25, 27]]
    demands = ro.Box(lower, lower + 40) & totals
    problem = models.facility_location(transport_cost, [400, 414, 326], [18, 25, 20], 800, demands)
    result = problem.solve("exact", solver=solver)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(33_680)
    check_endings(solver, pyo.Integers)
    parity = build_scalar_problem(
        pyo.Integers, lambda m: [m.x >= m.u, m.x <= 2 * m.y, 4 * m.y <= m.x + 3.5], lambda m: m.x
    )
    assert parity.solve("static", solver=solver).status == "infeasible"


def build_apex_problem(domain):
    """The worst case 2‖x‖ − x₀ − x₁ is least at x = 0, the apex of its cone. Then y ≥ 2.5."""
    m = pyo.ConcreteModel()
    m.z = pyo.Param(range(2), mutable=True)
    m.x = pyo.Var(range(2), bounds=(-10, 10))
    m.y = pyo.Var(within=domain)
    m.risk = pyo.Constraint(expr=m.y >= 2.5 + sum((2 * m.z[i] - 1) * m.x[i] for i in range(2)))
    m.cost = pyo.Objective(expr=m.y)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.NormBall([0, 0], 1))
    return problem


@parametrize_solvers(CONTINUOUS_SOLVERS, MIXED_CONIC_SOLVERS)
def test_cone_with_optimum_at_its_apex(solver):
    result = build_apex_problem(pyo.Reals).solve("static", solver=solver)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(2.5)
    assert float(result.verify()) < 1e-6


@parametrize_solvers(MIXED_CONIC_SOLVERS)
def test_cone_with_integers(solver):
    result = build_apex_problem(pyo.Integers).solve("static", solver=solver)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(3)
    assert float(result.verify()) < 1e-6


@parametrize_solvers(LINEAR_SOLVERS, MIXED_CONIC_SOLVERS)
@pytest.mark.parametrize("with_slack", [True, False])
def test_time_limit_stops_the_search(solver, with_slack):
    result = build_market_split(with_slack).solve("static", solver=solver, time_limit=0.5)
    assert result.status == "time_limit"
    assert not result.bound > 10_000.01  # the relaxation's value, which the search cannot raise in this time
    if result.has_solution:
        assert float(result.verify()) < 1e-6
    assert with_slack or not result.has_solution


@parametrize_solvers(LINEAR_SOLVERS[:-1], MIXED_CONIC_SOLVERS)
def test_search_stops_at_the_gap(solver):
    result = build_market_split(True).solve("static", solver=solver, gap=0.05)
    assert result.status == "optimal"
    assert result.gap <= 0.05
    assert result.bound <= 10_000.01


@parametrize_solvers(LINEAR_SOLVERS, MIXED_CONIC_SOLVERS)
def test_own_time_limit_applies_and_options_are_unchanged(solver, request):
    names = {"cbc": "sec", "glpk": "tmlim", "highs": "time_limit", "scip": "limits/time"}
    solver_name = request.node.callspec.params["solver"]
    option = next((option for family, option in names.items() if family in solver_name), "timelimit")
    solver.options[option] = 1
    config_values = solver.config.value() if hasattr(solver, "config") else {}
    result = build_market_split(True).solve("static", solver=solver, time_limit=3600)
    assert result.status in ("feasible", "unknown", "time_limit")
    assert {name: value for name, value in solver.options.items() if name != "solver"} == {option: 1}
    assert {name: solver.config.value()[name] for name in config_values} == config_values
