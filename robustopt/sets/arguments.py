"""Pyomo components in the arguments of a set. They are recognized by their public methods, without importing Pyomo."""

from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from robustopt.errors import SetError

_PLAIN_TYPES = frozenset({bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64})

Method = TypeVar("Method", bound=Callable[..., Any])


def get_label(key: Any) -> Hashable:
    """The label for a dict key: the name of a Pyomo component, or else the key itself."""
    return key.name if hasattr(key, "parent_component") else key


def map_components(given: Any, function: Callable[[Any], Any]) -> Any:
    """Apply ``function`` to each Pyomo component, Pyomo expression and set in ``given``.

    Lists, mappings, slices and arrays of objects are rebuilt around the results. Anything else is returned as it is.
    """
    kind = type(given)
    if kind in _PLAIN_TYPES:
        return given
    if kind.__name__ == "IndexedComponent_slice":  # an instance answers True to every `hasattr`
        return map_components(list(given), function)
    if isinstance(given, list | tuple):
        if _PLAIN_TYPES.issuperset(map(type, given)):
            return given
        items = [map_components(item, function) for item in given]
        return tuple(items) if isinstance(given, tuple) else items
    if isinstance(given, pd.Series | pd.DataFrame):
        if not np.any(given.dtypes == np.dtype(object)):
            return given
        return given.map(lambda item: map_components(item, function))
    if isinstance(given, np.ndarray):
        if given.dtype != object:
            return given
        return np.frompyfunc(lambda item: map_components(item, function), 1, 1)(np.asarray(given))
    if isinstance(given, ParametricSet) or _is_numeric_component(given):
        return function(given)
    if isinstance(given, Mapping):
        if _PLAIN_TYPES.issuperset(map(type, given.values())):
            return given
        return {get_label(key): map_components(value, function) for key, value in given.items()}
    return given


def _is_numeric_component(given: Any) -> bool:
    if hasattr(given, "is_indexed") and given.is_indexed():
        return hasattr(given, "extract_values")
    return hasattr(given, "is_expression_type") and (given.is_numeric_type() or given.is_logical_type())


def evaluate_component(component: Any, field: str) -> Any:
    """The current value of a Param or of an expression in Params: a number, or a dict by index."""
    if isinstance(component, ParametricSet):
        return component
    if hasattr(component, "is_indexed") and component.is_indexed():
        return {index: _evaluate_scalar(item, field) for index, item in component.items()}
    return _evaluate_scalar(component, field)


def _evaluate_scalar(expression: Any, field: str) -> Any:
    if not hasattr(expression, "is_expression_type"):  # a member of an immutable Param
        return expression
    pending = [expression]
    while pending:
        node = pending.pop()
        if not hasattr(node, "is_expression_type"):
            continue
        if node.is_expression_type():
            pending.extend(node.args)
        elif node.is_variable_type():
            raise SetError(
                f"{field} contains the variable {node.name}, and cannot depend on a decision. Pass a number or a "
                f"mutable Param; for the variable's current value, pass `value({node.name})`."
            )
        elif node(exception=False) is None:
            raise SetError(f"{field} contains {node.name}, which has no value. Give it one before building the set.")
    try:
        return expression()
    except (ArithmeticError, TypeError, ValueError) as error:
        raise SetError(f"{field} cannot be evaluated at {expression} ({error}). Check the data.") from None


class ParametricSet:
    """Base class of sets whose constructor arguments may contain mutable Params.

    An instance holds the numbers that its arguments had at construction. If a mutable Param is among them, it also
    keeps the arguments, so that ``rebuild`` can call the constructor again.
    """

    _components: tuple[Any, ...] = ()
    _arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        components: list[Any] = []

        def collect_component(item: Any) -> Any:
            if isinstance(item, ParametricSet):
                components.extend(item._components)
            elif getattr(item, "mutable", True):
                components.append(item)
            return item

        map_components([args, kwargs], collect_component)
        instance._track_components(components, args, kwargs)
        return instance

    def _track_components(self, components: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not components:
            return
        arguments = tuple(map(_copy_argument, args)), {name: _copy_argument(item) for name, item in kwargs.items()}
        vars(self).update(_components=tuple(components), _arguments=arguments)  # a subclass may be frozen

    def read_parameter_values(self) -> list[Any]:
        """The current values of the mutable Params and expressions in the arguments, to detect a change."""
        return [evaluate_component(component, type(self).__name__) for component in self._components]

    def rebuild(self) -> Self:
        """The set at the current values of the Params in its arguments. Without such Params, the set itself."""
        if self._arguments is None:
            return self
        args, kwargs = self._arguments
        return type(self)(*args, **kwargs)


def _copy_argument(given: Any) -> Any:
    """Copy the containers in ``given``, so that later changes to them have no effect, and share the components."""
    if type(given).__name__ == "IndexedComponent_slice":
        return list(given)
    if isinstance(given, list | tuple):
        return type(given)(map(_copy_argument, given)) if type(given) in (list, tuple) else given
    if isinstance(given, Mapping):
        return {get_label(key): _copy_argument(value) for key, value in given.items()}
    if isinstance(given, np.ndarray | pd.Series | pd.DataFrame) or hasattr(given, "toarray"):
        return given.copy()
    return given


def with_current_arguments(method: Method) -> Method:
    """Decorate a method of a ``ParametricSet`` so that it runs on ``rebuild()``."""

    @wraps(method)
    def call_on_rebuilt_set(self: ParametricSet, *args: Any, **kwargs: Any) -> Any:
        return method(self.rebuild(), *args, **kwargs)

    return call_on_rebuilt_set  # type: ignore[return-value]
