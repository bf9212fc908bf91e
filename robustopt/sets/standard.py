"""The uncertainty sets that users write.

A vector argument is a scalar (repeated), a sequence in the parameters' index order, or a dict or Series
matched by label. A table is a 2-D array with a column for each parameter, or a DataFrame matched by label.
A mutable Param, or an expression in Params, may stand for any number, and is read at each solve.
"""

from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from robustopt.conic.quadratic import square_root
from robustopt.conic.sparse import Floats, Matrix
from robustopt.errors import SetError
from robustopt.sets.arguments import ParametricSet, with_current_arguments
from robustopt.sets.ball import BallFactor
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.integers import WholeNumbers
from robustopt.sets.intersection import Part, polyhedron
from robustopt.sets.labels import Labels, Numbers
from robustopt.sets.points import PointsFactor


class UncertaintySet(ParametricSet, ABC):
    """A set of parameter values. ``a & b`` is the intersection."""

    @abstractmethod
    def parts(self, labels: Labels) -> list[Part]:
        """The sets whose intersection this is, for the given coordinates."""

    def __and__(self, other: "UncertaintySet") -> "UncertaintySet":
        if hasattr(other, "set_as_constraint"):
            raise SetError("`&` takes robustopt's own sets; wrap the PyROS set in `from_pyros`.")
        return Intersection(self, other) if isinstance(other, UncertaintySet) else NotImplemented

    def __repr__(self) -> str:
        attributes = {name: value for name, value in vars(self).items() if not hasattr(ParametricSet, name)}
        fields = (f"{name[1:]}={value!r}" for name, value in attributes.items() if value is not None)
        return f"{type(self).__name__}({', '.join(fields)})"


class Intersection(UncertaintySet):
    """The points that lie in every one of ``sets``."""

    def __init__(self, *sets: UncertaintySet) -> None:
        self._sets: list[UncertaintySet] = []
        for member in sets:
            self._sets += member._sets if isinstance(member, Intersection) else [member]

    def parts(self, labels: Labels) -> list[Part]:
        return [part for member in self._sets for part in member.parts(labels)]

    def __repr__(self) -> str:
        return " & ".join(map(repr, self._sets))


class Box(UncertaintySet):
    """lower ≤ ξ ≤ upper. A side may be infinite if an intersection bounds it."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self._lower = Numbers.read(lower, "Box lower", infinite=True)
        self._upper = Numbers.read(upper, "Box upper", infinite=True)

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        lower, upper = self._lower.vector(labels), self._upper.vector(labels)
        if (crossed := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            i = int(np.argmax(crossed))
            raise SetError(
                f"The set is empty: Box has lower {lower[i]:g} and upper {upper[i]:g} for {labels.names[i]}. "
                "Give lower ≤ upper."
            )
        return [polyhedron(lower, upper)]


class Budget(UncertaintySet):
    """ξ = center + deviation∘z, with |z| ≤ 1 and Σ weights·|z| ≤ budget (Bertsimas and Sim, 2004).

    ``direction="up"`` adds z ≥ 0, and ``"down"`` z ≤ 0. The budget may be fractional or infinite. A weight of
    zero leaves a parameter out of the sum, so budgets on groups are an intersection of such sets.
    """

    def __init__(
        self,
        center: Any,
        deviation: Any,
        budget: float,
        weights: Any = None,
        direction: Literal["both", "up", "down"] = "both",
    ) -> None:
        if direction not in ("both", "up", "down"):
            raise SetError(f"Budget direction is {direction!r}; use 'both', 'up' or 'down'.")
        self._center = Numbers.read(center, "Budget center")
        self._deviation = Numbers.read(deviation, "Budget deviation", signed=False)
        self._budget = Numbers.read(budget, "Budget budget", infinite=True, signed=False).scalar()
        self._weights = Numbers.read(1.0 if weights is None else weights, "Budget weights", signed=False)
        self._direction = direction

    @property
    def center(self) -> Floats:
        return self.rebuild()._center.values.copy()

    @property
    def deviation(self) -> Floats:
        return self.rebuild()._deviation.values.copy()

    @property
    def budget(self) -> float:
        return self.rebuild()._budget

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        center, deviation = self._center.vector(labels), self._deviation.vector(labels)
        weights = self._weights.vector(labels) / np.where(deviation, deviation, np.inf)
        down, up = (deviation * (self._direction != other) for other in ("up", "down"))
        return [BudgetFactor(center, down, up, Matrix(weights[None, :]), np.array([self._budget]))]


class Polyhedron(UncertaintySet):
    """A ξ ≤ b and A_eq ξ = b_eq. It must be bounded, alone or by an intersection."""

    def __init__(self, A: Any, b: Any, A_eq: Any = None, b_eq: Any = None) -> None:
        for matrix, limits, suffix in ((A, b, ""), (A_eq, b_eq, "_eq")):
            if (matrix is None) != (limits is None):
                raise SetError(f"Polyhedron needs both A{suffix} and b{suffix}, or neither.")
        self._A, self._b, self._A_eq, self._b_eq = (
            None if given is None else Numbers.read(given, f"Polyhedron {name}")
            for name, given in (("A", A), ("b", b), ("A_eq", A_eq), ("b_eq", b_eq))
        )

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        below, equal = _rows(self._A, self._b, labels), _rows(self._A_eq, self._b_eq, labels)
        free = np.full(len(labels), np.inf)
        equality = np.arange(len(below) + len(equal)) >= len(below)
        return [polyhedron(-free, free, Matrix(np.vstack([below, equal])), equality)]


def _rows(matrix: Numbers | None, limits: Numbers | None, labels: Labels) -> Floats:
    """[−b, A]."""
    if matrix is None or limits is None or matrix.values.size == limits.values.size == 0:
        return np.zeros((0, 1 + len(labels)))
    body, sides = matrix.table(labels), limits.values.ravel()
    if limits.values.ndim and len(sides) != len(body):
        raise SetError(
            f"{limits.field} has the wrong dimension: {len(sides)} values for the {len(body)} rows of "
            f"{matrix.field}. Give one for each row."
        )
    if matrix.row_keys is not None and limits.keys is not None and matrix.row_keys != limits.keys:
        sides = limits.vector(Labels([repr(key) for key in matrix.row_keys], matrix.row_keys))
    return np.column_stack([-np.broadcast_to(sides, len(body)), body])


class Ellipsoid(UncertaintySet):
    """(ξ − center)ᵀ shape⁻¹ (ξ − center) ≤ radius².

    ``shape`` is symmetric and positive semidefinite, like a covariance; a singular one gives a flat ellipsoid.
    A scalar or a vector stands for a diagonal matrix.
    """

    def __init__(self, center: Any, shape: Any, radius: float = 1) -> None:
        self._center = Numbers.read(center, "Ellipsoid center")
        self._shape = Numbers.read(shape, "Ellipsoid shape")
        self._radius = Numbers.read(radius, "Ellipsoid radius", signed=False).scalar()

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        root = square_root(self._shape.symmetric(labels))
        if root is None:
            raise SetError("Ellipsoid shape is not positive semidefinite; give a covariance-like matrix.")
        return [_ball(self._center.vector(labels), self._radius * root.T.tocsr(), 2.0)]


def _ball(center: Floats, axes: Matrix, order: float) -> Part:
    if not axes.count_nonzero():
        return BudgetFactor(center, np.zeros(len(center)), np.zeros(len(center)))
    return BallFactor(center, axes, order)


class NormBall(UncertaintySet):
    """‖ξ − center‖ ≤ radius, in the p-norm with p = ``norm``, from 1 to infinity."""

    def __init__(self, center: Any, radius: float, norm: float = 2) -> None:
        self._center = Numbers.read(center, "NormBall center")
        self._radius = Numbers.read(radius, "NormBall radius", signed=False).scalar()
        self._norm = Numbers.read(norm, "NormBall norm", infinite=True).scalar()
        if self._norm < 1:
            raise SetError(f"NormBall norm is {self._norm:g}, which gives no convex set; use 1 or more.")

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        center = self._center.vector(labels)
        if self._norm == 1:
            return Budget(center, self._radius, 1).parts(labels)
        if self._norm == np.inf:
            return Box(center - self._radius, center + self._radius).parts(labels)
        return [_ball(center, self._radius * sp.eye_array(len(center), format="csr"), self._norm)]


class Integers(UncertaintySet):
    """The points in whole numbers. Intersect it with a bounded set: at most k outages among lines that are 1 when
    in service is ``Budget(1, 1, k, direction="down") & Integers()``."""

    def parts(self, labels: Labels) -> list[Part]:
        return [WholeNumbers()]


class _Points(UncertaintySet):
    discrete: bool

    def __init__(self, points: Any) -> None:
        self._points = Numbers.read(points, f"{type(self).__name__} points")
        if not self._points.values.size:
            raise SetError(f"The set is empty: {type(self).__name__} has no points. Give at least one.")

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        return [PointsFactor(self._points.table(labels), discrete=self.discrete)]


class Scenarios(_Points):
    """Exactly the rows of ``points``. An intersection keeps the rows that lie in the other sets."""

    discrete = True


class ConvexHull(_Points):
    """Every convex combination of the rows of ``points``."""

    discrete = False
