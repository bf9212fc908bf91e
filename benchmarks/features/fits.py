"""Estimators, streaming PCA and networks."""

from functools import partial

import estimators as fits
import estimators_in_cvxpy as in_cvxpy
import numpy as np
from scipy.optimize import curve_fit, differential_evolution, minimize
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.decomposition import IncrementalPCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPRegressor

from features.registry import feature
from robustopt import estimators
from robustopt.monitoring import SpikedStream, StreamingPCA


def regression(rng, size):
    X = rng.normal(size=size)
    return X, X[:, :8] @ rng.normal(size=8) + rng.normal(size=len(X))


def against_cvxpy(estimator, peer, rng, size):
    X, y = regression(rng, size)
    y = np.sign(y) if is_classifier(estimator) else y
    if isinstance(peer, tuple):
        peer = partial(in_cvxpy.worst_norm, loss=peer[0], matrix=estimator.radius * np.eye(size[1]), order=peer[1])
    return partial(fits.objective, estimator, X, y), partial(peer, X, y, np.ones(len(y)), estimator)


SHAPES = (80, 8), (900, 30), (4500, 60)
for name, estimator, peer in (
    ("Frobenius least squares", estimators.RobustLeastSquares(2), ("norm", 2)),
    ("Entrywise least squares", estimators.RobustLeastSquares(0.01, "entries"), ("entries", 1)),
    ("Robust Chebyshev", estimators.RobustChebyshev(0.05), ("largest", 1)),
    ("Wasserstein logistic", estimators.WassersteinLogisticRegression(0.01), in_cvxpy.order_one),
    ("Wasserstein SVM", estimators.WassersteinSVC(0.01), in_cvxpy.order_one),
    ("Wasserstein absolute deviation", estimators.WassersteinLAD(0.01), in_cvxpy.order_one),
    ("State-dependent squared", estimators.MahalanobisRegressor(0.1, fits.one_number), in_cvxpy.state_dependent),
    ("Huber", estimators.HuberRegression(), in_cvxpy.nominal),
):
    feature(name, "estimator", "CVXPY", *SHAPES, tolerance=1e-5)(partial(against_cvxpy, estimator, peer))


def against_scikit_learn(estimator, peer, value, rng, size):
    return fits.at_equal_accuracy(estimator, peer, value, *regression(rng, size))


for name, *parts in fits.NOMINAL_PEERS:
    feature(name, "estimator", "scikit-learn", *SHAPES, tolerance=1e-5)(partial(against_scikit_learn, *parts))


@feature("Stochastic least squares", "estimator", "scikit-learn's `Ridge`", *SHAPES)
def stochastic(rng, size):
    (X, y), ridge = regression(rng, size), Ridge(size[0] * 0.3**2 / 3)

    def theirs():
        return np.hypot(fits.norm(ridge, X, y), np.sqrt(ridge.alpha) * np.linalg.norm(ridge.coef_))

    return partial(fits.objective, estimators.StochasticLeastSquares(0.3), X, y), theirs


def own_loss(name, loss, rng, size):
    """CVXPY is given the worst move in closed form, which we must search for."""
    (X, y), named = regression(rng, size), estimators.MahalanobisRegressor(0.1, fits.one_number, name)
    ours = estimators.MahalanobisRegressor(0.1, fits.one_number, loss)
    return partial(fits.objective, ours, X, y), partial(in_cvxpy.state_dependent, X, y, np.ones(len(y)), named)


for name, loss in {
    "absolute": estimators.ConvexLoss(np.abs, np.sign, 1),
    "huber": estimators.ConvexLoss(lambda t: (h := t.clip(-1, 1)) * (t - h / 2), lambda t: t.clip(-1, 1), 1),
}.items():
    feature(f"`ConvexLoss`, {name}", "estimator", "CVXPY", (80, 8), (500, 10), (2500, 20), tolerance=1e-5)(
        partial(own_loss, name, loss)
    )


@feature("State-dependent logistic", "estimator", "SciPy's L-BFGS", *SHAPES)
def state_dependent_logistic(rng, size):
    """The peer iterates to each row's worst move, which is right only while the spreads stay under 4."""
    X, y = regression(rng, size)
    y, radius = np.sign(y), 0.1

    def dual(point, inverses):
        coef, price = point[:-2], np.exp(point[-1])
        margins, spreads = y * (X @ coef + point[-2]), inverses * (coef @ coef) / (2 * price)
        wrong = expit(-margins)
        for _ in range(50):
            wanted = expit(spreads * wrong - margins)
            wrong += (step := (wanted - wrong) / np.maximum(1 - spreads * wanted * (1 - wanted), 0.1))
            if np.abs(step).max() < 1e-6:
                break
        spent, pulls = spreads @ wrong**2 / (2 * len(y)), -y * wrong / len(y)
        slope = pulls @ X + inverses @ wrong**2 / (2 * price * len(y)) * coef
        value = price + np.logaddexp(0, spreads * wrong - margins).mean() - spent
        return value, np.append(slope, [pulls.sum(), price - spent])

    def theirs():
        start, inverses = np.append(np.zeros(size[1] + 1), np.log(radius)), radius**2 / fits.one_number(X)
        return minimize(dual, start, (inverses,), "L-BFGS-B", jac=True, options={"ftol": 1e-8}).fun

    return partial(fits.objective, estimators.MahalanobisClassifier(radius, fits.one_number), X, y), theirs


def bell(x, a, b, c, d):
    return a * np.exp(-(((x - b) / c) ** 2)) + d


def from_a_guess(x, y):
    """One local descent, from the highest point."""
    return curve_fit(bell, x, y, [np.ptp(y), x[y.argmax()], np.ptp(x) / 10, y.min()])[0]


def from_no_guess(x, y):
    limits = [(-2 * np.ptp(y), 2 * np.ptp(y)), (x.min(), x.max()), (np.ptp(x) / 100, np.ptp(x)), (y.min(), y.max())]
    found = differential_evolution(lambda own: np.sum((bell(x, *own) - y) ** 2), limits, rng=0, polish=False)
    return curve_fit(bell, x, y, found.x)[0]


def curve(peer, rng, size):
    x = rng.uniform(0, 10, size)
    y = bell(x, 3, rng.uniform(3, 7), rng.uniform(1, 2), 1) + 0.2 * rng.normal(size=size)
    return lambda: estimators.fit_curve(x, y, "gaussian").objective, lambda: np.sum((bell(x, *peer(x, y)) - y) ** 2) / 2


for name, peer in (("`curve_fit` from a guess", from_a_guess), ("`differential_evolution`", from_no_guess)):
    feature("`fit_curve`, points", "function", name, 50, 1000, 10_000)(partial(curve, peer))


@feature("Square-root lasso", "estimator", "skglm", (60, 100), (400, 1200), (1000, 5000))
def lasso(rng, size):
    X, y = regression(rng, size)
    radius = 0.3 * np.abs(y @ X).max() / np.linalg.norm(y) / np.sqrt(len(y))
    fits.skglm_lasso(*fits.data(50, 20), 0.1)  # its compilation does not count
    return partial(fits.objective, estimators.SqrtLasso(radius, fit_intercept=False), X, y), partial(
        fits.skglm_lasso, X, y, radius
    )


@feature("`RadiusCV` of the lasso", "estimator", "`GridSearchCV` of ours", *SHAPES)
def choosing(rng, size):
    (X, y), ours = regression(rng, size), estimators.RadiusCV(estimators.SqrtLasso())
    grid = {"radius": ours.fit(X, y).scores_.index.tolist()}
    search = GridSearchCV(estimators.SqrtLasso(), grid, scoring="neg_root_mean_squared_error")
    return partial(fits.objective, ours, X, y), lambda: search.fit(X, y).best_estimator_.objective_


@feature("Network, rows × width", "estimator", "`MLPRegressor`", (500, 32), (4000, 128), (4000, 512), tolerance=0.05)
def network(rng, size):
    (X, y), hidden, epochs = regression(rng, (size[0], 10)), (size[1],) * 2, 40_000 // size[0]
    y /= y.std()
    peer = MLPRegressor(hidden_layer_sizes=hidden, batch_size=128, max_iter=epochs, n_iter_no_change=epochs)
    from robustopt.learning import NetworkRegressor  # PyTorch's threads would not survive a fork

    NetworkRegressor(epochs=1).fit([[0], [1]], [0, 1])
    return tuple(
        partial(lambda own: own.fit(X, y).score(X, y), own) for own in (NetworkRegressor(hidden, epochs=epochs), peer)
    )


@feature("Streaming PCA", "estimator", "IncrementalPCA", (2000, 10), (8000, 200), (8000, 2000), tolerance=0.1)
def streaming(rng, size):
    X = (stream := SpikedStream(size[1], 3, noise=0.01, seed=rng)).draw(size[0])

    def error(model):
        for rows in np.array_split(X, len(X) // 100):
            model.partial_fit(rows)
        return stream.error(model.components_)

    return (partial(StreamingPCA, 3), error), (partial(IncrementalPCA, 3), error)
