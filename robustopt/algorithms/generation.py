"""Column-and-constraint generation (Zeng and Zhao, 2013) for the two-stage problem.

A master with a copy of the recourse for each known realisation gives a lower bound and a first stage. A local
search finds realisations that the first stage serves worse than the master thought. Only when it finds none is the
costly proof attempted.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Matrix
from robustopt.counterparts.two_stage import TwoStageMaster
from robustopt.errors import SolverError
from robustopt.evaluation.adversary import Adversary, exceeds
from robustopt.evaluation.recourse import OutOfTimeError, Reply
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.dispatch import is_built_in, solve
from robustopt.solvers.highs import HighsModel, Watch

_CUTS_A_ROUND = 4
_RECENT_STARTS = 12
_RELAXED_SLACK = 1e-3
_QUICK_TRIES, _THOROUGH_TRIES = 4, 40
_MOST_WITHOUT_PROOF = 120  # on a round set the search would otherwise never run dry


@dataclass(frozen=True)
class Candidate:
    """A first stage, and the worst reply known for it. ``cost`` is its worst case if no reply is worse."""

    x: Floats
    cost: float
    worst: Reply


class _Warm:
    """Solves a program that only grows at its end."""

    def __init__(self) -> None:
        self._model: HighsModel | None = None

    def solve(
        self, program: ConicProgram, control: Control, start: Floats | None = None, watch: Watch | None = None
    ) -> Solution:
        inner = control.inner(gap=control.gap / 4)
        if not (program.is_linear and is_built_in(control)):
            return solve(program, inner)
        if self._model is None:
            self._model = HighsModel(program, primal_feasibility_tolerance=1e-8, mip_feasibility_tolerance=1e-7)
        else:
            self._model.extend(program)
        return self._model.solve(inner, start, watch)


class Generation:
    """The state of one search, which can be resumed. Costs below ``floor`` count as ``floor``."""

    def __init__(self, program: UncertainProgram, most_listed: int, control: Control, floor: float = -math.inf) -> None:
        """``control`` limits the listing of the set's points, which all runs share."""
        self.program, self._most_listed, self._floor = program, most_listed, floor
        self.master = TwoStageMaster(program, floor)
        self.adversary = Adversary(self.master.sampled, most_listed, control)
        self.scenarios: list[Floats] = []
        self.bound = -math.inf
        self.incumbent = math.inf
        """The worst case of a solution known from elsewhere. The search ends once the bound is near it."""
        self.proved: Candidate | None = None
        self._warm, self._relaxed = _Warm(), False
        self._copies: list[Matrix] = []
        self._held = self.master.sampled.awake
        self._lessons = 0
        """How often the master has grown."""

    def add(self, deviation: Floats) -> bool:
        """Give the master a realisation, unless it has it."""
        slack = 1e-9 * self.program.uncertainty.widths
        if any((np.abs(deviation - known) <= slack).all() for known in self.scenarios):
            return False
        self.scenarios.append(deviation)
        self._copies.append(self.master.add_copy())
        self.master.hold(self._copies[-1], deviation, np.flatnonzero(self._held))
        self._lessons += 1
        return True

    def _hold_woken_rows(self) -> bool:
        """Give every copy the lazy rows that some recourse has broken."""
        if not len(woken := np.flatnonzero(self.master.sampled.awake & ~self._held)):
            return False
        for columns, deviation in zip(self._copies, self.scenarios, strict=True):
            self.master.hold(columns, deviation, woken)
        self._held[woken], self._lessons = True, self._lessons + 1
        return True

    def relax(self, control: Control) -> None:
        """Gather scenarios, and a first bound, with the integers relaxed, where a round is cheap."""
        if not self.scenarios:
            self.add(self.program.uncertainty.best(self.program.pressure))
        if self._relaxed or not self.program.integer.any() or self.program.hard.any():
            return
        self._relaxed, warm = True, _Warm()
        with suppress(OutOfTimeError):
            while (found := warm.solve(self.master.build().relaxed(), control)).x is not None:
                self._raise_bound(found.bound, control)
                if control.closes(self.incumbent, self.bound) or self._cut(found, control, _RELAXED_SLACK):
                    return

    def run(self, control: Control, *, prove: bool = True) -> Status:
        """OPTIMAL if ``proved`` or ``incumbent`` is within the gap, and UNKNOWN if only the bound could be had."""
        self.relax(control)
        try:
            return self._run(control, prove)
        except OutOfTimeError:
            return Status.TIME_LIMIT

    def _run(self, control: Control, prove: bool) -> Status:
        candidate: Candidate | None = None
        while not control.closes(self.incumbent, self.bound):
            found = self._solve_master(control, start=None if candidate is None else candidate.x)
            if control.closes(self.incumbent, self.bound):
                break
            if found.status is Status.TIME_LIMIT:
                raise OutOfTimeError
            if found.x is None:
                status = self._settle_unbounded(control, prove) if found.status is Status.UNBOUNDED else found.status
                if status is None:
                    continue
                return status
            if candidate is None or not control.closes(candidate.cost, self.bound):
                lessons = self._lessons
                if (settled := self._settle(found, control)) is not None:
                    candidate = settled if candidate is None or settled.cost < candidate.cost else candidate
                if self._lessons > lessons and not (candidate and control.closes(candidate.cost, self.bound)):
                    continue
            if candidate is None or not prove:
                return Status.UNKNOWN
            if (status := self._prove(candidate, control)) is not None:
                return status
            candidate = None
        return Status.OPTIMAL

    def _raise_bound(self, bound: float, control: Control) -> None:
        self.bound = max(self.bound, bound)
        control.report(f"master with {len(self.scenarios)} scenario(s)", self.incumbent, self.bound)

    def _solve_master(self, control: Control, start: Floats | None = None) -> Solution:
        def watch(state: Solution) -> bool:
            self._raise_bound(state.bound, control)
            return control.closes(self.incumbent, self.bound)

        found = self._warm.solve(self.master.build(), control, start, watch)
        self._raise_bound(found.bound, control)
        return found

    def _cut(self, found: Solution, control: Control, slack: float = 0.0) -> Reply | None:
        """Teach the master where its first stage does worse than it thought; or else return the worst reply."""
        assert found.x is not None
        sampled = self.master.sampled
        for columns, deviation in zip(self._copies, self.scenarios, strict=True) if not self._held.all() else ():
            sampled.wake_broken(sampled.rows.excess(columns @ found.x[: columns.shape[1]], deviation), self._held)
        ceiling = found.objective + max(slack, control.gap / 4) * abs(found.objective)
        recourse = self.adversary.recourse(found.x[: self.program.width], control)
        replies = self.adversary.search(recourse, self.scenarios[-_RECENT_STARTS:], _QUICK_TRIES)
        if not exceeds(replies[0], ceiling):
            replies = self.adversary.search(recourse, self.scenarios, _THOROUGH_TRIES)
        weary = len(self.scenarios) >= _MOST_WITHOUT_PROOF and (slack > 0 or not self.adversary.can_prove(recourse))
        return replies[0] if weary or not self._learn([r for r in replies if exceeds(r, ceiling)]) else None

    def _settle(self, found: Solution, control: Control) -> Candidate | None:
        """Cut until the local search finds nothing, with the first stage's integers held, where rounds are cheap."""
        held, warm, proposal = self.program.integer & ~self.program.adaptive, _Warm(), found.x
        while found.x is not None and proposal is not None:
            if (worst := self._cut(found, control)) is not None:
                cost = max(worst.cost, self._floor)
                return Candidate(found.x[: self.program.width], cost, worst) if cost < math.inf else None
            if not held.any():
                break
            program = self.master.build()
            rest = np.pad(held, (0, program.width - len(held)))
            values = np.pad(proposal[: len(held)], (0, program.width - len(held)))
            fixed = replace(program, integer=rest).with_integers_at(values)
            found = warm.solve(replace(fixed, integer=program.integer & ~rest), control)
        return None

    def _learn(self, replies: list[Reply]) -> bool:
        lessons, most = self._lessons, 1 if self.program.integer.any() else _CUTS_A_ROUND
        for reply in replies:
            if self._lessons < lessons + most:
                self.add(reply.deviation)
        if replies:
            self._hold_woken_rows()
        return self._lessons > lessons

    def _prove(self, candidate: Candidate, control: Control) -> Status | None:
        """None if the candidate was refuted, and the master has learnt why."""
        recourse = self.adversary.recourse(candidate.x, control)
        if not self.adversary.can_prove(recourse):
            return Status.UNKNOWN
        control.report("proving the worst case", self.incumbent, self.bound)
        # Room under the ceiling shortens the proof, and a wide gap allows some.
        ceiling = candidate.cost
        if control.gap > 100 * FEASIBILITY and self.adversary.points is None:
            ceiling = max(ceiling, self.bound + 0.9 * control.gap * min(abs(self.bound), abs(ceiling)))
        worse = self.adversary.refute(recourse, ceiling, control)
        if not worse:
            self.proved = replace(candidate, cost=ceiling)
            return Status.OPTIMAL
        if self._learn(worse):
            return None
        raise SolverError(
            "The master and the recourse disagree about a realisation that both hold, which is a sign of rounding. "
            "Rescale the model so that its coefficients span fewer orders of magnitude."
        )

    def _settle_unbounded(self, control: Control, prove: bool) -> Status | None:
        """Whether the problem is unbounded, like its master. None if more scenarios show that it is not.

        The directions of endless gain form a two-stage problem too, whose value is 0 if there is none.
        """
        self.program.lazy.wake(self.program.origin)
        if self._hold_woken_rows():
            return None
        rays = Generation(self.program.build_recession_program(), self._most_listed, control, floor=-1.0)
        for scenario in self.scenarios:
            rays.add(scenario)
        status = rays.run(control.inner(gap=FEASIBILITY), prove=prove)
        if rays.bound > -0.5:
            if sum(map(self.add, rays.scenarios)):
                return None
            raise SolverError("The solver finds the problem unbounded, but no direction of endless gain. Rescale it.")
        if status is not Status.OPTIMAL:
            return status
        feasibility = Generation(self.program.without_objective(), self._most_listed, control)
        status = feasibility.run(control.inner())
        self.scenarios = feasibility.scenarios if status is Status.INFEASIBLE else self.scenarios
        return Status.UNBOUNDED if status is Status.OPTIMAL else status
