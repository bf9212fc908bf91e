"""A first stage whose recourse is optimised when it is asked for."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.evaluation.adversary import Adversary
from robustopt.evaluation.recourse import Recourse
from robustopt.evaluation.response import simulate_points
from robustopt.evaluation.strategies import Breach, Strategy
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import Control


class RecourseStrategy(Strategy):
    """``worst`` is the worst deviation known. If a ``witness`` with the same first stage gave the objective, the
    best recourse is never worse than it."""

    _LIVE: tuple[str, ...] = ("_recourse",)

    def __init__(
        self,
        program: UncertainProgram,
        values: Floats,
        worst: Floats,
        most_listed: int = 0,
        witness: Strategy | None = None,
    ) -> None:
        super().__init__(program, values)
        self._worst, self._most_listed, self._witness = worst, most_listed, witness

    def __getstate__(self) -> dict[str, Any]:
        """Without what holds a live solver, which is made again on demand."""
        return {name: value for name, value in vars(self).items() if name not in self._LIVE}

    @cached_property
    def _recourse(self) -> Recourse:
        return Recourse(self.program, self.values, Control())

    def replace_program(self, program: UncertainProgram) -> Strategy:
        strategy = super().replace_program(program)
        vars(strategy)["_witness"] = self._witness and self._witness.replace_program(program)
        return strategy

    @property
    def proof(self) -> Strategy:
        return self._witness or self

    def at(self, deviations: Floats) -> Floats:
        x = np.full((len(deviations), len(self.values)), math.nan)
        for line, deviation in zip(x, deviations, strict=True):
            if (best := self._recourse.reply(deviation).x) is not None:
                line[:] = best
        return x

    @property
    def worst_deviation(self) -> Floats:
        return self._worst

    def largest_violation(self, units: Floats) -> Breach:
        """Rows without recourse are maximised one by one. For the rest, the set is searched afresh for a point
        without a feasible recourse, whose violation counts as infinite."""
        if self._witness is not None:
            return self._witness.largest_violation(units)
        response, control = self.response, Control()
        adversary = Adversary(self.program.with_recourse_rows_only(), self._most_listed, control)
        recourse = adversary.recourse(self.values, control)
        for reply in adversary.refute(recourse, math.inf, control)[:1]:
            return math.inf, None, reply.deviation
        runs = simulate_points(self.program, self.at, self._worst[None, :], np.zeros(0, dtype=np.intp), units)
        at_worst: Breach = (float(runs.violation[0]), int(runs.row[0]) or None, self._worst)
        first_stage = response.largest_violation(among=~response.has_recourse, units=units)
        return max(first_stage, at_worst, key=lambda found: found[0])
