"""Read the set objects of PyROS."""

from typing import Any

import numpy as np
import pyomo.core as pyo

from robustopt.conic.builder import Builder
from robustopt.errors import ModelError, SetError
from robustopt.modeling.reader import ModelArrays
from robustopt.sets.arguments import with_current_arguments
from robustopt.sets.intersection import Part
from robustopt.sets.labels import Labels
from robustopt.sets.standard import Budget, Ellipsoid, Intersection, Scenarios, UncertaintySet


def is_pyros_set(given: Any) -> bool:
    return any(kind.__module__ == "pyomo.contrib.pyros.uncertainty_sets" for kind in type(given).__mro__)


def _kind(given: Any) -> str:
    """The PyROS class whose definition the set has. A user's subclass may have another."""
    owner = next(kind for kind in type(given).__mro__ if "set_as_constraint" in vars(kind))
    return owner.__name__ if owner.__module__.startswith("pyomo.") else ""


def product_members(given: Any) -> list[Any]:
    """The members of a CartesianProductSet, in order; none for any other set."""
    return list(given._all_sets) if is_pyros_set(given) and _kind(given) == "CartesianProductSet" else []


def from_pyros(given: Any) -> UncertaintySet:
    """The same points as a PyROS set. ``Problem.uncertain`` calls this itself; call it to use ``&``.

    A one-sided or symmetric ``CardinalitySet`` is a ``Budget``, a ``BudgetSet`` is a polyhedron, and an
    ``EllipsoidalSet``'s scale is the square of the radius. Any other set, your own included, is read from its
    constraints, which must be linear.
    """
    if not is_pyros_set(given):
        raise SetError(f"{given!r} is not a PyROS uncertainty set; pass one, such as a BoxSet.")
    kind = _kind(given)
    if kind == "CardinalitySet":
        up = np.asarray(given.positive_deviation)
        down = np.asarray(getattr(given, "negative_deviation", 0 * up))
        if not down.any() or np.array_equal(up, down):
            return Budget(given.origin, up, given.gamma, direction="both" if down.any() else "up")
    if kind == "EllipsoidalSet":
        return Ellipsoid(given.center, given.shape_matrix, np.sqrt(given.scale))
    if kind == "AxisAlignedEllipsoidalSet":
        return Ellipsoid(given.center, np.square(given.half_lengths))
    if kind == "DiscreteScenarioSet":
        return Scenarios(given.scenarios)
    if kind == "IntersectionSet":
        return Intersection(*map(from_pyros, given.all_sets))
    return _Constraints(given)


def _read_constraints(given: Any) -> ModelArrays:
    model = pyo.ConcreteModel()
    model.value = pyo.Var(range(given.dim))
    given.set_as_constraint(uncertain_params=list(model.value.values()), block=model)
    remedy = "Write it with robustopt's own sets."
    try:
        arrays = ModelArrays(model)
    except ModelError as error:
        raise SetError(f"The PyROS {type(given).__name__} is not linear: {error} {remedy}") from None
    if arrays.integer.any():
        raise SetError(f"The PyROS {type(given).__name__} has integer variables. {remedy}")
    for variable in arrays.variables:
        if variable.model() is not model:
            raise SetError(
                f"The PyROS {type(given).__name__} contains the variable {variable.name}, and a set cannot depend on "
                "a decision. Use a number or a mutable Param."
            )
    return arrays


class _Constraints(UncertaintySet):
    def __init__(self, given: Any) -> None:
        arrays = _read_constraints(given)
        builder = Builder.over(arrays)
        builder.rows(arrays.rows(np.zeros(0)).base[1:], arrays.equality[1:])
        self._name = type(given).__name__
        self._dimension = given.dim
        self._region = builder.build()
        self._track_components([param for param, _ in arrays.expander.constants.values()], (given,), {})

    @with_current_arguments
    def parts(self, labels: Labels) -> list[Part]:
        if self._dimension != len(labels):
            raise SetError(
                f"The PyROS {self._name} has the wrong dimension: {self._dimension} for {len(labels)} uncertain "
                "parameters. Give it one for each."
            )
        return [self._region]

    def __repr__(self) -> str:
        return f"from_pyros({self._name})"
