"""The distance between two realisations, and the probabilities of samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.program import dual_order
from robustopt.conic.quadratic import check_dense, square_root
from robustopt.conic.sparse import Floats, Ints, Matrix, as_constants, constants, picker, repeated
from robustopt.errors import SetError
from robustopt.sets.labels import Labels, Numbers


@dataclass(frozen=True)
class Metric:
    """The move axes @ z has the length ‖z‖_norm. Only the coordinates in ``moving`` have axes.

    A length of 1 is ``unit`` in the user's terms.
    """

    axes: Matrix
    moving: Ints
    norm: float
    unit: float = 1.0

    def in_units_of(self, unit: float) -> "Metric":
        return Metric(self.axes * unit, self.moving, self.norm, self.unit * unit)

    @classmethod
    def scaled(cls, scale: Floats, norm: float) -> "Metric":
        moving = np.flatnonzero(scale)
        metric = cls(picker(np.cumsum(scale != 0) - 1, len(moving), scale), moving, norm)
        vars(metric).update(diagonal=True, reach=np.array(scale, dtype=float))  # dear to derive, in a small fit
        return metric

    @cached_property
    def diagonal(self) -> bool:
        return self.axes.nnz == len(self.moving) == np.count_nonzero(self.axes[self.moving].diagonal())

    @cached_property
    def reach(self) -> Floats:
        """How far each coordinate can go in a move of length 1."""
        return np.asarray(self.axes.sum(axis=1)) if self.diagonal else self.rates(np.eye(self.axes.shape[0]))

    def whitened(self, moves: Floats) -> Floats:
        """The z of each move."""
        if self.diagonal:
            return moves[:, self.moving] / self.reach[self.moving]
        return np.linalg.solve(self.axes[self.moving].toarray(), moves[:, self.moving].T).T

    def lengths(self, moves: Floats) -> Floats:
        return _norms(self.whitened(moves), self.norm)

    def rates(self, slopes: Floats) -> Floats:
        """For each row a, the most that a·move gains over a length of 1."""
        is_plain = self.diagonal and isinstance(slopes, np.ndarray)
        gains = slopes[:, self.moving] * self.reach[self.moving] if is_plain else slopes @ self.axes
        return _norms(gains, dual_order(self.norm))

    def steepest(self, slopes: Floats) -> Floats:
        """For each row a, a move of length 1 that gains its rate, or no move if that is 0."""
        gains = slopes @ self.axes
        top = np.abs(gains).max(axis=1, keepdims=True, initial=0.0)
        sizes = np.abs(gains) / np.where(top, top, 1.0)
        z = np.sign(gains) * (sizes == 1 if self.norm == 1 else sizes ** (dual_order(self.norm) - 1))
        lengths = _norms(z, self.norm)
        return (z / np.where(lengths, lengths, 1.0)[:, None]) @ self.axes.T

    def add_rates(self, builder: Builder, slopes: Matrix) -> Matrix:
        """``rates`` of stacked slopes, as expressions whose least values they are."""
        count = slopes.shape[0] // self.axes.shape[0]
        if not slopes.indices.any():
            return as_constants(self.rates(constants(slopes).reshape(count, -1)))
        rates = builder.columns(count, 0.0, role="rate")
        self.limit_rates(builder, slopes, rates)
        return rates

    def limit_rates(self, builder: Builder, slopes: Matrix, limits: Matrix) -> None:
        gains = repeated(self.axes.T.tocsr(), limits.shape[0]) @ slopes
        builder.norms(gains, limits, dual_order(self.norm), role="rate_bound")


def _norms(rows: Floats, order: float) -> Floats:
    if order in (1, 2) and rows.shape[1]:
        return np.linalg.norm(rows, order, axis=1)
    top = np.abs(rows).max(axis=1, initial=0.0)
    if order == np.inf or not rows.shape[1]:
        return top
    return top * np.linalg.norm(rows / np.where(top, top, 1.0)[:, None], order, axis=1)  # high powers overflow


class MetricChoice:
    """The arguments ``norm`` and ``scale`` of ``owner``, checked as far as they can be without labels.

    ``remedy`` is what the owner's user can do about a singular matrix.
    """

    def __init__(
        self, norm: Any, scale: Any, owner: str, remedy: str = "give a `scale` of 0 to coordinates that may not move"
    ) -> None:
        self._owner, self._remedy = owner, remedy
        self._scale = Numbers.read(1.0 if scale is None else scale, f"{owner} scale", signed=False)
        if isinstance(norm, str) and norm.casefold() not in ("mahalanobis", "inf"):
            raise SetError(f"{owner} norm is {norm!r}; give a number from 1 to inf, a matrix, or 'mahalanobis'.")
        from_samples = isinstance(norm, str) and norm.casefold() == "mahalanobis"
        self._norm = None if from_samples else Numbers.read(norm, f"{owner} norm", infinite=np.ndim(norm) == 0)
        if self._norm is not None and self._norm.values.ndim == 0 and self._norm.scalar() < 1:
            raise SetError(f"{owner} norm is {self._norm.scalar():g}, which is no distance; use 1 or more.")

    def __repr__(self) -> str:
        scaled = f", scale={self._scale!r}" if (self._scale.values != 1).any() else ""
        return f"norm={'mahalanobis' if self._norm is None else self._norm!r}{scaled}"

    def resolve(self, labels: Labels, samples: Floats, weights: Floats) -> Metric:
        scale = self._scale.vector(labels)
        if self._norm is not None and self._norm.values.ndim == 0:
            return Metric.scaled(scale, self._norm.scalar())
        plain = Metric.scaled(scale, 2.0)
        if self._norm is None:
            check_dense(len(plain.moving), f"{self._owner} norm 'mahalanobis'", "Use a number, with `scale`")
            centred = plain.whitened(samples - weights @ samples)
            matrix, fault = centred.T * weights @ centred, "The samples' covariance is singular"
        else:
            matrix, fault = self._norm.symmetric(labels)[plain.moving][:, plain.moving], "It is not positive definite"
        root = square_root(Matrix(matrix))
        if root is None or root.shape[0] < len(plain.moving):
            raise SetError(
                f"{self._owner} norm gives no Mahalanobis distance. {fault}: pass a positive definite matrix, and "
                f"{self._remedy}."
            )
        axes = root.T if self._norm is None else Matrix(np.linalg.inv(root.toarray()))
        return Metric((plain.axes @ axes).tocsr(), plain.moving, 2.0)


def read_weights(given: Any, samples: Numbers, count: int, field: str) -> Floats:
    """Probabilities for ``count`` samples. A Series is matched to a DataFrame's index."""
    if given is None:
        return np.full(count, 1 / count)
    read = Numbers.read(given, field, signed=False)
    weights = read.values
    if weights.shape != (count,):
        raise SetError(f"{field} has the shape {weights.shape}; give one weight for each of the {count} samples.")
    if read.keys is not None and samples.row_keys is not None and read.keys != samples.row_keys:
        weights = read.vector(Labels([repr(key) for key in samples.row_keys], samples.row_keys))
    if abs(weights.sum() - 1) > 1e-6:
        raise SetError(f"{field} sum to {weights.sum():.9g}; give probabilities, dividing them by their sum.")
    return weights / weights.sum()
