"""Every claim of a solver is checked on the model; a failure leads to a stricter solve, then to an honest status."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest

import robustopt as ro
from robustopt.algorithms import direct, pipeline
from robustopt.algorithms.outcome import Outcome
from robustopt.evaluation.on_demand import RecourseStrategy
from robustopt.problem.scaling import Scaling


def difference(scale=1.0):
    """Minimise x − y over x − y ≥ u, so the worst case is the largest u wherever y lies."""
    m = pyo.ConcreteModel()
    m.u, m.x, m.y = pyo.Param(mutable=True), pyo.Var(), pyo.Var()
    m.apart, m.cost = pyo.Constraint(expr=m.x - m.y >= m.u), pyo.Objective(expr=m.x - m.y)
    (problem := ro.Problem(m)).uncertain(m.u, ro.Box(scale, 2 * scale))
    return problem


def disable_scaling(monkeypatch):
    """Injected values are then in the model's units."""
    monkeypatch.setattr(pipeline, "estimate_scaling", lambda program, _: Scaling.create_identity(program))
    monkeypatch.setattr(pipeline, "perturb_scaling", lambda scaling, *_: scaling)


def answer_with(monkeypatch, x, y):
    solve = direct.solve

    def drifted(*arguments, **options):
        found = solve(*arguments, **options)
        return replace(found, x=np.r_[1, x, y, found.x[3:]])

    monkeypatch.setattr(direct, "solve", drifted)
    disable_scaling(monkeypatch)


@pytest.mark.parametrize(
    ("far", "apart", "complaint"), [(0, 1, "violates apart"), (1e8, 1, "violates apart"), (1e15, 2, "and cancel")]
)
def test_solve_with_invalid_point_returns_unknown(far, apart, complaint, monkeypatch):
    answer_with(monkeypatch, far + apart, far)
    result = difference().solve("static")
    assert (result.status, result.has_solution, result.bound) == ("unknown", False, -np.inf)
    assert complaint in result.message


@pytest.mark.parametrize(("scale", "far"), [(1, 1e8), (1e3, 1e11)])
def test_solve_with_distant_feasible_point_accepts_it(scale, far, monkeypatch):
    answer_with(monkeypatch, far + 2 * scale, far)
    assert difference(scale).solve("static").objective == pytest.approx(2 * scale)


def build_setup_problem(uncertainty=None):
    """Demand in [1, 2] is met by production x at a setup cost of 3, or by recourse y at a price of 4."""
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.setup = pyo.Var(within=pyo.Binary)
    m.x = pyo.Var(within=pyo.NonNegativeReals)
    m.y = pyo.Var(bounds=(0, 1.5))
    m.linked = pyo.Constraint(expr=m.x <= 10 * m.setup)
    m.served = pyo.Constraint(expr=m.x + m.y >= m.demand)
    m.cost = pyo.Objective(expr=3 * m.setup + m.x + 4 * m.y)
    problem = ro.Problem(m)
    problem.uncertain(m.demand, uncertainty or ro.Box(1, 2))
    problem.adjustable(m.y)
    return problem


def corrupt_outcomes(monkeypatch, corrupt, is_permanent):
    """Apply ``corrupt`` to each outcome of an algorithm on the problem itself, or only until the solve is strict."""
    run_algorithm = pipeline.run_algorithm

    def run_corrupted(task, scaling, control):
        outcome = run_algorithm(task, scaling, control)
        is_auxiliary = task.program.rows.base[:1].nnz == 0 or not task.program.integer.any()
        return outcome if is_auxiliary or (control.is_strict and not is_permanent) else corrupt(outcome)

    monkeypatch.setattr(pipeline, "run_algorithm", run_corrupted)
    disable_scaling(monkeypatch)


def replace_first_stage(setup, x):
    def corrupt(outcome):
        values = np.array([1.0, setup, x, 0.0])
        program = outcome.strategy.program
        return replace(outcome, strategy=RecourseStrategy(program, values, outcome.strategy.worst_deviation))

    return corrupt


CORRUPTIONS = {
    "violates linked": (replace_first_stage(0, 2), "unknown"),
    "fractional value": (replace_first_stage(0.2, 2), "unknown"),
    "no optimal recourse": (replace_first_stage(0, 0), "unknown"),
    "that it claims": (lambda outcome: replace(outcome, objective=4.0, bound=4.0), "unknown"),
    "bound is refuted": (lambda outcome: replace(outcome, bound=1.1 * outcome.objective), "feasible"),
    "smaller gap": (lambda outcome: replace(outcome, bound=0.9 * outcome.objective), "feasible"),
    "finds the problem infeasible": (lambda _: Outcome(ro.Status.INFEASIBLE, "dual"), "unknown"),
    "finds the problem unbounded": (lambda _: Outcome(ro.Status.UNBOUNDED, "dual"), "unknown"),
}


@pytest.mark.parametrize("uncertainty", [ro.Box(1, 2), ro.Wasserstein([2.0, 2.0], 0)])
@pytest.mark.parametrize("complaint", CORRUPTIONS)
def test_solve_with_false_claim_returns_honest_status(complaint, uncertainty, monkeypatch):
    corrupt, expected_status = CORRUPTIONS[complaint]
    corrupt_outcomes(monkeypatch, corrupt, is_permanent=False)
    result = build_setup_problem(uncertainty).solve("exact")
    assert (result.status, result.objective) == ("optimal", pytest.approx(5))

    corrupt_outcomes(monkeypatch, corrupt, is_permanent=True)
    result = build_setup_problem(uncertainty).solve("exact")
    assert result.status == expected_status and complaint in result.message
    assert result.bound <= 5


def test_solve_before_deadline_never_reports_time_limit(monkeypatch):
    corrupt_outcomes(monkeypatch, lambda outcome: replace(outcome, status=ro.Status.TIME_LIMIT), is_permanent=True)
    assert build_setup_problem().solve("exact", time_limit=1000).status == "feasible"


def test_verification_imports_no_reformulation():
    script = "import sys, robustopt.evaluation.verification; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "robustopt.evaluation.response" in modules
    assert "robustopt.counterparts" not in modules and "robustopt.algorithms" not in modules
