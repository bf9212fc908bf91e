"""On random two-stage models, "exact" equals vertex enumeration, and the policies are in order."""

import math

import numpy as np
import pytest
from random_models import RandomModel

import robustopt as ro

pytestmark = pytest.mark.filterwarnings("ignore:.*lie outside:robustopt.RobustOptWarning")


def cost(result):
    """As a minimisation, with the infinities of an infeasible and an unbounded problem."""
    return {"infeasible": math.inf, "unbounded": -math.inf}.get(result.status) or result.sense * result.objective


def assert_behaves(result, drawn, problem):
    """The solution is feasible at every vertex and between them, and its worst case attains the objective."""
    close = pytest.approx(result.objective, rel=2e-5, abs=2e-5)
    points = drawn.vertices
    if not any(isinstance(chosen, ro.Scenarios) for _, chosen in drawn.sets):
        points = np.vstack([points, np.random.default_rng(0).dirichlet(np.full(len(points), 0.3), 20) @ points])
    runs = result.evaluate(points)
    assert runs["feasible"].all()
    assert result.sense * max((result.sense * runs["cost"]).max(), cost(result)) == close
    assert result.value(problem.model.cost, at=result.worst_case()) == close
    assert result.verify() < 1e-6 * max(10, np.abs(drawn.first).max())


@pytest.mark.generated(200, also=[71173])
def test_exact_equals_vertex_enumeration_and_the_policies_are_ordered(seed):
    drawn = RandomModel.two_stage(seed)
    status, objective = drawn.enumerate("exact")
    drawn = drawn.in_other_units(seed) if seed % 4 < 2 and seed % 3 else drawn
    problem = drawn.problem()
    for policy in (ro.Exact(most_listed=0), "exact"):  # by the integer program, and point by point
        exact = problem.solve(policy)
        assert exact.status == status
        if status == "optimal":
            assert exact.objective == pytest.approx(objective, rel=1e-5, abs=1e-5)
            assert exact.bound == pytest.approx(objective, rel=1e-5, abs=1e-5)
            assert_behaves(exact, drawn, problem)
    if status == "infeasible":
        assert exact.conflict.minimal

    affine, static = problem.solve("affine"), problem.solve("static")
    for policy in (ro.Lifted(1 + seed % 2), ro.Partitioned(4)):
        piecewise = problem.solve(policy)
        costs = [cost(result) for result in (exact, piecewise, affine, static)]
        slack = 1e-5 * max([1, *(abs(value) for value in costs if math.isfinite(value))])
        assert all(low <= high + slack for low, high in zip(costs, costs[1:], strict=False))  # noqa: RUF007
        if piecewise.status == "optimal" and status == "optimal":
            assert_behaves(piecewise, drawn, problem)


@pytest.mark.generated(60, also=[11254, 40361, 60335, 70016])
def test_units_and_degeneracy_change_no_answer(seed):
    """Parameters are in units from 1e-3 to 1e4, up to 1,000 spreads from 0, and the cost in units from 1e-4 to 1e6."""
    rng, draw = np.random.default_rng([seed, 4]), RandomModel.two_stage if seed % 3 else RandomModel.draw
    unit, price, plain = 10.0 ** rng.integers(-3, 5), 10.0 ** rng.integers(-4, 7), draw(seed)
    drawn = draw(seed, unit=unit, origin=unit * rng.choice([0, 0, 10, 1000]))
    drawn.first[0] *= price
    drawn.second[0] *= price
    drawn = drawn.degenerate(seed) if rng.random() < 0.5 else drawn
    problem = (drawn.in_other_units(seed) if rng.random() < 0.3 else drawn).problem()
    for policy in ("static", "affine", "exact")[: 2 + plain.sees.all()]:
        status, objective = plain.enumerate(policy)
        for options in ({}, {"algorithm": "cuts"})[: 1 + (policy != "exact")]:
            result = problem.solve(policy, **options)
            assert result.status == status
            if status == "optimal":
                assert (result.objective / price, result.bound / price) == pytest.approx(
                    (objective,) * 2, rel=2e-5, abs=2e-5
                )


@pytest.mark.generated(10)
def test_a_plan_for_each_scenario_is_exact_and_one_is_static(seed):
    drawn = RandomModel.two_stage(seed)
    drawn.vertices = drawn.vertices[np.random.default_rng(seed).integers(len(drawn.vertices), size=3)]
    drawn.sets = [(drawn.vertices.shape[1], ro.Scenarios(drawn.vertices))]
    for plans, policy in ((1, "static"), (3, "exact")):
        status, objective = drawn.enumerate(policy)
        try:
            result = drawn.problem().solve(ro.KAdaptable(plans))
        except ro.ModelError as refusal:
            assert "bounded at each realisation" in str(refusal) and np.isinf([drawn.lower, drawn.upper]).any()
            continue
        assert result.status == status
        assert status != "optimal" or result.objective == pytest.approx(objective, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("seed", [10001, 10071, 10423, 10623, 10687, 10795, 11265, 11348, 11408, 11461, 12893])
def test_units_that_mislead_the_solver(seed):
    test_units_and_degeneracy_change_no_answer(seed)


@pytest.mark.parametrize("seed", [20082, 21142])
def test_a_conflict_in_a_row_whose_recourse_presolve_pins(seed):
    test_exact_equals_vertex_enumeration_and_the_policies_are_ordered(seed)
