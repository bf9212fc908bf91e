"""The set of one ``uncertain`` call, resolved for its parameters at the current values of its arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from robustopt.ambiguity.family import Ambiguity
from robustopt.ambiguity.standard import AmbiguitySet
from robustopt.errors import SetError
from robustopt.modeling.pyros import from_pyros, is_pyros_set, product_members
from robustopt.sets.intersection import Placed, intersect
from robustopt.sets.labels import Labels
from robustopt.sets.standard import UncertaintySet


class DeclaredSet:
    """A set for the parameters ``labels``, which have the indices from ``start`` among all uncertain parameters.

    An uncertainty set gives ``factors``; a set of distributions gives ``ambiguity``, and ``ambiguity_set`` with the
    numbers that it was resolved from.
    """

    def __init__(self, source: UncertaintySet | AmbiguitySet, labels: Labels, start: int) -> None:
        self._source = source
        self._labels = labels
        self._parameter_values: list[Any] | None = None
        self.indices = np.arange(start, start + len(labels))
        self.factors: list[Placed] = []
        self.ambiguity: Ambiguity | None = None
        self.ambiguity_set: AmbiguitySet | None = None
        self.refresh()

    def refresh(self) -> None:
        """Resolve the set, unless the Params in its arguments have the same values as at the last call."""
        with _name_parameters_in_errors(self._labels):
            parameter_values = self._source.read_parameter_values()
            if parameter_values == self._parameter_values:
                return
            current_set = self._source.rebuild()
            if isinstance(current_set, AmbiguitySet):
                self.ambiguity = current_set.resolve(self._labels)
                self.ambiguity_set = current_set
            else:
                factors = intersect(current_set.parts(self._labels), len(self._labels))
                self.factors = [(factor, self.indices[coordinates]) for factor, coordinates in factors]
        self._parameter_values = parameter_values


def declare_sets(given: Any, labels: Labels, start: int) -> list[DeclaredSet]:
    """Resolve ``given``. A PyROS Cartesian product gives one set for each of its members."""
    member_sets = product_members(given)
    if member_sets and given.dim == len(labels):
        declared_sets = []
        offset = 0
        for member in member_sets:
            declared_sets += declare_sets(member, Labels(labels.names[offset : offset + member.dim]), start + offset)
            offset += member.dim
        return declared_sets
    with _name_parameters_in_errors(labels):
        source = from_pyros(given) if is_pyros_set(given) else given
    return [DeclaredSet(source, labels, start)]


@contextmanager
def _name_parameters_in_errors(labels: Labels) -> Iterator[None]:
    try:
        yield
    except SetError as error:
        raise SetError(f"{error} (In the set for {labels.summary()}.)") from None
