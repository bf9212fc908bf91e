"""What the user has declared uncertain and adjustable, and the uncertain program that follows."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Number, Real
from typing import Any

import numpy as np
import pandas as pd
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.boolean_var import BooleanVarData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.indexed_component_slice import IndexedComponent_slice
from pyomo.core.base.param import ParamData
from pyomo.core.base.piecewise import PiecewiseData
from pyomo.core.base.sos import SOSConstraintData
from pyomo.core.base.var import VarData
from pyomo.gdp.disjunct import DisjunctionData

from robustopt.ambiguity.chance import Form, check_chance
from robustopt.ambiguity.criteria import MeanCVaR, as_criterion
from robustopt.ambiguity.family import Ambiguity
from robustopt.ambiguity.standard import AmbiguitySet
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.modeling.components import BLOCK_TYPES
from robustopt.modeling.conditional_rows import ConditionalRows
from robustopt.modeling.declared_sets import DeclaredSet, declare_sets
from robustopt.modeling.disjunctive_reader import DerivedColumn, DisjunctiveArrays
from robustopt.modeling.information import Dependencies, InformationStructure
from robustopt.modeling.parameter_usage import check_parameters_used
from robustopt.modeling.pyros import is_pyros_set
from robustopt.modeling.reader import ModelArrays
from robustopt.policies.policy import Affine, DominatingSimplex, FastAffine, Lifted, PerSample, Policy
from robustopt.problem.lazy import LazyRows
from robustopt.problem.outlook import Chance, Outlook
from robustopt.problem.program import UncertainProgram
from robustopt.sets.intersection import Placed
from robustopt.sets.labels import Labels
from robustopt.sets.product import ProductSet
from robustopt.sets.standard import UncertaintySet


def members(given: Any) -> Iterator[Any]:
    """The scalar members of a component, a slice, or any nesting of lists of them, in index order."""
    if isinstance(given, pyo.Param) and not given.mutable:
        raise ModelError(
            f"{given.name} is an immutable Param, so Pyomo has already replaced it by numbers. "
            "Declare it with `mutable=True`."
        )
    if isinstance(given, IndexedComponent_slice):
        given = list(given)
    elif hasattr(given, "is_indexed"):
        if not given.is_indexed():
            yield given
            return
        every = isinstance(given, pyo.Param) and given.index_set().isfinite()
        given = [given[index] for index in given.index_set()] if every else list(given.values())
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        for item in given:
            yield from members(item)
    else:
        yield given


def with_blocks_opened(given: Any) -> list[Any]:
    """``members``, with each block's variables and each disjunction's indicators in its place."""
    found: list[Any] = []
    for item in members(given):
        if isinstance(item, BlockData):
            found += _list_own_variables(item)
        elif isinstance(item, DisjunctionData):
            found += [disjunct.binary_indicator_var for disjunct in item.disjuncts]
        else:
            found.append(item)
    return found


def _list_own_variables(block: Any) -> list[Any]:
    """Without those that the block only refers to, and without BooleanVars that have an associated binary."""
    components = block.component_objects((pyo.Var, pyo.BooleanVar), descend_into=BLOCK_TYPES)
    variables = members(component for component in components if not component.is_reference())
    return [variable for variable in variables if _get_numeric_variable(variable) is variable]


def _get_numeric_variable(variable: Any) -> Any:
    """The associated binary of a BooleanVar that has one; otherwise ``variable`` itself."""
    binary = variable.get_associated_binary() if isinstance(variable, BooleanVarData) else None
    return variable if binary is None else binary


def is_single(given: Any) -> bool:
    if isinstance(given, IndexedComponent_slice | BlockData | DisjunctionData):
        return False
    return hasattr(given, "is_indexed") and not given.is_indexed()


def index_of(found: list[Any], given: Any = None) -> pd.Index:
    """Indices where the members come from one indexed component, or a Reference was given; and names otherwise."""
    if isinstance(given, pyo.Var | pyo.Expression | pyo.Constraint) and given.is_reference():
        return pd.Index(list(given.keys()))
    parents = {id(item.parent_component()) if hasattr(item, "parent_component") else None for item in found}
    if len(parents) == 1 and None not in parents and found[0].parent_component().is_indexed():
        return pd.Index([item.index() for item in found])
    return pd.Index([item.name if hasattr(item, "parent_component") else str(item) for item in found])


def parameter_labels(parameters: list[Any], *aliases: list[Hashable]) -> Labels:
    return Labels(
        [parameter.name for parameter in parameters], *aliases, [parameter.index() for parameter in parameters]
    )


@dataclass(frozen=True)
class Snapshot:
    """A model and its declarations at one moment, which later changes to the model do not reach."""

    program: UncertainProgram
    arrays: ModelArrays
    labels: Labels
    features: list[str]
    """The name of each row of the program's stacked bases."""
    criterion: MeanCVaR
    outlook: Outlook | None
    ambiguity_set: AmbiguitySet | None
    conditional_rows: ConditionalRows | None = None
    selections: tuple[DerivedColumn, ...] = ()
    """The adjustable binary columns of SOS and Piecewise components."""

    def restrict(self, policy: Policy, *, for_conflict: bool = False) -> UncertainProgram:
        """Return the program as ``policy`` solves it; ``for_conflict`` is that of ``ConditionalRows.build_program``."""
        program = self.program
        if self.conditional_rows is not None:
            if isinstance(policy, DominatingSimplex):
                raise ModelError(
                    "The policy 'simplex' solves at points outside the set, where the big-M of "
                    f"{self.arrays.row(int(self.conditional_rows.is_conditional.argmax()))} is not valid. Solve "
                    "'affine' or 'lifted' instead."
                )
            if for_conflict:
                program = self.conditional_rows.build_program(for_conflict=True)
        if self.selections and isinstance(policy, Affine | Lifted | PerSample | FastAffine | DominatingSimplex):
            if not isinstance(policy, Affine) or program.uncertainty.stepped.any():
                owner = self.selections[0].owner
                alternative = f", or fix that choice in advance with `adjustable({owner.name}, depends_on=[])`"
                raise ModelError(
                    f"{owner.name} has adjustable variables, so its choice of nonzero variables or of a segment is an "
                    f"integer recourse, which the policy {policy.name!r} cannot represent on this set. Solve 'static', "
                    f"'partitioned' or 'exact'{alternative if isinstance(owner, SOSConstraintData) else ''}."
                )
            # On a convex set, an affine function is zero everywhere or almost nowhere: one choice fits all points.
            group = program.group.copy()
            group[[selection.column for selection in self.selections]] = 0
            program = replace(program, group=group)
        return policy.restrict(program)

    @cached_property
    def nominal_in_set(self) -> bool:
        """For a set of distributions, whether it is in the support."""
        point, outlook = self.program.uncertainty.anchor + self.program.nominal, self.outlook
        random = np.zeros(0, dtype=np.intp) if outlook is None else outlook.coordinates
        placed = [(factor, at) for factor, at in self.program.uncertainty.placed if at[0] not in random]
        inside = all(factor.contains(point[None, at] - factor.anchor)[0] for factor, at in placed)
        return inside and (outlook is None or outlook.ambiguity.admits(point[random]))


class Declarations:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._parameters: list[Any] = []
        self._positions: dict[int, int] = {}
        self._names: list[str] = []
        self._indices: list[Hashable] = []
        self._sets: list[DeclaredSet] = []
        self._required_groups: list[slice] = []
        self._sees: dict[int, tuple[Any, Dependencies]] = {}
        self._lazy: dict[int, Any] = {}
        self._chances: list[tuple[list[Any], float, Form]] = []
        self._distribution: DeclaredSet | None = None

    @property
    def ambiguity(self) -> Ambiguity | None:
        """The declared set of distributions, at the current values of its arguments."""
        if self._distribution is None:
            return None
        self._distribution.refresh()
        return self._distribution.ambiguity

    def add_uncertain(self, given: Any, uncertainty_set: Any, allow_unused: bool = False) -> None:
        if not isinstance(uncertainty_set, UncertaintySet | AmbiguitySet) and not is_pyros_set(uncertainty_set):
            raise ModelError(f"{uncertainty_set!r} is not an uncertainty set; use Box, Budget, Ellipsoid or another.")
        if isinstance(uncertainty_set, AmbiguitySet) and self._distribution is not None:
            raise ModelError(
                "A problem takes one set of distributions. Declare all random Params in one call, as a list, with "
                "their samples side by side."
            )
        parameters = self._checked(given, ParamData, "uncertain", "mutable Params")
        positions = dict(self._positions)
        for parameter in parameters:
            if id(parameter) in positions:
                raise ModelError(f"{parameter.name} is declared uncertain twice. Declare it once, with `a & b`.")
            positions[id(parameter)] = len(positions)
        wildcards = [list(given.wildcard_keys())] if isinstance(given, IndexedComponent_slice) else []
        labels = parameter_labels(parameters, *wildcards)
        start = len(self._parameters)
        if isinstance(uncertainty_set, AmbiguitySet):
            self._distribution = DeclaredSet(uncertainty_set, labels, start)
        else:
            self._sets += declare_sets(uncertainty_set, labels, start)
        if not allow_unused:
            self._required_groups.append(slice(start, len(positions)))
        self._parameters += parameters
        self._names += labels.names
        self._indices += [parameter.index() for parameter in parameters]
        self._positions = positions

    def add_adjustable(self, given: Any, depends_on: Any) -> None:
        kinds = VarData, BooleanVarData, SOSConstraintData
        variables = map(_get_numeric_variable, self._checked(with_blocks_opened(given), kinds, "adjustable", "Vars"))
        seen = None if depends_on is None else tuple(members(depends_on))
        for item in seen or ():
            if not hasattr(item, "is_potentially_variable") or isinstance(item, VarData | BooleanVarData):
                raise ModelError(
                    f"`depends_on` takes uncertain Params or linear expressions in them, not {_describe(item)}."
                )
        self._sees.update({id(variable): (variable, seen) for variable in variables})

    def add_lazy(self, given: Any) -> None:
        self._lazy |= {id(row): row for row in self._checked(given, ConstraintData, "lazy", "Constraints")}

    def add_chance(self, given: Any, risk: float, joint: bool, form: Form) -> None:
        check_chance(risk, form)
        rows = list({id(row): row for row in self._checked(given, ConstraintData, "chance", "Constraints")}.values())
        for row in (row for row in rows if row.equality):
            raise ModelError(f"{row.name} is an equality, which cannot hold by chance; write it as an inequality.")
        again = set(map(id, rows))
        kept = [([row for row in group if id(row) not in again], *rest) for group, *rest in self._chances]
        added = [(group, float(risk), form) for group in ([rows] if joint else [[row] for row in rows])]
        self._chances = [(group, *rest) for group, *rest in kept if group] + added  # type: ignore[assignment]

    def _checked(self, given: Any, kind: Any, call: str, wanted: str) -> list[Any]:
        found = list(members(given))
        if not found:
            raise ModelError(f"`{call}` was given nothing; pass {wanted} of the model.")
        parents = {}
        for item in found:
            if not isinstance(item, kind):
                raise ModelError(f"`{call}` takes {wanted}, not {_describe(item)}.")
            parents[id(item.parent_component())] = item
        for item in parents.values():
            if item.model() is not self._model.model():
                raise ModelError(f"{item.name} belongs to another model; pass the component of this problem's model.")
        return found

    def read(self) -> DisjunctiveArrays:
        return DisjunctiveArrays(self._model, self._parameters)

    def snapshot(
        self,
        criterion: MeanCVaR | None = None,
        ambiguity: Ambiguity | None = None,
        arrays: DisjunctiveArrays | None = None,
    ) -> Snapshot:
        """``ambiguity`` stands in for the one declared, and ``arrays`` for a fresh reading of the model."""
        criterion, ambiguity, arrays = as_criterion(criterion), ambiguity or self.ambiguity, arrays or self.read()
        factors: list[Placed] = []
        for declared_set in self._sets:
            declared_set.refresh()
            factors += declared_set.factors
        outlook = ambiguity_set = None
        if ambiguity is not None and self._distribution is not None:
            indices = self._distribution.indices
            factors += [(factor, indices[coordinates]) for factor, coordinates in ambiguity.reach()]
            outlook = Outlook(ambiguity, indices, criterion, self._chance_rows(arrays))
            ambiguity_set = self._distribution.ambiguity_set
        uncertainty = ProductSet(factors)
        center = uncertainty.center.copy()
        if outlook is not None:
            center[outlook.coordinates] = outlook.ambiguity.mean
        rows = arrays.rows(uncertainty.anchor)
        information = InformationStructure(arrays, self._sees, self._positions, self._names)
        program = UncertainProgram(
            rows=rows,
            equality=arrays.equality,
            origin=np.arange(len(rows)),
            squares=arrays.squares,
            lower=arrays.lower,
            upper=arrays.upper,
            integer=arrays.integer,
            group=information.group,
            bases=tuple(information.bases),
            uncertainty=uncertainty,
            nominal=self._nominal(center) - uncertainty.anchor,
            names=arrays,
            lazy=LazyRows(
                np.flatnonzero(np.array([id(row) in self._lazy for row, _ in arrays.sources]) & ~arrays.equality)
            ),
        )
        check_parameters_used(arrays, self._required_groups, (seen for _, seen in self._sees.values()))
        labels = Labels(self._names, self._indices.copy())
        conditional_rows = None
        if arrays.relaxation_columns:
            is_chance_row = np.zeros(len(rows), dtype=bool) if outlook is None else outlook.by_chance(program.origin)
            conditional_rows = ConditionalRows.from_arrays(arrays, program, is_chance_row)
            program = conditional_rows.build_program()
        selections = tuple(
            derived
            for derived in arrays.derived_columns
            if isinstance(derived.owner, SOSConstraintData | PiecewiseData)
            and arrays.integer[derived.column]
            and program.group[derived.column]
        )
        return Snapshot(
            program,
            arrays,
            labels,
            information.feature_names,
            criterion,
            outlook,
            ambiguity_set,
            conditional_rows,
            selections,
        )

    def _chance_rows(self, arrays: ModelArrays) -> tuple[Chance, ...]:
        origins: dict[int, list[int]] = {}
        for origin, (component, _) in enumerate(arrays.sources if self._chances else ()):
            origins.setdefault(id(component), []).append(origin)
        chances = []
        for group, risk, form in self._chances:
            if active := [row for row in group if id(row) in origins]:
                name = Labels([row.name for row in active]).summary()
                chances.append(Chance(name, np.concatenate([origins[id(row)] for row in active]), risk, form))
        return tuple(chances)

    def _nominal(self, center: Floats) -> Floats:
        """Each Param's own value, or the set's centre where it has none."""
        point = center.tolist()
        for i, parameter in enumerate(self._parameters):
            value = parameter(exception=False)
            if value is not None and value is not pyo.Param.NoValue:
                if not isinstance(value, (float, int, Real)) or not math.isfinite(value):
                    shown = "NaN" if value != value else repr(value)
                    raise ModelError(
                        f"{parameter.name} has the value {shown}; give it a finite nominal value, or none."
                    )
                point[i] = float(value)
        return np.array(point)


def _describe(item: Any) -> str:
    if isinstance(item, Number):
        return f"the number {item}. An immutable Param gives plain numbers: declare it with `mutable=True`"
    kind = item.ctype.__name__ if hasattr(item, "ctype") else type(item).__name__
    return f"the {kind} {item}"
