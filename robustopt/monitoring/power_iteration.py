"""The noisy power method, at several block sizes at once. Each is scored on rows that it has not yet seen."""

import math

import numpy as np
from scipy.linalg.blas import dgemm
from scipy.linalg.lapack import dgeqrf, dorgqr

from robustopt.conic.sparse import Floats

LONGEST_BLOCK, _LONGEST_MULTIPLE, _LONGEST_LEAD, _STEADY = 32_768, 8.0, 16, 4


class BlockPower:
    """Each block of B rows replaces Q by an orthonormal basis of XᵀXQ. If ``doubling``, larger B join as rows
    arrive."""

    def __init__(self, start: Floats, components: int, block: int, *, doubling: bool) -> None:
        self._mean, self._rank, self._doubling = start.mean(axis=0), components, doubling
        centred = np.pad(start - self._mean, ((0, max(0, components - len(start))), (0, 0)))
        self._bases = np.linalg.svd(centred, full_matrices=False)[2][:components].copy()
        self._sums, self._scores = np.zeros(self._bases.shape), np.zeros(1)
        self._inside, self._energy = np.zeros(components), 0.0
        self._blocks, self._best, self.seen = [block], 0, 0
        self.window = float(block)

    @property
    def block(self) -> int:
        return self._blocks[self._best]

    @property
    def basis(self) -> Floats:
        """As rows."""
        return self._bases[self._part(self._best)]

    @property
    def longest_window(self) -> float:
        return _LONGEST_MULTIPLE * (LONGEST_BLOCK if self._doubling else self.block)

    def _part(self, candidate: int) -> slice:
        return slice(candidate * self._rank, (candidate + 1) * self._rank)

    def add(self, rows: Floats) -> Floats:
        """They must not pass the end of a block. Returns each one's share of energy outside the basis before them."""
        centred, self.seen = rows - self._mean, self.seen + len(rows)
        self._mean += centred.sum(axis=0) / min(self.seen, max(len(rows), self.window))
        factors, energies = self._bases @ centred.T, np.einsum("ij,ij->i", centred, centred)
        self._sums = dgemm(1.0, centred.T, factors.T, 1.0, self._sums.T, overwrite_c=True).T
        squares = (factors * factors).reshape(-1, self._rank, len(rows))
        shares = np.divide(squares.sum(axis=1), energies, out=np.ones((len(squares), len(rows))), where=energies > 0)
        steady = min(len(shares) - 1, max(self._best, _STEADY))  # a shorter block would follow slow noise
        memory, outside = math.exp(-len(rows) / (self.block + 200)), 1 - shares[steady]
        self._inside = memory * self._inside + squares[self._best].sum(axis=1)
        self._energy = memory * self._energy + float(energies.sum())
        self._choose(math.exp(-len(rows) / (4 * self.window + 1000)) * self._scores + shares.sum(axis=1))
        for candidate, block in enumerate(self._blocks):
            if self.seen % block:
                break
            if (sums := self._sums[part := self._part(candidate)]).any():
                self._bases[part] = dorgqr(*dgeqrf(sums.T)[:2])[0].T
                sums[:] = 0
        if self._doubling and self.seen == 2 * self._blocks[-1] <= LONGEST_BLOCK:
            self._blocks.append(self.seen)
            self._sums = np.vstack([self._sums, 0 * self.basis])
            self._bases = np.vstack([self._bases, self._bases[-self._rank :]])
            self._scores = np.append(self._scores, self._scores[-1])
        return outside

    def _choose(self, scores: Floats) -> None:
        """No candidate trails by more than some rows' worth, so that a short one can take over after a change.

        A block leaves the share r = noise/λ_k of the old error, so the basis remembers B(1 + r)/(1 − r) rows.
        """
        spans, totals = self._inside.tolist(), scores.tolist()  # too few for NumPy to repay its calls
        inside, top, size = sum(spans), max(totals), len(self._mean)
        self._scores = np.maximum(scores - top, -_LONGEST_LEAD * inside / (self._energy or 1.0))
        self._best = int((self._scores >= -1e-9).nonzero()[0][-1])
        noise, weakest = max(0.0, self._energy - inside) / max(1, size - self._rank), min(spans)
        multiple = (weakest + noise) / (weakest - noise) if weakest > noise else np.inf
        self.window = self.block * min(_LONGEST_MULTIPLE, multiple)
