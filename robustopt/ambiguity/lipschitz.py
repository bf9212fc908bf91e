"""A sum of maxima on separate coordinates, over a ball of order 1 whose support is open the steepest way.

The worst case is the sample average plus the radius times the loss's steepest rate, which is the dual norm of each
term's own. So the pieces need not be multiplied out.
"""

import math
from dataclasses import replace

import numpy as np

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.family import Bound, Worst
from robustopt.ambiguity.ground import Ground
from robustopt.ambiguity.loss import Loss, Maximum, loss_values
from robustopt.ambiguity.worst_moves import escaped
from robustopt.conic.builder import Builder
from robustopt.conic.program import dual_order
from robustopt.conic.sparse import Floats, Mask, Matrix, add


def is_unconfined(ground: Ground, loss: Loss) -> bool:
    """Whether each term's steepest way is open under every decision."""
    if not (ground.order == 1 and ground.support.is_box and ground.metric.diagonal):
        return False
    return ground.support.is_everything or all(not t.slopes.indices.any() and _steepest(ground, t).any() for t in loss)


def _steepest(ground: Ground, term: Maximum) -> Mask:
    """The pieces with certain slopes whose rate is the term's highest, along a ray of the support."""
    own, slopes = ground.take(term.coordinates), term.certain[1]
    return np.sum(own.rays(slopes) * slopes, axis=1) >= (1 - 1e-9) * own.metric.rates(slopes).max()


class LipschitzBound(Bound):
    """``average`` is the bound at radius 0."""

    def __init__(self, average: Bound, ground: Ground, radius: float, loss: Loss, criterion: MeanCVaR) -> None:
        self._average, self._loss, self._dual = average, loss, dual_order(ground.metric.norm)
        self._metrics, self._reach = (
            [ground.take(term.coordinates).metric for term in loss],
            radius * criterion.branches[-1][0],
        )

    @property
    def complete(self) -> bool:
        return self._average.complete

    def add_to(self, builder: Builder) -> Matrix:
        rates, steepest = builder.columns(len(self._loss), 0.0, role="term_rate"), builder.columns(1, 0.0, role="rate")
        for number, (term, metric) in enumerate(zip(self._loss, self._metrics, strict=True)):
            builder.rows(
                add(metric.add_rates(builder, term.slopes), -rates[[number] * term.count]), role="term_rate_bound"
            )
        builder.norms(rates, steepest, self._dual, role="rate_bound")
        return add(self._average.add_to(builder), self._reach * steepest)

    def gain(self, x: Floats) -> float:
        rates = [metric.rates(term.numbers(x)[1]).max() for term, metric in zip(self._loss, self._metrics, strict=True)]
        return self._reach * float(np.linalg.norm(rates, self._dual))

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        ceiling, changed = self._average.refine(x, tolerance, enough - self.gain(x))
        return ceiling + self.gain(x), changed

    def widen(self) -> bool:
        return self._average.widen()

    def recall(self, earlier: Bound) -> None:
        self._average.recall(earlier._average if isinstance(earlier, LipschitzBound) else earlier)

    def distribution(self, samples: Worst, ground: Ground, radius: float, criterion: MeanCVaR, allowed: float) -> Worst:
        """For a loss without columns: move the sample that gives up least by taking every term's steepest piece."""
        steep = [np.where(_steepest(ground, term), term.values(samples.points), -np.inf) for term in self._loss]
        costs = loss_values(self._loss, samples.points)
        order = np.argsort(-costs)
        in_tail = np.count_nonzero(np.cumsum(samples.weights[order])[:-1] < 1 - criterion.level - 1e-12)
        threshold = float(costs[order[in_tail]])
        (factor, offset), heights = criterion.branches[-1], criterion.bent(costs, threshold)
        deficits = heights - factor * np.sum([values.max(axis=1) for values in steep], axis=0) - offset * threshold

        def ray(_: int, atom: int) -> Floats:
            slope = np.zeros((1, ground.dimension))
            for term, values in zip(self._loss, steep, strict=True):
                slope[0, term.coordinates] = term.certain[1][values[atom].argmax()]
            return ground.metric.steepest(slope)[0]

        worst = replace(samples, ceiling=samples.ceiling + self.gain(np.ones(1)))
        return escaped(worst, self._loss, criterion, heights, deficits[None, :], ray, radius, allowed)
