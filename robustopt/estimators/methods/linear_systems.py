"""Newton systems that may be singular.

All threaded work goes to NumPy. SciPy has its own pool of threads, and the two slow each other tenfold when they
alternate.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpotrs

from robustopt.conic.sparse import Floats

MOST_DENSE_FEATURES, MOST_DENSE_VALUES = 2000, 200_000_000
Solver = Callable[[Floats], Floats]


def gram(rows: Floats, weights: Floats) -> Floats:
    """rows·diag(weights)·rowsᵀ."""
    scaled = rows * np.sqrt(weights)
    return scaled @ scaled.T


def factored(hessian: Floats, equations: Floats | None = None) -> Solver:
    """Solves with [[H, Eᵀ], [E, 0]], given the upper triangle of a semidefinite H, which is overwritten."""
    sizes = hessian.diagonal().copy()
    if equations is not None and len(equations):
        return _with_equations(np.triu(hessian) + np.triu(hessian, 1).T, equations, np.where(sizes > 0, sizes, 1.0))
    for ridge in (1e-15, 1e-12, 1e-9):
        hessian.flat[:: len(sizes) + 1] = np.where(sizes > 0, sizes * (1 + ridge), 1.0)
        try:
            factor = np.linalg.cholesky(hessian.T).T
        except np.linalg.LinAlgError:
            continue
        return partial(_solved, factor)
    raise np.linalg.LinAlgError("The Hessian is not positive semidefinite.")


def _solved(factor: Floats, side: Floats) -> Floats:
    return dpotrs(factor, side)[0]


def _with_equations(hessian: Floats, equations: Floats, sizes: Floats) -> Solver:
    row_sizes = equations**2 @ (1 / sizes)
    scales = np.concatenate([sizes, np.where(row_sizes, row_sizes, 1.0)]) ** -0.5
    system = np.block([[hessian, equations.T], [equations, np.zeros((len(equations),) * 2)]]) * scales * scales[:, None]
    system.flat[:: len(scales) + 1] += np.repeat([1e-15, -1e-15], equations.shape[::-1])
    return lambda side: scales * np.linalg.solve(system, scales * side)
