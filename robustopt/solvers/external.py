"""Solve a conic program with any solver that Pyomo knows, and check what it reports."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from pyomo.common.log import LoggingIntercept
from pyomo.opt import TerminationCondition

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats
from robustopt.errors import SolverError
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.dispatch import solve
from robustopt.solvers.pyomo_call import PyomoSolver, SolverRun
from robustopt.solvers.pyomo_writer import PyomoWriter

_OPTIMAL_CONDITIONS = (
    TerminationCondition.optimal,
    TerminationCondition.globallyOptimal,
    TerminationCondition.locallyOptimal,  # the programs are convex
)
_INFEASIBLE_CONDITIONS = (TerminationCondition.infeasible, TerminationCondition.infeasibleOrUnbounded)
_LIMIT_CONDITIONS = (
    TerminationCondition.maxTimeLimit,
    TerminationCondition.maxIterations,
    TerminationCondition.maxEvaluations,
    TerminationCondition.intermediateNonInteger,
    TerminationCondition.userInterrupt,
    TerminationCondition.resourceInterrupt,
)
_MIN_REPAIR_SECONDS = 1.0
_SOLVER_INFINITY = 1e20


def solve_external(program: ConicProgram, control: Control) -> Solution:
    """Solve with ``control.solver``: a name for Pyomo's ``SolverFactory``, or a solver made by it.

    A stop at one of the solver's own limits, such as a node limit in its options, has the status TIME_LIMIT too.
    """
    solver = PyomoSolver(control.solver)
    if program.integer.any() and not solver.profile.supports_integers:
        raise SolverError(f"The solver '{solver.name}' would ignore the integer variables; leave `solver` unset.")
    if (program.lower > program.upper).any():
        return Solution(Status.INFEASIBLE)
    if program.is_linear and not (program.cost[1:].any() or program.rows[:, 1:].count_nonzero()):
        return _solve_built_in(program, control)  # Pyomo would send the solver no variable at all
    if abs(program.rows[:, 1:]).data.max(initial=0.0) >= solver.profile.max_coefficient:
        limit = f"{solver.profile.max_coefficient:.0e}".replace("+", "")
        raise SolverError(
            f"The solver '{solver.name}' would lose the rows: a coefficient is {limit} or more. Rescale the model."
        )

    writer = control.build_before_deadline(
        lambda: PyomoWriter(program, use_square_roots=solver.profile.accepts_square_roots)
    )
    if writer is None:
        return Solution(Status.TIME_LIMIT)
    run = solver.run(writer.model, program, control)
    condition = run.results.solver.termination_condition
    if condition in _INFEASIBLE_CONDITIONS or condition == TerminationCondition.unbounded:
        if run.timed_out:  # CBC reports infeasibility when its preprocessing times out
            return Solution(Status.TIME_LIMIT)
        return _classify_failure(program, control, solver.name, condition)

    solution = _read_solution(program, control, solver, run, _load_point(program, writer, run))
    if solution.x is not None or run.timed_out or condition in _LIMIT_CONDITIONS:
        return solution
    return _classify_failure(program, control, solver.name, condition)


def _solve_built_in(program: ConicProgram, control: Control) -> Solution:
    return solve(program, replace(control.inner(), solver=None))


def _load_point(program: ConicProgram, writer: PyomoWriter, run: SolverRun) -> Floats | None:
    """Return the solver's point, rounded and clipped to the bounds. It may be infeasible."""
    if not len(run.results.solution):
        return None
    try:
        with LoggingIntercept(module="pyomo"):
            writer.model.solutions.load_from(run.results)
    except ValueError:  # the solver status is "error"
        return None
    # A variable in no row is never sent to the solver, and may take any value within its bounds.
    x = np.array([1.0, *(variable.value or 0.0 for variable in writer.variables)])
    if not (np.abs(x) < _SOLVER_INFINITY).all():
        return None
    return np.clip(np.where(program.integer, np.round(x), x), program.lower, program.upper)


def _read_solution(
    program: ConicProgram, control: Control, solver: PyomoSolver, run: SolverRun, x: Floats | None
) -> Solution:
    """Return a feasible point, if ``x`` is one or leads to one, and the bound that the run proves."""
    is_optimal = run.results.solver.termination_condition in _OPTIMAL_CONDITIONS
    tolerance = FEASIBILITY if program.is_linear else FEASIBILITY / 10
    is_feasible = x is not None and program.violation(x) <= tolerance
    if not program.integer.any():
        if not is_optimal or x is None:
            return _build_solution(program, Status.TIME_LIMIT, x if is_feasible else None, -math.inf)
        if is_feasible:
            return _build_solution(program, Status.OPTIMAL, x, math.inf)
        return _solve_built_in(program, control)

    bound = solver.profile.read_bound(run.results)
    if not (isinstance(bound, Real) and abs(float(bound)) < _SOLVER_INFINITY):
        bound = -math.inf
        if is_optimal and x is not None and math.isfinite(run.guaranteed_gap):
            bound = program.objective(x) - run.guaranteed_gap * abs(program.objective(x))
    if x is not None and not is_feasible:
        repair_control = replace(Control.lasting(_MIN_REPAIR_SECONDS), gap=control.gap)
        x = _solve_built_in(program.with_integers_at(x), max(control, repair_control, key=lambda own: own.remaining)).x
    is_solved = x is not None and (is_optimal or control.closes(program.objective(x), float(bound)))
    return _build_solution(program, Status.OPTIMAL if is_solved else Status.TIME_LIMIT, x, float(bound))


def _build_solution(program: ConicProgram, status: Status, x: Floats | None, bound: float) -> Solution:
    objective = math.inf if x is None else program.objective(x)
    return Solution(status, x, objective, min(bound, objective))


def _classify_failure(program: ConicProgram, control: Control, name: str, condition: Any) -> Solution:
    """Decide between infeasible and unbounded from the continuous relaxation, solved by HiGHS or Clarabel.

    Several interfaces confuse the two conditions, or report another one for either.
    """
    relaxation = _solve_built_in(program.relaxed(), control)
    if relaxation.status in (Status.INFEASIBLE, Status.TIME_LIMIT):
        return Solution(relaxation.status)
    if relaxation.status is Status.UNBOUNDED:
        if not program.integer.any():
            return relaxation
        feasibility = solve_external(program.without_objective(), control)
        return Solution(Status.UNBOUNDED if feasibility.x is not None else feasibility.status)
    if program.integer.any() and condition in _INFEASIBLE_CONDITIONS:
        return Solution(Status.INFEASIBLE)
    raise SolverError(
        f"The solver '{name}' stopped with the status '{condition}' and no feasible solution, although the continuous "
        "relaxation has an optimum. Check the solver's options, rescale the model, or leave `solver` unset."
    )
