"""The change of variables that every iterative method solves in, so that its tolerances do not depend on units."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Matrix, constants, entry_rows, picker, row_max, scale_rows, stack
from robustopt.estimators.sample import LabelledSample, Sample

ROUNDOFF = 1e-14
"""The relative error of a sum of products in double precision."""

_MIN_SINGULAR_VALUE = 1e-4
_MAX_PRECONDITIONED_FEATURES = 2000
_MAX_DENSIFIED_VALUES = 1_000_000
_PROPAGATION_ROUND_COUNT = 3


class Units(NamedTuple):
    """``target`` is the unit of y. ``coef`` holds the unit of each coefficient."""

    target: float
    coef: Floats


class Scaling(NamedTuple):
    """``units``, and for each coefficient the ``restraints``: its penalty or inverse range, in those units."""

    units: Units
    restraints: Floats


def compute_scaling(sample: Sample, penalties: Floats, region: ConicProgram | None) -> Scaling:
    """Choose units in which y, each centered feature, each of ``penalties`` and ``region`` have a size of at most 1."""
    target_unit = sample.target_spread
    if region is not None:
        lower, upper = (side[1 : 1 + sample.size] for side in _propagate_bounds(region))
        if not isinstance(sample, LabelledSample):
            sensitivities = np.maximum(sample.swings, penalties)
            forced_prediction = float((np.maximum(lower, -upper).clip(min=0.0) * sensitivities).max())
            target_unit = max(target_unit, forced_prediction, _compute_forced_prediction(region, sensitivities))
        extents = np.maximum(np.abs(lower), np.abs(upper))
        penalties = np.maximum(penalties, target_unit / np.where(extents > 0, extents, np.inf))
    sensitivities = np.maximum(sample.swings, penalties)
    # A constant column affects only the constraints, so it takes the unit of a typical coefficient.
    fallback = np.median(sensitivities[sensitivities > 0]) if sensitivities.any() else target_unit
    sensitivities = np.where(sensitivities > 0, sensitivities, fallback)
    return Scaling(Units(target_unit, target_unit / sensitivities), penalties / sensitivities)


def _compute_forced_prediction(region: ConicProgram, sensitivities: Floats) -> float:
    """Return the size of the prediction that is needed to satisfy the constraints that β = 0 violates."""
    if not region.rows.shape[0] or not sensitivities.any():
        return 0.0
    end = 1 + len(sensitivities)
    violations = np.where(region.equality, np.abs(constants(region.rows)), constants(region.rows))
    rates = abs(region.rows[:, 1:end]) @ (1 / np.where(sensitivities > 0, sensitivities, np.inf))
    direct_mask = (rates > 0) & (row_max(region.rows[:, end:]) == 0)
    return float((violations[direct_mask] / rates[direct_mask]).max(initial=0.0))


def _propagate_bounds(region: ConicProgram) -> tuple[Floats, Floats]:
    """Return the bounds on the columns of ``region`` that interval arithmetic derives from its constraints."""
    if not (region.rows.shape[0] or region.cones):
        return region.lower, region.upper
    blocks = [region.rows, -region.rows[region.equality]]
    for cone in region.cones:
        indices = np.arange(cone.rows.shape[0])
        tops = cone.rows[indices - indices % cone.size]
        blocks += [cone.rows - tops, -cone.rows - tops]
    matrix = stack(blocks)
    matrix.eliminate_zeros()
    rows = entry_rows(matrix)
    columns = matrix.indices
    positive_mask = matrix.data > 0
    lower = region.lower.copy()
    upper = region.upper.copy()
    for _ in range(_PROPAGATION_ROUND_COUNT):
        terms = matrix.data * np.where(positive_mask, lower[columns], upper[columns])
        infinite_mask = np.isinf(terms)
        terms[infinite_mask] = 0.0
        usable_mask = (np.bincount(rows, infinite_mask)[rows] == infinite_mask) & (columns > 0)
        limits = (terms - np.bincount(rows, terms)[rows]) / matrix.data
        np.minimum.at(upper, columns[usable_mask & positive_mask], limits[usable_mask & positive_mask])
        np.maximum.at(lower, columns[usable_mask & ~positive_mask], limits[usable_mask & ~positive_mask])
    return lower, upper


def scale_region(region: ConicProgram, coef_units: Floats) -> ConicProgram:
    """Express ``region`` in ``coef_units``, with auxiliary columns, rows and cones whose entries have size 1."""
    end = 1 + len(coef_units)
    units = np.concatenate([[1.0], coef_units, np.ones(region.width - end)])
    if region.width > end:
        matrix = stack([region.rows, *(cone.rows for cone in region.cones)], region.width)
        row_sizes = row_max(matrix[:, :end] @ picker(np.arange(end), end, units[:end]))
        inverse_units = row_max(Matrix(scale_rows(matrix[:, end:], _invert(row_sizes, 0.0)).T))
        units[end:] = _invert(inverse_units, 1.0)
    columns = picker(np.arange(region.width), region.width, units)
    rows = region.rows @ columns
    cones = []
    for cone in region.cones:
        members = cone.rows @ columns
        cone_sizes = row_max(members).reshape(cone.count, -1).max(axis=1)
        cones.append(replace(cone, rows=scale_rows(members, _invert(cone_sizes, 1.0).repeat(cone.size))))
    rows = scale_rows(rows, _invert(row_max(rows), 1.0))
    return replace(region, rows=rows, cones=tuple(cones), lower=region.lower / units, upper=region.upper / units)


def _invert(values: Floats, default: float) -> Floats:
    return np.divide(1.0, values, out=np.full(len(values), default), where=values > 0)


def compute_preconditioner(sample: Sample, scaling: Scaling) -> Floats | None:
    """Return a matrix T for which the scaled features times T are orthonormal, or None if none is needed.

    Along a nearly dependent combination of features the gradient is small but the optimum is distant, so a method
    that tests its residuals would stop early. Exactly dependent and restrained directions are not stretched.
    """
    if scaling.restraints.min() >= _MIN_SINGULAR_VALUE or sample.size > _MAX_PRECONDITIONED_FEATURES:
        return None
    if sp.issparse(sample.X) and math.prod(sample.X.shape) > _MAX_DENSIFIED_VALUES:
        return None
    factors = scaling.units.coef / scaling.units.target
    features = sample.design()[:-1]
    features *= factors[:, None]
    features *= sample.roots / math.sqrt(sample.weights.sum())
    gram = features @ features.T
    try:
        np.linalg.cholesky(gram + np.diag(scaling.restraints**2 - _MIN_SINGULAR_VALUE**2))
    except np.linalg.LinAlgError:
        pass
    else:
        return None
    eigenvalues, directions = np.linalg.eigh(gram)
    singular_values = np.sqrt(eigenvalues.clip(min=0.0))
    # The Gram matrix does not resolve small singular values, so those are computed from the features.
    small_count = int(np.count_nonzero(singular_values < _MIN_SINGULAR_VALUE))
    small = directions[:, :small_count]
    large = directions[:, small_count:]
    small = small - large @ (large.T @ (features @ (features.T @ small)) / eigenvalues[small_count:, None])
    triangle = np.linalg.qr(features.T @ small, mode="r")
    _, small_values, rotation = np.linalg.svd(triangle)
    directions[:, :small_count] = small @ rotation.T
    singular_values[:small_count] = np.pad(small_values, (0, small_count - len(small_values)))
    noise = ROUNDOFF * np.linalg.norm(directions * (1 + np.abs(sample.means) * factors)[:, None], axis=0)
    curvatures = np.hypot(singular_values, np.linalg.norm(directions * scaling.restraints[:, None], axis=0))
    curvatures[singular_values <= noise] = 1.0
    return directions / curvatures if curvatures.min() < _MIN_SINGULAR_VALUE else None
