"""Bad input is refused by name, with a remedy."""

import math

import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.mpec import Complementarity, complements

import robustopt as ro
from robustopt.estimators import RadiusCV, SqrtLasso


@pytest.fixture
def m():
    model = pyo.ConcreteModel()
    model.z = pyo.Param(["a", "b"], mutable=True, initialize=0.5)
    model.x, model.y = pyo.Var(bounds=(0, 9)), pyo.Var(bounds=(0, 9))
    model.cover = pyo.Constraint(expr=model.x + model.y >= model.z["a"] + model.z["b"])
    model.cost = pyo.Objective(expr=model.x + 2 * model.y)
    return model


def declared(m):
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.Box(0, 1))
    problem.adjustable(m.y)
    return problem


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: ro.Box(2, 1), r"empty.*z\[a\]"),
        (lambda: ro.Box(0, 1) & ro.Box(2, 3), "empty"),
        (lambda: ro.NormBall(0, 1) & ro.NormBall(5, 1), "empty"),
        (lambda: ro.Scenarios([[3, 3]]) & ro.Box(0, 1), "empty"),
        (lambda: ro.Scenarios([]), "empty"),
        (lambda: ro.Box(0, math.inf), "unbounded"),
        (lambda: ro.Polyhedron([[1, 1]], [1]), "unbounded"),
        (lambda: ro.Box([0, 0, 0], 1), "Box lower has the wrong dimension: 3 values for 2"),
        (lambda: ro.ConvexHull([[1, 2, 3]]), "wrong dimension"),
        (lambda: ro.Polyhedron([[1, 1]], [1, 2]), "Polyhedron b has the wrong dimension"),
        (lambda: ro.Box({"a": 0}, 1), r"no value for z\[b\]"),
        (lambda: ro.Box({"a": 0, "c": 0}, 1), "label 'c'"),
        (lambda: ro.Budget([0, math.nan], 1, 1), r"Budget center\[1\] is NaN"),
        (lambda: ro.Budget(0, -1, 1), "deviation is negative"),
        (lambda: ro.Budget(0, 1, 1, direction="left"), "direction"),
        (lambda: ro.Ellipsoid(0, [[1, 2], [2, 1]]), "not positive semidefinite"),
        (lambda: ro.Ellipsoid(0, [[1, 0], [1, 1]]), "not symmetric"),
        (lambda: ro.NormBall(0, 1, 0.5), "norm is 0.5"),
    ],
)
def test_a_bad_set(m, make, complaint):
    problem = ro.Problem(m)
    with pytest.raises(ro.SetError, match=complaint):
        problem.uncertain(m.z, make())
    problem.uncertain(m.z, ro.Box(0, 1))
    assert problem.solve("static").objective == pytest.approx(2)


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (lambda m: m.x * m.y <= 1, r"nonlinear term y\*x"),
        (lambda m: pyo.exp(m.x) <= 1, r"nonlinear term exp\(x\)"),
        (lambda m: m.z["a"] * m.z["b"] <= m.x, r"nonlinear term z\[a\]\*z\[b\]"),
        (lambda m: m.x / m.z["a"] <= 1, "nonlinear term"),
        (lambda m: abs(m.z["a"]) <= m.x, "nonlinear term"),
        (lambda m: math.nan * m.x + m.y <= 1, "NaN"),
        (lambda m: m.z["a"] * m.y <= 1, r"adjustable y has the uncertain coefficient z\[a\].*'static'"),
    ],
)
def test_a_bad_row(m, row, complaint):
    m.awkward = pyo.Constraint(rule=row)
    with pytest.raises(ro.ModelError, match=f"awkward.*{complaint}"):
        declared(m).solve("affine")


@pytest.mark.parametrize(
    ("cost", "complaint"),
    [
        (lambda m: -(m.x**2), "not convex"),
        (lambda m: m.z["a"] * m.x**2, "uncertain coefficient"),
        (lambda m: m.y**2, "y is adjustable and has a quadratic cost"),
    ],
)
def test_a_bad_cost(m, cost, complaint):
    m.cost.expr = cost(m)
    with pytest.raises(ro.ModelError, match=complaint):
        declared(m).solve("affine")


def test_an_affine_rule_on_an_integer(m):
    m.y.domain = pyo.Integers
    with pytest.raises(ro.ModelError, match=r"y is an integer.*'static'"):
        declared(m).solve("affine")
    assert declared(m).solve("static").objective == pytest.approx(2)


@pytest.mark.parametrize("pick", [lambda m: m.fixed, lambda m: m.fixed[1], lambda m: m.fixed[:]])
def test_an_immutable_param(m, pick):
    m.fixed = pyo.Param([1, 2], initialize=3)
    with pytest.raises(ro.ModelError, match="mutable=True"):
        ro.Problem(m).uncertain(pick(m), ro.Box(0, 1))


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda p, m: p.uncertain(m.z["a"], ro.Box(0, 1)), r"z\[a\] is declared uncertain twice"),
        (lambda p, m: p.uncertain(m.x, ro.Box(0, 1)), "not the Var x"),
        (lambda p, m: p.uncertain(m.z, (0, 1)), "not an uncertainty set"),
        (lambda p, m: p.adjustable(m.z), "takes Vars"),
        (lambda p, m: p.adjustable(m.clone().y), "another model"),
        (lambda p, m: p.adjustable(m.y, [m.x]), "depends_on"),
        (lambda p, m: p.solve("robust"), "'robust' is unknown"),
        (lambda p, m: p.solve(algorithm="magic"), "'magic' is unknown"),
        (lambda p, m: p.solve(time_limit=-1), "time_limit"),
        (lambda p, m: p.solve().value(m.y, at=[1]), "wrong dimension"),
        (lambda p, m: p.solve().evaluate([[1, math.nan]]), "NaN"),
        (lambda p, m: ro.Problem(pyo.AbstractModel()), "create_instance"),
    ],
)
def test_a_bad_call(m, call, complaint):
    with pytest.raises(ro.ModelError, match=complaint):
        call(declared(m), m)


@pytest.mark.parametrize(
    ("last", "options", "complaint"),
    [("affine", {}, "y is an integer"), ("partitioned", {"cheapest_at_nominal": True}, "not 'partitioned")],
)
def test_a_comparison_is_refused_before_its_first_solve(m, last, options, complaint):
    m.y.domain, reports = pyo.Integers, []
    with pytest.raises(ro.ModelError, match=complaint):
        declared(m).compare(["static", last], progress=reports.append, **options)
    assert not reports


def test_components_that_are_not_read_are_not_dropped(m):
    m.one_of = Complementarity(expr=complements(m.x >= 0, m.y >= 0))
    with pytest.raises(ro.ModelError, match="one_of is a Complementarity"):
        declared(m).solve()


def test_an_unused_parameter_is_reported(m):
    m.spare = pyo.Param(mutable=True, initialize=1)
    problem = declared(m)
    problem.uncertain(m.spare, ro.Box(0, 2))
    with pytest.raises(ro.ModelError, match="spare"):
        problem.solve()


def test_a_nominal_point_outside_the_set_is_reported(m):
    m.z["a"] = 4
    with pytest.warns(ro.RobustOptWarning, match="outside"):
        assert declared(m).solve("nominal").objective == pytest.approx(4.5)


def test_a_column_of_dates_is_named():
    with pytest.raises(ro.SetError, match="the column 'day'"):
        RadiusCV(SqrtLasso()).fit(pd.DataFrame({"rye": range(9), "day": pd.date_range("2024", periods=9)}), range(9))
    with pytest.raises(ro.SetError, match=r"set_index\('day'\)"):
        ro.Wasserstein(pd.DataFrame({"rye": [1, 2], "day": pd.date_range("2024", periods=2)}), 1)


def test_a_param_gives_a_set_its_values_by_label():
    m = pyo.ConcreteModel()
    m.z, m.x = pyo.Param(["b", "a"], mutable=True, initialize={"a": 1, "b": 10}), pyo.Var()
    m.spread = pyo.Param(["a", "b"], initialize={"a": 2, "b": 3})
    m.gamma = pyo.Param(initialize=1)
    m.row, m.cost = pyo.Constraint(expr=m.x >= 5 * m.z["a"] + m.z["b"]), pyo.Objective(expr=m.x)
    problem = ro.Problem(m)
    problem.uncertain(m.z, ro.Budget(m.z, m.spread, m.gamma))
    assert problem.solve("static").objective == pytest.approx(5 * 3 + 10)
