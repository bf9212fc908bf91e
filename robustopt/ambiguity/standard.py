"""The sets of distributions that users write.

Samples are a table with a row for each: a 2-D array with a column for each parameter, or a DataFrame matched by label.
With one of these sets, the objective is the worst expected value, or another criterion, and every row that is no
chance constraint holds with probability 1 under each distribution in the set.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from robustopt.ambiguity.divergence import ChiSquareBall, DivergenceBall, KullbackLeiblerBall, TotalVariationBall
from robustopt.ambiguity.family import Ambiguity
from robustopt.ambiguity.ground import Ground
from robustopt.ambiguity.metric import MetricChoice, read_weights
from robustopt.ambiguity.moments import MomentSet
from robustopt.ambiguity.support import Support
from robustopt.ambiguity.wasserstein import WassersteinBall
from robustopt.conic.quadratic import square_root
from robustopt.conic.sparse import Floats, Ints
from robustopt.errors import SetError
from robustopt.sets.arguments import ParametricSet, with_current_arguments
from robustopt.sets.intersection import Part
from robustopt.sets.labels import Labels, Numbers
from robustopt.sets.standard import UncertaintySet

MOST_SAMPLE_VALUES = 100_000_000


class AmbiguitySet(ParametricSet, ABC):
    """A set of distributions for the uncertain parameters."""

    @abstractmethod
    def resolve(self, labels: Labels) -> Ambiguity:
        """The set for the given coordinates."""

    def sample_labels(self, numbers: Ints) -> list[Any]:
        """What the user calls the resolved set's samples."""
        return list(numbers)

    def __and__(self, other: object) -> None:
        raise SetError(f"{type(self).__name__} is a set of distributions, and takes no `&`; pass a set as `support=`.")

    __rand__ = __and__


class _FromSamples(AmbiguitySet):
    def __init__(self, samples: Any, radius: float, weights: Any) -> None:
        self._kind = type(self).__name__
        self._samples = Numbers.read(samples, f"{self._kind} samples")
        self.radius = Numbers.read(radius, f"{self._kind} radius", signed=False).scalar()
        if not 0 < self._samples.values.size <= MOST_SAMPLE_VALUES:
            raise SetError(
                f"{self._kind} samples has {self._samples.values.size:,} values; give a row for each sample, with 1 to "
                f"{MOST_SAMPLE_VALUES:,} values in all."
            )
        # A flat list is one sample or many, by the number of parameters; its weights wait until that is known.
        self._given_weights = weights
        if weights is not None and self._samples.values.ndim != 1:
            self._given_weights = self._weights(len(np.atleast_1d(self._samples.values)))
        elif weights is not None:
            self._given_weights = self._weights(max(1, np.size(Numbers.read(weights, f"{self._kind} weights").values)))

    def _weights(self, count: int) -> Floats:
        return read_weights(self._given_weights, self._samples, count, f"{self._kind} weights")

    def _table(self, labels: Labels) -> tuple[Floats, Floats]:
        """The samples and their weights, with those of weight 0."""
        table = self._samples.rows(labels)
        return table, self._weights(len(table))

    def sample_labels(self, numbers: Ints) -> list[Any]:
        if self._given_weights is not None:
            numbers = np.flatnonzero(self._given_weights)[numbers]
        keys = self._samples.row_keys
        return numbers.tolist() if keys is None else [keys[number] for number in numbers]

    def __repr__(self) -> str:
        return f"{self._kind}({self._samples!r}, radius={self.radius:g})"


class Wasserstein(_FromSamples):
    """The distributions on ``support`` that the samples can be turned into with (E‖move‖^order)^(1/order) ≤ radius.

    Radius 0 is the sample average. A large radius on a bounded support is the robust problem.

    Parameters
    ----------
    samples : samples × parameters.
    radius : a distance, at every order. The transport budget of order 2 is ``radius**2``.
    norm : the p of a p-norm, from 1 to inf; a positive definite matrix A, for √(moveᵀ A move); or "mahalanobis",
        where A is the inverse of the samples' covariance.
    order : 1, 2, or inf, at which no sample moves further than ``radius``.
    support : any convex uncertainty set that holds the samples. It need not be bounded, as ``Box(0, inf)`` is not.
    weights : the samples' probabilities; equal by default.
    scale : each parameter's unit, by which its move is divided. With 0, it may not move.
    """

    def __init__(
        self,
        samples: Any,
        radius: float,
        norm: Any = 2,
        order: float = 1,
        support: UncertaintySet | None = None,
        weights: Any = None,
        *,
        scale: Any = None,
    ) -> None:
        super().__init__(samples, radius, weights)
        self._metric = MetricChoice(norm, scale, "Wasserstein")
        self._order = Numbers.read(order, "Wasserstein order", infinite=True).scalar()
        if self._order not in (1, 2, np.inf):
            raise SetError(f"Wasserstein order is {self._order:g}; use 1, 2 or inf.")
        self._support = _checked_support(support, "Wasserstein")

    @with_current_arguments
    def resolve(self, labels: Labels) -> WassersteinBall:
        table, weights = self._table(labels)
        parts = [] if self._support is None else self._support.parts(labels)
        origin = np.clip(weights @ table, table.min(axis=0), table.max(axis=0))
        samples = table - origin
        support = Support(parts, origin, np.abs(samples).max(axis=0))
        for i in np.flatnonzero(~support.contains(table))[:1] if parts else ():
            name = i if self._samples.row_keys is None else self._samples.row_keys[i]
            raise SetError(
                f"Wasserstein samples: sample {name} lies outside the support{_culprit(support, table[i], labels)}. "
                "Widen the support, or correct the sample."
            )
        metric = self._metric.resolve(labels, table, weights)
        if len(metric.moving) < len(labels) and not support.is_box:
            raise SetError("Wasserstein scale is 0 for a parameter, which needs a Box as the support, or none.")
        kept = slice(None) if weights.all() else weights > 0
        typical = float(weights @ metric.lengths(samples))
        metric = metric.in_units_of(typical if typical > 1e-9 * self.radius else self.radius or 1.0)
        ground = Ground(samples[kept], metric, support, self._order)
        return WassersteinBall(ground, weights[kept], self.radius / metric.unit)

    def __repr__(self) -> str:
        support = "" if self._support is None else f", support={self._support!r}"
        return f"{super().__repr__()[:-1]}, {self._metric!r}, order={self._order:g}{support})"


def _checked_support(support: Any, owner: str) -> UncertaintySet | None:
    if not isinstance(support, UncertaintySet | None):
        raise SetError(f"{owner} support is {support!r}; give a convex set, such as Box(0, inf), or None.")
    return support


def _culprit(support: Support, point: Floats, labels: Labels) -> str:
    beyond = np.maximum(support.origin + support.lower - point, point - support.origin - support.upper)
    return f", with {labels.names[beyond.argmax()]} = {point[beyond.argmax()]:g}" if beyond.max() > 0 else ""


class _Divergence(_FromSamples):
    _ball: type[DivergenceBall]

    def __init__(self, samples: Any, radius: float, weights: Any = None) -> None:
        super().__init__(samples, radius, weights)

    @with_current_arguments
    def resolve(self, labels: Labels) -> DivergenceBall:
        table, weights = self._table(labels)
        origin = weights @ table
        return self._ball(origin, table[weights > 0] - origin, weights[weights > 0], self.radius)


class KullbackLeibler(_Divergence):
    """The probabilities p on the samples with Σ p log(p / w) ≤ radius, where w are their ``weights``."""

    _ball = KullbackLeiblerBall


class ChiSquare(_Divergence):
    """The probabilities p on the samples with Σ (p − w)² / w ≤ radius, where w are their ``weights``."""

    _ball = ChiSquareBall


class TotalVariation(_Divergence):
    """The probabilities p on the samples with ½ Σ |p − w| ≤ radius, where w are their ``weights``, all above 0."""

    _ball = TotalVariationBall

    def __init__(self, samples: Any, radius: float, weights: Any = None) -> None:
        super().__init__(samples, radius, weights)
        if self._given_weights is not None and not self._given_weights.all():
            raise SetError(
                "TotalVariation weights has a 0, and such a sample could still gain probability. Give it a small "
                "weight above 0 to keep it, or leave the sample out."
            )


class MeanCovariance(AmbiguitySet):
    """The distributions with this mean and at most this covariance. A convex loss has the same worst case as with
    exactly this covariance, wherever the support allows it.

    A scalar or a vector as ``covariance`` gives only the variances, and leaves the correlations open. That form,
    like a single parameter, takes a ``Box`` as ``support``, and any number of pieces in the loss. A whole matrix
    takes an affine loss under any criterion, or the expectation of two pieces.
    """

    def __init__(self, mean: Any, covariance: Any, support: UncertaintySet | None = None) -> None:
        self._mean = Numbers.read(mean, "MeanCovariance mean")
        self._covariance = Numbers.read(covariance, "MeanCovariance covariance")
        self._support = _checked_support(support, "MeanCovariance")

    @with_current_arguments
    def resolve(self, labels: Labels) -> MomentSet:
        mean, covariance = self._mean.vector(labels), self._covariance.symmetric(labels)
        if (root := square_root(covariance)) is None:
            raise SetError("MeanCovariance covariance is not positive semidefinite; give a covariance, or variances.")
        marginal = self._covariance.values.ndim < 2 or len(labels) == 1
        parts: list[Part] = [] if self._support is None else self._support.parts(labels)
        support = Support(parts, mean, np.sqrt(covariance.diagonal()))
        if not (support.is_box if marginal else support.is_everything):
            raise SetError("MeanCovariance takes a support only as a Box, with a vector of variances; or give none.")
        if not support.contains(mean[None, :])[0]:
            raise SetError(
                f"MeanCovariance mean lies outside the support{_culprit(support, mean, labels)}. Correct one."
            )
        return MomentSet(support, root.T.tocsr(), marginal=marginal)

    def __repr__(self) -> str:
        support = "" if self._support is None else f", support={self._support!r}"
        return f"MeanCovariance({self._mean!r}, {self._covariance!r}{support})"
