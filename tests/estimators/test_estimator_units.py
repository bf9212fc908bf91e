"""Metamorphic tests: a change of units, order or sign changes each estimator's fit in the known way."""

from dataclasses import dataclass

import numpy as np
import pytest
from random_regressions import KINDS, a_matrix, one_number, random_data, row_losses, signs_about_the_middle
from sklearn.base import BaseEstimator, is_classifier

import robustopt as ro
from robustopt import estimators

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
DATA_KINDS = (*KINDS, "polynomial", "low_noise")


@dataclass(frozen=True)
class Transformation:
    """y is multiplied by ``target_factor``, and column j by ``column_factors[j]``. Then ``column_order`` applies."""

    target_factor: float
    column_factors: np.ndarray
    column_order: np.ndarray

    @classmethod
    def create_identity(cls, feature_count):
        return cls(1.0, np.ones(feature_count), np.arange(feature_count))

    @property
    def target_scale(self):
        return abs(self.target_factor)

    @property
    def feature_scale(self):
        """The common scale of the columns, for the estimators that need one."""
        return abs(self.column_factors[0])

    @property
    def coef_factors(self):
        return (self.target_factor / self.column_factors)[self.column_order]

    def transform_features(self, X):
        return (X * self.column_factors)[:, self.column_order]

    def restore_features(self, X):
        return X[:, np.argsort(self.column_order)] / self.column_factors

    def restore_coef(self, coef):
        return (np.ravel(coef) / self.coef_factors)[np.argsort(self.column_order)]

    def transform_radii(self, radii):
        return (radii * np.abs(self.column_factors))[self.column_order]

    def transform_matrix(self, matrix, power):
        """Transform a second moment of the features (``power`` 1) or a transport cost (``power`` −1)."""
        scaled = matrix * np.outer(self.column_factors, self.column_factors) ** power
        return scaled[..., self.column_order, :][..., self.column_order]


@dataclass(frozen=True)
class Settings:
    """The hyperparameters of a case in the original units."""

    radius: float
    radii: np.ndarray
    norm: float
    matrix: np.ndarray
    label_cost: float
    size: float
    fit_intercept: bool
    constraint: str | None

    @classmethod
    def draw(cls, rng, feature_count):
        radius = rng.choice([1e-6, 1e-3, 0.02, 0.2, 2])
        root = np.eye(feature_count) + rng.normal(size=(feature_count, feature_count)) / feature_count
        return cls(
            radius=radius,
            radii=radius * (rng.choice([0, 1, 2], feature_count) if rng.random() < 0.25 else np.ones(feature_count)),
            norm=rng.choice([1, 2, 2, 3, np.inf, np.inf]),
            matrix=root.T @ root,
            label_cost=rng.choice([0.3, 2, np.inf, np.inf]),
            size=rng.choice([0.01, 0.3, 2, 100]),
            fit_intercept=bool(rng.random() < 0.8),
            constraint=rng.choice(["orthant", "box", "simplex", "ball", "budget"]) if rng.random() < 0.25 else None,
        )


def build_constraint(name, factors):
    """Return the named set for coefficients that are multiplied by ``factors``."""
    if name is None:
        return None
    if name == "ball":
        return ro.Ellipsoid(0 * factors, np.diag(factors**2), 1)
    if name == "budget":
        return ro.Budget(0 * factors, np.abs(factors), 1.5)
    limits = np.outer([-0.5, 1] if name == "box" else [0, np.inf], factors)
    box = ro.Box(limits.min(axis=0), limits.max(axis=0))
    return box & ro.Polyhedron(None, None, 1 / factors[None], 1) if name == "simplex" else box


def compute_constraint_violation(name, coef):
    return {
        None: 0.0,
        "ball": np.linalg.norm(coef) - 1,
        "budget": max(np.abs(coef).max() - 1, np.abs(coef).sum() - 1.5),
        "box": max(-0.5 - coef.min(), coef.max() - 1),
        "orthant": -coef.min(),
        "simplex": max(-coef.min(), abs(coef.sum() - 1)),
    }[name]


def build_order_one(estimator_class, settings, change, norm):
    """A matrix norm absorbs the scale of each column. Any other norm needs a common scale."""
    if norm == "matrix":
        matrix = change.transform_matrix(settings.matrix, -1)
        return estimator_class(settings.radius, matrix, settings.label_cost / change.target_scale)
    label_cost = settings.label_cost * change.feature_scale / change.target_scale
    return estimator_class(settings.radius * change.feature_scale, settings.norm, label_cost)


def build_state_dependent(estimator_class, settings, change, loss):
    def compute_cost(X):
        original = change.restore_features(X)
        if settings.norm == 2:
            return change.transform_matrix(a_matrix(original), -1)
        return one_number(original)[:, None] / change.transform_radii(1.0) ** 2

    estimator = estimator_class(max(settings.radius, 1e-3), compute_cost, loss)
    return estimator.set_params(threshold=0.7 * change.target_scale) if loss == "huber" else estimator


PINBALL = estimators.ConvexLoss(lambda t: np.maximum(0.1 * t, -0.9 * t), lambda t: np.where(t > 0, 0.1, -0.9), 0.9)
MIRRORED_PINBALL = estimators.ConvexLoss(lambda t: PINBALL.value(-t), lambda t: -PINBALL.slope(-t), 0.9)


@dataclass(frozen=True)
class Family:
    """``build(settings, change)`` returns the estimator for the transformed data.

    Its objective is multiplied by target_scale ** ``target_power`` and by feature_scale ** ``feature_power``.
    """

    build: object
    target_power: int = 1
    feature_power: int = 0
    needs_common_scale: bool = False


FAMILIES = {
    **{
        f"least_squares_{name}": Family(
            lambda s, c, name=name: estimators.RobustLeastSquares(c.transform_radii(s.radii), name)
        )
        for name in ("frobenius", "columns", "entries")
    },
    "stochastic": Family(
        lambda s, c: estimators.StochasticLeastSquares(
            c.transform_radii(s.radii), c.transform_matrix(s.matrix * s.size, 1) if s.norm == 2 else 0.0
        )
    ),
    "chebyshev": Family(lambda s, c: estimators.RobustChebyshev(c.transform_radii(s.radii))),
    "sqrt_lasso": Family(lambda s, c: estimators.SqrtLasso(c.transform_radii(s.radii), s.norm)),
    "sqrt_lasso_matrix": Family(lambda s, c: estimators.SqrtLasso(s.radius, c.transform_matrix(s.matrix, -1))),
    **{
        f"{estimator_class.__name__}_{norm}": Family(
            lambda s, c, estimator_class=estimator_class, norm=norm: build_order_one(estimator_class, s, c, norm),
            needs_common_scale=norm == "number",
        )
        for estimator_class in (
            estimators.WassersteinLAD,
            estimators.WassersteinSVC,
            estimators.WassersteinLogisticRegression,
        )
        for norm in ("number", "matrix")
    },
    **{
        f"mahalanobis_{loss}": Family(
            lambda s, c, estimator_class=estimator_class, loss=loss: build_state_dependent(estimator_class, s, c, loss),
            target_power,
        )
        for estimator_class, loss, target_power in [
            (estimators.MahalanobisRegressor, "squared", 2),
            (estimators.MahalanobisRegressor, "absolute", 1),
            (estimators.MahalanobisRegressor, "huber", 2),
            (estimators.MahalanobisClassifier, "hinge", 0),
            (estimators.MahalanobisClassifier, "logistic", 0),
        ]
    },
    "mahalanobis_pinball": Family(
        lambda s, c: build_state_dependent(
            estimators.MahalanobisRegressor, s, c, PINBALL if c.target_factor > 0 else MIRRORED_PINBALL
        )
    ),
    "least_squares": Family(lambda s, c: estimators.LeastSquares()),
    "nominal_chebyshev": Family(lambda s, c: estimators.RobustChebyshev(0)),
    "nominal_lad": Family(lambda s, c: estimators.WassersteinLAD(0)),
    "nominal_hinge": Family(lambda s, c: estimators.WassersteinSVC(0)),
    "huber": Family(lambda s, c: estimators.HuberRegression(s.size * c.target_scale), 2),
    "dead_zone": Family(lambda s, c: estimators.DeadZoneRegression(s.size * c.target_scale)),
    "log_barrier": Family(lambda s, c: estimators.LogBarrierRegression(), 2),
    "logistic": Family(lambda s, c: estimators.LogisticClassifier(s.size * c.feature_scale**2), 0, 0, True),
    "tanh": Family(lambda s, c: estimators.TanhClassifier(s.size * c.feature_scale**2), 0, 0, True),
    "soft_margin": Family(lambda s, c: estimators.MarginSVC(s.size / c.feature_scale**2), 0, -2, True),
    "hard_margin": Family(lambda s, c: estimators.MarginSVC(np.inf), 0, -2, True),
}


def draw_data(rng, kind):
    """Return features, targets and sample weights."""
    X, y, weights, _ = random_data(rng, kind if kind in KINDS else "tall")
    if kind == "polynomial":
        X = rng.uniform(0, 1, (len(y), 1)) ** np.arange(1, X.shape[1] + 1)
    if kind == "low_noise":
        y = X @ rng.normal(size=X.shape[1]) + 1e-5 * rng.normal(size=len(y))
    return X, y, weights


def draw_transformation(rng, feature_count, needs_common_scale, has_labels):
    target_scale = 1.0 if has_labels else 10.0 ** rng.choice([-6, 7, rng.uniform(-6, 7)])
    exponents = np.full(feature_count, rng.choice([-3, 4, rng.uniform(-3, 4)]))
    if not needs_common_scale and rng.random() < 0.6:
        exponents = rng.uniform(-3, 4, feature_count)
    column_factors = rng.choice([-1, 1], feature_count) * 10.0**exponents
    return Transformation(rng.choice([-1, 1]) * target_scale, column_factors, rng.permutation(feature_count))


def build_estimator(family, settings, change):
    estimator = family.build(settings, change).set_params(fit_intercept=settings.fit_intercept)
    if "constraint" in estimator.get_params():
        estimator.set_params(constraint=build_constraint(settings.constraint, change.coef_factors))
    return estimator


def compute_objective(fit, coef, intercept, X, y, weights):
    """Return the objective of the estimator ``fit`` at other coefficients."""
    if hasattr(fit, "worst_case"):
        return fit.worst_case(X, y, weights, of=(coef, intercept)).objective
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    scores = X @ coef + intercept
    probabilities = weights / weights.sum()
    match fit:
        case estimators.LeastSquares():
            return np.sqrt(weights @ (scores - y) ** 2)
        case estimators.HuberRegression():
            return probabilities @ row_losses("huber", scores, y, fit.threshold)
        case estimators.DeadZoneRegression():
            return probabilities @ np.maximum(np.abs(scores - y) - fit.width, 0)
        case estimators.LogBarrierRegression():
            return -(fit.limit_**2) * probabilities @ np.log1p(-(((scores - y) / fit.limit_) ** 2))
        case estimators.LogisticClassifier():
            return weights @ row_losses("logistic", scores, y) + fit.ridge * coef @ coef
        case estimators.TanhClassifier():
            return weights @ (np.tanh(scores) - y) ** 2 + fit.ridge * coef @ coef
        case estimators.MarginSVC() if np.inf == fit.C:
            return coef @ coef / 2 / min(1.0, (y * scores).min()) ** 2
    return coef @ coef / 2 + fit.C * weights @ row_losses("hinge", scores, y)


def test_families_cover_every_estimator():
    settings = Settings.draw(np.random.default_rng(0), 2)
    covered = {type(family.build(settings, Transformation.create_identity(2))) for family in FAMILIES.values()}
    public = (getattr(estimators, name) for name in estimators.__all__)
    expected = {member for member in public if isinstance(member, type) and issubclass(member, BaseEstimator)}
    assert covered | {estimators.RadiusCV} == expected


@pytest.mark.generated(5 * len(FAMILIES), also=[40472, 50582, 50800])
def test_fit_in_other_units_has_same_objective_decision_and_valid_bound(seed):
    rng = np.random.default_rng(seed)
    name = list(FAMILIES)[seed % len(FAMILIES)]
    family = FAMILIES[name]
    kind = rng.choice(DATA_KINDS)
    X, y, weights = draw_data(rng, kind)
    settings = Settings.draw(rng, X.shape[1])
    estimator = build_estimator(family, settings, Transformation.create_identity(X.shape[1]))
    if name == "hard_margin":
        y = X @ rng.normal(size=X.shape[1])
        X = X - np.average(X, axis=0, weights=weights)
    if is_classifier(estimator):
        y = signs_about_the_middle(y, weights)
    change = draw_transformation(rng, X.shape[1], family.needs_common_scale, is_classifier(estimator))
    rows = rng.permutation(len(y))

    original = estimator.fit(X, y, weights)
    transformed = build_estimator(family, settings, change)
    transformed.fit(change.transform_features(X)[rows], change.target_factor * y[rows], weights[rows])

    factor = change.target_scale**family.target_power * change.feature_scale**family.feature_power
    objective = transformed.objective_ / factor
    coef = change.restore_coef(transformed.coef_)
    intercept = np.ravel(transformed.intercept_)[0] / change.target_factor
    # An exact fit leaves only the roundoff of the residuals.
    roundoff = 0.0 if is_classifier(estimator) else (1e-12 * np.linalg.norm(y)) ** family.target_power
    # The default limit of the barrier comes from another fit, whose error it inherits.
    tolerance = 1e-5 if name == "log_barrier" else 1e-8
    assert objective == pytest.approx(original.objective_, rel=2e-6 + tolerance, abs=roundoff)
    attained = compute_objective(original, coef, intercept, X, y, weights)
    assert attained == pytest.approx(objective, rel=100 * tolerance, abs=roundoff)
    if "constraint" in estimator.get_params():
        assert compute_constraint_violation(settings.constraint, coef) <= 1e-6
    if name == "tanh":
        assert max(original.optimality_, transformed.optimality_) <= 1e-6
    else:
        assert objective * (1 - transformed.gap_) <= original.objective_ * (1 + tolerance) + roundoff
        assert original.objective_ * (1 - original.gap_) <= objective * (1 + tolerance) + roundoff
    has_unique_solution = kind == "tall" and (weights == 1).all() and "hinge" not in name and "SVC" not in name
    if has_unique_solution and name not in ("dead_zone", "tanh") and "LAD" not in name:
        assert coef == pytest.approx(np.ravel(original.coef_), abs=5e-3 * max(1.0, np.abs(coef).max()))


@pytest.mark.generated(4)
def test_radius_search_in_other_units_selects_the_scaled_radius(seed):
    rng = np.random.default_rng(seed)
    X, y, _ = draw_data(rng, "tall")
    change = draw_transformation(rng, X.shape[1], True, False)
    estimator = [estimators.SqrtLasso(), estimators.SqrtLasso(norm="learned"), estimators.RobustLeastSquares()][
        seed % 3
    ]
    original = estimators.RadiusCV(estimator, 6, cv=3).fit(X, y)
    # The quartiles behind a learned cost are not symmetric in the sign of y.
    transformed = estimators.RadiusCV(estimator, 6, cv=3).fit(change.transform_features(X), change.target_scale * y)
    assert transformed.radius_ == pytest.approx(change.feature_scale * original.radius_, rel=1e-8, abs=0)
    assert transformed.objective_ == pytest.approx(change.target_scale * original.objective_, rel=1e-6, abs=0)


CURVES = {
    "polynomial": lambda x: 2 * (x + 1.5) ** 0.6,
    "gaussian": lambda x: 3 * np.exp(-((x - 7) ** 2) / 4) + 1,
    "exponential": lambda x: 4 * np.exp(-1.5 * x) - np.exp(0.1 * x),
    "fourier": lambda x: 1 + np.sin(1.7 * x + 1),
    "rational": lambda x: np.polyval([2, -3, 9], x) / np.polyval([1, -7, 9, 17], x),
}


@pytest.mark.generated(len(CURVES))
def test_curve_in_other_units_has_same_values(seed):
    rng = np.random.default_rng(seed)
    family = list(CURVES)[seed % len(CURVES)]
    x = rng.uniform(0, 10, 120)
    y = CURVES[family](x) + 0.01 * rng.normal(size=120)
    change = draw_transformation(rng, 1, True, False)
    rows = rng.permutation(120)
    original = estimators.fit_curve(x, y, family)
    transformed = estimators.fit_curve(change.feature_scale * x[rows], change.target_factor * y[rows], family)
    assert transformed.objective / change.target_scale**2 == pytest.approx(original.objective, rel=1e-6)
    assert transformed(change.feature_scale * x) / change.target_factor == pytest.approx(original(x), abs=1e-4)
