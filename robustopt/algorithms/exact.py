"""The best of all policies: generation from below, and rules from above where a proof is dear or cannot be had."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from robustopt.algorithms.affine import solve_rule
from robustopt.algorithms.generation import Generation
from robustopt.algorithms.lifted import even_breakpoints, solve_lifted
from robustopt.algorithms.outcome import Outcome
from robustopt.algorithms.partitioning import solve_partitioned
from robustopt.conic.limits import SizeLimitError
from robustopt.conic.sparse import Floats
from robustopt.errors import SolverError
from robustopt.evaluation.on_demand import RecourseStrategy
from robustopt.evaluation.recourse import OutOfTimeError
from robustopt.policies.policy import Exact, Static
from robustopt.problem.presolve import presolve
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import Control, Status

_NAME, _LIFTED = "scenario generation", "a lifted rule"
_FIRST_SHARE = 0.7  # of a time limit; the rest is for the other side of the gap
_MOST_SLOPES, _MOST_SEEN_WHEN_LIFTED = 20_000, 20
_RULES_FIRST_FROM_COLUMNS, _RULES_FIRST_FROM_GAP = 1500, 1e-3
_RESTRICTED = (
    "`depends_on` restricts information, so the two-stage value is only the bound: no policy that keeps to "
    "`depends_on` need reach it."
)


def two_stage(program: UncertainProgram, control: Control, most_listed: int = Exact.most_listed) -> Generation:
    """A search for the two-stage value, which no policy can beat, whatever it sees."""
    return Generation(presolve(program.with_foresight()), most_listed, control)


def two_stage_bound(program: UncertainProgram, incumbent: float, control: Control) -> float:
    """The search's bound, which ends once it meets the worst case of a known policy."""
    search = two_stage(program, control)
    search.incumbent = incumbent
    search.run(control)
    return search.bound


def solve_exactly(program: UncertainProgram, policy: Exact, control: Control) -> Outcome:
    restricted = bool(program.blinkered.any()) and not policy.foresight
    search = two_stage(program, control, policy.most_listed)
    rules = _Rules(program, policy, search)
    # With a large recourse and a wide gap, a rule proves a worst case sooner than a search of the set.
    large = program.adaptive.sum() >= _RULES_FIRST_FROM_COLUMNS and control.gap >= _RULES_FIRST_FROM_GAP
    dear = _proof_is_dear(search)
    if large and program.integer.any() and not program.hard.any() and search.adversary.points is None:
        search.relax(control.sharing(1 - _FIRST_SHARE))
        if rules.too_wide_to_lift:
            rules.try_affine(control.sharing(_FIRST_SHARE))
        else:  # a rule that barely meets its own bound would leave the search a long climb to meet the rule
            rules.try_lifted(control.sharing(_FIRST_SHARE), 0.7)
    elif dear and program.slope_count <= _MOST_SLOPES:
        settled = search.run(control.sharing(1 - _FIRST_SHARE), prove=False)
        if settled is Status.UNKNOWN:
            rules.try_linear(control.sharing(_FIRST_SHARE))
    prove = not (large and (restricted or (dear and rules.best.strategy is not None)))
    status = search.run(control if rules.best.strategy else control.sharing(_FIRST_SHARE), prove=prove)
    if status is Status.UNKNOWN and not prove:  # the bound is all that can still move
        status = search.run(replace(control, gap=control.gap / 10), prove=False)
    if status is Status.INFEASIBLE or (status is Status.UNBOUNDED and not restricted):
        return Outcome(status, _NAME, witnesses=np.array(search.scenarios))

    if restricted or search.proved is None:
        rules.try_all(control)
        if rules.best.status is Status.UNBOUNDED:
            return replace(rules.best, algorithm=_NAME)
        if status is Status.TIME_LIMIT:
            status = search.run(control, prove=prove)
        if status is Status.INFEASIBLE and rules.best.strategy is None:
            return Outcome(status, _NAME, witnesses=np.array(search.scenarios))

    note, strategy, objective = _RESTRICTED * restricted, rules.best.strategy, rules.best.objective
    if (proved := None if restricted else search.proved) is not None:
        strategy = RecourseStrategy(program, proved.x, proved.worst.deviation, policy.most_listed)
        objective = proved.cost
    elif strategy is not None:
        note = f"{note} The objective is the worst case of {rules.best.note}".strip()
        if restricted:
            note += "."
        else:
            note += ", which the recourse chosen on demand never exceeds."
            worst = _worst_known(search, rules.best, control)
            strategy = RecourseStrategy(program, strategy.values, worst, witness=strategy)
    if proved is not None or control.closes(objective, search.bound):
        status = Status.OPTIMAL
    elif control.expired:
        status = Status.TIME_LIMIT
    else:
        status = Status.UNKNOWN if strategy is None else Status.FEASIBLE
    return Outcome(status, _NAME, objective=objective, bound=search.bound, strategy=strategy, note=note)


def _proof_is_dear(search: Generation) -> bool:
    """Whether the set is a polytope with many vertices that no binaries describe. Ties then slow the proof most."""
    uncertainty = search.program.uncertainty
    plain = uncertainty.polyhedral and not search.program.hard.any()
    return plain and any(f.corners is None for f, _ in uncertainty.placed) and search.adversary.points is None


class _Rules:
    """Ever richer rules, tried until one is within the gap of the search's bound. The ``note`` of ``best`` names it."""

    def __init__(self, program: UncertainProgram, policy: Exact, search: Generation) -> None:
        if policy.foresight and program.with_foresight().slope_count <= _MOST_SLOPES:
            program = program.with_foresight()
        self._program, self._pieces, self._search = program, policy.pieces, search
        self._soft = replace(program, group=program.group * ~program.hard)
        self._tried: set[str] = set()
        self.best = Outcome(Status.UNKNOWN, _NAME)
        seen = program.slope_count / max(1, program.adaptive.sum())
        self.too_wide_to_lift = seen > _MOST_SEEN_WHEN_LIFTED and program.slope_count > 5 * _MOST_SLOPES

    def try_lifted(self, control: Control, gap_share: float = 1.0) -> None:
        if self._program.uncertainty.has_dual and self._soft.adaptive.any() and not self.too_wide_to_lift:
            self._try(_LIFTED, partial(solve_lifted, self._soft, even_breakpoints(self._soft, 1)), control, gap_share)

    def try_affine(self, control: Control, gap_share: float = 1.0) -> None:
        name = "an affine rule" if self._soft.adaptive.any() else "a static decision"
        self._try(name, partial(solve_rule, self._soft), control, gap_share)

    def try_linear(self, control: Control) -> None:
        if _LIFTED not in self._tried:
            self.try_affine(control, 0.5)
            self.try_lifted(control)

    def try_all(self, control: Control) -> None:
        if self.best.strategy is None and math.isfinite(control.deadline):  # something to return at the limit
            self._try("a static decision", partial(solve_rule, Static().restrict(self._program)), control.sharing(0.5))
        self.try_linear(control)
        if self._program.uncertainty.has_dual and 1 < self._pieces <= _MOST_SLOPES / max(1, self._soft.slope_count):
            self._try("a partitioned rule", partial(solve_partitioned, self._program, self._pieces, "affine"), control)

    def _try(self, name: str, attempt: Callable[[Control], Outcome], control: Control, gap_share: float = 1.0) -> None:
        bound = self._search.bound
        settled = control.closes(self.best.objective, bound) or self.best.status is Status.UNBOUNDED
        if settled or control.expired or name in self._tried:
            return

        def report(_: str, objective: float, __: float) -> None:
            control.report(f"trying {name}", min(objective, self.best.objective), bound)

        report(name, math.inf, math.inf)
        try:
            found = attempt(replace(control.aiming_at(bound), report=report, gap=control.gap * gap_share))
        except (SolverError, SizeLimitError):  # a richer rule that the solver cannot finish does not spoil the bounds
            return
        if found.status is not Status.TIME_LIMIT:
            self._tried.add(name)
        if found.status is Status.UNBOUNDED or found.objective < self.best.objective:
            self.best, self._search.incumbent = replace(found, note=name), found.objective


def _worst_known(search: Generation, best: Outcome, control: Control) -> Floats:
    assert best.strategy is not None
    starts = [best.strategy.worst_deviation, *search.scenarios[-3:]]
    try:
        return search.adversary.search(search.adversary.recourse(best.strategy.values, control), starts, 4)[0].deviation
    except OutOfTimeError:
        return starts[0]
