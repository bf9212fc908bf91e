"""Enforce each row only at the realisations that have broken it so far (Mutapcic and Boyd, 2009)."""

from dataclasses import replace

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Matrix, add, picker, stack
from robustopt.counterparts.dual import add_invariance
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import FAR, Control, Solution, Status
from robustopt.solvers.dispatch import is_built_in, solve
from robustopt.solvers.highs import HighsModel

_TOLERANCE = 1e-9


class CutMaster:
    """A relaxation of a static program that tightens as cuts are added. Its last column is the cost."""

    def __init__(self, static: UncertainProgram, control: Control) -> None:
        self._static = static
        builder = Builder.over(static)
        cost = builder.columns(1)
        self._less_cost = -picker([0], len(static.rows)).T.tocsr() @ cost
        builder.rows(add(static.rows.base, self._less_cost), static.equality)
        add_invariance(builder, static)
        self.program = builder.build(cost, static.squares)
        self._warm = None
        if is_built_in(control) and self.program.is_linear:
            self._warm = HighsModel(self.program, primal_feasibility_tolerance=1e-9, mip_feasibility_tolerance=1e-8)
        self._separable = np.unique(static.rows.row[~static.equality[static.rows.row]])
        self._candidates = static.rows.take(self._separable)
        self._seen: set[tuple[int, bytes, bytes]] = set()
        self.added = 0
        self.cut_rows: list[Ints] = []
        self.cut_points: list[Matrix] = []

    def solve(self, control: Control) -> Solution:
        return solve(self.program, control) if self._warm is None else self._warm.solve(control)

    def separate(self, x: Floats) -> tuple[bool, float]:
        """Add the worst case of each row that ``x`` breaks, unless the master has it already.

        Returns whether a constraint got a cut, and how far the worst cost exceeds the master's.
        """
        rows, point = self._candidates, x[: self._static.width]
        deviations = self._static.uncertainty.maximize(rows.gradient(point)).sorted_indices()
        cuts = add(rows.each_at(deviations), self._less_cost[self._separable])
        excess = cuts @ x
        fresh = []
        for i in np.flatnonzero(excess > _TOLERANCE * np.maximum(1.0, 1e-3 * (abs(cuts) @ np.abs(x)))):
            span = slice(deviations.indptr[i], deviations.indptr[i + 1])
            key = (int(i), deviations.indices[span].tobytes(), deviations.data[span].astype(np.float32).tobytes())
            if key not in self._seen:
                self._seen.add(key)
                fresh.append(i)
        self.added = len(fresh)
        if fresh:
            self.cut_rows.append(self._separable[fresh])
            self.cut_points.append(deviations[fresh])
            self.program = self.program.with_rows(cuts[fresh])
            if self._warm is not None:
                self._warm.add_rows(cuts[fresh])
        return bool(self._separable[fresh].any()), float(excess[self._separable == 0].sum())

    def cuts(self) -> tuple[Ints, Matrix]:
        """The row and the deviation of every cut, in the order they were added."""
        rows = np.concatenate([np.zeros(0, dtype=np.intp), *self.cut_rows])
        return rows, stack(self.cut_points, self._static.uncertainty.dimension)


def solve_by_cuts(master: CutMaster, control: Control, most_rounds: int) -> Solution | None:
    """Cut until the master's point is robust. None if the master is unbounded or nearly so, or the rounds run out."""
    best = Solution(Status.TIME_LIMIT)
    for _ in range(most_rounds):
        found = master.solve(control.inner(gap=control.gap / 2))
        if found.status is Status.UNBOUNDED or (found.x is not None and np.abs(found.x[:-1]).max() > FAR):
            return None
        if found.status is Status.INFEASIBLE:
            return found
        best = replace(best, bound=max(best.bound, found.bound))
        if found.x is None:
            return best
        broken, shortfall = master.separate(found.x)
        if not broken and found.objective + shortfall < best.objective:
            best = replace(best, x=found.x, objective=found.objective + shortfall)
        control.report("cutting planes", best.objective, best.bound)
        if control.closes(best.objective, best.bound) or (found.status is Status.OPTIMAL and not master.added):
            return replace(best, status=Status.OPTIMAL)
        if control.expired:
            return best
    return None
