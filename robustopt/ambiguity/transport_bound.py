"""The worst criterion over a Wasserstein ball, by its dual (Mohajerin Esfahani and Kuhn, 2018):

min over λ ≥ 0 of λ·radius^order + the mean over samples of sup over ξ of loss(ξ) − λ‖ξ − sample‖^order.
"""

import math
from collections.abc import Callable

import numpy as np

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.family import Bound
from robustopt.ambiguity.ground import Ground
from robustopt.ambiguity.lanes import Lanes
from robustopt.ambiguity.loss import Highest, Loss, add_threshold, under
from robustopt.ambiguity.stage import Stage
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, add, at, empty, stack, total, weighted
from robustopt.solvers.control import FEASIBILITY, Solution


class TransportBound(Bound):
    """A sample's height is the highest of ``sums``, each of which adds up the heights of its stages.

    The loss's terms share no coordinate, and there is only one unless the ground is separable.
    """

    def __init__(
        self, builder: Builder, ground: Ground, weights: Floats, radius: float, loss: Loss, criterion: MeanCVaR
    ) -> None:
        self.ground, self.weights, self.radius = ground, weights, radius
        self.threshold = add_threshold(builder, criterion)
        priced = radius > 0 and ground.order < np.inf
        self._price = builder.columns(1, 0.0, role="transport_price") if priced else empty(1, 1)
        self._budget = radius if ground.order == 1 else 1.0
        if len(criterion.branches) > 1 or len(loss) > 1 or loss[0].count > 1:
            loss = [term.shortened(builder) for term in loss]
        sums = under(loss, criterion, self.threshold)
        lanes = [Lanes(ground.take(term.coordinates), radius) for term in sums[0]]
        self.sums = [
            [Stage(own, weights, term, grouped=len(sums) == 1) for own, term in zip(lanes, terms, strict=True)]
            for terms in sums
        ]
        self.stages = [stage for stages in self.sums for stage in stages]
        self.price, self.heights = 0.0, weights[:0]
        """Those of the last solution refined, at which its ceiling is the dual's value."""

    def add_to(self, builder: Builder) -> Matrix:
        values = [[stage.add_to(builder, self._price) for stage in stages] for stages in self.sums]
        if len(values) > 1:
            self._highest = Highest.among(builder, [add(*own) for own in values])
            mean = weighted(self._highest.value, self.weights)
        else:
            mean = total(
                stack([weighted(own, stage.masses) for own, stage in zip(values[0], self.stages, strict=True)])
            )
        self._value = add(mean, self._budget * self._price)
        return self._value

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        price = max(float(at(self._price, x)[0]), 1e-12 if self.ground.order == 2 and self.radius else 0.0)
        self.price = max(stage.read(x, price) for stage in self.stages)
        self.heights = self._combined(lambda stage: stage.heights(self.price))
        self._ceiling = float(self._budget * self.price + self.weights @ self.heights)
        if self._ceiling <= max(at(self._value, x)[0], enough) + tolerance:
            return self._ceiling, False
        tolerance /= 2 * len(self.stages)
        changed = sum(stage.regroup(tolerance) for stage in self.stages)
        return self._ceiling, bool(changed or sum(stage.add_own_gains(tolerance) for stage in self.stages))

    def _combined(self, heights: Callable[[Stage], Floats]) -> Floats:
        return np.max([np.sum(list(map(heights, stages)), axis=0) for stages in self.sums], axis=0)

    @property
    def complete(self) -> bool:
        return all(stage.complete for stage in self.stages)

    @property
    def note(self) -> str:
        if self.ground.support.is_everything or not self.radius:
            return ""
        price = self.price
        if self.ground.order == 1:
            price = max(float(stage.lanes.ground.metric.rates(stage.slopes).max()) for stage in self.stages)
        heights = self._combined(lambda stage: stage.heights_without_support(price))
        slack = self._budget * price + self.weights @ heights <= self._ceiling + FEASIBILITY * abs(self._ceiling) + 1e-9
        return "The support does not bind the worst distribution: this decision costs the same without it." * bool(
            slack
        )

    def widen(self) -> bool:
        return bool(sum(stage.widen() for stage in self.stages))

    def recall(self, earlier: Bound) -> None:
        if not isinstance(earlier, TransportBound) or len(earlier.stages) != len(self.stages):
            return
        for stage, known in zip(self.stages, earlier.stages, strict=True):
            if stage.own.shape == known.own.shape and len(known.held) >= len(stage.held):
                stage.group, stage.held, stage.own = known.group, known.held, known.own & ~stage.lanes.exact[:, None]

    def masses(self, solution: Solution, trace: float) -> Floats:
        """Sums × samples: the probability that each sum takes."""
        if len(self.sums) == 1:
            return self.weights[None, :]
        shares = self._highest.shares(solution, self.weights, self.threshold, trace)
        return shares.reshape(len(self.weights), -1).T * self.weights
