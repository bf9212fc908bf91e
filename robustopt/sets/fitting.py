"""Choose an uncertainty set from samples, or from a wanted probability."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from robustopt.conic.quadratic import check_dense
from robustopt.conic.sparse import Floats
from robustopt.errors import SetError
from robustopt.sets.arguments import with_current_arguments
from robustopt.sets.intersection import Part
from robustopt.sets.labels import Labels, Numbers
from robustopt.sets.standard import Box, Budget, Ellipsoid, Polyhedron, UncertaintySet

_CHECK_CONFIDENCE = 0.95


@dataclass(frozen=True, repr=False)
class FittedSet(UncertaintySet):
    """A set fitted to samples. Use it like any other set.

    Attributes
    ----------
    set : the Box, Budget or Ellipsoid itself.
    coverage : the share of the held-out samples that lie in it.
    interval : a 95% Clopper-Pearson interval for its true coverage, from those samples.
    held_out : how many there were. They had no part in the fit.
    """

    set: UncertaintySet
    coverage: float
    interval: tuple[float, float]
    held_out: int

    def parts(self, labels: Labels) -> list[Part]:
        return self.set.parts(labels)

    def __repr__(self) -> str:
        return f"FittedSet({self.set!r}, covering {self.coverage:.1%} of {self.held_out} held-out samples)"


def fit_set(
    samples: Any,
    kind: Literal["box", "budget", "ellipsoid"],
    coverage: float = 0.95,
    *,
    confidence: float | None = None,
    held_out: float = 0.25,
    seed: int = 0,
) -> FittedSet:
    """A set that holds a new sample with probability at least ``coverage``.

    ``samples`` (samples × parameters; a DataFrame keeps its labels) must be independent draws from one
    distribution. They are shuffled with ``seed``, and the share ``held_out`` is kept for the check. Half of the
    rest fix the set's centre and shape, and the other half its size, by an order statistic. The coverage then
    holds on average over the samples drawn; with ``confidence``, it holds with that probability.
    """
    from scipy.stats import binom, binomtest  # slow to load

    if kind not in ("box", "budget", "ellipsoid"):
        raise SetError(f"`kind` is {kind!r}; use 'box', 'budget' or 'ellipsoid'.")
    for name, share in (("coverage", coverage), ("held_out", held_out), ("confidence", confidence)):
        if share is not None:
            check_share(share, name)
    check_seed(seed)
    given = Numbers.read(samples, "`samples`")
    if given.values.ndim not in (1, 2) or not given.values.size:
        raise SetError(f"`samples` has the shape {given.values.shape}; give a row for each sample.")
    table = np.random.default_rng(seed).permutation(given.values.reshape(len(given.values), -1))
    spare = max(1, round(held_out * len(table)))
    check, shaping, sizing = np.split(table, [spare, spare + (len(table) - spare) // 2])

    count = len(sizing)
    rank = np.ceil((count + 1) * coverage - 1e-9) if confidence is None else binom.ppf(confidence, count, coverage) + 1
    if rank > count or len(shaping) < 2:
        least = coverage / (1 - coverage) if confidence is None else np.log1p(-confidence) / np.log(coverage)
        needed = np.ceil(2 * max(2, np.ceil(least - 1e-9)) / (1 - held_out)) + 1
        raise SetError(
            f"{len(table)} samples cannot support a coverage of {coverage:g}; give {needed:.0f}, or ask for less."
        )
    # A parameter that looks constant in one half may move in the other, and needs a scale all the same.
    center, spread, overall = shaping.mean(axis=0), shaping.std(axis=0), np.vstack([shaping, sizing]).std(axis=0)
    fixed = np.ptp(np.vstack([shaping, sizing]), axis=0) == 0
    center = np.where(fixed, shaping[0], center)
    spread = np.where(fixed, 0.0, np.where(np.ptp(shaping, axis=0) > 0, spread, overall))

    def scaled(points: Floats) -> Floats:
        return (points - center)[:, ~fixed] / spread[~fixed]

    if kind == "ellipsoid":
        check_dense(len(fixed), "The `kind` 'ellipsoid'", "Fit a 'box' or a 'budget'")
    budget, shape = np.inf, np.eye(int(np.sum(~fixed)) if kind == "ellipsoid" else 0)
    if kind == "budget" and not fixed.all():
        total, largest = (np.quantile(np.linalg.norm(scaled(shaping), p, axis=1), coverage) for p in (1, np.inf))
        budget = total / largest if largest else 1.0
    if kind == "ellipsoid" and len(shape):
        # Shrinking towards the diagonal keeps the shape regular when samples are few or parameters move together.
        shrink = min(1.0, len(shape) / len(shaping)) ** 2
        shape = (1 - shrink) * scaled(shaping).T @ scaled(shaping) / len(shaping) + shrink * shape

    def scores(points: Floats) -> Floats:
        z = np.abs(signed := scaled(points))
        if kind == "ellipsoid":
            inner = np.sqrt(np.sum(signed * np.linalg.solve(shape, signed.T).T, axis=1))
        else:
            inner = np.maximum(z.max(axis=1, initial=0.0), z.sum(axis=1) / budget)
        return np.where((points == center)[:, fixed].all(axis=1), inner, np.inf)

    size = float(np.sort(scores(sizing))[int(rank) - 1])
    keys = given.keys if given.values.ndim == 2 else None

    def labelled(values: Floats) -> Any:
        if keys is None:
            return values
        return pd.Series(values, index=keys) if values.ndim == 1 else pd.DataFrame(values, index=keys, columns=keys)

    fitted: UncertaintySet
    if kind == "box":
        fitted = Box(labelled(center - size * spread), labelled(center + size * spread))
    elif kind == "budget":
        fitted = Budget(labelled(center), labelled(size * spread), budget)
    else:
        axes = np.diag(spread)[:, ~fixed]
        fitted = Ellipsoid(labelled(center), labelled(axes @ shape @ axes.T), size)
    inside = int(np.count_nonzero(scores(check) <= size))
    interval = binomtest(inside, spare).proportion_ci(_CHECK_CONFIDENCE)
    return FittedSet(fitted, inside / spare, (float(interval.low), float(interval.high)), spare)


def budget_for_violation(count: int, probability: float) -> float:
    """The least budget at which a static row with ``count`` uncertain parameters fails with at most ``probability``.

    This inverts the binomial bound of Bertsimas and Sim (2004, Theorem 3). It assumes that the parameters are
    independent, symmetric about the centre, and within their deviations. A budget of ``count`` never fails.
    """
    from scipy.stats import binom  # slow to load

    if not isinstance(count, Integral) or not 1 <= count <= 10_000_000:
        raise SetError(f"`count` is {count!r}; give the number of uncertain parameters, from 1 to 10,000,000.")
    check_share(probability, "probability")
    # At ν = (budget + count) / 2 the bound is P(heads ≥ ν), and it is linear between whole ν.
    heads = np.arange(count, count // 2 - 1, -1)
    return max(0.0, 2 * float(np.interp(probability, binom.sf(heads - 1, count, 0.5), heads)) - count)


class CentralLimit(UncertaintySet):
    """|Σ (ξ − mean)| ≤ gamma·√(Σ std²), with each |ξ − mean| ≤ within·std (Bandi and Bertsimas, 2012).

    For many independent parameters the sum is nearly normal, so a ``gamma`` of 1.96 holds it 95% of the time.
    """

    def __init__(self, mean: Any, std: Any, gamma: float, within: float = 3) -> None:
        self._mean = Numbers.read(mean, "CentralLimit mean")
        self._std = Numbers.read(std, "CentralLimit std", signed=False)
        self._gamma = Numbers.read(gamma, "CentralLimit gamma", signed=False).scalar()
        self._within = Numbers.read(within, "CentralLimit within", signed=False).scalar()

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        mean, std = self._mean.vector(labels), self._std.vector(labels)
        signs, room = np.array([1.0, -1.0]), self._gamma * np.linalg.norm(std)
        total = Polyhedron(np.outer(signs, np.ones(len(mean))), signs * mean.sum() + room)
        return (Box(mean - self._within * std, mean + self._within * std) & total).parts(labels)


def check_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or seed < 0:
        raise SetError(f"`seed` is {seed!r}; give a whole number that is 0 or more.")
    return int(seed)


def check_share(value: Any, name: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise SetError(f"`{name}` is {value!r}; give a share above 0 and below 1.")
