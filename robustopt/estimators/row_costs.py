"""A transport cost ΔxᵀA(x)Δx that depends on the row moved, and the fit against it."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Matrix, empty, scale_rows
from robustopt.errors import ModelError
from robustopt.estimators.envelopes import Logistic
from robustopt.estimators.formulation import Formulation
from robustopt.sets.labels import Labels, Numbers


@dataclass(frozen=True)
class RowCosts:
    """A_i⁻¹ for each row: as a diagonal (rows × features) or in full (rows × features × features).

    An axis of length 1 stands for all rows, or for all of a diagonal.
    """

    inverses: Floats

    @classmethod
    def constant(cls, given: Any, labels: Labels) -> Self:
        read = Numbers.read(given, "`cost`", infinite=np.ndim(given) < 2)
        return cls._inverted((read.vector(labels) if read.values.ndim < 2 else read.symmetric(labels).toarray())[None])

    @classmethod
    def by_row(cls, given: Any, count: int, labels: Labels) -> Self:
        read, size = Numbers.read(given, "`cost`", infinite=np.ndim(given) < 3), len(labels)
        if read.values.shape not in ((count,), (count, 1), (count, size), (count, size, size)):
            raise ModelError(
                f"`cost` returned the shape {read.values.shape}; return a number, a diagonal or a matrix for each row: "
                f"{(count,)}, {(count, size)} or {(count, size, size)}."
            )
        if read.values.shape == (count, size):
            return cls._inverted(read.table(labels))
        return cls._inverted(read.values if read.values.ndim == 3 else read.values.reshape(-1, 1))

    @classmethod
    def _inverted(cls, costs: Floats) -> Self:
        def refuse(faulty: Any) -> None:
            if faulty.any():
                where = f" at row {faulty.argmax()}" * (len(faulty) > 1)
                raise ModelError(f"`cost` is not symmetric and positive definite{where}; give every move a cost.")

        diagonals = costs if costs.ndim == 2 else np.einsum("ijj->ij", costs)
        refuse((diagonals <= 0).any(axis=1))
        if costs.ndim == 2:
            return cls(1 / costs)
        unit = costs / (scales := np.sqrt(diagonals[:, :, None] * diagonals[:, None, :]))
        refuse((np.abs(unit - unit.mT).max(axis=(1, 2)) > 1e-9) | (np.linalg.eigvalsh(unit)[:, 0] <= 1e-12))
        return cls(np.linalg.inv(unit) / scales)

    def times(self, factors: Any) -> "RowCosts":
        """For coefficients that are in units of ``factors``, or for that radius."""
        factors = np.atleast_1d(factors)
        return RowCosts(self.inverses * (factors**2 if self.inverses.ndim == 2 else np.outer(factors, factors)))

    @property
    def are_proportional(self) -> bool:
        """Whether each row's is a multiple of one matrix, by their shape."""
        return len(self.inverses) == 1 or self.inverses.shape[1:] == (1,)

    def of(self, rows: Any) -> "RowCosts":
        return self if len(self.inverses) == 1 else RowCosts(self.inverses[rows])

    def directions(self, coef: Floats) -> Floats:
        """A_i⁻¹β, as rows."""
        return self.inverses * coef if self.inverses.ndim == 2 else self.inverses @ coef

    def squares(self, coef: Floats, count: int) -> Floats:
        """βᵀA_i⁻¹β."""
        if self.inverses.shape[1:] == (1,):
            return self.inverses[:, 0] * (coef @ coef) * np.ones(count)
        return np.maximum(self.directions(coef) @ coef, 0.0) * np.ones(count)

    def _mean(self, weights: Floats) -> Floats:
        return weights.sum() * self.inverses[0] if len(self.inverses) == 1 else np.tensordot(weights, self.inverses, 1)

    def mean(self, weights: Floats, size: int) -> Floats:
        return self._mean(weights) * np.eye(size) if self.inverses.ndim == 2 else self._mean(weights)

    def pull(self, weights: Floats, coef: Floats) -> Floats:
        """``mean`` @ coef."""
        return self._mean(weights) * coef if self.inverses.ndim == 2 else self._mean(weights) @ coef

    def mean_diagonal(self, weights: Floats, size: int) -> Floats:
        return self._mean(weights) * np.ones(size) if self.inverses.ndim == 2 else self._mean(weights).diagonal()

    def add_reach(self, builder: Builder, coef: Matrix, count: int) -> Matrix:
        """Expressions whose least values are the roots of ``squares``."""
        inverses, size = self.inverses, coef.shape[0]
        if not inverses.any():
            return empty(count, 1)
        if is_scalar := inverses.shape[1:] == (1,):
            roots = sp.eye_array(size, format="csr")
        elif inverses.ndim == 2:
            roots = sp.vstack([sp.diags_array(own) for own in np.sqrt(inverses)], format="csr")
        else:
            roots = sp.csr_array(np.linalg.cholesky(inverses).mT.reshape(-1, size))
        reach = builder.columns(roots.shape[0] // size, 0.0, role="rate")
        builder.norms(roots @ coef, reach, 2, role="rate_bound")
        reach = reach[np.arange(count) % reach.shape[0]]
        return scale_rows(reach, np.sqrt(inverses[:, 0]) * np.ones(count)) if is_scalar else reach


@dataclass(frozen=True)
class StateFormulation(Formulation):
    """Its loss is an ``Envelope``, and ``costs`` are in radii. ``moves`` are only typical ones, to set the units."""

    costs: RowCosts = field(kw_only=True)

    def reach(self, coef: Floats) -> Floats:
        return np.sqrt(self.costs.squares(coef, len(self.sample.y)))

    def add_reach(self, builder: Builder, coef: Matrix) -> Matrix:
        used = np.flatnonzero(self.sample.weights)
        return self.costs.of(used).add_reach(builder, coef, len(used))

    def to_pyomo(self, features: list[Any]) -> Any:
        model = super().to_pyomo(features)
        if isinstance(self.loss, Logistic):
            self.loss.add_tolls(model.robust)
        return model
