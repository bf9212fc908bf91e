"""A few complete plans, of which the cheapest feasible one is used once the parameters are known."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Matrix, add, as_constants, picker, scale_rows, stack, total
from robustopt.evaluation.recourse import OutOfTimeError
from robustopt.evaluation.response import Response
from robustopt.evaluation.strategies import Breach, Strategy
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.dispatch import solve
from robustopt.solvers.highs import HighsModel

_SCALE = 1000.0  # of relative violations, to lift them clear of the solver's tolerance
_FAILS = 0.9 * FEASIBILITY


class PlanStrategy(Strategy):
    """``plans`` has a line of all columns for each plan. They share the first stage."""

    def __init__(self, program: UncertainProgram, plans: Floats) -> None:
        super().__init__(program, plans[0])
        self.plans = plans
        self._responses = [Response(program, rule) for rule in self.rules]

    def replace_program(self, program: UncertainProgram) -> Self:
        strategy = type(self)(program, self.plans)
        strategy.worst_deviation = self.worst_deviation
        return strategy

    @property
    def rules(self) -> Sequence[Decision]:
        return [Decision.constant(plan, self.program.uncertainty.dimension) for plan in self.plans]

    def choice(self, deviations: Floats) -> Ints:
        """For each sample the cheapest feasible plan, or else the one that is nearest to feasible."""
        cost, _, violation, _ = map(np.array, zip(*(r.simulate(deviations) for r in self._responses), strict=True))
        feasible = violation < 0.98 * _FAILS
        return np.argmin(np.where(feasible.any(axis=0), np.where(feasible, cost, np.inf), violation), axis=0)

    def at(self, deviations: Floats) -> Floats:
        return self.plans[self.choice(deviations)]

    @cached_property
    def _risks(self) -> list[tuple[Ints, Matrix, Floats, Floats]]:
        """For each plan, its cost and the rows that it can break: their numbers, over [1, δ], least and greatest."""
        risks = []
        for response in self._responses:
            rows = np.union1d([0], response.suspects)
            greatest = response.worst(rows)[0]
            kept = (rows == 0) | (greatest > FEASIBILITY / 100 * response.sizes[rows])
            rows, greatest = rows[kept], greatest[kept]
            least = response.values[rows] - abs(response.gradient[rows]) @ self.program.uncertainty.widths
            body = sp.hstack([Matrix(response.values[rows, None]), response.gradient[rows]], format="csr")
            risks.append((rows, body, least, greatest))
        return risks

    def escape(self, ceiling: float, control: Control) -> tuple[float, Floats]:
        """The deviation that is furthest from every plan, by a relative violation or its cost above ``ceiling``;
        and that distance, which is 0 if each realisation has a plan."""
        options: list[tuple[Matrix, Floats, Floats]] = []
        top = math.inf
        for response, (rows, body, least, greatest) in zip(self._responses, self._risks, strict=True):
            sizes = np.where(rows, response.sizes[rows], max(1.0, abs(ceiling)))
            less = np.where(rows, 0.0, ceiling)
            live = greatest > less
            scales = _SCALE / sizes[live]
            shifted = scale_rows(add(body[live], as_constants(-less[live])), scales)
            options.append((shifted, (least - less)[live] * scales, np.ones(len(scales))))
            top = min(top, ((greatest - less)[live] * scales).max(initial=0.0))
        found, deviation = self._one_each(options, 0.0, top, control) if top > 0 else (None, None)
        if found is None or deviation is None:
            return 0.0, 0 * self.program.nominal
        return -found.bound / _SCALE, deviation

    def worst_cost(self, control: Control) -> tuple[float, Floats]:
        """The worst cost of the plan in use, and where. Infinite if some realisation has no feasible plan."""
        distance, deviation = self.escape(math.inf, control)
        if distance > 0.9 * _FAILS:
            return math.inf, deviation
        options = []
        low, high = min(r[2][0] for r in self._risks), max(r[3][0] for r in self._risks)
        for response, (rows, body, least, _) in zip(self._responses, self._risks, strict=True):
            scales = np.where(rows, _SCALE / response.sizes[rows], 1.0)
            margin = np.where(rows, _FAILS * _SCALE, 0.0)
            shifted = add(scale_rows(body, scales), as_constants(-margin))
            options.append((shifted, least * scales - margin, (rows == 0) * 1.0))
        found, worst = self._one_each(options, low, high, control)
        assert worst is not None
        return -found.objective, worst

    def _one_each(
        self, options: list[tuple[Matrix, Floats, Floats]], low: float, high: float, control: Control
    ) -> tuple[Solution, Floats | None]:
        """Maximise t in [low, high] so that for every plan some option has row·[1, δ] ≥ weight·t.

        Options come as (rows, least values, weights). The least values say how far an idle one is relaxed.
        """
        builder = Builder()
        point = stack([picker([0], 1), self.program.uncertainty.add_point(builder)])
        height = builder.columns(1, low, high)
        for rows, least, weights in options:
            count = len(least)
            misses = add(-rows @ point, scale_rows(height[np.zeros(count, dtype=np.intp)], weights))
            if count > 1:
                chosen, room = builder.columns(count, 0, 1, integer=True), np.maximum(0.0, weights * high - least)
                misses = add(misses, scale_rows(chosen, room), as_constants(-room))
                builder.rows(add(total(chosen), picker([0], 1, -1.0)), True)
            builder.rows(misses)
        program, exact = builder.build(-height), control.inner(gap=1e-9)
        if program.is_linear:
            found = HighsModel(program, mip_feasibility_tolerance=1e-9).solve(exact)
        else:
            found = solve(program, exact)
        if found.status is Status.TIME_LIMIT:
            raise OutOfTimeError
        return found, None if found.x is None else point[1:] @ found.x[: point.shape[1]]

    @cached_property
    def worst_deviation(self) -> Floats:
        return self.worst_cost(Control())[1]

    def largest_violation(self, units: Floats) -> Breach:
        distance, deviation = self.escape(math.inf, Control())
        if distance <= 0:
            return 0.0, None, deviation
        response = self._responses[self.choice(deviation[None, :])[0]]
        violations = ((response.values + response.gradient @ deviation) * units)[1:]
        return max(0.0, float(violations.max())), 1 + int(violations.argmax()), deviation
