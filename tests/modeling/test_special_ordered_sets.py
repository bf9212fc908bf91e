"""SOS and Piecewise components against closed forms, and the components that are rejected."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pyomo.kernel as pmo
import pytest
from pyomo.gdp import Disjunction

import robustopt as ro


@pytest.fixture
def model():
    """Without an SOS, the worst profit is 3 + 1 + 2 + 1."""
    m = pyo.ConcreteModel()
    m.price = pyo.Param(range(4), mutable=True)
    m.x = pyo.Var(range(4), bounds=(-1, 1))
    m.profit = pyo.Objective(expr=sum(m.price[i] * m.x[i] for i in range(4)), sense=pyo.maximize)
    return m


def build_problem(model):
    problem = ro.Problem(model)
    problem.uncertain(model.price, ro.Box([-4, 1, 2, 1], [-3, 9, 9, 9]))
    return problem


@pytest.fixture
def deviations():
    """z = above - below, and the bonus rewards both: only the SOS keeps one of them at 0."""
    m = pyo.ConcreteModel()
    m.z = pyo.Param(mutable=True)
    m.part = pyo.Var(["above", "below"], bounds=(0, 10))
    m.split = pyo.Constraint(expr=m.part["above"] - m.part["below"] == m.z)
    m.one_side = pyo.SOSConstraint(var=m.part, sos=1)
    m.bonus = pyo.Objective(expr=m.part["above"] + m.part["below"], sense=pyo.maximize)
    return m


def build_recourse_problem(model, uncertainty_set):
    problem = ro.Problem(model)
    problem.uncertain(model.z, uncertainty_set)
    problem.adjustable(model.part)
    return problem


@pytest.mark.parametrize(
    ("level", "weights", "expected"),
    [(1, None, 3), (2, None, 3 + 1), (2, {0: 1, 2: 2, 1: 3, 3: 4}, 3 + 2), (3, None, 3 + 1 + 2), (4, None, 7)],
)
def test_sos_limits_nonzero_variables(model, level, weights, expected):
    model.special = pyo.SOSConstraint(var=model.x, sos=level, **({"weights": weights} if weights else {}))
    problem = build_problem(model)
    copied, result = pickle.loads(pickle.dumps((model, problem.solve("static"))))
    assert result.objective == pytest.approx(expected)
    assert result.verify() < 1e-9
    assert len(result.value()) == 4
    assert np.count_nonzero(result.value(copied.x).round(6)) == level
    counterpart = problem.counterpart("static")
    pyo.SolverFactory("highs").solve(counterpart)
    assert pyo.value(counterpart.profit) == pytest.approx(expected)


def test_fixed_nonzero_member_excludes_others(model):
    model.special = pyo.SOSConstraint(var=model.x, sos=1)
    model.x[1].fix(0.5)
    assert build_problem(model).solve("static").objective == pytest.approx(0.5)
    model.x[2].fix(0.5)
    assert build_problem(model).solve("static").conflict.rows == ["special"]


@pytest.mark.parametrize(("fee", "expected"), [(1, 7 - 1), (5, 3)])
def test_sos_in_disjunct_applies_only_if_selected(model, fee, expected):
    model.fee = pyo.Var(bounds=(0, None))
    model.license = Disjunction(expr=[[model.fee >= 0], [model.fee >= fee]])
    model.license.disjuncts[0].special = pyo.SOSConstraint(var=model.x, sos=1)
    model.profit.expr -= model.fee
    assert build_problem(model).solve("static").objective == pytest.approx(expected)


def test_unbounded_member_is_named(model):
    model.special = pyo.SOSConstraint(var=model.x, sos=1)
    model.x[2].setub(None)
    with pytest.raises(ro.ModelError, match=r"special: x\[2\] has no usable upper bound"):
        build_problem(model).solve("static")
    model.x[2].setub(model.price[2])
    assert build_problem(model).solve("static").objective == pytest.approx(2 * 2)


def test_tied_weights_are_rejected(model):
    model.special = pyo.SOSConstraint(var=model.x, sos=2, weights={0: 1, 1: 2, 2: 2, 3: 3})
    with pytest.raises(ro.ModelError, match="weights of special"):
        build_problem(model).solve("static")


def test_adjustable_members_choose_at_each_realization(deviations):
    problem = build_recourse_problem(deviations, ro.Scenarios([-3, 2]))
    result = problem.solve("exact")
    assert (result.status, result.objective) == ("optimal", pytest.approx(2))
    assert result.evaluate([-7, 9])["cost"].tolist() == pytest.approx([7, 9])
    with pytest.raises(ro.ModelError, match=r"one_side has adjustable.*adjustable\(one_side, depends_on=\[\]\)"):
        problem.solve("affine")
    problem.adjustable(deviations.one_side, depends_on=[])
    assert problem.solve("exact").status == "infeasible"


def test_affine_rule_has_one_choice_on_convex_set(deviations):
    result = build_recourse_problem(deviations, ro.Box(2, 3)).solve("affine")
    assert result.objective == pytest.approx(2)
    assert result.rule().to_numpy() == pytest.approx(np.array([[0, 1], [0, 0]]))
    assert build_recourse_problem(deviations, ro.Box(-3, 2)).solve("affine").status == "infeasible"


def build_tariff_model(representation):
    """The concave tariff is 2 * amount up to 2, and then 3 + amount / 2."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.amount = pyo.Var(bounds=(0, 10))
    m.bill = pyo.Var()
    m.tariff = pyo.Piecewise(
        m.bill, m.amount, pw_pts=[0, 2, 10], f_rule=[0, 4, 8], pw_constr_type="EQ", pw_repn=representation
    )
    m.served = pyo.Constraint(expr=m.amount >= m.demand)
    m.cost = pyo.Objective(expr=m.bill)
    return m


@pytest.mark.parametrize("representation", ["SOS2", "INC", "CC", "DCC", "MC", "LOG"])
def test_piecewise_follows_its_argument(representation):
    m = build_tariff_model(representation)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Wasserstein([1, 6], 0))
    assert problem.solve("static").objective == pytest.approx(6)
    problem.adjustable([m.amount, m.bill])
    assert problem.solve("exact").objective == pytest.approx((2 + 6) / 2)

    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Wasserstein([4, 6], 0.5, support=ro.Box(3, 9)))
    problem.adjustable([m.amount, m.bill])
    assert problem.solve("affine").objective == pytest.approx(3 + 5.5 / 2)


def test_sosno_suffix_is_rejected(model):
    model.sosno = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    model.ref = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    assert build_problem(model).solve("static").objective == pytest.approx(7)
    model.sosno[model.x] = 1
    with pytest.raises(ro.ModelError, match=r"Suffix sosno.*SOSConstraint"):
        build_problem(model).solve("static")


@pytest.mark.parametrize("build_object", [pmo.block, pmo.variable, pmo.constraint_list, lambda: pmo.sos1([])])
def test_kernel_attribute_is_rejected(model, build_object):
    model.part = pyo.Block()
    model.part.extra = build_object()
    with pytest.raises(ro.ModelError, match=r"part\.extra is a pyomo\.kernel"):
        build_problem(model).solve("static")


@pytest.mark.parametrize("build_body", [lambda m, y: y, lambda m, y: m.x[0] + 2 * y, lambda m, y: m.x[0] * y])
def test_kernel_variable_in_constraint_is_rejected(model, build_body):
    model.limit = pyo.Constraint(expr=build_body(model, pmo.variable(value=0)) <= 1)
    with pytest.raises(ro.ModelError, match=r"limit uses the pyomo\.kernel variable"):
        build_problem(model).solve("static")


def test_kernel_model_is_rejected():
    with pytest.raises(ro.ModelError, match=r"pyomo\.kernel block"):
        ro.Problem(pmo.block())
