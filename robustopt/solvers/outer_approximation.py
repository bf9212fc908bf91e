"""Integer programs with cones or quadratic costs: HiGHS on tangent planes, Clarabel on fixed integers.

Each norm is split into one share a coordinate, as in Vielma, Dunning, Huchette and Lubin (2017), which needs
far fewer planes than the norm as a whole.
"""

import math
from dataclasses import replace

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram, NormCone
from robustopt.conic.sparse import (
    Floats,
    Matrix,
    add,
    as_constants,
    clean_product,
    picker,
    row_range,
    scale_rows,
    stack,
    total,
)
from robustopt.errors import SolverError
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status, relative_gap
from robustopt.solvers.highs import HighsModel, Watch

_FIRST_TANGENTS = 6
_MOST_REPEATS = 60


class _Tangents:
    """A linear relaxation of a conic program, and the planes that make it exact at a given point."""

    def __init__(self, program: ConicProgram) -> None:
        self._program = program
        builder = Builder.over(program)
        builder.rows(program.rows, program.equality)
        self._heights = builder.columns(program.squares.shape[0], 0.0)
        self._cones = [single for cone in program.cones for single in cone.each()]
        self._shares = [builder.columns(cone.size - 1, 0.0) for cone in self._cones]
        self._exponentials = [program.exponentials[i::3] for i in range(3)]
        builder.rows(-stack(self._exponentials[1:]))
        for ratio in np.linspace(-3, 2, _FIRST_TANGENTS):
            builder.rows(self._exponential_planes(np.full(self._exponentials[0].shape[0], ratio)))
        for cone, shares in zip(self._cones, self._shares, strict=True):
            builder.rows(add(total(shares), -cone.rows[:1]))
            size = shares.shape[0]
            for slope in (1.0, -1.0, size ** (-1 / cone.order), -(size ** (-1 / cone.order))):
                builder.rows(self._cone_planes(cone, shares, np.full(size, slope)))
        ends = row_range(program.squares, program.lower, program.upper)
        bounded = np.isfinite(ends).all(axis=0)
        low, high = np.where(bounded, ends, 0.0)
        for points in np.linspace(low, high, _FIRST_TANGENTS):
            builder.rows(self._square_planes(points)[bounded])
        self.relaxation = builder.build(add(Matrix(program.cost[None, :]), total(self._heights)))

    def at(self, x: Floats) -> Matrix:
        planes = [self._square_planes(self._program.squares @ x)]
        if self._program.exponentials.shape[0]:
            top, bottom, _ = (part @ x for part in self._exponentials)
            planes.append(self._exponential_planes(np.clip(top / np.maximum(bottom, 1e-12), -18, 14)))
        for cone, shares in zip(self._cones, self._shares, strict=True):
            values = (cone.rows @ x)[1:]
            if length := np.linalg.norm(values, cone.order):
                slopes = values / length
                planes.append(self._cone_planes(cone, shares, slopes)[np.abs(slopes) > 1e-5])
        return stack(planes)

    def _square_planes(self, points: Floats) -> Matrix:
        """y² ≥ 2ŷy − ŷ²."""
        constants = as_constants(-(points**2))
        return add(scale_rows(self._program.squares, 2 * points), constants, -self._heights)

    def _exponential_planes(self, ratios: Floats) -> Matrix:
        """The tangent of y·exp(x/y) ≤ z where x/y equals ``ratios``."""
        x, y, z = self._exponentials
        return add(scale_rows(add(x, scale_rows(y, 1 - ratios)), np.exp(ratios)), -z)

    @staticmethod
    def _cone_planes(cone: NormCone, shares: Matrix, slopes: Floats) -> Matrix:
        """The tangent of share ≥ |y|^p / t^(p−1) where y / t equals ``slopes``."""
        p, size = cone.order, np.abs(slopes)
        tops = scale_rows(cone.rows[np.zeros(len(slopes), dtype=int)], (p - 1) * size**p)
        planes = add(scale_rows(cone.rows[1:], p * np.sign(slopes) * size ** (p - 1)), -tops, -shares)
        # The shares' violations add up, so each plane is held that much more tightly.
        return planes * float(len(slopes))


def solve_mixed_conic(program: ConicProgram, control: Control, watch: Watch | None = None) -> Solution:
    """Solve a program that has both integer columns and cones or squares."""
    relaxed = solve_conic(program.relaxed(), control)
    if relaxed.status is Status.UNBOUNDED:
        feasible = solve_mixed_conic(program.without_objective(), control)
        return Solution(Status.UNBOUNDED if feasible.x is not None else feasible.status)
    if relaxed.x is None:
        return relaxed

    tangents = control.build_before_deadline(lambda: _Tangents(program))
    if tangents is None:
        return Solution(Status.TIME_LIMIT, bound=relaxed.bound)
    master = HighsModel(tangents.relaxation)  # a smaller integrality tolerance can give false bounds
    master.add_rows(tangents.at(relaxed.x))
    has_floor = False

    best, bound = Solution(Status.TIME_LIMIT), relaxed.bound
    tried: set[bytes] = set()
    repeats = 0
    while repeats < _MOST_REPEATS:
        # Far from the end, a rough master finds the next planes just as well.
        distance = min(relative_gap(best.objective, bound), 0.01)
        rough = control.gap / 2 if repeats else max(control.gap / 2, distance / 50)
        found = master.solve(control.inner(gap=rough))
        if found.status is Status.UNBOUNDED and not has_floor:
            # A constraint parallel to the objective can make HiGHS prove a false bound, so it is a last resort.
            floor = relaxed.bound - FEASIBILITY * max(1.0, abs(relaxed.bound))
            master.add_rows(add(picker([0], 1, floor), -Matrix(tangents.relaxation.cost[None, :])))
            has_floor = True
            continue
        if found.status is Status.INFEASIBLE and best.x is None:
            return found
        bound = max(bound, found.bound)
        if found.x is not None:
            points = [found.x[: program.width]]
            key = (points[0][program.integer] + 0.0).tobytes()
            repeats = repeats + 1 if key in tried else 0
            tried.add(key)
            if not repeats and (fixed := _complete(program, points[0], control)) is not None:
                points.append(fixed)
            for x in points:
                master.add_rows(tangents.at(x))
                if program.objective(x) < best.objective and program.violation(x) <= FEASIBILITY / 10:
                    best = Solution(Status.TIME_LIMIT, x, program.objective(x))
        state = Solution(Status.TIME_LIMIT, best.x, best.objective, min(bound, best.objective))
        control.report("outer approximation", state.objective, state.bound)
        if control.closes(best.objective, bound) or _within_accuracy(best.objective, bound, repeats):
            return Solution(Status.OPTIMAL, best.x, best.objective, state.bound)
        if control.expired or (watch is not None and watch(state)):
            return state
    raise SolverError(
        f"Outer approximation stalled between {bound:.9g} and {best.objective:.9g}. "
        "Ask for a wider `gap`, or rescale the model."
    )


def _within_accuracy(objective: float, bound: float, repeats: int) -> bool:
    """Whether the master repeats itself with no more than the solvers' own tolerance left to close."""
    return repeats > 1 and math.isfinite(objective) and objective - bound <= 1e-7 * max(1.0, abs(objective))


def _complete(program: ConicProgram, x: Floats, control: Control) -> Floats | None:
    # Substituted, an integer has no solver error for a large coefficient to multiply.
    columns = np.arange(program.width)
    substitution = picker(columns * ~program.integer, program.width, np.where(program.integer, x, 1.0))
    fixed = replace(program.with_integers_at(x), rows=clean_product(program.rows, substitution))
    try:
        return solve_conic(fixed, control).x
    except SolverError:  # on the very edge of feasibility; the planes at the master's point still progress
        return None
