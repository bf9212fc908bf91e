"""Mean-variance portfolios over a Wasserstein ball of order 2 around the realised returns, with no support.

With n the dual norm of the weights, a distribution may lower the mean by a·n and raise the volatility by b·n, for any
a² + b² ≤ radius², and can do no more (Blanchet, Chen and Zhou, 2022).
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from robustopt.ambiguity.metric import MetricChoice
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, as_constants, weighted
from robustopt.finance.market import LONG_ONLY, Market
from robustopt.finance.optimization import WeightProblem
from robustopt.finance.portfolio import Portfolio
from robustopt.finance.variance import mean_variance, read_aversion
from robustopt.modeling.distribution import Distribution
from robustopt.sets.labels import Numbers


class _Ball:
    """The builder's expressions are in ``unit``, a typical return."""

    def __init__(self, returns: Any, radius: float, norm: Any, bounds: Any) -> None:
        self.market = market = Market(returns, bounds)
        assert market.returns is not None
        self.radius, self._returns = Numbers.read(radius, "`radius`", signed=False).scalar(), market.returns
        self._equal = np.full(len(self._returns), 1 / len(self._returns))
        self._metric = MetricChoice(norm, None, "The").resolve(market.labels, self._returns, self._equal)
        self.unit = market.unit
        self.builder = Builder()
        columns = market.add_weights(self.builder)
        self.mean = weighted(columns, market.mean / self.unit)
        self.volatility = self.builder.columns(1, 0.0)
        self.builder.norms(market.root @ columns / self.unit, self.volatility, 2)
        self.reach: Matrix = self._metric.add_rates(self.builder, columns) * (self.radius / self.unit)

    def figures(self, weights: Floats) -> tuple[float, float]:
        """The volatility, and radius × n."""
        return self.market.volatility(weights), self.radius * float(self._metric.rates(weights[None, :])[0])

    def compute_worst_loss(self, weights: Floats, risk_aversion: float) -> tuple[float, float]:
        """Return the worst −mean + risk_aversion · variance, and the angle of its ``distribution``."""
        volatility, reach = self.figures(weights)
        low = 0.0
        high = math.pi / 2
        for _ in range(60):  # the loss is concave in sin², so its slope changes sign once
            angle = (low + high) / 2
            rises = 2 * risk_aversion * (volatility + reach * math.sin(angle)) > math.tan(angle)
            low, high = (angle, high) if rises else (low, angle)
        risk = risk_aversion * (volatility + reach * math.sin(angle)) ** 2
        return reach * math.cos(angle) - float(self.market.mean @ weights) + risk, angle

    def distribution(self, weights: Floats, angle: float, value: float) -> Distribution:
        """With (a, b) = radius × (cos, sin) of ``angle``. Returns that do not vary are each split in two."""
        realised, sources = self._returns @ weights, np.arange(len(self._returns))
        if (spread := realised.std()) > 1e-12 * self.unit:
            scores = (realised - realised.mean()) / spread
        else:
            sources, scores = sources.repeat(2), np.tile([-1.0, 1.0], len(sources))
        lengths = self.radius * (math.sin(angle) * scores - math.cos(angle))
        atoms = pd.DataFrame(
            self._returns[sources] + np.outer(lengths, self._metric.steepest(weights[None, :])),
            columns=self.market.assets,
        )
        periods = pd.Series(
            sources if self.market.periods is None else [self.market.periods[i] for i in sources], name="source"
        )
        message = f"This distribution attains the worst case {value:.10g}."
        return Distribution(atoms, pd.Series(1 / len(atoms), atoms.index, name="weight"), periods, value, True, message)


def wasserstein_mean_variance(
    returns: Any, radius: float, risk_aversion: float = 1, *, norm: Any = 2, bounds: Any = LONG_ONLY
) -> Portfolio:
    """min over w of the worst −E[return] + risk_aversion · Var[return], under one distribution. It is exact.

    Radius 0 is ``markowitz``. ``norm`` is as for ``Wasserstein``, and the transport budget is ``radius**2``.
    """
    ball, aversion = _Ball(returns, radius, norm, bounds), read_aversion(risk_aversion)
    if ball.radius:
        # The dual in the price λ: λ + u/4 + aversion·σ²/(1 − aversion·u), with u ≥ (radius·n)²/λ.
        builder, scaled = ball.builder, aversion * ball.unit
        price, stretch, risk = (builder.columns(1, 0.0) for _ in range(3))
        builder.squares_below(ball.reach, price, stretch)
        builder.squares_below(math.sqrt(scaled) * ball.volatility, risk, add(as_constants([1.0]), -scaled * stretch))
        weights, value, bound = WeightProblem(
            ball.market,
            builder.build(add(price, stretch / 4, risk, -ball.mean)),
            compute_objective=lambda weights: ball.compute_worst_loss(weights, aversion)[0],
            leverage=ball.market.compute_leverage(aversion),
        ).solve()
    else:
        nominal = mean_variance(ball.market, aversion)
        weights, value, bound = nominal.weights.to_numpy(), nominal.objective, nominal.bound
    angle = ball.compute_worst_loss(weights, aversion)[1]
    return Portfolio.of(ball.market, weights, value, bound, lambda: ball.distribution(weights, angle, value))


def wasserstein_least_variance(
    returns: Any, radius: float, target_return: float | None = None, *, norm: Any = 2, bounds: Any = LONG_ONLY
) -> Portfolio:
    """min over w of the worst variance, (volatility + radius·n)², with the worst mean, meanᵀw − radius·n, at least
    ``target_return`` if that is given. It is exact. ``norm`` is as for ``Wasserstein``."""
    ball = _Ball(returns, radius, norm, bounds)
    target = -math.inf
    message = ""
    if target_return is not None:
        target = Numbers.read(target_return, "`target_return`").scalar()
        ball.builder.rows(add(ball.reach, -ball.mean, as_constants([target / ball.unit])))
        message = f"No weights within the bounds return {target:g} over the whole ball; lower the target or the radius."

    def compute_shortfall(weights: Floats) -> float:
        worst_mean = float(ball.market.mean @ weights) - ball.figures(weights)[1]
        return (target - worst_mean) / (ball.unit * float(np.abs(weights).sum()))

    weights, volatility, bound = WeightProblem(
        ball.market,
        ball.builder.build(add(ball.volatility, ball.reach)),
        compute_objective=lambda weights: sum(ball.figures(weights)),
        min_objective=0.0,
        compute_violation=compute_shortfall,
        infeasibility_message=message,
    ).solve()
    variance = volatility**2
    return Portfolio.of(
        ball.market,
        weights,
        variance,
        max(0.0, bound) ** 2,
        lambda: ball.distribution(weights, math.pi / 2, variance),
        degree=2,
    )
