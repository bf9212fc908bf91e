"""Checked data, and the weighted, centred forms of it that solvers work on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.linalg.lapack import dpocon

from robustopt.conic.sparse import Floats, Ints, group_sums

_VALUES_A_BLOCK = 500_000
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Sample:
    """``X`` is an array or a sparse array by columns. The ``weights`` count repeats of a row, and may be 0.

    The centred system is A = √w·(X − ``means``), b = √w·(y − ``level``). Without an intercept nothing is subtracted.
    Rows of weight 0 are zero there.
    """

    X: Any
    y: Floats
    weights: Floats
    has_intercept: bool

    @classmethod
    def of_system(cls, rows: Floats) -> Self:
        """From [A, b]."""
        return cls(rows[:, :-1], rows[:, -1], np.ones(len(rows)), False)

    @property
    def size(self) -> int:
        return int(self.X.shape[1])

    @property
    def is_tall(self) -> bool:
        return len(self.y) > 4 * self.size + 100

    @cached_property
    def roots(self) -> Floats:
        return np.sqrt(self.weights)

    @cached_property
    def means(self) -> Floats:
        return self.weights @ self.X / self.weights.sum() if self.has_intercept else np.zeros(self.size)

    @cached_property
    def level(self) -> float:
        used, mean = self.y[self.weights > 0], self.weights @ self.y / self.weights.sum()
        return float(min(max(mean, used.min()), used.max())) * self.has_intercept

    @cached_property
    def target(self) -> Floats:
        return self.roots * (self.y - self.level)

    @cached_property
    def target_spread(self) -> float:
        """The largest |y − ``level``|, or the size of y if it is constant."""
        return float(np.abs(self.y - self.level)[self.weights > 0].max()) or abs(self.level) or 1.0

    @cached_property
    def swings(self) -> Floats:
        """How far each feature gets from its mean."""
        used = self.X if self.weights.all() else self.X[self.weights > 0]
        ends = [end.toarray() if sp.issparse(end) else end for end in (used.max(axis=0), used.min(axis=0))]
        swings = np.abs(np.array(ends) - self.means).max(axis=0)
        return swings * (swings > 1e-14 * np.abs(self.means))

    def intercept(self, coef: Floats) -> float:
        """The best one for a sum of squares."""
        return self.level - float(self.means @ coef)

    def dense(self, rows: Any = slice(None)) -> Floats:
        return self.X[rows].toarray() if sp.issparse(self.X) else self.X[rows]

    def normalised(self) -> Self:
        """With weights that sum to 1."""
        return self.remembered(lambda _: replace(self, weights=self.weights / self.weights.sum()), "normalised")

    def remembered(self, function: Callable[[Self], _Value], key: Any = None) -> _Value:
        """``function`` of this sample, computed once for all the fits on a path."""
        known = vars(self).setdefault("_known", {})
        if (key := key or function) not in known:
            known[key] = function(self)
        return known[key]

    def distinct(self) -> "Sample":
        """The rows that count, in order, with repeats merged into their weights."""
        return self.merge_duplicates()[0]

    def merge_duplicates(self) -> tuple["Sample", Ints]:
        """Return ``distinct``, and the index in it of each row of positive weight."""
        used = np.flatnonzero(self.weights)
        rows, indices = np.unique(np.column_stack([self.dense(used), self.y[used]]), axis=0, return_inverse=True)
        weights = group_sums(indices.ravel(), self.weights[used], len(rows))
        return type(self)(rows[:, :-1], rows[:, -1], weights, self.has_intercept), indices.ravel()

    def columns(self, chosen: Ints) -> Floats:
        """Those of A, as rows."""
        block = self.X[:, chosen].toarray() if sp.issparse(self.X) else self.X.take(chosen, axis=1)
        return self._centred(block, self.means[chosen], self.roots).T

    def design(self) -> Floats:
        """The centred features, unweighted, and then the intercept's, as rows."""
        design = np.empty((len(self.y), self.size + 1)).T
        self._centred(self.dense(), self.means, 1.0 * (self.weights > 0), out=design[:-1].T)
        design[-1] = self.has_intercept
        return design

    def correlations(self, residuals: Floats) -> Floats:
        """Aᵀ residuals, without forming A."""
        weighted = self.roots * residuals
        return weighted @ self.X - self.means * weighted.sum()

    @staticmethod
    def _centred(block: Floats, means: Floats, roots: Floats, out: Floats | None = None) -> Floats:
        """What rounding leaves of a constant column is set to zero, or scaling would make a feature of it."""
        centred, traces = np.subtract(block, means, out=out), 1e-14 * np.abs(means)
        if len(doubtful := np.flatnonzero(np.abs(centred[roots.argmax()]) <= traces)):
            sizes = np.abs(centred[:, doubtful]).max(axis=0, where=roots[:, None] > 0, initial=0.0)
            centred[:, doubtful[sizes <= traces[doubtful]]] = 0.0
        if (roots != 1).any():
            centred *= roots[:, None]
        return centred

    def _blocks(self) -> Iterator[Floats]:
        step = max(4 * self.size, _VALUES_A_BLOCK // (self.size + 1))
        X = self.X.tocsr() if sp.issparse(self.X) else self.X
        for start in range(0, len(self.y), step):
            rows = slice(start, start + step)
            block = X[rows].toarray() if sp.issparse(X) else X[rows]
            system = np.empty((len(block), self.size + 1))
            self._centred(block, self.means, self.roots[rows], out=system[:, :-1])
            system[:, -1] = self.target[rows]
            yield system

    @cached_property
    def compressed(self) -> Floats:
        """[A, b] with at most as many rows as columns and the same ‖Aβ − b‖, from a block of rows at a time.

        The Cholesky factor of its Gram matrix serves if that loses under 6 digits, and QR otherwise.
        """
        if self.is_tall and (root := _sound_root(sum(b.T @ b for b in self._blocks()))) is not None:
            return root
        system = np.zeros((0, self.size + 1))
        for block in self._blocks():
            system = np.vstack([system, block])
            if len(system) > self.size + 1:
                system = scipy.linalg.qr(system, mode="raw", overwrite_a=True, check_finite=False)[1]
        return system


def _sound_root(gram: Any) -> Floats | None:
    if not (sizes := np.sqrt(gram.diagonal())).all():
        return None
    try:
        root = np.linalg.cholesky(unit := gram / sizes / sizes[:, None]).T
    except np.linalg.LinAlgError:
        return None
    return root * sizes if dpocon(root, np.linalg.norm(unit, 1))[0] > 1e-6 else None


class LabelledSample(Sample):
    """``y`` is ±1, and is not centred."""

    level = 0.0
