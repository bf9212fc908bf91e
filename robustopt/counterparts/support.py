"""The worst case of each row's uncertain part, written with as few multipliers as possible.

A row's maximum over the set splits into independent terms. A term whose slopes are all multiples of one
expression has a closed form. Terms that are multiples of one another share their multipliers. Only the rest
go to their factor's dual.
"""

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    add,
    alike_rows,
    empty,
    from_entries,
    scale_rows,
    sum_rows,
    with_data,
)
from robustopt.problem.program import UncertainProgram
from robustopt.sets.factor import Terms

_LONG, _REPEATED = 8, 4


class SupportTerms:
    """The terms of the objective and of every inequality of a static program."""

    def __init__(self, program: UncertainProgram) -> None:
        self._program, rows, uncertainty = program, program.rows, program.uncertainty
        entries = np.flatnonzero(~program.equality[rows.row] & (uncertainty.widths[rows.parameter] > 0))
        term = uncertainty.split(rows.row[entries], rows.parameter[entries])
        order = np.argsort(term, kind="stable")
        entries, self._term = entries[order], term[order]
        self._row, self._parameter = rows.row[entries], rows.parameter[entries]
        self._slopes = rows.slopes[entries].sorted_indices()
        self._first = np.flatnonzero(np.diff(self._term, prepend=-1))

        # Entry e is lead[e] times the expression shapes[shape[e]].
        self._lead = self._slopes.data[self._slopes.indptr[1:] - 1]
        normalised = scale_rows(self._slopes, 1 / self._lead)
        representatives, self._shape = alike_rows(normalised)
        self._shapes = normalised[representatives]
        mixed = self._shape != self._shape[self._first][self._term]
        self._simple = np.bincount(self._term, mixed | uncertainty.endless[self._parameter]) == 0

    def dual_size(self) -> int:
        """About how many rows and columns the terms without a closed form need."""
        hard = np.flatnonzero(~self._simple[self._term])
        return sum(
            factor.support_size(len(entries), len(np.unique(self._term[hard[entries]])))
            for factor, _, entries, _ in self._program.uncertainty.by_factor(self._parameter[hard])
        )

    def add_to(self, builder: Builder) -> Matrix:
        """For each row, an expression whose least value is the maximum of the row's uncertain part."""
        total = empty(len(self._program.rows), builder.width)
        for chosen, write in ((self._simple, self._closed_forms), (~self._simple, self._duals)):
            if chosen.any():
                terms, entries = np.flatnonzero(chosen), np.flatnonzero(chosen[self._term])
                expressions = write(builder, self._first[terms], entries, np.cumsum(chosen)[self._term[entries]] - 1)
                total = add(total, sum_rows(expressions, self._row[self._first[terms]], total.shape[0]))
        return total

    def _closed_forms(self, builder: Builder, firsts: Ints, entries: Ints, term: Ints) -> Matrix:
        """With slopes f·s(x), the maximum is s(x) times the greatest or least f·δ, by the sign of s."""
        uncertainty, shape = self._program.uncertainty, self._shape[firsts]
        directions = from_entries(
            term, self._parameter[entries], self._lead[entries], (len(firsts), uncertainty.dimension)
        )
        sign = builder.signs(self._shapes)[shape]
        greatest = uncertainty.support(scale_rows(directions, sign >= 0))
        least = -uncertainty.support(scale_rows(-directions, sign <= 0))
        middle = np.where(sign == 0, (greatest + least) / 2, greatest + least)
        expressions = scale_rows(self._shapes[shape], middle)

        unsure = np.flatnonzero(sign == 0)
        needed, example, place = np.unique(shape[unsure], return_index=True, return_inverse=True)

        def name(i: int) -> str:
            return self._entry_name(firsts[unsure[example[i]]])

        sizes = builder.columns(len(needed), 0.0, role="magnitude", name=name)
        builder.rows(add(self._shapes[needed], -sizes), role="magnitude_above", name=name)
        builder.rows(add(-self._shapes[needed], -sizes), role="magnitude_below", name=name)
        return add(expressions, sum_rows(sizes[place], unsure, len(firsts), (greatest - least)[unsure] / 2))

    def _duals(self, builder: Builder, firsts: Ints, entries: Ints, term: Ints) -> Matrix:
        uncertainty, parameter = self._program.uncertainty, self._parameter[entries]
        symmetric = np.bincount(term, ~uncertainty.symmetric[parameter]) == 0
        scale: Floats = np.where(symmetric, self._lead[firsts], np.abs(self._lead[firsts]))
        pairs = np.unique(self._shape[entries] * uncertainty.dimension + parameter, return_inverse=True)[1]
        signatures = from_entries(term, pairs, self._lead[entries] / scale[term], (len(firsts), len(pairs)))
        representatives, place = alike_rows(signatures)

        kept = np.flatnonzero(representatives[place[term]] == term)
        shared = empty(len(representatives), builder.width)
        for factor, _, own, local in uncertainty.by_factor(parameter[kept]):
            members = entries[kept[own]]
            numbers, starts, renumbered = np.unique(place[term[kept[own]]], return_index=True, return_inverse=True)
            terms = self._terms(builder, members, starts, renumbered, local)
            shared = add(shared, sum_rows(factor.add_support(builder, terms), numbers, shared.shape[0]))
        return scale_rows(shared[place], np.abs(scale / scale[representatives[place]]))

    def _terms(self, builder: Builder, members: Ints, starts: Ints, term: Ints, coordinate: Ints) -> Terms:
        return Terms(
            len(starts),
            term,
            coordinate,
            self._shortened(builder, members),
            term_name=lambda t: self._entry_name(members[starts[t]]),
            entry_name=lambda e: self._entry_name(members[e]),
        )

    def _shortened(self, builder: Builder, entries: Ints) -> Matrix:
        """The entries' slopes, with a column in place of each long expression that many share but for a constant."""
        slopes = self._slopes[entries]
        bodies = with_data(slopes, slopes.data * (slopes.indices > 0))
        if not len(long := np.flatnonzero(np.diff(bodies.indptr) >= _LONG)):
            return slopes
        first, place = alike_rows(bodies[long])
        repeated = np.bincount(place) >= _REPEATED
        if not len(examples := long[first[repeated]]):
            return slopes

        def name(i: int) -> str:
            return self._entry_name(entries[examples[i]])

        columns = builder.columns(len(examples), role="response", name=name)
        builder.rows(add(bodies[examples], -columns), equality=True, role="response_is", name=name)
        users = long[repeated[place]]
        stand_ins = sum_rows(columns[(np.cumsum(repeated) - 1)[place[repeated[place]]]], users, len(entries))
        return add(slopes, -scale_rows(bodies, np.isin(np.arange(len(entries)), users)), stand_ins)

    def _entry_name(self, entry: int) -> str:
        program = self._program
        return f"{program.row_name(self._row[entry])}:{program.names.parameter(self._parameter[entry])}"
