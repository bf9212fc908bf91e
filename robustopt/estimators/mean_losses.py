"""Losses with a convex term for each row.

Those that grow no faster than their argument may face a Wasserstein ball of order 1. Moving features gains the radius
times the dual norm of β, which is the reach. With Λ ≥ reach as the price of the whole radius, the worst mean is the
least Λ + mean of max(loss, loss with the other label − Λ·flip) (Shafieezadeh-Abadeh, Kuhn and Mohajerin Esfahani,
2019).
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr, xlog1py

from robustopt.ambiguity.loss import Highest
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Matrix, add, as_constants, empty, scale_rows, stack, weighted
from robustopt.errors import ModelError
from robustopt.estimators.losses import Loss, TwoNorm, residual_rows
from robustopt.estimators.sample import Sample
from robustopt.sets.labels import Numbers


def label_price(label_cost: float, radius: float) -> float:
    """``label_cost`` in radii."""
    cost = Numbers.read(label_cost, "`label_cost`", infinite=True, signed=False).scalar()
    if not cost:
        raise ModelError("`label_cost` is 0, which leaves the labels no meaning; give more than 0, or inf.")
    radius = Numbers.read(radius, "`radius`", signed=False).scalar()
    return cost / radius if radius else np.inf


class Term(NamedTuple):
    """A row's loss at the argument m: the highest of ``pieces``, each of which has coefficients on m, on Λ and on 1.
    For the interior-point method alone, a third axis may give each row its own.

    ``smooth`` is added, and gives values, slopes and curvatures. With a ``softness``, any part q of m may be kept from
    the pieces for q² / (2·softness); they then have no Λ. If ``squared``, the highest piece counts by its square.
    """

    pieces: Floats
    smooth: Callable[[Floats], tuple[Floats, Floats, Floats]] | None = None
    softness: float = 0.0
    squared: bool = False


class MeanLoss(Loss):
    """Λ + Σ w·term, where the weights sum to 1. A row's argument is factor × (prediction − shift)."""

    least_price, is_a_norm = 0.0, False

    @property
    @abstractmethod
    def term(self) -> Term: ...

    def argument(self, y: Floats) -> tuple[Floats, Floats]:
        """The factors and the shifts."""
        return np.ones(len(y)), y

    def add_price(self, builder: Builder, reach: Matrix) -> Matrix:
        """The cost of the radius. Λ, if there is one, is then the last column."""
        if not (reach.nnz or self.least_price or self.term.pieces[:, 1].any()):
            return reach
        price = builder.columns(1, self.least_price, role="transport_price")
        builder.rows(add(reach, -price), role="price_bound")
        return price

    def add_arguments(self, builder: Builder, sample: Sample, rows: Ints, coef: Matrix, offset: Matrix) -> Matrix:
        (factors, shifts), arguments = self.argument(sample.y[rows]), builder.columns(len(rows), role="argument")
        predicted = add(residual_rows(sample, rows, coef, offset), as_constants(sample.y[rows] - shifts))
        builder.rows(add(scale_rows(predicted, factors), -arguments), equality=True, role="argument_is")
        return arguments

    def add_terms(self, builder: Builder, arguments: Matrix, prices: Matrix) -> Matrix:
        ones = as_constants(np.ones(arguments.shape[0]))
        return Highest.among(builder, [add(a * arguments, b * prices, c * ones) for a, b, c in self.term.pieces]).value

    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        rows, price = np.flatnonzero(sample.weights), self.add_price(builder, reach)
        terms = self.add_terms(builder, self.add_arguments(builder, sample, rows, coef, offset), price[0 * rows])
        if not self.term.squared:
            return add(price, weighted(terms, sample.weights[rows]))
        loss = builder.columns(1, 0.0, role="loss")
        builder.norms(scale_rows(terms, sample.roots[rows]), loss, 2, role="loss_bound")
        return loss


def _get_row_slopes(slopes: Floats, sample: Sample) -> tuple[Floats, Floats]:
    """Return the slope of each row's own term, and its weight, for the rows of positive weight."""
    used = sample.weights > 0
    return slopes[used] / sample.weights[used], sample.weights[used]


def _evaluate_lipschitz_dual(
    slopes: Floats, sample: Sample, price: float, conjugate: Callable[[Floats], Floats], least_price: float = 0.0
) -> float:
    """Return the dual value of a regression loss with this ``conjugate``, whose steepest slope is 1."""
    row_slopes, weights = _get_row_slopes(slopes, sample)
    factor = 1 / max(1.0, price, float(np.abs(row_slopes).max()))
    value = factor * slopes @ (sample.level - sample.y) - weights @ conjugate(factor * row_slopes)
    return float(value) + (1 - factor * price) * least_price


def _raise_to_mean(lower: Floats, upper: Floats, weights: Floats, total: float) -> Floats:
    """Return clip(level, lower, upper) for the level that brings its weighted sum nearest to ``total``."""
    if weights @ lower >= total:
        return lower
    breakpoints = np.concatenate([lower, upper])
    order = np.argsort(breakpoints)
    rates = np.cumsum(np.concatenate([weights, -weights])[order])[:-1].clip(min=0.0)
    increases = np.append(0.0, np.cumsum(rates * np.diff(breakpoints[order])))
    return np.clip(np.interp(total - weights @ lower, increases, breakpoints[order]), lower, upper)


class EntrywiseTwoNorm(MeanLoss):
    """√(Σ w·r²), with every row pushed by up to 1. The weights may have any sum, and Λ is in the terms alone."""

    term, is_a_norm = Term(np.array([[1.0, 1, 0], [-1, 1, 0]]), squared=True), True

    def value(self, residuals: Floats, sample: Sample) -> float:
        return TwoNorm().value(residuals, sample)

    def compute_max_price(self, slopes: Floats, sample: Sample, residuals: Floats, reach: float) -> float:
        """Return Σ u, for the u of ``compute_dual_value`` that is proportional to w·(|r| + reach)."""
        sizes = np.abs(residuals) + reach
        factor = float(slopes @ (sample.level - sample.y)) / (float(sample.weights @ sizes**2) or np.inf)
        return max(float(np.abs(slopes).sum()), factor * float(sample.weights @ sizes))

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        """The loss is at least Σ u·(|r| + reach) for any u ≥ |slopes| of dual norm 1, and Σ u pays the ``price``."""
        row_slopes, weights = _get_row_slopes(np.abs(slopes), sample)
        highest = max(float(row_slopes.max()), price / weights.sum())
        multipliers = _raise_to_mean(row_slopes, np.full(len(weights), highest), weights, price)
        return float(slopes @ (sample.level - sample.y) / (np.sqrt(weights @ multipliers**2) or 1.0))


@dataclass(frozen=True)
class AbsoluteLoss(MeanLoss):
    """The mean |residual|. ``least_price`` is what the radius gains if it is spent on moving y."""

    least_price: float = 0.0
    term, is_a_norm = Term(np.array([[1.0, 0, 0], [-1, 0, 0]])), True

    @property
    def straight_from(self) -> float:
        return 0.0

    def in_units_of(self, size: float) -> "AbsoluteLoss":
        return AbsoluteLoss(self.least_price / size)

    def value(self, residuals: Floats, sample: Sample) -> float:
        return float(sample.weights @ np.abs(residuals))

    def worst(self, residuals: Floats, sample: Sample, reach: float) -> float:
        return self.value(residuals, sample) + max(reach, self.least_price)

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        return _evaluate_lipschitz_dual(slopes, sample, price, np.zeros_like, self.least_price)


@dataclass(frozen=True)
class DeadZoneLoss(MeanLoss):
    """The mean of max(0, |r| − width)."""

    width: float

    @property
    def term(self) -> Term:
        return Term(np.array([[0.0, 0, 0], [1, 0, -self.width], [-1, 0, -self.width]]))

    @property
    def straight_from(self) -> float:
        return self.width

    def in_units_of(self, size: float) -> "DeadZoneLoss":
        return DeadZoneLoss(self.width / size)

    def value(self, residuals: Floats, sample: Sample) -> float:
        return float(sample.weights @ np.maximum(0.0, np.abs(residuals) - self.width))

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        return _evaluate_lipschitz_dual(slopes, sample, price, lambda slope: self.width * np.abs(slope))


@dataclass(frozen=True)
class HuberLoss(MeanLoss):
    """The mean of Huber's function over its ``threshold``, so that the steepest slope is 1."""

    threshold: float

    @property
    def term(self) -> Term:
        return AbsoluteLoss.term._replace(softness=self.threshold)

    @property
    def straight_from(self) -> float:
        return self.threshold

    def in_units_of(self, size: float) -> "HuberLoss":
        return HuberLoss(self.threshold / size)

    def value(self, residuals: Floats, sample: Sample) -> float:
        inner = np.minimum(np.abs(residuals), self.threshold)
        return float(sample.weights @ (inner / self.threshold * (np.abs(residuals) - inner / 2)))

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        return _evaluate_lipschitz_dual(slopes, sample, price, lambda slope: self.threshold * slope**2 / 2)

    def add_terms(self, builder: Builder, arguments: Matrix, prices: Matrix) -> Matrix:
        count = arguments.shape[0]
        inner, square = builder.columns(count, role="inner"), builder.columns(count, 0.0, role="square")
        builder.squares_below(inner, square, as_constants(np.full(count, 2 * self.threshold)), role="square_bound")
        return add(square, super().add_terms(builder, add(arguments, -inner), prices))


@dataclass(frozen=True)
class BarrierLoss(MeanLoss):
    """The mean of −limit·log(1 − (r / limit)²)."""

    limit: float

    @property
    def term(self) -> Term:
        return Term(np.zeros((1, 3)), self._barrier)

    def _barrier(self, residuals: Floats) -> tuple[Floats, Floats, Floats]:
        shares = residuals / self.limit
        if np.abs(shares).max() >= 1:
            return np.full(len(shares), np.inf), shares, shares
        room = 1 - shares**2
        return -self.limit * np.log1p(-(shares**2)), 2 * shares / room, 2 * (2 - room) / room**2 / self.limit

    def in_units_of(self, size: float) -> "BarrierLoss":
        return BarrierLoss(self.limit / size)

    def value(self, residuals: Floats, sample: Sample) -> float:
        used = sample.weights > 0
        return float(sample.weights[used] @ self._barrier(residuals[used])[0])

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        row_slopes, weights = _get_row_slopes(slopes, sample)
        roots = np.hypot(1.0, row_slopes)
        excess = row_slopes**2 / (1 + roots)
        conjugates = self.limit * (excess - np.log1p(excess / 2))
        return float(slopes @ (sample.level - sample.y) - weights @ conjugates)

    def add_terms(self, builder: Builder, arguments: Matrix, prices: Matrix) -> Matrix:
        count = arguments.shape[0]
        sides, ones = builder.columns(2 * count, role="loss"), as_constants(np.ones(2 * count))
        builder.exponentials(-sides, ones, add(ones, stack([arguments, -arguments]) / self.limit))
        return self.limit * add(sides[:count], sides[count:])


def logistic(margins: Floats) -> tuple[Floats, Floats, Floats]:
    """Its values, slopes and curvatures, from one exponential."""
    odds = np.exp(-np.abs(margins))
    likelier = 1 / (1 + odds)
    rarer = odds * likelier
    return np.log1p(odds) - np.minimum(margins, 0.0), -np.maximum(rarer, likelier * (margins < 0)), rarer * likelier


@dataclass(frozen=True)
class MarginLoss(MeanLoss):
    """The mean hinge or logistic loss of y × prediction, for y = ±1. Changing every label costs ``flip`` radii."""

    flip: float = np.inf
    logistic: bool = False

    @property
    def term(self) -> Term:
        kept = [[0.0, 0, 0]] if self.logistic else [[0.0, 0, 0], [-1, 0, 1]]
        pieces = kept + [[1, -self.flip, float(not self.logistic)]] * (self.flip < np.inf)
        return Term(np.array(pieces), logistic if self.logistic else None)

    def argument(self, y: Floats) -> tuple[Floats, Floats]:
        return y, 0 * y

    def add_terms(self, builder: Builder, arguments: Matrix, prices: Matrix) -> Matrix:
        terms, count = super().add_terms(builder, arguments, prices), arguments.shape[0]
        if not self.logistic:
            return terms
        smooth, first, second = (builder.columns(count, role=role) for role in ("loss", "right", "wrong"))
        builder.exponentials(-smooth, ones := as_constants(np.ones(count)), first)  # exp(−t) + exp(−m − t) ≤ 1
        builder.exponentials(-add(smooth, arguments), ones, second)
        builder.rows(add(first, second, -ones), role="loss_bound")
        return add(terms, smooth)

    def each(self, margins: Floats) -> Floats:
        return logistic(margins)[0] if self.logistic else np.maximum(0, 1 - margins)

    def value(self, residuals: Floats, sample: Sample) -> float:
        return float(sample.weights @ self.each(sample.y * residuals + 1))

    def flips(self, margins: Floats, weights: Floats, reach: float) -> tuple[Floats, float]:
        """The probability whose label changes, for each sample; and the share of the radius that this leaves."""
        flipped = np.zeros(len(margins))
        if self.flip == np.inf:
            return flipped, 1.0
        gains = self.each(-margins) - self.each(margins)
        order = np.argsort(-gains)[: np.count_nonzero(gains > reach * self.flip)]
        flipped[order] = np.clip(1 / self.flip - (np.cumsum(weights[order]) - weights[order]), 0.0, weights[order])
        left = 1 - self.flip * float(flipped.sum())
        return flipped, left * (left > 1e-12)

    def worst(self, residuals: Floats, sample: Sample, reach: float) -> float:
        margins = sample.y * residuals + 1
        flipped, left = self.flips(margins, sample.weights, reach)
        return float((sample.weights - flipped) @ self.each(margins) + flipped @ self.each(-margins)) + left * reach

    def push(self, residuals: Floats, sample: Sample) -> Floats:
        return -sample.y

    def _compute_flip_budget(self, slopes: Floats, sample: Sample) -> float:
        """Return the fraction of the radius that the slopes of the wrong sign spend on changing labels."""
        flipped_mass = float(np.maximum(slopes * sample.y, 0.0).sum())
        return self.flip * flipped_mass if flipped_mass else 0.0

    def clip_slopes(self, slopes: Floats, sample: Sample) -> Floats:
        upper = sample.weights if self._compute_flip_budget(slopes, sample) <= 2 else 0.0
        return np.clip(slopes * sample.y, -sample.weights, upper) * sample.y

    def compute_max_price(self, slopes: Floats, sample: Sample, residuals: Floats, reach: float) -> float:
        return max(0.0, 1 - self._compute_flip_budget(slopes, sample))

    def compute_dual_value(self, slopes: Floats, sample: Sample, price: float) -> float:
        """A row's slope in its margin is p − a, where p multiplies the changed label and a the given one.

        The radius that ``price`` leaves is spent on raising p and a together, where the dual value gains most.
        """
        row_slopes, weights = _get_row_slopes(slopes * sample.y, sample)
        factor = 1 / max(1.0, price + self._compute_flip_budget(slopes, sample), float(np.abs(row_slopes).max()))
        row_slopes = factor * row_slopes
        multipliers = np.maximum(-row_slopes, 0.0)
        if self.flip < np.inf:
            upper = np.minimum(0.5, 1 - row_slopes) if self.logistic else (1 - row_slopes) / 2
            total = (1 - factor * price) / self.flip - float(weights @ row_slopes)
            multipliers = _raise_to_mean(multipliers, np.maximum(multipliers, upper), weights, total)
        if self.logistic:
            return float(weights @ (entr(multipliers) - xlog1py(1 - multipliers, -multipliers)))
        return float(weights @ (2 * multipliers + row_slopes))


class HardMargin(MarginLoss):
    """As a program, every margin is at least 1."""

    def add_terms(self, builder: Builder, arguments: Matrix, prices: Matrix) -> Matrix:
        builder.rows(add(as_constants(np.ones(arguments.shape[0])), -arguments), role="margin")
        return empty(arguments.shape[0], 1)
