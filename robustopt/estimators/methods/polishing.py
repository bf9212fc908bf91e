"""Take out the traces that an interior point leaves in a fit."""

from dataclasses import replace

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.methods.ridge_path import least_squares
from robustopt.estimators.sample import LabelledSample

_MARGIN_EXCESS = 1e-10


def snapped(problem: Formulation, fit: Fit) -> tuple[Fit, float]:
    """The fit with coefficients that are nearly 0, or nearly at a bound, put there; and its worst loss.

    That is done only as far as it keeps the loss, and any other constraints, to 1e-9.
    """
    coef, region, objective = fit.coef, problem.region, problem.worst_loss(fit.coef, fit.intercept)
    is_sparse = problem.moves.norm == np.inf and len(problem.moves.moving)
    if region is None and not (is_sparse and fit.is_interior):
        return fit, objective
    targets = np.array([*problem.limits, np.clip(0 * coef, *problem.limits)])
    nearest = np.take_along_axis(targets, np.abs(targets - coef).argmin(axis=0)[None], axis=0)[0]
    distances = np.abs(nearest - coef)
    for limit in (1e-5, 1e-7, 1e-9):
        if not (near := (distances > 0) & (distances <= limit * problem.units[1])).any():
            break
        moved = np.where(near, nearest, coef)
        intercept = fit.intercept + float(problem.sample.means @ (coef - moved))
        is_inside = _preserves_constraints(problem, coef, moved)
        if is_inside and (loss := problem.worst_loss(moved, intercept)) <= objective * (1 + 1e-9):
            return fit._replace(coef=moved, intercept=intercept), loss
    return fit, objective


def _preserves_constraints(problem: Formulation, coef: Floats, moved: Floats) -> bool:
    """Whether the step from ``coef`` to ``moved`` is within the tolerance of the region's rows and cones."""
    if not problem.has_general_constraints:
        return True
    units = problem.units.coef
    return bool(np.abs((moved - coef) / units).sum() <= 1e-9 * max(1.0, np.abs(coef / units).max()))


def enlarge_margins(problem: Formulation, fit: Fit) -> Fit:
    """Scale up a classifier whose smallest margin is nearly 1, so that roundoff leaves no hinge loss."""
    margin = problem.compute_min_margin(fit)
    if problem.region is not None or not 0.99 < margin < 1 + _MARGIN_EXCESS:
        return fit
    factor = (1 + _MARGIN_EXCESS) / margin
    return fit._replace(coef=factor * fit.coef, intercept=factor * fit.intercept)


def polish_fit(problem: Formulation, fit: Fit) -> Fit:
    """Remove the loss that is due only to a solver's tolerance, which matters when the objective is very small."""
    if isinstance(problem.sample, LabelledSample):
        return enlarge_margins(problem, fit)
    return interpolating(problem, snapped(problem, fit)[0])


def interpolating(problem: Formulation, fit: Fit) -> Fit:
    """The fit after a least-squares correction on the coefficients that are neither 0 nor at a bound.

    It is unchanged if the correction would violate a constraint.
    """
    sample = problem.sample
    lower, upper = problem.limits
    free_mask = (fit.coef != 0) & (lower < fit.coef) & (fit.coef < upper)
    features = sample.X[:, np.flatnonzero(free_mask)] if free_mask.any() else np.zeros((len(sample.y), 1))
    step = least_squares(replace(sample, X=features, y=-problem.residuals(fit.coef, fit.intercept)))
    coef = fit.coef.copy()
    coef[free_mask] += step.coef
    coef = coef.clip(lower, upper)
    if not _preserves_constraints(problem, fit.coef, coef):
        return fit
    return fit._replace(coef=coef, intercept=fit.intercept + step.intercept)
