"""Sets of distributions, portfolios and transport."""

from functools import partial

import cvxpy as cp
import numpy as np
import ot
import pyomo.environ as pyo
import wasserstein
from skfolio.moments import EmpiricalCovariance
from skfolio.optimization import DistributionallyRobustCVaR, MeanRisk, ObjectiveFunction
from skfolio.prior import EmpiricalPrior
from sklearn.model_selection import KFold

import robustopt as ro
from features.registry import feature
from robustopt import finance, models


def ball(returns, radius):
    return ro.Wasserstein(returns, radius, 1, support=ro.Box(-1, np.inf))


def market(rng, size):
    return wasserstein.market(*size, seed=int(rng.integers(10**6)))


@feature("Wasserstein mean-CVaR", "Pyomo", "RSOME", (20, 4), (200, 12), (2000, 12))
def cvar_model(rng, size):
    returns = market(rng, size)
    return (
        (
            partial(finance.portfolio_problem, range(size[1]), ball(returns, 0.02)),
            lambda p: p.solve("static", criterion=ro.MeanCVaR(0.95)).objective,
        ),
        (partial(wasserstein.rsome_cvar, returns, 0.02), wasserstein.rsome_value),
    )


@feature("Wasserstein mean-CVaR", "function", "skfolio", (20, 4), (200, 12), (2000, 12))
def cvar_function(rng, size):
    returns, peer = market(rng, size), DistributionallyRobustCVaR(wasserstein_ball_radius=0.02)
    return lambda: finance.wasserstein_cvar(returns, 0.02).objective, lambda: peer.fit(returns).problem_values_[
        "objective"
    ]


@feature("A path of 10 radii", "Pyomo", "skfolio", (20, 4), (200, 12), (2000, 12))
def radius_path(rng, size):
    returns, radii = market(rng, size), np.geomspace(1e-3, 1, 10)
    problem, peers = (
        finance.portfolio_problem(range(size[1]), ball(returns, 0)),
        [DistributionallyRobustCVaR(wasserstein_ball_radius=r) for r in radii],
    )
    return (
        lambda: sum(own.objective for own in problem.solve_path(radii, "static", criterion=ro.MeanCVaR(0.95))),
        lambda: sum(peer.fit(returns).problem_values_["objective"] for peer in peers),
    )


@feature("`choose_radius`, 6 radii × 5 folds", "Pyomo", "skfolio", (20, 4), (100, 10), (1000, 10), tolerance=1e-4)
def choosing(rng, size):
    returns, radii, criterion = market(rng, size), np.geomspace(1e-3, 0.3, 6), ro.MeanCVaR(0.95)
    problem = finance.portfolio_problem(range(size[1]), ball(returns, 0))

    def held_out(radius, known, unseen):
        weights = DistributionallyRobustCVaR(wasserstein_ball_radius=radius).fit(returns[known]).weights_
        return criterion.of(-returns[unseen] @ weights)

    return (
        lambda: (
            problem.choose_radius("static", radii, splits=KFold(), criterion=criterion).table["out_of_sample"].min()
        ),
        lambda: min(np.mean([held_out(radius, *fold) for fold in KFold().split(returns)]) for radius in radii),
    )


@feature("Wasserstein newsvendor", "function", "CVXPY", (30, 4), (250, 10), (1200, 20))
def newsvendor(rng, size):
    samples, (over, under) = rng.uniform(10, 90, size), rng.uniform(1, 5, (2, size[1]))
    demands = ro.Wasserstein(samples, 5 * size[1], 1, support=ro.Box(0, 100))
    return (
        lambda: models.newsvendor(over, under, demands).solve("exact").objective,
        partial(wasserstein.cvxpy_newsvendor, samples, 5 * size[1], over, under),
    )


@feature("Kullback-Leibler portfolio", "Pyomo", "CVXPY", (50, 4), (800, 15), (8000, 15))
def divergence(rng, size):
    problem = finance.portfolio_problem(range(size[1]), ro.KullbackLeibler(returns := market(rng, size), 0.5))
    return lambda: problem.solve("static").objective, partial(wasserstein.cvxpy_divergence, returns, 0.5)


def chi_square_loss(losses, radius):
    level = cp.Variable()
    return level + np.sqrt((1 + radius) / losses.size) * cp.norm(cp.pos(losses - level))


def total_variation_loss(losses, radius):
    level = cp.Variable()
    return radius * cp.max(losses) + (1 - radius) * level + cp.mean(cp.pos(losses - level))


def least_loss(loss, size):
    weights = cp.Variable(size, nonneg=True)
    return cp.Problem(cp.Minimize(loss(weights)), [cp.sum(weights) == 1]).solve("CLARABEL")


def reweighing(kind, loss, radius, rng, size):
    problem = finance.portfolio_problem(range(size[1]), kind(returns := market(rng, size), radius))
    return lambda: problem.solve("static").objective, partial(least_loss, lambda w: loss(-returns @ w, radius), size[1])


for name, *parts in (
    ("Chi-square portfolio", ro.ChiSquare, chi_square_loss, 1.0),
    ("Total-variation portfolio", ro.TotalVariation, total_variation_loss, 0.2),
):
    feature(name, "Pyomo", "CVXPY", (50, 4), (800, 15), (8000, 15))(partial(reweighing, *parts))


def by_moments(declare, criterion, rng, size):
    """Both give the mean loss plus √19 standard deviations."""
    returns = market(rng, (3 * size, size))
    mean, covariance = returns.mean(axis=0), np.cov(returns.T)

    def loss(weights):
        return np.sqrt(19) * cp.norm(np.linalg.cholesky(covariance).T @ weights) - mean @ weights

    return (
        (
            lambda: finance.portfolio_problem(range(size), declare(mean, covariance)),
            lambda problem: problem.solve("static", criterion=criterion).objective,
        ),
        partial(least_loss, loss, size),
    )


for name, *parts in (
    ("Mean-covariance CVaR, assets", ro.MeanCovariance, ro.CVaR(0.95)),
    ("Ellipsoidal portfolio, assets", partial(ro.Ellipsoid, radius=np.sqrt(19)), None),
):
    feature(name, "Pyomo", "CVXPY", 5, 60, 200)(partial(by_moments, *parts))


@feature("Transport, points", "function", "POT, which it calls", 50, 500, 1600)
def transport(rng, size):
    source, target = rng.normal(size=(2, size, 5))
    return lambda: ro.transport(source, target).cost, lambda: ot.emd2(
        [], [], ot.dist(source, target, "euclidean"), numItermax=10**9
    )


@feature("A rule for each sample", "Pyomo", "RSOME", (6, 3), (20, 5), (50, 7))
def per_sample(rng, size):
    ours, peer = wasserstein.sample_rules(rng, size)
    return lambda: ours("per-sample").objective, (peer, wasserstein.rsome_value)


@feature("Markowitz", "function", "skfolio", (50, 5), (500, 40), (1500, 140))
def markowitz(rng, size):
    returns, prior = market(rng, size) / 10, EmpiricalPrior(covariance_estimator=EmpiricalCovariance(ddof=0))
    peer = MeanRisk(ObjectiveFunction.MAXIMIZE_UTILITY, risk_aversion=50, prior_estimator=prior)
    return lambda: finance.markowitz(returns, 50).objective, lambda: -peer.fit(returns).problem_values_["objective"]


@feature("Wasserstein chance constraint", "Pyomo", "CVXPY", (30, 4), (400, 12), (4000, 12))
def chance(rng, size):
    returns, x, level = market(rng, size), cp.Variable(size[1], nonneg=True), cp.Variable()

    def build():
        m = pyo.ConcreteModel()
        m.z, m.x = pyo.Param(range(size[1]), mutable=True), pyo.Var(range(size[1]), within=pyo.NonNegativeReals)
        m.enough = pyo.Constraint(expr=sum((2 + m.z[j]) * m.x[j] for j in m.x) >= 1)
        m.cost = pyo.Objective(expr=sum(m.x.values()))
        (problem := ro.Problem(m)).uncertain(m.z, ro.Wasserstein(returns, 0.01))
        problem.chance(m.enough, risk=0.1, form="cvar")
        return problem

    def peer():
        tail = cp.mean(cp.pos(1 - (2 + returns) @ x - level)) + 0.01 * cp.norm(x)
        return cp.Problem(cp.Minimize(cp.sum(x)), [level + tail / 0.1 <= 0]).solve("CLARABEL")

    return (build, lambda problem: problem.solve("static").objective), peer
