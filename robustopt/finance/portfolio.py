"""An allocation, with what was proved about it."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from robustopt.ambiguity.criteria import CVaR
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError, RobustOptWarning
from robustopt.finance.market import Market
from robustopt.sets.labels import Labels, Numbers
from robustopt.solvers.control import FEASIBILITY


@dataclass(frozen=True, repr=False)
class Portfolio:
    """``weights`` sum to 1. No others within the bounds have an ``objective``, which is a loss, below ``bound``.

    ``expected_return`` and ``volatility`` are under the data as given.
    """

    weights: pd.Series
    objective: float
    bound: float
    expected_return: float
    volatility: float
    _worst_case: Callable[[], Any] | None = field(default=None)
    _gap_scale: float | None = field(default=None)

    @classmethod
    def of(
        cls,
        market: Market,
        weights: Floats,
        objective: float,
        bound: float,
        worst_case: Callable[[], Any] | None = None,
        *,
        degree: int = 1,
    ) -> "Portfolio":
        """Warn if the gap is open. ``degree`` is the power of the returns' unit in ``objective``."""
        portfolio = cls(
            pd.Series(weights + 0.0, index=market.assets, name="weight"),
            float(objective),
            float(min(bound, 2 * objective - bound)),  # a bound above the objective is inaccurate by the excess
            float(market.mean @ weights),
            market.volatility(weights),
            worst_case,
            market.compute_gap_scale(weights, float(objective), degree),
        )
        if portfolio.gap > FEASIBILITY:
            message = f"The portfolio is proved optimal only within {portfolio.gap:.1e}; report `bound` with it."
            warnings.warn(message, RobustOptWarning, stacklevel=3)
        return portfolio

    @property
    def gap(self) -> float:
        """(objective − bound) / |objective|. An objective of 0 gives way to the size of one asset's loss."""
        return (self.objective - self.bound) / (self._gap_scale or abs(self.objective) or 1.0)

    def worst_case(self) -> Any:
        """What is behind ``objective``: the mean returns as a Series, or a ``Distribution`` of returns."""
        if self._worst_case is None:
            raise ModelError("A nominal portfolio has no worst case; ask a robust one for it.")
        return self._worst_case()

    def realised(self, returns: Any) -> pd.Series:
        """The portfolio's return in each period. A DataFrame is matched by label."""
        given, labels = Numbers.read(returns, "`returns`"), Labels.of(self.weights.index)
        return pd.Series(given.table(labels) @ self.weights.to_numpy(), index=given.row_keys, name="return")

    def __repr__(self) -> str:
        return f"Portfolio({len(self.weights)} assets, objective={self.objective:.10g}, gap={self.gap:.3%})"


def compare(portfolios: Mapping[str, Portfolio], returns: Any, level: float = 0.95) -> pd.DataFrame:
    """Each portfolio's ``objective``, and on ``returns`` its ``mean`` return, ``volatility``, and the ``cvar`` of its
    loss at ``level``. Give returns that the portfolios did not see."""
    if not isinstance(portfolios, Mapping):
        raise ModelError("`portfolios` must be a dict from a name to each portfolio.")
    tail, lines = CVaR(level), {}
    for name, portfolio in portfolios.items():
        realised = portfolio.realised(returns).to_numpy()
        lines[name] = portfolio.objective, realised.mean(), realised.std(), tail.of(-realised)
    return pd.DataFrame.from_dict(lines, orient="index", columns=["objective", "mean", "volatility", "cvar"])
