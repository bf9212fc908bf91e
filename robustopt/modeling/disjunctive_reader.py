"""Read disjunctions, logical constraints and special ordered sets, with the uncertain Params kept symbolic.

Each becomes linear rows on binary variables, and conditional rows. A conditional row is enforced unless one of its
relaxation variables is 1. Its big-M coefficient depends on the uncertainty set, so ``ConditionalRows`` adds it later.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyomo.core as pyo
from pyomo.common.numeric_types import native_numeric_types
from pyomo.core.expr import identify_variables
from pyomo.gdp import Disjunct, Disjunction

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.modeling.components import ALGEBRAIC_TYPES, BLOCK_TYPES, DISJUNCTIVE_TYPES
from robustopt.modeling.expressions import UnreadableError
from robustopt.modeling.logic import LogicTranslator
from robustopt.modeling.reader import ModelArrays, reading
from robustopt.modeling.transformed_models import check_transformed_model


@dataclass(frozen=True)
class DerivedColumn:
    """A column that ``owner`` needs, and that is adjustable whenever one of ``determinant_columns`` is."""

    column: int
    owner: Any
    determinant_columns: list[int]


class DisjunctiveArrays(ModelArrays):
    """``ModelArrays`` for the model of a ``Problem``, which may have disjunctive components.

    Attributes
    ----------
    relaxation_columns : dict
        For each conditional row, the binary columns that relax it.
    alternatives : list of list of int
        For each top-level disjunction, the relaxation column of each disjunct. At least one of them is 0.
    derived_columns : list of DerivedColumn
        Each comes after the derived columns that determine it.
    """

    readable_types = ALGEBRAIC_TYPES | DISJUNCTIVE_TYPES

    def __init__(self, model: Any, parameters: Sequence[Any] = ()) -> None:
        self.relaxation_columns: dict[int, list[int]] = {}
        self.alternatives: list[list[int]] = []
        self.derived_columns: list[DerivedColumn] = []
        self._auxiliary_columns: set[int] = set()
        self._booleans: dict[int, Any] = {}
        self._stand_in_columns: set[int] = set()
        self._relaxation_by_disjunct: dict[int, Any] = {}
        super().__init__(model, parameters)
        self._relaxation_by_disjunct = {}  # its keys are ids, which a copy would not preserve

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.columns |= {id(boolean): column for column, boolean in self._booleans.items()}

    def get_component(self, column: int) -> Any:
        if column in self._auxiliary_columns:
            return None
        return self._booleans[column] if column in self._stand_in_columns else super().get_component(column)

    def load_values(self, x: Floats) -> None:
        super().load_values(x)
        for column, boolean in self._booleans.items():
            if not boolean.fixed:
                boolean.set_value(bool(x[column] > 0.5))

    def get_binary(self, boolean: Any) -> Any:
        """Return the binary variable for a BooleanVar: the associated one, or else a stand-in outside the model."""
        if id(boolean) in self.columns:
            return self.variables[self.columns[id(boolean)] - 1]
        binary = boolean.get_associated_binary()
        if binary is None:
            binary = _construct_binary(boolean.name)
            self._stand_in_columns.add(self._column(binary))
        column = self._column(binary)
        self.columns[id(boolean)] = column
        self._booleans[column] = boolean
        if boolean.fixed and not binary.fixed:
            if boolean.value is None:
                raise ModelError(f"{boolean.name} is fixed at None; fix it at True or False, or unfix it.")
            if column in self._stand_in_columns:
                binary.fix(int(boolean.value))
            else:
                self._read_side(boolean, binary, int(boolean.value), equality=True)
        return binary

    def create_binary(self, owner: Any, role: str, determinants: list[Any]) -> Any:
        """Add an auxiliary binary variable, which may depend on the variables in the expressions ``determinants``."""
        binary = _construct_binary(f"{owner.name}.{role}")
        column = self._column(binary)
        self._auxiliary_columns.add(column)
        self._derive_column(column, owner, determinants)
        return binary

    def add_inequality(self, owner: Any, smaller: Any, larger: Any) -> None:
        self._read_side(owner, smaller, larger)

    def evaluate_constant(self, expression: Any) -> float | None:
        """Return None if ``expression`` depends on a free variable or an uncertain Param."""
        try:
            terms = self.expander.terms(expression)
        except UnreadableError:
            return None
        return None if any(any(term[:3]) for term in terms) else sum(term[3] for term in terms)

    def _read_constraints(self) -> None:
        check_transformed_model(self.model, self.survey.transformation_blocks, self.parameters)
        if self.survey.type_names.isdisjoint(DISJUNCTIVE_TYPES | {"BooleanVar"}):
            super()._read_constraints()
        else:
            self._read_disjunctive_model()
        piecewise_columns = []
        for block in self.survey.piecewise_blocks:
            argument_column = self._column(block.referenced_variables()[0])
            for variable in block.component_data_objects(pyo.Var):
                piecewise_columns.append(DerivedColumn(self._column(variable), block, [argument_column]))
        self.derived_columns = piecewise_columns + self.derived_columns

    def _read_disjunctive_model(self) -> None:
        for variable in self._list_active(pyo.Var):
            self._column(variable)
        for boolean in self._list_active(pyo.BooleanVar):
            self.get_binary(boolean)
        for objective in self._list_active(pyo.Objective):
            if self._find_enclosing_disjunct(objective) is not None:
                raise ModelError(
                    f"{objective.name} is an objective inside a Disjunct. Define a cost variable by a constraint "
                    "there, and put it in the model's objective."
                )
        for constraint in self._list_active(pyo.Constraint):
            relaxations = self._get_relaxations(constraint)
            first_row = len(self.sources)
            self._read_constraint(constraint, split_equality=bool(relaxations))
            self._make_conditional(first_row, relaxations)
        self._read_disjunctions()
        for constraint in self._list_active(pyo.LogicalConstraint):
            with reading(constraint):
                LogicTranslator(self, constraint).enforce(constraint.expr, self._get_indicator(constraint))
        for special_set in self._list_active(pyo.SOSConstraint):
            self._read_special_ordered_set(special_set)

    def _list_active(self, kind: Any) -> list[Any]:
        """The active components, without those that a Reference reaches inside a deactivated Disjunct."""
        components = self.model.component_data_objects(kind, active=True, descend_into=BLOCK_TYPES)
        return [item for item in components if all(disjunct.active for disjunct in self._list_ancestors(item))]

    def _list_ancestors(self, component: Any) -> list[Any]:
        """The Disjuncts that contain ``component``, from the innermost."""
        ancestors = []
        block = component.parent_block()
        while block is not None and block is not self.model:
            if block.ctype is Disjunct:
                ancestors.append(block)
            block = block.parent_block()
        return ancestors

    def _find_enclosing_disjunct(self, component: Any) -> Any:
        return next(iter(self._list_ancestors(component)), None)

    def _get_indicator(self, component: Any) -> Any:
        """Return the binary variable that is 1 where ``component`` applies; the number 1 outside all Disjuncts."""
        disjunct = self._find_enclosing_disjunct(component)
        return 1 if disjunct is None else disjunct.binary_indicator_var

    def _get_relaxations(self, component: Any) -> list[Any]:
        """Return the binary variable that is 1 where ``component`` does not apply; none if it always applies."""
        disjunct = self._find_enclosing_disjunct(component)
        if disjunct is None or _is_fixed_at(disjunct, True):
            return []
        if id(disjunct) not in self._relaxation_by_disjunct:
            # With a variable for 1 - indicator, an enforced row has no terms in M that must cancel.
            indicator = disjunct.binary_indicator_var
            relaxation = self.create_binary(disjunct, "relaxed", [indicator])
            if any(_is_fixed_at(block, False) for block in [disjunct, *self._list_ancestors(disjunct)]):
                relaxation.fix(1)
            else:
                self._read_side(disjunct, relaxation + indicator, 1, equality=True)
            self._relaxation_by_disjunct[id(disjunct)] = relaxation
        return [self._relaxation_by_disjunct[id(disjunct)]]

    def _make_conditional(self, first_row: int, relaxations: list[Any]) -> None:
        """Relax the rows from ``first_row`` wherever one of ``relaxations`` is 1."""
        if relaxations:
            columns = [self._column(relaxation) for relaxation in relaxations]
            self.relaxation_columns |= dict.fromkeys(range(first_row, len(self.sources)), columns)

    def _derive_column(self, column: int, owner: Any, determinants: Iterable[Any]) -> None:
        variables = [variable for expression in determinants for variable in identify_variables(expression)]
        self.derived_columns.append(DerivedColumn(column, owner, list(map(self._column, variables))))

    def _read_disjunctions(self) -> None:
        active_disjuncts = self._list_active(Disjunct)
        active_ids = set(map(id, active_disjuncts))
        parents: dict[int, Any] = {}
        for disjunction in self._list_active(Disjunction):
            parent = self._find_enclosing_disjunct(disjunction)
            for disjunct in disjunction.disjuncts:
                if id(disjunct) not in active_ids and not _is_fixed_at(disjunct, False):
                    raise ModelError(
                        f"{disjunct.name}, a disjunct of {disjunction.name}, is deactivated or outside the active "
                        "model, but its `indicator_var` is not fixed at False. Activate it, or fix that variable."
                    )
                if parents.setdefault(id(disjunct), parent) is not parent:
                    raise ModelError(
                        f"{disjunct.name} belongs to disjunctions at different places in the nesting, such as "
                        f"{disjunction.name}. Give each disjunction its own Disjuncts."
                    )
            self._read_disjunction(disjunction, parent)

        all_disjunctions = self.model.component_data_objects(Disjunction, descend_into=BLOCK_TYPES)
        member_ids = {id(disjunct) for disjunction in all_disjunctions for disjunct in disjunction.disjuncts}
        for disjunct in active_disjuncts:
            if id(disjunct) not in member_ids and not disjunct.binary_indicator_var.fixed:
                raise ModelError(
                    f"The Disjunct {disjunct.name} is in no Disjunction, so its constraints would never have to hold. "
                    "Add it to one, fix its `indicator_var`, or deactivate it."
                )
        for disjunct in self.model.component_data_objects(Disjunct, descend_into=BLOCK_TYPES):
            self.get_binary(disjunct.indicator_var)
            parent = self._find_enclosing_disjunct(disjunct)
            if parent is None or parents.get(id(disjunct)) is parent or disjunct.transformation_block is not None:
                continue
            if id(parent) in active_ids or not disjunct.binary_indicator_var.fixed:
                self._read_side(disjunct, disjunct.binary_indicator_var, parent.binary_indicator_var)

    def _read_disjunction(self, disjunction: Any, parent: Any) -> None:
        """A nested disjunction selects no disjunct unless its ``parent`` is selected."""
        if not disjunction.disjuncts:
            raise ModelError(f"{disjunction.name} has no disjuncts. Give it some, or deactivate it.")
        indicators = [disjunct.binary_indicator_var for disjunct in disjunction.disjuncts]
        applies = self._get_indicator(disjunction)
        self._read_side(disjunction, applies, sum(indicators), equality=bool(disjunction.xor))
        if parent is not None and not disjunction.xor:
            for indicator in indicators:
                self._read_side(disjunction, indicator, applies)
        if parent is None or _is_fixed_at(parent, True):
            possible = [disjunct for disjunct in disjunction.disjuncts if not _is_fixed_at(disjunct, False)]
            relaxations = [self._relaxation_by_disjunct.get(id(disjunct)) for disjunct in possible]
            if all(relaxation is not None for relaxation in relaxations):
                self.alternatives.append(list(map(self._column, relaxations)))

    def _read_special_ordered_set(self, special_set: Any) -> None:
        """One binary selects each window of ``level`` consecutive members. The members outside it are 0."""
        variables = self._sort_by_weight(special_set)
        level = special_set.level
        if len(variables) <= level:
            return
        windows = [
            self.create_binary(special_set, f"window[{index}]", variables)
            for index in range(len(variables) - level + 1)
        ]
        self._read_side(special_set, sum(windows), 1, equality=True)
        outer_relaxations = self._get_relaxations(special_set)
        for index, variable in enumerate(variables):
            first_row = len(self.sources)
            if not _is_number(variable.lower) or variable.lower < 0:
                self._read_side(special_set, 0, variable)
            if not _is_number(variable.upper) or variable.upper > 0:
                self._read_side(special_set, variable, 0)
            self._make_conditional(first_row, windows[max(0, index - level + 1) : index + 1] + outer_relaxations)

    def _sort_by_weight(self, special_set: Any) -> list[Any]:
        variables = list(special_set.get_variables())
        if special_set.level == 1:
            return variables
        weights = [self.evaluate_constant(weight) for _, weight in special_set.get_items()]
        if None in weights or len(set(weights)) < len(weights):
            raise ModelError(
                f"The weights of {special_set.name} do not define an order of its variables. Give each variable a "
                "different, certain weight."
            )
        return [variable for _, variable in sorted(zip(weights, variables, strict=True))]


def _construct_binary(name: str) -> Any:
    binary = pyo.Var(within=pyo.Binary, name=name)
    binary.construct()
    return binary


def _is_fixed_at(disjunct: Any, truth: bool) -> bool:
    indicator = disjunct.binary_indicator_var
    return bool(indicator.fixed and indicator.value is not None and abs(indicator.value - truth) <= 1e-5)


def _is_number(bound: Any) -> bool:
    return bound.__class__ in native_numeric_types
