"""Translate Pyomo's logical expressions into linear constraints on binary variables.

Each operator is a cardinality condition on the truth values of its arguments. A truth value is a linear expression
that equals 0 or 1.
"""

import math
from typing import Any, NamedTuple, Protocol

from pyomo.core.base.boolean_var import BooleanVarData
from pyomo.core.expr import (
    AndExpression,
    AtLeastExpression,
    AtMostExpression,
    EquivalenceExpression,
    ExactlyExpression,
    ImplicationExpression,
    NotExpression,
    OrExpression,
    XorExpression,
)

from robustopt.modeling.expressions import UnreadableError


class LinearTarget(Protocol):
    """The model that receives the variables and rows of a translation."""

    def get_binary(self, boolean: Any) -> Any: ...
    def create_binary(self, owner: Any, role: str, determinants: list[Any]) -> Any: ...
    def add_inequality(self, owner: Any, smaller: Any, larger: Any) -> None: ...
    def evaluate_constant(self, expression: Any) -> float | None: ...


class _Cardinality(NamedTuple):
    """True when minimum <= sum(operands) <= maximum."""

    operands: list[Any]
    minimum: int
    maximum: int


class LogicTranslator:
    """Writes the LogicalConstraint ``constraint`` into ``target``."""

    def __init__(self, target: LinearTarget, constraint: Any) -> None:
        self._target = target
        self._constraint = constraint

    def enforce(self, proposition: Any, indicator: Any) -> None:
        """Add rows that make ``proposition`` true whenever the truth value ``indicator`` is 1."""
        if isinstance(proposition, AndExpression):
            for argument in proposition.args:
                self.enforce(argument, indicator)
            return
        condition = self._read_cardinality(proposition)
        self._enforce_cardinality(condition or _Cardinality([self._translate(proposition)], 1, 1), indicator)

    def _enforce_cardinality(self, condition: _Cardinality, indicator: Any) -> None:
        operand_count = len(condition.operands)
        true_count = sum(condition.operands)
        if condition.minimum > 0:
            self._target.add_inequality(self._constraint, condition.minimum * indicator, true_count)
        if condition.maximum < operand_count:
            limit = operand_count - (operand_count - condition.maximum) * indicator
            self._target.add_inequality(self._constraint, true_count, limit)

    def _translate(self, proposition: Any) -> Any:
        """Return the truth value of ``proposition``."""
        if isinstance(proposition, BooleanVarData):
            return self._target.get_binary(proposition)
        if isinstance(proposition, NotExpression):
            return 1 - self._translate(proposition.args[0])
        condition = self._read_cardinality(proposition)
        if condition is None:
            return int(bool(self._evaluate_constant(proposition)))
        if condition.minimum > condition.maximum:
            return 0
        reaches_minimum = self._build_threshold(condition.operands, condition.minimum)
        return reaches_minimum - self._build_threshold(condition.operands, condition.maximum + 1)

    def _build_threshold(self, operands: list[Any], threshold: int) -> Any:
        """Return the truth value of sum(operands) >= threshold."""
        if threshold <= 0:
            return 1
        if threshold > len(operands):
            return 0
        binary = self._target.create_binary(self._constraint, "subexpression", operands)
        self._enforce_cardinality(_Cardinality(operands, threshold, len(operands)), binary)
        self._enforce_cardinality(_Cardinality(operands, 0, threshold - 1), 1 - binary)
        return binary

    def _read_cardinality(self, proposition: Any) -> _Cardinality | None:
        """Return None if ``proposition`` is a variable, a negation or a constant."""
        if isinstance(proposition, ExactlyExpression | AtLeastExpression | AtMostExpression):
            operands = [self._translate(argument) for argument in proposition.args[1:]]
            count = min(max(self._evaluate_constant(proposition.args[0]), -1), len(operands) + 1)
            minimum = 0 if isinstance(proposition, AtMostExpression) else math.ceil(count)
            maximum = len(operands) if isinstance(proposition, AtLeastExpression) else math.floor(count)
            return _Cardinality(operands, minimum, maximum)
        connectives = AndExpression, OrExpression, XorExpression, ImplicationExpression, EquivalenceExpression
        if not isinstance(proposition, connectives):
            return None
        operands = [self._translate(argument) for argument in proposition.args]
        if isinstance(proposition, ImplicationExpression | EquivalenceExpression):
            operands[0] = 1 - operands[0]
        minimum = len(operands) if isinstance(proposition, AndExpression) else 1
        maximum = 1 if isinstance(proposition, XorExpression | EquivalenceExpression) else len(operands)
        return _Cardinality(operands, minimum, maximum)

    def _evaluate_constant(self, expression: Any) -> float:
        constant = self._target.evaluate_constant(expression)
        if constant is None:
            raise UnreadableError(
                f"contains {expression!s:.80}, which is neither a proposition in BooleanVars nor a certain constant. "
                "Put conditions on numeric variables or uncertain Params in a Disjunct, and use its `indicator_var`"
            )
        return constant
