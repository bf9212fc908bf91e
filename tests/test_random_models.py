"""Every way of solving a random model agrees with vertex enumeration."""

import numpy as np
import pyomo.environ as pyo
import pytest
from random_models import RandomModel

import robustopt as ro
from robustopt.algorithms import decomposition

pytestmark = pytest.mark.filterwarnings("ignore:.*lie outside:robustopt.RobustOptWarning")


def has_rules_and_integers(drawn):
    return drawn.integer.any() and drawn.sees.any()


@pytest.mark.generated(120)
def test_against_vertex_enumeration(seed):
    drawn = RandomModel.draw(seed)
    problem = drawn.problem()
    for policy in ("static", "affine"):
        status, objective = drawn.enumerate(policy)
        methods = [{}, {"algorithm": "cuts"}, {"cheapest_at_nominal": True}]
        if policy == "affine" and has_rules_and_integers(drawn):
            methods.append({"algorithm": "decomposition"})
        for options in methods:
            result = problem.solve(policy, **options)
            assert result.status == status
            if status != "optimal":
                continue
            assert result.objective == pytest.approx(objective, rel=1e-5, abs=1e-5)
            assert drawn.sense * (result.bound - objective) <= 1e-5
            assert result.verify() < 1e-5
            runs = result.evaluate(drawn.vertices)
            assert runs["feasible"].all()
            assert (drawn.sense * runs["cost"]).max() == pytest.approx(drawn.sense * result.objective, abs=1e-6)
            assert result.value(problem.model.cost, at=result.worst_case()) == pytest.approx(result.objective, abs=1e-6)
        if status == "infeasible":
            assert result.conflict.minimal
        if status == "optimal":
            counterpart = problem.counterpart(policy)
            pyo.SolverFactory("highs").solve(counterpart, options={"mip_rel_gap": 0})
            assert pyo.value(counterpart.cost) == pytest.approx(objective, rel=1e-5, abs=1e-5)


@pytest.mark.generated(30)
def test_integers_from_the_relaxed_counterpart_bracket_the_optimum(seed, monkeypatch):
    """The masters are made to propose nothing, so all that is known before the last step comes from that relaxation."""
    monkeypatch.setattr(decomposition._Search, "_solve_master", lambda *_: ro.Status.OPTIMAL)
    drawn = next(d for i in range(100) if has_rules_and_integers(d := RandomModel.draw(100 * seed + i)))
    (status, objective), result = drawn.enumerate("affine"), drawn.problem().solve("affine", algorithm="decomposition")
    assert result.status == status
    if status == "optimal":
        assert result.objective == pytest.approx(objective, rel=1e-5, abs=1e-5)
        slack, history = 1e-5 * max(1, abs(objective)), result.history
        assert (drawn.sense * (history["bound"] - objective) <= slack).all()
        assert (drawn.sense * (history["objective"] - objective) >= -slack).all()


@pytest.mark.generated(40)
def test_an_ellipse_lies_between_its_polygons(seed):
    drawn = next(d for i in range(100) if (d := RandomModel.draw(100 * seed + i)).sees.shape[1] == 2)
    rng = np.random.default_rng(seed)
    axes, center, sides = rng.normal(size=(2, 2)) / 2, rng.normal(size=2), 120
    angles = 2 * np.pi * np.arange(sides) / sides
    rim = np.column_stack([np.cos(angles), np.sin(angles)]) @ axes.T
    ends = []
    for stretch in (1, 1 / np.cos(np.pi / sides)):
        drawn.vertices = center + stretch * rim
        ends.append(drawn.enumerate("affine"))
    drawn.sets = [(2, ro.Ellipsoid(center, axes @ axes.T))]
    result = drawn.problem().solve("affine")
    assert result.status in (ends[0][0], ends[1][0])
    if ends[0][0] == ends[1][0] == "optimal":
        low, high = sorted([ends[0][1], ends[1][1]])
        assert low - 1e-4 <= result.objective <= high + 1e-4
        counterpart = drawn.problem().counterpart("affine")
        pyo.SolverFactory("clarabel").solve(counterpart)
        assert pyo.value(counterpart.cost) == pytest.approx(result.objective, rel=1e-5, abs=1e-5)
