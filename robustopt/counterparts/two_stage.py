"""A relaxation of the two-stage problem: a few copies of the recourse, each held to some realisations."""

import copy
from typing import Self

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, Matrix, add, picker, with_data
from robustopt.counterparts.dual import add_robust_rows
from robustopt.problem.program import UncertainProgram


class TwoStageMaster:
    """Minimise the worst cost over the copies, but not below ``floor``. Rows without recourse are robust in full.

    The first columns are the program's own, with the adaptive ones idle. The master only grows at its end, so a
    solver can keep it warm.
    """

    def __init__(self, program: UncertainProgram, floor: float = -np.inf) -> None:
        self._program, self._adaptive = program, np.flatnonzero(program.adaptive)
        self.builder = Builder.over(program.with_columns_at(program.adaptive, np.zeros(program.width)))
        self.worst = self.builder.columns(1, floor)
        if floor == -np.inf:  # the simplex method is quicker with the first stage's cost outside the copies' rows
            cost = program.rows.base[:1]
            self.worst = add(self.worst, with_data(cost, cost.data * ~program.adaptive[cost.indices]))
        self.sampled = program.with_recourse_rows_only()
        """The objective and the rows that copies are held to."""
        felt = np.union1d([0], self.sampled.rows.row)
        self.uncertain, self.certain = felt, np.setdiff1d(np.arange(len(self.sampled.rows)), felt)
        """Its rows that differ from one realisation to the next, with the objective; and the rest."""
        robust = np.concatenate([[0], np.flatnonzero(~program.sampled)])
        add_robust_rows(self.builder, program.keeping(robust).without_objective())

    def branch(self) -> Self:
        """A master that starts as this one and grows apart from it."""
        twin = copy.copy(self)
        twin.builder = self.builder.copy()
        return twin

    def add_copy(self, values: Floats | None = None) -> Matrix:
        """New recourse columns, fixed if ``values`` are given. Returns the program's columns in the master's."""
        program, adaptive = self._program, self._adaptive
        lower, upper = (program.lower, program.upper) if values is None else (values, values)
        columns = np.arange(program.width)
        new = self.builder.columns(len(adaptive), lower[adaptive], upper[adaptive], integer=program.integer[adaptive])
        columns[adaptive] = new.indices
        return picker(columns, self.builder.width)

    def hold(self, columns: Matrix, deviation: Floats, rows: Ints | slice = slice(None)) -> None:
        """Require ``rows`` of ``sampled`` for a copy at a deviation. Row 0 is its cost, at most the worst."""
        held = self.sampled.rows.at(deviation) @ columns
        held = add(held, -picker([0], held.shape[0]).T.tocsr() @ self.worst)
        self.builder.rows(held[rows], self.sampled.equality[rows])

    def build(self) -> ConicProgram:
        return self.builder.build(self.worst, self._program.squares)
