"""Continuous conic and quadratic programs on Clarabel."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import clarabel
import numpy as np

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Matrix, row_range, scale_rows, stack
from robustopt.errors import SolverError
from robustopt.interrupts import deferring_errors
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status, relative_gap
from robustopt.solvers.sifting import sift
from robustopt.solvers.standard_form import Answer, StandardForm, Translation
from robustopt.solvers.threads import CLARABEL_THREADS

# Tried in turn: a stall under one setting is rarely a stall under the next.
_ATTEMPTS: tuple[dict[str, float], ...] = (
    {},
    {"tol_feas": 1e-13, "tol_gap_rel": 1e-12},  # its own are relative to the largest terms, and ours to each row's
    {"equilibrate_enable": False, "max_step_fraction": 0.9},
    {"static_regularization_constant": 1e-11, "max_step_fraction": 0.8, "equilibrate_max_iter": 50},
    {"tol_feas": 1e-8, "tol_gap_rel": 1e-8, "tol_gap_abs": 1e-8},  # steps past a good point can spoil it
    {"max_step_fraction": 0.5},
    {"dynamic_regularization_enable": False},  # among many nearly parallel rows, the pivots that it replaces matter
)
_ROUGH = 1e-4  # the widest gap, against the cost's terms, that is returned if no attempt does better
_LARGE = 500.0  # a poor point with such a column is sought again in larger units
_FAER_FROM_NONZEROS = 200_000  # of the factor. Clarabel turns to faer well before that is the quicker one
_CLAIMS = {"PrimalInfeasible": Status.INFEASIBLE, "DualInfeasible": Status.UNBOUNDED}
_DOUBTING = {"tol_infeas_abs": 1e-16, "tol_infeas_rel": 1e-16, "max_iter": 100}


def solve_conic(program: ConicProgram, control: Control, tolerance: float = 1e-9, *, balance: bool = True) -> Solution:
    """Solve a program without integer columns. With ``balance``, a poor point is first used to rescale the cones."""
    if program.integer.any():
        raise SolverError("Clarabel takes no integer variables; leave `solver` unset.")
    if (program.lower > program.upper).any():
        return Solution(Status.INFEASIBLE)
    relaxation = program.relax_large_limits()
    if relaxation is not program:
        with suppress(SolverError):
            solution = solve_conic(relaxation, control, tolerance, balance=balance)
            is_violated = solution.x is not None and program.violates_large_limit(solution.x)
            if solution.status is not Status.UNBOUNDED and not is_violated:
                return solution
    translation = Translation(program)
    form, scale, attempts = translation.form, translation.scale, list(_ATTEMPTS)

    # Badly scaled data can pass for a proof of infeasibility or a ray, so a stricter attempt may overrule the first.
    claim, rough = None, None
    for attempt in attempts:
        if control.expired:
            return rough or Solution(Status.TIME_LIMIT)
        limits = {"tol_gap_abs": tolerance, "tol_gap_rel": tolerance, "tol_feas": tolerance, "max_iter": 400}
        options = {**limits, **attempt, **(_DOUBTING if claim else {})}
        run = partial(_run, options, control)
        found = (None if attempt else sift(form, *translation.zero_bounds, run)) or run(form)
        if found.status == "CallbackTerminated":
            return rough or Solution(Status.TIME_LIMIT)
        if found.status in ("Solved", "AlmostSolved"):
            x = np.clip(np.concatenate([[1.0], found.x])[: program.width], program.lower, program.upper)
            objective, duals = program.objective(x), found.duals[translation.places] / scale
            solution = Solution(Status.OPTIMAL, x, objective, objective - form.uncertainty(found) / scale, duals)
            if program.violation(x) <= FEASIBILITY / 10 and (
                found.dual_residual <= FEASIBILITY or found.status == "Solved"
            ):
                if relative_gap(objective, solution.bound) <= FEASIBILITY / 2:
                    return solution
                size = max(1.0, abs(objective), np.abs(program.cost) @ np.abs(x))
                if objective - solution.bound < (rough.objective - rough.bound if rough else _ROUGH * size):
                    rough = solution
            if not attempt and (size := np.abs(found.x).max()) > _LARGE:
                attempts.insert(1, {"unit": 2.0 ** np.floor(np.log2(size / 32))})
            if balance and (balanced := _balanced(program, x)):
                balance = False
                with suppress(SolverError):
                    again = solve_conic(balanced, control, tolerance, balance=False)
                    if relative_gap(again.objective, again.bound) <= FEASIBILITY / 2:
                        return again
        elif claim and rough is None and (settled := _confirmed(program, claim, control, tolerance)):
            return settled
        claim = claim or _CLAIMS.get(found.status.removeprefix("Almost"))
    if settled := rough or (_confirmed(program, claim, control, tolerance) if claim else None):
        return settled
    raise SolverError(
        f"Clarabel could not reach an accurate solution (status {found.status}). "
        "Rescale the model so that its coefficients span fewer orders of magnitude."
    )


def _run(options: dict[str, Any], control: Control, form: StandardForm) -> Answer:
    """Beside Clarabel's options there may be a ``unit`` for the columns, since its own scaling ignores the sides."""
    settings, options = clarabel.DefaultSettings(), {"verbose": False, "max_threads": CLARABEL_THREADS.get(), **options}
    unit = options.pop("unit", 1.0)
    for name, value in options.items():
        setattr(settings, name, value)
    if unit != 1:
        form = form._replace(upper=form.upper * unit**2, cost=form.cost * unit, sides=form.sides / unit)
    solver = clarabel.DefaultSolver(*form, settings)
    if (factor := solver.get_info().linsolver).name == "faer" and factor.nnzL < _FAER_FROM_NONZEROS:
        settings.direct_solve_method = "qdldl"
        solver = clarabel.DefaultSolver(*form, settings)
    with deferring_errors() as call:
        solver.set_termination_callback(partial(call, lambda _: control.expired))
        found = solver.solve()
    x, duals, slacks = np.array(found.x) * unit, np.array(found.z) / unit, np.array(found.s) * unit
    return Answer(str(found.status), x, duals, slacks, abs(found.obj_val - found.obj_val_dual), found.r_dual)


def _balanced(program: ConicProgram, x: Floats) -> ConicProgram | None:
    """The same program, with the two factors of each root² ≤ left·right about equal at x; None if they are already.

    Where one factor is far smaller, an error within the tolerance is a large share of it.
    """
    cones, widest = list(program.cones), 1.0
    for number, cone in enumerate(cones):
        if cone.order == 2 and cone.size == 3:
            top, root, last = (cone.rows[k::3] for k in range(3))
            left, right = top + last, top - last
            ratios = np.clip(np.maximum(left @ x, 1e-12) / np.maximum(right @ x, 1e-12), 1e-6, 1e6)
            left, right = scale_rows(left, ratios**-0.5 / 2), scale_rows(right, ratios**0.5 / 2)
            in_turn = np.arange(3 * cone.count).reshape(3, -1).T.ravel()
            cones[number] = replace(cone, rows=stack([left + right, root, left - right])[in_turn])
            widest = max(widest, ratios.max(initial=1.0), 1 / ratios.min(initial=1.0))
    return replace(program, cones=tuple(cones)) if widest > 100 else None


def _confirmed(program: ConicProgram, claim: Status, control: Control, tolerance: float) -> Solution | None:
    """The ending that Clarabel claims, unless a solve without the cost, or the bounds alone, rule it out."""
    if not (program.cost[1:].any() or program.squares.nnz):
        return Solution(Status.INFEASIBLE) if claim is Status.INFEASIBLE else None
    if (feasible := solve_conic(program.without_objective(), control, tolerance)).x is None:
        return feasible
    least = row_range(Matrix(program.cost[None, :]), program.lower, program.upper)[0][0]
    return Solution(Status.UNBOUNDED) if claim is Status.UNBOUNDED and least == -np.inf else None
