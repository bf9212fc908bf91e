"""Solve a program with worst cases in it, by relaxations that each solution refines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robustopt.ambiguity.family import Bound
from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Matrix, widen
from robustopt.errors import SolverError
from robustopt.solvers.control import FEASIBILITY, NEGLIGIBLE, Control, Solution, Status, relative_gap
from robustopt.solvers.dispatch import is_built_in, solve
from robustopt.solvers.highs import HighsModel

_MOST_SIMPLEX_ROWS = 5000
_MOST_REHEARSALS = 50


@dataclass
class Memory:
    """What one solve leaves for the next, within a refinement and along a path of radii."""

    bounds: Sequence[Bound] = ()
    model: HighsModel | None = None

    def solve(self, program: ConicProgram, control: Control, start: Floats | None, *, simplex: bool) -> Solution:
        if program.integer.any() or not (program.is_linear and is_built_in(control)):
            return solve(program, control, start)
        last = self.model
        if last is not None and _extends(program, last.program):
            last.extend(program)
            return last.solve(control)
        if not simplex and program.rows.shape[0] > _MOST_SIMPLEX_ROWS:
            return solve(program, control)
        self.model = HighsModel(program, primal_feasibility_tolerance=1e-9, dual_feasibility_tolerance=1e-9)
        self.model.start_from(last)
        return self.model.solve(control)


def _extends(program: ConicProgram, earlier: ConicProgram) -> bool:
    """Whether ``program`` is the earlier one with another cost, and further rows and columns at the end."""
    height, width = earlier.rows.shape
    if program.rows.shape[0] < height or program.width < width or program.rows.indptr[height] != earlier.rows.nnz:
        return False
    pairs = [(getattr(program, part), getattr(earlier, part)) for part in ("lower", "upper", "equality")]
    same = all(np.array_equal(new[: len(old)], old) for new, old in pairs)
    return same and not (program.rows[:height] != widen(earlier.rows, program.width)).nnz


def minimise(
    builder: Builder,
    cost: Bound,
    limits: Sequence[Bound],
    control: Control,
    squares: Matrix | None = None,
    memory: Memory | None = None,
    *,
    simplex: bool = False,
) -> Solution:
    """Minimise ``cost`` and the squares over the builder's rows, with each of ``limits`` at most zero.

    The objective is a proved ceiling at a point that keeps the limits, and the bound is a relaxation's value. The
    status is UNKNOWN if ``cost`` has neither a ceiling nor anything to learn. ``simplex`` keeps linear programs on
    it, and returns the last solution with its duals.
    """
    memory, bounds = memory or Memory(), [cost, *limits]
    for bound, earlier in zip(bounds, memory.bounds, strict=False):
        bound.recall(earlier)
    memory.bounds = bounds
    best, floor = Solution(Status.TIME_LIMIT), -math.inf
    rehearsals = _MOST_REHEARSALS if builder.integer.any() and not all(bound.complete for bound in bounds) else 0

    def report(stage: str, _: float, own: float) -> None:
        control.report(stage, best.objective, max(own, floor))

    def build_relaxation() -> ConicProgram:
        trial = builder.copy()
        value = cost.add_to(trial)
        for limit in limits:
            if (level := limit.add_to(trial)).nnz:
                trial.rows(level)
        return trial.build(value, squares)

    while True:
        cost.rehearsing = rehearsals > 0
        program = control.build_before_deadline(build_relaxation)
        if program is None:
            return replace(best, bound=floor)
        program = program.relaxed() if rehearsals else program
        share = 0.9 if program.integer.any() and not cost.complete else 1.0
        inner = replace(control.inner(gap=control.gap * (0.99 if cost.complete else 0.5), share=share), report=report)
        start = None if best.x is None else best.x[: builder.width]
        try:
            found = memory.solve(program, inner, start, simplex=simplex)
        except SolverError:
            if sum(bound.fall_back() for bound in bounds):
                continue
            raise
        if found.status is Status.UNBOUNDED and sum(bound.widen() for bound in bounds):
            continue
        if found.status is Status.UNBOUNDED and rehearsals:
            rehearsals = 0
            continue
        if found.status in (Status.UNBOUNDED, Status.INFEASIBLE):
            return found
        floor = max(floor, found.bound)
        has_unused_time = inner.expired and not control.expired
        if found.x is None and has_unused_time:
            continue
        if found.x is None:
            return replace(best, bound=floor)

        tolerance = max(control.gap / 20, NEGLIGIBLE) * abs(found.objective) + NEGLIGIBLE / 10
        ceiling, changed = cost.refine(found.x, tolerance)
        ceiling += float(np.sum((program.squares @ found.x) ** 2))
        broken = sum(limit.refine(found.x, NEGLIGIBLE, 0.0)[1] for limit in limits)
        if rehearsals:
            rehearsals = rehearsals - 1 if changed or broken else 0
            continue
        if not broken and (ceiling < best.objective or simplex):
            best = replace(found, status=Status.TIME_LIMIT, objective=ceiling)
        report("worst distribution", best.objective, floor)
        settled = found.status is Status.OPTIMAL and not (changed or broken or control.expired)
        if settled and relative_gap(best.objective, floor) > max(control.gap, FEASIBILITY) and cost.fall_back():
            continue
        if settled or ((program.integer.any() or control.expired) and control.closes(best.objective, floor)):
            return replace(best, status=Status.UNKNOWN if best.x is None else Status.OPTIMAL, bound=floor)
        if control.expired or (found.status is Status.TIME_LIMIT and not (changed or broken or has_unused_time)):
            return replace(best, bound=floor)


def evaluate(builder: Builder, bound: Bound) -> Solution:
    """The worst case of a loss that holds no columns, with the duals that are its probabilities."""
    found = minimise(builder, bound, [], Control(gap=FEASIBILITY / 5), simplex=True)
    if found.x is None or found.duals is None:
        raise SolverError("The worst distribution could not be found; rescale the model.")
    return found
