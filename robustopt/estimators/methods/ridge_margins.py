"""A mean hinge or logistic loss with a ridge, by scikit-learn, with a bound from the dual."""

import warnings

import numpy as np
import scipy.sparse as sp
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from robustopt.conic.sparse import Floats
from robustopt.estimators.formulation import Fit, Formulation
from robustopt.estimators.mean_losses import MarginLoss
from robustopt.estimators.methods.certificates import certify_fit


def solve_by_library(problem: Formulation) -> Fit | None:
    """It keeps sparse data sparse, but is less accurate than the interior-point method."""
    if not isinstance(loss := problem.loss, MarginLoss) or not problem.ridge or problem.region is not None:
        return None
    sample, used, strength = problem.sample, problem.sample.weights > 0, 1 / (2 * problem.ridge)
    if loss.logistic:
        model = LogisticRegression(fit_intercept=sample.has_intercept, solver="newton-cg", tol=1e-10, max_iter=200)
    elif sample.has_intercept:
        model = SVC(kernel="linear", tol=1e-8, cache_size=500, max_iter=10**8)
    else:
        return None  # libsvm always has an intercept
    X = sp.csr_matrix(sample.X[used]) if sp.issparse(sample.X) else sample.X[used]
    with warnings.catch_warnings(action="ignore"):  # the gap says how far it got
        model.fit(X, sample.y[used], strength * sample.weights[used])  # for C, which scikit-learn 1.10 deprecates
    coef = np.ravel(model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_)
    intercept = float(np.ravel(model.intercept_)[0])
    shares: Floats = np.zeros(len(used))
    if loss.logistic:
        shares = sample.weights * expit(-sample.y * (sample.X @ coef + intercept))
    else:
        signed = model.dual_coef_.toarray() if sp.issparse(model.dual_coef_) else model.dual_coef_
        shares[np.flatnonzero(used)[model.support_]] = np.abs(signed[0]) / strength
    return certify_fit(problem, Fit(coef, intercept, 0.0, -shares * sample.y))
