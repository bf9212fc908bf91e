"""Fit a ``MeanLoss`` by the dense interior-point method, on as few features as the penalty allows."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from robustopt.ambiguity.metric import Metric
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.mean_losses import MeanLoss
from robustopt.estimators.methods.interior_point import MeanOfTerms, fits_dense, solve_dense
from robustopt.estimators.methods.linear_systems import MOST_DENSE_FEATURES, MOST_DENSE_VALUES
from robustopt.estimators.methods.ridge_path import unwhitened
from robustopt.estimators.scaling import ROUNDOFF
from robustopt.solvers.control import FEASIBILITY, Status

_FEW_FEATURES, _FIRST_COLUMNS = 100, 40


def solve_mean(problem: Formulation, loss: MeanLoss, start: Fit | None) -> Fit | None:
    """None if the fit is too large or has other cones."""
    (count, width), moves = problem.sample.X.shape, problem.moves
    is_linear = moves.norm == np.inf and not (loss.term.smooth or loss.term.squared)
    if is_linear and sp.issparse(X := problem.sample.X) and min(count, width) > 300 and X.nnz < 0.02 * count * width:
        return None  # the linear program keeps the zeros
    if width > _FEW_FEATURES and problem.region is None and len(moves.moving) and moves.norm == np.inf:
        return _solve_by_columns(problem, loss, start)
    if min(count, width) > MOST_DENSE_FEATURES or count * width > MOST_DENSE_VALUES:
        return None
    if width <= max(count, _FEW_FEATURES):
        # A fit to few distinct rows is flat in places, so only the very same rows give it for weights as for repeats.
        is_flat = count < max(width, min(4 * width, _FEW_FEATURES)) and not problem.ridge
        return _solve_distinct_rows(problem, loss) if is_flat else solve_whole(problem, loss)
    is_round = len(moves.moving) == 0 or (moves.norm == 2 and len(moves.moving) == width)
    return _solve_in_span(problem, loss) if is_round and problem.region is None else None


def _solve_distinct_rows(problem: Formulation, loss: MeanLoss) -> Fit | None:
    sample = problem.sample
    distinct, indices = sample.merge_duplicates()
    fit = solve_whole(replace(problem, sample=distinct), loss)
    if fit is None:
        return None
    assert fit.slopes is not None
    slopes = sample.weights.copy()
    slopes[sample.weights > 0] *= (fit.slopes / distinct.weights)[indices]
    return fit._replace(slopes=slopes)


def solve_whole(problem: Formulation, loss: MeanLoss) -> Fit | None:
    sample, builder, (size, units) = problem.scaled_sample, Builder(), problem.units
    coef, offset, reach = problem.add_coefficients(builder, scaled=True)
    price, term = (loss := loss.in_units_of(size)).add_price(builder, reach), loss.term
    if not fits_dense(program := builder.build(None if term.squared else price, problem.squares(coef, size))):
        return None
    rows, total = np.flatnonzero(sample.weights), sample.weights.sum()
    factors, shifts = loss.argument(sample.y[rows])
    ones = np.ones((int(sample.has_intercept), len(rows)))
    design = np.ascontiguousarray(np.vstack([problem.unit_features(rows), ones]) * factors)
    column = builder.width - 2
    mean = MeanOfTerms(design, factors * (shifts - sample.level), sample.weights[rows] / total, term, column)
    first = None
    if (start := problem.inside) is not None:
        variables: Floats = start.coef / units
        if problem.preconditioner is not None:
            variables = np.linalg.solve(problem.preconditioner, variables)
        first = np.append(variables, (start.intercept - problem.sample.intercept(start.coef)) / size)
    point = solve_dense(program, mean, first if first is None else first[: len(design)])
    if problem.region is not None and program.violation(point.x) > FEASIBILITY / 100:
        return None
    slopes = np.zeros(len(sample.y))
    slopes[rows] = point.slopes * factors
    bound = math.sqrt(total * max(0.0, point.bound)) if term.squared else point.bound
    return problem.read(point.x, Status.OPTIMAL, coef, offset, bound)._replace(slopes=slopes)


def _solve_in_span(problem: Formulation, loss: MeanLoss) -> Fit | None:
    """Under a 2-norm or a ridge, whitened coefficients gain nothing outside the span of the rows."""
    sample, is_still = problem.sample, not len(problem.moves.moving)
    unit = np.ones(sample.size) if problem.ridge else problem.units[1] / problem.units[0]
    moves = Metric.scaled(1 / unit, 2.0) if is_still else problem.moves
    basis, rows = _compute_row_basis(problem, moves)
    square = replace(
        problem, sample=replace(sample, X=rows.T), moves=Metric.scaled(np.full(len(rows), 1.0 - is_still), 2.0)
    )
    if (start := problem.inside) is not None:
        level = start.intercept + float(sample.means @ start.coef)
        square = replace(square, inside=Fit(start.coef @ moves.axes @ basis, level, 0.0))
    if (fit := solve_whole(square, loss)) is None:
        return None
    coef = unwhitened(basis @ fit.coef, moves)
    return fit._replace(coef=coef, intercept=fit.intercept - float(sample.means @ coef))


def _compute_row_basis(problem: Formulation, moves: Metric) -> tuple[Floats, Floats]:
    """Return an orthonormal basis of the whitened, centered rows, and their coordinates in it as columns.

    Centering and repeated rows lower the rank. A coordinate that is only roundoff is dropped, since scaling would turn
    it into a feature.
    """
    sample = problem.sample
    whitened = moves.whitened(sample.design()[:-1].T)
    magnitudes = np.abs(whitened).max(axis=0) + np.abs(moves.whitened(sample.means[None])[0])
    basis, coordinates = np.linalg.qr(whitened.T)
    significant_mask = np.abs(coordinates).max(axis=1) > ROUNDOFF * len(whitened) * (magnitudes @ np.abs(basis))
    significant_mask[0] = True
    return basis[:, significant_mask], coordinates[significant_mask]


def _solve_by_columns(problem: Formulation, loss: MeanLoss, start: Fit | None) -> Fit | None:
    """Under a 1-norm, a feature stays at 0 unless its slope is worth more than its reach."""
    sample, reach = problem.sample, problem.moves.reach

    def worth(slopes: Floats) -> Floats:
        return np.abs(slopes @ sample.X - sample.means * slopes.sum()) / np.where(reach, reach, np.inf)

    held = (reach == 0) | (start is not None and start.coef != 0)
    held[np.argsort(-worth(sample.roots * sample.target))[:_FIRST_COLUMNS]] = True
    # Reach costs 1, unless Λ also buys something else. Then it costs at least what any feature held is worth.
    known_cost = float(not (loss.least_price or loss.term.pieces[:, 1].any()))
    last = np.inf
    while (count := int(held.sum())) <= MOST_DENSE_FEATURES and count * len(sample.y) <= MOST_DENSE_VALUES:
        own = replace(sample, X=sample.X[:, held])
        fit = solve_whole(replace(problem, sample=own, moves=Metric.scaled(reach[held], np.inf)), loss)
        assert fit is not None and fit.slopes is not None
        worths = worth(fit.slopes)
        coef = np.zeros(sample.size)
        coef[held], cost = fit.coef, max(known_cost, worths[held].max())
        if not len(wanted := np.flatnonzero(worths > (1 + 1e-9) * cost)):
            return fit._replace(coef=coef)
        if fit.bound < (1 - 1e-4) * last:  # only while the loss falls, so that no set of features returns
            held &= (worths > 0.9 * cost) | (reach == 0)
        held[wanted[np.argsort(-worths[wanted])[: max(_FIRST_COLUMNS, int(held.sum()))]]], last = True, fit.bound
    return None
