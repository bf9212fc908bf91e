"""Send each formulation to the fastest solver that takes it, and check what comes back."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import scipy.sparse as sp

from robustopt.errors import ModelError, SolverError
from robustopt.estimators.convex_loss import SearchedEnvelope
from robustopt.estimators.envelopes import Envelope, EvenEnvelope, Logistic
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.losses import ExpectedTwoNorm, MaxNorm, TwoNorm
from robustopt.estimators.mean_losses import MarginLoss, MeanLoss
from robustopt.estimators.methods.active_set import solve_active_set
from robustopt.estimators.methods.certificates import certify_fit
from robustopt.estimators.methods.linear_systems import MOST_DENSE_FEATURES, MOST_DENSE_VALUES
from robustopt.estimators.methods.mean_fits import solve_mean
from robustopt.estimators.methods.polishing import polish_fit
from robustopt.estimators.methods.ridge_margins import solve_by_library
from robustopt.estimators.methods.ridge_path import least_squares, nonnegative_squares, solve_ridge, solve_ridge_path
from robustopt.estimators.methods.row_generation import solve_by_rows
from robustopt.estimators.methods.smooth_fits import solve_curved, solve_ridge_logistic
from robustopt.estimators.methods.smoothing import solve_smoothed
from robustopt.estimators.methods.tangents import shares_a_spread, solve_by_tangents
from robustopt.estimators.methods.verification import Incumbent, Solved
from robustopt.estimators.row_costs import StateFormulation
from robustopt.estimators.sample import LabelledSample
from robustopt.solvers.control import FEASIBILITY

_DEAR_FLIP, _FEW_VALUES, _MANY_VALUES, _FAR = 1e6, 2000, 1e7, 100.0
_MAX_REFINED_VALUES = 1_000_000


def solve_checked(problem: Formulation, start: Fit | None = None) -> Solved:
    """Solve and verify ``problem``. Very large bounds defeat the solvers, so they are enforced only if violated."""
    relaxation = problem.relax_loose_bounds()
    if relaxation is not None:
        solved = _solve_with_clipped_targets(relaxation, start)
        if (solved.fit.coef.clip(*problem.limits) == solved.fit.coef).all():
            return solved
    return _solve_with_clipped_targets(problem, start)


def _solve_with_clipped_targets(problem: Formulation, start: Fit | None) -> Solved:
    """A far target would dwarf the loss that depends on the coefficients. So it is brought nearer, which changes
    nothing as long as its residual stays where the loss is straight."""
    sample, straight = problem.sample, problem.loss.straight_from
    if straight == np.inf:
        return _solve_in_turn(problem, start)
    distances = np.abs(sample.y - (middle := np.median(sample.y[sample.weights > 0]))) * (sample.weights > 0)
    limit = _FAR * max(straight, float(np.median(distances[distances > 0])) if distances.any() else 0.0)
    while (far := distances > limit).any():
        near = replace(problem, sample=replace(sample, y=np.clip(sample.y, middle - limit, middle + limit)))
        fit, objective, gap = _solve_in_turn(near, start)
        if (near.residuals(fit.coef, fit.intercept)[far] * np.sign(middle - sample.y[far]) > limit / 2).all():
            whole = problem.factor * problem.worst_loss(fit.coef, fit.intercept)
            return Solved(fit, whole, gap * objective / whole)
        limit *= _FAR
    return _solve_in_turn(problem, start)


def _solve_in_turn(problem: Formulation, start: Fit | None) -> Solved:
    """Each solver that stalls hands over to the next. The best fit and the best bound are kept."""
    incumbent = Incumbent(problem)
    for fit in chain(_generate_first_fits(problem, start), _generate_refinements(problem, incumbent)):
        incumbent.update(fit)
        if incumbent.gap <= FEASIBILITY:
            break
    return incumbent.get_solution()


def _generate_first_fits(problem: Formulation, start: Fit | None) -> Iterator[Fit]:
    """Yield ``_attempts``. If a solver fails before any fit is found, solve the conic program in another scale."""
    has_fit = False
    try:
        for fit in _attempts(problem, start):
            has_fit = True
            yield fit
    except SolverError:
        if has_fit:
            return
        if not _is_conic(problem):
            raise
        yield _solve_conic(problem, problem.size_of_loss / 100)


def _is_conic(problem: Formulation) -> bool:
    return not isinstance(problem.loss, SearchedEnvelope | Logistic)


def _attempts(problem: Formulation, start: Fit | None) -> Iterator[Fit]:
    if smooth := _solve_smooth(problem):
        yield smooth
    if isinstance(problem.loss, SearchedEnvelope):
        if isinstance(problem, StateFormulation) and problem.sample.X.size >= _FEW_VALUES and shares_a_spread(problem):
            yield solve_by_tangents(problem, problem.loss, dense=True)
        yield solve_by_tangents(problem, problem.loss)
        return
    X = problem.sample.X
    if _is_plain_regression(problem) and X.shape[1] + 1 >= X.shape[0]:
        yield least_squares(problem.sample)._replace(bound=0.0)  # an exact fit is the best under any loss
    if early := sp.issparse(X) and X.shape[0] * X.shape[1] > _MANY_VALUES and solve_by_library(problem):
        yield early
    if (fit := _solve_fast(problem, start)) is None:
        if not early:
            yield solve_by_library(problem) or _solve_conic(problem)
        return
    yield fit
    yield polish_fit(problem, fit)
    if magnified := _magnified(problem, fit, lambda larger: _solve_fast(larger, None)):
        yield magnified
    yield solve_by_tangents(problem, problem.loss) if isinstance(problem.loss, Logistic) else _solve_conic(problem)


def _generate_refinements(problem: Formulation, incumbent: Incumbent) -> Iterator[Fit]:
    """Solve again with tolerances that are relative to the objective of ``incumbent``, which may be very small."""
    assert incumbent.fit is not None
    yield polish_fit(problem, incumbent.fit)
    if _is_plain_regression(problem) and (refined := _solve_for_correction(problem, incumbent.fit)):
        yield refined
    if _is_conic(problem) and incumbent.objective < np.inf and problem.sample.X.size <= _MAX_REFINED_VALUES:
        for factor in (1.0, 1e2, 1e4):  # where the strictest tolerance is unattainable, a looser one may suffice
            with suppress(SolverError, ModelError):  # the incumbent refutes a claim that the region is empty
                yield _solve_conic(problem, factor * incumbent.objective)
        with suppress(SolverError):
            if magnified := _magnified(problem, incumbent.fit, _solve_conic):
                yield magnified


def _is_plain_regression(problem: Formulation) -> bool:
    """Whether the objective depends on the coefficients only through the residuals."""
    return problem.region is None and not len(problem.moves.moving) and not isinstance(problem.sample, LabelledSample)


def _solve_for_correction(problem: Formulation, fit: Fit) -> Fit | None:
    """Fit the residuals of ``fit``. That is the same problem, scaled by the residuals instead of by y."""
    sample = replace(problem.sample, y=-problem.residuals(fit.coef, fit.intercept))
    correction = _solve_fast(replace(problem, sample=sample, inside=None), None)
    if correction is None:
        return None
    return correction._replace(coef=fit.coef + correction.coef, intercept=fit.intercept + correction.intercept)


def _solve_conic(problem: Formulation, expected_objective: float | None = None) -> Fit:
    return certify_fit(problem, problem.solve(expected_objective))


def _solve_smooth(problem: Formulation) -> Fit | None:
    loss, (count, width) = problem.loss, problem.sample.X.shape
    most = _MANY_VALUES if sp.issparse(problem.sample.X) else MOST_DENSE_VALUES
    if problem.region is not None or width > min(count, MOST_DENSE_FEATURES) or count * width > most:
        return None
    with (
        suppress(np.linalg.LinAlgError, FloatingPointError),
        np.errstate(divide="raise", over="raise", invalid="raise"),
    ):
        if isinstance(problem, StateFormulation) and isinstance(loss, Envelope):
            is_quick_anyway = isinstance(loss, EvenEnvelope) and count * width < _FEW_VALUES
            return None if is_quick_anyway else solve_curved(problem, loss)
        if isinstance(loss, MarginLoss) and loss.logistic and problem.ridge:
            return solve_ridge_logistic(problem)
    return None


def _magnified(problem: Formulation, fit: Fit, solve: Callable[[Formulation], Fit | None]) -> Fit | None:
    """Once a regression fits exactly, a smaller radius keeps the coefficients. k times the radius costs at most k times
    as much, and is easier on rounding."""
    loss, factor = problem.loss, 1e-4 * problem.size_of_loss / problem.worst_loss(fit.coef, fit.intercept)
    if factor <= 1 or problem.region is not None or not loss.is_a_norm or not len(problem.moves.moving):
        return None
    larger = solve(replace(problem, loss=loss.in_units_of(1 / factor), moves=problem.moves.in_units_of(factor)))
    return larger and polish_fit(problem, larger)._replace(bound=larger.bound / factor)


def _solve_fast(problem: Formulation, start: Fit | None) -> Fit | None:
    sample, moves, loss = problem.sample, problem.moves, problem.loss
    if isinstance(problem, StateFormulation) and isinstance(loss, EvenEnvelope):
        return solve_smoothed(problem, loss) if problem.region is None else None
    if isinstance(loss, MaxNorm):
        return certify_fit(problem, solve_by_rows(problem))
    if isinstance(loss, MeanLoss):
        fit = solve_mean(problem, loss, start)
        if fit is None and isinstance(loss, MarginLoss) and _DEAR_FLIP < loss.flip < np.inf:
            # So large a coefficient defeats the cone solver. Fixed labels give a bound, and mostly the same fit.
            return _solve_conic(replace(problem, loss=replace(loss, flip=np.inf)))
        return fit and certify_fit(problem, fit)
    if problem.region is not None:
        return None if len(moves.moving) else nonnegative_squares(sample, problem.region)
    if not len(moves.moving):
        return least_squares(sample)
    if isinstance(loss, ExpectedTwoNorm):
        return solve_ridge(sample, moves)
    if type(loss) is TwoNorm and moves.norm == np.inf:
        return solve_active_set(sample, moves.reach, None if start is None else start.coef)
    if type(loss) is TwoNorm and moves.norm == 2 and len(moves.moving) == sample.size:
        return solve_ridge_path(sample, moves)
    return None
