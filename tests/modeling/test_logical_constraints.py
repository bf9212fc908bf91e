"""Logical constraints against truth tables, which Pyomo evaluates."""

import pickle
from itertools import product

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.gdp import Disjunction

import robustopt as ro


@pytest.fixture
def model():
    """Each flag selects whether its own x must cover the demand."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True, initialize=10)
    m.x = pyo.Var([1, 2], within=pyo.NonNegativeReals)
    m.flag = pyo.BooleanVar([1, 2])
    m.state = Disjunction([1, 2], rule=lambda m, i: [[m.x[i] >= i * m.demand, m.flag[i] | m.flag[i]], [~m.flag[i]]])
    m.cost = pyo.Objective(expr=m.x[1] + m.x[2])
    return m


def build_problem(model):
    problem = ro.Problem(model)
    problem.uncertain(model.demand, ro.Box(8, 12))
    return problem


def draw_proposition(rng, flags, depth):
    if depth == 0:
        return flags[rng.integers(len(flags))]
    arguments = [draw_proposition(rng, flags, rng.integers(depth)) for _ in range(3)]
    operator = rng.integers(9)
    if operator < 3:
        return (pyo.exactly, pyo.atleast, pyo.atmost)[operator](int(rng.integers(5)), *arguments)
    if operator < 5:
        return (pyo.land, pyo.lor)[operator - 3](*arguments)
    if operator < 8:
        return (pyo.xor, pyo.implies, pyo.equivalent)[operator - 5](*arguments[:2])
    return pyo.lnot(arguments[0])


@pytest.mark.generated(30)
def test_random_proposition_matches_truth_table(seed):
    m = pyo.ConcreteModel()
    m.flag = pyo.BooleanVar(range(3))
    m.binary = pyo.Var(range(3), within=pyo.Binary)
    for index, flag in m.flag.items():
        flag.associate_binary_var(m.binary[index])
    m.proposition = pyo.LogicalConstraint(expr=draw_proposition(np.random.default_rng(seed), list(m.flag.values()), 3))
    for assignment in product([False, True], repeat=3):
        for index, truth in enumerate(assignment):
            m.flag[index].value = truth
            m.binary[index].bounds = int(truth), int(truth)
        expected = "optimal" if pyo.value(m.proposition.expr) else "infeasible"
        assert ro.Problem(m).solve("static").status == expected


def test_mutable_count_is_read_at_each_solve(model):
    model.count = pyo.Param(mutable=True, initialize=0)
    model.enough = pyo.LogicalConstraint(expr=pyo.atleast(model.count, model.flag))
    problem = build_problem(model)
    for count, expected in ((0, 0), (1, 12), (2, 36)):
        model.count = count
        assert problem.solve("static").objective == pytest.approx(expected)


@pytest.mark.parametrize("has_binary", [False, True])
def test_fixed_boolean_is_respected(model, has_binary):
    if has_binary:
        model.binary = pyo.Var(within=pyo.Binary)
        model.flag[2].associate_binary_var(model.binary)
    model.flag[2].fix(True)
    assert build_problem(model).solve("static").objective == pytest.approx(24)


def test_result_answers_for_booleans(model):
    model.either = pyo.LogicalConstraint(expr=(model.flag[1] & ~model.flag[2]) | model.flag[2])
    problem = build_problem(model)
    result = problem.solve("static")
    assert result.value(model.flag).to_dict() == {1: 1, 2: 0}
    assert [name for name in result.value().index if "indicator" not in name] == ["x[1]", "x[2]", "flag[1]", "flag[2]"]
    result.load()
    assert (model.flag[1].value, model.flag[2].value) == (True, False)
    counterpart = problem.counterpart("static")
    pyo.SolverFactory("highs").solve(counterpart)
    assert (pyo.value(counterpart.cost), counterpart.flag[1].value) == pytest.approx((12, 1))


def test_pickled_result_answers_for_booleans():
    m = pyo.ConcreteModel()
    m.flag = pyo.BooleanVar([1, 2])
    m.only_second = pyo.LogicalConstraint(expr=m.flag[2] & ~m.flag[1])
    copied, result = pickle.loads(pickle.dumps((m, ro.Problem(m).solve("static"))))
    assert result.value(copied.flag).tolist() == [0, 1]
    result.load()
    assert (copied.flag[2].value, m.flag[2].value) == (True, None)


def test_adjustable_booleans_follow_the_realization(model):
    model.selected = pyo.LogicalConstraint(expr=(model.flag[1] & ~model.flag[2]) | (model.flag[2] & ~model.flag[1]))
    model.state[2].disjuncts[0].constraint[1].set_value(model.x[2] >= 20 - model.demand)
    problem = ro.Problem(model)
    problem.uncertain(model.demand, ro.Scenarios([8, 12]))
    problem.adjustable([model.x, model.state])
    assert problem.solve("exact").objective == pytest.approx(12)
    problem.adjustable(model.flag)
    assert problem.solve("exact").objective == pytest.approx(8)


def test_conflict_names_propositions(model):
    model.both = pyo.LogicalConstraint(expr=model.flag[1] & model.flag[2])
    model.one = pyo.LogicalConstraint(expr=pyo.atmost(1, model.flag))
    assert set(build_problem(model).solve("static").conflict.rows) == {"both", "one"}


@pytest.mark.parametrize(
    ("build_component", "message"),
    [
        (lambda m: pyo.LogicalConstraint(expr=pyo.atleast(m.demand, m.flag)), "contains demand"),
        (lambda m: pyo.LogicalConstraint(expr=m.flag[1].implies(m.x[1] <= 3)), r"contains x\[1\]\s+<=\s+3"),
        (lambda m: pyo.LogicalConstraint(expr=pyo.all_different(m.x[1], m.x[2])), "contains all_different"),
        (lambda m: pyo.Constraint(expr=pyo.count_if(m.flag) <= m.x[1]), r"uses the BooleanVar flag\[1\]"),
    ],
)
def test_unsupported_proposition_is_rejected(model, build_component, message):
    model.flag[1].value = model.flag[2].value = True
    model.unsupported = build_component(model)
    with pytest.raises(ro.ModelError, match=f"unsupported {message}"):
        build_problem(model).solve("static")
