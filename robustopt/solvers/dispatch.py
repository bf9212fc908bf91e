"""Send each program to the solver, and the method, that suits it."""

from dataclasses import replace
from functools import partial

from robustopt.conic.elimination import eliminate_free_columns
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats
from robustopt.errors import SolverError
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.highs import HighsModel, Watch
from robustopt.solvers.integer import solve_integer
from robustopt.solvers.outer_approximation import solve_mixed_conic
from robustopt.solvers.worker import run_with_timeout

_INTERIOR_POINT_ROWS, _WIDE_INTERIOR_POINT_ROWS = 1000, 650


def is_built_in(control: Control) -> bool:
    """Whether HiGHS and Clarabel are ours to combine, rather than one solver being asked for."""
    return control.solver is None or control.solver == "highs"


def solve(
    program: ConicProgram,
    control: Control,
    start: Floats | None = None,
    watch: Watch | None = None,
    *,
    shortcuts: bool = True,
) -> Solution:
    """Minimise ``program``. The rest is for a search over integers, which takes no ``shortcuts`` if it is watched."""
    if control.solver == "highs" and not program.is_linear:
        raise SolverError(
            "This problem has cones or quadratic costs, which the solver 'highs' does not take here. "
            "Leave `solver` unset, or pass 'clarabel'."
        )
    if not is_built_in(control) and control.solver != "clarabel":
        from robustopt.solvers.external import solve_external  # Pyomo is slow to load

        return solve_external(program, control)
    if watch is not None:
        return _solve_built_in(program, control, start, watch, shortcuts)
    return run_with_timeout(partial(_solve_built_in, start=start, watch=None, shortcuts=shortcuts), program, control)


def solve_with_highs(program: ConicProgram, control: Control) -> Solution:
    """Solve a linear ``program`` with the default settings of HiGHS."""
    return HighsModel(program).solve(control)


def _solve_built_in(
    program: ConicProgram, control: Control, start: Floats | None, watch: Watch | None, shortcuts: bool
) -> Solution:
    if program.integer.any():
        if not program.is_linear:
            return solve_mixed_conic(program, control, watch)
        if shortcuts and watch is None:
            return solve_integer(program, control, start)
        return HighsModel(program).solve(control, start, watch)
    if control.solver == "clarabel" or not program.is_linear:
        return solve_conic(program, control)
    return _solve_linear(program, control)


def _solve_linear(program: ConicProgram, control: Control) -> Solution:
    """Simplex on small programs. On large ones interior point, with simplex as the judge of any doubt."""
    height, width = program.rows.shape
    if height >= (_WIDE_INTERIOR_POINT_ROWS if width > 1.4 * height else _INTERIOR_POINT_ROWS):
        reduced, restore = eliminate_free_columns(program)
        try:
            found = HighsModel(reduced, solver="ipx", run_crossover="off").solve(control)
        except SolverError:
            if control.hurried:
                raise
            return HighsModel(program).solve(control)
        if found.x is None:
            return found
        x = restore @ found.x
        if found.status is Status.OPTIMAL and (control.hurried or program.violation(x) <= FEASIBILITY / 10):
            return replace(found, x=x, duals=None)
    return HighsModel(program).solve(control)
