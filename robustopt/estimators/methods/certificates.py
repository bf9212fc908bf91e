"""Lower bounds from weak duality, evaluated on the user's data, whichever method proposed the multipliers.

For slopes s that sum to 0, the worst loss of any β is at least the loss's dual value at s, provided that the penalty
covers the gradient Xᵀs. A gradient that is within roundoff of a covered one counts as covered.
"""

import math
from contextlib import suppress

import numpy as np
import scipy.sparse as sp
from scipy.optimize import brentq

from robustopt.conic.sparse import Floats, Mask
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.methods.linear_systems import MOST_DENSE_FEATURES, MOST_DENSE_VALUES, factored, gram
from robustopt.estimators.scaling import ROUNDOFF

_GAP_TOLERANCE = 1e-7
_MAX_DENSIFIED_VALUES = 10_000_000
_MAX_CORRECTION_COUNT = 3
_EQUATION_PRIORITY = 1e6


def compute_balancing_factors(sizes: Floats, side_mask: Mask) -> Floats:
    """Return factors of at most 1 that give the ``sizes`` inside and outside ``side_mask`` equal sums."""
    sums = np.array([sizes @ ~side_mask, sizes @ side_mask])
    return (sums.min() / np.where(sums, sums, 1.0))[1 * side_mask]


def certify_fit(problem: Formulation, fit: Fit) -> Fit:
    """Replace the method's own ``fit.bound`` by the one that ``fit.slopes`` prove.

    A fit without slopes is returned unchanged. So is a fit with a ``region``, whose multipliers are not known here.
    If the data are too large to make the slopes dual feasible, the method's own bound is kept too.
    """
    if fit.slopes is None or problem.region is not None:
        return fit
    objective = problem.worst_loss(fit.coef, fit.intercept)
    slopes = _balance_slopes(problem, problem.loss.clip_slopes(fit.slopes, problem.sample))
    best = fit._replace(bound=_evaluate_dual(problem, slopes, fit), slopes=slopes)
    if not _can_correct_slopes(problem):
        return best._replace(bound=max(best.bound, fit.bound))
    with suppress(np.linalg.LinAlgError):
        for _ in range(_MAX_CORRECTION_COUNT):
            if best.bound >= (1 - _GAP_TOLERANCE) * objective:
                break
            slopes = _balance_slopes(problem, _correct_slopes(problem, slopes, fit))
            bound = _evaluate_dual(problem, slopes, fit)
            if bound > best.bound:
                best = fit._replace(bound=bound, slopes=slopes)
            elif best.bound > 0:
                break
    return best


def _can_correct_slopes(problem: Formulation) -> bool:
    """Whether the dense factorization in ``_correct_slopes`` is inexpensive compared with the fit."""
    X = problem.sample.X
    row_count, feature_count = X.shape
    is_dense_and_tall = not sp.issparse(X) and feature_count <= min(row_count, MOST_DENSE_FEATURES)
    return row_count * feature_count <= (MOST_DENSE_VALUES if is_dense_and_tall else _MAX_DENSIFIED_VALUES) and (
        min(row_count, feature_count) <= MOST_DENSE_FEATURES
    )


def _balance_slopes(problem: Formulation, slopes: Floats) -> Floats:
    """Scale down the slopes of one sign until the gradient of the intercept is 0."""
    return slopes * compute_balancing_factors(np.abs(slopes), slopes > 0) if problem.sample.has_intercept else slopes


def _compute_gradient(problem: Formulation, slopes: Floats) -> Floats:
    sample = problem.sample
    return (slopes @ sample.X - sample.means * slopes.sum()) * (sample.swings > 0)


def _project_gradient(problem: Formulation, slopes: Floats, gradient: Floats, fit: Fit) -> Floats:
    """Return a gradient near ``gradient`` that the penalty covers."""
    if problem.ridge:
        return -2 * problem.ridge * fit.coef
    moves = problem.moves
    residuals = problem.residuals(fit.coef, fit.intercept)
    limit = problem.loss.compute_max_price(slopes, problem.sample, residuals, problem.reach(fit.coef))
    if moves.diagonal and moves.norm == np.inf:
        return gradient.clip(-limit * moves.reach, limit * moves.reach)
    gradient = gradient * (moves.reach > 0)
    price = _compute_price(problem, gradient)
    if price <= limit * (1 + _GAP_TOLERANCE):
        return gradient * (limit / price if price > limit else 1.0)
    # The error of an entry is proportional to the size of its feature, so the large features give way first.
    sizes = problem.sample.swings

    def shrink_gradient(log_threshold: float) -> Floats:
        return np.sign(gradient) * np.maximum(np.abs(gradient) - math.exp(log_threshold) * sizes, 0.0)

    def compute_excess(log_threshold: float) -> float:
        return _compute_price(problem, shrink_gradient(log_threshold)) - limit

    highest = math.log(2 * np.max(np.abs(gradient) / np.where(sizes, sizes, np.inf)))
    return shrink_gradient(brentq(compute_excess, highest - 100, highest, xtol=1e-10, disp=False))


def _compute_price(problem: Formulation, gradient: Floats) -> float:
    """Return the multiple of the penalty that covers the entries of ``gradient`` for the features that move."""
    return float(problem.moves.lengths(gradient[None])[0]) if len(problem.moves.moving) else 0.0


def _evaluate_dual(problem: Formulation, slopes: Floats, fit: Fit) -> float:
    sample = problem.sample
    gradient = _compute_gradient(problem, slopes)
    projected = _project_gradient(problem, slopes, gradient, fit)
    roundoff = ROUNDOFF * np.abs(slopes).sum() * (sample.swings + np.abs(sample.means))
    rounded = np.where(np.abs(gradient - projected) <= roundoff, projected, gradient)
    fixed_mask = problem.moves.reach == 0
    if not problem.ridge and rounded[fixed_mask].any():
        return 0.0
    bound = 0.0
    for covered in (gradient if problem.ridge else np.where(fixed_mask, 0.0, gradient), rounded):
        value = problem.loss.compute_dual_value(slopes, sample, _compute_price(problem, covered))
        if problem.ridge:
            value -= float(covered @ covered) / (4 * problem.ridge)
        bound = max(bound, value - abs(float((gradient - covered) @ fit.coef)))
    return bound


def _correct_slopes(problem: Formulation, slopes: Floats, fit: Fit) -> Floats:
    """Change each slope by the smallest fraction of itself that moves the gradient to its projection."""
    sample = problem.sample
    rows = np.flatnonzero(sample.weights)
    gradient = _compute_gradient(problem, slopes)
    residual: Floats = (_project_gradient(problem, slopes, gradient, fit) - gradient) * (sample.swings > 0)
    residual = problem.precondition(residual * problem.units.coef / problem.units.target)
    design: Floats = problem.unit_features(rows)
    if sample.has_intercept:
        design = np.vstack([design, np.ones(len(rows))])
        residual = np.append(residual, 0.0)
    sizes = np.abs(slopes[rows])
    if len(design) <= len(rows):
        fractions: Floats = factored(gram(design, sizes))(residual) @ design
    else:
        # The system is overdetermined. Rescaling cannot repair a feature that does not move, so those take priority.
        priorities = np.full(len(design), _EQUATION_PRIORITY)
        if problem.preconditioner is None:
            priorities[problem.moves.moving] = 1.0
        cutoff = math.sqrt(len(design)) * ROUNDOFF / 100
        fractions = np.linalg.lstsq(design * sizes * priorities[:, None], residual * priorities, rcond=cutoff)[0]
    corrected = np.zeros(len(slopes))
    corrected[rows] = slopes[rows] * (1 + np.sign(slopes[rows]) * fractions).clip(min=0.0)
    return corrected
