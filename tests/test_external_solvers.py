"""What Pyomo's solver interfaces do at their edges."""

import subprocess
import time

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.expr import EqualityExpression

import robustopt as ro
from robustopt.solvers.control import Control
from robustopt.solvers.external import solve_external


def problem(coefficient=None):
    m = pyo.ConcreteModel()
    m.u = pyo.Param(mutable=True, initialize=1)
    m.x, m.y = pyo.Var(bounds=(1, 3)), pyo.Var(within=pyo.Binary)
    m.cost = pyo.Objective(expr=m.x + m.y + m.u)
    if coefficient:
        m.need = pyo.Constraint(expr=m.x + coefficient * m.y >= 3 * m.u)
    declared = ro.Problem(m)
    declared.uncertain(m.u, ro.Box(0, 1))
    return declared


class StopsEarly:
    """Ends as GLPK does at its time limit: "feasible", with no bound."""

    name = "early"

    def available(self, exception_flag):
        return True

    def solve(self, model, **options):
        results = pyo.SolverFactory("clarabel").solve(model, **options)
        results.solver.termination_condition = pyo.TerminationCondition.feasible
        results.problem.lower_bound = -float("inf")
        return results


def test_a_program_that_presolve_empties():
    assert problem().solve("static", solver="appsi_highs").objective == 2


def test_a_solution_without_a_proof_is_kept_and_not_called_optimal():
    found = problem(2).solve("static", solver=StopsEarly())
    assert (found.status, found.bound) == ("feasible", -float("inf")) and found.objective == pytest.approx(3)


def test_solve_with_huge_big_m_tightens_it_for_the_solver():
    """At u = 1, the constraint needs x = 3, or x = 1 with y = 1."""
    assert problem(1e15).solve("static", solver="appsi_highs").objective == pytest.approx(3)


def test_solve_external_with_huge_coefficient_raises():
    program = problem(1e15).solve("nominal")._program.at(np.zeros(1))
    with pytest.raises(ro.SolverError, match="1e15 or more"):
        solve_external(program, Control(solver="appsi_highs"))


class ScriptedSolver:
    """Solves with Clarabel, then reports ``condition`` in place of the true one. Records the arguments of each call."""

    def __init__(self, name, condition=None, *, edit_results=None, options=None):
        self.name = name
        self.options = options or {}
        self.calls = []
        self._condition = condition
        self._edit_results = edit_results

    def available(self, exception_flag):
        return True

    def solve(self, model, **arguments):
        self.calls.append(arguments)
        results = pyo.SolverFactory("clarabel").solve(model, load_solutions=False)
        if self._edit_results or results.solver.termination_condition != "optimal":
            results.solver.termination_condition = pyo.TerminationCondition(self._condition or "optimal")
        if self._edit_results:
            self._edit_results(results)
        return results


def remove_bound(results):
    results.problem.lower_bound = None


def remove_solution(results):
    results.solution.clear()


def set_values_to_zero(results):
    remove_bound(results)
    for entry in results.solution(0).variable.values():
        entry["Value"] = 0.0


@pytest.mark.parametrize(
    ("name", "gap_option", "time_option"),
    [
        ("gurobi_direct", "MIPGap", "TimeLimit"),
        ("cplex", "mip_tolerances_mipgap", "timelimit"),
        ("xpress", "miprelstop", "timelimit"),
        ("scip", "limits/gap", "limits/time"),
        ("cbc", "ratioGap", "sec"),
    ],
)
def test_limits_are_passed_as_native_options(monkeypatch, name, gap_option, time_option):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    solver = ScriptedSolver(name, options={"threads": 1})
    assert problem(2).solve("static", solver=solver, time_limit=30, gap=0.01).objective == pytest.approx(3)
    options = solver.calls[0]["options"]
    assert 0 < options[gap_option] <= 0.01
    assert options[time_option] == pytest.approx(30, abs=0.1)
    assert options["threads"] == 1
    assert solver.options == {"threads": 1}


def test_stricter_user_limit_is_kept_under_its_own_spelling():
    solver = ScriptedSolver("gurobi", options={"mipgap": 0, "timelimit": 3600})
    problem(2).solve("static", solver=solver, time_limit=30)
    options = solver.calls[0]["options"]
    assert options.keys() == {"mipgap", "timelimit"}
    assert options["mipgap"] == 0
    assert options["timelimit"] < 31


@pytest.mark.parametrize("condition", ["infeasible", "infeasibleOrUnbounded", "other"])
@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_unbounded_program_is_recognized_whatever_the_condition(condition, domain):
    unbounded = problem(2)
    unbounded.model.z = pyo.Var(within=domain)
    unbounded.model.y.domain = domain
    unbounded.model.cost.expr += unbounded.model.z
    assert unbounded.solve("static", solver=ScriptedSolver("scip", condition)).status == "unbounded"


@pytest.mark.parametrize("condition", ["unbounded", "infeasibleOrUnbounded", "other"])
def test_infeasible_program_is_recognized_whatever_the_condition(condition):
    infeasible = problem(2)
    infeasible.model.cap = pyo.Constraint(expr=infeasible.model.x + 2 * infeasible.model.y <= 2.5)
    assert infeasible.solve("static", solver=ScriptedSolver("glpk", condition)).status == "infeasible"


def test_false_infeasibility_of_a_continuous_program_raises():
    feasible = problem(2)
    feasible.model.y.domain = pyo.UnitInterval
    with pytest.raises(ro.SolverError, match="'infeasible' and no feasible solution"):
        feasible.solve("static", solver=ScriptedSolver("ipopt", "infeasible", edit_results=remove_solution))


def test_stop_at_the_gap_with_another_condition_is_optimal():
    solver = ScriptedSolver("scip", "other", edit_results=lambda results: None)
    assert problem(2).solve("static", solver=solver).status == "optimal"


@pytest.mark.parametrize(("name", "options"), [("unknown", {}), ("cbc", {"allowableGap": 5})])
def test_optimal_without_a_bound_or_a_known_gap_proves_nothing(name, options):
    result = problem(2).solve("static", solver=ScriptedSolver(name, edit_results=remove_bound, options=options))
    assert result.status == "feasible"
    assert result.bound == -float("inf")


def test_infeasible_point_at_a_limit_is_discarded():
    continuous = problem(2)
    continuous.model.y.domain = pyo.UnitInterval
    solver = ScriptedSolver("appsi", "maxTimeLimit", edit_results=set_values_to_zero)
    assert not continuous.solve("static", solver=solver).has_solution


@pytest.mark.parametrize("is_killed", [True, False])
def test_killed_or_falsely_infeasible_solver_at_the_deadline_reports_time_limit(monkeypatch, is_killed):
    def pass_deadline(results):
        monkeypatch.setattr(time, "monotonic", lambda: 31.0)
        if is_killed:
            raise subprocess.TimeoutExpired("cbc", 30)

    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    solver = ScriptedSolver("cbc", "infeasible", edit_results=pass_deadline)
    assert problem(2).solve("static", solver=solver, time_limit=30).status == "time_limit"


@pytest.mark.parametrize("name", ["highs", "appsi_highs"])
def test_options_are_restored_after_an_error(monkeypatch, name):
    solver = pyo.SolverFactory(name)
    solver.options["mip_rel_gap"] = 0.5
    monkeypatch.setattr(type(solver), "set_instance", lambda *_: 1 / 0)
    with pytest.raises(ro.SolverError, match="ZeroDivisionError"):
        problem(2).solve("static", solver=solver, time_limit=30)
    assert dict(solver.options) == {"mip_rel_gap": 0.5}
    assert solver.config.time_limit is None


@pytest.mark.parametrize("load_solutions", [True, False])
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
@pytest.mark.parametrize(
    "relation",
    [
        lambda x: (4, x, 4),
        lambda x: (4, x, 4.0),
        lambda x: (4, x, 9),
        lambda x: x == 4,
        lambda x: EqualityExpression((4, x)),
        lambda x: x >= 4,
    ],
)
def test_clarabel_dual_is_the_derivative_of_the_objective(relation, sense, load_solutions):
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    m.limit = pyo.Constraint(expr=relation(m.x))
    m.cost = pyo.Objective(expr=2 * int(sense) * m.x, sense=sense)
    results = pyo.SolverFactory("clarabel").solve(m, load_solutions=load_solutions)
    if not load_solutions:
        m.solutions.load_from(results)
    assert m.dual[m.limit] == pytest.approx(2 * int(sense))
