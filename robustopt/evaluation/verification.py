"""Check a solution against the model's own constraints and objective, with no reformulation or algorithm."""

import numpy as np

from robustopt.ambiguity.family import Sampled
from robustopt.conic.sparse import Floats, Mask
from robustopt.errors import VerificationError
from robustopt.evaluation.response import Response, simulate_points
from robustopt.evaluation.strategies import Strategy
from robustopt.evaluation.unscaled import UnscaledStrategy
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram
from robustopt.problem.scaling import Scaling
from robustopt.solvers.control import FEASIBILITY, Control

OBJECTIVE_TOLERANCE = 10 * FEASIBILITY
"""The relative amount by which two computations of one objective value may differ."""

_MAX_VIOLATION = 1e-4  # relative to the model's own data, however large a constraint's terms are
_ROUNDING = 1e-15
_MAX_VERTICES = 32
_MAX_ENUMERATED_NONZEROS = 5000


def verify_constraints(program: UncertainProgram, response: Response) -> None:
    """Raise ``VerificationError`` unless every constraint in ``response`` holds on the whole set."""
    fraction, row, _ = response.largest_violation(relative=True)
    if row is not None and fraction > FEASIBILITY:
        raise _describe_violation(program, response.origin[row], fraction)
    # Huge terms that cancel would excuse any violation, or hide it in their rounding error.
    largest = int(np.where(response.origin < 0, 0.0, response.sizes).argmax())  # a variable bound has only one term
    if fraction * response.sizes.max() <= _MAX_VIOLATION and _ROUNDING * response.sizes[largest] <= _MAX_VIOLATION:
        return
    data_size = max(response.model_size, abs(response.values[0]))
    if _ROUNDING * response.sizes[largest] > _MAX_VIOLATION * data_size:
        raise VerificationError(
            f"In {program.names.row(response.origin[largest])}, the solver's answer has terms that are "
            f"{response.sizes[largest] / data_size:.3g} times the model's data and cancel."
        )
    violation, row, _ = response.largest_violation()
    if row is not None and violation > _MAX_VIOLATION * data_size:
        raise _describe_violation(program, response.origin[row], violation / data_size)


def verify_solution(
    program: UncertainProgram, outlook: Outlook | None, solution: Strategy, scaling: Scaling, objective: float
) -> None:
    """Raise ``VerificationError`` unless the scaled ``solution`` is feasible and attains ``objective``.

    ``program``, ``outlook`` and ``objective`` are in the model's units, before any preprocessing.
    """
    strategy = UnscaledStrategy(solution.proof, scaling)
    _verify_integrality(program, strategy.values[None, :], ~strategy.moving)
    certificates = strategy.scaled.certificates
    for response in certificates or [strategy.scaled.response]:
        is_checked = ~response.has_recourse | bool(certificates)
        if outlook is not None:
            is_checked &= ~outlook.by_chance(response.origin)
        fraction, row, _ = response.largest_violation(relative=True, among=is_checked)
        if row is not None and fraction > FEASIBILITY:
            raise _describe_violation(program, response.origin[row], fraction)

    # The solution is run at realizations, and its values are substituted into the model in the model's units.
    deviations, weights = _select_realizations(program, outlook, strategy)
    sure = program if outlook is None else outlook.sure(program)

    def compute_values(points: Floats) -> Floats:
        x = strategy.at(points)
        if np.isnan(x).any():
            raise VerificationError("The solver's first stage has no optimal recourse at a realization in the set.")
        _verify_integrality(program, x, program.integer)
        return x

    origins = sure.list_side_origins()
    units = scaling.get_origin_units(origins)
    runs = simulate_points(sure, compute_values, deviations, np.zeros(0, dtype=np.intp), min_sizes=units)
    worst = int(runs.relative.argmax())
    if runs.relative[worst] > 2 * FEASIBILITY:
        raise _describe_violation(program, origins[runs.row[worst]], runs.relative[worst])
    cost = runs.cost.max() if outlook is None else outlook.criterion.average(runs.cost, weights)
    size = max(scaling.objective_unit, abs(objective), np.abs(runs.cost).max())
    if cost > objective + OBJECTIVE_TOLERANCE * size:
        raise VerificationError(
            f"The solver's answer has a cost of {cost:.10g} on the model, above the {objective:.10g} that it claims."
        )


def _select_realizations(
    program: UncertainProgram, outlook: Outlook | None, strategy: UnscaledStrategy
) -> tuple[Floats, Floats]:
    """Return deviations in the set. Under a set of distributions, also return the probabilities of one member."""
    if outlook is None:
        points = np.vstack([strategy.scaled.worst_deviation, *_list_extreme_points(strategy.scaled)])
        return points * strategy.scaling.parameter_units, np.ones(len(points))
    ambiguity = outlook.ambiguity
    if isinstance(ambiguity, Sampled):
        return outlook.placed(program, ambiguity.samples), ambiguity.weights
    return outlook.placed(program, np.zeros((1, len(outlook.coordinates)))), np.ones(1)


def _list_extreme_points(strategy: Strategy) -> Floats:
    """Return further points at which to solve a recourse that follows no rule: all vertices of a small problem."""
    program = strategy.program
    # With uncertain coefficients, the recourse may be unbounded at a point that is not the worst.
    if strategy.certificates or program.adaptive[program.rows.slopes.indices].any():
        return np.zeros((0, program.uncertainty.dimension))
    vertices = None
    if program.rows.base.nnz <= _MAX_ENUMERATED_NONZEROS:
        is_used = np.bincount(program.rows.parameter, minlength=program.rows.dimension) > 0
        vertices = program.uncertainty.listed(_MAX_VERTICES, is_used, Control())
    return program.uncertainty.best(program.pressure)[None, :] if vertices is None else vertices[:_MAX_VERTICES]


def _verify_integrality(program: UncertainProgram, points: Floats, is_checked: Mask) -> None:
    is_fractional = (np.abs(points - np.round(points)) > 1e-9).any(axis=0) & program.integer & is_checked
    if is_fractional.any():
        name = program.names.column(int(is_fractional.argmax()))
        raise VerificationError(f"The solver's answer gives the integer variable {name} a fractional value.")


def _describe_violation(program: UncertainProgram, origin: int, fraction: float) -> VerificationError:
    return VerificationError(
        f"The solver's answer violates {program.names.row(origin)} by {fraction:.3g} of its magnitude, at some "
        "realization in the set."
    )
