"""Portfolios, regression and classification over Wasserstein balls."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

import robustopt as ro
from robustopt import finance
from robustopt.estimators import LeastSquares, RadiusCV, SqrtLasso, WassersteinLogisticRegression, profile_radius
from robustopt.experiments import Report, experiment

MEANS, COVARIANCE = 0.03 * np.arange(1, 11), 0.02**2 + np.diag((0.025 * np.arange(1, 11)) ** 2)
TAIL = float(norm.pdf(norm.ppf(0.8)) / 0.2)  # a standard normal's CVaR
RADII = [0, *np.geomspace(1e-4, 1, 13)]


def true_cost(weights: Any) -> float:
    """The expected loss + 10 × its CVaR at 80%."""
    return float(-11 * MEANS @ weights + 10 * TAIL * math.sqrt(weights @ COVARIANCE @ weights))


def invest_from_samples(rng: np.random.Generator, samples: int) -> list[dict[str, Any]]:
    returns = rng.multivariate_normal(MEANS, COVARIANCE, samples, method="cholesky")
    problem = finance.portfolio_problem(range(10), ro.Wasserstein(returns, 0, norm=1))
    criterion = ro.MeanCVaR(0.8, cvar=10)
    chosen = problem.choose_radius("static", RADII, method="holdout", criterion=criterion).radius
    lines = []
    for radius, result in zip(RADII, problem.solve_path(RADII, "static", criterion=criterion), strict=True):
        cost = true_cost(weights := result.value(problem.model.weight).to_numpy())
        figures = {"cost": cost, "covered": cost <= result.objective, "spread": np.ptp(weights)}
        lines.append({"radius": radius, "chosen": chosen, **figures})
    return lines


@experiment(
    "A mean-CVaR portfolio from samples",
    "Mohajerin Esfahani and Kuhn (2018), Data-driven distributionally robust optimization using the Wasserstein "
    "metric, whose results are figures.",
    quick={"samples": (30, 300), "runs": 20},
)
def mean_cvar(report: Report, samples: tuple[int, ...] = (30, 300, 3000), runs: int = 200) -> None:
    best = finance.ellipsoidal_robust(
        mean=MEANS, covariance=COVARIANCE, shape=COVARIANCE, radius=10 * TAIL / 11, risk_aversion=0
    )
    report.compare("the true optimum", 11 * best.objective, "-1.35194", "computed")
    table = report.sweep(invest_from_samples, {"samples": samples}, runs)
    report.compare("cost at the radius 1", table["cost"][table["radius"] == 1].mean(), "-1.07346", "computed")
    means = table.groupby(["radius", "samples"])[["cost", "covered", "spread"]].mean().unstack()
    spread, costs = means["spread"].iloc[-1].max(), means["cost"]
    report.finding("Weights become equal as the radius grows.", spread < 1e-6, f"At 1 they differ by {spread:.0e}.")
    dips = ((costs.min() < costs.iloc[0]) & (costs.min() < costs.iloc[-1])).all()
    evidence = "; ".join(f"N = {n}: least at {radius:.2g}" for n, radius in costs.idxmin().items())
    report.finding("The out-of-sample cost dips, and then rises.", dips, evidence)
    chosen = table.groupby("samples")["chosen"].mean()
    if len(chosen) > 1:
        power = np.polyfit(np.log(chosen.index), np.log(chosen), 1)[0]
        statement = "Calibrated radii shrink like N^(−1/2), here taken as a power from −3/4 to −1/4."
        report.finding(statement, abs(power + 0.5) <= 0.25, f"By hold-out the power is {power:.2f}.")
    summary = {"cost at radius 0": costs.iloc[0], "least cost": costs.min(), "mean hold-out radius": chosen}
    report.tables["Out of sample"] = pd.DataFrame(summary)
    cost_axes, cover_axes = report.axes("radius", "Radius", "Mean out-of-sample cost", panels=2, xscale="log")
    for n in samples:
        cost_axes.plot(costs[n].iloc[1:], marker=".", label=f"N = {n}")
        cover_axes.plot(means["covered"][n].iloc[1:], marker=".")
    cost_axes.axhline(11 * best.objective, color="0.5", linestyle=":", label="true optimum")
    cost_axes.legend()
    cover_axes.set_ylabel("Share of runs within their objective")


def fit_sparse_signal(rng: np.random.Generator, features: int, rows: int) -> dict[str, float]:
    truth, columns = np.pad([3, 2, 0, 1.5], (0, features - 4)), np.arange(features)
    covariance = 0.5 ** np.abs(columns - columns[:, None])
    X = rng.multivariate_normal(0 * truth, covariance, rows, method="cholesky")
    y = X @ truth + 10 * rng.normal(size=rows)
    fits: dict[str, Any] = {
        "profile": SqrtLasso(profile_radius(SqrtLasso(), X)).fit(X, y),
        "cross-validation": RadiusCV(SqrtLasso(), np.geomspace(0.005, 0.5, 12)).fit(X, y),
        "least squares": LeastSquares().fit(X, y),
    }
    return {n: (f.coef_ - truth) @ covariance @ (f.coef_ - truth) + f.intercept_**2 + 100 for n, f in fits.items()}


@experiment(
    "The square-root lasso's radius, from the profile function and by cross-validation",
    "Blanchet, Kang and Murthy (2019), Robust Wasserstein profile inference and applications to machine learning. The "
    "set-up was not confirmed against the paper.",
    quick={"features": (300,), "rows": (350, 3500), "runs": 3},
)
def sqrt_lasso(
    report: Report,
    features: tuple[int, ...] = (300, 600),
    rows: tuple[int, ...] = (350, 700, 3500, 10_000),
    runs: int = 10,
) -> None:
    table = report.sweep(fit_sparse_signal, {"features": features, "rows": rows}, runs).drop(columns="replication")
    groups = table.groupby(["features", "rows"])
    report.tables["Mean squared error on new rows"], report.tables["Its standard error"] = groups.mean(), groups.sem()
    excess = (groups["profile"].mean() / groups["cross-validation"].mean() - 1).agg(["min", "max"])
    statement = "The profile radius can stand in for cross-validation, here taken as within 20% of its error."
    report.finding(statement, excess["max"] < 0.2, f"It is {excess['min']:+.1%} to {excess['max']:+.1%} from it.")
    report.note("The noise alone has the squared error 100. With fewer rows than features, least squares fits exactly.")


def classify_from_samples(rng: np.random.Generator, samples: int, radii: Any) -> list[dict[str, Any]]:
    while True:  # until both classes occur
        X = rng.normal(size=(samples + 10_000, 10))
        y = np.where(rng.random(len(X)) < expit(10 * X[:, 0]), 1, -1)
        if np.ptp(y[:samples]):
            break
    estimator, lines = WassersteinLogisticRegression(norm=np.inf, label_cost=1, fit_intercept=False), []
    for fit in estimator.path(X[:samples], y[:samples], radii):
        margins = y[samples:] * fit.decision_function(X[samples:])
        loss, accuracy = np.logaddexp(0, -margins).mean(), np.mean(np.sign(margins)) / 2 + 0.5
        covered = loss <= fit.objective_ + 1e-8  # both are log 2 once no coefficient is left
        lines.append({"radius": fit.radius, "loss": loss, "accuracy": accuracy, "covered": covered})
    return lines


@experiment(
    "Logistic regression over a Wasserstein ball",
    "Shafieezadeh-Abadeh, Mohajerin Esfahani and Kuhn (2015), Distributionally robust logistic regression.",
    quick={"runs": 10},
)
def robust_logistic(report: Report, samples: tuple[int, ...] = (10, 100, 1000), runs: int = 100) -> None:
    radii = tuple(np.geomspace(1e-4, 1, 13).tolist())
    table = report.sweep(classify_from_samples, {"samples": samples, "radii": [radii]}, runs)
    means = table.groupby(["radius", "samples"])[["loss", "accuracy", "covered"]].mean().unstack()
    is_safe = (means["covered"][::-1] >= 0.95).cummin()[::-1]
    needed = is_safe.idxmax().where(is_safe.any())
    statement = "A large enough radius makes the objective a bound on the true loss, and more samples need less of it."
    evidence = "; ".join(f"N = {n}: 95% of runs from {radius:.2g}" for n, radius in needed.items())
    report.finding(statement, needed.notna().all() and needed.is_monotonic_decreasing, evidence, stated=False)
    summary = {"loss at the least radius": means["loss"].iloc[0], "least loss": means["loss"].min()}
    report.tables["Out of sample"] = pd.DataFrame(summary | {"best accuracy": means["accuracy"].max()})
    cover_axes, accuracy_axes = report.axes("radius", "Radius", "Share of runs within their objective", 2, xscale="log")
    for n in samples:
        cover_axes.plot(means["covered"][n], marker=".", label=f"N = {n}")
        accuracy_axes.plot(means["accuracy"][n], marker=".")
    cover_axes.legend()
    accuracy_axes.set_ylabel("Mean out-of-sample accuracy")
