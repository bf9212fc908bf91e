"""Keep a first stage, and choose everything else afresh for each realisation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    add,
    as_constants,
    constants,
    from_entries,
    group_sums,
    sum_rows,
)
from robustopt.problem.big_m import BigMCoefficients
from robustopt.problem.presolve import presolve
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.dispatch import solve
from robustopt.solvers.highs import HighsModel

_DISTANT_BOUND = 1e5


@dataclass(frozen=True)
class Reply:
    """The best recourse at one deviation.

    If there is none, ``cost`` is infinite and ``shortfall`` is the least total violation, where that is known.
    ``gradient`` says how the shortfall, or else the cost, grows with δ.
    """

    deviation: Floats
    cost: float
    gradient: Floats
    x: Floats | None = None
    shortfall: float = 0.0

    @property
    def harm(self) -> tuple[float, float]:
        return self.cost, self.shortfall


class OutOfTimeError(Exception):
    """The deadline passed during a solve that has no partial answer."""


class Recourse:
    """The second stage of ``program`` at the first stage in ``x``. Every adaptive column sees all of δ."""

    def __init__(self, program: UncertainProgram, x: Floats, control: Control, *, inside: bool = False) -> None:
        """``inside`` promises deviations in the set, which lets presolve use it."""
        self.program, self._control = program.with_columns_at(~program.adaptive, x), control
        if inside:
            self.program = presolve(self.program)
            # The proof of a worst case measures each variable from a bound, and a distant one would cancel the data.
            lower, upper = self.program.lower, self.program.upper
            origins = np.where(np.isfinite(lower), lower, np.where(np.isfinite(upper), upper, 0.0))
            is_distant = (np.abs(origins) > _DISTANT_BOUND) & (lower < 0) & (upper > 0)
            if is_distant.any():
                self.program = self.program.with_bounds_as_rows(is_distant)
        self._x = np.where(self.program.adaptive, 0.0, self.program.lower)
        self._quadratic = program.adaptive[program.squares.indices].any()
        self._squares = 0.0 if self._quadratic else float(np.sum((program.squares @ self._x) ** 2))
        self.pressure = self.program.rows.gradient(self._x)
        self._pressed = self.pressure.T
        """Rows × parameters: how each row moves with δ while the recourse is zero."""
        self._held: Ints = np.flatnonzero(self.program.awake | (not self.is_linear))
        """The rows of the linear programs below, in their order."""

    @cached_property
    def is_linear(self) -> bool:
        """Whether this is a linear program with δ on its right-hand side alone. Its cost is then convex in δ."""
        return not (self.program.hard.any() or self._quadratic)

    @cached_property
    def sizes(self) -> Floats:
        """The size of each row's constant and swing, or 1 if that is more."""
        rows = self.program.rows
        swing = group_sums(
            rows.row, np.abs(rows.slopes @ self._x) * self.program.uncertainty.widths[rows.parameter], len(rows)
        )
        return np.maximum(1.0, np.abs(constants(rows.base)) + swing)

    @cached_property
    def _priced(self) -> HighsModel:
        """With the parameters as fixed columns, a new deviation only moves bounds, and the basis stays warm."""
        builder, moved = Builder.over(self.program), self._moved(self._held)
        builder.columns(self.program.rows.dimension, 0.0, 0.0)
        builder.rows(moved[1:], self.program.equality[self._held[1:]])
        return HighsModel(builder.build(moved[:1]).relaxed())

    def _moved(self, rows: Ints) -> Matrix:
        return sp.hstack([self.program.rows.base[rows], self.pressure[rows]], format="csr")

    @cached_property
    def _elastic(self) -> HighsModel:
        """The same rows, each of which may give way at a price of 1 for its own size."""
        priced, sizes = self._priced.program, self.sizes[self._held[1:]]
        row = np.concatenate([np.arange(len(sizes)), np.flatnonzero(priced.equality)])
        builder = Builder.over(priced)
        gives = builder.columns(len(row), 0.0)
        signs = np.where(np.arange(len(row)) < len(sizes), -1.0, 1.0)
        builder.rows(add(priced.rows, sum_rows(gives, row, len(sizes), signs)), priced.equality)
        total = from_entries(0, np.arange(len(row)), 1 / sizes[row], (1, len(row)))
        return HighsModel(builder.build(total @ gives), dual_feasibility_tolerance=1e-10)

    def reply(self, deviation: Floats) -> Reply:
        program = self.program
        if not self.is_linear:
            return self._read(deviation, self._solve_deterministic(deviation))
        while True:
            reply, every = self._reply_on_held_rows(deviation), len(program.rows)
            if len(self._held) == every or reply.cost == math.inf:
                return reply
            excess = np.ones(every) if reply.x is None else program.rows.excess(reply.x, deviation)
            if not len(woken := program.wake_broken(excess, np.isin(np.arange(every), self._held))):
                return reply
            self._priced.add_rows(self._moved(woken))
            self._held = np.concatenate([self._held, woken])
            vars(self).pop("_elastic", None)

    def _solve_deterministic(self, deviation: Floats) -> Solution:
        """Solve from a cold start. A big-M is tightened for this realization, which may lie outside the set."""
        program = self.program if self._quadratic else replace(self.program, squares=self.program.squares[:0])
        program = replace(program, rows=program.rows.settled(program.rows.row, deviation))
        big_m = BigMCoefficients(program, None, has_free_recourse=True)

        def solve_tightened(sizes: Floats) -> Solution:
            return self._finished(solve(big_m.build_program(sizes).at(deviation), self._control.inner(gap=1e-9)))

        sizes = big_m.compute_valid_sizes()
        restricted_sizes = np.minimum(sizes, big_m.compute_restricted_sizes())
        if (sizes > restricted_sizes).any():
            cutoff = solve_tightened(restricted_sizes).objective
            sizes = np.clip(big_m.compute_valid_sizes(cutoff), restricted_sizes, sizes)
        return solve_tightened(sizes)

    def _reply_on_held_rows(self, deviation: Floats) -> Reply:
        found = self._run(self._priced, deviation)
        if found.status is not Status.INFEASIBLE:
            return self._read(deviation, found)
        eased = self._run(self._elastic, deviation)
        if eased.x is None or eased.duals is None:
            return Reply(deviation, math.inf, 0 * deviation, shortfall=math.inf)
        if eased.objective <= FEASIBILITY / 2:  # rounding in the first stage, not a true shortfall
            priced = self._priced.program
            excess = priced.rows @ eased.x[: priced.width]
            excess = np.where(priced.equality, excess, np.maximum(excess, 0.0))
            moved = replace(priced, rows=add(priced.rows, as_constants(-excess)))
            if (found := self._finished(HighsModel(moved).solve(self._control))).status is not Status.INFEASIBLE:
                return self._read(deviation, found)
        return Reply(deviation, math.inf, self._pressed @ self._prices(0.0, eased), shortfall=eased.objective)

    def _prices(self, of_cost: float, found: Solution) -> Floats:
        prices = np.zeros(len(self.program.rows))
        prices[0], prices[self._held[1:]] = of_cost, 0.0 if found.duals is None else found.duals
        return prices

    def _run(self, model: HighsModel, deviation: Floats) -> Solution:
        model.set_bounds(self.program.width + np.arange(len(deviation)), deviation, deviation)
        return self._finished(model.solve(self._control))

    @staticmethod
    def _finished(found: Solution) -> Solution:
        if found.status is Status.TIME_LIMIT:
            raise OutOfTimeError
        return found

    def _read(self, deviation: Floats, found: Solution) -> Reply:
        if found.x is None:
            return Reply(deviation, -math.inf if found.status is Status.UNBOUNDED else math.inf, 0 * deviation)
        x, rows = found.x[: self.program.width], self.program.rows
        gradient = (self._pressed if self.is_linear else rows.gradient(x).T) @ self._prices(1.0, found)
        return Reply(deviation, found.objective + self._squares, gradient, x)
