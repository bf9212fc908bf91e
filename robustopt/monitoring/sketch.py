"""Sketches of a stream's recent rows, from which a window of almost any length can be put together."""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf

from robustopt.conic.sparse import Floats

_PER_LEVEL = 3


class Sketch(NamedTuple):
    """Of ``length`` rows with the centred scatter C. SᵀS ⪯ C ⪯ SᵀS + lost·I for S = ``rows``, and ``squares`` is the
    diagonal of C."""

    length: int
    mean: Floats
    squares: Floats
    rows: Floats
    lost: float

    @classmethod
    def of(cls, rows: Floats) -> "Sketch":
        centred = rows - (mean := rows.sum(axis=0) / len(rows))
        return cls(len(rows), mean, np.einsum("ij,ij->j", centred, centred), centred, 0.0)

    def merged(self, other: "Sketch", size: int, guide: Floats) -> "Sketch":
        """In ``size`` rows. Nothing is lost along the rows of ``guide``, and little elsewhere."""
        count, shift = self.length + other.length, other.mean - self.mean
        between = math.sqrt(self.length * other.length / count) * shift
        rows, lost = np.concatenate([self.rows, other.rows, between[None]]), self.lost + other.lost
        if len(rows) > size >= rows.shape[1]:
            rows = np.triu(dgeqrf(rows, lwork=64 * size)[0][: rows.shape[1]])
        elif len(rows) > size:
            rows, dropped = _strongest(rows, size, guide)
            lost += dropped
        mean = self.mean + shift * (other.length / count)
        return Sketch(count, mean, self.squares + other.squares + between**2, rows, lost)


def _strongest(rows: Floats, size: int, guide: Floats) -> tuple[Floats, float]:
    """Combinations of the rows, by two steps of subspace iteration; and the largest eigenvalue of what is left."""
    gram, along = rows @ rows.T, rows @ guide.T
    unit = gram / (np.trace(gram) or 1.0)
    start = unit @ unit[:, np.argsort(-gram.diagonal())[: size - len(guide)]]
    kept, rest = np.hsplit(np.linalg.qr(np.hstack([along, start]), mode="complete")[0], [size])
    return kept.T @ rows, max(0.0, np.linalg.eigvalsh(rest.T @ gram @ rest)[-1])


class WindowedSketch:
    """Older rows lie in ever larger buckets, a few of each size (Datar, Gionis, Indyk and Motwani, 2002)."""

    def __init__(self, size: int) -> None:
        self._size, self._levels = size, list[list[Sketch]]()

    def add(self, rows: Floats, guide: Floats, longest: float) -> None:
        """Buckets that no window of ``longest`` rows needs are dropped."""
        bucket = Sketch.of(rows)
        for level in self._levels:
            level.append(bucket)
            if len(level) <= _PER_LEVEL:
                return
            bucket = level.pop(0).merged(level.pop(0), self._size, guide)
        if sum(own.length for level in self._levels for own in level) < longest:
            self._levels.append([bucket])

    def latest(self, waiting: Floats, length: float, guide: Floats) -> Sketch:
        """The rows ``waiting``, and the newest buckets that bring their number nearest to ``length``."""
        chosen, count = [Sketch.of(waiting)] if len(waiting) else [], len(waiting)
        for bucket in (own for level in self._levels for own in reversed(level)):
            if chosen and count + bucket.length / 2 > length:
                break
            chosen.append(bucket)
            count += bucket.length
        return reduce(lambda first, second: first.merged(second, self._size, guide), chosen)
