"""Coefficients so small that a solver takes them as zero."""

from dataclasses import dataclass

import numpy as np

from robustopt.conic.sparse import Floats, Ints, Mask, entry_rows, group_sums, values_at
from robustopt.problem.interval_bounds import compute_implied_bounds
from robustopt.problem.magnitudes import ROUNDOFF
from robustopt.problem.presolve import presolve
from robustopt.problem.program import UncertainProgram
from robustopt.problem.scaling import Scaling
from robustopt.solvers.control import FEASIBILITY

_DROPPED = 1e-12  # by HiGHS
_FAINT = 1e-8  # Pyomo's interfaces drop up to 1e-9, and Clarabel misses as much on a variable without bounds


@dataclass(frozen=True)
class Faint:
    """``matters`` if its variable's bounds are wide enough for that, or the variable has no other coefficient."""

    sentence: str
    size: float
    matters: bool

    @property
    def is_dust(self) -> bool:
        return self.size < ROUNDOFF


def find_faint(program: UncertainProgram, scaling: Scaling, built_in: bool) -> Faint | None:
    """The gravest in the scaled ``program`` that no bounds show to be harmless.

    ``built_in`` says that HiGHS and Clarabel solve.
    """
    terms = _Terms(program)
    if not (len(terms.faint) and len(terms.doubtful(built_in))):  # which spares most models a presolve
        return None
    terms = _Terms(presolve(program))
    if not len(doubtful := terms.doubtful(built_in)):
        return None
    matters = terms.known_to_matter[doubtful]
    term = doubtful[np.lexsort((terms.size[doubtful], matters))[-1]]
    return Faint(*terms.describe_term(term, scaling), bool(matters.any()))


class _Terms:
    """A program's terms: coefficient × column, and coefficient × parameter × column. Parameter −1 is none."""

    def __init__(self, program: UncertainProgram) -> None:
        self._program, base, slopes = program, program.rows.base, program.rows.slopes
        varies, entry = base.indices > 0, entry_rows(slopes)
        self._row: Ints = np.concatenate([entry_rows(base)[varies], program.rows.row[entry]])
        self._column: Ints = np.concatenate([base.indices[varies], slopes.indices])
        self._parameter: Ints = np.concatenate([np.full(varies.sum(), -1), program.rows.parameter[entry]])
        self.size: Floats = np.abs(np.concatenate([base.data[varies], slopes.data]))
        self.faint: Ints = np.flatnonzero((self.size < _FAINT) & (self.size > 0))
        if len(self.faint):  # an uncertain coefficient may be tiny only because the set's anchor is near 0
            moves = program.compute_coefficient_variation(program.uncertainty.widths)
            swings = values_at(moves, self._row[self.faint], self._column[self.faint])
            is_lost_in_swing = (self._parameter[self.faint] < 0) & (self.size[self.faint] < FEASIBILITY * swings)
            self.faint = self.faint[~is_lost_in_swing]

    def _reach(self, terms: Ints, spans: Floats) -> Floats:
        """The most that each can add to its row, given the largest size of each column."""
        uncertainty, spans = self._program.uncertainty, spans[self._column[terms]]
        widths = np.append(np.where(uncertainty.endless, np.inf, uncertainty.widths), 1.0)[self._parameter[terms]]
        return np.multiply(spans * self.size[terms], widths, out=np.zeros(len(terms)), where=(spans > 0) & (widths > 0))

    def doubtful(self, built_in: bool) -> Ints:
        """The terms that a solver may lose, in the rows where those can add up to more than the tolerance."""
        faint, reach = self.faint, self._reach(self.faint, np.abs(compute_implied_bounds(self._program)).max(axis=0))
        lost = (reach > 0) & ((self.size[faint] <= _DROPPED) | np.isinf(reach) | (not built_in))
        rows = self._row[faint]
        return faint[lost & (group_sums(rows[lost], reach[lost], len(self._program.rows))[rows] > FEASIBILITY)]

    @property
    def known_to_matter(self) -> Mask:
        dropped, is_certain = self.size <= _DROPPED, self._parameter < 0
        reach = self._reach(np.arange(len(self.size)), np.maximum(-self._program.lower, self._program.upper))
        in_constraint = self._row > 0
        is_alone = in_constraint & ~np.isin(self._column, self._column[(in_constraint & ~dropped) | ~is_certain])
        return dropped & (reach > FEASIBILITY) & (np.isfinite(reach) | is_alone)

    def describe_term(self, term: int, scaling: Scaling) -> tuple[str, float]:
        """Return a sentence that names the term, and the size of its coefficient in the model's units."""
        names, column, parameter = self._program.names, self._column[term], self._parameter[term]
        factors = [names.parameter(parameter)] if parameter >= 0 else []
        factors += [names.column(column)] if column else []
        origin = self._program.origin[[self._row[term]]]
        size = self.size[term] * scaling.get_origin_units(origin)[0] / scaling.column_units[column]
        size /= np.append(scaling.parameter_units, 1.0)[parameter]
        sentence = (
            f"In {self._program.row_name(self._row[term])}, {' × '.join(factors)} has a coefficient of size "
            f"{size:.3g}, which a solver may take as zero."
        )
        return sentence, float(size)
