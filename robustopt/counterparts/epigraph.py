"""Recognise a recourse that only spells out maxima and minima of affine functions, and remove it. It is exact.

Equalities are solved for a column of their own. If each row then holds one adaptive column at most, a column that
costs sits at the highest of its lower limits, one that pays at the lowest of its upper ones, and every lower limit
must stay below every upper one.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from robustopt.conic.sparse import Floats, Ints, Matrix, entry_rows, from_entries, pattern, picker, scale_rows, stack
from robustopt.counterparts.pieces import Pieces
from robustopt.problem.program import UncertainProgram
from robustopt.problem.rows import UncertainRows

_MOST_PAIRS = 1_000_000


@dataclass(frozen=True)
class Definition:
    """Each of ``columns`` is ``signs`` times the highest of its ``rows``, which start at ``starts``."""

    columns: Ints
    rows: UncertainRows
    starts: Ints
    signs: Floats


@dataclass(frozen=True)
class Epigraph:
    """``static`` has the rows that the first stage must keep, and ``cost`` replaces its row 0. Taken in order, the
    ``definitions`` give the adaptive columns."""

    static: UncertainProgram
    cost: Pieces
    definitions: list[Definition]


def as_epigraph(program: UncertainProgram) -> Epigraph | None:
    if program.hard.any():
        return None
    adaptive, every = program.adaptive, np.arange(program.width)
    definitions: list[Definition] = []
    reduced: UncertainProgram | None = program.with_bounds_as_rows(adaptive)
    while reduced is not None and (reduced.equality & reduced.has_recourse).any():
        reduced = _solve_equalities(reduced, definitions)
    if reduced is None:
        return None
    body = (reduced.rows.base @ picker(every, program.width, adaptive)).tocsr()
    if (np.diff(body.indptr)[1:] > 1).any():
        return None
    rows, cost = reduced.rows.substituted(picker(every, program.width, ~adaptive)), body[:1].toarray()[0]
    row, column, size = entry_rows(body[1:]) + 1, body[1:].indices, body[1:].data
    has_lower = np.bincount(column, size < 0, program.width) > 0
    signs = np.where(cost == 0, np.where(has_lower, 1.0, -1.0), np.sign(cost))
    binding = np.flatnonzero(size * signs[column] < 0)
    binding = binding[np.argsort(column[binding], kind="stable")]
    defined, starts, counts = np.unique(column[binding], return_index=True, return_counts=True)
    if np.count_nonzero(cost) > np.count_nonzero(cost[defined]):  # a column gains without limit
        return None
    limits = rows.take(row[binding], 1 / np.abs(size[binding]))
    definitions.insert(0, Definition(defined, limits, starts, signs[defined]))

    below, above = (from_entries(row, column, side / np.abs(size), body.shape) for side in (size < 0, size > 0))
    if np.diff(below.tocsc().indptr) @ np.diff(above.tocsc().indptr) > _MOST_PAIRS or not _sees_enough(
        program, definitions
    ):
        return None
    low, high = (pattern(below) @ pattern(above).T).nonzero()
    kept, scales = np.flatnonzero(~reduced.has_recourse | (np.arange(len(rows)) == 0)), (below + above).sum(axis=1)
    pairs = picker(low, len(rows), scales[low]) + picker(high, len(rows), scales[high])
    static = replace(
        reduced.with_columns_at(adaptive, np.zeros(program.width)),
        rows=rows.combined(stack([picker(kept, len(rows)), pairs])),
        equality=np.concatenate([reduced.equality[kept], np.zeros(len(low), dtype=bool)]),
        origin=np.concatenate([reduced.origin[kept], np.maximum(reduced.origin[low], reduced.origin[high])]),
    )

    # A column with one limit is affine, and joins row 0.
    prices, bent = np.abs(cost[column[binding]] / size[binding]), np.repeat(counts > 1, counts)
    paid = bent & (prices > 0)
    affine = from_entries(0, np.append(row[binding], 0), np.append(prices * ~bent, 1.0), (1, len(rows)))
    pieces = rows.combined(stack([affine, picker(row[binding][paid], len(rows), prices[paid])]))
    term = np.unique(np.concatenate([[0], column[binding][paid]]), return_inverse=True)[1]
    return Epigraph(static, Pieces(pieces, term), definitions)


def _solve_equalities(program: UncertainProgram, definitions: list[Definition]) -> UncertainProgram | None:
    """Remove each equality that has an adaptive column which no other has. None if there is none."""
    base, count = program.rows.base, len(program.rows)
    owner = entry_rows(base)
    in_equality = program.equality[owner] & program.adaptive[base.indices]
    usable = np.flatnonzero(in_equality & (np.bincount(base.indices, in_equality)[base.indices] == 1))
    if not len(usable):
        return None
    pivots, first = np.unique(owner[usable], return_index=True)
    columns, sizes = base.indices[usable[first]], base.data[usable[first]]
    others = picker(np.arange(program.width), program.width, ~np.isin(np.arange(program.width), columns))
    solved = program.rows.take(pivots, -1 / sizes).substituted(others)
    definitions.insert(0, Definition(columns, solved, np.arange(len(pivots)), np.ones(len(pivots))))
    mix = sp.eye_array(count, format="csr") - base[:, columns] @ scale_rows(picker(pivots, count), 1 / sizes)
    rest = replace(program, rows=program.rows.combined(mix).substituted(others))
    return rest.keeping(np.setdiff1d(np.arange(count), pivots))


def _sees_enough(program: UncertainProgram, definitions: list[Definition]) -> bool:
    """Whether ``depends_on`` lets each column see every parameter that its definition needs."""
    if not program.blinkered.any():
        return True
    needs = Matrix((program.width, program.uncertainty.dimension))
    for definition in definitions:
        rows = definition.rows
        felt = from_entries(rows.row, rows.parameter, 1.0, (len(rows), rows.dimension)) + abs(rows.base) @ needs
        owner = np.repeat(definition.columns, np.diff(definition.starts, append=len(rows)))
        needs = needs + picker(owner, program.width).T @ felt
    column, parameter = needs.nonzero()
    return bool(program.sees[program.group[column], parameter].all())
