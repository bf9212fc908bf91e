"""Mean-variance portfolios: nominal, and with the mean in an uncertainty set.

Each function takes ``returns`` (periods × assets), or ``mean`` and ``covariance``, which also override the estimates.
``bounds`` is (lower, upper) for the weights, each a number or one for each asset; None allows any short sale.
"""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, weighted
from robustopt.errors import ModelError, NoSolutionError
from robustopt.finance.market import LONG_ONLY, Market, read_asset_values
from robustopt.finance.optimization import WeightProblem
from robustopt.finance.portfolio import Portfolio
from robustopt.sets.factor import Terms
from robustopt.sets.intersection import intersect
from robustopt.sets.labels import Numbers
from robustopt.sets.standard import Budget, Ellipsoid, UncertaintySet

_STANDARD_ERRORS = 1.96
_MOST_POINTS = 10_000


def markowitz(
    returns: Any = None, risk_aversion: float = 1, *, mean: Any = None, covariance: Any = None, bounds: Any = LONG_ONLY
) -> Portfolio:
    """min −meanᵀw + risk_aversion · wᵀ covariance w, with Σw = 1."""
    return mean_variance(Market(returns, bounds, mean, covariance), risk_aversion)


def budget_robust(
    returns: Any = None,
    budget: float = 1,
    risk_aversion: float = 1,
    *,
    deviation: Any = None,
    mean: Any = None,
    covariance: Any = None,
    bounds: Any = LONG_ONLY,
) -> Portfolio:
    """``markowitz`` at the worst mean in ``Budget(mean, deviation, budget)`` (Bertsimas and Sim, 2004).

    ``deviation`` defaults to 1.96 standard errors of each asset's mean. With no risk aversion, no covariance is needed.
    """
    market = Market(returns, bounds, mean, covariance)
    if deviation is None:
        deviation = _STANDARD_ERRORS * np.sqrt(_mean_covariance(market, "deviation").diagonal())
    deviations = read_asset_values(deviation, "`deviation`", signed=False).vector(market.labels)
    return mean_variance(market, risk_aversion, Budget(0.0, deviations / market.unit, budget))


def ellipsoidal_robust(
    returns: Any = None,
    radius: float = 1,
    risk_aversion: float = 1,
    *,
    shape: Any = None,
    mean: Any = None,
    covariance: Any = None,
    bounds: Any = LONG_ONLY,
) -> Portfolio:
    """``markowitz`` at the worst mean in ``Ellipsoid(mean, shape, radius)``, which adds radius · √(wᵀ shape w).

    ``shape`` defaults to the covariance of the estimated mean, so that ``radius`` counts standard errors.
    """
    market = Market(returns, bounds, mean, covariance)
    shape = _mean_covariance(market, "shape") if shape is None else shape
    matrix = Numbers.read(shape, "`shape`")
    values = matrix.vector(market.labels) if matrix.values.ndim < 2 else matrix.symmetric(market.labels)
    return mean_variance(market, risk_aversion, Ellipsoid(0.0, values / market.unit**2, radius))


def _mean_covariance(market: Market, field: str) -> Any:
    if market.returns is None:
        raise ModelError(f"Without `returns` there is no estimate of the mean's error; give `{field}`.")
    root = market.root.toarray()
    return root.T @ root / len(market.returns)


def read_aversion(risk_aversion: float) -> float:
    return Numbers.read(risk_aversion, "`risk_aversion`", signed=False).scalar()


def mean_variance(market: Market, risk_aversion: float, mean_errors: UncertaintySet | None = None) -> Portfolio:
    """Minimize the loss at the worst mean. ``mean_errors`` holds its errors, in the unit of ``market``."""
    aversion, builder, size = read_aversion(risk_aversion), Builder(), len(market.assets)
    columns = market.add_weights(builder)
    cost = weighted(columns, -market.mean / market.unit)
    if mean_errors is not None:
        [(factor, every)] = intersect(mean_errors.parts(market.labels), size)
        moving = np.flatnonzero(factor.widths)
        cost = add(cost, factor.add_support(builder, Terms(1, 0 * moving, moving, -columns[moving], str, str)))
    squares = math.sqrt(aversion / market.unit) * market.root @ columns if aversion else None

    def compute_worst_mean(weights: Floats) -> Floats:
        if mean_errors is None:
            return market.mean
        return market.mean + market.unit * factor.maximize(Matrix(-weights[None, every])).toarray()[0]

    def compute_objective(weights: Floats) -> float:
        risk = aversion * market.volatility(weights) ** 2 if aversion else 0.0
        return risk - float(compute_worst_mean(weights) @ weights)

    program = builder.build(cost, squares)
    solution = WeightProblem(market, program, compute_objective, leverage=market.compute_leverage(aversion)).solve()
    if mean_errors is None:
        return Portfolio.of(market, *solution)
    return Portfolio.of(
        market, *solution, lambda: pd.Series(compute_worst_mean(solution.weights), market.assets, name="mean")
    )


def least_variance(
    returns: Any = None,
    target_return: float | None = None,
    *,
    mean: Any = None,
    covariance: Any = None,
    bounds: Any = LONG_ONLY,
) -> Portfolio:
    """min wᵀ covariance w, with Σw = 1 and, if it is given, meanᵀw equal to ``target_return``.

    From realised returns R over T periods, that is the least ‖Rw − target_return‖² / T.
    """
    return _least_variance(Market(returns, bounds, mean, covariance), target_return)


def _least_variance(market: Market, target_return: float | None) -> Portfolio:
    builder = Builder()
    columns = market.add_weights(builder)
    excess_returns: Floats = np.zeros(len(market.assets))
    message = ""
    if target_return is not None:
        target = Numbers.read(target_return, "`target_return`").scalar()
        size = np.abs(market.mean).max() or market.unit
        lowest, highest = market.return_range
        message = f"No weights within the bounds return {target:g}; give a target from {lowest:g} to {highest:g}."
        if not lowest - 1e-9 * size <= target <= highest + 1e-9 * size:
            raise NoSolutionError(message)
        # The weights sum to 1, so only the differences from the target matter.
        excess_returns = market.mean - min(max(target, lowest), highest)
        excess_returns /= max(np.abs(excess_returns).max(), 1e-6 * size)
        builder.rows(weighted(columns, excess_returns), equality=True)
    problem = WeightProblem(
        market,
        builder.build(None, market.root @ columns / market.unit),
        compute_objective=lambda weights: market.volatility(weights) ** 2,
        degree=2,
        min_objective=0.0,
        compute_violation=lambda weights: abs(excess_returns @ weights) / np.abs(weights).sum(),
        infeasibility_message=message,
    )
    return Portfolio.of(market, *problem.solve(), degree=2)


@dataclass(frozen=True, repr=False)
class Frontier:
    """``table`` (``expected_return`` and ``volatility``) and ``weights`` have a line for each of ``portfolios``."""

    portfolios: list[Portfolio]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            [(p.expected_return, p.volatility) for p in self.portfolios], columns=["expected_return", "volatility"]
        )

    @property
    def weights(self) -> pd.DataFrame:
        return pd.DataFrame([portfolio.weights for portfolio in self.portfolios]).reset_index(drop=True)

    def plot(self, marked: dict[str, Portfolio] | None = None) -> Any:
        """The frontier as a matplotlib ``Figure``, with any ``marked`` portfolios by name."""
        from matplotlib.figure import Figure  # slow to load

        figure = Figure(figsize=(6.4, 4), layout="constrained")
        axis = figure.subplots()
        handles = axis.plot(self.table["volatility"], self.table["expected_return"], color="#0072B2", marker="o", ms=3)
        for portfolio in (marked or {}).values():
            handles += axis.plot(portfolio.volatility, portfolio.expected_return, "D", color=f"C{len(handles)}")
        axis.set(xlabel="volatility", ylabel="expected return")
        for text in axis.legend(handles, ["efficient frontier", *map(str, marked or {})], frameon=False).get_texts():
            text.set_parse_math(False)
        return figure


def efficient_frontier(
    returns: Any = None, points: int = 20, *, mean: Any = None, covariance: Any = None, bounds: Any = LONG_ONLY
) -> Frontier:
    """``least_variance`` at evenly spaced returns, from that of the least variance of all to the highest there is.

    Where short sales leave no highest return, it ends as far above its start as the assets' means are apart.
    """
    if isinstance(points, bool) or not isinstance(points, Integral) or not 2 <= points <= _MOST_POINTS:
        raise ModelError(f"`points` is {points!r}; give a whole number from 2 to {_MOST_POINTS:,}.")
    market = Market(returns, bounds, mean, covariance)
    safest, highest = _least_variance(market, None), market.return_range[1]
    tied_return = market.compute_max_return(safest.weights.to_numpy())
    if safest.expected_return + 1e-7 * market.unit < tied_return < math.inf:  # a singular covariance allows ties
        safest = _least_variance(market, tied_return)
    highest = highest if math.isfinite(highest) else safest.expected_return + np.ptp(market.mean)
    return Frontier(
        [safest, *(_least_variance(market, r) for r in np.linspace(safest.expected_return, highest, points)[1:])]
    )
