"""K-adaptability by branch and bound (Subramanyam, Gounaris and Wiesemann, 2020).

A node assigns some realisations to each plan, which gives a lower bound and plans. If those plans leave a
realisation unserved, the node's children assign it to each plan in turn. Where only the cost of binaries is
uncertain, one integer program takes the place of that search.
"""

import heapq
import math
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from robustopt.algorithms.affine import solve_program
from robustopt.algorithms.exact import two_stage
from robustopt.algorithms.generation import Generation
from robustopt.algorithms.outcome import Outcome
from robustopt.algorithms.partitioning import solve_partitioned
from robustopt.conic.sparse import Floats, Matrix
from robustopt.counterparts.mixture import Mixture, can_mix
from robustopt.counterparts.two_stage import TwoStageMaster
from robustopt.errors import ModelError
from robustopt.evaluation.plans import PlanStrategy
from robustopt.evaluation.recourse import OutOfTimeError
from robustopt.policies.policy import KAdaptable, Static
from robustopt.problem.presolve import presolve
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import FEASIBILITY, Control, Status
from robustopt.solvers.dispatch import solve

_HEURISTIC_NODES = 60
_BOUND_SHARE = 0.2


@dataclass(frozen=True)
class _Node:
    """``copies`` are the plans in use, in the master's columns. The last one may hold no realisation yet."""

    master: TwoStageMaster
    copies: tuple[Matrix, ...]


def solve_adaptable(program: UncertainProgram, policy: KAdaptable, control: Control) -> Outcome:
    static, search = solve_program(Static().restrict(program), control.inner()), _Search(program, control)
    name = "heuristic" if policy.heuristic else "mixture of plans" if search.mixes else "branch and bound"
    if static.status is Status.UNBOUNDED:
        return Outcome(static.status, name)
    finished = False
    try:
        if static.decision is not None:
            search.offer(static.decision.values[None, :])
        if policy.plans == 1:
            search.bound, finished = static.bound, static.status is not Status.TIME_LIMIT
        elif search.mixes and policy.plans == 2 and not policy.heuristic:
            finished = search.choose([], 2)
        elif not (finished := search.bound_by_scenarios(_BOUND_SHARE)):
            search.improve(policy.plans)
            finished = search.bound_by_scenarios(1.0) if policy.heuristic else search.choose([], policy.plans)
    except OutOfTimeError:
        pass

    solved = finished or control.closes(search.objective, search.bound)
    if search.best is None:
        status = Status.INFEASIBLE if finished else Status.TIME_LIMIT if control.expired else Status.UNKNOWN
    else:
        status = Status.OPTIMAL if solved else Status.TIME_LIMIT if control.expired else Status.FEASIBLE
    note = "The plans come from a heuristic, and the bound holds for all policies." * policy.heuristic
    return Outcome(status, name, objective=search.objective, bound=search.bound, strategy=search.best, note=note)


class _Search:
    def __init__(self, program: UncertainProgram, control: Control) -> None:
        self._original, self._program, self._control = program, presolve(program), control
        self.mixes = can_mix(self._program)
        self._start = program.uncertainty.best(program.pressure)
        self._scenario_search: Generation | None = None
        self._is_bound_final = False
        self.best: PlanStrategy | None = None
        self.objective, self.bound = math.inf, -math.inf

    @property
    def _closed(self) -> bool:
        return self._control.closes(self.objective, self.bound)

    def offer(self, plans: Floats) -> None:
        strategy = PlanStrategy(self._original, np.unique(plans, axis=0))
        # A first solution is judged even after the time limit, so that there is something to return. So is one that
        # needs no search over integers.
        cost, worst = strategy.worst_cost(self._control if self.best and not self.mixes else Control())
        if cost < self.objective:
            self.best, self.objective, strategy.worst_deviation = strategy, cost, worst

    def bound_by_scenarios(self, time_fraction: float) -> bool:
        """No number of plans beats a recourse for each realisation. True if that is infeasible too.

        A second call resumes the search if ``time_fraction`` of the remaining time was not enough for the first.
        """
        if self._is_bound_final:
            return False
        search = self._scenario_search = self._scenario_search or two_stage(self._original, self._control)
        search.incumbent = self.objective
        status = search.run(self._control.inner(gap=max(self._control.gap, 1e-4), share=time_fraction), prove=False)
        self._is_bound_final = status is not Status.TIME_LIMIT
        self.bound = search.bound
        self._start = search.scenarios[-1]
        return status is Status.INFEASIBLE and self.best is None

    def improve(self, most: int) -> None:
        """Add one plan at a time beside those there are; and try a partition, which needs no feasible start."""
        for _ in range(most - 1):
            if self.best is None or self._closed:
                break
            self.choose(list(self.best.plans), len(self.best.plans) + 1)
        if not (self._closed or self.mixes) and self._program.uncertainty.has_dual:
            control = self._control.inner(share=0.5).aiming_at(self.bound)
            pieces = solve_partitioned(self._original, most, "static", control)
            if pieces.strategy is not None:
                self.offer(np.array([rule.values for rule in pieces.strategy.rules]))

    def choose(self, frozen: list[Floats], most: int) -> bool:
        """Look for up to ``most`` plans, among them the ``frozen``; with none, raise the bound. True if it finished."""
        if not self.mixes:
            return self._branch(self._root(frozen), most, _HEURISTIC_NODES if frozen else math.inf)
        if self._closed:
            return True

        def report(stage: str, objective: float, bound: float) -> None:
            self._control.report(stage, min(objective, self.objective), max(self.bound, -math.inf if frozen else bound))

        mixture = self._control.build_before_deadline(lambda: Mixture(self._program, most, frozen))
        if mixture is None:
            return False
        found = solve_program(mixture.static, replace(self._control.inner(), report=report), "dual")
        if found.decision is not None:
            self.offer(mixture.plans(found.decision.values))
        self.bound = self.bound if frozen else max(self.bound, found.bound)
        return found.status is not Status.TIME_LIMIT

    def _root(self, frozen: list[Floats]) -> _Node:
        """The ``frozen`` plans, and a free one that serves a bad realisation."""
        master = TwoStageMaster(self._program)
        copies = [master.add_copy(plan) for plan in frozen] + [master.add_copy()]
        for copy in copies[:-1]:  # which keeps the first stage fit for them
            master.hold(copy, self._start, master.certain)
        master.hold(copies[-1], self.best.worst_deviation if frozen and self.best else self._start)
        return _Node(master, tuple(copies))

    def _branch(self, root: _Node, most: int, nodes: float) -> bool:
        """Search under ``root`` with up to ``most`` plans. Without a limit on ``nodes``, it raises the bound."""
        control, order, whole = self._control, count(), math.isinf(nodes)
        queue, pruned = [(-math.inf, 0, root)], math.inf
        while queue and nodes > 0:
            if whole:
                self.bound = max(self.bound, min(queue[0][0], pruned, self.objective))
            control.report("branch and bound" if whole else f"adding plan {most}", self.objective, self.bound)
            if self._closed or control.closes(self.objective, queue[0][0]):
                return True
            node, nodes = heapq.heappop(queue)[2], nodes - 1
            found = solve(node.master.build(), control.inner(gap=control.gap / 4))
            if found.status is Status.TIME_LIMIT:
                raise OutOfTimeError
            if found.status is Status.UNBOUNDED:
                if not whole:
                    return False
                raise ModelError("KAdaptable needs a cost that is bounded at each realisation; bound the variables.")
            if found.x is None:
                continue
            unserved = None
            if not control.closes(self.objective, found.bound):
                plans = np.array([copy @ found.x[: copy.shape[1]] for copy in node.copies])
                unserved = self._unserved(plans, found.objective)
            if unserved is None:
                pruned = min(pruned, found.bound)
                continue
            for child in self._children(node, unserved, most):
                heapq.heappush(queue, (found.bound, -next(order), child))
        if whole:
            self.bound = max(self.bound, min(pruned, self.objective))
        return not queue

    def _unserved(self, plans: Floats, cost: float) -> Floats | None:
        """A realisation that no plan serves at about ``cost``. Plans that may beat the best are offered."""
        strategy, control = PlanStrategy(self._original, plans), self._control
        distance, deviation = strategy.escape(cost + control.gap / 2 * abs(cost), control)
        there = strategy.simulate(deviation[None, :], np.zeros(0, dtype=np.intp))
        served = distance <= FEASIBILITY / 2
        if served or (there.relative[0] <= FEASIBILITY and there.cost[0] < self.objective):
            self.offer(plans)
        return None if served else deviation

    def _children(self, node: _Node, deviation: Floats, most: int) -> list[_Node]:
        """Plans that hold no realisation are alike, so only one new plan is tried."""
        children = []
        for number in range(min(most, len(node.copies) + 1)):
            master = node.master.branch()
            copies = node.copies if number < len(node.copies) else (*node.copies, master.add_copy())
            master.hold(copies[number], deviation, master.uncertain if number < len(node.copies) else slice(None))
            children.append(_Node(master, copies))
        return children
