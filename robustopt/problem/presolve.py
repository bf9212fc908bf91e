"""Simplify an uncertain program before any rule or multiplier is written.

A variable that is pinned needs no rule, and a row implied by bounds needs no multipliers. A solver's presolve
cannot see either in the counterpart. Every step keeps the optimal value of every policy, and keeps the
columns' numbers, so a decision for the result is a decision for the original.
"""

from dataclasses import replace

import numpy as np

from robustopt.conic.sparse import Floats, Mask, Matrix, constants, from_entries, group_sums, pattern, row_range, stack
from robustopt.problem.program import UncertainProgram

_TOLERANCE = 1e-10
_MOST_PASSES = 12


def presolve(program: UncertainProgram) -> UncertainProgram:
    """An equivalent program with fewer rows. An infeasible one stays infeasible, for the solver to find."""
    for _ in range(_MOST_PASSES):
        program = _without_pinned(program)
        lower, upper, settled = _tighten(program)
        if (lower > upper).any() or not (settled.any() or ((lower == upper) > (program.lower == program.upper)).any()):
            break
        program = replace(program.keeping(np.flatnonzero(~settled)), lower=lower, upper=upper)
    return _without_pinned(program)


def _without_pinned(program: UncertainProgram) -> UncertainProgram:
    pinned, every = program.lower == program.upper, np.arange(program.width)
    if not pinned[1:].any():
        return program
    columns = from_entries(every, every * ~pinned, np.where(pinned, program.lower, 1.0), (program.width,) * 2)
    return replace(program, rows=program.rows.substituted(columns), group=program.group * ~pinned)


def _swing(program: UncertainProgram, lower: Floats, upper: Floats) -> Floats:
    """The most that the parameters can move each row."""
    rows, widths = program.rows, program.uncertainty.limits[program.rows.parameter]
    swings = np.abs(row_range(rows.slopes, lower, upper)).max(axis=0, initial=0.0)
    return group_sums(rows.row, np.where(widths > 0, swings, 0.0) * widths, len(rows))


def _tighten(program: UncertainProgram) -> tuple[Floats, Floats, Mask]:
    """Tighter bounds, and the rows that hold whenever those bounds do."""
    rows, equality = program.rows, program.equality
    lower, upper = program.lower.copy(), program.upper.copy()
    is_constraint = np.arange(len(rows)) > 0
    certain = is_constraint & (np.bincount(rows.row, minlength=len(rows)) == 0)
    least, greatest = row_range(rows.base, lower, upper)
    body, constant = rows.base[:, 1:], constants(rows.base)
    slack = _TOLERANCE * np.maximum(1.0, np.abs(constant))

    swing = _swing(program, lower, upper)
    implied = is_constraint & (greatest + swing <= slack) & (~equality | (least - swing >= -slack))

    # A row on one column is a bound.
    single = certain & ~implied & (np.diff(body.indptr) == 1)
    entries = body[single]
    columns, limits = 1 + entries.indices, -constant[single] / entries.data + 0.0
    np.maximum.at(lower, columns, np.where((entries.data < 0) | equality[single], limits, -np.inf))
    np.minimum.at(upper, columns, np.where((entries.data > 0) | equality[single], limits, np.inf))

    # A row that can only just hold puts each of its columns at one end.
    forced = certain & ~implied & ~single & (np.abs(least) <= slack)
    entries = body[forced]
    rising, falling = 1 + entries.indices[entries.data > 0], 1 + entries.indices[entries.data < 0]
    upper[rising] = np.minimum(upper[rising], program.lower[rising])
    lower[falling] = np.maximum(lower[falling], program.upper[falling])

    lower = np.where(program.integer, np.ceil(lower - 1e-9), lower)
    upper = np.where(program.integer, np.floor(upper + 1e-9), upper)
    meets = (lower > upper) & (lower <= upper + _TOLERANCE * np.maximum(1.0, np.abs(lower)))
    lower[meets] = upper[meets] = np.clip(upper, program.lower, program.upper)[meets]
    _pin_dominated(program, lower, upper)
    return lower, upper, implied | single


def _pin_dominated(program: UncertainProgram, lower: Floats, upper: Floats) -> None:
    """A column that no row, the objective included, wants higher sits at its lower bound; and the reverse."""
    base: Matrix = program.rows.base
    two_way = stack([base[program.equality], program.rows.slopes, program.squares])
    one_way = pattern(two_way).sum(axis=0) == 0
    held_up, held_down = (np.bincount(base.indices, side, program.width) > 0 for side in (base.data < 0, base.data > 0))
    one_way &= lower < upper
    sinks = one_way & ~held_up & np.isfinite(lower)
    rises = one_way & ~held_down & np.isfinite(upper) & ~sinks
    upper[sinks], lower[rises] = lower[sinks], upper[rises]
