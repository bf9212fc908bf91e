"""Robust regression and classification as scikit-learn estimators, each beside its nominal version."""

from robustopt.estimators.adversaries import Perturbation, WorstSample
from robustopt.estimators.classification import WassersteinLogisticRegression, WassersteinSVC
from robustopt.estimators.comparison import Comparison, compare, plot_path
from robustopt.estimators.convex_loss import ConvexLoss
from robustopt.estimators.cross_validation import RadiusCV
from robustopt.estimators.curves import Curve, fit_curve
from robustopt.estimators.learned_cost import learn_cost
from robustopt.estimators.mahalanobis import MahalanobisClassifier, MahalanobisRegressor
from robustopt.estimators.nominal_classification import LogisticClassifier, MarginSVC, TanhClassifier
from robustopt.estimators.nominal_regression import (
    DeadZoneRegression,
    HuberRegression,
    LeastSquares,
    LogBarrierRegression,
)
from robustopt.estimators.profile import profile_radius
from robustopt.estimators.regression import (
    RobustChebyshev,
    RobustLeastSquares,
    SqrtLasso,
    StochasticLeastSquares,
    WassersteinLAD,
)

__all__ = [
    "Comparison",
    "ConvexLoss",
    "Curve",
    "DeadZoneRegression",
    "HuberRegression",
    "LeastSquares",
    "LogBarrierRegression",
    "LogisticClassifier",
    "MahalanobisClassifier",
    "MahalanobisRegressor",
    "MarginSVC",
    "Perturbation",
    "RadiusCV",
    "RobustChebyshev",
    "RobustLeastSquares",
    "SqrtLasso",
    "StochasticLeastSquares",
    "TanhClassifier",
    "WassersteinLAD",
    "WassersteinLogisticRegression",
    "WassersteinSVC",
    "WorstSample",
    "compare",
    "fit_curve",
    "learn_cost",
    "plot_path",
    "profile_radius",
]
