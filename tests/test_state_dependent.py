"""Mahalanobis costs that depend on the row or are learned, by the batch solver and by stochastic gradients."""

import pickle

import casadi
import numpy as np
import ot
import pandas as pd
import pyomo.environ as pyo
import pytest
from random_regressions import (
    KINDS,
    a_diagonal,
    a_matrix,
    cost_matrices,
    one_number,
    random_data,
    random_state_dependent,
    row_losses,
)
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import robustopt as ro
from robustopt.estimators import (
    ConvexLoss,
    MahalanobisClassifier,
    MahalanobisRegressor,
    SqrtLasso,
    WassersteinSVC,
    learn_cost,
)
from robustopt.estimators.formulation import Formulation
from robustopt.estimators.methods import dispatch, smooth_fits

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
OWN = {
    "squared": ConvexLoss(np.square, lambda t: 2 * t, 0, 2),
    "absolute": ConvexLoss(np.abs, np.sign, 1),
    "huber": ConvexLoss(lambda t: row_losses("huber", t, 0, 1), lambda t: t.clip(-1, 1), 1),
    "logistic": ConvexLoss(lambda t: np.logaddexp(0, -t), lambda t: -expit(-t), 1),
    "hinge": ConvexLoss(lambda t: np.maximum(0, 1 - t), lambda t: -1.0 * (t < 1), 1),
}
EVERY_LOSS = [
    *(MahalanobisRegressor(loss=loss) for loss in ("squared", "absolute", "huber")),
    *(MahalanobisClassifier(loss=loss) for loss in ("logistic", "hinge")),
]


def sample(count, size=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, size))
    return X, X[:, 0] - X[:, 1] / 2 + rng.normal(size=count)


@parametrize_with_checks([MahalanobisRegressor(), MahalanobisClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(84))
def test_the_fit_is_that_of_its_pyomo_model_and_its_adversary_attains_it_within_the_ball(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    X, y, weights, _ = random_data(rng, kind)
    estimator, y = random_state_dependent(rng, y, weights)
    worst, shares = (fit := estimator.fit(X, y, weights)).worst_case(X, y, weights), weights / weights.sum()
    losses = row_losses(fit.loss, worst.X @ np.ravel(fit.coef_) + fit.intercept_, worst.y)
    assert worst.weights @ losses == pytest.approx(fit.objective_, rel=1e-7)
    moves = worst.X - X[:, None]
    costs = np.einsum("ijk,ikl,ijl->ij", moves, cost_matrices(fit.cost, X), moves)
    assert ot.emd2(shares, worst.weights, np.minimum(costs + 1e6 * (y[:, None] != worst.y), 1e300)) <= (
        fit.radius**2 * (1 + 1e-6) + 1e-9
    )
    if kind != "scaled" and fit.loss != "logistic":
        model = fit.to_pyomo(X, y, weights)
        pyo.SolverFactory("clarabel").solve(model)
        assert fit.objective_ == pytest.approx(pyo.value(model.objective), rel=1e-6, abs=1e-7)


def by_ipopt(model, path):
    model.write(str(path), io_options={"linear_presolve": False})
    (read := casadi.NlpBuilder()).import_nl(str(path))
    problem = {"x": casadi.vertcat(*read.x), "f": read.f, "g": casadi.vertcat(*read.g)}
    options = {"print_level": 0, "sb": "yes", "tol": 1e-10, "bound_relax_factor": 0, "mu_strategy": "adaptive"}
    solver = casadi.nlpsol("fit", "ipopt", problem, {"ipopt": options, "print_time": False})
    return float(solver(x0=read.x_init, lbx=read.x_lb, ubx=read.x_ub, lbg=read.g_lb, ubg=read.g_ub)["f"])


@pytest.mark.parametrize("radius", [0.05, 0.3])
@pytest.mark.parametrize("kind", ["tall", "wide", "dependent", "correlated"])
def test_the_logistic_fit_is_that_of_its_pyomo_model_under_ipopt(kind, radius, tmp_path):
    X, y, weights, _ = random_data(np.random.default_rng(3), kind)
    fit = MahalanobisClassifier(radius, one_number).fit(X, labels := y > np.median(y), weights)
    assert by_ipopt(fit.to_pyomo(X, labels, weights), tmp_path / "fit.nl") == pytest.approx(fit.objective_, rel=1e-6)


@pytest.mark.parametrize("estimator", EVERY_LOSS, ids=str)
def test_a_named_loss_given_as_a_function_has_the_same_fit(estimator):
    X, y = sample(30)
    y, options = (np.sign(y), {"classes": [-1, 1]}) if is_classifier(estimator) else (y, {})
    named = clone(estimator).set_params(radius=0.3, cost=one_number).fit(X, y)
    own = clone(named).set_params(loss=OWN[named.loss]).fit(X, y)
    worst = own.worst_case(X, y)
    attained = worst.weights @ row_losses(named.loss, worst.X @ np.ravel(own.coef_) + own.intercept_, worst.y, 1)
    assert (own.objective_, attained) == pytest.approx((named.objective_,) * 2, rel=1e-6)
    streams = [clone(fit).partial_fit(np.tile(X, (20, 1)), np.tile(y, 20), **options) for fit in (named, own)]
    assert streams[1].objective_ == pytest.approx(streams[0].objective_, rel=0.02)


@pytest.mark.parametrize("cost", [lambda X: np.ones(len(X)), lambda X: np.exp(X[:, 0])])
@pytest.mark.parametrize("unit", [0.05, 1])
def test_an_expectile_whose_worst_case_sends_little_mass_far(cost, unit):
    X, y = sample(30, 2)
    y, weights = unit * (y / 5 + 2 * X[:, 1]), lambda t: np.where(t > 0, 0.1, 0.9)
    loss = ConvexLoss(lambda t: weights(t) * t**2, lambda t: 2 * weights(t) * t, 0, 1.8)
    worst = (fit := MahalanobisRegressor(0.3, cost, loss).fit(X, y)).worst_case(X, y)

    def dual(point):
        t, squares = X @ point[:2] + point[2] - y, point[:2] @ point[:2] / cost(X)
        price = 0.9 * squares.max() * (1 + point[3] ** 2 + 1e-12)
        return 0.09 * price + np.mean(weights(t) * t**2 / (1 - weights(t) * squares / price))

    best = minimize(
        dual, [*fit.coef_, fit.intercept_, 0.1], method="Nelder-Mead", tol=1e-10, options={"maxfev": 9999}
    ).fun
    assert (best, worst.weights @ loss.value(fit.predict(worst.X) - worst.y)) == pytest.approx(
        (fit.objective_,) * 2, rel=1e-5
    )


def test_a_loss_with_three_pieces_against_its_closed_form():
    X, y = sample(40, 2)
    slopes, levels = np.array([[-2.0], [0], [0.5]]), np.array([[-1.0], [0], [-0.2]])
    loss = ConvexLoss(lambda t: (slopes * t + levels).max(0), lambda t: slopes[(slopes * t + levels).argmax(0), 0], 2)
    fit = MahalanobisRegressor(0.2, one_number, loss).fit(X, y)

    def pieces(v):
        spreads = v[:2] @ v[:2] / one_number(X) / (4 * v[3])
        return (v[4:] - slopes * (X @ v[:2] + v[2] - y) - levels - slopes**2 * spreads).ravel()

    bounds, rows = [(None, None)] * 3 + [(1e-6, None)] * 41, {"type": "ineq", "fun": pieces}
    peer = minimize(
        lambda v: 0.04 * v[3] + v[4:].mean(),
        np.ones(44),
        bounds=bounds,
        constraints=rows,
        tol=1e-12,
        options={"maxiter": 500},
    )
    assert fit.objective_ == pytest.approx(peer.fun, rel=1e-6)


@pytest.mark.parametrize("radius", [0.1, 0.6])
def test_the_logistic_fit_against_a_search_over_every_move(radius):
    X, y = sample(25, 2)
    y, shifts = np.sign(X[:, 0] + 0.3 * y), np.linspace(0, 1, 4001)[:, None]
    fit = MahalanobisClassifier(radius, lambda X: one_number(X) ** 2 / 4).fit(X, y)

    def worst(point):
        margins, squares = y * (X @ point[:2] + point[2]), point[:2] @ point[:2] / fit.cost(X)

        def dual(log_price):
            moves = shifts * squares / (2 * (price := np.exp(log_price)))  # no slope is steeper than 1
            return price * radius**2 + (np.logaddexp(0, moves - margins) - price * moves**2 / squares).max(0).mean()

        return minimize_scalar(dual, bounds=(-5, 5), options={"xatol": 1e-7}).fun

    assert worst(point := np.append(fit.coef_, fit.intercept_)) == pytest.approx(fit.objective_, rel=1e-6)
    assert minimize(worst, point, method="Nelder-Mead", options={"maxfev": 30}).fun >= fit.objective_ * (1 - 1e-6)


def test_one_cost_for_all_rows_is_the_square_root_lasso_and_an_infinite_one_holds_a_feature():
    X, y = sample(40)
    for cost, peer in [
        (matrix := np.eye(3) + 0.5, SqrtLasso(0.2, matrix)),
        ([1, np.inf, 4], SqrtLasso([0.2, 0, 0.1], 2)),
    ]:
        fit = MahalanobisRegressor(0.2, cost).fit(X, y)
        assert fit.objective_ == pytest.approx(peer.fit(X, y).objective_ ** 2, rel=1e-7)
    assert (fit.worst_case(X, y).X[:, 1] == X[:, 1]).all()
    frame = pd.DataFrame(X, columns=list("abc"))
    named = MahalanobisRegressor(0.2, lambda rows: rows.assign(a=1, b=np.inf, c=4)[["c", "b", "a"]]).fit(frame, y)
    assert named.objective_ == pytest.approx(fit.objective_)


@pytest.mark.parametrize("radius", [0, 0.3])
@pytest.mark.parametrize("estimator", EVERY_LOSS, ids=str)
def test_stochastic_gradients_approach_the_exact_fit(estimator, radius):
    X, y = sample(4000)
    X, estimator = (X + X[:, :1] + 5) * [1, 30, 0.5], clone(estimator).set_params(radius=radius, cost=one_number)
    y, options = (np.sign(y), {"classes": [-1, 1]}) if is_classifier(estimator) else (y + 100, {})
    exact = clone(estimator).fit(X, y).objective_
    for rows in 2 * np.array_split(np.arange(4000), 8):
        estimator = pickle.loads(pickle.dumps(estimator.partial_fit(X[rows], y[rows], **options)))
    assert exact * (1 - 1e-8) <= estimator.worst_case(X, y).objective <= exact * 1.003
    assert estimator.gap_ == 1 and estimator.objective_ == estimator.worst_case(X[rows], y[rows]).objective
    assert estimator.fit(X, y).partial_fit(X, y).objective_ == pytest.approx(exact, rel=1e-3)


def test_a_learned_cost_solves_its_equation_and_protects_the_feature_that_matters():
    X, y = sample(60)
    labels, pairs = y > 0, X - X[:, None]
    distances = np.where((labels == labels[:, None]) & ~np.eye(60, dtype=bool), (pairs**2).sum(axis=2), np.inf)
    near = np.take_along_axis(pairs, distances.argsort(axis=1)[:, :5, None], axis=1).reshape(-1, 3)
    apart = pairs[labels != labels[:, None]]
    similar, different = (3 * m.T @ m / np.sum(m**2) + 0.01 * np.eye(3) for m in (near, apart))
    matrix = learn_cost(X, labels, classes=True)
    ratios = matrix @ similar @ matrix / different
    assert ratios == pytest.approx(np.full((3, 3), ratios[0, 0])) and np.linalg.det(matrix) == pytest.approx(1)
    assert WassersteinSVC(0.1, "learned").fit(X, labels).objective_ == pytest.approx(
        WassersteinSVC(0.1, matrix).fit(X, labels).objective_
    )
    X, y = sample(500)
    named = learn_cost(frame := pd.DataFrame(X, columns=list("abc")), y)
    assert named.loc["a", "a"] > 1 > named.loc["c", "c"]
    assert MahalanobisRegressor(0.2, "learned").fit(frame, y).objective_ == pytest.approx(
        SqrtLasso(0.2, named).fit(frame, y).objective_ ** 2
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: MahalanobisRegressor(cost=lambda X: 2 - np.arange(9)).fit(X, y), "positive definite at row 2"),
        (lambda X, y: MahalanobisRegressor(cost=lambda X: np.eye(3)).fit(X, y), r"\(9,\), \(9, 3\) or \(9, 3, 3\)"),
        (lambda X, y: MahalanobisRegressor(cost=np.ones((3, 3))).fit(X, y), "positive definite"),
        (lambda X, y: MahalanobisRegressor(loss="hinge").fit(X, y), "'squared', 'absolute' or 'huber'"),
        (lambda X, y: MahalanobisRegressor(constraint="simplex").partial_fit(X, y), "takes no `constraint`"),
        (lambda X, y: MahalanobisRegressor().fit(np.tile(X, 700), y), "use `partial_fit`"),
        (lambda X, y: MahalanobisClassifier().partial_fit(X, y > 0), "needs `classes`"),
        (lambda X, y: MahalanobisRegressor(loss=OWN["absolute"]).to_pyomo(X, y), "Python function"),
        (lambda X, y: MahalanobisRegressor(loss=ConvexLoss(np.abs, np.sign, 0.5)).fit(X, y), "past steepest"),
        (lambda X, y: MahalanobisRegressor(loss=ConvexLoss(np.abs, np.tanh, 1)).fit(X, y), "its own `slope`"),
        (lambda X, y: MahalanobisRegressor(loss=ConvexLoss(np.negative, np.sign, 1)).fit(X, y), "is negative"),
        (lambda X, y: MahalanobisRegressor(loss=ConvexLoss(np.sum, np.sign, 1)).fit(X, y), "one for each t"),
        (lambda X, y: MahalanobisRegressor(loss=ConvexLoss(lambda t: abs(t) ** 0.5, np.sign, 9)).fit(X, y), "convex"),
        (lambda X, y: learn_cost(X, y, neighbours=0), "`neighbours` is 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ro.RobustOptError, match=message):
        call(*sample(9))


def larger_case(estimator, radius, cost):
    """Past the size at which the quasi-Newton and interior-point methods take over."""
    (X, y), weights = sample(300, 8), np.arange(300) % 3
    y = np.sign(y) if is_classifier(estimator) else 3 * y + 10
    return clone(estimator).set_params(radius=radius, cost=cost), (X * np.arange(1, 9) + 50, y, weights)


@pytest.mark.parametrize("estimator", [EVERY_LOSS[k] for k in (0, 2, 3)], ids=str)
@pytest.mark.parametrize("cost", [one_number, a_diagonal, a_matrix])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_curved_loss_needs_neither_smoothing_nor_cuts(estimator, cost, fit_intercept, monkeypatch):
    named, (X, y, weights) = larger_case(estimator, 0.03, cost)
    named.set_params(fit_intercept=fit_intercept)
    data = (X, y, weights) if fit_intercept else (X - 50, y - 10 * (y.max() > 1), weights)
    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "_solve_smooth", lambda _: None)
        smoothed = named.fit(*data).objective_
    monkeypatch.delattr(dispatch, "solve_smoothed")
    monkeypatch.delattr(dispatch, "solve_by_tangents")
    for loss in (named.loss, OWN[named.loss]):
        fit = clone(named).set_params(loss=loss).fit(*data)
        assert fit.objective_ == pytest.approx(smoothed, rel=1e-7) and fit.gap_ <= 1e-8


@pytest.mark.parametrize("estimator", [EVERY_LOSS[k] for k in (0, 2, 3)], ids=str)
def test_the_bound_from_tangents_holds_at_every_step(estimator, monkeypatch):
    named, data = larger_case(estimator, 0.1, one_number)
    least, bounds, bound = named.fit(*data).objective_, [], smooth_fits._tangent_bound
    monkeypatch.setattr(smooth_fits, "_SETTLED", np.inf)
    monkeypatch.setattr(smooth_fits, "_tangent_bound", lambda *parts: bounds.append(bound(*parts)) or bounds[-1])
    named.fit(*data)
    assert len(bounds) > 5 and bounds[0] < least / 2 and max(bounds) <= least * (1 + 1e-12)


@pytest.mark.parametrize(
    ("estimator", "radius", "cost"),
    [
        (EVERY_LOSS[1], 0.3, one_number),
        (EVERY_LOSS[1], 0.0, 1.0),
        (EVERY_LOSS[4], 0.3, [1, 2, np.inf, 4, 5, 6, 7, 8]),
        (MahalanobisRegressor(loss="huber", constraint="simplex"), 0.3, one_number),
        (MahalanobisRegressor(loss="squared", constraint="nonnegative"), 0.3, one_number),
    ],
)
def test_cuts_under_proportional_costs_need_no_cone_solver(estimator, radius, cost, monkeypatch):
    named, data = larger_case(estimator, radius, cost)
    least = named.fit(*data).objective_
    monkeypatch.delattr(Formulation, "solve")
    assert named.set_params(loss=OWN[named.loss]).fit(*data).objective_ == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("slope", [np.tanh, lambda t: 0.9 * np.sign(t), lambda t: -np.sign(t), lambda t: 0 * t])
def test_a_worst_case_does_not_trust_a_wrong_slope(slope):
    with pytest.raises(ro.ModelError, match="its own `slope`"):
        MahalanobisRegressor(loss=ConvexLoss(np.abs, slope, 1)).worst_case(*sample(30), of=([1, 0, 0], 0))
