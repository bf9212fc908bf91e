"""Choosing among estimators: the profile radius, cross-validation, comparisons and their figures."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit
from scipy.stats import chi2, norm
from sklearn.base import is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import robustopt as ro
from robustopt.estimators import (
    MahalanobisRegressor,
    RadiusCV,
    RobustChebyshev,
    RobustLeastSquares,
    SqrtLasso,
    WassersteinLogisticRegression,
    WassersteinSVC,
    compare,
    plot_path,
    profile_radius,
)


def whitened(count, size):
    X = np.random.default_rng(0).normal(size=(count, size))
    return np.linalg.qr(X - X.mean(axis=0))[0] * np.sqrt(count)


def test_the_profile_radius_has_the_quantiles_of_the_normal_and_chi_square_laws():
    X, factor = whitened(400, 6), np.sqrt(np.pi / (np.pi - 2))
    largest, length = norm.ppf((1 + 0.95 ** (1 / 6)) / 2) / 20, np.sqrt(chi2.ppf(0.9, 6)) / 20
    assert profile_radius(SqrtLasso(), X + 7) == pytest.approx(factor * largest, rel=0.02)
    assert profile_radius(SqrtLasso(), sp.csr_array(3 * X)) == pytest.approx(3 * factor * largest, rel=0.02)
    assert profile_radius(WassersteinLogisticRegression(), X, 0.9) == pytest.approx(length, rel=0.02)
    mixed, twice = X @ np.triu(np.ones((6, 6))), np.full(400, 2)
    radius = profile_radius(SqrtLasso(norm="mahalanobis"), mixed, 0.9, sample_weight=twice)
    assert radius == pytest.approx(factor * length / np.sqrt(2), rel=0.02)


def test_the_profile_radius_keeps_noise_out_and_a_signal_in():
    X, rng = whitened(200, 20), np.random.default_rng(1)
    estimator = SqrtLasso(profile_radius(SqrtLasso(), X))
    supports = [np.flatnonzero(estimator.fit(X, X[:, 3] + rng.normal(size=200)).coef_).tolist() for _ in range(40)]
    assert supports.count([3]) >= 38


def test_the_logistic_profile_radius_covers_the_least_cost_that_makes_the_truth_optimal():
    """By duality that cost is the largest ζ·(mean gradient) over the ζ for which ζ·gradient is 1-Lipschitz in x. Where
    the prediction is most wrong its slope tends to ‖ζ‖, so the cost is at most the mean gradient's norm."""
    rng, coef, covered = np.random.default_rng(2), np.array([1.0, -0.5, 0]), 0
    for _ in range(40):
        X = rng.normal(size=(100, 3))
        errors = (rng.random(100) < expit(X @ coef)) - expit(X @ coef)
        covered += np.linalg.norm(errors @ X / 100) <= profile_radius(WassersteinLogisticRegression(), X, 0.9)
    assert covered >= 36


@parametrize_with_checks([RadiusCV(SqrtLasso(), 4, cv=3), RadiusCV(WassersteinSVC(), [0.3, 0.1], cv=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "scoring", "same"),
    [
        (SqrtLasso(), None, "neg_root_mean_squared_error"),
        (SqrtLasso(norm="learned"), "r2", "r2"),
        (RobustChebyshev(), None, "neg_max_error"),
        (WassersteinLogisticRegression(), None, "neg_log_loss"),
        (MahalanobisRegressor(loss="absolute"), None, "neg_mean_absolute_error"),
    ],
    ids=str,
)
def test_cross_validation_on_paths_is_a_grid_search(estimator, scoring, same):
    rng = np.random.default_rng(3)
    X = pd.DataFrame(rng.normal(size=(45, 8)), columns=list("abcdefgh"), index=rng.permutation(45))
    y = X["a"] + rng.normal(size=45)
    y = y > 0 if is_classifier(estimator) else y
    chosen = RadiusCV(estimator, [0.03, 0.1, 0.3, 1], cv=3, scoring=scoring).fit(X, y)
    search = GridSearchCV(estimator, {"radius": chosen.scores_.index.tolist()}, scoring=same, cv=3).fit(X, y)
    assert chosen.scores_.mean(axis=1).tolist() == pytest.approx(search.cv_results_["mean_test_score"], rel=1e-6)
    assert chosen.radius_ == search.best_params_["radius"] and (chosen.predict(X) == search.predict(X)).all()
    assert chosen.worst_case(X, y).objective == pytest.approx(chosen.objective_)


def test_the_default_radii_start_where_no_coefficient_is_left():
    X, y = whitened(30, 4) + 9, np.arange(30.0)
    for estimator in (SqrtLasso(), RobustLeastSquares()):
        largest = RadiusCV(estimator, 1).fit(X, y).radius_
        above, below = estimator.path(X, y, [1.001 * largest, 0.999 * largest])
        assert not above.coef_.any() and below.coef_.any()
    X[:, 0] *= 1e4
    assert RadiusCV(SqrtLasso()).fit(X, X[:, 0] / 1e4 + X[:, 1]).score(X, X[:, 0] / 1e4 + X[:, 1]) > 0.999
    with pytest.raises(ro.ModelError, match="give one with a radius"):
        RadiusCV(LinearRegression()).fit(X, y)


def test_a_comparison_of_regressions_has_the_closed_forms_and_draws_names_as_text():
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=["_a", r"$\b$", "c"])
    y = X @ [1, -2, 0] + rng.normal(size=60)
    models, robust = {r"_$\plain$": LinearRegression(), "robust": SqrtLasso(0.3)}, SqrtLasso(0.3)
    comparison = compare(models, X[:40], y[:40], adversary=robust, held_out=(X[40:], y[40:]))
    table, losses = comparison.table(), comparison.losses([0, 1])
    for name, fit in comparison.fits.items():
        seen, unseen = (np.sqrt(np.mean(part**2)) for part in np.split((fit.predict(X) - y).to_numpy(), [40]))
        size = np.abs(fit.coef_).sum()
        assert table.loc[name].tolist() == pytest.approx([seen, seen + 0.3 * size, unseen, unseen + 0.3 * size])
        assert losses[name].tolist() == pytest.approx([seen, seen + size])
    assert table.nominal.idxmin() != "robust" == table.worst_case.idxmin() and not hasattr(models["robust"], "coef_")

    lines, path = comparison.plot_losses([1, 0]), plot_path(fits := robust.path(X, y, [0, 0.5, 2]))
    assert lines.axes[0].lines[1].get_ydata() == pytest.approx(losses["robust"])
    assert path.axes[0].lines[1].get_ydata() == pytest.approx([fit.coef_[1] for fit in fits])
    assert [text.get_text() for text in path.axes[0].get_legend().get_texts()] == list(X.columns)
    bars = comparison.plot_residuals()
    assert [sum(bar.get_height() for bar in axes.patches) for axes in bars.axes] == [40, 40]
    for figure in (lines, path, bars):
        figure.savefig(io.BytesIO())


def test_a_comparison_of_classifiers_has_the_log_loss():
    X = whitened(80, 2)
    y = np.where(X[:, 0] + np.random.default_rng(3).normal(size=80) > 0, "up", "down")
    comparison = compare({"ridge": LogisticRegression()}, X, y, adversary=WassersteinLogisticRegression())
    assert comparison.table().nominal["ridge"] == pytest.approx(log_loss(y, comparison.fits["ridge"].predict_proba(X)))


def test_another_models_classes_are_its_own_whichever_the_rows_hold():
    X = whitened(60, 3)
    y = np.digitize(X[:, 0] + np.random.default_rng(4).normal(size=60), [-1, 1])
    other = LogisticRegression().fit(X, y)
    for rows in (y > 0, y != 1, y == 0):
        for label in range(3):
            margins = np.where(y == label, 1, -1) * other.decision_function(X)[:, label]
            case = WassersteinSVC().worst_case(X[rows], y[rows], of=other, label=label)
            assert case.nominal == pytest.approx(np.maximum(0, 1 - margins[rows]).mean())
    for model, targets, message in [
        (other, y + 1, "the class 3"),
        ((other.coef_, other.intercept_), y > 0, "3 rows of coefficients"),
        (SVC(kernel="linear").fit(X, y), y, "SVC does not score"),
        (SVC(kernel="linear", decision_function_shape="ovo").fit(X, y), y, "SVC does not score"),
    ]:
        with pytest.raises(ro.ModelError, match=message):
            WassersteinSVC().worst_case(X, targets, of=model, label=1)
    for model in (PLSRegression().fit(X + 5, y), PoissonRegressor().fit(X, y)):
        with pytest.raises(ro.ModelError, match="does not score"):
            SqrtLasso().worst_case(X, y, of=model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: profile_radius(RobustChebyshev(), X), "no profile radius"),
        (lambda X, y: profile_radius(WassersteinLogisticRegression(label_cost=1), X), "no profile radius"),
        (lambda X, y: profile_radius(SqrtLasso(), X, 95), "`confidence` is 95"),
        (lambda X, y: compare([SqrtLasso()], X, y, adversary=SqrtLasso()), "must name"),
        (lambda X, y: compare({"a": SqrtLasso()}, X, y, adversary=LinearRegression()), "give a robust estimator"),
        (lambda X, y: compare({"a": LogisticRegression()}, X, y, adversary=SqrtLasso()), "of one kind"),
        (lambda X, y: compare({"a": DecisionTreeRegressor()}, X, y, adversary=SqrtLasso()), "'a' has no `coef_`"),
        (lambda X, y: compare({"a": SqrtLasso()}, X, y, adversary=SqrtLasso(), held_out=X), "`held_out`"),
        (lambda X, y: plot_path([]), "one or more"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ro.ModelError, match=message):
        call(whitened(10, 2), np.arange(10.0))


def test_columns_labelled_by_numbers_may_not_change_their_order():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=[3, 1, 2])
    with pytest.raises(ro.ModelError, match="same order"):
        SqrtLasso().fit(X, X[3]).predict(X[[1, 2, 3]])
