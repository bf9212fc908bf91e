"""The big-M reformulation of conditional rows, with each M derived from the uncertainty set and the variable bounds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    constants,
    entry_rows,
    from_entries,
    group_sums,
    row_max,
    scale_rows,
)
from robustopt.errors import ModelError
from robustopt.modeling.disjunctive_reader import DisjunctiveArrays
from robustopt.problem.interval_bounds import BoundPropagation, IntervalRows, Intervals
from robustopt.problem.program import UncertainProgram
from robustopt.problem.rows import UncertainRows

_MAX_BIG_M = 1e15  # HiGHS rejects a larger coefficient
_MIN_RELATIVE_BIG_M = 1e-6
_CONFLICT_FACTOR = 100.0
_EVALUATION_BIG_M = 1e100


@dataclass(frozen=True)
class ConditionalRows:
    """A program in which some rows are enforced only where their relaxation columns are all 0.

    Such a row g(x, δ) <= 0 becomes g(x, δ) <= M * sum(w) over its relaxation columns w. M is an upper bound on g, by
    interval arithmetic over the set's bounding box and the variable bounds.

    Attributes
    ----------
    program : UncertainProgram
        The rows as they were read, without M.
    relaxations : Matrix of shape (row_count, column_count)
        1 where a column relaxes a row.
    alternatives : list of list of int
        As in ``DisjunctiveArrays``.
    is_chance_row : ndarray of shape (row_count,)
        The rows that may be violated, which imply no bounds.
    """

    program: UncertainProgram
    relaxations: Matrix
    alternatives: list[list[int]]
    is_chance_row: Mask

    @classmethod
    def from_arrays(
        cls, arrays: DisjunctiveArrays, program: UncertainProgram, is_chance_row: Mask
    ) -> "ConditionalRows":
        pairs = [(row, column) for row, columns in arrays.relaxation_columns.items() for column in columns]
        rows, columns = np.array(pairs, dtype=np.intp).T
        return cls(
            program, from_entries(rows, columns, 1.0, program.rows.base.shape), arrays.alternatives, is_chance_row
        )

    @cached_property
    def is_conditional(self) -> Mask:
        return np.diff(self.relaxations.indptr) > 0

    def build_program(self, *, for_conflict: bool = False) -> UncertainProgram:
        """Return the program with values of M that are valid on the whole set and at the nominal point.

        With a tight M, a relaxed row restates the bounds that M came from, and could take their place in an
        irreducible infeasible subsystem. ``for_conflict`` enlarges M to prevent that.
        """
        program = self.program
        uncertainty = program.uncertainty
        # `reach` reports an unbounded direction as a distance near `limits`.
        down, up = (
            np.where(uncertainty.endless & (distance > uncertainty.limits / 1e3), np.inf, distance)
            for distance in uncertainty.reach
        )
        box = Intervals(np.minimum(-down, program.nominal), np.maximum(up, program.nominal))
        # A static row holds at the anchor under every robust policy, and at the nominal point under "nominal".
        static_box = Intervals(np.minimum(0.0, program.nominal), np.maximum(0.0, program.nominal))
        return self._reformulate(Intervals(program.lower, program.upper), box, static_box, for_conflict)

    def build_recourse_program(self, values: Floats, deviations: Floats) -> UncertainProgram:
        """Return the program with values of M that are valid at ``deviations``, for the first stage in ``values``."""
        program = self.program
        bounds = Intervals(*(np.where(program.adaptive, end, values) for end in (program.lower, program.upper)))
        box = Intervals(deviations.min(axis=0, initial=0.0), deviations.max(axis=0, initial=0.0))
        return self._reformulate(bounds, box, box, for_conflict=False)

    def build_evaluation_program(self) -> UncertainProgram:
        """Return a program to substitute values into, not to solve: a relaxed row holds at every realization."""
        rows = self.program.rows
        return replace(self.program, rows=replace(rows, base=add(rows.base, -_EVALUATION_BIG_M * self.relaxations)))

    def find_relaxed_rows(self, origins: Ints, values: Floats, moving: Mask) -> Mask:
        """Return which of the rows ``origins`` the solution relaxes. Its ``moving`` columns must not decide that."""
        relaxations = self.relaxations[np.maximum(origins, 0)]  # a variable bound is like row 0: never relaxed
        is_relaxed = relaxations @ (values * ~moving) > 0.5
        is_undecided = ~is_relaxed & (relaxations @ moving.astype(float) > 0)
        if is_undecided.any():
            raise ModelError(
                f"{self.program.names.row(origins[is_undecided][0])} is enforced only at the realizations where an "
                "adjustable indicator selects it, so it has no slack over the whole set. Use `verify` for all "
                "constraints together, or `value(..., at=)` for one realization."
            )
        return is_relaxed

    def _reformulate(
        self, declared: Intervals, box: Intervals, static_box: Intervals, for_conflict: bool
    ) -> UncertainProgram:
        rows = self.program.rows
        bounds = self._propagate_bounds(declared, box, static_box)
        # A row that is always enforced needs no M, and one that is always relaxed is left empty.
        # Implied bounds cannot decide this, since they may rest on the row itself.
        is_kept = self.relaxations @ (declared.lower > 0.5).astype(float) == 0
        needs_big_m = is_kept & (self.relaxations @ (declared.upper > 0.5).astype(float) > 0)

        # No M covers a right-hand side that grows without limit. It is multiplied by 1 - w instead.
        constant_slopes = constants(rows.slopes)
        worst_deviations = np.where(constant_slopes > 0, box.upper[rows.parameter], box.lower[rows.parameter])
        switched_slopes = constant_slopes * (needs_big_m[rows.row] & np.isinf(worst_deviations))
        entries = np.arange(len(rows.row))
        covered = replace(rows, slopes=add(rows.slopes, from_entries(entries, 0, -switched_slopes, rows.slopes.shape)))
        covered = covered.take(np.flatnonzero(needs_big_m))

        big_m = np.zeros(len(rows))
        big_m[needs_big_m] = self._compute_big_m(covered, np.flatnonzero(needs_big_m), box, bounds, for_conflict)
        base = add(scale_rows(rows.base, is_kept.astype(float)), scale_rows(self.relaxations, -big_m))
        base.eliminate_zeros()
        slopes = add(rows.slopes, scale_rows(self.relaxations[rows.row], -switched_slopes))
        slopes = scale_rows(slopes, is_kept[rows.row].astype(float))
        return replace(self.program, rows=UncertainRows.collect(base, slopes, rows.row, rows.parameter, rows.dimension))

    def _propagate_bounds(self, declared: Intervals, box: Intervals, static_box: Intervals) -> Intervals:
        program = self.program
        disjunct_columns = np.array([column for columns in self.alternatives for column in columns], dtype=np.intp)
        disjunct_disjunction = np.repeat(np.arange(len(self.alternatives)), list(map(len, self.alternatives)))
        column_disjunct = np.full(program.width, -1)
        column_disjunct[disjunct_columns] = np.arange(len(disjunct_columns))
        row_disjunct = np.full(len(program.rows), -1)
        has_one_relaxation = np.diff(self.relaxations.indptr) == 1
        row_disjunct[has_one_relaxation] = column_disjunct[self.relaxations[has_one_relaxation].indices]

        is_usable = ~self.is_chance_row & (~self.is_conditional | (row_disjunct >= 0))
        is_usable[0] = False
        inequalities = np.flatnonzero(is_usable)
        sides = np.concatenate([inequalities, np.flatnonzero(is_usable & program.equality)])
        rows = program.rows.take(sides, np.where(np.arange(len(sides)) < len(inequalities), 1.0, -1.0))
        is_static = ~(program.has_recourse | self.is_conditional)[sides][rows.row]
        deviations = Intervals(
            np.where(is_static, static_box.lower[rows.parameter], box.lower[rows.parameter]),
            np.where(is_static, static_box.upper[rows.parameter], box.upper[rows.parameter]),
        )
        propagation = BoundPropagation(
            IntervalRows.from_rows(rows, deviations), row_disjunct[sides], disjunct_disjunction
        )
        conditional_rows = program.rows.take(np.flatnonzero(self.is_conditional))
        required_columns = np.union1d(conditional_rows.base.indices, conditional_rows.slopes.indices)
        return propagation.compute_bounds(declared, required_columns)

    def _compute_big_m(
        self, rows: UncertainRows, origins: Ints, box: Intervals, bounds: Intervals, for_conflict: bool
    ) -> Floats:
        intervals = IntervalRows.from_rows(rows, Intervals(box.lower[rows.parameter], box.upper[rows.parameter]))
        maxima = intervals.compute_term_ranges(bounds).upper
        big_m = np.maximum(0.0, group_sums(intervals.row, maxima, len(rows)))
        if (big_m >= _MAX_BIG_M).any():
            row = int(np.argmax(big_m >= _MAX_BIG_M))
            entry = int(np.argmax(np.where(intervals.row == row, maxima, -np.inf)))
            raise ModelError(self._describe_unbounded_term(int(origins[row]), intervals, entry, box, bounds))
        if for_conflict:
            magnitudes = group_sums(intervals.row, np.abs(maxima), len(rows))
            return np.minimum(_CONFLICT_FACTOR * np.maximum(magnitudes, row_max(rows.base)), _MAX_BIG_M / 2).clip(big_m)
        # A larger M is valid too, and a solver would drop one of the size of roundoff.
        return np.where(big_m > 0, np.maximum(big_m, _MIN_RELATIVE_BIG_M * row_max(rows.base[:, 1:])), 0.0)

    def _describe_unbounded_term(
        self, origin: int, intervals: IntervalRows, entry: int, box: Intervals, bounds: Intervals
    ) -> str:
        names = self.program.names
        rows = self.program.rows
        column = int(intervals.column[entry])
        prefix = f"No big-M can be derived for {names.row(origin)}"
        slope_entries = entry_rows(rows.slopes)[rows.slopes.indices == column]
        parameters = rows.parameter[slope_entries[rows.row[slope_entries] == origin]]
        unbounded_parameters = parameters[np.isinf(box.upper - box.lower)[parameters]]
        if len(unbounded_parameters) and column:
            return (
                f"{prefix}: {names.parameter(unbounded_parameters[0])}, which multiplies {names.column(column)}, has "
                "an unbounded support. Give the set of distributions a bounded `support`."
            )
        if not column:
            return f"{prefix}: its constant term exceeds {_MAX_BIG_M:g}. Rescale the constraint."
        needs_upper = intervals.coefficients.upper[entry] > 0 and bounds.upper[column] >= -bounds.lower[column]
        side = "upper" if needs_upper or intervals.coefficients.lower[entry] >= 0 else "lower"
        alternative = ", or give the set of distributions a bounded `support`" if np.isinf(box).any() else ""
        return (
            f"{prefix}: {names.column(column)} has no usable {side} bound, declared or implied by the constraints that "
            f"always hold. Give it a finite {side} bound{alternative}."
        )
