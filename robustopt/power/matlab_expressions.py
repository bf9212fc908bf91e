"""Evaluate the arithmetic of MATPOWER case files. Expressions are parsed and interpreted, never executed."""

import ast
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from robustopt.conic.sparse import Floats, Ints

_FUNCTIONS: dict[str, Any] = {"sqrt": np.sqrt, "abs": np.abs, "exp": np.exp, "log": np.log}
_FUNCTIONS |= {"sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan}
_CONSTANTS = {"pi": np.pi, "true": 1.0, "false": 0.0}
# Python's @ and // stand for .* and ./, which have the same precedence.
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.MatMult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.divide,
    ast.Pow: np.power,
}
_MAX_EXPRESSION_LENGTH = 500


class UnsupportedCodeError(Exception):
    """A statement or expression is outside the supported subset of MATLAB, or depends on one that is."""


class Evaluator:
    """Evaluate expressions to two-dimensional arrays, from ``variables`` and the tables that ``get_table`` returns."""

    def __init__(self, variables: Mapping[str, Floats], get_table: Callable[[str], Floats]) -> None:
        self._variables = variables
        self._get_table = get_table

    def evaluate(self, expression: str) -> Floats:
        """Return the value of ``expression``, or raise ``UnsupportedCodeError``."""
        # Python parses these tokens too, but MATLAB rejects them or gives them another meaning.
        if len(expression) > _MAX_EXPRESSION_LENGTH or re.search(r"\*\*|//|@|\.\.\.", expression):
            raise UnsupportedCodeError
        for matlab, python in ((".*", "@"), ("./", "//"), (":", "...")):
            expression = expression.replace(matlab, python)
        expression = re.sub(r"\[[\w\s,]*\]", lambda match: re.sub(r"(?<=\w)\s+(?=\w)", ",", match[0]), expression)
        # A chain of ^ associates to the left in MATLAB, and ** to the right in Python.
        if re.search(r"\^[\s\w.+-]*\^|\^\s*[-+]?\s*[\w.]*\(.*\)\s*\^", expression):
            raise UnsupportedCodeError
        try:
            with np.errstate(all="raise"):
                return self._visit(ast.parse(expression.replace("^", "**").strip(), mode="eval").body)
        except (SyntaxError, ValueError, KeyError, ArithmeticError, RecursionError):
            raise UnsupportedCodeError from None

    def _visit(self, node: ast.expr) -> Floats:
        match node:
            case ast.Constant(value=int() | float() as value):
                return np.array([[value]], dtype=float)
            case ast.Name(id=name):
                return self._variables[name] if name in self._variables else np.array([[_CONSTANTS[name]]])
            case ast.Attribute(value=ast.Name(id="mpc"), attr=name):
                return self._get_table(name)
            case ast.List(elts=elements) if all(isinstance(element, ast.Name | ast.Constant) for element in elements):
                return np.hstack([self._visit(element) for element in elements])
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return -self._visit(operand) if isinstance(sign, ast.USub) else self._visit(operand)
            case ast.BinOp(left=left, op=operator, right=right):
                return _apply_operator(type(operator), self._visit(left), self._visit(right))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name not in self._variables:
                return _FUNCTIONS[name](self._visit(argument))
            case ast.Call(func=ast.Attribute() as field, args=[rows, columns], keywords=[]):
                table = self._visit(field)
                return table[np.ix_(self._visit_index(rows, len(table)), self._visit_index(columns, table.shape[1]))]
        raise UnsupportedCodeError

    def _visit_index(self, node: ast.expr, size: int) -> Ints:
        if isinstance(node, ast.Constant) and node.value is Ellipsis:
            return np.arange(size)
        return convert_indices(self._visit(node), size)


def convert_indices(values: Floats, size: int) -> Ints:
    """Convert MATLAB's indices, from 1 to ``size``, to NumPy's."""
    if not np.isin(values, np.arange(1, size + 1)).all():
        raise UnsupportedCodeError
    return values.ravel().astype(np.intp) - 1


def _apply_operator(operator: type, left: Floats, right: Floats) -> Floats:
    """Apply an elementwise operator. Matrix products, divisions and powers are not supported."""
    is_matrix_operation: dict[type, bool] = {
        ast.Mult: left.size > 1 and right.size > 1,
        ast.Div: right.size > 1,
        ast.Pow: left.size > 1 or right.size > 1,
    }
    if is_matrix_operation.get(operator, False):
        raise UnsupportedCodeError
    return _OPERATORS[operator](left, right)
