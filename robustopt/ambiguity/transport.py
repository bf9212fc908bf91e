"""Optimal transport between two weighted samples."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustopt.ambiguity.metric import MetricChoice, read_weights
from robustopt.conic.sparse import Floats, Ints, Matrix, from_entries
from robustopt.errors import SetError, SolverError
from robustopt.sets.labels import Labels, Numbers

MOST_PAIRS = 100_000_000
_PIVOTS = 2**62
_BALANCE = 1e-9


@dataclass(frozen=True)
class Transport:
    """``plan[i, j]`` is the probability moved from source i to target j, as a sparse array.

    ``cost`` is Σ plan × length^order, and ``distance`` its root; at order inf both are the longest move. They are
    infinite, and the plan is None, if the coordinates that may not move allow no plan.
    """

    cost: float
    distance: float
    plan: Matrix | None


class TransportProblem:
    """The arguments of ``transport``, checked. ``groups`` are the sources and targets that may be joined."""

    def __init__(
        self, source: Any, target: Any, source_weights: Any, target_weights: Any, norm: Any, order: float, scale: Any
    ) -> None:
        given = Numbers.read(source, "transport source"), Numbers.read(target, "transport target")
        for part in given:
            if not part.values.size or part.values.ndim not in (1, 2):
                raise SetError(f"{part.field} has the shape {part.values.shape}; give a row for each sample.")
        keys = next((part.keys for part in given if part.keys and part.values.ndim == 2), None)
        width = given[0].values.reshape(len(given[0].values), -1).shape[1]
        self._labels = Labels.of(keys or range(width))
        self.source, self.target = (part.rows(self._labels) for part in given)
        if len(self.source) * len(self.target) > MOST_PAIRS:
            raise SetError(
                f"transport source × target is {len(self.source):,} × {len(self.target):,} pairs, past the limit of "
                f"{MOST_PAIRS:,}; give fewer samples, or merge near ones and add up their weights."
            )
        self.source_weights = read_weights(source_weights, given[0], len(self.source), "transport source_weights")
        self.target_weights = read_weights(target_weights, given[1], len(self.target), "transport target_weights")
        self.order = Numbers.read(order, "transport order", infinite=True).scalar()
        if self.order <= 0:
            raise SetError(f"transport order is {self.order:g}; give a power above 0, or inf.")

        self._scale, self._local = scale, None
        if not callable(norm) and np.ndim(norm) == 3:
            if len(norm) != len(self.source):
                raise SetError(
                    f"transport norm has {len(norm)} matrices; give one for each of the {len(self.source)} sources."
                )
            self._local = list(norm)
        elif callable(norm):
            self._local = [norm(point) for point in self.source]
        self._metric = self._resolved(2 if self._local else norm)
        fixed = np.delete(np.vstack([self.source, self.target]), self._metric.moving, axis=1)
        # Atoms that came through a solver or a shift differ from their samples in the last bits.
        sizes = np.abs(fixed).max(axis=0, initial=0.0)
        ranks = [_ranks(column, 1e-12 * size) for column, size in zip(fixed.T, sizes, strict=True)]
        kind = np.unique(np.column_stack([np.zeros(len(fixed)), *ranks]), axis=0, return_inverse=True)[1].ravel()
        members = [_members(part, kind.max() + 1) for part in np.split(kind, [len(self.source)])]
        self.groups: list[tuple[Ints, Ints]] = list(zip(*members, strict=True))

    def _resolved(self, norm: Any) -> Any:
        return MetricChoice(norm, self._scale, "transport").resolve(self._labels, self.source, self.source_weights)

    def lengths(self, sources: Ints, targets: Ints) -> Floats:
        """Sources × targets."""
        from scipy.spatial.distance import cdist  # slow to load

        metric = self._metric
        if self._local is None and metric.norm in (1, 2, np.inf) and len(metric.moving):
            return cdist(
                metric.whitened(self.source[sources]), metric.whitened(self.target[targets]), "minkowski", p=metric.norm
            )
        metrics = (metric if self._local is None else self._resolved(self._local[i]) for i in sources)
        return np.array(
            [own.lengths(self.target[targets] - self.source[i]) for own, i in zip(metrics, sources, strict=True)]
        )


def _ranks(values: Floats, tolerance: float) -> Ints:
    levels = np.unique(values)
    return np.cumsum(np.diff(levels, prepend=-np.inf) > tolerance, dtype=np.intp)[np.searchsorted(levels, values)]


def _members(kind: Ints, count: int) -> list[Ints]:
    return np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind, minlength=count))[:-1])


def transport(
    source: Any,
    target: Any,
    source_weights: Any = None,
    target_weights: Any = None,
    *,
    norm: Any | Callable[[Floats], Any] = 2,
    order: float = 1,
    scale: Any = None,
) -> Transport:
    """The cheapest plan: min Σ plan[i, j]·‖target[j] − source[i]‖^order, with the two weights as its margins.

    Parameters
    ----------
    source, target : samples × coordinates, or flat for one coordinate. DataFrames are matched by label.
    source_weights, target_weights : probabilities; equal by default.
    norm : as for ``Wasserstein``, where "mahalanobis" takes the source's covariance. A cost that depends on the
        state is a function from a source point to its matrix A, or an array of one matrix for each source.
    order : any power above 0, or inf for the plan whose longest move is shortest.
    scale : each coordinate's unit, by which its move is divided. With 0, it may not move.
    """
    problem = TransportProblem(source, target, source_weights, target_weights, norm, order, scale)
    order, entries = problem.order, []
    for sources, targets in problem.groups:
        supply, demand = problem.source_weights[sources], problem.target_weights[targets]
        if abs(supply.sum() - demand.sum()) > _BALANCE:
            return Transport(math.inf, math.inf, None)
        if not (supply.any() and demand.any()):
            continue
        lengths = problem.lengths(sources, targets)
        plan = (
            _shortest_longest(supply, demand, lengths)
            if order == np.inf
            else _least_power(supply, demand, lengths, order)
        )
        i, j = np.nonzero(plan)
        entries.append((sources[i], targets[j], plan[i, j], lengths[i, j]))
    i, j, masses, lengths = map(np.concatenate, zip(*entries, strict=True))
    plan = from_entries(i, j, masses, (len(problem.source), len(problem.target)))
    longest = lengths.max()
    if order == np.inf or not longest:
        return Transport(float(longest), float(longest), plan)
    distance = longest * (masses @ (lengths / longest) ** order) ** (1 / order)
    with np.errstate(over="ignore"):
        return Transport(float(distance**order), float(distance), plan)


def _least_power(supply: Floats, demand: Floats, lengths: Floats, order: float) -> Floats:
    """Beside moves that no good plan makes, a high power hides the differences among the rest. So while a plan's moves
    are all far cheaper than the dearest, it is found again with those capped. That is exact if it avoids them."""
    cap = lengths.max() or 1.0
    plan = _cheapest(supply, demand, (lengths / cap) ** order)
    while 0 < (lower := lengths[plan > 0].max() * 1e3 ** (1 / max(1.0, order))) < cap / 1e3 ** (1 / max(1.0, order)):
        finer = _cheapest(supply, demand, (np.minimum(lengths, lower) / lower) ** order)
        if lengths[finer > 0].max() > lower:
            break
        plan, cap = finer, lower
    return plan


def _cheapest(supply: Floats, demand: Floats, costs: Floats) -> Floats:
    """POT's network simplex, with its iteration cap out of reach, and refused unless it reports an optimum."""
    import ot  # slow to load

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        plan, log = ot.emd(
            supply, demand, costs, numItermax=_PIVOTS, log=True, center_dual=False, check_marginals=False
        )
    if log["warning"] is not None:
        raise SolverError(f"POT did not find the optimal plan: {log['warning']}")
    return np.asarray(plan)


def _shortest_longest(supply: Floats, demand: Floats, lengths: Floats) -> Floats:
    """Bisect for the least length that lets all the probability move."""
    levels = np.unique(lengths)
    low, high, best = 0, len(levels) - 1, None
    while low < high or best is None:
        middle = (low + high) // 2
        too_long = lengths > levels[middle]
        plan = _cheapest(supply, demand, too_long * 1.0)
        if plan[too_long].sum() <= 1e-13:
            high, best = middle, plan * ~too_long
        else:
            low = middle + 1
    return best
