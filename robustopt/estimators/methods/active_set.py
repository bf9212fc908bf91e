"""min ‖Aβ − b‖ + Σ prices·|β|, by closed forms on faces.

On a face, where the signs s are known, β = G⁻¹(Aᵀb − σ·prices∘s) with the Gram matrix G, and the residual's norm σ
solves one scalar equation. Each round adds the features that most break the dual constraints, and drops those whose
sign turns. If that fails to descend, the round adds one and walks to the first sign change, which always descends.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dpotrf, dpotrs

from robustopt.conic.sparse import Floats, Ints
from robustopt.estimators.formulation import Fit
from robustopt.estimators.sample import Sample

_FIRST_FEATURES, _MOST_COMPRESSED = 24, 500
_SMALLEST_RESIDUAL = 1e-7  # of ‖b‖; an exact fit is approached through it, since its face is then degenerate


class _Face(NamedTuple):
    """``coef`` is for the features ``members`` of the working set, scaled to unit columns."""

    members: Ints
    coef: Floats
    sigma: float
    is_optimal: bool = True
    """Whether it is the best on its face, as opposed to the best for this σ."""


class _WorkingSet:
    """The features tried so far, as unit columns, with their Gram matrix."""

    def __init__(self, sample: Sample, prices: Floats) -> None:
        self._sample, self._all_prices = sample, prices
        self.scale = float(np.linalg.norm(sample.target))
        self.b = sample.target / self.scale
        self.features: Ints = np.zeros(0, dtype=np.intp)
        self.columns: Floats = np.zeros((0, len(self.b)))
        self.gram: Floats = np.zeros((0, 0))
        self.sizes: Floats = np.zeros(0)
        self._place = np.full(sample.size, -1)

    def include(self, features: Ints) -> Ints:
        """Their numbers in the working set."""
        if len(new := features[self._place[features] < 0]) or not len(self.features):
            columns, known = self._sample.columns(new), len(self.features)
            sizes = np.sqrt(np.einsum("ij,ij->i", columns, columns))
            sizes[sizes == 0] = 1.0
            self._place[new], columns = known + np.arange(len(new)), columns / sizes[:, None]
            self.features, self.sizes = np.concatenate([self.features, new]), np.concatenate([self.sizes, sizes])
            self.columns = np.vstack([self.columns, columns])
            gram, cross = np.empty((len(self.features),) * 2), columns @ self.columns.T
            gram[:known, :known], gram[known:], gram[:known, known:] = self.gram, cross, cross[:, :known].T
            self.gram, self.fits, self.prices = (
                gram,
                self.columns @ self.b,
                self._all_prices[self.features] / self.sizes,
            )
        return self._place[features]

    def residuals(self, face: _Face) -> Floats:
        coef = np.zeros(len(self.features))
        coef[face.members] = face.coef
        return self.b - coef @ self.columns

    def cost(self, face: _Face) -> float:
        length = float(np.linalg.norm(self.residuals(face)))
        sigma = max(length, _SMALLEST_RESIDUAL)
        return (length**2 / sigma + sigma) / 2 + float(self.prices[face.members] @ np.abs(face.coef))

    def solved(self, members: Ints, sides: Floats) -> Floats:
        """G⁻¹ sides. A trace of ridge turns dependent columns into a long step that exchanges them."""
        gram = self.gram[members].take(members, axis=1)
        for ridge in (0.0, 1e-12, 1e-9):
            factor, failed = dpotrf((gram + ridge * np.eye(len(gram)) if ridge else gram).T, clean=False)
            if not failed and factor.diagonal().min() > 3e-7:
                break
        return dpotrs(factor, sides)[0]

    def best(self, members: Ints, signs: Floats, sigma: float) -> _Face:
        """On the face, with its signs not enforced. Where the cost falls without end there, for a smaller σ only."""
        if not len(members):
            return _Face(members, np.zeros(0), 1.0)
        pull = self.prices[members] * signs
        plain, shift = self.solved(members, np.array([self.fits[members], pull]).T).T
        if (room := 1 - float(pull @ shift)) <= 1e-9:
            return _Face(members, plain - sigma / 2 * shift, max(sigma / 2, _SMALLEST_RESIDUAL), False)
        left = 1 - float(self.fits[members] @ plain)
        left = left if left > 1e-6 else float(np.sum(self.residuals(_Face(members, plain, 0.0)) ** 2))
        sigma = max(math.sqrt(left / room), _SMALLEST_RESIDUAL)
        return _Face(members, plain - sigma * shift, sigma)

    def leap(self, members: Ints, signs: Floats, sigma: float) -> _Face:
        while True:
            face = self.best(members, signs, sigma)
            if (kept := face.coef * signs >= 0).all():
                return face
            members, signs = members[kept], signs[kept]

    def walk(self, members: Ints, signs: Floats, coef: Floats, sigma: float) -> _Face:
        while True:
            face = self.best(members, signs, sigma)
            if not len(turned := np.flatnonzero(face.coef * signs < 0)):
                return face
            steps = coef[turned] / (coef[turned] - face.coef[turned])
            kept = np.arange(len(members)) != turned[steps.argmin()]
            members, signs, coef = members[kept], signs[kept], (coef + steps.min() * (face.coef - coef))[kept]


def solve_active_set(sample: Sample, prices: Floats, start: Floats | None = None) -> Fit:
    """A price may be 0. The bound is weak if rounding has stalled the search."""
    if start is not None and sample.is_tall and sample.size <= _MOST_COMPRESSED and not sp.issparse(sample.X):
        fit = solve_active_set(Sample.of_system(sample.compressed), prices, start)  # a path shares this factor
        return fit._replace(intercept=sample.intercept(fit.coef))
    if not sample.target.any():
        return Fit(np.zeros(sample.size), sample.level, 0.0)
    work, free = _WorkingSet(sample, prices), prices == 0
    first = np.flatnonzero(free if start is None else free | (start != 0))
    face = work.leap(
        work.include(first), np.zeros(len(first)) if start is None else np.sign(start[first]) * ~free[first], 1.0
    )
    cost, rank, batch = work.cost(face), int(np.count_nonzero(sample.weights)) - sample.has_intercept, _FIRST_FEATURES
    limits = np.where(free, np.inf, prices)
    for _ in range(100 + 20 * min(rank, sample.size)):
        dual = _dual(work, face)
        ratios = sample.correlations(dual) / limits
        excess = np.abs(ratios)
        worst = float(excess.max())
        excess[work.features[face.members]] = 0.0
        broken = np.flatnonzero(excess > 1 + 1e-9)
        if face.is_optimal and not len(broken):
            break
        count = max(1, min(batch, (rank - len(face.members)) // 2))
        new = broken[np.argsort(-excess[broken])[:count]]
        members = np.concatenate([face.members, work.include(new)])
        signs = np.concatenate([np.sign(face.coef) * (work.prices[face.members] > 0), np.sign(ratios[new])])
        trial = work.leap(members, signs, face.sigma)
        if (lower := work.cost(trial)) < cost:
            face, cost, batch = trial, lower, max(batch, len(trial.members))
            continue
        one = slice(len(face.members) + min(1, len(new)))
        trial = work.walk(members[one], signs[one], np.pad(face.coef, (0, min(1, len(new)))), face.sigma)
        if face.is_optimal and np.array_equal(trial.members, face.members):
            break
        face, cost, batch = trial, work.cost(trial), max(1, count // 2)

    bound = float(dual @ work.b) / max(1.0, worst, float(np.linalg.norm(dual)))
    if face.sigma <= _SMALLEST_RESIDUAL:
        exact = face.coef + work.solved(face.members, work.columns[face.members] @ work.residuals(face))
        face = min(face, face._replace(coef=exact), key=lambda own: _true_cost(work, own))
    coef = np.zeros(sample.size)
    coef[work.features[face.members]] = face.coef * work.scale / work.sizes[face.members]
    return Fit(coef, sample.intercept(coef), bound * work.scale)


def _true_cost(work: _WorkingSet, face: _Face) -> float:
    return float(np.linalg.norm(work.residuals(face)) + work.prices[face.members] @ np.abs(face.coef))


def _dual(work: _WorkingSet, face: _Face) -> Floats:
    """residuals / σ. If σ is small, that magnifies rounding, which one correction on the face takes out."""
    dual = work.residuals(face) / face.sigma
    if face.sigma < 1e-3:
        columns = work.columns[face.members]
        dual += work.solved(face.members, work.prices[face.members] * np.sign(face.coef) - columns @ dual) @ columns
    return dual
