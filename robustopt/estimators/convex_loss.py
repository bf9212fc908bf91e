"""A user's own convex loss, whose worst move is found by branch and bound on its chords."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix
from robustopt.errors import ModelError
from robustopt.estimators.envelopes import Envelope
from robustopt.estimators.sample import Sample
from robustopt.sets.labels import Numbers

_TOLERANCE, _MOST_PIECES = 1e-13, 2_000_000
_CUTS = "tangent cuts its `value`", "give a convex `value`, and its own `slope`"


@dataclass(frozen=True)
class ConvexLoss:
    """A convex ℓ(t) ≥ 0 for the Mahalanobis estimators. t is prediction − y, or a classifier's margin.

    ``value`` and ``slope`` map an array of t to one of ℓ and of any subgradient. The slope must obey
    |slope(t)| ≤ steepest + curvature·|t|, where ``curvature`` is the least that will do: 0 for a Lipschitz loss, and 2
    for t². These assumptions are checked wherever the loss is evaluated.
    """

    value: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    steepest: float
    curvature: float = 0.0


class SearchedEnvelope(Envelope):
    price_tolerance, far_spending = 1e-10, 1e18

    def __init__(self, loss: ConvexLoss, is_margin: bool) -> None:
        self._loss, self._is_margin, self.shift = loss, is_margin, float(is_margin)
        self._steepest, self._curvature = (
            Numbers.read(getattr(loss, name), f"The loss's `{name}`", signed=False).scalar()
            for name in ("steepest", "curvature")
        )

    @property
    def is_margin(self) -> bool:
        return self._is_margin

    @property
    def widest_spread(self) -> float:
        return (1 - 1e-8) / self._curvature if self._curvature else np.inf

    @property
    def is_widest_proved(self) -> bool:
        """Whether the loss really grows as fast as its ``curvature`` allows."""
        if not self._curvature:
            return False
        far = 1e9 * np.array([-2.0, -1, 1, 2])
        return bool(np.diff(self._called("slope", far))[::2].max() >= (1 - 1e-9) * 1e9 * self._curvature)

    def _called(self, name: str, t: Floats) -> Floats:
        values = np.asarray(getattr(self._loss, name)(t.copy()), dtype=float)
        if values.shape != t.shape:
            raise ModelError(f"The loss's `{name}` gave the shape {values.shape} for {t.shape}; give one for each t.")
        _require(np.isfinite(values), t, f"`{name}` is not finite", "write it so that it cannot overflow")
        return values

    def each(self, t: Floats) -> Floats:
        _require((values := self._called("value", t)) >= -1e-12, t, "`value` is negative", "add a constant")
        return values

    def _slope(self, t: Floats) -> Floats:
        slopes, limits = self._called("slope", t), (self._steepest + self._curvature * np.abs(t)) * (1 + 1e-9)
        _require(np.abs(slopes) <= limits, t, "`slope` is past steepest + curvature·|t|", "raise those")
        return slopes

    def tangents(self, t: Floats) -> tuple[Floats, Floats]:
        slopes, values, step = self._slope(t), self.each(t), 1e-3 * (np.abs(t) + np.abs(t).mean())
        for move in (step, -step):
            is_below = values + slopes * move <= self.each(t + move) + 1e-9 * (values + np.abs(slopes) * step) + 1e-14
            _require(is_below, t, *_CUTS)
        return slopes, values - slopes * t

    def half_rise(self, size: float) -> float:
        for wider in size * 4.0 ** np.arange(20):
            if (rise := float(np.diff(self._called("slope", np.array([-wider, wider])))[0])) > 0:
                return rise / 2
        raise ModelError("The loss's `slope` never rises; give a convex loss that is not a straight line.")

    def plain_slopes(self, t: Floats) -> Floats:
        return self._called("slope", t)

    def highest(self, t: Floats, spreads: Floats) -> Floats:
        return self._search(t, spreads)[1]

    def slopes(self, t: Floats, spreads: Floats) -> Floats:
        endless = spreads > self.widest_spread
        slopes = self._called("slope", t + self._search(t, spreads * ~endless)[0])
        if endless.any():  # toward the side that grows faster
            far = self.each(1e6 * (1 + np.abs(t).max()) * np.array([-1.0, 1.0]))
            sides = (
                np.where(slopes < 0, -1.0, 1.0) if np.isclose(far[0], far[1], rtol=1e-3) else np.sign(far[1] - far[0])
            )
            return np.where(endless, sides * np.inf, slopes)
        return slopes

    def _bracket(self, t: Floats, spreads: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """Two moves with the best between them, and ℓ there. The best u is s·slope(t + u), which rises with u, so
        that map takes any bracket to a narrower one."""
        ends = np.array([-reach, reach])
        widths, is_narrowing = 2 * reach, True
        while is_narrowing:
            ends = spreads * self._called("slope", (t + ends).ravel()).reshape(2, -1)
            last, widths = widths, ends[1] - ends[0]
            is_narrowing = bool(((widths < last / 2) & (widths > 1e-10 * reach)).any())
        # This trusts the slope, so it is held against the values, at the bracket and across the whole reach.
        points = t + np.array([-reach, *(ends := np.array([ends.min(axis=0), ends.max(axis=0)])), reach])
        slopes, values = (part(points.ravel()).reshape(4, -1) for part in (self._slope, self.each))
        steps, rises = np.diff(points, axis=0), np.diff(values, axis=0)
        noise = 1e-9 * (values[1:] + values[:-1] + np.abs(slopes * points)[1:]) + 1e-12 * (1 + values[1].mean())
        is_below = (slopes[:-1] * steps <= rises + noise) & (rises <= slopes[1:] * steps + noise)
        _require(is_below.all(axis=0), t, *_CUTS)
        return ends, values[1:3]

    def _search(self, t: Floats, spreads: Floats) -> tuple[Floats, Floats]:
        """The best u, and a ceiling on E. On each piece ℓ is below its chord, for which the best u is known."""
        reach = spreads * (self._steepest + self._curvature * np.abs(t)) / (1 - spreads * self._curvature)
        (ends, values), divisors = self._bracket(t, spreads, reach), np.where(spreads, spreads, 1.0)
        gains = values - ends**2 / (2 * divisors)
        moves, best = np.where(gains[0] > gains[1], ends[0], ends[1]), gains.max(axis=0)
        slack = (ends[1] - ends[0]) ** 2 / (8 * divisors)  # the most that the cost lies under its chord
        rows = np.flatnonzero(is_open := slack > _TOLERANCE * np.abs(values).sum(axis=0))
        (low, high), (left, right), ceiling = ends[:, rows], values[:, rows], best + slack * ~is_open
        centres, widths = (low + high) / 2, (high - low) / 2
        while len(rows):
            middle, s = self.each(t[rows] + centres), spreads[rows]
            is_convex = middle <= (left + right) * (0.5 + 1e-9) + 1e-12
            _require(is_convex, t[rows] + centres, "`value` is not convex", "give a convex one")
            np.maximum.at(best, rows, gains := middle - centres**2 / (2 * s))
            leading = gains == best[rows]
            moves[rows[leading]] = centres[leading]
            half = widths / 2
            rows, s, widths = np.concatenate([rows, rows]), np.concatenate([s, s]), np.concatenate([half, half])
            centres = np.concatenate([centres - half, centres + half])
            left, right = np.concatenate([left, middle]), np.concatenate([middle, right])
            chords = (right - left) / (2 * widths)
            tops = np.clip(s * chords, centres - widths, centres + widths)
            bounds = (left + right) / 2 + chords * (tops - centres) - tops**2 / (2 * s)
            is_open = (bounds > best[rows] + _TOLERANCE * (left + right)) & (widths > 1e-15 * reach[rows])
            is_open &= len(rows) <= max(_MOST_PIECES, 20 * len(t))
            np.maximum.at(ceiling, rows[~is_open], bounds[~is_open])
            rows, centres, widths, left, right = (part[is_open] for part in (rows, centres, widths, left, right))
        return moves, np.maximum(ceiling, best)

    def add_worst(self, builder: Builder, sample: Sample, coef: Matrix, offset: Matrix, reach: Matrix) -> Matrix:
        raise ModelError("A ConvexLoss is a Python function, which Pyomo cannot hold; use `fit`, or a named `loss`.")


def _require(holds: np.ndarray, t: Floats, fault: str, remedy: str) -> None:
    if not holds.all():
        raise ModelError(f"The loss's {fault} at t = {t[holds.argmin()]:g}; {remedy}.")
