"""Losses of a vector of residuals, against an adversary who can add to them.

The adversary changes X by push ⊗ direction, where the direction adds ``reach`` to a prediction. Each loss says how
the push is limited, and gives the worst one.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
import scipy.sparse as sp

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, as_constants, stack, weighted
from robustopt.estimators.sample import Sample


class Loss(ABC):
    is_a_norm = True
    """Whether it doubles with the residuals and the reach."""

    @property
    def straight_from(self) -> float:
        """The |residual| of a regression past which a row pulls no harder."""
        return np.inf

    @abstractmethod
    def value(self, residuals: Floats, sample: Sample) -> float: ...

    def push(self, residuals: Floats, sample: Sample) -> Floats:
        """Which way, and how far, each row goes."""
        return signs_of(residuals)

    def worst(self, residuals: Floats, sample: Sample, reach: float) -> float:
        return self.value(residuals + reach * self.push(residuals, sample), sample)

    def in_units_of(self, size: float) -> Self:
        """The loss for y / size, divided by ``typical_slope``."""
        return self

    def typical_slope(self, size: float) -> float:
        """The loss's slope at residuals of this ``size``."""
        return 1.0

    def clip_slopes(self, slopes: Floats, sample: Sample) -> Floats:
        """Remove the parts of a solver's multipliers that no rescaling would make dual feasible."""
        return slopes

    def compute_max_price(self, slopes: Floats, sample: Sample, residuals: Floats, reach: float) -> float:
        """Return the ``price`` of ``compute_dual_value`` that matches a fit with these ``residuals`` and ``reach``."""
        return 1.0

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        """Return a lower bound on the worst loss of every model with slopes·predictions ≥ −price·reach.

        ``slopes`` are multipliers of the predictions. With an intercept they sum to 0. No loss is below 0.
        """
        return 0.0

    @abstractmethod
    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        """An expression whose least value is the worst loss. ``offset`` is the intercept of the centred data."""


def residual_rows(sample: Sample, rows: np.ndarray, coef: Matrix, offset: Matrix) -> Matrix:
    ends = np.column_stack([np.ones(len(rows)), sample.level - sample.y[rows]])
    if sp.issparse(sample.X):  # sparse rows, if ``offset`` holds means·coef
        data, offset = sp.hstack([sample.X[rows], ends], format="csr"), add(offset, -weighted(coef, sample.means))
    else:
        data = np.hstack([sample.X[rows] - sample.means, ends])
    return Matrix(data) @ stack([coef, offset, as_constants([1.0])])


def signs_of(residuals: Floats) -> Floats:
    return np.where(residuals < 0, -1.0, 1.0)


class TwoNorm(Loss):
    """√(Σ w·r²), with a push of that norm 1."""

    def value(self, residuals: Floats, sample: Sample) -> float:
        return float(np.sqrt(sample.weights @ residuals**2))

    def push(self, residuals: Floats, sample: Sample) -> Floats:
        direction = residuals if self.value(residuals, sample) else np.ones(len(residuals))
        return direction * (sample.weights > 0) / self.value(direction, sample)

    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        system, loss = sample.compressed, builder.columns(1, 0.0, role="loss")
        centred = add(Matrix(system[:, :-1]) @ coef, as_constants(-system[:, -1]))
        builder.norms(stack([centred, np.sqrt(sample.weights.sum()) * offset]), loss, 2, role="loss_bound")
        return add(loss, reach)


class ExpectedTwoNorm(TwoNorm):
    """√E Σ w·r², with a push of norm 1 whose sign is random."""

    def worst(self, residuals: Floats, sample: Sample, reach: float) -> float:
        return float(np.hypot(self.value(residuals, sample), reach))

    def push(self, residuals: Floats, sample: Sample) -> Floats:
        """At right angles to the residuals if two rows count, so that either sign gives the expected loss."""
        along, used = super().push(residuals, sample), sample.weights > 0
        least = np.arange(len(used)) == np.argmin(np.where(used, sample.roots * np.abs(along), np.inf))
        across = least - along * (sample.weights @ (least * along))
        return super().push(across, sample) if used.sum() > 1 else along

    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        nominal = super().add_worst(builder, sample, coef, offset, 0 * reach)
        loss = builder.columns(1, 0.0, role="expected_loss")
        builder.norms(stack([nominal, reach]), loss, 2, role="expected_loss_bound")
        return loss


class MaxNorm(Loss):
    """The largest |r| among rows of weight above 0, with every row pushed by up to 1."""

    def value(self, residuals: Floats, sample: Sample) -> float:
        return float(np.abs(residuals[sample.weights > 0]).max())

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        return float(slopes @ (sample.level - sample.y)) / max(1.0, float(np.abs(slopes).sum()), price)

    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        loss = builder.columns(1, 0.0, role="loss")
        builder.norms(
            residual_rows(sample, np.flatnonzero(sample.weights), coef, offset), loss, np.inf, role="loss_bound"
        )
        return add(loss, reach)
