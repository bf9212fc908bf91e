"""Reformulations added to a plain model, and the choice of a radius."""

import numpy as np
import pyomo.environ as pyo
import pytest
from random_distributional import criterion_of

import robustopt as ro
from robustopt import finance, models

DEMAND = np.array([2.0, 4, 6, 8])


def plain_model():
    m = pyo.ConcreteModel()
    m.demand, m.order = pyo.Param(mutable=True), pyo.Var(bounds=(0, 20))
    return m


@pytest.mark.parametrize(
    ("ambiguity", "expected"),
    [
        (ro.Wasserstein(DEMAND, 0.5), 3 + 0.5 * 3),
        (ro.Wasserstein(DEMAND, 50, order=2, support=ro.Box(0, 10)), 7.5),
        (ro.TotalVariation(DEMAND, 1), 4.5),
        (ro.KullbackLeibler(DEMAND, 9), 4.5),
        (ro.MeanCovariance(5, 4), 2 * 3**0.5),
    ],
)
def test_a_worst_case_expectation_joins_an_existing_model(ambiguity, expected):
    m = plain_model()
    m.risk = ro.worst_case_expectation([m.order - m.demand, 3 * (m.demand - m.order)], m.demand, ambiguity)
    m.cost = pyo.Objective(expr=m.risk.value)
    pyo.SolverFactory("clarabel").solve(m)
    assert pyo.value(m.cost) == pytest.approx(expected, abs=1e-6)


def test_a_sum_of_maxima_under_cvar_can_be_a_constraint_for_any_solver():
    m = plain_model()
    loss = [[0, m.demand - m.order], [m.order, 1]]
    m.risk = ro.worst_case_expectation(loss, m.demand, ro.Wasserstein(DEMAND, 0.25), ro.CVaR(0.5))
    m.limit, m.cost = pyo.Constraint(expr=m.risk.value <= 9), pyo.Objective(expr=m.order, sense=pyo.maximize)
    pyo.SolverFactory("highs").solve(m)
    assert m.order.value == pytest.approx(9 - 0.25 / 0.5)


@pytest.mark.parametrize(("form", "order", "exact"), [("auto", 7, True), ("cvar", 7.5, False)])
def test_a_chance_constraint_joins_an_existing_model(form, order, exact):
    m = plain_model()
    m.served = ro.chance_constraint(m.order >= m.demand, m.demand, ro.Wasserstein(DEMAND, 0.25), 0.5, form=form)
    m.cost = pyo.Objective(expr=m.order)
    pyo.SolverFactory("highs").solve(m)
    assert (m.order.value, m.served.exact) == (pytest.approx(order), exact)


def test_blocks_refuse_what_they_cannot_write():
    m, ball = plain_model(), ro.Wasserstein(DEMAND, 1)
    for call, message in [
        (lambda: ro.worst_case_expectation([m.demand, m.order**2], m.demand, ball), r"loss\[1\] has a nonlinear"),
        (lambda: ro.worst_case_expectation(m.demand, m.order, ball), "mutable Params"),
        (lambda: ro.worst_case_expectation(m.demand, m.demand, ro.Box(0, 1)), "no set of distributions"),
        (lambda: ro.chance_constraint(m.order == m.demand, m.demand, ball), "<= or >="),
    ]:
        with pytest.raises(ro.ModelError, match=message):
            call()


def test_leave_one_out_matches_solving_each_fold_by_hand():
    demand, radii = np.random.default_rng(0).gamma(2, 2, 7), [0, 0.3, 2]
    choice = models.newsvendor(1, 4, ro.Wasserstein(demand, 9, order=2)).choose_radius("exact", radii, splits=7)
    for radius in radii:
        costs, objectives = [], []
        for i, held in enumerate(demand):
            problem = models.newsvendor(1, 4, ro.Wasserstein(np.delete(demand, i), radius, order=2))
            result = problem.solve("exact")
            order = result.value(problem.model.order[0])
            costs, objectives = [*costs, max(order - held, 4 * (held - order))], [*objectives, result.objective]
        line = choice.table.loc[radius]
        assert (line["out_of_sample"], line["objective"]) == pytest.approx(
            (np.mean(costs), np.mean(objectives)), abs=1e-4
        )
        assert line["reliability"] == pytest.approx(np.mean(np.less_equal(costs, objectives)))
    assert choice.radius == choice.table["out_of_sample"].idxmin()
    whole = models.newsvendor(1, 4, ro.Wasserstein(demand, choice.radius, order=2)).solve("exact")
    assert choice.result.objective == pytest.approx(whole.objective)


@pytest.mark.parametrize(("method", "splits"), [("holdout", None), ("cross-validation", 3), ("bootstrap", 10)])
def test_a_reliable_radius_covers_the_true_cost_more_often_than_the_sample_average(method, splits):
    rng, criterion, covered = np.random.default_rng(1), ro.MeanCVaR(0.8), []
    mean, truth = np.linspace(0.02, 0.1, 5), rng.normal(size=(2000, 5))
    for _ in range(6):
        problem = finance.portfolio_problem(range(5), ro.Wasserstein(mean + 0.1 * rng.normal(size=(20, 5)), 0, norm=1))
        options = {"method": method, "splits": splits, "reliability": 0.9, "criterion": criterion}
        choice = problem.choose_radius("static", [0, 0.02, 0.06, 0.3], **options)
        assert choice.table["reliability"][choice.radius] >= 0.9
        results = problem.solve("static", criterion=criterion), choice.result
        losses = [result.evaluate(mean + 0.1 * truth)["cost"].to_numpy() for result in results]
        covered.append([criterion.of(own) <= r.objective for own, r in zip(losses, results, strict=True)])
    assert criterion.of(losses[0]) == pytest.approx(criterion_of(losses[0], np.full(2000, 1 / 2000), criterion))
    assert np.mean(covered, axis=0)[0] <= 0.5 and np.mean(covered, axis=0)[1] >= 0.8
    assert [axis.get_ylabel() for axis in choice.plot().axes] == ["criterion", "reliability"]


def test_held_out_violations_count_against_a_radius():
    m = plain_model()
    m.served, m.cost = pyo.Constraint(expr=m.order >= m.demand), pyo.Objective(expr=m.order)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, ro.Wasserstein([1, 2, 3, 7], 0, order=np.inf))
    choice = problem.choose_radius("static", [0, 3, 4, 5], splits=4)
    assert choice.table["infeasible_share"].tolist() == [0.25, 0.25, 0, 0] and choice.radius == 4
    with pytest.raises(ro.NoSolutionError, match="Give larger `radii`"):
        problem.choose_radius("static", [0, 1], splits=4, reliability=0.9)
    for options, message in [
        ({"method": "guess"}, "unknown"),
        ({"splits": 9}, "give 2 to 4"),
        ({"gapp": 1}, "no option"),
    ]:
        with pytest.raises(ro.ModelError, match=message):
            problem.choose_radius("static", **options)
