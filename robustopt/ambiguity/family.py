"""What every set of distributions owes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.ambiguity.loss import Loss, Maximum
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Matrix, row_max, weighted
from robustopt.sets.intersection import Placed

ATTAINMENT = 1e-7
"""By default, how far below a supremum that is not attained a distribution may be, as a share of it or of 1."""


@dataclass(frozen=True)
class Worst:
    """A distribution in the set: ``points`` are deviations, each moved from the sample in ``sources``.

    No distribution has a criterion above ``ceiling``. With a ``ray``, the last point was reached along it.
    For samples, ``ceiling`` is the criterion's dual at ``threshold`` and the ``price`` of transport, in which
    each sample counts for ``heights``.
    """

    ceiling: float
    points: Floats
    weights: Floats
    sources: Ints | None = None
    attained: bool = True
    ray: Floats | None = None
    price: float = 0.0
    threshold: float = 0.0
    heights: Floats = field(default_factory=lambda: np.zeros(0))


class Bound(ABC):
    """The worst criterion / total of one loss, as a relaxation that tightens until it is exact where it matters."""

    rehearsing = False
    """Set while integers are relaxed, when a solution can teach but needs no proof."""

    @property
    def note(self) -> str:
        """What the last ``refine`` proved besides the value."""
        return ""

    @property
    def complete(self) -> bool:
        """Whether the relaxation is exact everywhere."""
        return True

    @abstractmethod
    def add_to(self, builder: Builder) -> Matrix:
        """Returns an expression whose least value is at most the worst case, and equal to it once ``completed``."""

    @abstractmethod
    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        """A proved ceiling on the worst case at a solution of the last program, and whether the relaxation changed.

        The ceiling is infinite if none is proved. Nothing changes once it is within ``tolerance`` of the relaxation's
        value, or of ``enough``.
        """

    def widen(self) -> bool:
        """Tighten the relaxation without a solution to go by. False if there is no way to."""
        return False

    def fall_back(self) -> bool:
        """After a solver has failed on the relaxation, or left a gap: change to another, if there is one."""
        return False

    def completed(self) -> Self:
        while self.widen():
            pass
        return self

    def recall(self, earlier: "Bound") -> None:  # noqa: B027
        """Start from what was learnt for the same loss and samples at another radius."""


@dataclass
class _Rescaled(Bound):
    """``inner`` is for the loss divided by ``unit``."""

    inner: Bound
    unit: float

    @property
    def note(self) -> str:
        return self.inner.note

    @property
    def complete(self) -> bool:
        return self.inner.complete

    def add_to(self, builder: Builder) -> Matrix:
        return self.unit * self.inner.add_to(builder)

    def refine(self, x: Floats, tolerance: float, enough: float = -math.inf) -> tuple[float, bool]:
        ceiling, changed = self.inner.refine(x, tolerance / self.unit, enough / self.unit)
        return self.unit * ceiling, changed

    def widen(self) -> bool:
        return self.inner.widen()

    def fall_back(self) -> bool:
        return self.inner.fall_back()

    def recall(self, earlier: Bound) -> None:
        self.inner.recall(earlier.inner if isinstance(earlier, _Rescaled) else earlier)


class Ambiguity(ABC):
    """A set of distributions of δ, the parameters' deviation from ``origin``. ``spread`` is each one's typical size."""

    origin: Floats
    spread: Floats

    @property
    def mean(self) -> Floats:
        """The mean of the distribution at the set's centre."""
        return self.origin

    @abstractmethod
    def reach(self) -> list[Placed]:
        """Factors that hold just the points to which some distribution in the set gives mass."""

    @abstractmethod
    def scale_parameters(self, units: Floats) -> "Ambiguity":
        """Return the set of distributions of the parameters divided by ``units``."""

    def admits(self, point: Floats) -> bool:
        """Whether a realisation is in the support that the user gave."""
        return True

    @abstractmethod
    def arranged(self, loss: Loss) -> Loss | None:
        """The loss in the terms that ``bound`` takes; None if that needs too many pieces."""

    def bound(self, builder: Builder, loss: Loss, criterion: MeanCVaR) -> Bound:
        """Add the columns that every relaxation of an ``arranged`` loss shares."""
        loss, unit = self._in_units(loss)
        return _Rescaled(self._bound(builder, loss, criterion), unit)

    def worst(self, loss: Loss, criterion: MeanCVaR, tolerance: float = ATTAINMENT) -> Worst:
        """The worst distribution for an ``arranged`` loss that holds no columns."""
        loss, unit = self._in_units(loss)
        worst = self._worst(loss, criterion, lambda ceiling: tolerance * max(min(1.0, 1 / unit), abs(ceiling)))
        return replace(
            worst, **{name: unit * getattr(worst, name) for name in ("ceiling", "price", "threshold", "heights")}
        )

    def _in_units(self, loss: Loss) -> tuple[Loss, float]:
        """The loss divided by a power of two, after which it typically swings by 1 to 16, as solvers like."""
        swings = np.concatenate(
            [row_max(term.slopes) * np.tile(self.spread[term.coordinates], term.count) for term in loss]
        )
        typical = np.median(swings[swings > 1e-9 * swings.max()]) if swings.any() else 1.0
        # A swing that is lost beside the base, as between samples that differ by rounding, must not blow the base up.
        typical = max(typical, min(1.0, 1e-7 * max(np.abs(term.base.data).max(initial=0.0) for term in loss)))
        unit = float(np.exp2(np.round(np.log2(typical / np.clip(typical, 1, 16)))))
        return [Maximum(term.coordinates, term.base / unit, term.slopes / unit) for term in loss], unit

    @abstractmethod
    def _bound(self, builder: Builder, loss: Loss, criterion: MeanCVaR) -> Bound: ...

    @abstractmethod
    def _worst(self, loss: Loss, criterion: MeanCVaR, allowed: Callable[[float], float]) -> Worst:
        """``allowed`` says how far below a supremum that is not attained the distribution may be."""

    @abstractmethod
    def probability(self, rows: Maximum) -> float:
        """A ceiling on the probability that a maximum without columns is above 0. With samples, the least one."""


class Sampled(Ambiguity):
    """The distributions within ``radius`` of ``samples`` (deviations) with positive ``weights``."""

    samples: Floats
    weights: Floats
    radius: float

    @property
    def mean(self) -> Floats:
        return self.origin + self.weights @ self.samples

    @property
    @abstractmethod
    def is_finite(self) -> bool:
        """Whether every distribution stays on the samples."""

    @property
    @abstractmethod
    def natural_radius(self) -> float:
        """A radius at which the set is wide, around which others are tried."""

    @abstractmethod
    def resized(self, radius: float, weights: Floats | None = None) -> "Sampled":
        """The set with another radius, and other weights, of which some may be 0."""

    def add_worst_mean(self, builder: Builder, values: Matrix) -> Matrix:
        """An expression whose least value is the worst mean of one value a sample, over their probabilities."""
        return weighted(values, self.weights)

    def worst_probabilities(self, values: Floats) -> Floats:
        """The probabilities behind that worst mean."""
        return self.weights

    def reweighed(self, costs: Floats, criterion: MeanCVaR) -> Worst:
        """The worst probabilities for the samples, when they stay where they are and have these costs."""
        value = criterion.average(costs, self.weights)
        return Worst(value, self.samples, self.weights, np.arange(len(costs)))
