"""Decisions under a set of distributions, whose chance constraints are judged apart from the other rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from robustopt.ambiguity.family import Worst
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats
from robustopt.counterparts.epigraph import Definition
from robustopt.counterparts.per_sample import SampleRules
from robustopt.counterparts.pieces import as_maximum, random_part
from robustopt.evaluation.expected import ExpectedRecourse
from robustopt.evaluation.on_demand import RecourseStrategy
from robustopt.evaluation.response import Response, simulate_points
from robustopt.evaluation.strategies import Breach, RuleStrategy, Strategy
from robustopt.problem.outlook import Chance, Outlook
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.problem.rows import UncertainRows
from robustopt.solvers.control import FEASIBILITY, Control


def violation_probability(program: UncertainProgram, response: Response, outlook: Outlook, chance: Chance) -> float:
    """The worst probability that one of the constraint's rows is broken by more than rounding."""
    own = np.flatnonzero(np.isin(response.origin, chance.origins))
    rows = UncertainRows.of_numbers(response.values[own] - FEASIBILITY * response.sizes[own], response.gradient[own])
    every = np.arange(len(outlook.coordinates))
    return outlook.ambiguity.probability(as_maximum(random_part(Builder(), program, rows, outlook), every))


def recourse_only(program: UncertainProgram) -> UncertainProgram:
    """The objective, without its squares, and the rows with recourse, which sees everything."""
    return replace(program.with_foresight().with_recourse_rows_only(), squares=program.squares[:0])


class SureRule(RuleStrategy):
    def __init__(self, program: UncertainProgram, decision: Decision, outlook: Outlook) -> None:
        super().__init__(program, decision)
        self._outlook = outlook

    def largest_violation(self, units: Floats) -> Breach:
        return self.response.largest_violation(among=~self._outlook.by_chance(self.response.origin), units=units)


class _Adaptive(Strategy):
    _outlook: Outlook

    def _first_stage_violation(self, units: Floats) -> Breach:
        response = self.response
        among = ~response.has_recourse & ~self._outlook.by_chance(response.origin)
        return response.largest_violation(among=among, units=units)

    def _row(self, origin: int) -> int | None:
        return next(iter(np.flatnonzero(self.response.origin == origin).tolist()), None)


class EpigraphStrategy(_Adaptive):
    """Each adaptive column follows its definition, and ``static`` has the rows on which their feasibility rests."""

    def __init__(
        self,
        program: UncertainProgram,
        values: Floats,
        outlook: Outlook,
        static: UncertainProgram,
        definitions: Sequence[Definition],
    ) -> None:
        super().__init__(program, values)
        self._outlook, self._static, self._definitions = outlook, static, definitions

    def at(self, deviations: Floats) -> Floats:
        x = np.tile(self.values, (len(deviations), 1))
        for definition in (definition for definition in self._definitions if len(definition.columns)):
            rows = definition.rows
            values = x @ rows.base.T + deviations @ rows.gradient(self.values).T
            x[:, definition.columns] = definition.signs * np.maximum.reduceat(values, definition.starts, axis=1)
        return x

    @property
    def worst_deviation(self) -> Floats:
        return self.program.nominal

    def largest_violation(self, units: Floats) -> Breach:
        """Where a column's limits come closest to crossing, the model's own rows are read."""
        static = self._outlook.sure(self._static)
        amount, row, deviation = Response(
            static, Decision.constant(self.values, static.rows.dimension)
        ).largest_violation()
        if row is None or math.isinf(amount):
            return amount, None, deviation
        is_sure = ~self._outlook.by_chance(self.response.origin)
        sure = self._outlook.sure(self.program)
        runs = simulate_points(sure, self.at, deviation[None, :], np.zeros(0, dtype=np.intp), units[is_sure])
        at_worst: Breach = float(runs.violation[0]), int(np.flatnonzero(is_sure)[runs.row[0]]) or None, deviation
        return max(self._first_stage_violation(units), at_worst, key=lambda found: found[0])


class ExpectedRecourseStrategy(_Adaptive, RecourseStrategy):
    """The cheapest recourse on demand. If ``rules`` and their ``solution`` are given, they prove it feasible."""

    _LIVE = (*RecourseStrategy._LIVE, "search")

    def __init__(
        self, program: UncertainProgram, solution: Floats, outlook: Outlook, rules: SampleRules | None = None
    ) -> None:
        RecourseStrategy.__init__(self, program, solution[: program.width], program.nominal)
        self._outlook, self._rules, self._solution = outlook, rules, solution

    @cached_property
    def search(self) -> ExpectedRecourse:
        """A search for the worst distribution that shares nothing with the solve."""
        search = ExpectedRecourse(recourse_only(self.program), self._outlook, self.values, Control())
        (search.settle if self._rules is None else search.search)()
        return search

    def distribution(self, tolerance: float) -> Worst:
        return self.search.distribution(tolerance)

    @cached_property
    def rule_violation(self) -> tuple[float, float, int, Floats]:
        assert self._rules is not None
        return self._rules.largest_violation(self._solution)

    def largest_violation(self, units: Floats) -> Breach:
        """A point or a direction without a feasible recourse counts as infinite."""
        if self._rules is not None:
            amount, _, origin, deviation = self.rule_violation
            row = self._row(origin)
            by_rule: Breach = amount * units[row or 0], row, deviation
            return max(self._first_stage_violation(units), by_rule, key=lambda found: found[0])
        envelope = self.search.envelope
        for deviation in [*envelope.failures, *envelope.failing_rays][:1]:
            return math.inf, None, deviation
        return self._first_stage_violation(units)

    @property
    def rules(self) -> Sequence[Decision]:
        return super().rules if self._rules is None else self._rules.decisions(self._solution)
