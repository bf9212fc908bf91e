"""Robust estimators against closed forms, scikit-learn, their own Pyomo models, and their adversaries."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import scipy.sparse as sp
from random_regressions import KINDS, loss_of, objective_of, random_data, random_estimator, random_mean_loss
from scipy.optimize import linprog, nnls
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, QuantileRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import robustopt as ro
from robustopt.estimators import (
    RobustChebyshev,
    RobustLeastSquares,
    SqrtLasso,
    StochasticLeastSquares,
    WassersteinLAD,
    WassersteinLogisticRegression,
    WassersteinSVC,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@parametrize_with_checks(
    [
        *(RobustLeastSquares(0.1, kind) for kind in ("frobenius", "columns", "entries")),
        RobustChebyshev(),
        SqrtLasso(),
        StochasticLeastSquares(moment=1.0),
        WassersteinLAD(),
        WassersteinSVC(),
        WassersteinLogisticRegression(),
        SqrtLasso(norm="learned"),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("radius", "slope", "value"), [(0.5, 2, 1), (1, 0, 1.632993)])
@pytest.mark.parametrize("norm", [np.inf, 2, 1])
def test_an_exact_fit(norm, radius, slope, value):
    fit = SqrtLasso(radius, norm).fit([[-1], [0], [1]], [1, 3, 5])
    assert (fit.coef_[0], fit.intercept_, fit.objective_) == pytest.approx((slope, 3, value), abs=1e-6)


@pytest.mark.parametrize("seed", range(140))
def test_the_fit_is_that_of_its_pyomo_model_and_its_adversary_attains_it(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    X, y, weights, _ = random_data(rng, kind)
    estimator, loss, matrix, order = random_estimator(rng, X.shape[1])
    fit, close = estimator.fit(X, y, weights), {"rel": 1e-6, "abs": 1e-7}
    penalty = np.linalg.norm(matrix @ fit.coef_, order)
    assert fit.objective_ == pytest.approx(objective_of(loss, fit.predict(X) - y, weights, penalty), **close)
    worst = fit.worst_case(X, y, weights)
    assert loss_of(loss, worst.X @ fit.coef_ + fit.intercept_ - y, weights) == pytest.approx(fit.objective_, **close)
    # A direction of length 1 gains no other coefficients more than their penalty.
    others = rng.normal(size=(50, X.shape[1]))
    assert (others @ worst.direction <= np.linalg.norm(others @ matrix.T, order, axis=1) + 1e-9).all()
    assert loss_of("largest" if loss == "entries" else loss, worst.push, weights) == pytest.approx(1)
    if kind != "scaled":
        model = estimator.to_pyomo(X, y, weights)
        pyo.SolverFactory("clarabel").solve(model)
        assert fit.objective_ == pytest.approx(pyo.value(model.objective), **close)


@pytest.mark.parametrize(("count", "size", "correlation"), [(200, 30, 0), (60, 400, 0), (80, 300, 3)])
def test_the_square_root_lasso_is_the_lasso_at_its_own_noise_level(count, size, correlation):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(count, size)) + correlation * rng.normal(size=(count, 1))) * (rng.random((count, size)) < 0.5)
    y = X[:, :5] @ [3, -2, 1, 1, 0.5] + rng.normal(size=count)
    fits = SqrtLasso().path(sp.csr_array(X), y, [2, 0.5, 0.2])
    for fit in fits:
        noise = np.sqrt(np.mean((fit.predict(X) - y) ** 2))
        assert fit.coef_ == pytest.approx(
            Lasso(fit.radius * noise, tol=1e-13, max_iter=10**5).fit(X, y).coef_, abs=1e-7
        )
        assert fit.coef_ == pytest.approx(SqrtLasso(fit.radius).fit(X, y).coef_, abs=1e-9)
    assert 0 < np.count_nonzero(fits[-1].coef_) < min(count, size)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1, np.nan], [2, 3]], [1, 2], "X contains NaN"),
        ([[1, 0], [2, 3]], [1, np.inf], "y contains infinity"),
        ([[1, 0], [2, 3]], [1, 2, 3], "inconsistent numbers of samples"),
        (np.zeros((0, 2)), [], "0 sample"),
    ],
)
def test_faulty_arrays_of_doubles_are_refused(X, y, message):
    with pytest.raises(ValueError, match=message):
        SqrtLasso().fit(np.array(X, float), np.array(y, float))


def test_a_small_radius_on_wide_data_is_basis_pursuit():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(40, 120)), rng.normal(size=40)
    least = linprog(np.ones(240), A_eq=np.hstack([X, -X]), b_eq=y).fun
    assert SqrtLasso(0.01, fit_intercept=False).fit(X, y).objective_ == pytest.approx(0.01 * least, rel=1e-9)


@pytest.mark.parametrize("radius", [1e-6, 1e-8])
def test_a_tiny_radius_on_wide_data_is_basis_pursuit_too(radius):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(8, 12)), rng.normal(size=8)
    least = linprog(np.ones(24), A_eq=np.hstack([X, -X]), b_eq=y).fun
    for estimator, factor in [
        (SqrtLasso(radius), 1),
        (RobustLeastSquares(radius, "entries"), np.sqrt(8)),
        (WassersteinLAD(radius, np.inf), 1),
        (RobustChebyshev(radius), 1),
    ]:
        fit = estimator.set_params(fit_intercept=False).fit(X, y)
        assert fit.objective_ == pytest.approx(factor * radius * least, rel=1e-6)


def test_the_sparse_svm_on_wide_sparse_data_is_its_linear_program_and_has_exact_zeros():
    rng = np.random.default_rng(8)
    X = sp.random_array((60, 400), density=0.3, rng=rng, format="csr")
    y = np.where(X[:, :3].sum(axis=1) + 0.2 * rng.normal(size=60) > 0.4, 1, -1)
    signed = np.column_stack([X.toarray(), np.ones(60)]) * y[:, None]
    costs = np.concatenate([np.tile([*[0.03] * 400, 0], 2), np.full(60, 1 / 60)])
    vertex = linprog(costs, -np.hstack([signed, -signed, np.eye(60)]), -np.ones(60))
    first, fit = WassersteinSVC(norm=np.inf).path(X, y, [0.1, 0.03])
    assert fit.objective_ == pytest.approx(vertex.fun, rel=1e-8)
    assert np.flatnonzero(fit.coef_).tolist() == np.flatnonzero(vertex.x[:400] - vertex.x[401:801]).tolist()
    for estimator in (WassersteinLogisticRegression(0.03, np.inf, 0.5), WassersteinLAD(0.03, np.inf, 2)):
        model = estimator.to_pyomo(X, y)
        pyo.SolverFactory("clarabel").solve(model)
        assert estimator.fit(X, y).objective_ == pytest.approx(pyo.value(model.objective), rel=1e-6)
    assert np.count_nonzero(first.coef_) < np.count_nonzero(fit.coef_)


def test_radius_zero_is_the_nominal_fit_even_on_columns_of_very_different_sizes():
    rng = np.random.default_rng(2)
    X, y, scales = rng.normal(size=(30_000, 40)), rng.normal(size=30_000), np.geomspace(1e-9, 1e9, 40)
    nominal = LinearRegression().fit(X, y)
    fit = RobustLeastSquares(0).fit((X + 100) * scales, y)
    assert fit.coef_ * scales == pytest.approx(nominal.coef_, abs=1e-10)
    positive = RobustLeastSquares(0, fit_intercept=False, constraint="nonnegative").fit(X, y)
    assert positive.objective_ == pytest.approx(nnls(X, y)[1], rel=1e-9) and positive.coef_.min() >= 0
    assert RobustChebyshev(0).fit([[0], [1], [2]], [0, 1, 0]).objective_ == pytest.approx(0.5)


def test_the_moved_rows_are_a_distribution_on_the_edge_of_the_ball():
    X, y, _, _ = random_data(np.random.default_rng(3), "tall")
    for norm in (np.inf, 2, "mahalanobis"):
        moved = SqrtLasso(0.02, norm).fit(X, y).worst_case(X, y).X
        assert ro.transport(X, moved, norm=norm, order=2).distance == pytest.approx(0.02)


@pytest.mark.parametrize("seed", range(84))
def test_a_mean_loss_is_that_of_its_pyomo_model_and_is_reached_within_the_ball(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    X, y, weights, _ = random_data(rng, kind)
    estimator, y = random_mean_loss(rng, y, weights)
    fit, shares = estimator.fit(X, y, weights), weights / weights.sum()
    worst, is_regression = fit.worst_case(X, y, weights), isinstance(fit, WassersteinLAD)
    masses, sources = (shares, np.arange(len(y))) if is_regression else (worst.weights, worst.sources)
    scores = worst.X @ np.ravel(fit.coef_) + fit.intercept_
    losses = {
        WassersteinLAD: np.abs(scores - worst.y),
        WassersteinSVC: np.maximum(0, 1 - worst.y * scores),
        WassersteinLogisticRegression: np.logaddexp(0, -worst.y * scores),
    }[type(fit)]
    assert masses @ losses == pytest.approx(fit.objective_, rel=1e-6, abs=2e-7)
    relabelled = np.abs(worst.y - y[sources]) / (1 if is_regression else 2)
    costs = np.linalg.norm(worst.X - X[sources], fit.norm, axis=1) + relabelled * min(fit.label_cost, 1e30)
    assert masses @ costs <= fit.radius * (1 + 1e-6) and np.bincount(sources, masses, len(y)) == pytest.approx(shares)
    if kind != "scaled":
        model = estimator.to_pyomo(X, y, weights)
        pyo.SolverFactory("clarabel").solve(model)
        assert fit.objective_ == pytest.approx(pyo.value(model.objective), rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("seed", range(42))
def test_stochastic_least_squares_solves_its_normal_equations_and_its_pyomo_model(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    X, y, weights, _ = random_data(rng, kind)
    size, radius = X.shape[1], rng.choice([0, 0.1])
    root = rng.normal(size=(size // 2 + 1, size))
    given = [0.7, rng.integers(0, 3, size), root.T @ root, np.diag(rng.uniform(1, 2, size))][rng.integers(4)]
    moment = (given if np.ndim(given) == 2 else given * np.eye(size)) + weights.sum() * radius**2 / 3 * np.eye(size)
    fit = StochasticLeastSquares(radius, given).fit(X, y, weights)
    residuals = fit.predict(X) - y
    assert fit.objective_**2 == pytest.approx(weights @ residuals**2 + fit.coef_ @ moment @ fit.coef_, abs=1e-12)
    slopes = (weights * residuals) @ X + moment @ fit.coef_
    assert (np.abs(slopes) <= 1e-7 * ((weights * np.abs(y)) @ np.abs(X) + 1)).all()
    change = fit.worst_case(X, y, weights).change
    for sign in (1, -1):
        moved = residuals + sign * change @ fit.coef_
        assert np.sqrt(weights @ moved**2) == pytest.approx(fit.objective_, abs=1e-9)
    assert np.linalg.eigvalsh(moment - change.T * weights @ change).min() >= -1e-8
    if kind != "scaled":
        model = fit.to_pyomo(X, y, weights)
        pyo.SolverFactory("clarabel").solve(model)
        assert fit.objective_ == pytest.approx(pyo.value(model.objective), rel=1e-6, abs=1e-7)


def test_stochastic_least_squares_is_ridge_and_the_mean_over_uniform_errors():
    rng = np.random.default_rng(6)
    X, y = rng.normal(size=(12, 3)), rng.normal(size=12)
    for constraint in (None, "nonnegative"):
        ridge = Ridge(2.5, positive=bool(constraint), tol=1e-12).fit(X, y)
        fit = StochasticLeastSquares(moment=2.5, constraint=constraint).fit(X, y)
        assert fit.predict(X) == pytest.approx(ridge.predict(X), abs=1e-4)
    fit = StochasticLeastSquares([0.5, 1, 2]).fit(X, y := X @ [1, 2, 3])
    errors = rng.uniform(-1, 1, (100_000, 12, 3)) * [0.5, 1, 2]
    squares = ((fit.predict(X) - y + errors @ fit.coef_) ** 2).sum(axis=1)
    assert squares.mean() == pytest.approx(fit.objective_**2, rel=5e-3)
    with pytest.raises(ro.ModelError, match="`moment` is not positive semidefinite"):
        StochasticLeastSquares(moment=np.diag([1, -1, 1])).fit(X, y)


def test_mean_losses_against_scikit_learn():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(90, 4))
    y = X @ [1, -1, 0, 0.5] + rng.normal(size=90)
    median = QuantileRegressor(alpha=0.05).fit(X, y)  # its loss is half the absolute one
    assert WassersteinLAD(0.1, np.inf).fit(X, y).coef_ == pytest.approx(median.coef_, abs=1e-6)
    names = np.where(y > 0, "yes", "no")
    nominal = LogisticRegression(tol=1e-10).fit(X, names, np.full(90, 1e12))  # the weights dwarf its ridge
    fit = WassersteinLogisticRegression(0).fit(X, names)
    assert fit.predict_proba(X) == pytest.approx(nominal.predict_proba(X), abs=1e-6)
    robust = WassersteinLogisticRegression(0.1, label_cost=1).fit(X, names)
    assert robust.objective_ < robust.worst_case(X, names, of=nominal).objective

    grades = np.digitize(y, [-1, 1])
    several = WassersteinSVC().fit(X, grades)
    assert several.objective_[2] == pytest.approx(WassersteinSVC().fit(X, grades == 2).objective_)
    assert several.worst_case(X, grades, label=2).objective == pytest.approx(several.objective_[2])
    with pytest.raises(ro.ModelError, match="one of 0, 1, 2"):
        several.worst_case(X, grades)
    with pytest.raises(ro.ModelError, match="separates the classes"):
        WassersteinLogisticRegression(0).fit(X, X[:, 0] > 0)


@pytest.mark.parametrize("kind", [WassersteinLAD, WassersteinSVC, WassersteinLogisticRegression])
def test_a_wide_fit_in_the_span_of_its_rows_is_that_of_its_pyomo_model(kind, monkeypatch):
    rng = np.random.default_rng(7)
    X, weights = rng.normal(3, 1, (15, 110)), rng.integers(0, 3, 15)
    y, root = np.sign(X[:, 0] - 3), np.eye(110) + np.eye(110, k=1) / 2
    monkeypatch.setattr("robustopt.estimators.formulation.Formulation.solve", None)
    for norm, intercept in ((2, True), (2, False), (root @ root.T, True)):
        fit = kind(0.2, norm, 5, fit_intercept=intercept).fit(X, y, weights)
        model = fit.to_pyomo(X, y, weights)
        pyo.SolverFactory("clarabel").solve(model)
        assert fit.objective_ == pytest.approx(pyo.value(model.objective), rel=1e-6)


def test_a_prohibitive_label_cost_fixes_the_labels_and_a_constant_column_changes_nothing():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 3))
    y = 2 * X[:, 0] + rng.normal(size=50)
    for kind in (WassersteinSVC, WassersteinLogisticRegression):
        dear, fixed = (kind(0.1, 3, cost).fit(X, y > 0).objective_ for cost in (1e12, np.inf))
        assert dear == pytest.approx(fixed)
    for count in (32, 50):
        plain, padded = (
            SqrtLasso(norm="mahalanobis").fit(rows[:count], y[:count]) for rows in (X, np.insert(X, 3, 1, axis=1))
        )
        assert padded.coef_ == pytest.approx([*plain.coef_, 0], abs=1e-4)
    with pytest.raises(ro.SetError, match="drop dependent columns"):
        SqrtLasso(norm="mahalanobis").fit(X[:, [0, 1, 1]], y)


def test_frames_pipelines_pickles_and_other_models():
    X, y, _, _ = random_data(np.random.default_rng(4), "tall")
    frame = pd.DataFrame(X[:, :3], columns=["a", "b", "c"])
    fit = pickle.loads(pickle.dumps(RobustLeastSquares({"c": 1, "a": 1e3, "b": 0}, "columns").fit(frame, y)))
    assert fit.coef_[0] == 0 and list(fit.worst_case(frame, y).X.columns) == ["a", "b", "c"]
    nominal = LinearRegression().fit(frame[["c", "b", "a"]], y)
    scored = RobustLeastSquares(2).worst_case(frame, y, of=nominal)
    assert scored.nominal == pytest.approx(np.linalg.norm(nominal.predict(frame[["c", "b", "a"]]) - y))
    assert scored.objective == pytest.approx(scored.nominal + 2 * np.linalg.norm(nominal.coef_))
    search = GridSearchCV(make_pipeline(StandardScaler(), SqrtLasso()), {"sqrtlasso__radius": [0.01, 50]}, cv=3).fit(
        X, y
    )
    assert search.best_params_ == {"sqrtlasso__radius": 0.01}

    model = RobustChebyshev(0.1).to_pyomo(frame, y)
    model.coef["a"].fix(0)
    pyo.SolverFactory("highs").solve(model)
    without = RobustChebyshev(0.1).fit(frame[["b", "c"]], y)
    assert (model.coef["b"].value, model.intercept.value) == pytest.approx(
        (without.coef_[0], without.intercept_), abs=1e-6
    )


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SqrtLasso(-1), "`radius` is negative"),
        (SqrtLasso([1, 2, 3]), "3 values for 2"),
        (SqrtLasso(1, 0.5), "use 1 or more"),
        (RobustLeastSquares(1, "rows"), "'frobenius', 'columns' or 'entries'"),
        (RobustLeastSquares(constraint="positive"), "'nonnegative', 'simplex'"),
        (RobustChebyshev(constraint=ro.Box(2, 3) & ro.NormBall(0, 1)), "leaves no coefficients"),
    ],
    ids=str,
)
def test_refusals(estimator, message):
    with pytest.raises(ro.ModelError, match=message):
        estimator.fit([[0, 1], [1, 0], [2, 2]], [1, 2, 3])


@pytest.mark.parametrize("noise", [0, 1e-5, 1])
def test_a_lasso_path_on_the_factor_of_tall_data_has_the_separate_fits(noise):
    rng, radii = np.random.default_rng(0), [1, 0.1, 1e-2, 1e-4]
    X, weights = rng.normal(size=(400, 12)) + 100, rng.integers(3, size=400)
    if not noise:
        X[:, 5], X[:, 6] = 7, X[:, 0]
    y = X[:, :3] @ [1, -2, 0.5] + noise * rng.normal(size=400)
    for radius, fit in zip(radii, SqrtLasso().path(X, y, radii, weights), strict=True):
        alone = SqrtLasso(radius).fit(X, y, weights)
        assert fit.objective_ == pytest.approx(alone.objective_, rel=1e-8)
        assert fit.predict(X) == pytest.approx(alone.predict(X), abs=1e-7)
