"""min ‖Aβ − b‖ + ‖axesᵀβ‖₂, by a singular value decomposition and one scalar equation.

The minimiser is the ridge solution whose weight μ has μ‖axesᵀβ‖ = ‖Aβ − b‖ (El Ghaoui and Lebret, 1997).
"""

import math

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.optimize import brentq, nnls
from scipy.sparse.linalg import LinearOperator, lsqr

from robustopt.ambiguity.metric import Metric
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats
from robustopt.estimators.formulation import Fit
from robustopt.estimators.sample import Sample

_MOST_FACTORED = 1000
_MAX_COLUMN_RATIO = 1e7


def least_squares(sample: Sample) -> Fit:
    """Columns are brought to one size first, so that a small one does not pass for a dependent one."""
    if sp.issparse(sample.X) and min(sample.X.shape) > _MOST_FACTORED and (found := _by_iteration(sample)):
        return found
    A, b = sample.compressed[:, :-1], sample.compressed[:, -1]
    sizes = np.linalg.norm(A, axis=0)
    sizes[sizes == 0] = 1.0
    offsets = math.sqrt(sample.weights.sum()) * sample.means / sizes * A.any(axis=0)
    basis, values, directions = _decomposed(A / sizes, len(sample.y))
    # A large mean has left its rounding in a centred column, where it could pass for a feature.
    kept = values > 4 * np.finfo(float).eps * np.linalg.norm(directions * offsets, axis=1)
    basis, values, directions = basis[:, kept], values[kept], directions[kept]
    coef = (b @ basis / values) @ directions / sizes
    return Fit(coef, sample.intercept(coef), float(np.linalg.norm(b - basis @ (b @ basis))))


def _by_iteration(sample: Sample) -> Fit | None:
    """SciPy's LSQR, if it reaches the limit of rounding."""
    sizes = np.sqrt(sample.weights @ sample.X**2)
    sizes[sizes == 0] = 1.0
    A = LinearOperator(
        sample.X.shape,
        lambda x: sample.roots * (sample.X @ (x / sizes) - sample.means @ (x / sizes)),
        lambda residuals: sample.correlations(residuals) / sizes,
        dtype=float,
    )
    scaled, ending, *_ = lsqr(A, sample.target, atol=1e-14, btol=1e-14, conlim=1e7, iter_lim=10 * min(A.shape))
    length = float(np.linalg.norm(residuals := A @ scaled - sample.target))
    bound = length - float(np.abs(A.T @ residuals) @ np.abs(scaled)) / (length or 1.0)
    return Fit(scaled / sizes, sample.intercept(scaled / sizes), bound) if ending in (0, 1, 2, 4, 5) else None


def nonnegative_squares(sample: Sample, region: ConicProgram) -> Fit | None:
    """By SciPy, if ``region`` has lower bounds alone."""
    lower = region.lower[1:]
    if region.rows.shape[0] or region.cones or np.isfinite(region.upper[1:]).any() or np.isinf(lower).any():
        return None
    A, b = sample.compressed[:, :-1], sample.compressed[:, -1] - sample.compressed[:, :-1] @ lower
    sizes = np.linalg.norm(A, axis=0)
    sizes[sizes == 0] = 1.0
    try:
        excess = nnls(A := A / sizes, b, maxiter=30 * sample.size)[0]
    except RuntimeError:
        return None
    length, slopes = float(np.linalg.norm(residuals := A @ excess - b)), residuals @ A
    error = np.abs(slopes) @ excess + np.maximum(0.0, -slopes).sum() * np.linalg.norm(b)
    coef = lower + excess / sizes
    return Fit(coef, sample.intercept(coef), length - float(error) / (length or 1.0))


def _decomposed(A: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    basis, values, directions = np.linalg.svd(A, full_matrices=False)
    kept = values > np.finfo(float).eps * max(math.sqrt(count), *A.shape) * values[0]
    return basis[:, kept], values[kept], directions[kept]


def solve_ridge_path(sample: Sample, moves: Metric) -> Fit:
    """``moves`` has the norm 2, and an axis for every feature."""
    b = sample.compressed[:, -1]
    whitened = moves.whitened(sample.compressed[:, :-1])
    basis, values, directions = _decomposed(whitened, len(sample.y))
    parts = b @ basis
    outside = b - basis @ parts
    if np.linalg.norm(values * parts) <= np.linalg.norm(b):
        return Fit(np.zeros(sample.size), sample.level, float(np.linalg.norm(b)))

    def excess(log_weight: float) -> float:
        """log of ‖γ‖ over ‖residuals / μ‖, which rises with μ."""
        shrunk = parts / (values**2 + math.exp(log_weight))
        return math.log(
            np.linalg.norm(values * shrunk) / math.hypot(np.linalg.norm(shrunk), floor / math.exp(log_weight))
        )

    floor = float(np.linalg.norm(outside))
    if floor <= 1e-14 * np.linalg.norm(b):  # an exact fit
        floor, outside = 0.0, 0 * outside
    low, high = 2 * math.log(values[-1]) - 80, 2 * math.log(values[0]) + 40
    weight = math.exp(low if excess(low) >= 0 else high if excess(high) <= 0 else brentq(excess, low, high, xtol=1e-14))
    shrunk = parts / (values**2 + weight)
    coef = unwhitened((values * shrunk) @ directions, moves)
    dual = basis @ shrunk + outside / weight
    bound = float(dual @ b / max(np.linalg.norm(dual), np.linalg.norm(dual @ whitened)))
    return Fit(coef, sample.intercept(coef), bound)


def solve_ridge(sample: Sample, moves: Metric) -> Fit:
    """min √(‖Aβ − b‖² + ‖axesᵀβ‖²), where the weight is 1."""
    if not moves.diagonal or len(moves.moving) < sample.size:
        return _solve_augmented_system(sample, moves)
    if not sp.issparse(sample.X) and (quick := _by_normal_equations(sample, moves.reach)):
        return quick
    b = sample.compressed[:, -1]
    whitened = moves.whitened(sample.compressed[:, :-1])
    column_sizes = np.hypot(np.linalg.norm(whitened, axis=0), 1.0)
    if column_sizes.max() > _MAX_COLUMN_RATIO * column_sizes.min():  # the decomposition would lose the small columns
        return _solve_augmented_system(sample, moves)
    basis, values, directions = _decomposed(whitened, len(sample.y))
    parts = b @ basis
    coef = (values * parts / (values**2 + 1)) @ directions / moves.reach
    bound = math.hypot(np.linalg.norm(b - basis @ parts), np.linalg.norm(parts / np.hypot(values, 1)))
    return Fit(coef, sample.intercept(coef), bound)


def _solve_augmented_system(sample: Sample, moves: Metric) -> Fit:
    """Solve the ridge problem as least squares, with the penalty as further rows."""
    rows = np.vstack([sample.compressed, np.pad(moves.axes.T.toarray(), ((0, 0), (0, 1)))])
    fit = least_squares(Sample.of_system(rows))
    return fit._replace(intercept=sample.intercept(fit.coef))


def _by_normal_equations(sample: Sample, reach: Floats) -> Fit | None:
    """None unless they are well conditioned. The Hessian is at least 2I, so the gradient bounds the error."""
    A, b = sample.X - sample.means, sample.target
    A *= sample.roots[:, None]
    A /= reach
    gram = A.T @ A if (is_tall := len(A) >= sample.size) else A @ A.T
    if gram.trace() > 1e8:
        return None
    factor = scipy.linalg.cho_factor(gram + np.eye(len(gram)), check_finite=False)
    gamma = scipy.linalg.cho_solve(factor, b @ A) if is_tall else scipy.linalg.cho_solve(factor, b) @ A
    residuals = A @ gamma - b
    least = residuals @ residuals + gamma @ gamma - np.sum((residuals @ A + gamma) ** 2)
    return Fit(gamma / reach, sample.intercept(gamma / reach), math.sqrt(max(least, 0.0)))


def unwhitened(gamma: Floats, moves: Metric) -> Floats:
    """The β with axesᵀβ = ``gamma``."""
    return gamma / moves.reach if moves.diagonal else np.linalg.solve(moves.axes.toarray().T, gamma)
