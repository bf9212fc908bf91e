"""Mutable Params in a set's arguments are read at each solve, and variables there are rejected."""

import math
import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.contrib.pyros import BoxSet

import robustopt as ro


@pytest.fixture
def model():
    """The objective is the worst case of z[1] + z[2]."""
    m = pyo.ConcreteModel()
    m.z = pyo.Param([1, 2], mutable=True)
    m.size = pyo.Param(mutable=True, initialize=1)
    m.sizes = pyo.Expression([2, 1], initialize={2: 2 * m.size, 1: m.size})
    m.decision = pyo.Var(initialize=1)
    m.decisions = pyo.Var([1, 2], initialize=1)
    m.cost = pyo.Objective(expr=m.z[1] + m.z[2])
    return m


def build_problem(model, uncertainty_set):
    problem = ro.Problem(model)
    problem.uncertain(model.z, uncertainty_set)
    return problem


class ParametricBoxSet(BoxSet):
    def __init__(self, limit):
        super().__init__([(0, 9), (0, 9)])
        self.limit = limit

    def set_as_constraint(self, uncertain_params=None, block=None):
        block.limits = pyo.Constraint([0, 1], rule=lambda _, i: (0, uncertain_params[i] - self.limit + 9, 9))


@pytest.mark.parametrize(
    ("build_set", "closed_form"),
    [
        (lambda m: ro.Box(0, m.size), lambda s: 2 * s),
        (lambda m: ro.Box(0, upper=[m.size, 3]), lambda s: s + 3),
        (lambda m: ro.Box(0, pyo.ComponentMap([(m.z[1], m.size**2), (m.z[2], 0)])), lambda s: s**2),
        (lambda m: ro.Box(0, pd.Series({2: 1, 1: pyo.sqrt(m.size)})), lambda s: 1 + math.sqrt(s)),
        (lambda m: ro.Box(0, np.array([1.0, 2.0]) * m.size), lambda s: 3 * s),
        (lambda m: ro.Box(0, m.sizes), lambda s: 3 * s),
        (lambda m: ro.Box(0, m.sizes[:]), lambda s: 3 * s),
        (lambda m: ro.Box(0, 9) & ro.Polyhedron([[m.size, m.size]], 4), lambda s: 4 / s),
        (lambda m: ro.Box(0, 2 * m.size) & ro.Polyhedron([1, 1], 3 * m.size) & ro.Integers(), lambda s: 3 * s),
        (lambda m: ro.Budget(10, 5, m.size), lambda s: 20 + 5 * s),
        (lambda m: ro.Ellipsoid(0, 1, m.size), lambda s: s * math.sqrt(2)),
        (lambda m: ro.NormBall(0, 1, m.size), lambda s: 2 ** (1 - 1 / s)),
        (lambda m: ro.Scenarios(pd.DataFrame({1: [0, m.size], 2: [0, 1]})), lambda s: s + 1),
        (lambda m: ro.ConvexHull([{1: m.size, 2: 0}, {1: 0, 2: 0}]), lambda s: s),
        (lambda m: ro.CentralLimit(0, 1, m.size), lambda s: s * math.sqrt(2)),
        (lambda m: ParametricBoxSet(m.size), lambda s: 2 * s),
        (lambda m: ro.Wasserstein([[1, 2]], m.size, norm=1), lambda s: 3 + s),
        (lambda m: ro.Wasserstein([[1, 2]], 1, norm=m.size), lambda s: 3 + 2 ** (1 - 1 / s)),
        (lambda m: ro.Wasserstein([[1, 2]], 1, norm=1, scale=m.size), lambda s: 3 + s),
        (lambda m: ro.Wasserstein([[0, 0]], 9, norm=1, support=ro.Box(0, m.size)), lambda s: 2 * s),
        (lambda m: ro.Wasserstein([[0, 0], [4, 4]], 0, weights=[1 - m.size / 4, m.size / 4]), lambda s: 2 * s),
        (lambda m: ro.TotalVariation([[0, 0], [5, 5]], m.size / 10), lambda s: 5 + s),
        (lambda m: ro.KullbackLeibler([[m.size, 1]], 0.1), lambda s: s + 1),
        (lambda m: ro.MeanCovariance(m.size, 1), lambda s: 2 * s),
    ],
)
def test_param_argument_is_read_at_each_solve(model, build_set, closed_form):
    problem = build_problem(model, build_set(model))
    for size in (1, 2, 1):
        model.size = size
        assert problem.solve("static").objective == pytest.approx(closed_form(size), rel=1e-6)


def test_indexed_param_changed_before_declaration_is_current(model):
    model.upper = pyo.Param([2, 1], mutable=True, default=1)
    box = ro.Box(0, model.upper)
    model.upper[2] = 5
    assert build_problem(model, box).solve("static").worst_case().tolist() == pytest.approx([1, 5])


def test_redefined_named_expression_is_read(model):
    problem = build_problem(model, ro.Box(0, model.sizes))
    model.sizes[1] = 7
    assert problem.solve("static").objective == pytest.approx(9)


def test_plain_arguments_are_copied(model):
    lower, upper = np.zeros(2), [model.size, 3]
    problem = build_problem(model, ro.Box(lower, upper))
    lower[:] = 100
    upper[1] = 100
    model.size = 2
    assert problem.solve("static").objective == pytest.approx(5)


def test_other_entry_points_read_current_values(model):
    ball = ro.Wasserstein([[0, 0]], 9, norm=1, support=ro.Box(0, model.size))
    problem = build_problem(model, ball)
    model.size = 2
    assert [result.objective for result in problem.solve_path([1, 9], "static")] == pytest.approx([1, 4])
    model.size = 3
    assert problem.compare(["static"])["objective"]["static"] == pytest.approx(6)
    model.size = 4
    model.bound = ro.worst_case_expectation(model.z[1] + model.z[2], model.z, ball)
    model.cost.expr = model.bound.value
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(model.cost) == pytest.approx(8)


def test_result_keeps_the_set_of_its_solve(model):
    model.size = 0
    problem = build_problem(model, ro.Wasserstein([[0, 0], [4, 4]], 0, weights=[model.size, 1 - model.size]))
    result = problem.solve("static")
    model.size = 1
    assert problem.solve("static").objective == pytest.approx(0)
    for answer in (result, pickle.loads(pickle.dumps(result))):
        assert answer.objective == pytest.approx(8)
        assert answer.worst_case().sources.tolist() == [1]


def test_unchanged_set_is_resolved_once(model):
    calls = []

    class CountingBox(ro.Box):
        def parts(self, labels):
            calls.append(labels.names)
            return super().parts(labels)

    problem = ro.Problem(model)
    problem.uncertain(model.z[1], CountingBox(0, 1))
    problem.uncertain(model.z[2], CountingBox(0, model.size))
    problem.solve("static")
    assert calls == [["z[1]"], ["z[2]"]]
    model.size = 2
    problem.solve("static")
    assert calls == [["z[1]"], ["z[2]"], ["z[2]"]]


def test_invalid_value_raises_at_declaration_and_at_solve(model):
    with pytest.raises(ro.SetError, match="empty"):
        build_problem(model, ro.Box(2, model.size))
    problem = build_problem(model, ro.Box(0, model.size))
    model.size = -1
    for _ in range(2):
        with pytest.raises(ro.SetError, match=r"empty.*In the set for z\[1\]"):
            problem.solve("static")
    model.size = 3
    assert problem.solve("static").objective == pytest.approx(6)


def test_param_without_value_is_named(model):
    with pytest.raises(ro.SetError, match=r"Box upper contains z\[1\], which has no value"):
        ro.Box(0, 2 * model.z[1])


def test_budget_property_and_repr_show_numbers(model):
    budget = ro.Budget(10, 5, model.size)
    assert repr(budget) == repr(ro.Budget(10, 5, 1))
    model.size = 2
    assert budget.budget == 2


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(
    "build_set",
    [
        lambda m: ro.Budget(10, 5, m.decision),
        lambda m: ro.Box(0, 12 - 7 * m.decision),
        lambda m: ro.Box(0, m.decisions),
        lambda m: ro.Box(0, m.decisions[:]),
        lambda m: ro.Scenarios([[0, m.size * m.decision]]),
        lambda m: ro.Wasserstein([[1, 2]], m.decision),
        lambda m: ro.Wasserstein([[1, 2]], 1, scale={1: 1, 2: m.decision}),
        lambda m: ro.MeanCovariance(m.decisions, 1),
        lambda m: ParametricBoxSet(m.decision),
    ],
)
def test_variable_argument_is_rejected(model, build_set, fixed):
    if fixed:
        model.decision.fix()
        model.decisions.fix()
    with pytest.raises(ro.SetError, match="contains the variable decision"):
        build_problem(model, build_set(model))
