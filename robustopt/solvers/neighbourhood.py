"""Large integer programs whose relaxation is nearly tight, as unit commitment's is, also with copies of a recourse.

HiGHS spends long on cuts there before it looks for a solution. Here the relaxation is pushed towards whole numbers a
few times, and only the integers that it ever moves are searched. The full search follows if that leaves a gap.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.highs import HighsModel

_SEARCH_AFTER_PUSHES = (0, 3, 6, 12)
_MOST_NODES = 200  # where the relaxation is weak, such a search is nearly as hard as the full one


def near_relaxation(
    program: ConicProgram, model: HighsModel, relaxed: Solution, control: Control
) -> Iterator[Solution]:
    """The best solution so far after each search, until one is within the gap of ``relaxed``.

    ``model`` has just solved the relaxation, and is left with another cost.
    """
    assert relaxed.x is not None
    x, whole, cost, bound = relaxed.x, np.round(relaxed.x), program.cost, relaxed.bound
    kept, best = program.integer, Solution(Status.TIME_LIMIT)
    for pushes in range(_SEARCH_AFTER_PUSHES[-1] + 1):
        kept = kept & (np.abs(x - whole) <= FEASIBILITY)
        if pushes in _SEARCH_AFTER_PUSHES:
            lower, upper = (np.where(kept, whole, side) for side in (program.lower, program.upper))
            near = HighsModel(replace(program, lower=lower, upper=upper), mip_max_nodes=_MOST_NODES)
            inner = control.inner(gap=control.gap / 4, share=0.5)
            found = near.solve(inner, best.x, lambda state: control.closes(state.objective, bound))
            yield (best := min(best, found, key=lambda solution: solution.objective))
        off = np.where(program.integer, x - np.round(x), 0.0)
        if control.closes(best.objective, bound) or np.abs(off).max() <= FEASIBILITY:
            return
        cost = cost + np.sign(off) * (np.abs(off) > FEASIBILITY) * control.gap * abs(bound)
        model.set_cost(cost)
        if (pushed := model.solve(control.inner(share=0.25)).x) is None:
            return
        x = pushed


def solve_near_relaxation(program: ConicProgram, control: Control, start: Floats | None) -> Solution:
    model, best = HighsModel(program.relaxed()), Solution(Status.TIME_LIMIT)
    relaxed = model.solve(control)
    if relaxed.x is None:
        return HighsModel(program).solve(control) if relaxed.status is Status.UNBOUNDED else relaxed
    control.report("relaxation", math.inf, bound := relaxed.bound)
    for best in near_relaxation(program, model, relaxed, control):
        control.report("near the relaxation", best.objective, bound)
    if not control.closes(best.objective, bound):
        start = start if best.x is None else best.x
        found = HighsModel(program).solve(control, start, lambda state: control.closes(best.objective, state.bound))
        if found.status is Status.INFEASIBLE and best.x is None:
            return found
        best, bound = min(found, best, key=lambda solution: solution.objective), max(bound, found.bound)
        if found.status is Status.OPTIMAL:
            return replace(best, status=Status.OPTIMAL, bound=bound)
    return replace(
        best, status=Status.OPTIMAL if control.closes(best.objective, bound) else Status.TIME_LIMIT, bound=bound
    )
