"""Worst mean losses over a Wasserstein ball of order 2 whose cost differs by row (Blanchet, Murthy and Zhang, 2022).

Let a move of length 1 add ρ_i to row i's prediction. The worst mean is the least, over prices μ > 0, of
μ + mean E(t_i, ρ_i²/2μ), where E(t, s) is the largest ℓ(t + u) − u²/2s. The best u is s·g, for a slope g of ℓ at t + u.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyomo.core as pyo
from scipy.optimize import brentq

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, as_constants, empty, picker, scale_rows, weighted
from robustopt.estimators.losses import Loss, residual_rows, signs_of
from robustopt.estimators.sample import Sample


class Reply(NamedTuple):
    """With the probability shares[k], row i moves pushes[k, i] times the vector that adds ρ_i² to its prediction."""

    value: float
    pushes: Floats
    shares: Floats


class Envelope(Loss):
    """The weights sum to 1. For a classifier t is y × residual + ``shift``, and else it is the residual."""

    is_a_norm, shift, price_tolerance = False, 0.0, 1e-15
    far_spending = 2.0
    """The budgets that a move past ``widest_spread`` spends. Any number is exact for a square."""

    @property
    @abstractmethod
    def is_margin(self) -> bool: ...

    @property
    @abstractmethod
    def widest_spread(self) -> float:
        """The s past which no move is worst."""

    @property
    def is_widest_proved(self) -> bool:
        """Whether ``widest_spread`` is the true limit, and not only a safe one."""
        return True

    @abstractmethod
    def each(self, t: Floats) -> Floats:
        """ℓ."""

    @abstractmethod
    def highest(self, t: Floats, spreads: Floats) -> Floats:
        """E."""

    @abstractmethod
    def slopes(self, t: Floats, spreads: Floats) -> Floats:
        """g, which may be infinite."""

    @abstractmethod
    def half_rise(self, size: float) -> float:
        """Half of what the slope gains from −size to size, which is above 0."""

    def plain_slopes(self, t: Floats) -> Floats:
        """Those of ℓ."""
        return self.slopes(t, 0 * t)

    def tangents(self, t: Floats) -> tuple[Floats, Floats]:
        """Those of ℓ at t: their slopes, and their values at 0."""
        return (slopes := self.plain_slopes(t)), self.each(t) - slopes * t

    def bends(self, t: Floats, step: float) -> Floats:
        """The mean curvature of ℓ within ``step`` of each t."""
        return np.maximum(self.plain_slopes(t + step) - self.plain_slopes(t - step), 0.0) / (2 * step)

    def typical_slope(self, size: float) -> float:
        return 1.0 if self.is_margin else self.half_rise(size)

    def factors(self, y: Floats) -> Floats:
        return y if self.is_margin else np.ones(len(y))

    def arguments(self, residuals: Floats, sample: Sample) -> Floats:
        return self.factors(sample.y) * residuals + self.shift

    def value(self, residuals: Floats, sample: Sample) -> float:
        return float(sample.weights @ self.each(self.arguments(residuals, sample)))

    def add_transport(
        self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix, balance: float
    ) -> tuple[Matrix, Matrix, Matrix]:
        """μ, and t and s for the rows that count. ``balance`` is a typical slope."""
        count = len(rows := np.flatnonzero(sample.weights))
        t = scale_rows(residual_rows(sample, rows, coef, offset), self.factors(sample.y[rows]))
        price, spreads = builder.columns(1, 0.0, role="transport_price"), empty(count, 1)
        if reach.nnz:  # rows whose reach is a multiple of one column share a cone
            (columns, place), scale = np.unique(reach.indices, return_inverse=True), math.sqrt(np.mean(reach.data**2))
            shared, roots = builder.columns(len(columns), 0.0, role="spread"), picker(columns, builder.width, scale)
            builder.squares_below(roots, 2 / balance * price[0 * columns], balance * shared, role="spread_bound")
            spreads = Matrix(((reach.data / scale) ** 2, place, reach.indptr), shape=(count, len(columns))) @ shared
        return price, add(t, as_constants(np.full(count, self.shift))), spreads

    def worst(self, residuals: Floats, sample: Sample, reach: Any) -> float:
        return self.reply(residuals, sample, reach).value

    def reply(self, residuals: Floats, sample: Sample, reach: Floats) -> Reply:
        """The budget spent rises with the rate 1/2μ. Where it jumps past 1, the moves on both sides are mixed."""
        moving, factors = (sample.weights > 0) & (reach > 0), self.factors(sample.y)
        if not moving.any():
            return Reply(self.value(residuals, sample), np.zeros((1, len(reach))), np.ones(1))
        t, squares = self.arguments(residuals, sample), moving * reach**2
        masses, sides = sample.weights * squares, {}

        def overspent(log_rate: float) -> float:
            pushes = (rate := math.exp(log_rate)) * self.slopes(t, rate * squares)
            if (endless := np.isinf(pushes)).any():
                pushes[endless] = np.copysign(math.sqrt(self.far_spending / masses[endless].sum()), pushes[endless])
            spent = float(masses @ pushes**2)
            sides[spent > 1] = rate, pushes, spent
            return min(math.log(spent + 1e-30), 70.0) or -1e-300

        low = high = -math.log(masses.sum()) / 2
        step = -2.0 if overspent(low) > 0 else 2.0
        while len(sides) < 2:
            low, high, step = high, high + step, 1.5 * step
            overspent(high)
        brentq(overspent, low, high, xtol=self.price_tolerance, rtol=1e-15, maxiter=500)
        (rate, short, least), (_, long, most) = sides[False], sides[True]
        value = 0.5 / rate + sample.weights @ self.highest(t, rate * squares)
        share = (1 - least) / (most - least)
        return Reply(float(value), np.array([short, long]) * factors * moving, np.array([1 - share, share]))


class EvenEnvelope(Envelope):
    """ℓ(t) = tilt·t + ψ(t) with an even ψ. Then g = tilt + h·sign(z) for z = t + tilt·s, and the largest h with
    h = ψ'(|z| + s·h)."""

    tilt = 0.0
    cap: float
    """The steepest slope of ψ."""
    softness: float
    """1 over its curvature at 0."""

    @abstractmethod
    def even(self, t: Floats) -> Floats:
        """ψ."""

    @abstractmethod
    def slope(self, sizes: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        """h at |z| and s, which may be infinite; and its derivative in |z|."""

    @abstractmethod
    def add_relief(self, builder: Builder, count: int) -> tuple[Matrix, Matrix]:
        """ν ≥ 0 and the toll for it, such that ψ(t) is the least t²/(2(softness + ν)) + toll."""

    @property
    def is_margin(self) -> bool:
        return bool(self.tilt)

    @property
    def widest_spread(self) -> float:
        return self.softness if self.cap == np.inf else np.inf

    def rescaled(self, size: float, slope: float) -> "EvenEnvelope":
        """ℓ(size·t) / (size·slope). Only a regression has other units."""
        return self

    def in_units_of(self, size: float) -> Any:
        return self.rescaled(size, self.typical_slope(size))

    def half_rise(self, size: float) -> float:
        return float(self.slope(np.array([size]), np.zeros(1))[0][0])

    def each(self, t: Floats) -> Floats:
        return self.tilt * t + self.even(t)

    def envelope(self, t: Floats, spreads: Floats, sizes: Floats, h: Floats) -> Floats:
        """E, for ``sizes`` = |z|."""
        return self.tilt * t + self.even(sizes + spreads * h) + spreads * (self.tilt**2 - h**2) / 2

    def highest(self, t: Floats, spreads: Floats) -> Floats:
        """Evaluated at the best move, since the terms of ``envelope`` cancel at large margins."""
        slopes = self.slopes(t, spreads)
        return self.each(t + spreads * slopes) - spreads * slopes**2 / 2

    def slopes(self, t: Floats, spreads: Floats) -> Floats:
        z = t + self.tilt * spreads
        return self.tilt + signs_of(z) * self.slope(np.abs(z), spreads)[0]

    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        """E is the least, over ν, of tilt·t + tilt²·s/2 + z²/(2(softness − s + ν)) + toll."""
        balance = self.typical_slope(math.sqrt(sample.weights @ (sample.y - sample.level) ** 2) or 1.0)
        price, t, spreads = self.add_transport(builder, sample, coef, offset, reach, balance)
        count = t.shape[0]
        curved, z = builder.columns(count, 0.0, role="loss"), builder.columns(count, role="argument")
        builder.rows(add(t, self.tilt * spreads, -z), equality=True, role="argument_is")
        relief, toll = self.add_relief(builder, count)
        room = add(as_constants(np.full(count, self.softness)), -spreads, relief)
        builder.squares_below(z, 2 / balance * curved, balance * room, role="loss_bound")
        terms = add(curved, self.tilt * z, -(self.tilt**2) / 2 * spreads, toll)
        return add(price, weighted(terms, sample.weights[sample.weights > 0]))


@dataclass(frozen=True)
class ClippedSquare(EvenEnvelope):
    """ψ(t) is t²/(2·softness) until its slope reaches ``cap``, and goes on straight from there."""

    softness: float
    cap: float
    tilt: float = 0.0

    def even(self, t: Floats) -> Floats:
        h = np.minimum(np.abs(t) / self.softness, self.cap) if self.softness else self.cap
        return h * (np.abs(t) - h * self.softness / 2)

    def slope(self, sizes: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        room = self.softness - spreads
        bends = np.divide(1.0, room, out=np.zeros(len(room)), where=room > sizes / self.cap)
        return np.where(bends, sizes * bends, self.cap), bends

    @property
    def straight_from(self) -> float:
        return np.inf if self.tilt else self.cap * self.softness

    def rescaled(self, size: float, slope: float) -> "ClippedSquare":
        return replace(self, softness=self.softness * slope / size, cap=self.cap / slope)

    def add_relief(self, builder: Builder, count: int) -> tuple[Matrix, Matrix]:
        if self.cap == np.inf:
            return empty(count, 1), empty(count, 1)
        return (relief := builder.columns(count, 0.0, role="relief")), self.cap**2 / 2 * relief


class Logistic(EvenEnvelope):
    """log(1 + exp(−t)) = −t/2 + log(2·cosh(t/2))."""

    tilt, shift, cap, softness = -0.5, 1.0, 0.5, 4.0

    def even(self, t: Floats) -> Floats:
        return np.abs(t) / 2 + np.log1p(np.exp(-np.abs(t)))

    def each(self, t: Floats) -> Floats:
        return np.logaddexp(0.0, -t)

    def slope(self, sizes: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        """ψ' is concave past 0, so Newton's method falls from above to the largest root."""
        h = np.tanh((sizes + spreads / 2) / 2) / 2
        for _ in range(100):
            wanted = np.tanh((sizes + spreads * h) / 2) / 2
            room = np.maximum(1 - spreads * (bends := 0.25 - wanted**2), 1e-12)
            h = h - (step := np.maximum(h - wanted, 0.0) / room)
            if step.max() <= 1e-13:
                break
        return np.maximum(h, 0.0), bends / room

    def add_relief(self, builder: Builder, count: int) -> tuple[Matrix, Matrix]:
        """The toll is convex in ν, but is no cone: ``add_tolls`` completes it."""
        return builder.columns(count, 0.0, role="relief"), builder.columns(count, math.log(2), role="toll")

    def add_tolls(self, block: Any) -> None:
        """ψ is the least of the parabolas that touch it at ±``touch`` (Jaakkola and Jordan, 2000)."""
        rows = list(block.relief)
        block.touch = touch = pyo.Var(rows, bounds=(1e-4, None), initialize=1.0)
        block.relief_bound = pyo.Constraint(
            rows, rule=lambda _, i: block.relief[i] + self.softness <= 2 * touch[i] / pyo.tanh(touch[i] / 2)
        )
        block.toll_bound = pyo.Constraint(
            rows,
            rule=lambda _, i: (
                block.toll[i] >= touch[i] * (2 - pyo.tanh(touch[i] / 2)) / 4 + pyo.log(1 + pyo.exp(-touch[i]))
            ),
        )
