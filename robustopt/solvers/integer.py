"""Mixed-integer linear programs. Cheap ways to an answer come before HiGHS's full search."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, entry_rows, group_sums
from robustopt.errors import SolverError
from robustopt.solvers.control import FAR, FEASIBILITY, Control, Solution, Status
from robustopt.solvers.highs import PLAIN_SEARCH, SMALL_NONZEROS, HighsModel
from robustopt.solvers.neighbourhood import solve_near_relaxation

_PLAIN_NODES = 1000
_WIDE_GAP, _NEAR_FROM_NONZEROS = 1e-3, 10_000


def solve_integer(program: ConicProgram, control: Control, start: Floats | None) -> Solution:
    if control.gap >= _WIDE_GAP and program.rows.nnz > _NEAR_FROM_NONZEROS:
        return solve_near_relaxation(program, control, start)
    with suppress(SolverError):
        if not program.cost[program.integer].any() and (rounded := _by_rounding(program, control.sharing(0.25))):
            return rounded
    if program.rows.nnz > SMALL_NONZEROS:
        return HighsModel(program).solve(control, start)
    # A short search settles most small programs before heuristics would repay their cost.
    first = HighsModel(program, mip_max_nodes=_PLAIN_NODES, **PLAIN_SEARCH).solve(control.sharing(0.25), start)
    if first.x is not None and np.abs(first.x).max() > FAR:
        return HighsModel(program).solve(control, start)
    if first.status is Status.OPTIMAL:
        return first

    def report(stage: str, objective: float, bound: float) -> None:
        control.report(stage, min(objective, first.objective), max(bound, first.bound))

    found = HighsModel(program).solve(replace(control, report=report), start if first.x is None else first.x)
    if found.status is not Status.TIME_LIMIT:
        return found
    best = min(found, first, key=lambda solution: solution.objective)
    return replace(best, status=found.status, bound=max(found.bound, first.bound))


def _by_rounding(program: ConicProgram, control: Control) -> Solution | None:
    """Switches that cost nothing can often be set to suit the relaxation. None unless that meets its bound."""
    model, rows, whole = HighsModel(program.relaxed()), program.rows, np.flatnonzero(program.integer)
    if (x := (relaxed := model.solve(control)).x) is None:
        return None

    def harm(moved: Floats) -> Floats:
        """How far each column breaks its rows, if it alone moves."""
        values = (rows @ x)[row := entry_rows(rows)] + rows.data * (moved - x)[rows.indices]
        return group_sums(rows.indices, np.where(program.equality[row], abs(values), values.clip(0)), len(x))

    low, high = np.floor(x + FEASIBILITY), np.ceil(x - FEASIBILITY)
    values = np.where(harm(low) <= harm(high), low, high)[whole]
    model.set_bounds(whole, np.maximum(values, program.lower[whole]), np.minimum(values, program.upper[whole]))
    found = model.solve(control)
    if found.x is None or not control.closes(found.objective, relaxed.bound):
        return None
    return replace(found, bound=min(relaxed.bound, found.objective), duals=None)
