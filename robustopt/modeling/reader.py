"""Read a Pyomo model into arrays, as it stands at this moment. The model is not changed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.common.gc_manager import PauseGC
from pyomo.common.numeric_types import native_numeric_types
from pyomo.core.expr import EqualityExpression, InequalityExpression, RangedExpression
from pyomo.core.expr.numeric_expr import MaxExpression, MinExpression

from robustopt.conic.quadratic import square_root
from robustopt.conic.sparse import Floats, Ints, Matrix, clean_product, empty, from_entries, picker
from robustopt.errors import ModelError
from robustopt.modeling.components import ALGEBRAIC_TYPES, survey_components
from robustopt.modeling.expressions import Expander, PlainTerms, Term, UnreadableError
from robustopt.problem.rows import UncertainRows

_SECOND = itemgetter(1)
_BINARY_RELATIONS = (InequalityExpression, EqualityExpression)


class ModelArrays:
    """The columns and rows of a model, with the component behind each.

    Column j is ``variables[j - 1]``. Row 0 is the objective, negated if it is maximised; each other row is one
    side of a constraint, or a variable's uncertain bound, in the form "expression ≤ 0" or "= 0".
    ``nonlinear`` may take over an inequality that is not linear, given (self, constraint, smaller, larger).
    """

    readable_types = ALGEBRAIC_TYPES

    def __init__(
        self,
        model: Any,
        parameters: Sequence[Any] = (),
        nonlinear: Callable[["ModelArrays", Any, Any, Any], None] | None = None,
    ) -> None:
        self.survey = survey_components(model, self.readable_types)
        self.model, self.parameters, self._nonlinear = model, list(parameters), nonlinear
        self.variables: list[Any] = []
        self.columns: dict[int, int] = {}
        self.expander = self._new_expander()
        self.sources: list[tuple[Any, str]] = []
        """Each row's component, and its side: "lower" or "upper" where the component has two, else ""."""
        self._terms: list[Term] = []
        self._ends: list[int] = []
        self._names: dict[int, str] = {}
        self._equality: list[bool] = []

        with PauseGC():  # or each batch of new terms would start a sweep of the whole model
            for variable in model.component_data_objects(pyo.Var, active=True):
                self._column(variable)
            # A row that `nonlinear` takes over must leave no terms behind.
            free = {id(v): j for j, v in enumerate(self.variables, 1) if not (v.fixed or nonlinear)}
            self._plain = PlainTerms(free)
            quadratic = self._read_objective(model)
            self._read_constraints()
            self._read_variables()
            self._table = self._tabulated()
        used_ids = self.expander.used_parameter_ids
        self.used_parameter_mask = np.array([id(parameter) in used_ids for parameter in self.parameters], dtype=bool)
        """The uncertain Params that occur in an active constraint, a bound or the objective."""
        self.equality = np.array(self._equality)
        self.squares = self._squares(quadratic)

    def _new_expander(self) -> Expander:
        return Expander({id(p): number for number, p in enumerate(self.parameters, 1)}, self._factor)

    def __getstate__(self) -> dict[str, Any]:
        """A copy's components have other ids, so whatever is kept by id is made anew."""
        return vars(self) | {"columns": {}, "_names": {}, "expander": list(self.expander.constants.values())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.columns = {id(variable): column for column, variable in enumerate(self.variables, 1)}
        self.expander = self._new_expander()
        self.expander.constants = {id(param): (param, value) for param, value in state["expander"]}

    @property
    def width(self) -> int:
        return 1 + len(self.variables)

    def row(self, origin: int) -> str:
        component, side = self.source(origin)
        name = "objective" if component is None else self._name(component)
        return f"{name}.{side}" if side else name

    def _name(self, component: Any) -> str:
        """Pyomo makes it anew at each asking."""
        if id(component) not in self._names:
            self._names[id(component)] = str(component.name)
        return self._names[id(component)]

    def source(self, origin: int) -> tuple[Any, str]:
        if origin >= 0:
            return self.sources[origin]
        return self.variables[-origin // 2 - 1], ("lower", "upper")[-origin % 2]

    def column(self, column: int) -> str:
        return self._name(self.variables[column - 1])

    def get_component(self, column: int) -> Any:
        """Return the model's variable for ``column``, or None if the column is auxiliary."""
        return self.variables[column - 1]

    def list_components(self, columns: Iterable[int]) -> list[Any]:
        """Return the model's variables for ``columns``, without the auxiliary ones."""
        return [component for component in map(self.get_component, columns) if component is not None]

    def load_values(self, x: Floats) -> None:
        """Write the value of each column into its variable, unless that is fixed."""
        for variable, value in zip(self.variables, (x[1:] + 0.0).tolist(), strict=True):
            if not variable.fixed:
                variable.set_value(value, skip_validation=True)

    def parameter(self, parameter: int) -> str:
        return self._name(self.parameters[parameter])

    def rows(self, anchor: Floats) -> UncertainRows:
        """The rows, as functions of the parameters' deviation from ``anchor``."""
        (row, column, parameter, value), count = self._table, len(self._ends)
        # "≤ infinity" is no constraint. Any other number that is not finite is a mistake.
        void = (value == -np.inf) & (column == 0) & (parameter == 0) & ~self.equality[row] & (row > 0)
        for i in np.flatnonzero(~np.isfinite(value) & ~void)[:1]:
            fault = "NaN" if math.isnan(value[i]) else "an infinite number"
            where = f" as the coefficient of {self.column(column[i])}" if column[i] else ""
            raise ModelError(f"{self.row(row[i])} has {fault}{where}. Give it a finite number.")
        kept = ~np.isin(row, row[void]) if void.any() else slice(None)
        return uncertain_rows(row[kept], column[kept], parameter[kept], value[kept], (count, self.width), anchor)

    def _tabulated(self) -> tuple[Any, ...]:
        """Each term's row, column, parameter and coefficient. The lists that held them are let go."""
        column, _, parameter, value = term_arrays(self._terms)
        row = np.repeat(np.arange(len(self._ends)), np.diff([0, *self._ends]))
        rows, columns, values = self._plain.arrays()
        del self._terms, self._plain
        return tuple(map(np.concatenate, ((row, rows), (column, columns), (parameter, 0 * rows), (value, values))))

    def _column(self, variable: Any) -> int:
        if id(variable) not in self.columns:
            self.variables.append(variable)
            self.columns[id(variable)] = len(self.variables)
        return self.columns[id(variable)]

    def _factor(self, variable: Any) -> tuple[int, float]:
        """A variable as (column, multiplier). A fixed one is a multiple of the constant column."""
        column = self._column(variable)
        return (0, _fixed_value(variable)) if variable.fixed else (column, 1.0)

    def _end_row(self, component: Any, side: str = "", equality: bool = False) -> None:
        self.sources.append((component, side))
        self._ends.append(len(self._terms))
        self._equality.append(equality)

    def _read_objective(self, model: Any) -> list[Term]:
        objectives = list(model.component_data_objects(pyo.Objective, active=True))
        if len(objectives) > 1:
            names = ", ".join(objective.name for objective in objectives[:3])
            raise ModelError(f"The model has several active objectives ({names}); deactivate all but one.")
        self.objective = objectives[0] if objectives else None
        self.sense = -1.0 if objectives and objectives[0].sense == pyo.maximize else 1.0
        terms: list[Term] = []
        if objectives:
            with reading(self.objective):
                self.expander.expand(objectives[0].expr, terms, self.sense)
        self._terms += [term for term in terms if not term[1]]
        self._end_row(self.objective)
        return [term for term in terms if term[1]]

    def _read_constraints(self) -> None:
        for constraint in self.model.component_data_objects(pyo.Constraint, active=True):
            self._read_constraint(constraint)

    def _read_constraint(self, constraint: Any, split_equality: bool = False) -> None:
        """With ``split_equality``, an equality becomes two inequalities."""
        relation = constraint.expr
        if isinstance(relation, RangedExpression):
            low, body, high = relation.args
            if low is high and not split_equality:
                self._read_side(constraint, body, high, equality=True)
            else:
                self._read_side(constraint, low, body, "lower")
                self._read_side(constraint, body, high, "upper")
        elif split_equality and isinstance(relation, EqualityExpression):
            body, right_hand_side = relation.args
            self._read_side(constraint, right_hand_side, body, "lower")
            self._read_side(constraint, body, right_hand_side, "upper")
        elif isinstance(relation, _BINARY_RELATIONS):
            smaller, larger = relation.args
            self._read_side(constraint, smaller, larger, equality=isinstance(relation, EqualityExpression))
        else:
            raise ModelError(f"{constraint.name} is not an equality or an inequality; write it with ==, <= or >=.")

    def _read_side(self, component: Any, smaller: Any, larger: Any, side: str = "", equality: bool = False) -> None:
        if smaller is None or larger is None:
            return None
        terms: list[Term] = []
        try:
            for expression, sign in ((smaller, 1.0), (larger, -1.0)):
                if (rest := self._plain.take(expression, len(self._ends), sign)) is not None:
                    self.expander.expand(rest, terms, sign)
            for first, second, _, _ in filter(_SECOND, terms):
                raise UnreadableError(
                    f"has the nonlinear term {self.column(first)}*{self.column(second)}. Constraints must "
                    "be linear in the variables: linearise the product, or fix one of its factors"
                )
        except (UnreadableError, RecursionError):
            if self._nonlinear is not None and not equality:
                return self._nonlinear(self, component, smaller, larger)
            with reading(component):
                raise
        self._terms += terms
        return self._end_row(component, side, equality)

    def _read_variables(self) -> None:
        lower, upper, integer = [1.0], [1.0], [False]
        kinds: dict[int, bool] = {}
        for variable in self.variables:
            domain = variable.domain
            if id(domain) not in kinds:
                kinds[id(domain)] = variable.is_integer()
                if not kinds[id(domain)] and not variable.is_continuous():
                    raise ModelError(
                        f"{variable.name} has the domain {domain.name}, which is no interval of reals or "
                        "integers. Model its values with binary variables."
                    )
            low, high = (self._bound(variable, variable.lower, 1.0), self._bound(variable, variable.upper, -1.0))
            if variable.fixed:
                value = _fixed_value(variable)
                # Rounding in a loaded solution is no conflict; a value well outside the bounds is one.
                slack = 1e-6 * max(1.0, abs(value))
                low, high = (low if low > value + slack else value), (high if high < value - slack else value)
            lower.append(low)
            upper.append(high)
            integer.append(kinds[id(domain)] and not (variable.fixed and abs(low - round(low)) <= 1e-5))
        self.lower, self.upper, self.integer = (np.array(lower, float), np.array(upper, float), np.array(integer))
        for column in np.flatnonzero(~((self.lower < np.inf) & (self.upper > -np.inf)))[:1]:
            raise ModelError(f"{self.column(column)} has a bound that is NaN or excludes every number. Correct it.")

    def _bound(self, variable: Any, bound: Any, sign: float) -> float:
        """The numeric part of a lower (sign 1) or upper (sign −1) bound. An uncertain part becomes a row."""
        if bound is None:
            return -sign * math.inf
        if bound.__class__ in native_numeric_types:
            return bound
        if isinstance(bound, MaxExpression if sign > 0 else MinExpression):
            return sign * float(np.max([sign * self._bound(variable, part, sign) for part in bound.args]))
        with reading(variable):
            terms = self.expander.terms(bound)
        if not any(term[2] for term in terms):
            return sum(term[3] for term in terms)
        self._read_side(variable, *((bound, variable, "lower") if sign > 0 else (variable, bound, "upper")))
        return -sign * math.inf

    def _squares(self, terms: list[Term]) -> Matrix:
        if not terms:
            return empty(0, self.width)
        for first, second, parameter, value in terms:
            if parameter or not math.isfinite(value):
                fault = f"the uncertain coefficient {self.parameter(parameter - 1)}" if parameter else "NaN or infinity"
                raise ModelError(
                    f"{self.row(0)} has {fault} on the nonlinear term {self.column(first)}*{self.column(second)}. "
                    "Quadratic costs must be certain and finite: give that coefficient a number."
                )
        root = square_root(quadratic_form(terms, self.width))
        if root is None:
            raise ModelError(
                f"{self.row(0)} has nonlinear terms, such as {self.column(terms[0][0])}*{self.column(terms[0][1])}, "
                f"that are not {'convex' if self.sense > 0 else 'concave'} together. Linearise them."
            )
        return root


def uncertain_rows(
    row: Ints, column: Ints, parameter: Ints, value: Floats, shape: tuple[int, int], anchor: Floats
) -> UncertainRows:
    """Linear terms, as functions of the parameters' deviation from ``anchor``."""
    terms, moving = picker(column, shape[1], value), parameter > 0
    at_anchor = from_entries(row, np.arange(len(row)), np.concatenate([[1.0], anchor])[parameter], (shape[0], len(row)))
    base = clean_product(at_anchor, terms, tolerance=1e-15)
    return UncertainRows.collect(base, terms[moving], row[moving], parameter[moving] - 1, len(anchor))


def term_arrays(terms: list[Term]) -> tuple[Any, Any, Any, Floats]:
    table = np.fromiter(chain.from_iterable(terms), dtype=float, count=4 * len(terms)).reshape(-1, 4)
    first, second, parameter = table[:, :3].astype(np.intp).T
    return first, second, parameter, table[:, 3]


def quadratic_form(terms: list[Term], width: int) -> Matrix:
    """The symmetric Q with xᵀQx equal to the terms, where x[0] = 1."""
    first, second, _, value = term_arrays(terms)
    half = from_entries(first, second, value / 2, (width, width))
    return half + half.T


@contextmanager
def reading(component: Any) -> Iterator[None]:
    """Name the component in any complaint about its expression."""
    name = component if isinstance(component, str) else None
    try:
        yield
    except UnreadableError as error:
        raise ModelError(f"{name or component.name} {error}.") from None
    except RecursionError:
        raise ModelError(f"{name or component.name} is nested too deeply; split it with extra variables.") from None


def _fixed_value(variable: Any) -> float:
    if variable.value is None or not math.isfinite(variable.value):
        raise ModelError(f"{variable.name} is fixed at {variable.value}; fix it at a number, or unfix it.")
    return float(variable.value)
