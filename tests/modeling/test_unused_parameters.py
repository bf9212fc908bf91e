"""A parameter that is declared uncertain must occur in the model."""

from importlib import resources

import numpy as np
import pyomo.environ as pyo
import pytest

import robustopt as ro
from robustopt import models, operations


@pytest.fixture
def model():
    """demand[2] was replaced by its nominal value while the model was built."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param([1, 2], mutable=True, initialize=10)
    m.x = pyo.Var()
    m.y = pyo.Var(bounds=(0, 1))
    m.served = pyo.Constraint(expr=m.x >= m.demand[1] + pyo.value(m.demand[2]))
    m.cost = pyo.Objective(expr=m.x)
    return m


def build_problem(model, uncertainty_set=None, **options):
    problem = ro.Problem(model)
    problem.uncertain(model.demand, uncertainty_set or ro.Box(5, 15), **options)
    return problem


@pytest.mark.parametrize(
    "call",
    [
        lambda problem: problem.solve("nominal"),
        lambda problem: problem.solve("exact"),
        lambda problem: problem.compare(),
        lambda problem: problem.counterpart("static"),
        lambda problem: problem.solve_path([0, 1]),
        lambda problem: problem.choose_radius(radii=[0, 1], splits=2),
    ],
)
def test_unused_parameter_raises_in_every_entry_point(model, call):
    problem = build_problem(model, ro.Wasserstein([[8, 9], [12, 11]], 1, support=ro.Box(5, 15)))
    with pytest.raises(ro.ModelError, match=r"^demand\[2\] is declared uncertain.*allow_unused=True"):
        call(problem)


def test_allow_unused_accepts_parameter(model):
    assert build_problem(model, allow_unused=True).solve("static").objective == pytest.approx(25)


def test_allow_unused_applies_to_one_call(model):
    model.price = pyo.Param(range(7), mutable=True)
    problem = build_problem(model, allow_unused=True)
    problem.uncertain(model.price, ro.Box(0, 1))
    with pytest.raises(ro.ModelError, match=r"^price\[0\].*price\[6\] \(7 parameters\)"):
        problem.solve()


def test_inactive_constraint_and_unreferenced_expression_are_not_uses(model):
    model.total = pyo.Expression(expr=model.demand[1] + model.demand[2])
    model.limit = pyo.Constraint(expr=model.x >= model.total)
    problem = build_problem(model)
    assert problem.solve("static").objective == pytest.approx(30)
    model.limit.deactivate()
    with pytest.raises(ro.ModelError, match=r"demand\[2\]"):
        problem.solve("static")


@pytest.mark.parametrize(
    "build_term",
    [
        lambda m: 0 * m.demand[2],
        lambda m: m.zero * m.demand[2] * m.x,
        lambda m: m.demand[2] * m.y,
        lambda m: (m.demand[2] + 1) * (m.y + m.zero),
        lambda m: (m.demand[2] - m.demand[2]) * m.x,
        lambda m: m.demand[2] ** m.zero - 1,
        lambda m: pyo.Expr_if(m.zero >= 1, m.demand[2], 0),
    ],
)
def test_zero_coefficient_is_a_use(model, build_term):
    model.zero = pyo.Param(mutable=True, initialize=0)
    model.y.fix(0)
    model.cost.expr += build_term(model)
    assert build_problem(model).solve("static").objective == pytest.approx(25)


def test_variable_bound_is_a_use(model):
    model.x.setlb(2 * model.demand[2])
    assert build_problem(model).solve("static").objective == pytest.approx(30)


@pytest.mark.parametrize("build_signal", [lambda m: m.demand[2], lambda m: 2 * m.demand[2] + 1])
def test_depends_on_is_a_use(model, build_signal):
    problem = build_problem(model, ro.ConvexHull([[5, 5], [15, 15]]))
    problem.adjustable(model.x)
    with pytest.raises(ro.ModelError, match=r"demand\[2\]"):
        problem.solve()
    problem.adjustable(model.x, depends_on=[build_signal(model)])
    assert problem.solve().objective == pytest.approx(25)


def test_independent_group_only_in_depends_on_warns(model):
    problem = ro.Problem(model)
    problem.uncertain(model.demand[1], ro.Box(5, 15))
    problem.uncertain(model.demand[2], ro.Box(5, 15))
    problem.adjustable(model.x, depends_on=model.demand)
    with pytest.warns(ro.RobustOptWarning, match=r"demand\[2\].*in no active constraint"):
        problem.solve()


def test_ready_models_accept_zero_coefficients():
    demands = ro.Box(1, 3)
    assert models.newsvendor([0, 1], [0, 1], demands).solve("affine").objective == pytest.approx(1)
    assert models.covering(None, np.diag([1, 0]), 0, 1, ro.Box(0, [2, 0])).solve().objective == pytest.approx(2)
    assert models.lot_sizing([[0]], 1, 9, demands).solve().objective == pytest.approx(3)


def test_dispatch_without_limits_accepts_deviation():
    """Equal marginal costs give outputs, and shares, in the inverse ratio of the quadratic costs."""
    dispatch = operations.economic_dispatch({"linear": [0, 0], "quadratic": [1, 3]}, 8, deviation=1)
    assert dispatch.units[["mw", "share"]].to_numpy() == pytest.approx(np.array([[6, 0.75], [2, 0.25]]), abs=1e-4)


def test_traffic_accepts_trip_to_its_own_origin():
    roads = {"start": [1], "end": [2], "time": [2], "delay": [1e-6], "capacity": [100]}
    m = operations.traffic_model(roads, {(1, 1): 5, (1, 2): 10}, tolerance=1e-4)
    problem = ro.Problem(m)
    problem.uncertain(m.volume, ro.Box(0, 12))
    assert problem.solve("static").objective == pytest.approx(2 * 12, rel=1e-3)


def build_egret_model(network_constraints, demand_factor=1.0):
    commitment = pytest.importorskip("egret.models.unit_commitment")
    parser = pytest.importorskip("egret.parsers.pglib_uc_parser")
    case_path = resources.files("robustopt.power") / "data/rts_gmlc_2020-07-06.json"
    data = parser.create_ModelData(str(case_path)).clone_at_time_indices([0, 1])
    for _, load in data.elements("load"):
        load["p_load"]["values"] = [demand_factor * value for value in load["p_load"]["values"]]
    return commitment.create_tight_unit_commitment_model(data, network_constraints=network_constraints)


def build_egret_problem(model, **options):
    problem = ro.Problem(model)
    deviations = [0.1 * demand for demand in model.Demand.values()]
    problem.uncertain(model.Demand, ro.Budget(model.Demand, deviations, 2, direction="up"), **options)
    problem.adjustable([variable for variable in model.component_data_objects(pyo.Var) if variable.is_continuous()])
    return problem


def test_egret_demand_frozen_in_network_is_rejected():
    m = build_egret_model("copperplate_power_flow")
    with pytest.raises(ro.ModelError, match=r"^Demand\[copperplate,1\].*used by no active constraint"):
        build_egret_problem(m).solve()
    m.unrelated = pyo.Constraint(expr=sum(m.Demand.values()) <= 1e6)
    with pytest.raises(ro.ModelError, match=r"TransmissionBlock\[1\].*power_balance_constraints"):
        build_egret_problem(m).solve()


def test_egret_demand_frozen_in_reserves_is_rejected_until_rewritten():
    m = build_egret_model("power_balance_constraints")
    with pytest.raises(ro.ModelError, match=r"EnforceReserveRequirements\[1\].*Demand\[copperplate,1\]"):
        build_egret_problem(m).solve()
    assert build_egret_problem(m, allow_unused=True).solve("nominal").status == "optimal"
    for period, reserve in m.EnforceReserveRequirements.items():
        reserve.set_value(reserve.body >= sum(m.Demand[:, period]) + m.ReserveRequirement[period])
    peak_model = build_egret_model("copperplate_power_flow", demand_factor=1.1)
    pyo.SolverFactory("highs").solve(peak_model)
    assert build_egret_problem(m).solve().objective == pytest.approx(pyo.value(peak_model.TotalCostObjective), rel=1e-4)
