"""Bracket a program that has huge penalty costs, on which branch and bound is unreliable, by two moderate ones."""

from dataclasses import replace

import numpy as np

from robustopt.conic.sparse import Mask, entry_rows, with_data
from robustopt.problem.program import UncertainProgram

_HUGE_COST = 2.0**14
_MODERATE_COST = 2.0**11


def find_penalized_columns(program: UncertainProgram) -> Mask:
    """Return the nonnegative continuous variables of a scaled mixed-integer program that have a huge certain cost."""
    costs = program.rows.base[:1].toarray()[0]
    is_penalized = (costs > _HUGE_COST) & (program.lower == 0) & (program.upper > 0) & ~program.integer
    is_penalized[program.rows.slopes[program.rows.row == 0].indices] = False
    return is_penalized & program.integer.any()


def reduce_penalties(program: UncertainProgram, is_penalized: Mask) -> UncertainProgram:
    """Return the relaxation in which those variables have a moderate cost."""
    base = program.rows.base
    data = np.where((entry_rows(base) == 0) & is_penalized[base.indices], _MODERATE_COST, base.data)
    return replace(program, rows=replace(program.rows, base=with_data(base, data)))


def forbid_penalties(program: UncertainProgram, is_penalized: Mask) -> UncertainProgram:
    """Return the restriction in which those variables are 0."""
    return reduce_penalties(program, is_penalized).with_columns_at(is_penalized, np.zeros(program.width))
