"""How a random cost becomes one number."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robustopt.ambiguity.metric import read_weights
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.sets.labels import Numbers


@dataclass(frozen=True)
class MeanCVaR:
    """mean × E[cost] + cvar × CVaR[cost], where CVaR is the mean of the worst 1 − ``level`` of outcomes.

    For a maximisation those are the lowest outcomes. The worst case is that of the sum, under one distribution.
    """

    level: float = 0.95
    mean: float = 1.0
    cvar: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.level, Real) or not 0 <= self.level < 1:
            raise ModelError(f"The CVaR level is {self.level!r}; give a share from 0 to below 1, such as 0.95.")
        for name, weight in (("mean", self.mean), ("cvar", self.cvar)):
            if not isinstance(weight, Real) or not 0 <= weight < math.inf:
                raise ModelError(f"The weight `{name}` is {weight!r}; give a finite number that is zero or more.")
        if not self.total:
            raise ModelError("The weights `mean` and `cvar` are both zero; make one positive.")

    @property
    def total(self) -> float:
        """The criterion of a cost that is always 1."""
        return self.mean + self.cvar

    @property
    def name(self) -> str:
        tail = f"CVaR at {100 * self.level:g}%"
        parts = [(self.mean, "expectation"), (self.cvar, tail)]
        return " + ".join(text if weight == 1 else f"{weight:g} × {text}" for weight, text in parts if weight)

    @property
    def branches(self) -> list[tuple[float, float]]:
        """Pairs (a, b), the steepest last, with criterion / ``total`` = min over τ of E[max of a·cost + b·τ]."""
        share, tail = self.cvar / self.total, 1 - self.level
        if not (share and self.level):
            return [(1.0, 0.0)]
        return [(1 - share, share), (1 - share + share / tail, share * (1 - 1 / tail))]

    def bent(self, costs: Floats, threshold: float) -> Floats:
        """The maximum over ``branches``, at τ = ``threshold``."""
        return np.max([a * costs + b * threshold for a, b in self.branches], axis=0)

    def average(self, costs: Floats, weights: Floats) -> Any:
        """The criterion / ``total`` of a distribution; or of each, if ``weights`` has several rows."""
        order = np.argsort(-costs)
        tail, weights, costs = 1 - self.level, weights[..., order], costs[order]
        in_tail = np.clip(tail - (np.cumsum(weights, axis=-1) - weights), 0.0, weights)
        return (self.mean * weights + self.cvar / tail * in_tail) @ costs / self.total

    def of(self, costs: ArrayLike, weights: ArrayLike | None = None) -> float:
        """The criterion of sampled costs, with equal weights by default. For gains g, take ``-criterion.of(-g)``."""
        read = Numbers.read(costs, "`costs`")
        if read.values.ndim != 1 or not read.values.size:
            raise ModelError(f"`costs` has the shape {read.values.shape}; give one number for each sample.")
        return float(self.total * self.average(read.values, read_weights(weights, read, len(read.values), "`weights`")))


class Expectation(MeanCVaR):
    """E[cost]."""

    def __init__(self) -> None:
        super().__init__(0.0, 1.0, 0.0)

    def __repr__(self) -> str:
        return "Expectation()"


class CVaR(MeanCVaR):
    """The mean of the worst 1 − ``level`` of outcomes (Rockafellar and Uryasev, 2000)."""

    def __init__(self, level: float = 0.95) -> None:
        super().__init__(level, 0.0, 1.0)

    def __repr__(self) -> str:
        return f"CVaR({self.level!r})"


def as_criterion(given: MeanCVaR | None) -> MeanCVaR:
    if not isinstance(given, MeanCVaR | None):
        raise ModelError(f"The criterion {given!r} is unknown; use Expectation(), CVaR(level) or MeanCVaR(level).")
    return given or Expectation()
