"""Gaps on badly scaled, nearly dependent and separable data, against independent solutions."""

import numpy as np
import pyomo.environ as pyo
import pytest
from random_regressions import random_data, signs_about_the_middle
from scipy.optimize import linprog, minimize, minimize_scalar, nnls
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import PolynomialFeatures, scale

import robustopt as ro
from robustopt import estimators
from robustopt.estimators.formulation import Fit
from robustopt.estimators.methods import dispatch
from robustopt.estimators.methods.certificates import certify_fit

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def compute_hull_distance(X, labels):
    """Return the distance between the convex hulls of two classes, from a least-distance program on their pairs."""
    differences = (X[labels][:, None] - X[~labels]).reshape(-1, X.shape[1])
    unit = np.linalg.norm(differences, axis=1).min() / 100
    system = np.vstack([differences.T / unit, np.ones(len(differences))])
    multipliers = nnls(system, np.eye(len(system))[-1], maxiter=100_000)[0]
    return np.linalg.norm(multipliers @ differences) / multipliers.sum()


@pytest.mark.parametrize("degree", [2, 3])
def test_hard_margin_on_unscaled_polynomial_features_is_hull_distance(degree):
    X, y = load_wine(return_X_y=True)
    X = PolynomialFeatures(degree, include_bias=False).fit_transform(X)
    labels = y == 1
    fit = estimators.MarginSVC(C=np.inf).fit(X, labels)
    assert (np.where(labels, 1, -1) * fit.decision_function(X)).min() >= 1 - 1e-9
    assert fit.margin_ == pytest.approx(compute_hull_distance(X, labels), rel=1e-6)
    # No multiplier reaches these values of C, so the soft margin is the hard one.
    for C in (1, 1e8):
        assert estimators.MarginSVC(C).fit(X, labels).margin_ == pytest.approx(fit.margin_, rel=1e-6)


@pytest.mark.parametrize("radius", [1e-4, 1e-8, 1e-12])
@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_logistic_tiny_radius_on_separable_line_matches_scalar_search(radius, norm):
    x = np.array([-30, -2, -0.01, 0.01, 2, 30])

    def compute_objective(slope):
        return np.logaddexp(0, -slope * np.abs(x)).mean() + radius * slope

    expected = minimize_scalar(compute_objective, bounds=(0, 1e4), options={"xatol": 1e-6}).fun
    fit = estimators.WassersteinLogisticRegression(radius, norm).fit(np.column_stack([x, 0 * x]), x > 0)
    assert fit.objective_ == pytest.approx(expected, rel=1e-6, abs=0)
    assert fit.objective_ * (1 - fit.gap_) <= expected * (1 + 1e-10)


@pytest.mark.parametrize("radius", [1e-6, 1e-8, 1e-10])
def test_logistic_tiny_radius_on_breast_cancer_satisfies_optimality_conditions(radius):
    X, y = load_breast_cancer(return_X_y=True)
    X = scale(X)
    signs = 2.0 * y - 1
    fit = estimators.WassersteinLogisticRegression(radius).fit(X, y)
    slopes = -signs * expit(-signs * fit.decision_function(X)) / len(y)
    assert slopes @ X / radius == pytest.approx(-fit.coef_[0] / np.linalg.norm(fit.coef_), abs=1e-3)
    assert abs(slopes.sum()) <= 1e-3 * radius


def test_tiny_objective_is_optimized_and_not_rounded_to_zero_gap():
    X = np.array([[-3.0], [-1], [1], [2]])
    fit = estimators.WassersteinSVC(1e-12).fit(X, [0, 0, 1, 1])
    assert fit.objective_ == pytest.approx(1e-12, rel=1e-6, abs=0)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3))
    noise = rng.normal(size=30)
    design = np.column_stack([X, np.ones(30)])
    costs = np.append(np.zeros(4), np.full(60, 1 / 30))
    bounds = [(None, None)] * 4 + [(0, None)] * 60
    expected = linprog(costs, A_eq=np.hstack([design, np.eye(30), -np.eye(30)]), b_eq=noise, bounds=bounds).fun
    fit = estimators.WassersteinLAD(0).fit(X, X @ [1, -2, 3] + 1e-8 * noise)
    assert fit.objective_ == pytest.approx(1e-8 * expected, rel=1e-6, abs=0)


UNPENALIZED = [
    estimators.WassersteinLAD(0),
    estimators.RobustChebyshev(0),
    estimators.RobustLeastSquares(0, "entries"),
    estimators.HuberRegression(0.1),
    estimators.HuberRegression(0.1, constraint=ro.Box(-1e14, 1e14)),
    estimators.LeastSquares(constraint=ro.Box(-1e14, 1e14)),
    estimators.DeadZoneRegression(),
    estimators.LogBarrierRegression(),
    estimators.MahalanobisRegressor(0, loss="absolute"),
    estimators.WassersteinSVC(0),
    estimators.LogisticClassifier(0),
    estimators.MahalanobisClassifier(0),
]


@pytest.mark.parametrize("estimator", UNPENALIZED, ids=str)
def test_monomials_give_the_fit_of_legendre_polynomials(estimator):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 200)
    y = np.sin(20 * x) + 0.1 * rng.normal(size=200)
    if is_classifier(estimator):
        y = y + rng.normal(size=200) > 0
    expected = clone(estimator).fit(np.polynomial.legendre.legvander(2 * x - 1, 13)[:, 1:], y).objective_
    assert clone(estimator).fit(x[:, None] ** np.arange(1, 14), y).objective_ == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("estimator", UNPENALIZED[:6], ids=str)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("coef", [[0, 0, 0], [1, -2, 3]])
def test_exact_fit_has_zero_gap_in_any_unit(estimator, unit, coef):
    X = np.random.default_rng(1).normal(size=(20, 3))
    y = unit * (X @ coef + 0.1)
    fit = clone(estimator).fit(X, y)
    assert fit.gap_ <= 1e-6
    assert fit.predict(X) == pytest.approx(y, rel=0, abs=1e-12 * unit)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_simplex_constraint_holds_when_targets_have_another_scale(unit):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(20, 3))
    y = unit * rng.normal(size=20)
    fit = estimators.LeastSquares(fit_intercept=False, constraint="simplex").fit(X, y)
    peer = minimize(
        lambda coef: (np.sum((X @ coef) ** 2) - 2 * y @ X @ coef) / max(1, unit),
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints={"type": "eq", "fun": lambda coef: coef.sum() - 1},
        tol=1e-12,
    )
    assert fit.coef_.sum() == pytest.approx(1, abs=1e-8) and fit.coef_.min() >= 0
    assert fit.objective_ == pytest.approx(np.linalg.norm(X @ peer.x - y), rel=1e-6)


@pytest.mark.parametrize(
    "estimator", [estimators.StochasticLeastSquares(moment=1.0), estimators.WassersteinLAD()], ids=str
)
def test_huge_feature_gives_the_limit_of_no_penalty_on_it(estimator):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(100, 4))
    y = X.sum(axis=1) + rng.normal(size=100)
    # The penalty on the large feature is under 1e-12 of the objective in both fits.
    expected = clone(estimator).fit(X * [1, 1, 1e6, 1], y).objective_
    assert clone(estimator).fit(X * [1, 1, 1e17, 1], y).objective_ == pytest.approx(expected, rel=1e-6)


def test_huber_threshold_above_every_residual_is_least_squares():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(40, 4))
    y = 1e-9 * (X @ [1, -1, 2, 0] + rng.normal(size=40))
    fit = estimators.HuberRegression(fit_intercept=False, constraint="nonnegative").fit(X, y)
    assert fit.objective_ == pytest.approx(nnls(X, y)[1] ** 2 / 80, rel=1e-6, abs=0)


def test_logistic_on_separable_data_with_bounded_coefficients_has_a_minimizer():
    x = np.array([-2.0, -1, 1, 2])
    fit = estimators.LogisticClassifier(0, constraint=ro.Box(-20, 20)).fit(x[:, None], x > 0)
    assert fit.objective_ == pytest.approx(np.logaddexp(0, -20 * np.abs(x)).sum(), rel=1e-6, abs=0)


def test_state_dependent_loss_keeps_its_digits_at_large_margins():
    X = np.array([[-1e6], [-40], [40], [1e6]])
    worst = estimators.MahalanobisClassifier(0).worst_case(X, [0, 0, 1, 1], of=([1.0], 0.0))
    assert worst.objective == pytest.approx(np.exp(-40) / 2, rel=1e-9, abs=0)


CERTIFIED = [
    estimators.WassersteinLAD(0),
    estimators.WassersteinLAD(0.1, np.inf, 0.5),
    estimators.RobustChebyshev(0.1),
    estimators.RobustLeastSquares(0.1, "entries"),
    estimators.HuberRegression(),
    estimators.DeadZoneRegression(),
    estimators.LogBarrierRegression(5),
    estimators.WassersteinSVC(0.05),
    estimators.WassersteinSVC(0.05, 1, 0.3),
    estimators.WassersteinLogisticRegression(0.05, 2, 0.3),
    estimators.LogisticClassifier(),
    estimators.MarginSVC(),
]


@pytest.mark.parametrize("estimator", CERTIFIED, ids=str)
def test_certificate_from_any_multipliers_is_a_lower_bound(estimator):
    rng = np.random.default_rng(3)
    X, y, weights, _ = random_data(rng, "tall")
    if is_classifier(estimator):
        y = signs_about_the_middle(y + 3 * rng.normal(size=len(y)), weights)
    model = estimator.to_pyomo(X, y, weights)
    pyo.SolverFactory("clarabel").solve(model)
    problem = estimator._model(X, y, weights)[0]
    optimum = pyo.value(model.objective) / problem.factor
    fit = dispatch.solve_checked(problem).fit
    assert fit.bound == pytest.approx(optimum, rel=1e-6)
    for noise in np.geomspace(1e-6, 10, 30):
        slopes = fit.slopes + noise * problem.sample.weights * rng.normal(size=len(y))
        claim = Fit(fit.coef + noise * rng.normal(size=len(fit.coef)), fit.intercept, np.inf, slopes)
        assert certify_fit(problem, claim).bound <= optimum * (1 + 1e-7)


@pytest.mark.parametrize("unit", [1e-12, 1])
@pytest.mark.parametrize("bound_factor", [0.5, 1.5])
def test_unconfirmed_bound_gives_a_warning_and_its_gap(unit, bound_factor, monkeypatch):
    X = np.array([[-1.0], [0], [1]])
    y = unit * np.array([0, 1, 0])
    claim = Fit(np.zeros(1), unit / 3, bound_factor * unit * np.sqrt(2 / 3))
    monkeypatch.setattr(dispatch, "_attempts", lambda *_: [claim])
    monkeypatch.setattr(dispatch, "_generate_refinements", lambda *_: [])
    with pytest.warns(ConvergenceWarning, match="proved only within 5.0e-01"):
        assert estimators.LeastSquares().fit(X, y).gap_ == pytest.approx(0.5)
