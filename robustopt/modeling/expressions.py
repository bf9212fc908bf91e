"""Expand Pyomo expressions into terms, keeping uncertain Params as symbols.

Pyomo's own walkers replace a mutable Param by its value, which loses ``u * x`` whenever u is 0.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pyomo.common.numeric_types import native_numeric_types
from pyomo.core.base.param import Param, ParamData
from pyomo.core.base.var import VarData
from pyomo.core.expr import (
    DivisionExpression,
    Expr_ifExpression,
    LinearExpression,
    MonomialTermExpression,
    NegationExpression,
    PowExpression,
    ProductExpression,
    SumExpression,
    identify_mutable_parameters,
)

from robustopt.conic.sparse import Floats, Ints

Term = tuple[int, int, int, float]
"""(column, second column, parameter, coefficient). Columns and parameters count from 1; 0 means none."""

_DEEPEST_CACHE = 50
_LONG_SUM = 12
_MOST_PRODUCT_TERMS = 10_000_000


class UnreadableError(Exception):
    """Says what is wrong with an expression. The reader adds where it was found."""


class Expander:
    """``parameters`` maps the id of each uncertain Param to its number; ``register`` numbers a new variable."""

    def __init__(self, parameters: dict[int, int], register: Callable[[Any], tuple[int, float]]) -> None:
        self._parameters, self._register = parameters, register
        self._factors: dict[int, tuple[int, float]] = {}
        self._named: dict[int, list[Term]] = {}
        self._depth = 0
        self.constants: dict[int, tuple[Any, float]] = {}
        """By id, each certain Param and the value that it had when it was read."""
        self.used_parameter_ids: set[int] = set()
        """The id of each uncertain Param in an expanded expression, including those with a zero coefficient."""

    def expand(self, expression: Any, terms: list[Term], scale: float = 1.0) -> None:
        """Append the terms of scale × expression."""
        append, factors, parameters = terms.append, self._factors, self._parameters
        mark_used = self.used_parameter_ids.add
        pending = [((expression,), scale)]
        while pending:
            nodes, scale = pending.pop()
            for node in nodes:
                kind = node.__class__
                if kind is MonomialTermExpression:
                    coefficient, variable = node.args
                    column, factor = factors.get(id(variable)) or self._first_sight(variable)
                    if coefficient.__class__ in native_numeric_types:
                        append((column, 0, 0, scale * factor * coefficient))
                    elif (key := id(coefficient)) in parameters:
                        mark_used(key)
                        append((column, 0, parameters[key], scale * factor))
                    else:
                        terms += [(column, 0, p, factor * c) for _, _, p, c in self.terms(coefficient, scale)]
                elif kind in native_numeric_types:
                    append((0, 0, 0, scale * node))
                elif kind is VarData or isinstance(node, VarData):
                    column, factor = factors.get(id(node)) or self._first_sight(node)
                    append((column, 0, 0, scale * factor))
                elif (key := id(node)) in parameters:
                    mark_used(key)
                    append((0, 0, parameters[key], scale))
                elif isinstance(node, SumExpression):
                    pending.append((node.args, scale))
                elif isinstance(node, NegationExpression):
                    pending.append((node.args, -scale))
                elif (inner := self._unwrap(node, terms, scale)) is not None:
                    pending.append(((inner[0],), scale * inner[1]))

    def terms(self, expression: Any, scale: float = 1.0) -> list[Term]:
        """The terms of scale × expression, with like terms added up."""
        found: list[Term] = []
        self._depth += 1
        try:
            self.expand(expression, found, scale)
        finally:
            self._depth -= 1
        if len(found) == 1:
            return found
        totals: dict[tuple[int, int, int], float] = {}
        for column, second, parameter, coefficient in found:
            key = (column, second, parameter)
            totals[key] = totals.get(key, 0.0) + coefficient
        return [(*key, total) for key, total in totals.items() if total]

    def _first_sight(self, variable: Any) -> tuple[int, float]:
        if not isinstance(variable, VarData):
            raise _describe_foreign_variable(variable)
        factor = self._factors[id(variable)] = self._register(variable)
        return factor

    def _unwrap(self, node: Any, terms: list[Term], scale: float) -> tuple[Any, float] | None:
        """Either append the node's terms, or return an inner expression and the number that multiplies it."""
        if isinstance(node, ParamData):
            if (value := node(exception=False)) is None or value is Param.NoValue:
                raise UnreadableError(f"uses {node.name}, which has no value. Give it one, or declare it uncertain")
            return self.constants.setdefault(id(node), (node, _number(value, node)))[1], 1.0
        if not hasattr(node, "is_expression_type"):
            return _number(node, node), 1.0
        if not node.is_expression_type():  # a constant or a unit
            if node.is_variable_type() and not (node.is_logical_type() and node.is_fixed()):
                raise _describe_foreign_variable(node)
            return _number(node(), node), 1.0
        if node.is_named_expression_type():
            if node.expr is None:
                raise UnreadableError(f"uses {node.name}, which has no expression. Give it one")
            if id(node) not in self._named:
                if self._depth > _DEEPEST_CACHE:
                    return node.expr, 1.0
                self._named[id(node)] = self.terms(node.expr)
            terms += [(j, k, p, scale * c) for j, k, p, c in self._named[id(node)]]
            return None

        if isinstance(node, ProductExpression):
            small, large = node.args
            if large.__class__ in native_numeric_types or (_is_variable(small) and not _is_variable(large)):
                small, large = large, small
            left = self.terms(small)
            if (number := _constant(left)) is not None:
                return large, number
            terms += _product(left, self.terms(large), scale, node)
            return None
        if isinstance(node, DivisionExpression):
            if (number := self._constant_of(node.args[1], node)) == 0:
                raise UnreadableError(f"divides by zero in {_short(node)}. Check the data")
            return node.args[0], 1 / number
        if isinstance(node, PowExpression):
            power = self._constant_of(node.args[1], node)
            if power == 0:
                self._mark_parameters_used(node)
                return 1.0, 1.0
            if power == 1:
                return node.args[0], 1.0
            if power == 2:
                base = self.terms(node.args[0])
                terms += _product(base, base, scale, node)
                return None
        if isinstance(node, Expr_ifExpression):
            self._mark_parameters_used(node)
            return node.args[1 if self._constant_of(node.args[0], node) else 2], 1.0
        arguments = [self._constant_of(argument, node) for argument in node.args]
        try:
            return _number(node._apply_operation(arguments), node), 1.0
        except (ArithmeticError, ValueError) as error:
            raise UnreadableError(f"cannot be evaluated at {_short(node)} ({error}). Check the data") from None

    def _mark_parameters_used(self, expression: Any) -> None:
        """Record the uncertain Params of an expression that is not expanded in full."""
        self.used_parameter_ids |= self._parameters.keys() & map(id, identify_mutable_parameters(expression))

    def _constant_of(self, expression: Any, within: Any) -> float:
        if (number := _constant(self.terms(expression))) is None:
            raise nonlinear(within)
        return number


class PlainTerms:
    """Long sums of numbers times variables, set aside in flat lists, without a tuple for each term.

    ``columns`` maps the id of each variable that is not fixed to its column.
    """

    def __init__(self, columns: dict[int, int]) -> None:
        self._known = columns
        self._columns: list[int] = []
        self._values: list[float] = []
        self._runs: list[tuple[int, int, float]] = []

    def take(self, expression: Any, row: int, scale: float) -> Any:
        """Keep what is plain of scale × expression, for ``row``. Returns the rest of the expression."""
        if expression.__class__ is not LinearExpression or len(nodes := expression.args) < _LONG_SUM:
            return expression
        pairs = [node.args for node in nodes if node.__class__ is MonomialTermExpression]
        values, variables = zip(*pairs, strict=True) if pairs else ((), ())
        if not native_numeric_types.issuperset(map(type, values)):
            return expression
        if not all(columns := list(map(self._known.get, map(id, variables)))):
            return expression
        self._columns += columns  # type: ignore[arg-type]
        self._values += values
        self._runs.append((row, len(pairs), scale))
        if len(pairs) == len(nodes):
            return None
        return LinearExpression([node for node in nodes if node.__class__ is not MonomialTermExpression])

    def arrays(self) -> tuple[Ints, Ints, Floats]:
        """Each term's row, column and coefficient."""
        rows, counts, scales = np.array(self._runs).reshape(-1, 3).T
        counts = counts.astype(np.intp)
        values = np.fromiter(self._values, float, len(self._values)) * scales.repeat(counts)
        return rows.astype(np.intp).repeat(counts), np.fromiter(self._columns, np.intp, len(values)), values


def nonlinear(node: Any) -> UnreadableError:
    return UnreadableError(
        f"has the nonlinear term {_short(node)}. Rows must be linear in the variables and in the uncertain "
        "parameters: linearise the term, or, if it holds only parameters, declare it as one uncertain Param"
    )


def _describe_foreign_variable(variable: Any) -> UnreadableError:
    if variable.is_logical_type():
        return UnreadableError(
            f"uses the BooleanVar {variable.name} in a numeric expression. Use a binary Var, such as a Disjunct's "
            "`binary_indicator_var`, or write a LogicalConstraint"
        )
    return UnreadableError(
        f"uses the pyomo.kernel variable {variable}, which robustopt does not read. Use a Var of pyomo.environ"
    )


def _is_variable(node: Any) -> bool:
    return node.__class__ not in native_numeric_types and node.is_potentially_variable()


def _number(value: Any, node: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise UnreadableError(f"uses {_short(node)}, which is not a real number. Give it a number") from None
    if math.isnan(number):
        raise UnreadableError(f"uses {_short(node)}, which is NaN. Give it a number")
    return number


def _constant(terms: list[Term]) -> float | None:
    if not terms:
        return 0.0
    return terms[0][3] if len(terms) == 1 and not any(terms[0][:3]) else None


def _product(left: list[Term], right: list[Term], scale: float, node: Any) -> list[Term]:
    if len(left) * len(right) > _MOST_PRODUCT_TERMS:
        raise UnreadableError(
            f"multiplies sums of {len(left):,} and {len(right):,} terms, past the limit of {_MOST_PRODUCT_TERMS:,} "
            "products. Give each sum a variable of its own"
        )
    terms = []
    for a, b, p, first in left:
        for c, d, q, second in right:
            if (p and q) or (b and c) or (a and d):
                raise nonlinear(node)
            columns = (max(a, c), min(a, c)) if a and c else (a or c, b or d)
            terms.append((*columns, p or q, scale * first * second))
    return terms


def _short(node: Any) -> str:
    text = str(node)
    return text if len(text) <= 80 else text[:77] + "..."
