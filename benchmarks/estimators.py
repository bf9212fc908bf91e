"""Robust estimators against CVXPY, skglm and NumPy: python benchmarks/estimators.py [NAME ...]

Each time is that of a whole fit, from arrays. skglm is compiled first. The script fails if our objective is over the
peer's by more than 1e-6 of it.
"""

import sys
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import estimators_in_cvxpy as in_cvxpy
import numpy as np
from cvxpy import SolverError
from measure import print_row, print_setting, timed
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import robustopt as ro
from robustopt import estimators
from robustopt.estimators import RobustChebyshev, RobustLeastSquares, SqrtLasso

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from random_regressions import (
    KINDS,
    one_number,
    random_data,
    random_estimator,
    random_mean_loss,
    random_nominal,
    random_state_dependent,
    row_losses,
)

SMALL, LARGE = (100, 10), (5000, 100)


def data(count, size, correlation=0.0, signals=20):
    """Columns j and k have the correlation ``correlation ** abs(j - k)``. The noise has size 1."""
    rng = np.random.default_rng(count + size)
    X = rng.normal(size=(count, size))
    for j in range(1, size if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    chosen = rng.choice(size, min(size, signals), replace=False)
    return X, X[:, chosen] @ rng.normal(size=len(chosen)) + rng.normal(size=count)


def compare(name, peer, ours, theirs, repeats):
    (here, value), (there, other) = (
        timed(lambda: None, lambda _, f=f: f(), n) for f, n in ((ours, 5), (theirs, repeats))
    )
    print_row(name, f"{here:.3g}", peer, f"{there:.3g}", f"{there / here:.1f}", f"{(value - other) / other:.0e}")
    assert value <= other * (1 + 1e-6)


def against_cvxpy(name, estimator, peer, shapes):
    for X, y in (data(*shape) for shape in shapes):
        y, own = np.sign(y) if is_classifier(estimator) else y, peer
        if isinstance(peer, tuple):
            own = partial(
                in_cvxpy.worst_norm, loss=peer[0], matrix=estimator.radius * np.eye(X.shape[1]), order=peer[1]
            )
        ours, theirs = partial(objective, estimator, X, y), partial(own, X, y, np.ones(len(y)), estimator)
        compare(f"{name}, {len(y):,} × {X.shape[1]:,}", "CVXPY", ours, theirs, 5 if X.size < 10_000 else 1)


def objective(estimator, X, y):
    return estimator.fit(X, y).objective_


def speed():
    print_row("Fit", "robustopt, s", "Peer", "Peer, s", "Ratio", "Our objective over theirs", header=True)
    against_cvxpy("Frobenius", RobustLeastSquares(5), ("norm", 2), [SMALL, (5000, 200)])
    against_cvxpy("Frobenius, simplex", RobustLeastSquares(5, constraint="simplex"), ("norm", 2), [SMALL, LARGE])
    against_cvxpy("Columns", RobustLeastSquares(2, "columns"), ("norm", 1), [SMALL, LARGE])
    against_cvxpy("Entries", RobustLeastSquares(0.01, "entries"), ("entries", 1), [SMALL, LARGE])
    against_cvxpy("Chebyshev", RobustChebyshev(0.05), ("largest", 1), [SMALL, (10_000, 50)])
    for kind in (estimators.WassersteinLogisticRegression, estimators.WassersteinSVC, estimators.WassersteinLAD):
        name = kind.__name__.removeprefix("Wasserstein")
        against_cvxpy(name, kind(0.01), in_cvxpy.order_one, [SMALL, LARGE])
        against_cvxpy(f"{name}, label cost 1", kind(0.01, label_cost=1), in_cvxpy.order_one, [LARGE])
    against_cvxpy("SVC, box", estimators.WassersteinSVC(0.01, constraint=ro.Box(-0.5, 1)), in_cvxpy.order_one, [LARGE])
    against_cvxpy("Sparse SVC", estimators.WassersteinSVC(0.1, np.inf), in_cvxpy.order_one, [(300, 3000)])
    for estimator in (
        estimators.MahalanobisRegressor(0.1, one_number),
        estimators.MahalanobisClassifier(0.1, one_number, "hinge"),
    ):
        against_cvxpy(f"State-dependent {estimator.loss}", estimator, in_cvxpy.state_dependent, [SMALL, LARGE])
    X, y = data(1_000_000, 100)

    def ordinary():
        coef = np.linalg.lstsq(X, y)[0]
        return np.linalg.norm(X @ coef - y) + 5 * np.linalg.norm(coef)

    compare("Frobenius, 1,000,000 × 100", "`lstsq`", lambda: RobustLeastSquares(5).fit(X, y).objective_, ordinary, 1)


def skglm_lasso(X, y, radius):
    from skglm.experimental import SqrtLasso as Peer

    coef = Peer(radius * np.sqrt(len(y)), tol=1e-7, fit_intercept=False).fit(X, y).coef_
    return np.sqrt(np.mean((X @ coef - y) ** 2)) + radius * np.abs(coef).sum()


def lasso():
    """Without an intercept. The radius is a share of the least one at which every coefficient is 0."""
    skglm_lasso(*data(50, 20), 0.1)
    print_row("Square-root lasso", "robustopt, s", "Peer", "Peer, s", "Ratio", "Our objective over theirs", header=True)
    for count, size in [(500, 1000), (1000, 10_000)]:
        for correlation in (0, 0.8):
            X, y = data(count, size, correlation)
            for share in (0.5, 0.2):
                radius = share * np.abs(y @ X).max() / np.linalg.norm(y) / np.sqrt(count)
                ours = SqrtLasso(radius, fit_intercept=False)
                name = (
                    f"{count} × {size:,}, correlation {correlation}, {np.count_nonzero(ours.fit(X, y).coef_)} nonzero"
                )
                compare(
                    name,
                    "skglm",
                    lambda e=ours, X=X, y=y: e.fit(X, y).objective_,
                    partial(skglm_lasso, X, y, radius),
                    3,
                )


def penalised(loss, model, X, y):
    return row_losses(loss, model.fit(X, y).decision_function(X), y).sum() + np.sum(model.coef_**2) / 2


def norm(model, X, y):
    return np.linalg.norm(X @ model.fit(X, y).coef_ + model.intercept_ - y)


NOMINAL_PEERS = [
    ("Least squares", estimators.LeastSquares(), LinearRegression(), norm),
    (
        "Nonnegative least squares",
        estimators.LeastSquares(constraint="nonnegative"),
        LinearRegression(positive=True),
        norm,
    ),
    ("Ridge logistic", estimators.LogisticClassifier(), LogisticRegression(), partial(penalised, "logistic")),
    ("Soft margin", estimators.MarginSVC(), SVC(kernel="linear"), partial(penalised, "hinge")),
]


def at_equal_accuracy(estimator, peer, value, X, y):
    """The peer runs at the loosest tolerance, in powers of ten, that brings it within 1e-6."""
    y, peer = np.sign(y) if is_classifier(estimator) else y, clone(peer)
    ours, theirs = partial(objective, estimator, X, y), partial(value, peer, X, y)
    while theirs() > ours() * (1 + 1e-6) and peer.tol > 1e-7:
        peer.tol /= 10
    return ours, theirs


def nominal():
    print_row("Fit", "robustopt, s", "Peer", "Peer, s", "Ratio", "Our objective over theirs", header=True)
    for name, estimator in {
        "Huber": estimators.HuberRegression(),
        "Dead zone": estimators.DeadZoneRegression(0.5),
        "Log barrier": estimators.LogBarrierRegression(5),
        "Least squares, ball": estimators.LeastSquares(constraint=ro.NormBall(0, 1)),
    }.items():
        against_cvxpy(name, estimator, in_cvxpy.nominal, [SMALL, LARGE])
    for X, y in (data(*shape) for shape in (SMALL, LARGE)):
        for name, estimator, peer, value in NOMINAL_PEERS:
            sides = at_equal_accuracy(estimator, peer, value, X, y)
            compare(f"{name}, {len(y):,} × {X.shape[1]}", type(peer).__name__, *sides, 3)


def choosing():
    """Against a grid search over the same radii and folds."""
    print_row("Fit", "robustopt, s", "Peer", "Peer, s", "Ratio", "Our objective over theirs", header=True)
    for estimator, shape in ((SqrtLasso(), (1000, 300)), (RobustLeastSquares(), LARGE)):
        (X, y), ours = data(*shape), estimators.RadiusCV(estimator)
        search = GridSearchCV(
            estimator, {"radius": ours.fit(X, y).scores_.index.tolist()}, scoring="neg_root_mean_squared_error"
        )
        compare(
            f"RadiusCV of {type(estimator).__name__}, {len(y):,} × {X.shape[1]:,}",
            "GridSearchCV",
            partial(objective, ours, X, y),
            lambda search=search, X=X, y=y: search.fit(X, y).best_estimator_.objective_,
            1,
        )


def random_problem(seed):
    rng = np.random.default_rng(seed)
    X, y, weights, scales = random_data(rng, KINDS[seed % len(KINDS)])
    if seed % 4 == 0:
        estimator, loss, matrix, order = random_estimator(rng, X.shape[1])
        if loss == "norm" and order == 2 and rng.random() < 0.5:
            estimator = estimators.StochasticLeastSquares(0, matrix**2, constraint=estimator.constraint)
            loss = "expected"
        peer = partial(in_cvxpy.worst_norm, loss=loss, matrix=matrix, order=order)
    else:
        make, peer = [
            (random_mean_loss, in_cvxpy.order_one),
            (random_nominal, in_cvxpy.nominal),
            (random_state_dependent, in_cvxpy.state_dependent),
        ][seed % 4 - 1]
        estimator, y = make(rng, y, weights)
        estimator = estimator.set_params(loss="hinge") if getattr(estimator, "loss", "") == "logistic" else estimator
    return estimator.fit(X, y, weights), partial(peer, X, y, weights, estimator, np.maximum(scales, 1))


def agreement():
    counts = Counter()
    for seed in range(10_000, 12_800):
        fit, peer = random_problem(seed)
        counts["warn of a gap over 1e-6"] += fit.gap_ > 1e-6
        try:
            value = peer()
        except SolverError:
            counts["make CVXPY fail"] += 1
            continue
        if abs(fit.objective_ - value) <= 1e-6 * max(1, fit.objective_):
            counts["agree to 1e-6"] += 1
            continue
        # The only excuse is that CVXPY went wrong, and values our coefficients as we do.
        own = peer(fixed=True)
        print(f"Seed {seed}, {KINDS[seed % len(KINDS)]}: CVXPY reaches {value:.7g}, and values ours at {own:.7g}")
        assert own < value and abs(own - fit.objective_) <= 1e-6 * max(1, own)
        counts["are lower than CVXPY's"] += 1
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    print_setting("clarabel", "cvxpy-base", "skglm", "scikit-learn")
    for name in sys.argv[1:] or ("speed", "nominal", "lasso", "choosing", "agreement"):
        {part.__name__: part for part in (speed, nominal, lasso, choosing, agreement)}[name]()
        print()
