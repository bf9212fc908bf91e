"""Convex piecewise affine losses: sums of maxima of pieces that are affine in the parameters and in the columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.sparse.csgraph import connected_components

from robustopt.ambiguity.criteria import MeanCVaR
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    add,
    as_constants,
    at,
    constants,
    empty,
    entry_rows,
    from_entries,
    picker,
    repeated,
    runs,
    scale_rows,
    stack,
    sum_rows,
    widen,
    with_data,
)
from robustopt.solvers.control import Solution

TRACE = 1e-4
"""The largest share of a probability that may be put down to a solver's rounding."""
_LONG = 8


@dataclass(frozen=True)
class Maximum:
    """max over k of base[k] + Σ_j slopes[k·size + j]·δ[coordinates[j]], each row being an expression."""

    coordinates: Ints
    base: Matrix
    slopes: Matrix

    @property
    def count(self) -> int:
        return int(self.base.shape[0])

    @property
    def size(self) -> int:
        return len(self.coordinates)

    def numbers(self, x: Floats) -> tuple[Floats, Floats]:
        """The base, and the slopes (pieces × coordinates), at a point."""
        return at(self.base, x), at(self.slopes, x).reshape(self.count, self.size)

    @property
    def certain(self) -> tuple[Floats, Floats]:
        """The parts of ``numbers`` that hold no column."""
        return constants(self.base), constants(self.slopes).reshape(self.count, self.size)

    def at(self, x: Floats) -> "Maximum":
        base, slopes = self.numbers(x)
        return Maximum(self.coordinates, as_constants(base), as_constants(slopes.ravel()))

    def values(self, points: Floats) -> Floats:
        """Points × pieces, of a maximum that holds no columns."""
        base, slopes = self.certain
        return base + points[:, self.coordinates] @ slopes.T

    def take(self, pieces: Ints, factors: Floats | None = None) -> "Maximum":
        base, slopes = self.base[pieces], self.slopes[runs(pieces, self.size)]
        if factors is not None:
            base, slopes = scale_rows(base, factors), scale_rows(slopes, np.repeat(factors, self.size))
        return Maximum(self.coordinates, base, slopes)

    def on(self, coordinates: Ints) -> "Maximum":
        """The slopes on these coordinates alone, which are sorted and may be new."""
        if np.array_equal(coordinates, self.coordinates):
            return self
        if not self.size:
            return Maximum(coordinates, self.base, empty(self.count * len(coordinates), 1))
        place = np.minimum(np.searchsorted(self.coordinates, coordinates), self.size - 1)
        chosen = picker(place, self.size, self.coordinates[place] == coordinates)
        return Maximum(coordinates, self.base, repeated(chosen, self.count) @ self.slopes)

    def plus(self, other: "Maximum") -> "Maximum":
        """The sum, with a piece for each pair of pieces."""
        coordinates = np.union1d(self.coordinates, other.coordinates)
        pairs = np.divmod(np.arange(self.count * other.count), other.count)
        left, right = (part.on(coordinates).take(pieces) for part, pieces in zip((self, other), pairs, strict=True))
        return Maximum(coordinates, add(left.base, right.base), add(left.slopes, right.slopes))

    def shortened(self, builder: Builder) -> "Maximum":
        """With a column in place of each long expression, which every sample's row would otherwise repeat."""
        return replace(self, base=_shortened(builder, self.base), slopes=_shortened(builder, self.slopes))


Loss = Sequence[Maximum]
"""The sum of its terms. A term with several pieces has a coordinate."""

_ZERO = Maximum(np.zeros(0, dtype=np.intp), empty(1, 1), empty(0, 1))


def _shortened(builder: Builder, expressions: Matrix) -> Matrix:
    is_long = np.diff(expressions.indptr) >= _LONG
    if not len(long := np.flatnonzero(is_long)):
        return expressions
    columns = builder.columns(len(long), role="coefficient")
    builder.rows(add(expressions[long], -columns), equality=True, role="coefficient_is")
    short = with_data(expressions, expressions.data * ~is_long[entry_rows(expressions)])
    return add(short, sum_rows(columns, long, len(is_long)))


def loss_values(loss: Loss, points: Floats) -> Floats:
    return np.sum([term.values(points).max(axis=1) for term in loss], axis=0)


def disjoint(loss: Loss, most: int, together: Ints | None = None) -> Loss | None:
    """The loss as terms that share no coordinate, or as one term on the coordinates ``together``.

    None if a term would have more than ``most`` pieces.
    """
    bent = [term for term in loss if term.count > 1]
    affine = reduce(Maximum.plus, [term for term in loss if term.count == 1] or [_ZERO])
    labels = np.zeros(len(bent), dtype=np.intp)
    if together is None and len(bent) > 1:
        used = np.concatenate([term.coordinates for term in bent])
        owner = np.repeat(np.arange(len(bent)), [term.size for term in bent])
        touches = from_entries(owner, used, 1.0, (len(bent), used.max() + 1))
        labels = connected_components(touches @ touches.T, directed=False)[1]
    groups = [[bent[i] for i in np.flatnonzero(labels == label)] for label in np.unique(labels)]
    if any(math.prod(term.count for term in group) > most for group in groups):
        return None
    terms = [reduce(Maximum.plus, group) for group in groups]
    if len(terms) < 2:
        whole = reduce(Maximum.plus, [*terms, affine])
        return [whole.on(together) if together is not None else whole if whole.size else whole.on(np.zeros(1, int))]
    rest = np.setdiff1d(affine.coordinates, np.concatenate([term.coordinates for term in terms]))
    slopes = replace(affine, base=_ZERO.base)
    terms = [term.plus(slopes.on(term.coordinates)) for term in terms]
    return [*terms, affine.on(rest)] if len(rest) else [terms[0].plus(affine.on(rest)), *terms[1:]]


def add_threshold(builder: Builder, criterion: MeanCVaR) -> Matrix:
    """The τ of ``criterion.branches``."""
    return builder.columns(1, role="value_at_risk") if len(criterion.branches) > 1 else empty(1, 1)


def under(loss: Loss, criterion: MeanCVaR, threshold: Matrix) -> list[Loss]:
    """Losses whose maximum has the criterion as its least mean over ``threshold``. A lone term gives one loss."""

    def branch(term: Maximum, factor: float, offset: float) -> Maximum:
        pieces = np.arange(term.count if factor else 1)
        scaled = term.take(pieces, np.full(len(pieces), factor))
        return replace(scaled, base=add(scaled.base, offset * threshold[0 * pieces]))

    if len(criterion.branches) == 1:
        return [loss]
    sums = [[branch(term, a, b / len(loss)) for term in loss] for a, b in criterion.branches]
    if len(loss) > 1:
        return list(sums)
    bases, slopes = (stack([getattr(terms[0], part) for terms in sums]) for part in ("base", "slopes"))
    return [[Maximum(loss[0].coordinates, bases, slopes)]]


class Highest:
    """``value`` has an expression for each owner, whose least value is the highest of its ``rows``.

    It is the owner's first row plus a slack, which saves that row. ``owner`` is sorted, and skips no number.
    """

    def __init__(self, builder: Builder, rows: Matrix, owner: Ints) -> None:
        self.rows, self._owner, self._start = rows, owner, builder.height
        self._later = np.diff(owner, prepend=-1) == 0
        if not self._later.any():
            self.value = rows
            return
        several = np.unique(owner[self._later])
        slack = builder.columns(len(several), 0.0, role="slack")
        self.value = add(rows[~self._later], sum_rows(slack, several, owner[-1] + 1))
        builder.rows(add(rows[self._later], -self.value[owner[self._later]]), role="piece")

    @classmethod
    def among(cls, builder: Builder, candidates: Sequence[Matrix]) -> "Highest":
        """The highest of each row over equally tall matrices."""
        order = np.arange(len(candidates) * candidates[0].shape[0]).reshape(len(candidates), -1).T.ravel()
        return cls(builder, stack(candidates)[order], np.arange(len(order)) // len(candidates))

    def shares(self, solution: Solution, totals: Floats, threshold: Matrix, trace: float = TRACE) -> Floats:
        """Each row's part of its owner's probability, when the cost is ``totals`` @ ``value``."""
        assert solution.x is not None and solution.duals is not None
        shares, owner = np.zeros(len(self._owner)), self._owner
        masses = np.maximum(0.0, solution.duals[self._start : self._start + np.count_nonzero(self._later)])
        shares[self._later] = masses / np.where(totals > 0, totals, np.inf)[owner[self._later]]
        shares[~self._later] = np.maximum(0.0, 1 - np.bincount(owner, shares))
        # An interior point leaves a trace of probability on every row. It is told from a true share by its slack.
        values = at(self.rows, solution.x)
        slack = (at(self.value, solution.x)[owner] - values) / (np.abs(values).max() or 1.0)
        shares[(shares < trace) & (shares <= slack + 1e-13)] = 0.0
        shares /= np.bincount(owner, shares)[owner]
        # The owners that are split make up for it, so that the tail has its exact probability.
        pulls, masses = at(self.rows, widen(threshold, len(solution.x)).toarray()[0]), shares * totals[owner]
        spread = pulls - np.bincount(owner, shares * pulls)[owner]
        if (variance := masses @ spread**2) > 1e-12:
            shares *= 1 - np.clip(masses @ pulls / variance * spread, -0.5, 0.5)
        return shares / np.bincount(owner, shares)[owner]


def couple(terms: Sequence[tuple[Ints, Floats]]) -> tuple[Floats, list[Ints]]:
    """Join the ways in which several terms split the same samples.

    Each term gives the sorted samples of its parts, and their shares, which sum to 1 for each sample. Returns the
    share of each joint part, and for each term the part that it takes there.
    """
    if len(terms) == 1:
        return terms[0][1], [np.arange(len(terms[0][1]))]
    ends = []
    for samples, shares in terms:
        number, running = np.unique(samples, return_inverse=True)[1], np.cumsum(shares)
        last = np.diff(number, append=-1) != 0
        within = running - np.concatenate([[0.0], running[last]])[number]
        ends.append(number + np.where(last, 1.0, np.minimum(within, 1.0)))
    cuts = np.unique(np.concatenate(ends))
    return np.diff(cuts, prepend=0.0), [np.searchsorted(end, cuts) for end in ends]
