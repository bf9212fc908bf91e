"""Portfolios whose loss is the negative return, as a ``Problem``."""

from typing import Any

import pandas as pd
import pyomo.core as pyo

from robustopt import AmbiguitySet, Box, MeanCVaR, NoSolutionError, Problem, Status, UncertaintySet, Wasserstein
from robustopt.finance.market import LONG_ONLY, Market
from robustopt.finance.optimization import UNBOUNDED
from robustopt.finance.portfolio import Portfolio
from robustopt.finance.variance import read_aversion

LIMITED_LIABILITY = Box(-1, float("inf"))


def portfolio_problem(assets: Any, returns: UncertaintySet | AmbiguitySet, *, bounds: Any = LONG_ONLY) -> Problem:
    """min over ``weight`` of the loss −returnsᵀweight, with Σ weight = 1: to extend, or to choose a radius for.

    ``assets`` are the labels that index the Param ``returns`` and the variable ``weight``. Solve it as "static".
    """
    return _problem(Market(None, bounds, pd.Series(0.0, index=list(assets))), returns)


def _problem(market: Market, returns: UncertaintySet | AmbiguitySet) -> Problem:
    assets, model = list(market.assets), pyo.ConcreteModel(name="portfolio")
    model.returns = pyo.Param(assets, mutable=True)
    model.weight = pyo.Var(assets, bounds=dict(zip(assets, zip(market.lower, market.upper, strict=True), strict=True)))
    model.invested = pyo.Constraint(expr=sum(model.weight.values()) == 1)
    model.loss = pyo.Objective(expr=-sum(model.returns[asset] * model.weight[asset] for asset in assets))
    problem = Problem(model)
    problem.uncertain(model.returns, returns)
    return problem


def wasserstein_cvar(
    returns: Any,
    radius: float,
    risk_aversion: float = 1,
    level: float = 0.95,
    *,
    norm: Any = 1,
    order: float = 1,
    support: UncertaintySet | None = LIMITED_LIABILITY,
    sample_weights: Any = None,
    bounds: Any = LONG_ONLY,
) -> Portfolio:
    """min over w of the worst E[loss] + risk_aversion · CVaR[loss] over ``Wasserstein(returns, radius, ...)``, where
    the loss is −returnᵀw (Mohajerin Esfahani and Kuhn, 2018). It is exact, and radius 0 is the sample average.

    By default no return falls below −1, so returns must be fractions; ``support=None`` lifts that.
    """
    market, criterion = Market(returns, bounds), MeanCVaR(level, 1.0, read_aversion(risk_aversion))
    problem = _problem(market, Wasserstein(returns, radius, norm, order, support, sample_weights))
    found, model = problem.solve("static", criterion=criterion), problem.model
    if not found.has_solution:
        raise NoSolutionError(UNBOUNDED if found.status is Status.UNBOUNDED else found.message)
    if found.interrupted:
        raise KeyboardInterrupt
    weights = found.value(model.weight).to_numpy().clip(market.lower, market.upper)
    return Portfolio.of(market, weights, found.objective, found.bound, lambda: found.worst_case(model.returns))
