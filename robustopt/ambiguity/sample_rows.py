"""Rows that must hold at, or within the radius of, every sample, each written only at those that have broken it."""

import math

import numpy as np

from robustopt.ambiguity.family import Bound
from robustopt.ambiguity.lanes import Lanes
from robustopt.ambiguity.loss import Maximum
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Mask, Matrix, add, at, empty
from robustopt.solvers.control import FEASIBILITY

_FIRST_SAMPLES, _SAMPLES_A_ROUND = 8, 3


class SampleRows(Bound):
    """Keeps each piece of ``rows`` at most zero by rows of its own, so its value is 0. ``lanes`` are of order ∞."""

    def __init__(self, builder: Builder, lanes: Lanes, rows: Maximum) -> None:
        self._lanes, self._rows = lanes, rows.shortened(builder)
        self._held: Mask = np.zeros((len(lanes.rooms), rows.count), dtype=bool)
        self._batches: list[tuple[Ints, Ints]] = []
        self._hold_samples(_FIRST_SAMPLES)

    @property
    def complete(self) -> bool:
        return bool(self._held.all())

    def _hold(self, wanted: Mask) -> bool:
        sample, row = np.nonzero(wanted & ~self._held)
        self._held |= wanted
        self._batches += [(sample, row)] * bool(len(row))
        return len(row) > 0

    def _hold_samples(self, count: int) -> bool:
        return self._hold(np.broadcast_to((np.arange(len(self._held)) < count)[:, None], self._held.shape))

    def add_to(self, builder: Builder) -> Matrix:
        for sample, row in self._batches:
            values = self._lanes.add_at_samples(builder, self._rows.slopes, sample, row)
            builder.rows(add(self._rows.base[row], values), role="at_sample")
        return empty(1, 1)

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        lanes, (base, slopes) = self._lanes, self._rows.numbers(x)
        gains = lanes.gains(slopes, 0.0)
        if not lanes.exact.all():
            gains = np.where(lanes.exact[:, None], gains, lanes.ceilings(slopes, 0.0))
        values = np.where(self._held, -np.inf, base + lanes.ground.samples @ slopes.T + gains)
        broken = values > FEASIBILITY / 100 * np.maximum(1.0, at(abs(self._rows.base), np.abs(x)))
        worst = np.sort(values, axis=0)[-min(len(values), _SAMPLES_A_ROUND)]
        return 0.0, self._hold(broken & (values >= worst))

    def widen(self) -> bool:
        return self._hold_samples(4 * int(self._held.all(axis=1).argmin()))
