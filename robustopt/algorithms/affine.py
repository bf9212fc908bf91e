"""Static decisions and affine rules: presolve, choose an algorithm, and break ties among worst-case optima."""

from dataclasses import replace

import numpy as np

from robustopt.algorithms.decomposition import solve_by_decomposition
from robustopt.algorithms.direct import solve_directly
from robustopt.algorithms.outcome import Outcome
from robustopt.conic.sparse import add, as_constants, stack
from robustopt.evaluation.strategies import RuleStrategy
from robustopt.problem.presolve import presolve
from robustopt.problem.program import UncertainProgram
from robustopt.solvers.control import Control, Status

ALGORITHMS = ("auto", "dual", "cuts", "decomposition")
_DECOMPOSE_FROM_SLOPES = 2000
_TIE = 1e-9


def solve_rule(program: UncertainProgram, control: Control, algorithm: str = "auto") -> Outcome:
    """``solve_program``, with the decision as a strategy."""
    outcome = solve_program(program, control, algorithm)
    return outcome if outcome.decision is None else replace(outcome, strategy=RuleStrategy(program, outcome.decision))


def solve_program(program: UncertainProgram, control: Control, algorithm: str = "auto") -> Outcome:
    """The best affine decision of a program that a policy has restricted."""
    program = presolve(program)
    slopes = program.slope_count
    wanted = algorithm == "decomposition" or (algorithm == "auto" and slopes >= _DECOMPOSE_FROM_SLOPES)
    if wanted and slopes and program.integer.any() and program.uncertainty.has_dual:
        return solve_by_decomposition(program, control)
    return solve_directly(program, control, algorithm)


def cheapest_at_nominal(program: UncertainProgram, first: Outcome, control: Control) -> Outcome:
    """Among decisions whose worst case is that of ``first``, the cheapest at the nominal point."""
    assert first.decision is not None
    x = first.decision.values
    held = []
    restricted = program
    if first.algorithm == "decomposition":
        restricted = program.with_columns_at(program.integer, x)
        held.append("integer values")
    # Every optimum of a continuous convex program has the same squares @ x.
    squares = program.squares @ x
    if len(squares) and restricted.integer.any():
        held.append("quadratic terms")
    ceiling = first.objective - squares @ squares + _TIE * max(1.0, abs(first.objective))

    # Row 0 becomes a constraint. A new row 0, with the same terms, is read at the nominal point alone.
    restricted = restricted.costing_at_most(ceiling)
    pinned = add(program.squares, as_constants(-squares))
    restricted = replace(
        restricted,
        rows=replace(restricted.rows, base=stack([restricted.rows.base, pinned])),
        equality=np.concatenate([restricted.equality, np.ones(len(squares), dtype=bool)]),
        origin=np.concatenate([restricted.origin, np.zeros(len(squares), dtype=np.intp)]),
        squares=program.squares[:0],
        cost_at=program.nominal,
    )
    second = solve_directly(presolve(restricted), control, "dual", start=x)
    if second.decision is None:
        reason = {
            Status.TIME_LIMIT: "time ran out",
            Status.UNBOUNDED: "the nominal cost is unbounded among them",
            Status.INFEASIBLE: "the solver found no room within its tolerance",
        }[second.status]
        status = Status.TIME_LIMIT if second.status is Status.TIME_LIMIT else first.status
        return replace(first, status=status).noting(f"Ties were not broken at the nominal point: {reason}.")

    strategy = RuleStrategy(program, second.decision)
    objective = strategy.response.worst_cost[0]
    status = first.status if second.status is Status.OPTIMAL else Status.TIME_LIMIT
    among = "decisions with this worst case" + (f" and these {' and '.join(held)}" if held else "")
    quality = "the cheapest" if second.status is Status.OPTIMAL else "the cheapest found in time"
    outcome = Outcome(status, first.algorithm, second.decision, objective, first.bound, strategy, first.note)
    return outcome.noting(f"It is {quality} at the nominal point among {among}.")
