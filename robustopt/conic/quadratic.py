"""Square roots of positive semidefinite matrices."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from robustopt.conic.sparse import Floats, Matrix, picker, stack
from robustopt.errors import ModelError

_MOST_DENSE = 10_000


def check_dense(size: int, field: str, remedy: str) -> None:
    if size > _MOST_DENSE:
        raise ModelError(f"{field} needs a dense matrix of order {size:,}; the limit is {_MOST_DENSE:,}. {remedy}.")


def square_root(symmetric: Matrix) -> Matrix | None:
    """Independent rows R with RᵀR = ``symmetric``, or None if it is not positive semidefinite."""
    size, diagonal = symmetric.shape[0], symmetric.diagonal()
    if (diagonal < 0).any():
        return None
    block = connected_components(symmetric, directed=False)[1]
    members = np.bincount(block)
    check_dense(members.max(initial=0), "A covariance or a quadratic term", "Write it with fewer linked coordinates")
    alone = np.flatnonzero((members[block] == 1) & (diagonal > 0))
    roots = [picker(alone, size, np.sqrt(diagonal[alone]))]
    for label in np.flatnonzero(members > 1):
        at = np.flatnonzero(block == label)
        root = _dense_root(symmetric[at][:, at].toarray())
        if root is None:
            return None
        roots.append(Matrix(root) @ picker(at, size))
    return stack(roots)


def _dense_root(matrix: Floats) -> Floats | None:
    """Works on correlations, so that mixed units cannot hide a direction."""
    spread = np.sqrt(np.diag(matrix))
    if not spread.all():
        return None
    correlation = matrix / np.outer(spread, spread)
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -1e-9 * len(values):
        return None
    kept = values > 1e-14 * len(values) * values[-1]
    root = np.linalg.cholesky(correlation) if kept.all() else vectors[:, kept] * np.sqrt(values[kept])
    return root.T * spread
