"""The algebra of a nonnegative orthant followed by second-order cones, with Nesterov and Todd's scaling."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from robustopt.conic.sparse import Floats


class Scaling(NamedTuple):
    """W⁻¹ with W dual = W⁻¹ slack."""

    diagonal: Floats
    blocks: list[tuple[slice, Floats]]

    def apply(self, vector: Floats) -> Floats:
        scaled = vector * self.diagonal
        for part, block in self.blocks:
            scaled[part] = block @ vector[part]
        return scaled

    def curvature(self, linear: Any, rounds: Floats) -> Floats:
        """MᵀW⁻²M, where M has the rows ``linear``, which may be sparse, and then ``rounds``."""
        start = linear.shape[0]
        product = linear.T @ (linear * self.diagonal[:start, None] ** 2)
        product = product.toarray() if sp.issparse(product) else product
        for part, block in self.blocks:
            rows = block @ rounds[part.start - start : part.stop - start]
            product += rows.T @ rows
        return product


class Cones:
    def __init__(self, linear: int, sizes: Sequence[int]) -> None:
        ends = list(accumulate(sizes, initial=linear))
        self._linear, self._rounds = slice(linear), [slice(*pair) for pair in pairwise(ends)]
        self.identity = 1.0 * (np.arange(ends[-1]) < linear)
        self.identity[ends[:-1]] = 1.0
        self.degree = linear + len(sizes)

    def scaling(self, slack: Floats, dual: Floats) -> Scaling:
        diagonal = np.zeros(len(slack))
        diagonal[self._linear] = np.sqrt(dual[self._linear] / slack[self._linear])
        return Scaling(diagonal, [(part, _block(slack[part], dual[part])) for part in self._rounds])

    def product(self, a: Floats, b: Floats) -> Floats:
        product = a * b
        for part in self._rounds:
            product[part] = a[part.start] * b[part] + b[part.start] * a[part]
            product[part.start] = a[part] @ b[part]
        return product

    def quotient(self, top: Floats, v: Floats) -> Floats:
        quotient = np.empty(len(v))
        quotient[self._linear] = top[self._linear] / v[self._linear]
        for part in self._rounds:
            own, over = v[part], top[part]
            first = (own[0] * over[0] - own[1:] @ over[1:]) / _determinant(own)
            quotient[part] = (over - first * own) / own[0]
            quotient[part.start] = first
        return quotient

    def shrinkage(self, v: Floats, steps: Floats) -> float:
        """1 over the longest multiple of each row of ``steps`` that keeps v in the cone, or 0."""
        worst = -float((steps[:, self._linear] / v[self._linear]).min(initial=0.0))
        for part in self._rounds:
            own, top = v[part], float(v[part.start])
            length = math.sqrt(_determinant(own))
            for step in steps[:, part]:
                along = (2 * top * (first := float(step[0])) - float(own.dot(step))) / length
                across = step[1:] - (along + first) / (top + length) * own[1:]
                worst = max(worst, (math.sqrt(across.dot(across)) - along) / length)
        return worst


def _determinant(v: Floats) -> float:
    top, rest = float(v[0]), math.sqrt(v[1:].dot(v[1:]))
    return max((top - rest) * (top + rest), 1e-32 * top**2)


def _block(slack: Floats, dual: Floats) -> Floats:
    lengths = math.sqrt(_determinant(slack)), math.sqrt(_determinant(dual))
    s, z = slack / lengths[0], dual / lengths[1]
    if (overlap := float(s @ z)) <= 0:
        raise np.linalg.LinAlgError("Rounding has reached the cone's boundary.")
    w = z - s
    w[0] = s[0] + z[0]
    w /= math.sqrt(2 + 2 * overlap)
    block = w[:, None] * (w / (1 + w[0]))
    block.flat[:: len(w) + 1] += 1
    block[0], block[:, 0] = w, w
    return block * math.sqrt(lengths[1] / lengths[0])
