"""Regressions that take the features as given."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.linalg
from sklearn.base import clone

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.estimators.base import Regressor
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.losses import MaxNorm, TwoNorm
from robustopt.estimators.mean_losses import BarrierLoss, DeadZoneLoss, HuberLoss
from robustopt.estimators.methods.dispatch import solve_checked
from robustopt.estimators.methods.verification import Solved
from robustopt.estimators.sample import Sample
from robustopt.sets.labels import Labels, Numbers, positive

_MAX_RELATIVE_THRESHOLD = 10.0


class LeastSquares(Regressor):
    """min over β of √(rᵀΣ⁻¹r) for r = Xβ − y, which is the maximum likelihood under Gaussian noise of covariance Σ.

    Σ is the ``covariance`` of ``fit``: rows × rows, or a variance for each row. Without it, Σ⁻¹ has the sample weights
    on its diagonal. ``log_likelihood_`` is for the covariance given, or else for the likeliest common variance. See
    ``LinearEstimator`` for the rest.
    """

    def __init__(self, *, fit_intercept: bool = True, constraint: Any = None) -> None:
        self.fit_intercept, self.constraint = fit_intercept, constraint

    def _formulate(self, sample: Sample) -> Formulation:
        return Formulation.nominal(sample, TwoNorm(), self._region())

    def _whitened(self, X: Any, y: Any, sample_weight: Any, covariance: Any) -> tuple[Sample, float]:
        """A sample with independent noise, and log det Σ."""
        sample = self._samples(X, y, sample_weight)[0]
        if covariance is None:
            return sample, 0.0
        if sample_weight is not None:
            raise ModelError("Both `sample_weight` and `covariance` weigh the rows; give one of them.")
        matrix = _row_covariance(covariance, X.index if isinstance(X, pd.DataFrame) else None, len(sample.y))
        if matrix.ndim == 1:
            return replace(sample, weights=1 / matrix), float(np.log(matrix).sum())
        try:
            root = scipy.linalg.cholesky(matrix, lower=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise ModelError(
                "`covariance` is not positive definite; add each row's own noise to its diagonal."
            ) from None
        system = np.column_stack([sample.dense() - sample.means, sample.y - sample.level, sample.weights])
        system = scipy.linalg.solve_triangular(root, system, lower=True, check_finite=False)
        # A reflection makes the intercept's column constant again.
        height = math.copysign(math.sqrt(np.mean(system[:, -1] ** 2)), -system[:, -1].sum())
        mirror = system[:, -1] - height
        system = (system - np.outer(2 * mirror / (mirror @ mirror), mirror @ system)) / height
        rows, targets = system[:, :-2] + sample.means, system[:, -2] + sample.level
        return Sample(rows, targets, sample.weights * height**2, sample.has_intercept), 2 * np.log(
            root.diagonal()
        ).sum()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, covariance: Any = None) -> Self:
        with self._undone_on_error():
            sample, log_determinant = self._whitened(X, y, sample_weight, covariance)
            self._fit([sample])
        count, squares = sample.weights.sum() if covariance is None else len(sample.y), self.objective_**2
        if covariance is None:
            log_determinant, squares = count * math.log(squares / count) if squares else -math.inf, count
        self.log_likelihood_ = -float(count * math.log(2 * math.pi) + log_determinant + squares) / 2
        return self

    def to_pyomo(self, X: Any, y: Any, sample_weight: Any = None, covariance: Any = None) -> Any:
        """The fit as a Pyomo model with ``coef``, ``intercept`` and ``objective``, which Clarabel solves."""
        own = clone(self)
        return own._formulate(own._whitened(X, y, sample_weight, covariance)[0]).to_pyomo(own._features)


def _row_covariance(covariance: Any, index: Any, count: int) -> Floats:
    read = Numbers.read(covariance, "`covariance`")
    if (matrix := read.values).shape not in ((), (count,), (count, count)):
        raise ModelError(
            f"`covariance` has the shape {matrix.shape}; give {count} × {count}, or a variance for each row."
        )
    if index is not None:
        labels = Labels(list(map(repr, index)), list(index))
        for axis, keys in ((-1, read.keys), (0, read.row_keys)):
            if keys is not None and keys != list(index):
                matrix = matrix.take(labels.order(keys, "`covariance`"), axis)
    variances = matrix.diagonal() if matrix.ndim == 2 else matrix * np.ones(count)
    if variances.min() <= 0:
        raise ModelError(f"`covariance` gives row {variances.argmin()} the variance {variances.min():g}; give more.")
    if matrix.ndim < 2:
        return variances
    if (np.abs(matrix - matrix.T) > 1e-9 * np.outer(np.sqrt(variances), np.sqrt(variances))).any():
        raise ModelError("`covariance` is not symmetric; in place of a factor L, give L @ L.T.")
    return matrix


class HuberRegression(Regressor):
    """min over β of the mean of r²/2 where |r| ≤ threshold, and of threshold·(|r| − threshold/2) elsewhere.

    r is Xβ − y, so the threshold is in the unit of y. See ``LinearEstimator`` for the rest.
    """

    def __init__(self, threshold: float = 1.0, *, fit_intercept: bool = True, constraint: Any = None) -> None:
        self.threshold, self.fit_intercept, self.constraint = threshold, fit_intercept, constraint

    def _formulate(self, sample: Sample) -> Formulation:
        threshold = positive(self.threshold, "threshold")
        return Formulation.nominal(sample.normalised(), HuberLoss(threshold), self._region(), factor=threshold)

    def _solve(self, problem: Formulation, start: Fit | None) -> Solved:
        """A threshold far above every residual is lowered, which changes no loss and keeps the slopes near 1."""
        threshold = _MAX_RELATIVE_THRESHOLD * problem.units.target
        if threshold < problem.factor:
            solved = solve_checked(replace(problem, loss=HuberLoss(threshold), factor=threshold))
            residuals = problem.residuals(solved.fit.coef, solved.fit.intercept)
            if np.abs(residuals[problem.sample.weights > 0]).max() <= threshold:
                return solved
        return solve_checked(problem, start)


class DeadZoneRegression(Regressor):
    """min over β of the mean of max(0, |Xβ − y| − width). See ``LinearEstimator`` for the rest."""

    def __init__(self, width: float = 0.1, *, fit_intercept: bool = True, constraint: Any = None) -> None:
        self.width, self.fit_intercept, self.constraint = width, fit_intercept, constraint

    def _formulate(self, sample: Sample) -> Formulation:
        width = Numbers.read(self.width, "`width`", signed=False).scalar()
        return Formulation.nominal(sample.normalised(), DeadZoneLoss(width), self._region())


class LogBarrierRegression(Regressor):
    """min over β of the mean of −limit²·log(1 − (r / limit)²) for r = Xβ − y, which keeps every |r| below the limit.

    By default the limit is twice the least that any fit meets, and at least 1e-6 of the largest deviation in y.
    ``limit_`` is the one used. See ``LinearEstimator`` for the rest.
    """

    def __init__(self, limit: float | None = None, *, fit_intercept: bool = True, constraint: Any = None) -> None:
        self.limit, self.fit_intercept, self.constraint = limit, fit_intercept, constraint

    def _formulate(self, sample: Sample) -> Formulation:
        limit = None if self.limit is None else positive(self.limit, "limit")
        problem = Formulation.nominal(sample.normalised(), MaxNorm(), self._region())
        inside = solve_checked(problem if limit is None else replace(problem, loss=TwoNorm())).fit
        if limit is not None and problem.worst_loss(inside.coef, inside.intercept) > 0.9 * limit:
            inside = solve_checked(problem).fit
        least = problem.worst_loss(inside.coef, inside.intercept)
        self.limit_ = max(2 * least, 1e-6 * sample.target_spread) if limit is None else limit
        if least >= self.limit_:
            raise ModelError(f"No fit has every residual below the `limit` {limit:g}; give more than {least:.7g}.")
        return replace(problem, loss=BarrierLoss(self.limit_), factor=self.limit_, inside=inside)
