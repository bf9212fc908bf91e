"""The assets, what is known of their returns, and the weights allowed."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robustopt.conic.builder import Builder
from robustopt.conic.quadratic import square_root
from robustopt.conic.sparse import Floats, Matrix, add, as_constants, total, weighted
from robustopt.errors import ModelError
from robustopt.sets.labels import Labels, Numbers
from robustopt.solvers.control import Control
from robustopt.solvers.highs import HighsModel

LONG_ONLY = (0.0, 1.0)
MOST_ASSETS = 10_000
_ROUNDOFF = 1e-13


def read_asset_values(given: Any, field: str, *, infinite: bool = False, signed: bool = True) -> Numbers:
    """Read one value for each asset. A table with a single row or a single column stands for that row or column."""
    numbers = Numbers.read(given, field, infinite=infinite, signed=signed)
    if numbers.values.ndim != 2 or 1 not in numbers.values.shape:
        return numbers
    return Numbers(field, numbers.values.ravel(), numbers.keys if len(numbers.values) == 1 else numbers.row_keys)


class Market:
    """``mean`` and ``covariance`` default to those of the returns as a distribution, which divides by their number."""

    def __init__(self, returns: Any, bounds: Any, mean: Any = None, covariance: Any = None) -> None:
        if returns is None and mean is None:
            raise ModelError("Give `returns`, with a row for each period and a column for each asset; or give `mean`.")
        first = read_asset_values(mean, "`mean`") if returns is None else Numbers.read(returns, "`returns`")
        if first.values.ndim != 1 + (returns is not None) or not first.values.size:
            wanted = (
                "a value for each asset" if returns is None else "a row for each period and a column for each asset"
            )
            raise ModelError(f"{first.field} has the shape {first.values.shape}; give {wanted}.")
        self.assets = pd.Index(first.keys or range(first.values.shape[-1]))
        if len(self.assets) > MOST_ASSETS:
            raise ModelError(
                f"{len(self.assets):,} assets is past the limit of {MOST_ASSETS:,}; is the table transposed?"
            )
        for asset in self.assets[self.assets.duplicated()][:1]:
            raise ModelError(f"{first.field} has the asset {asset!r} twice; rename or drop one.")
        self.labels = Labels.of(self.assets)
        self.returns, self.periods = None if returns is None else first.values, first.row_keys
        self.mean: Floats = (
            first.values.mean(axis=0) if mean is None else read_asset_values(mean, "`mean`").vector(self.labels)
        )
        self._covariance = None if covariance is None else Numbers.read(covariance, "`covariance`")
        self.lower, self.upper = self._read_bounds(bounds)

    def _read_bounds(self, bounds: Any) -> tuple[Floats, Floats]:
        if not (bounds is None or (isinstance(bounds, tuple | list) and len(bounds) == 2)):
            raise ModelError(
                "`bounds` must be a pair (lower, upper), each a number, one for each asset, or None; or None."
            )
        lower, upper = (
            read_asset_values(default if side is None else side, f"The {name} bound", infinite=True).vector(self.labels)
            for side, default, name in zip(bounds or (None, None), (-np.inf, np.inf), ("lower", "upper"), strict=True)
        )
        for i in np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
            raise ModelError(
                f"`bounds` gives {self.labels.names[i]} the range {lower[i]:g} to {upper[i]:g}; correct it."
            )
        if not lower.sum() - 1e-12 <= 1 <= upper.sum() + 1e-12:
            raise ModelError(
                f"`bounds` lets the weights sum to {lower.sum():g} to {upper.sum():g}; widen them to reach 1."
            )
        return lower, upper

    @property
    def has_covariance(self) -> bool:
        return self._covariance is not None or self.returns is not None

    @cached_property
    def root(self) -> Matrix:
        """R, with RᵀR the covariance."""
        if self._covariance is not None:
            if (root := square_root(self._covariance.symmetric(self.labels))) is None:
                raise ModelError("`covariance` is not positive semidefinite; give a covariance matrix.")
            return root
        if self.returns is None:
            raise ModelError("A variance needs `returns` or `covariance`; give one.")
        return Matrix(np.linalg.qr(self.returns - self.returns.mean(axis=0), mode="r") / np.sqrt(len(self.returns)))

    @cached_property
    def unit(self) -> float:
        """The largest mean return or volatility of an asset. Every program is solved in this unit."""
        variances: Any = 0.0
        if self._covariance is not None:
            variances = np.abs(self._covariance.symmetric(self.labels).diagonal())
        elif self.returns is not None:
            variances = self.returns.var(axis=0)
        return float(max(np.abs(self.mean).max(), np.sqrt(np.max(variances)))) or 1.0

    def compute_leverage(self, risk_aversion: float) -> float:
        """Return the size of the weights at which the penalty on the variance balances the mean return."""
        return 1 / (risk_aversion * self.unit) if risk_aversion else 1.0

    def compute_gap_scale(self, weights: Floats, objective: float, degree: int) -> float:
        """Return the denominator of the relative gap: |objective|, or ``unit ** degree`` if that is only roundoff."""
        roundoff = (_ROUNDOFF * self.unit * float(np.abs(weights).sum())) ** degree
        return abs(objective) if abs(objective) > roundoff else self.unit**degree

    def volatility(self, weights: Floats) -> float:
        if self._covariance is None and self.returns is not None:
            return float(np.std(self.returns @ weights))
        return float(np.linalg.norm(self.root @ weights)) if self.has_covariance else np.nan

    def add_weights(self, builder: Builder) -> Matrix:
        """The builder's first columns. An upper bound that the other bounds imply is left out."""
        implied = np.isfinite(self.lower).all() and 1 - self.lower.sum() <= (self.upper - self.lower).min()
        weights = builder.columns(len(self.assets), self.lower, np.inf if implied else self.upper)
        builder.rows(add(total(weights), as_constants([-1.0])), equality=True)
        return weights

    @cached_property
    def return_range(self) -> tuple[float, float]:
        """The lowest and the highest mean return within the bounds."""
        return -self._highest(-1.0), self._highest(1.0)

    def compute_max_return(self, weights: Floats) -> float:
        """Return the highest mean of the portfolios whose returns are those of ``weights`` plus a constant."""
        root = self.root / self.unit
        if np.linalg.matrix_rank(np.vstack([root.toarray(), np.ones(len(weights))])) == len(weights):
            return float(self.mean @ weights)
        return self._highest(1.0, (root, root @ weights))

    def _highest(self, sign: float, equations: tuple[Matrix, Floats] | None = None) -> float:
        builder = Builder()
        center = float(np.median(self.mean))
        size = np.abs(self.mean - center).max() or 1.0
        weights = self.add_weights(builder)
        if equations is not None:
            builder.rows(add(equations[0] @ weights, as_constants(-equations[1])), equality=True)
        program = builder.build(weighted(weights, -sign * (self.mean - center) / size))
        found = HighsModel(program, dual_feasibility_tolerance=1e-10).solve(Control())
        return np.inf if found.x is None else sign * center - found.objective * size
