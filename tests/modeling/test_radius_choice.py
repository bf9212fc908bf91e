"""How a radius is chosen and explained, on problems with closed forms."""

import numpy as np
import pyomo.environ as pyo
import pytest
from sklearn.model_selection import GroupKFold, PredefinedSplit, TimeSeriesSplit

import robustopt as ro
from robustopt import models


def covering(ball):
    """Order enough, in two steps of which the second may wait and has room for 1."""
    m = pyo.ConcreteModel()
    m.demand, m.order, m.rush = pyo.Param(mutable=True), pyo.Var(), pyo.Var(bounds=(0, 1))
    m.served, m.cost = pyo.Constraint(expr=m.order + m.rush >= m.demand), pyo.Objective(expr=m.order + 9 * m.rush)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ball)
    problem.adjustable(m.rush)
    return problem


def test_a_splitter_solves_on_the_past_and_judges_on_the_future():
    problem = covering(ro.Wasserstein([5, 3, 8, 6], 0, order=np.inf))
    choice = problem.choose_radius("static", [0, 1, 3], splits=TimeSeriesSplit(2))
    # The order is the highest past demand plus the radius: 5 + r meets 8, and then 8 + r meets 6.
    assert choice.table["objective"].tolist() == pytest.approx([6.5, 7.5, 9.5])
    assert choice.table["infeasible_share"].tolist() == [0.5, 0.5, 0] and choice.radius == 3
    left, right = choice.plot().axes[0].get_xlim()
    assert -0.2 < left < 0 and 3 < right < 4


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"radii": 5}, "list the radii"),
        ({"splits": TimeSeriesSplit(9)}, "cannot split 4 samples"),
        ({"splits": GroupKFold(2)}, "groups"),
        ({"splits": PredefinedSplit([0, 0, 0, 0])}, "both sides"),
        ({"splits": PredefinedSplit([0, 0, 1, 1, 1])}, "more than the 4"),
        ({"splits": TimeSeriesSplit(2), "method": "bootstrap"}, "for cross-validation"),
    ],
)
def test_refusals(options, complaint):
    with pytest.raises(ro.ModelError, match=complaint):
        covering(ro.Wasserstein([5, 3, 8, 6], 0)).choose_radius("static", **options)


def test_ties_go_to_the_least_radius():
    # At order 1 with no support, the radius only adds a constant to a newsvendor's cost.
    problem = models.newsvendor(1, 3.3, ro.Wasserstein(np.random.default_rng(3).gamma(2, 2, 9), 0))
    choice = problem.choose_radius("exact", [0.1, 0.37, 1.3, 7], splits=3)
    assert choice.radius == 0.1 and "least of 4 that tie, up to 7" in choice.message


def test_radii_without_a_solution_are_reported():
    choice = covering(ro.Wasserstein([5, 3, 8, 6], 0)).choose_radius("static", [0, 0.5, 1], splits=2)
    assert choice.radius == 0
    assert "2 had no solution on some split (infeasible)" in choice.message and "least is 0.5" in choice.message


def test_no_best_is_claimed_without_a_held_out_cost():
    problem = covering(ro.Wasserstein([5, 3, 18, 6], 0, order=np.inf))
    m = problem.model
    m.borrow = pyo.Var(bounds=(0, 1))
    m.served.set_value(m.order + m.rush + m.borrow >= m.demand)
    m.cost.expr += 5 * m.borrow
    problem.adjustable(m.borrow)
    choice = problem.choose_radius("exact", [0, 1], splits=4)
    assert choice.table.filter(like="out_of_sample").isna().all(axis=None)
    assert "best" not in choice.message and "without a feasible recourse" in choice.message
