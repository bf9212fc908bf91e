"""Interpret the statements of a MATPOWER case file: literal tables, scalar variables and column assignments.

Any other statement that may change a table marks it as unsupported, so that reading that table is an error.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from matpowercaseframes.reader import parse_file

from robustopt.conic.sparse import Floats
from robustopt.power.matlab_expressions import Evaluator, UnsupportedCodeError, convert_indices

# The outputs of MATPOWER's idx_* functions in order, as far as they are needed for the input columns.
_INDEX_FUNCTIONS = {
    "idx_bus": [1, 2, 3, 4, *range(1, 18)],
    "idx_brch": [*range(1, 12), *range(14, 20), 12, 13, 20, 21],
    "idx_gen": list(range(1, 11)),
    "idx_cost": [1, 2, 1, 2, 3, 4, 5],
}
# The input columns, from 1, that MATPOWER's define_constants names.
_COLUMN_NAMES = (
    "BUS_I BUS_TYPE PD QD GS BS BUS_AREA VM VA BASE_KV ZONE VMAX VMIN",
    "F_BUS T_BUS BR_R BR_X BR_B RATE_A RATE_B RATE_C TAP SHIFT BR_STATUS ANGMIN ANGMAX",
    "GEN_BUS PG QG QMAX QMIN VG MBASE GEN_STATUS PMAX PMIN",
    "MODEL STARTUP SHUTDOWN NCOST COST",
)
_BLOCK_KEYWORDS = {"if", "for", "parfor", "while", "switch", "try", "function"}
_END_KEYWORDS = {"end", "endif", "endfor", "endwhile", "endswitch", "end_try_catch", "endfunction"}
_ALL_FIELDS = "*"


class CaseScript:
    """The fields of ``mpc`` after the statements in ``text``.

    Attributes
    ----------
    fields : set of str
        Every field that the code mentions.

    Raises
    ------
    SyntaxError
        If a bracket is never closed.
    """

    def __init__(self, text: str) -> None:
        code = _strip_comments(text)
        self.fields = set(re.findall(r"mpc\.(\w+)", code))
        self._literals: dict[str, str] = {}
        self._arrays: dict[str, Floats] = {}
        self._variables: dict[str, Floats] = {}
        self._unsupported: dict[str, str] = {}
        # For each open block, whether its statements run; None if that is not known.
        self._conditions: list[bool | None] = []
        self._may_have_returned = False
        self._evaluator = Evaluator(self._variables, self._get_array)
        for index, statement in enumerate(_split_statements(code)):
            if index > 0 or not statement.startswith("function"):
                self._run_statement(statement)

    def get_unsupported_statement(self, field: str) -> str | None:
        """Return the first statement that may change ``field`` and could not be interpreted, if there is one."""
        return self._unsupported.get(field) or self._unsupported.get(_ALL_FIELDS)

    def get_rows(self, field: str) -> list[list[Any]]:
        """Return the rows of ``field``, or none if it is absent. A cell that is not a number is a string."""
        if field in self._arrays:
            return self._arrays[field].tolist()
        body = self._literals.get(field, "").replace(",", " ").replace(";", "\n")
        rows = parse_file("table", f"mpc.table = [{body}];") or []
        return [[_evaluate_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]

    def _get_array(self, field: str) -> Floats:
        if self.get_unsupported_statement(field):
            raise UnsupportedCodeError
        if field not in self._arrays:
            try:
                rows = self.get_rows(field)
                self._arrays[field] = np.array(rows, dtype=float).reshape(len(rows), -1)
            except ValueError:
                raise UnsupportedCodeError from None
        return self._arrays[field]

    def _run_statement(self, statement: str) -> None:
        keyword = re.split(r"\W", statement, maxsplit=1)[0]
        is_control = self._update_conditions(keyword, statement)
        if False in self._conditions or keyword == "function":
            return
        if keyword == "return":
            self._may_have_returned = True
        if re.search(r"\b(eval|evalin|assignin|load|run)\b", statement):
            self._unsupported.setdefault(_ALL_FIELDS, statement)
        is_certain = not is_control and None not in self._conditions and not self._may_have_returned
        if statement == "define_constants" and is_certain:
            for names in _COLUMN_NAMES:
                self._variables.update({name: np.array([[i]], float) for i, name in enumerate(names.split(), 1)})
        parts = re.split(r"(?<![=<>~!])=(?!=)", statement, maxsplit=1)
        if len(parts) < 2:
            return
        # A control statement may have an assignment on the same line, after a condition.
        target = statement if is_control else parts[0].strip()
        try:
            if not is_certain:
                raise UnsupportedCodeError
            self._assign(target, parts[1].strip())
        except UnsupportedCodeError:
            self._invalidate(target, statement)

    def _update_conditions(self, keyword: str, statement: str) -> bool:
        """Open, switch or close a block. Return whether ``statement`` is a control statement."""
        if keyword in _BLOCK_KEYWORDS:
            condition = None
            if keyword == "if":
                with suppress(UnsupportedCodeError):
                    condition = bool(self._evaluator.evaluate(statement[2:]).all())
            self._conditions.append(condition)
        elif keyword in ("else", "elseif") and self._conditions:
            self._conditions[-1] = None
        elif keyword in _END_KEYWORDS:
            del self._conditions[-1:]
        else:
            return False
        return True

    def _assign(self, target: str, expression: str) -> None:
        if target == "mpc":
            if self._literals or self._arrays or not re.fullmatch(r"struct\s*(\(\s*\))?", expression):
                raise UnsupportedCodeError
        elif target.isidentifier():
            self._variables[target] = self._evaluator.evaluate(expression).copy()
        elif match := re.fullmatch(r"mpc\.(\w+)", target):
            self._define_field(match[1], expression)
        elif match := re.fullmatch(r"mpc\.(\w+)\s*\(\s*:\s*,(.*)\)", target):
            table = self._get_array(match[1])
            columns = convert_indices(self._evaluator.evaluate(match[2]), table.shape[1])
            values = self._evaluator.evaluate(expression)
            if values.size > 1 and values.shape != (len(table), len(columns)):
                raise UnsupportedCodeError
            table[:, columns] = values
        elif expression in _INDEX_FUNCTIONS and re.fullmatch(r"\[[\w\s,~]*\]", target):
            self._invalidate(target, target)
            for name, index in zip(re.findall(r"\w+|~", target), _INDEX_FUNCTIONS[expression], strict=False):
                self._variables[name] = np.array([[index]], dtype=float)
        else:
            raise UnsupportedCodeError

    def _define_field(self, field: str, expression: str) -> None:
        if field in self._literals or field in self._arrays:
            raise UnsupportedCodeError
        if re.fullmatch(r"\[[^\[\]]*\]", expression):
            self._literals[field] = expression[1:-1]
        else:
            self._arrays[field] = self._evaluator.evaluate(expression).copy()

    def _invalidate(self, target: str, statement: str) -> None:
        """Record that the variables and fields in the assignment's ``target`` have unknown values."""
        match = re.match(r"[\w.]+(?=\s*[({])", target)
        if match and match[0] not in (*_BLOCK_KEYWORDS, "else", "elseif"):
            target = match[0]  # the subscripts are only read
        for name, field in re.findall(r"(\w+)(?:\.(\w+))?", target):
            if name == "mpc":
                self._unsupported.setdefault(field or _ALL_FIELDS, statement)
            self._variables.pop(name, None)


def _evaluate_cell(cell: str) -> float | str:
    """Return the value of a constant expression such as 12/sqrt(3), or else ``cell`` itself."""
    with suppress(UnsupportedCodeError, ValueError):
        return Evaluator({}, _reject_table).evaluate(cell).item()
    return cell


def _reject_table(field: str) -> Floats:
    raise UnsupportedCodeError(field)


def _strip_comments(text: str) -> str:
    """Remove comments, strings and line continuations, and normalize line ends."""
    text = re.sub(r"\r+\n?", "\n", text)
    text = re.sub(r"(?ms)^[ \t]*%\{[ \t]*$.*?(^[ \t]*%\}[ \t]*$|\Z)", "", text)
    return re.sub(r"""(?<![\w\])])'[^'\n]*'|"[^"\n]*"|[%#].*|\.\.\..*\n""", " ", text)


def _split_statements(code: str) -> Iterator[str]:
    depth = 0
    start = 0
    for match in re.finditer(r"[\[\](){};,\n]", code + "\n"):
        if match[0] in "[({":
            depth += 1
        elif match[0] in "])}":
            depth = max(0, depth - 1)
        elif depth == 0:
            if statement := code[start : match.start()].strip():
                yield statement
            start = match.end()
    if depth:
        raise SyntaxError(f"a bracket is never closed in the statement {code[start:].strip()[:30]!r}")
