"""Disjunctions with uncertain Params, against closed forms."""

import copy
import io
import math
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunct, Disjunction

import robustopt as ro


def build_problem(model, parameters, uncertainty_set, adjustable=None):
    problem = ro.Problem(model)
    problem.uncertain(parameters, uncertainty_set)
    if adjustable is not None:
        problem.adjustable(adjustable)
    return problem


@pytest.fixture
def supply():
    """Cover twice the demand with x, or the demand with y."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True, initialize=10)
    m.x = pyo.Var(within=pyo.NonNegativeReals)
    m.y = pyo.Var(within=pyo.NonNegativeReals)
    m.by_x = Disjunct()
    m.by_x.served = pyo.Constraint(expr=m.x >= 2 * m.demand)
    m.by_y = Disjunct()
    m.by_y.served = pyo.Constraint(expr=m.y >= m.demand)
    m.source = Disjunction(expr=[m.by_x, m.by_y])
    m.cost = pyo.Objective(expr=m.x + m.y)
    return m


@pytest.fixture
def modes():
    """The best recourse costs min(2 * demand, 10 + demand / 2)."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.bill = pyo.Var()
    m.mode = Disjunction(expr=[[m.bill >= 2 * m.demand], [m.bill >= 10 + m.demand / 2]])
    m.cost = pyo.Objective(expr=m.bill)
    return m


@pytest.mark.parametrize("policy", ["static", "affine", "exact", "lifted", "partitioned", ro.KAdaptable(2)])
def test_uncertain_coefficient_matches_closed_form(policy):
    m = pyo.ConcreteModel()
    m.h = pyo.Param(mutable=True, initialize=1)
    m.b = pyo.Var(bounds=(0, 20))
    m.r = pyo.Var(bounds=(0, 30))
    m.either = Disjunction(expr=[[m.h * m.b <= 10], [m.r >= 30]])
    m.gain = pyo.Objective(expr=m.b - m.r, sense=pyo.maximize)
    problem = build_problem(m, m.h, ro.Box(1, 4))
    assert problem.solve(policy).objective == pytest.approx(10 / 4)
    m.gain.expr = 2 * m.b - m.r  # the first disjunct is now violated by 4 * 20 - 10
    assert problem.solve(policy).objective == pytest.approx(2 * 20 - 30)


@pytest.mark.parametrize(
    "uncertainty_set",
    [
        ro.Box(8, 12),
        ro.Ellipsoid(10, 4),
        ro.Budget(10, 4, 0.5),
        ro.Polyhedron([[1], [-1]], [12, -8]),
        ro.Scenarios([8, 10, 12]),
        ro.Box(7.5, 12.5) & ro.Integers(),
        ro.Wasserstein([10], 1, support=ro.Box(0, 12)),
        ro.Wasserstein([9, 11], 1, order=math.inf),
        ro.KullbackLeibler([8, 12], 0.1),
        ro.MeanCovariance(10, 1, support=ro.Box(8, 12)),
    ],
    ids=lambda uncertainty_set: type(uncertainty_set).__name__,
)
def test_big_m_covers_each_set(supply, uncertainty_set):
    assert build_problem(supply, supply.demand, uncertainty_set).solve("static").objective == pytest.approx(12)


@pytest.mark.parametrize("clone", [lambda pair: pair, copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_result_answers_for_disjuncts(supply, clone):
    m, result = clone((supply, build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static")))
    assert result.value(m.by_y.indicator_var) == result.value(m.by_y.binary_indicator_var) == 1
    assert result.value(m.source).tolist() == [0, 1]
    assert result.value([m.cost, m.by_x.indicator_var]).tolist() == pytest.approx([12, 0])
    assert list(result.value().index) == ["x", "y", "by_x.binary_indicator_var", "by_y.binary_indicator_var"]
    assert result.slack([m.by_x.served, m.by_y.served]).tolist() == pytest.approx([math.inf, 0])
    assert result.slack(m.by_x.served) == math.inf
    assert result.worst_case(m.demand, row=m.by_y.served) == pytest.approx(12)
    assert result.verify() < 1e-9
    result.load()
    assert (m.by_x.indicator_var.value, m.by_y.indicator_var.value, m.y.value) == (False, True, pytest.approx(12))


def test_solve_leaves_model_unchanged(supply):
    supply.flag = pyo.BooleanVar()
    supply.linked = pyo.LogicalConstraint(expr=supply.flag.implies(supply.by_x.indicator_var))
    before, after = io.StringIO(), io.StringIO()
    supply.pprint(before)
    build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static")
    supply.pprint(after)
    assert before.getvalue() == after.getvalue()
    assert supply.flag.get_associated_binary() is None


def test_nominal_decision_violates_selected_disjunct(supply):
    violation = build_problem(supply, supply.demand, ro.Box(8, 12)).solve("nominal").verify()
    assert (violation, violation.row) == (pytest.approx(2), "by_y.served")


def test_big_m_covers_nominal_point_outside_set(supply):
    supply.demand = 100
    with pytest.warns(ro.RobustOptWarning, match="outside"):
        assert build_problem(supply, supply.demand, ro.Box(8, 12)).solve("nominal").objective == pytest.approx(100)


def test_implied_bound_is_valid_for_nominal_policy(supply):
    supply.limit = pyo.Constraint(expr=supply.x <= supply.demand)
    supply.by_y.small = pyo.Constraint(expr=supply.x <= 1)
    supply.by_x.served.deactivate()
    supply.cost.expr = -supply.x
    objectives = build_problem(supply, supply.demand, ro.Box(2, 12)).compare(["nominal", "static"])["objective"]
    assert objectives.tolist() == pytest.approx([-10, -2])


def test_counterpart_has_same_optimum_and_names(supply):
    supply.linked = pyo.LogicalConstraint(expr=supply.by_x.indicator_var.xor(supply.by_y.indicator_var))
    supply.by_y.idle = pyo.Constraint(expr=supply.x == 1)
    supply.x.setub(50)
    counterpart = build_problem(supply, supply.demand, ro.Box(8, 12), supply.y).counterpart("affine")
    pyo.SolverFactory("highs").solve(counterpart)
    assert pyo.value(counterpart.cost) == pytest.approx(13)
    assert counterpart.by_y.binary_indicator_var.value == pytest.approx(1)
    assert counterpart.by_y.idle_upper.active


@pytest.mark.parametrize(("xor", "expected"), [(True, 12 - 30), (False, 12 + 24 - 60)])
def test_inclusive_disjunction_may_select_both(supply, xor, expected):
    supply.source.xor = xor
    supply.cost.expr -= 30 * (supply.by_x.binary_indicator_var + supply.by_y.binary_indicator_var)
    assert build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static").objective == pytest.approx(expected)


@pytest.mark.parametrize(
    "exclude",
    [
        lambda m: m.by_y.deactivate(),
        lambda m: m.by_y.indicator_var.fix(False),
        lambda m: m.by_x.binary_indicator_var.fix(1),
    ],
)
def test_fixed_indicator_is_respected(supply, exclude):
    exclude(supply)
    result = build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static")
    assert result.objective == pytest.approx(24)
    assert result.value(supply.by_y.indicator_var) == 0


def test_fixed_indicators_need_no_bounds(supply):
    supply.x.domain = supply.y.domain = pyo.Reals
    supply.by_y.inner = Disjunction(expr=[[supply.y <= 1], [supply.y >= 20]])
    supply.by_x.indicator_var.fix(True)
    supply.by_y.indicator_var.fix(False)
    supply.cost.expr = supply.x
    assert build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static").objective == pytest.approx(24)


def test_deactivated_disjunction_selects_nothing(supply):
    supply.source.deactivate()
    assert build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static").objective == pytest.approx(0)


@pytest.mark.parametrize("xor", [True, False])
@pytest.mark.parametrize(("minimum", "expected"), [(15, 15 - 1), (40, 24)])
def test_nested_disjunction_applies_only_under_parent(supply, xor, minimum, expected):
    supply.by_y.inner = Disjunction(expr=[[supply.y >= minimum], [supply.y >= 5 * supply.demand]], xor=xor)
    supply.cost.expr -= supply.by_y.inner.disjuncts[0].binary_indicator_var
    assert build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static").objective == pytest.approx(expected)


def test_nested_indicator_is_false_under_deactivated_parent(supply):
    supply.by_y.inner = Disjunction(expr=[[supply.y >= 1], [supply.y >= 2]])
    supply.cost.expr -= supply.by_y.inner.disjuncts[0].binary_indicator_var
    supply.by_y.deactivate()
    assert build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static").objective == pytest.approx(24)


def test_reference_does_not_make_constraint_unconditional(supply):
    supply.references = pyo.Reference([supply.by_x.served, supply.by_y.served])
    problem = build_problem(supply, supply.demand, ro.Box(8, 12))
    assert problem.solve("static").objective == pytest.approx(12)
    supply.by_x.deactivate()
    assert problem.solve("static").objective == pytest.approx(12)


def test_indexed_disjunction_orders_jobs():
    """The makespan of jobs on one machine is the sum of their worst durations."""
    m = pyo.ConcreteModel()
    m.duration = pyo.Param(range(3), mutable=True)
    m.start = pyo.Var(range(3), within=pyo.NonNegativeReals)
    m.makespan = pyo.Var(bounds=(0, 100))
    m.finish = pyo.Constraint(range(3), rule=lambda m, i: m.start[i] + m.duration[i] <= m.makespan)
    m.order = Disjunction(
        [(0, 1), (0, 2), (1, 2)],
        rule=lambda m, i, j: [[m.start[i] + m.duration[i] <= m.start[j]], [m.start[j] + m.duration[j] <= m.start[i]]],
    )
    m.cost = pyo.Objective(expr=m.makespan)
    problem = build_problem(m, m.duration, ro.Budget([2, 3, 4], [1, 2, 3], 1), [m.start, m.makespan])
    assert problem.solve("static").objective == pytest.approx(9 + 6)
    for policy in ("affine", "exact"):
        assert problem.solve(policy).objective == pytest.approx(9 + 3)


def test_bounds_common_to_all_disjuncts_are_used(modes):
    assert build_problem(modes, modes.demand, ro.Box(2, 12)).solve("static").objective == pytest.approx(16)


def test_bounds_from_disjuncts_do_not_remove_them(supply):
    """Both disjuncts imply x >= 16, which excludes by_x through `allowed`."""
    supply.by_y.large = pyo.Constraint(expr=supply.x >= 16)
    supply.allowed = pyo.Constraint(expr=supply.x <= 20 * supply.by_y.binary_indicator_var)
    assert build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static").objective == pytest.approx(28)


def test_missing_bound_names_variable(supply):
    supply.by_y.idle = pyo.Constraint(expr=supply.x <= 0)
    with pytest.raises(ro.ModelError, match=r"by_y\.idle: x has no usable upper bound.*Give it a finite upper bound"):
        build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static")
    supply.by_y.idle.deactivate()
    supply.y.domain = pyo.Reals
    with pytest.raises(ro.ModelError, match=r"by_y\.served: y has no usable lower bound"):
        build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static")


def test_unbounded_support_excludes_only_uncertain_disjunct(supply):
    supply.by_x.served.set_value(supply.x >= 50)
    result = build_problem(supply, supply.demand, ro.Wasserstein([9, 11], 1)).solve("static")
    assert result.objective == pytest.approx(50)
    assert result.verify() < 1e-9


def test_unbounded_coefficient_names_parameter(supply):
    supply.by_x.served.set_value(supply.demand * supply.x >= 50)
    supply.x.setub(10)
    with pytest.raises(ro.ModelError, match="demand, which multiplies x, has an unbounded support"):
        build_problem(supply, supply.demand, ro.Wasserstein([9, 11], 1)).solve("static")


def test_solve_path_derives_big_m_for_each_radius(supply):
    problem = build_problem(supply, supply.demand, ro.Wasserstein([9, 11], 0, order=math.inf))
    assert [result.objective for result in problem.solve_path([0, 5, 50], "static")] == pytest.approx([11, 16, 61])


def test_chance_constraint_implies_no_bound(supply):
    supply.x.setub(100)
    supply.by_y.idle = pyo.Constraint(expr=supply.x <= 0)
    supply.by_x.served.deactivate()
    supply.limit = pyo.Constraint(expr=supply.x <= supply.demand)
    supply.cost.expr = -supply.x
    problem = build_problem(supply, supply.demand, ro.Wasserstein([1, 2, 3, 30, 40], 0))
    problem.chance(supply.limit, 0.6, form="exact")
    assert problem.solve("static").objective == pytest.approx(-30)


@pytest.mark.parametrize("form", ["auto", "exact", "cvar"])
@pytest.mark.parametrize("support", [None, ro.Box(0, 100)])
def test_chance_constraint_applies_only_in_selected_disjunct(supply, form, support):
    """The worst quantile and CVaR of one sample are both sample + radius / risk."""
    supply.x.setub(100)
    supply.y.setub(100)
    problem = build_problem(supply, supply.demand, ro.Wasserstein([10], 1, support=support))
    problem.chance([supply.by_x.served, supply.by_y.served], 0.25, form=form)
    assert problem.solve("static").objective == pytest.approx(10 + 1 / 0.25, rel=1e-5)


@pytest.mark.parametrize("reoptimize", [False, True])
@pytest.mark.parametrize("policy", ["affine", "exact", "lifted", "partitioned"])
def test_evaluate_ignores_relaxed_disjunct_outside_set(supply, policy, reoptimize):
    supply.tracked = pyo.Constraint(expr=supply.y == supply.demand)
    result = build_problem(supply, supply.demand, ro.Box(8, 12), supply.y).solve(policy)
    runs = result.evaluate([10, 1000], reoptimize=reoptimize)
    assert runs["feasible"].all()
    assert runs["cost"].tolist() == pytest.approx([10, 1000])
    assert result.value(supply.x, at=[1000]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("policy", ["static", ro.KAdaptable(2)])
def test_evaluate_names_selected_disjunct(supply, policy):
    runs = build_problem(supply, supply.demand, ro.Box(8, 12), supply.y).solve(policy).evaluate([1000])
    assert (runs["violation"][0], runs["row"][0]) == (pytest.approx(988), "by_y.served")


def test_evaluate_prices_maximum_without_relaxed_piece(modes):
    modes.floor = pyo.Constraint(expr=modes.bill >= 0)
    result = build_problem(modes, modes.demand, ro.Wasserstein([10, 20], 0), modes.bill).solve("exact")
    assert result.objective == pytest.approx(17.5)
    assert result.evaluate([1000])["cost"][0] == pytest.approx(510)


def test_choose_radius_ignores_relaxed_disjunct_on_held_out_samples(supply):
    supply.tracked = pyo.Constraint(expr=supply.y == supply.demand)
    problem = build_problem(supply, supply.demand, ro.Wasserstein([1, 2, 3, 100], 0), supply.y)
    choice = problem.choose_radius("affine", [0], splits=4)
    assert choice.table["infeasible_share"][0] == 0
    assert choice.table["out_of_sample"][0] == pytest.approx(106 / 4)


def test_indicators_are_first_stage_unless_adjustable(modes):
    problem = build_problem(modes, modes.demand, ro.Wasserstein([2, 20], 0), modes.bill)
    assert problem.solve("exact").objective == pytest.approx((11 + 20) / 2)
    problem.adjustable(modes.mode)
    result = problem.solve("exact")
    assert result.objective == pytest.approx((4 + 20) / 2)
    assert result.value(modes.mode, at=[2]).tolist() == [1, 0]
    assert result.evaluate([-1000, 5, 1000])["cost"].tolist() == pytest.approx([-2000, 10, 510])
    with pytest.raises(ro.ModelError, match="adjustable indicator"):
        result.slack(modes.mode.disjuncts[0].constraint[1])
    with pytest.raises(ro.ModelError, match="binary_indicator_var is an integer"):
        problem.solve("affine")


def test_adjustable_block_includes_its_indicators():
    m = pyo.ConcreteModel()
    m.z = pyo.Param(mutable=True)
    m.later = pyo.Block()
    m.later.y = pyo.Var(bounds=(-5, 5))
    m.later.sign = Disjunction(expr=[[m.later.y >= 1], [m.later.y <= -1]])
    m.tracked = pyo.Constraint(expr=m.later.y == m.z)
    problem = build_problem(m, m.z, ro.Scenarios([-2, 2]), m.later.y)
    assert problem.solve("exact").status == "infeasible"
    problem.adjustable(m.later)
    assert problem.solve("exact").status == "optimal"


@pytest.mark.parametrize("policy", ["static", "exact"])
def test_conflict_names_disjuncts_and_limits(supply, policy):
    supply.x_limit = pyo.Constraint(expr=supply.x <= 23)
    supply.y.setub(11)
    supply.by_y.redundant = pyo.Constraint(expr=supply.x <= 23)
    supply.by_x.redundant = pyo.Constraint(expr=supply.y <= 5)
    conflict = build_problem(supply, supply.demand, ro.Box(8, 12)).solve(policy).conflict
    assert {"by_x.served", "by_y.served", "x_limit", "y.upper", "source"} <= set(conflict.rows)
    assert conflict.realisations.loc["by_y.served", "demand"] == pytest.approx(12)


def test_dominating_simplex_is_rejected(supply):
    with pytest.raises(ro.ModelError, match=r"'simplex'.*by_x\.served"):
        build_problem(supply, supply.demand, ro.Box(8, 12), supply.y).solve("simplex")


def add_orphan(m):
    m.orphan = Disjunct()
    m.orphan.limit = pyo.Constraint(expr=m.x >= 1)


def deactivate_with_free_indicator(m):
    m.by_y.deactivate()
    m.by_y.indicator_var.unfix()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (add_orphan, "orphan is in no Disjunction"),
        (deactivate_with_free_indicator, "by_y, a disjunct of source, is deactivated"),
        (lambda m: m.by_x.add_component("goal", pyo.Objective(expr=m.x)), r"by_x\.goal is an objective inside"),
        (lambda m: m.by_x.add_component("curve", pyo.Constraint(expr=m.x * m.y <= 1)), r"by_x\.curve has the nonl"),
        (lambda m: m.add_component("empty", Disjunction(expr=[])), "empty has no disjuncts"),
        (lambda m: m.by_x.add_component("inner", Disjunction(expr=[m.by_y])), "by_y belongs to disjunctions at"),
    ],
)
def test_malformed_disjunction_is_rejected(supply, change, message):
    change(supply)
    with pytest.raises(ro.ModelError, match=message):
        build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static")


def test_clarabel_plugin_rejects_disjunction(supply):
    with pytest.raises(ro.ModelError, match="is a Disjunct"):
        pyo.SolverFactory("clarabel").solve(supply)


@pytest.mark.parametrize("transformation", ["gdp.bigm", "gdp.hull", "gdp.bound_pretransformation"])
@pytest.mark.parametrize("uncertain_part", ["constraint", "bound"])
def test_model_transformed_at_nominal_values_is_rejected(supply, transformation, uncertain_part):
    supply.x.setub(30)
    supply.y.setub(30)
    if uncertain_part == "bound":
        supply.by_x.served.set_value(supply.x >= 20)
        supply.by_y.served.set_value(supply.y >= 10)
        supply.y.setub(3 * supply.demand)
    pyo.TransformationFactory(transformation).apply_to(supply)
    with pytest.raises(ro.ModelError, match=r"GDP transformation.*without the transformation"):
        build_problem(supply, supply.demand, ro.Box(8, 12)).solve("static")


@pytest.mark.parametrize("transformation", ["gdp.bigm", "gdp.mbigm"])
def test_transformed_certain_disjunction_is_solved(supply, transformation):
    supply.x.setub(30)
    supply.y.setub(30)
    supply.by_x.served.set_value(supply.x >= 20)
    supply.by_y.served.set_value(supply.y >= 11)
    supply.total = pyo.Constraint(expr=supply.x + supply.y >= supply.demand)
    options = {"solver": pyo.SolverFactory("highs")} if transformation == "gdp.mbigm" else {}
    pyo.TransformationFactory(transformation).apply_to(supply, **options)
    problem = build_problem(supply, supply.demand, ro.Box(8, 12))
    assert problem.solve("static").objective == pytest.approx(12)
    problem.adjustable(supply.y)
    assert problem.solve("affine").objective == pytest.approx(12)


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
@pytest.mark.parametrize("loose_bound", [1e3, 1e9])
def test_loose_declared_bound_is_tightened(supply, unit, loose_bound):
    supply.x.setub(loose_bound * unit)
    supply.capacity = pyo.Constraint(expr=supply.x + supply.y <= 40 * unit)
    supply.by_y.idle = pyo.Constraint(expr=supply.x <= 0)
    supply.cost.expr = supply.y - supply.x - 20 * unit * supply.by_y.binary_indicator_var
    supply.demand = 10 * unit
    result = build_problem(supply, supply.demand, ro.Box(*(unit * np.array([8, 12])))).solve("static")
    assert result.objective == pytest.approx(-40 * unit)
