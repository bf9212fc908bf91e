"""Affine rules with an integer first stage, without handing the whole counterpart to a MILP solver.

A master over a few scenarios proposes integers, and bounds every affine rule from below. With the integers
fixed, presolve removes much of the program, and a linear program gives a verified rule. While the two differ
the master gains scenarios, and then the counterpart's relaxation proposes integers. The last master is the
counterpart itself, so the method is finite and exact.
"""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from robustopt.algorithms.direct import solve_directly
from robustopt.algorithms.outcome import Outcome
from robustopt.algorithms.probing import Probe
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats
from robustopt.counterparts.scenarios import Blocks, ScenarioMaster
from robustopt.errors import SolverError
from robustopt.evaluation.recourse import OutOfTimeError
from robustopt.evaluation.response import Response
from robustopt.policies.pooling import compute_balance_weights, fewer_slopes
from robustopt.problem.presolve import presolve
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import Control, Solution, Status, relative_gap
from robustopt.solvers.dispatch import is_built_in, solve
from robustopt.solvers.highs import HighsModel
from robustopt.solvers.neighbourhood import near_relaxation

_NAME = "decomposition"
_ASCENT_STEPS = 3
_SEPARATION_ROUNDS = 12
_MASTER_ROUNDS = 10
_EXTRA_SCENARIOS = 2
_MOST_SLOPES_TRIED = 40_000
_ROUNDING_GAP = 4e-3
_DEVEX_PRICING = {"simplex_dual_edge_weight_strategy": 1}  # up to twice as fast as steepest edge on a master
_PRIMAL_SIMPLEX = {"simplex_strategy": 4}  # a basis stays primal feasible when only the cost changes
_WHOLE = 1e-4  # to an interior point
_FIRST_RULE_GAP = 0.02  # a first rule is sought this early, so that an interrupt has something to keep


def solve_by_decomposition(program: UncertainProgram, control: Control) -> Outcome:
    return _Search(program, control).run()


class _Search:
    def __init__(self, program: UncertainProgram, control: Control) -> None:
        self._program, self._control, self._blocks = program, control, Blocks(program)
        self._best = Outcome(Status.TIME_LIMIT, _NAME)
        self._bound = -np.inf
        self._tried: dict[tuple[bytes, bool], Outcome] = {}
        self._proposal: Floats | None = None
        self._last_orders = 0.2 * control.remaining
        """With this many seconds left, every new proposal is tried, however rough."""
        self._relaxation: HighsModel | None = None
        """The linear relaxation of the current master, which keeps its basis as the master grows."""
        self._deferred_batches: list[list[Floats]] = []
        """Batches of scenarios that join the master only if a proposal leaves a gap."""
        self._pricing: HighsModel | None = None
        self._prices, self._pricing = self._find_prices(), None

    @property
    def _finished(self) -> bool:
        return self._control.closes(self._best.objective, self._bound) or self._control.expired

    def run(self) -> Outcome:
        for master in self._generate_masters():
            status = Status.TIME_LIMIT if master is None else self._solve_master(master)
            if status is Status.INFEASIBLE and self._best.decision is None:
                return Outcome(status, _NAME)
            if self._finished or status is Status.UNBOUNDED:
                break
        for thorough in (False, True):
            if not self._finished and status is not Status.UNBOUNDED:
                with suppress(SolverError):
                    self._round_counterpart(thorough)
        solved = False
        if not self._finished:
            last = solve_directly(self._program, self._reporting("counterpart"), "dual", self._start, self._bound)
            if last.status is Status.UNBOUNDED or (last.status is Status.INFEASIBLE and self._best.decision is None):
                return replace(last, algorithm=_NAME)
            self._bound = max(self._bound, last.bound)
            self._best = min(self._best, last, key=lambda outcome: outcome.objective)
            solved = last.status is not Status.TIME_LIMIT
        solved = solved or self._control.closes(self._best.objective, self._bound)
        status = Status.OPTIMAL if solved else Status.TIME_LIMIT
        return Outcome(status, _NAME, self._best.decision, self._best.objective, self._bound)

    @property
    def _start(self) -> Floats | None:
        return None if self._best.decision is None else self._best.decision.values

    def _report(self, stage: str) -> None:
        self._control.report(stage, self._best.objective, self._bound)

    def _reporting(self, stage: str) -> Control:
        def report(_: str, objective: float, bound: float) -> None:
            self._control.report(stage, min(objective, self._best.objective), max(bound, self._bound))

        return replace(self._control, report=report)

    def _find_prices(self) -> Floats:
        """Each parameter's marginal cost near a bad realisation, by alternating ascent on the relaxation."""
        program, rows = self._program, self._program.rows
        self._report("looking for a bad realisation")
        # Where a parameter costs nothing, the direction that tightens its inequalities breaks the tie.
        weights = compute_balance_weights(program)
        lean = np.where(program.pressure < 0, -weights, weights) / weights.max()
        deviation: Floats = np.zeros(rows.dimension)
        prices = lean
        for _ in range(_ASCENT_STEPS):
            if (marginal := self._marginal_costs(deviation)) is None:
                break
            prices = marginal + 1e-6 * (np.abs(marginal).max() or 1.0) * lean
            if np.array_equal(deviation, deviation := program.uncertainty.best(prices)):
                break
        return prices

    def _marginal_costs(self, deviation: Floats) -> Floats | None:
        program, held = self._program, np.flatnonzero(self._program.awake)
        model = HighsModel(replace(program.keeping(held).at(deviation).relaxed(), squares=program.squares[:0]))
        model.start_from(self._pricing)
        self._pricing = model
        while (found := model.solve(self._control)).x is not None and found.duals is not None:
            mask = np.isin(np.arange(len(program.rows)), held)
            if not len(woken := program.wake_broken(program.rows.excess(found.x, deviation), mask)):
                return np.concatenate([[1.0], found.duals]) @ program.rows.gradient(found.x)[held]
            model.add_rows(program.rows.take(woken).at(deviation))
            held = np.concatenate([held, woken])
        return None

    def _generate_masters(self) -> Iterator[ScenarioMaster | None]:
        """Yield masters with more and more scenarios, or None if the time limit prevents building one.

        The scenarios are the costliest one; then two extremes of each block; then those that the proposals lack.
        """
        uncertainty = self._program.uncertainty
        costliest = uncertainty.best(self._prices)
        hardest, easiest = (self._blocks.extreme(sign * self._prices) for sign in (1, -1))
        if np.array_equal(costliest, hardest):
            yield self._build_master([costliest])
            extremes = [easiest]
        elif opposite_points := list(self._blocks.generate_opposite_points(self._prices)):
            # An affine rule pays the mean cost of a pair at its midpoint, which leaves the budget to other blocks.
            extremes = opposite_points[:2]
            self._deferred_batches = [[hardest], opposite_points[2:]]
        else:
            extremes = [hardest, easiest]
        master = self._build_master([costliest, extremes[0]])
        if master is not None and len(extremes) > 1:
            if self._is_solved_by_highs(master):
                # Two solves, the second from the basis of the first, take half the time of one from a cold start.
                self._solve_relaxation(master, iteration_limit=1)
            master.add_scenario(extremes[1])
        yield master
        if master is None:
            return
        for _ in range(_EXTRA_SCENARIOS):
            candidates = [*self._find_incumbent_worst_case(), np.zeros(uncertainty.dimension)]
            known = list(master.scenarios)
            added = _unknown(self._probed(np.array([hardest, easiest])), known)
            added += _unknown(candidates, known + added)[:1]
            added += _unknown(list(chain.from_iterable(self._deferred_batches)), known + added)
            if not added or self._finished:
                return
            for scenario in added:
                master.add_scenario(scenario)
            yield master

    def _build_master(self, scenarios: list[Floats]) -> ScenarioMaster | None:
        self._relaxation = None
        build_master = partial(ScenarioMaster, self._program, self._blocks, np.array(scenarios))
        return self._control.build_before_deadline(build_master)

    def _find_incumbent_worst_case(self) -> list[Floats]:
        """Return the costliest scenario of the best rule so far, or an empty list if there is no rule."""
        if self._best.decision is None:
            return []
        return [Response(self._program, self._best.decision).worst_cost[1]]

    def _probed(self, known: Floats) -> list[Floats]:
        if self._proposal is None:
            return []
        worth = self._control.gap * abs(self._bound) / (2 * self._blocks.count)
        try:
            return Probe(self._program, self._blocks, self._proposal, self._control).scenarios(
                self._prices, known, worth
            )
        except (OutOfTimeError, SolverError):
            return []

    def _solve_master(self, master: ScenarioMaster) -> Status:
        control, stage = self._control, f"master with {len(master.scenarios)} scenario(s)"
        self._report(stage)
        if self._is_solved_by_highs(master):
            proposal = self._search_near_relaxation(master)
            if self._finished or self._is_master_exhausted(proposal):
                return Status.OPTIMAL

        def watch(state: Solution) -> bool:
            self._bound = max(self._bound, state.bound)
            self._report(stage)
            if state.x is None or self._finished:
                return self._finished
            own_gap = relative_gap(state.objective, self._bound)
            early = own_gap <= _FIRST_RULE_GAP and not self._tried
            if own_gap <= control.gap or early or control.remaining < self._last_orders:
                self._try(state, thorough=False)
            if own_gap <= control.gap and not control.closes(self._best.objective, state.objective):
                self._try(state, thorough=True)
                return self._is_master_exhausted(state) or self._finished
            return self._finished

        objectives = []
        for _ in range(_MASTER_ROUNDS):
            # Another solver gives no sight of its search, so it must stop in time for a rule to be found.
            share = 1.0 if self._is_solved_by_highs(master) else 0.7
            found = solve(master.program, control.inner(gap=control.gap / 5, share=share), self._start, watch)
            self._bound = max(self._bound, found.bound)
            if found.x is None:
                return found.status
            for thorough in (False, True):
                self._try(found, thorough)
            objectives.append(found.objective)
            is_stuck = len(objectives) > 2 and math.isclose(objectives[-3], found.objective)
            if self._finished or is_stuck or not master.separate(found.x).shape[0]:
                break
        return Status.OPTIMAL

    def _is_solved_by_highs(self, master: ScenarioMaster) -> bool:
        return master.program.is_linear and is_built_in(self._control)

    def _is_master_exhausted(self, proposal: Solution) -> bool:
        """Whether the master is solved to the gap, and its bound, at most ``proposal.objective``, cannot close ours."""
        if proposal.x is None or relative_gap(proposal.objective, self._bound) > self._control.gap:
            return False
        return not self._control.closes(self._best.objective, proposal.objective)

    def _search_near_relaxation(self, master: ScenarioMaster) -> Solution:
        """Propose integers near the master's relaxation, and work on their gap with the cheapest steps first."""
        control = self._control
        relaxed = self._solve_relaxation(master)
        if relaxed.x is None or self._finished:
            return Solution(relaxed.status)
        proposal = self._round(master.program, relaxed)
        if proposal.x is None or relative_gap(proposal.objective, self._bound) > max(control.gap, _FIRST_RULE_GAP):
            return proposal
        self._try(proposal, thorough=False)
        if self._best.decision is None:
            self._try(proposal, thorough=True)
        for batch in self._deferred_batches:
            self._extend_relaxation(master, batch)
        if control.closes(proposal.objective, self._bound):
            self._try(proposal, thorough=True)
        if self._deferred_batches and not self._finished:
            self._extend_relaxation(master, self._find_incumbent_worst_case())
        return proposal

    def _extend_relaxation(self, master: ScenarioMaster, scenarios: list[Floats]) -> None:
        """If a gap remains, add the new ``scenarios`` to ``master`` and solve its relaxation again."""
        added = _unknown(scenarios, list(master.scenarios))
        if self._finished or not added:
            return
        for scenario in added:
            master.add_scenario(scenario)
        self._solve_relaxation(master)

    def _solve_relaxation(self, master: ScenarioMaster, iteration_limit: int = _SEPARATION_ROUNDS) -> Solution:
        """Find the mixes of scenarios that matter on the linear relaxation, where an iteration is cheap."""
        if self._relaxation is None:
            self._relaxation = HighsModel(master.program.relaxed(), **_DEVEX_PRICING)
        for _ in range(iteration_limit):
            self._relaxation.extend(master.program.relaxed())
            relaxed = self._relaxation.solve(self._control)
            self._bound = max(self._bound, relaxed.bound)
            self._report("relaxed master")
            if relaxed.x is None or self._finished or not master.separate(relaxed.x).shape[0]:
                break
        return relaxed

    def _round(self, program: ConicProgram, relaxed: Solution) -> Solution:
        """Return the best integers among those that agree with the relaxation wherever it is integral."""
        assert self._relaxation is not None
        self._relaxation.extend(program.relaxed())
        model = HighsModel(program.relaxed(), **_PRIMAL_SIMPLEX)  # a copy, since the heuristic changes its cost
        model.start_from(self._relaxation)
        rough = self._control.inner(gap=max(self._control.gap, _ROUNDING_GAP), share=0.6)
        *_, proposal = near_relaxation(program, model, relaxed, rough)
        return proposal

    def _round_counterpart(self, thorough: bool) -> None:
        """Where scenarios understate what a rule pays, take the integers from the relaxation of rules themselves."""
        program, control = self._program, replace(self._control, hurried=True)
        self._report("relaxed counterpart")
        whole = presolve(replace(program, integer=np.zeros_like(program.integer)))
        relaxed = solve_directly(rules := self._rules(whole, thorough), control.inner(share=0.5), "dual")
        if rules is whole:
            self._bound = max(self._bound, relaxed.bound)
        self._report("near the relaxed counterpart")
        if relaxed.decision is None or self._finished or control.closes(self._best.objective, relaxed.objective):
            return
        x = relaxed.decision.values
        near = presolve(program.with_columns_at(program.integer & (np.abs(x - x.round()) < _WHOLE), x.round()))
        inner = control.inner(gap=control.gap / 4, share=0.5)
        found = solve_directly(self._rules(near, thorough), inner, "dual")
        self._best = min(self._best, found, key=lambda outcome: outcome.objective)
        if found.decision is not None and not thorough:
            self._try(Solution(found.status, found.decision.values, relaxed.objective), thorough=True)

    def _rules(self, program: UncertainProgram, thorough: bool) -> UncertainProgram:
        """With few slopes or, if ``thorough``, with many."""
        if thorough and program.slope_count <= _MOST_SLOPES_TRIED:
            return program
        return fewer_slopes(program, self._prices, pooled=thorough)

    def _try(self, proposal: Solution, thorough: bool) -> None:
        """Find a rule for the proposal's integers."""
        program = self._program
        assert proposal.x is not None
        x = self._proposal = proposal.x[: program.width]
        key = ((x[program.integer] + 0.0).tobytes(), thorough)
        if self._finished or key in self._tried:
            return
        if proposal.objective >= self._best.objective:
            return
        self._report("rule for the proposed integers")
        began = time.monotonic()
        fixed = self._rules(presolve(program.with_columns_at(program.integer, x)), thorough)
        try:
            outcome = solve_directly(fixed, replace(self._control.inner(), hurried=True), "dual")
        except SolverError:  # these integers are on the edge of feasibility; the search goes on without them
            outcome = Outcome(Status.INFEASIBLE, _NAME)
        self._tried[key] = outcome
        self._last_orders = max(self._last_orders, 2 * (time.monotonic() - began))
        self._best = min(self._best, outcome, key=lambda found: found.objective)


def _unknown(points: list[Floats], known: list[Floats]) -> list[Floats]:
    seen = [*known, *points]
    return [p for i, p in enumerate(points) if not any(np.array_equal(p, old) for old in seen[: len(known) + i])]
