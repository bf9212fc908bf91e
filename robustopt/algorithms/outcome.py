"""What an algorithm returns, and the check that stands between a solver's point and a result."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from robustopt.ambiguity.family import Worst
from robustopt.conic.sparse import Floats
from robustopt.evaluation.response import Response
from robustopt.evaluation.strategies import Strategy
from robustopt.evaluation.verification import verify_constraints
from robustopt.policies.rule import AffineRule
from robustopt.problem.outlook import ChanceReport
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.problem.scaling import Scaling
from robustopt.solvers.control import Solution, Status


@dataclass(frozen=True)
class Outcome:
    """``objective`` is the solution's worst case, and ``bound`` is below that of any other in the class searched.

    ``decision`` is an affine solution, and ``strategy`` a solution of any kind. ``note`` goes into the result's
    message. ``witnesses`` are deviations that together leave no first stage feasible. Under a set of distributions,
    ``distribution`` gives the worst one within a tolerance, and ``chances`` how each chance constraint fared.

    Once ``scaling`` is set, ``objective``, ``bound`` and ``distribution`` are in the model's units. The rest stays in
    the scaled units.
    """

    status: Status
    algorithm: str
    decision: Decision | None = None
    objective: float = math.inf
    bound: float = -math.inf
    strategy: Strategy | None = None
    note: str = ""
    witnesses: Floats | None = None
    distribution: Callable[[float], Worst] | None = None
    chances: tuple[ChanceReport, ...] = ()
    scaling: Scaling | None = None

    @property
    def objective_unit(self) -> float:
        return 1.0 if self.scaling is None else self.scaling.objective_unit

    def noting(self, sentence: str) -> Self:
        return replace(self, note=f"{self.note} {sentence}".strip())


def certify(program: UncertainProgram, rule: AffineRule, solution: Solution, algorithm: str) -> Outcome:
    """Find the worst case of a solution's rule from the rows themselves, and refuse a rule that breaks one."""
    if solution.x is None:
        return Outcome(solution.status, algorithm, bound=solution.bound)
    return certified(program, rule.decision(solution.x), solution, algorithm)


def certified(program: UncertainProgram, decision: Decision, solution: Solution, algorithm: str) -> Outcome:
    response = Response(program, decision)
    verify_constraints(program, response)
    objective = response.worst_cost[0]
    return Outcome(solution.status, algorithm, decision, objective, solution.bound)
