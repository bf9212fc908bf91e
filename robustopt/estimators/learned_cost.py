"""A Mahalanobis transport cost that makes it dear to move a row toward other targets."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import check_X_y
from sklearn.utils.multiclass import check_classification_targets

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.base import row_weights
from robustopt.estimators.sample import LabelledSample, Sample
from robustopt.sets.labels import positive, whole

_MOST_ROWS, _MOST_FEATURES, _BANDS = 200_000, 2000, 4


def learn_cost(
    X: Any, y: Any, sample_weight: Any = None, *, classes: bool = False, neighbours: int = 5, ridge: float = 0.01
) -> Any:
    """The matrix Λ of the distance √(ΔxᵀΛΔx), to give as a ``norm`` or a ``cost``. It is a DataFrame if X is.

    Λ minimises tr(ΛS) + tr(Λ⁻¹D), and is then scaled to the determinant 1. S is the mean of ΔxΔxᵀ over similar pairs:
    each row and its nearest ``neighbours`` in its class, if y has ``classes``, and else in its quartile of y. D is that
    mean over all pairs of different classes, or over all pairs weighted by Δy². Each matrix has ``ridge`` times its
    mean eigenvalue added. Standardise X first. The idea is that of Blanchet, Kang, Zhang and Murthy (2019).
    """
    rows, targets = check_X_y(X, y, accept_sparse="csc", dtype=np.float64, y_numeric=not classes)
    if classes:
        check_classification_targets(targets)
    numbers = (LabelEncoder().fit_transform(targets) if classes else targets).astype(float)
    sample = (LabelledSample if classes else Sample)(rows, numbers, row_weights(sample_weight, len(numbers)), True)
    matrix = learned_matrix(sample, whole(neighbours, "neighbours"), positive(ridge, "ridge"))
    return pd.DataFrame(matrix, X.columns, X.columns) if isinstance(X, pd.DataFrame) else matrix


def learned_matrix(sample: Sample, neighbours: int = 5, ridge: float = 0.01) -> Floats:
    if len(sample.y) > _MOST_ROWS or sample.size > _MOST_FEATURES:
        raise ModelError(
            f"A cost is learned from at most {_MOST_ROWS:,} rows and {_MOST_FEATURES:,} features; call `learn_cost` on "
            "a part of the data, and give its matrix."
        )
    has_classes, sample = isinstance(sample, LabelledSample), sample.distinct().normalised()
    X, y, weights = sample.X - sample.weights @ sample.X, sample.y, sample.weights
    if has_classes:
        groups: Any = y
        different = sum(_spread(X, y == label, weights) for label in np.unique(y))
    else:
        order = np.argsort(y)
        middles = np.searchsorted(np.cumsum(weights[order]), np.arange(1, _BANDS) / _BANDS - 1e-9)
        groups, different = np.searchsorted(y[order[middles]], y), _spread(X, y, weights)
    similar: Floats = np.zeros((sample.size, sample.size))
    for members in (np.flatnonzero(groups == group) for group in np.unique(groups)):
        if (count := min(neighbours, len(members) - 1)) > 0:
            for nearest in NearestNeighbors(n_neighbors=count).fit(X[members]).kneighbors(return_distance=False).T:
                moves = X[members] - X[members[nearest]]
                similar += moves.T * (weights[members] / count) @ moves
    root = _power(similar := _with_ridge(similar, ridge), 0.5)
    inverse = _power(similar, -0.5)
    matrix = inverse @ _power(root @ _with_ridge(np.asarray(different), ridge) @ root, 0.5) @ inverse
    return (matrix + matrix.T) / 2 / np.exp(np.linalg.slogdet(matrix)[1] / sample.size)


def _spread(X: Floats, y: Any, weights: Floats) -> Floats:
    """Half the mean of Δy²·ΔxΔxᵀ over all pairs, for centred X."""
    deviations = y - weights @ y
    cross = (weights * deviations) @ X
    return X.T * (weights * (deviations**2 + weights @ deviations**2)) @ X + 2 * np.outer(cross, cross)


def _with_ridge(matrix: Floats, ridge: float) -> Floats:
    """Scaled to the mean eigenvalue 1 first."""
    return matrix / (matrix.trace() / len(matrix) or 1.0) + ridge * np.eye(len(matrix))


def _power(matrix: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values**exponent @ vectors.T
