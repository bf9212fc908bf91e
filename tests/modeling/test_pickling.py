"""A result that is pickled with its model answers as the original does."""

import copy
import pickle

import numpy as np
import pyomo.environ as pyo
import pytest

import robustopt as ro
from robustopt import models

BOX, BALL = ro.Box(1, 3), ro.Wasserstein([[1.0], [2.0]], 0.25, support=ro.Box(1, 3))


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("clone", [pickled, copy.deepcopy])
@pytest.mark.parametrize(
    ("uncertainty", "policy", "worst"),
    [
        *((BOX, policy, 3) for policy in ("affine", "exact", "lifted", "partitioned")),
        *((BALL, policy, 1.5 + 0.25) for policy in ("affine", "exact", "per-sample")),
    ],
)
def test_a_copy_answers_for_the_copied_model(uncertainty, policy, worst, clone):
    """Both y equal u, at a price of 2 each."""
    m = pyo.ConcreteModel()
    m.u, m.price, m.y = pyo.Param(mutable=True), pyo.Param(mutable=True, initialize=2), pyo.Var([0, 1])
    m.cover, m.same = pyo.Constraint(expr=m.y[0] + m.y[1] == 2 * m.u), pyo.Constraint(expr=m.y[0] == m.y[1])
    m.cap, m.cost = pyo.Constraint(expr=m.u <= 5), pyo.Objective(expr=m.price * (m.y[0] + m.y[1]))
    problem = ro.Problem(m)
    problem.uncertain(m.u, uncertainty)
    problem.adjustable(m.y)
    result = problem.solve(policy)
    m.price = 100
    for _ in range(2):  # before and after the answers have started solvers of their own
        own, twin = clone((m, result))
        for model, answers in ((own, twin), (m, result)):
            assert answers.objective == pytest.approx(4 * worst) and answers.verify() < 1e-6
            assert answers.value([model.y[0], model.cost], at=[2]).tolist() == pytest.approx([2, 8])
            assert answers.slack(model.cap) == pytest.approx(2)
            found = answers.worst_case(model.u)
            mean = found if uncertainty is BOX else np.dot(found.weights, found.atoms).item()
            assert mean == pytest.approx(worst, abs=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.covering(None, np.eye(2), 0, 1, BOX),
        lambda: models.lot_sizing(1 - np.eye(2), 1, 9, BOX),
        lambda: models.facility_location(np.ones((2, 2)), 1, 1, 9, BOX),
        lambda: models.inventory(periods=3),
        lambda: models.newsvendor([1, 2], 3, BOX),
    ],
)
def test_the_classic_models_hold_no_local_function(build):
    result = build().solve()
    assert pickled(result).value().equals(result.value())
