"""Nominal estimators and curves against closed forms, SciPy, scikit-learn, and their own Pyomo models."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from random_regressions import KINDS, random_data, random_nominal
from scipy.optimize import least_squares, lsq_linear, minimize
from scipy.stats import multivariate_normal, norm
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import parametrize_with_checks

import robustopt as ro
from robustopt.estimators import (
    DeadZoneRegression,
    HuberRegression,
    LeastSquares,
    LogBarrierRegression,
    LogisticClassifier,
    MahalanobisRegressor,
    MarginSVC,
    TanhClassifier,
    WassersteinLAD,
    fit_curve,
)
from robustopt.estimators.methods import dispatch

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
REGRESSORS = LeastSquares, HuberRegression, DeadZoneRegression, LogBarrierRegression


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 4))
    return X, X @ [1, -1, 0, 0.5] + 2 + rng.standard_t(3, 60)


def solved(model):
    pyo.SolverFactory("clarabel").solve(model)
    return pyo.value(model.objective)


@parametrize_with_checks([kind() for kind in (*REGRESSORS, LogisticClassifier, TanhClassifier, MarginSVC)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", [seed for seed in range(105) if KINDS[seed % len(KINDS)] != "scaled"])
def test_the_fit_is_that_of_its_pyomo_model(seed):
    rng = np.random.default_rng(seed)
    X, y, weights, _ = random_data(rng, KINDS[seed % len(KINDS)])
    estimator, y = random_nominal(rng, y, weights)
    expected = solved(estimator.to_pyomo(X, y, weights))
    assert estimator.fit(X, y, weights).objective_ == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_scaled_constant_and_repeated_columns_change_no_loss(kind, data):
    X, y = data
    awkward = np.column_stack([(X + 50) * [1e-7, 1, 1e3, 1e7], np.full(60, 0.1), X[:, 1]])
    assert kind().fit(awkward, y + 1e4).objective_ == pytest.approx(kind().fit(X, y).objective_, rel=1e-8)


@pytest.mark.parametrize(
    "estimator",
    [HuberRegression(), DeadZoneRegression(), WassersteinLAD(0.05), MahalanobisRegressor(loss="huber")],
    ids=str,
)
def test_it_does_not_matter_how_far_out_an_outlier_lies(estimator, data):
    X, y = data
    near, far = (estimator.fit(X, [size, -size, *y[2:]]).predict(X) for size in (50, 1e30))
    assert far == pytest.approx(near, abs=2e-3) and estimator.objective_ == pytest.approx(2e30 / 60)
    X[0, 0] = y[0] = 1e6  # far, but on the line
    assert estimator.fit(X, y).predict(X[:1])[0] == pytest.approx(1e6, rel=1e-4)


@pytest.mark.parametrize("estimator", [LeastSquares(), LogBarrierRegression(), MarginSVC()], ids=str)
def test_a_refused_fit_leaves_the_last_one_whole(estimator, data):
    X, y = pd.DataFrame(data[0], columns=list("abcd")), np.sign(data[1] - 2)
    before = estimator.fit(X, y).predict(X)
    with pytest.raises(ro.ModelError, match="negative"):
        estimator.fit(X.iloc[:, ::-1], y, -np.ones(60))
    assert (estimator.predict(X) == before).all()


@pytest.mark.parametrize("shape", [(50, 90), (90, 30)])
def test_large_sparse_least_squares_iterates_to_the_same_fit(shape, monkeypatch):
    rng = np.random.default_rng(4)
    X, y = sp.random_array(shape, density=0.3, rng=rng), rng.normal(size=shape[0])
    expected = LeastSquares().fit(X.toarray(), y).predict(X)
    monkeypatch.setattr("robustopt.estimators.methods.ridge_path._MOST_FACTORED", 0)
    monkeypatch.setattr("robustopt.estimators.sample.Sample.compressed", None)
    assert LeastSquares().fit(X, y).predict(X) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_generalised_least_squares_is_the_gaussian_maximum_likelihood(data, intercept):
    (X, y), rows = data, np.arange(60)
    covariance = 0.8 ** np.abs(rows - rows[:, None]) * np.outer(1 + rows / 30, 1 + rows / 30)
    design = np.column_stack([X, np.ones((60, int(intercept)))])
    for given, matrix in ((covariance, covariance), (1.0 + rows, np.diag(1.0 + rows))):
        whitened = np.linalg.solve(matrix, design)
        expected = design @ np.linalg.solve(whitened.T @ design, whitened.T @ y)
        fit = LeastSquares(fit_intercept=intercept).fit(X, y, covariance=given)
        assert fit.predict(X) == pytest.approx(expected)
        assert fit.log_likelihood_ == pytest.approx(multivariate_normal(expected, matrix).logpdf(y))
        assert fit.objective_ == pytest.approx(solved(fit.to_pyomo(X, y, covariance=given)))
    shuffled = pd.DataFrame(covariance).sample(frac=1, random_state=0).iloc[:, ::-1]
    labelled, plain = (fit.fit(pd.DataFrame(X), y, covariance=given).objective_ for given in (shuffled, covariance))
    assert labelled == pytest.approx(plain)
    residuals = fit.fit(X, y).predict(X) - y
    assert fit.log_likelihood_ == pytest.approx(norm(0, np.sqrt(np.mean(residuals**2))).logpdf(residuals).sum())


def test_constrained_least_squares_lands_exactly_on_its_bounds(data):
    X, y = data
    for constraint, bounds in (("nonnegative", (0, np.inf)), (ro.Box(-0.3, 0.6), (-0.3, 0.6))):
        expected = lsq_linear(X, y, bounds, "bvls")
        coef = LeastSquares(fit_intercept=False, constraint=constraint).fit(X, y).coef_
        assert coef == pytest.approx(expected.x, abs=1e-6)
        assert np.isin(coef, bounds).tolist() == (expected.active_mask != 0).tolist()
    # With orthonormal columns a fit is a projection.
    point = np.array([0.9, 0.5, -1])
    simplex, ball = (
        LeastSquares(fit_intercept=False, constraint=given).fit(np.eye(3), point).coef_
        for given in ("simplex", ro.NormBall([0, 0, 1], 0.5))
    )
    assert simplex == pytest.approx([0.7, 0.3, 0], abs=1e-5) and simplex[2] == 0
    assert ball - [0, 0, 1] == pytest.approx((point - [0, 0, 1]) / np.sqrt(5.06) / 2, abs=1e-6)


def test_penalty_functions_against_scipy_and_scikit_learn(data):
    X, y = data
    design = np.column_stack([X, np.ones(60)])
    huber = least_squares(lambda b: design @ b - y, np.zeros(5), loss="huber", f_scale=0.8, ftol=1e-14, xtol=1e-14)
    assert HuberRegression(0.8).fit(X, y).objective_ == pytest.approx(huber.cost / 60, rel=1e-9)
    tube = SVR(kernel="linear", C=1e3, epsilon=0.7).fit(X, y)
    slack = np.maximum(0, np.abs(tube.predict(X) - y) - 0.7).mean()
    assert slack * (1 - 1e-3) <= DeadZoneRegression(0.7).fit(X, y).objective_ <= slack
    fit = LogBarrierRegression(6).fit(X, y)
    residuals = fit.predict(X) - y
    assert fit.objective_ == pytest.approx(-36 * np.log(1 - residuals**2 / 36).mean())
    assert residuals / (36 - residuals**2) @ design == pytest.approx(np.zeros(5), abs=1e-8)


def test_a_barrier_needs_a_limit_that_some_fit_meets():
    X, y = [[0], [1], [2]], [0, 1, 0]
    assert LogBarrierRegression().fit(X, y).limit_ == pytest.approx(1)
    assert LogBarrierRegression(0.500001).fit(X, y).intercept_ == pytest.approx(0.5, abs=1e-6)
    with pytest.raises(ro.ModelError, match=r"give more than 0\.5"):
        LogBarrierRegression(0.4).fit(X, y)


def test_logistic_regression_under_either_coding_and_the_tanh_cost(data):
    X, signs = data[0], np.sign(data[1] - 2)
    for ridge in (0, 2):
        peer = LogisticRegression(tol=1e-12).fit(X, signs, np.full(len(X), 0.5 / (ridge or 1e-12)))
        for labels in (signs, (signs + 1) / 2):
            assert LogisticClassifier(ridge).fit(X, labels).coef_ == pytest.approx(peer.coef_, abs=1e-6)
    with pytest.raises(ro.ModelError, match="give a `ridge` above 0"):
        LogisticClassifier(0).fit(X, X[:, 0] > 0)
    peer = minimize(lambda b: np.sum((np.tanh(X @ b[:4] + b[4]) - signs) ** 2) + 2 * b[:4] @ b[:4], np.zeros(5))
    fit = TanhClassifier(2).fit(X, signs)
    assert (fit.objective_, *fit.coef_[0], *fit.intercept_) == pytest.approx((peer.fun, *peer.x), abs=1e-5)
    assert fit.optimality_ < 1e-9 and not hasattr(fit, "gap_")


@pytest.mark.parametrize(("C", "size"), [(0.1, 4), (5, 4), (np.inf, 4), (0.01, 150), (np.inf, 150)])
def test_the_svm_and_its_dual_against_libsvm(C, size):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(50, size))
    y = np.sign(X[:, 0] - X[:, 1] + 0.3 + rng.normal(size=50) * (np.inf > C))
    fit, peer = MarginSVC(C).fit(X, y), SVC(kernel="linear", C=min(C, 1e6), tol=1e-9).fit(X, y)
    assert fit.coef_ == pytest.approx(peer.coef_, abs=1e-4) and fit.support_.tolist() == sorted(peer.support_)
    alpha = fit.dual_coef_[0]
    assert alpha[peer.support_] == pytest.approx(np.abs(peer.dual_coef_[0]), rel=1e-3, abs=1e-4)
    assert alpha.sum() - np.sum((alpha * y @ X) ** 2) / 2 == pytest.approx(fit.objective_)
    for dual in (False, True):
        assert solved(fit.to_pyomo(X, y, dual=dual)) == pytest.approx(fit.objective_)


@pytest.mark.parametrize("width", [1e-5, 1, 1e5])
def test_the_hard_margin_is_the_gap_between_the_classes(width):
    X = np.array([[0, 0], [0, 3], [-2, 1], [width, 1], [width + 3, 2], [width + 1, -1]])
    fit = MarginSVC(np.inf).fit(X[:4], [0, 0, 0, 1])
    assert fit.margin_ == pytest.approx(width, rel=1e-6)
    with pytest.raises(ro.ModelError, match=r"No plane separates .* finite `C`"):
        MarginSVC(np.inf).fit(X, [0, 0, 1, 1, 0, 1])


@pytest.mark.parametrize("estimator", [LogisticClassifier(), MarginSVC(0.3)], ids=str)
def test_large_sparse_data_goes_to_scikit_learn_and_is_still_proved(estimator, monkeypatch):
    X = sp.random_array((80, 200), density=0.1, rng=np.random.default_rng(2), format="csr")
    y = X[:, :30].sum(axis=1) > 1.5
    dense = estimator.fit(X.toarray(), y).objective_
    monkeypatch.setattr("robustopt.estimators.methods.dispatch._MANY_VALUES", 0)
    monkeypatch.setattr("robustopt.estimators.methods.dispatch.solve_mean", None)
    assert estimator.fit(X, y).objective_ == pytest.approx(dense, rel=1e-6)


def fourier(x, a0, a1, a2, b1, b2, w):
    return a0 + a1 * np.cos(w * x) + a2 * np.cos(2 * w * x) + b1 * np.sin(w * x) + b2 * np.sin(2 * w * x)


CURVES = [
    ("polynomial", None, lambda x, a, b, n: a * (x - b) ** n, [2, -1.5, 0.6]),
    ("polynomial", None, lambda x, a, b, n: a * (x - b) ** 3, [-0.5, 4, 3]),
    ("gaussian", None, lambda x, a, b, c, d: a * np.exp(-((x - b) ** 2) / c**2) + d, [-3, 7, 0.4, 1]),
    ("exponential", None, lambda x, a, b, c, d: a * np.exp(b * x) + c * np.exp(d * x), [4, -1.5, -1, 0.1]),
    ("fourier", 2, fourier, [1, 0.3, -2, 0.5, 1, 3.7]),
    ("rational", None, lambda x, *p: np.polyval(p[:3], x) / np.polyval([1, *p[3:]], x), [2, -3, 9, -7, 9, 17]),
]


@pytest.mark.parametrize(("family", "order", "curve", "truth"), CURVES)
def test_a_curve_is_found_without_a_start(family, order, curve, truth):
    rng = np.random.default_rng(3)
    x, weights = rng.uniform(0, 10, 120), rng.integers(0, 3, 120)
    assert fit_curve(x, curve(x, *truth), family, order=order).parameters.tolist() == pytest.approx(truth, abs=1e-6)
    y = curve(x, *truth) + 0.05 * rng.normal(size=120)
    from_truth = least_squares(lambda p: np.sqrt(weights) * (curve(x, *p) - y), truth)
    found = fit_curve(x, y, family, order=order, sample_weight=weights)
    assert found.objective == pytest.approx(weights @ (found(x) - y) ** 2 / 2)
    assert found.objective <= from_truth.cost * (1 + 1e-7) and found.optimality < 1e-6


def test_two_campaigns_a_narrow_peak_and_a_pole():
    x = np.r_[np.arange(100.0), 1e4 + np.arange(100.0)]
    assert fit_curve(x, np.sin(0.7 * x), "fourier").parameters["omega"] == pytest.approx(0.7, abs=2e-3)
    x = np.logspace(-3, 3, 80)
    y = np.exp(-((x - 0.02) ** 2) / 1e-4) + 0.01 * np.random.default_rng(11).normal(size=80)
    assert fit_curve(x, y, "gaussian").parameters.tolist() == pytest.approx([1, 0.02, 0.01, 0], abs=0.02)
    x = np.linspace(0, 10, 100)
    for order in (None, -1):
        assert fit_curve(x, 1 / (x - 4.03), "polynomial", order=order).parameters.tolist() == pytest.approx(
            [1, 4.03, -1]
        )


def test_a_long_fast_wave_and_years_as_x():
    x = np.linspace(0, 100, 6000)
    assert fit_curve(x, np.sin(41.3 * x + 1), "fourier").parameters["omega"] == pytest.approx(41.3)
    years = np.arange(2000.0, 2020)
    with pytest.raises(ro.ModelError, match=r"subtract 2009\.5 from `x`"):
        fit_curve(years, np.exp(2000 - years) + np.exp((2000 - years) / 9), "exponential")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: HuberRegression(0).fit(X, y), "`threshold` is 0"),
        (lambda X, y: DeadZoneRegression(-1).fit(X, y), "`width` is negative"),
        (lambda X, y: MarginSVC(0).fit(X, y > 2), "`C` is 0"),
        (lambda X, y: TanhClassifier().to_pyomo(X, y > 2), "not convex"),
        (lambda X, y: LeastSquares().fit(X, y, covariance=np.eye(4)), "give 60 × 60"),
        (lambda X, y: LeastSquares().fit(X, y, covariance=np.ones((60, 60))), "not positive definite"),
        (lambda X, y: LeastSquares().fit(X, y, covariance=np.tri(60)), "not symmetric"),
        (lambda X, y: LeastSquares().fit(X, y, y**2, y**2), "give one of them"),
        (lambda X, y: HuberRegression(constraint=ro.Box(2, 3) & ro.NormBall(0, 1)).fit(X, y), "leaves no coeff"),
        (lambda X, y: fit_curve(X, y, "gaussian"), "two vectors"),
        (lambda X, y: fit_curve(y, y, "spline"), "one of 'polynomial'"),
        (lambda X, y: fit_curve(y[:3], y[:3], "gaussian"), "3 distinct values for 4 parameters"),
    ],
)
def test_refusals(data, call, message):
    with pytest.raises(ro.ModelError, match=message):
        call(*data)


@pytest.mark.parametrize("ridge", [1e-3, 0.5, 1e3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_logistic_by_quasi_newton_steps_is_the_interior_point_fit(ridge, fit_intercept, monkeypatch):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(500, 30)).cumsum(axis=1), rng.integers(3, size=500)
    data = X * np.geomspace(0.01, 100, 30), X[:, 3] + rng.normal(size=500) > 1, weights
    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "_solve_smooth", lambda _: None)
        other = LogisticClassifier(ridge, fit_intercept=fit_intercept).fit(*data)
    monkeypatch.delattr(dispatch, "solve_mean")
    fit = LogisticClassifier(ridge, fit_intercept=fit_intercept).fit(*data)
    assert fit.objective_ == pytest.approx(other.objective_, rel=1e-11) and fit.gap_ <= 1e-11
    assert fit.decision_function(data[0]) == pytest.approx(other.decision_function(data[0]), abs=1e-6)


def test_plain_arrays_are_checked_as_scikit_learn_would(data):
    X, y = data
    fit = LeastSquares().fit(pd.DataFrame(X, columns=list("abcd")), y).fit(X[:, :3], y)
    assert fit.n_features_in_ == 3 and not hasattr(fit, "feature_names_in_")
    for labels in (np.where(y > 2, 0.5, 1), np.select([y < 1, y < 3], [0, 0.5], 1), np.where(y > 2, 1e30, 0)):
        with pytest.raises((ValueError, RuntimeWarning), match=r"continuous|cast"):
            LogisticClassifier().fit(X, labels)
