"""Piecewise linear rules: affine rules in the hat functions of each parameter."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robustopt.algorithms.affine import solve_program
from robustopt.algorithms.outcome import Outcome
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.evaluation.response import Response
from robustopt.evaluation.strategies import SEARCH_SECONDS, LiftedStrategy
from robustopt.problem.program import UncertainProgram
from robustopt.sets.lifting import Lifting
from robustopt.solvers.control import FEASIBILITY, Control, Status


def even_breakpoints(program: UncertainProgram, count: int) -> list[Floats]:
    """``count`` deviations evenly inside the range of each parameter that some variable sees by itself."""
    down, up = program.uncertainty.reach
    seen = program.seen
    return [np.linspace(-low, high, count * int(own) + 2)[1:-1] for low, high, own in zip(down, up, seen, strict=True)]


def solve_lifted(
    program: UncertainProgram, breakpoints: Sequence[Floats], control: Control, algorithm: str = "auto"
) -> Outcome:
    if not program.uncertainty.has_dual:
        raise ModelError("This integer set has too many points to lift; solve 'affine' or 'exact' instead.")
    lifting = Lifting(program.uncertainty, breakpoints)
    lifted = control.build_before_deadline(
        lambda: program.through(lifting.relaxation, np.zeros(program.uncertainty.dimension), lifting.projection)
    )
    if lifted is None:
        return Outcome(Status.TIME_LIMIT, "dual")
    outcome = solve_program(lifted, control, algorithm)
    if outcome.decision is None:
        return outcome
    response = Response(lifted, outcome.decision)
    ceiling, worst = lifting.maximize(response.gradient[:1].toarray()[0], control.at_most(SEARCH_SECONDS))
    strategy = LiftedStrategy(program, lifting, outcome.decision, response, worst)
    return with_true_worst_case(outcome, strategy, response.values[0] + ceiling)


def with_true_worst_case(outcome: Outcome, strategy: LiftedStrategy, objective: float) -> Outcome:
    """Replace the worst case over a larger set by that over the set itself."""
    attained = strategy.simulate(strategy.worst_deviation[None, :], np.zeros(0, dtype=np.intp)).cost[0]
    objective, note = min(objective, outcome.objective), ""
    if objective - attained > 10 * FEASIBILITY * max(1.0, abs(objective)):
        note = "The search for this rule's worst case did not finish, so the objective is a proved limit on it."
    bound = min(outcome.bound, objective)
    return replace(outcome, decision=None, strategy=strategy, objective=objective, bound=bound, note=note)
