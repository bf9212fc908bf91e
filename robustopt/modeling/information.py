"""Group the columns of a model by the information on which their values may depend."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robustopt.conic.sparse import Matrix, empty, from_entries, picker
from robustopt.errors import ModelError
from robustopt.modeling.disjunctive_reader import DisjunctiveArrays
from robustopt.modeling.reader import reading

Dependencies = tuple[Any, ...] | None
"""The items of a ``depends_on`` argument. None stands for all uncertain parameters."""


class InformationStructure:
    """The ``group`` and ``bases`` of an ``UncertainProgram``, and the name of each row of the stacked bases.

    ``declarations`` maps the id of each component that was passed to ``adjustable`` to that component and its
    dependencies. ``parameter_indices`` maps the id of each uncertain Param to its index in ``parameter_names``.
    """

    def __init__(
        self,
        arrays: DisjunctiveArrays,
        declarations: Mapping[int, tuple[Any, Dependencies]],
        parameter_indices: Mapping[int, int],
        parameter_names: list[str],
    ) -> None:
        self._arrays = arrays
        self._parameter_indices = parameter_indices
        self._parameter_names = parameter_names
        self._group_by_call: dict[int, int] = {}
        self._group_by_content: dict[tuple[int, ...] | None, int] = {(): 0}
        self.group = np.zeros(arrays.width, dtype=np.intp)
        self.bases = [empty(0, len(parameter_names))]
        self.feature_names: list[str] = []
        for key, (variable, dependencies) in declarations.items():
            group = self._find_group(variable, dependencies)
            if key in arrays.columns and not variable.fixed:
                self.group[arrays.columns[key]] = group
        self._assign_derived_columns(declarations)

    def _assign_derived_columns(self, declarations: Mapping[int, tuple[Any, Dependencies]]) -> None:
        """A derived column joins the group of its determinants, or depends on everything if they have several."""
        for derived in self._arrays.derived_columns:
            variable = self._arrays.variables[derived.column - 1]
            if variable.fixed or id(variable) in declarations:
                continue
            groups = set(self.group[derived.determinant_columns].tolist()) - {0}
            if id(derived.owner) in declarations:
                self.group[derived.column] = self._find_group(*declarations[id(derived.owner)])
            elif groups:
                self.group[derived.column] = groups.pop() if len(groups) == 1 else self._find_group(variable, None)

    def _find_group(self, variable: Any, dependencies: Dependencies) -> int:
        """Return the index of the group with these ``dependencies``, which is added if it is new."""
        if id(dependencies) not in self._group_by_call:
            content = None if dependencies is None else tuple(sorted(set(map(id, dependencies))))
            if content not in self._group_by_content:
                self._group_by_content[content] = len(self.bases)
                basis, names = self._build_basis(variable, dependencies)
                self.bases.append(basis)
                self.feature_names += names
            self._group_by_call[id(dependencies)] = self._group_by_content[content]
        return self._group_by_call[id(dependencies)]

    def _build_basis(self, variable: Any, dependencies: Dependencies) -> tuple[Matrix, list[str]]:
        parameter_count = len(self._parameter_names)
        if dependencies is None:
            return picker(np.arange(parameter_count), parameter_count), self._parameter_names
        entries = []
        names = []
        for row, item in enumerate({id(item): item for item in dependencies}.values()):
            if id(item) in self._parameter_indices:
                index = self._parameter_indices[id(item)]
                entries.append((row, index, 1.0))
                names.append(self._parameter_names[index])
                continue
            with reading(f"`depends_on` of {variable.name}"):
                terms = [term for term in self._arrays.expander.terms(item) if any(term[:3])]
            if not terms or any(column or not np.isfinite(value) for column, _, _, value in terms):
                raise ModelError(
                    f"{variable.name} is to depend on {item}, which is not an uncertain Param or a linear "
                    "expression in uncertain Params. Declare it with `uncertain`, or leave it out."
                )
            entries += [(row, parameter - 1, value) for _, _, parameter, value in terms]
            names.append(str(item))
        rows, columns, values = zip(*entries, strict=True)
        return from_entries(rows, columns, values, (len(names), parameter_count)), names
