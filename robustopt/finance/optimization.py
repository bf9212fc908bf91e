"""Scale, solve and verify the conic program of a portfolio."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, picker
from robustopt.errors import NoSolutionError, SolverError
from robustopt.finance.market import Market
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.highs import HighsModel

UNBOUNDED = "The objective improves without limit; give `bounds` that limit short sales, or more risk aversion."

_SOLVER_TOLERANCE = 1e-10
_GAP_TOLERANCE = FEASIBILITY / 4
_MAX_SOLVE_COUNT = 4
_MAX_COST_INCREASE = 1e6
_BOUND_DISTANCES = (1e-9, 1e-6)


class WeightSolution(NamedTuple):
    """Verified ``weights``, their ``objective`` and a lower ``bound``, in the user's units."""

    weights: Floats
    objective: float
    bound: float


@dataclass(frozen=True)
class WeightProblem:
    """A ``program`` whose first columns are the weights, and whose data are in the ``market``'s unit.

    Attributes
    ----------
    compute_objective
        The objective of any weights in the user's units, computed without ``program``.
    degree
        The power of the unit that converts the objective of ``program`` to the user's.
    min_objective
        A lower bound that is known without solving.
    compute_violation
        The relative violation of the constraints other than the bounds and the sum of the weights.
    infeasibility_message
        The error message if those constraints cannot be satisfied.
    leverage
        The size that the weights may reach if short sales are unlimited.
    """

    market: Market
    program: ConicProgram
    compute_objective: Callable[[Floats], float]
    degree: int = 1
    min_objective: float = -math.inf
    compute_violation: Callable[[Floats], float] = lambda weights: 0.0
    infeasibility_message: str = ""
    leverage: float = 1.0

    def solve(self) -> WeightSolution:
        """Return the best weights that pass verification.

        While the relative gap is open, the cost is divided by the objective and the program is solved again.
        """
        solution, column_unit, cost_unit = self._solve_first()
        best = None
        objective = math.inf
        bounds = [self.min_objective]
        for _ in range(_MAX_SOLVE_COUNT):
            if solution.x is None:
                break
            bounds.append(solution.bound * cost_unit * self.market.unit**self.degree)
            for weights in self._generate_candidates(column_unit * solution.x[1 : 1 + len(self.market.assets)]):
                if self._is_feasible(weights) and (value := self.compute_objective(weights)) < objective:
                    best = weights
                    objective = value
                if best is not None:
                    # A bound above a feasible objective is inaccurate by at least the excess.
                    error = min(abs(objective - bound) for bound in bounds)
                    if error <= _GAP_TOLERANCE * self.market.compute_gap_scale(best, objective, self.degree):
                        return WeightSolution(best, objective, objective - error)
            cost_unit *= min(max(abs(solution.objective), 1 / _MAX_COST_INCREASE), 0.01)
            try:
                solution = self._solve_scaled(column_unit, cost_unit)
            except SolverError:
                break
        if best is None:
            raise SolverError("The solver's weights violate the constraints; loosen `bounds` or `target_return`.")
        return WeightSolution(best, objective, objective - error)

    def _solve_first(self) -> tuple[Solution, float, float]:
        """Return a solution, with the units of its columns and its cost. Large weights can pass for a ray."""
        program = self.program
        has_leverage = self.leverage > 100 and not np.isfinite([self.market.lower, self.market.upper]).all()
        for column_unit in (1.0, self.leverage) if has_leverage else (1.0,):
            curvature = float(np.abs(program.squares.data).max(initial=0.0)) ** 2
            cost_unit = max(column_unit * float(np.abs(program.cost).max()), column_unit**2 * curvature) or 1.0
            is_last = column_unit > 1 or not has_leverage
            try:
                solution = self._solve_scaled(column_unit, cost_unit)
            except SolverError:
                if is_last:
                    raise
                continue
            if solution.x is not None:
                return solution, column_unit, cost_unit
        if solution.status is Status.UNBOUNDED:
            raise NoSolutionError(UNBOUNDED)
        if solution.status is Status.INFEASIBLE and self.infeasibility_message:
            raise NoSolutionError(self.infeasibility_message)
        raise SolverError(f"The solver ended as '{solution.status}' on a feasible portfolio; give tighter `bounds`.")

    def _solve_scaled(self, column_unit: float, cost_unit: float) -> Solution:
        program = self.program
        if column_unit != 1:
            units = np.append(1.0, np.full(program.width - 1, column_unit))
            columns = picker(np.arange(program.width), program.width, units / column_unit)
            program = replace(
                program,
                cost=program.cost * units,
                squares=program.squares @ columns * column_unit,
                rows=program.rows @ columns,
                cones=tuple(replace(cone, rows=cone.rows @ columns) for cone in program.cones),
                lower=program.lower / units,
                upper=program.upper / units,
            )
        program = replace(program, cost=program.cost / cost_unit, squares=program.squares / math.sqrt(cost_unit))
        if program.is_linear:
            options = dict.fromkeys(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), _SOLVER_TOLERANCE)
            solution = HighsModel(program, **options).solve(Control())
        else:
            solution = solve_conic(program, Control(), _SOLVER_TOLERANCE)
        return replace(solution, bound=solution.bound - _SOLVER_TOLERANCE)

    def _is_feasible(self, weights: Floats) -> bool:
        return max(abs(weights.sum() - 1) / np.abs(weights).sum(), self.compute_violation(weights)) <= FEASIBILITY / 10

    def _generate_candidates(self, weights: Floats) -> Iterator[Floats]:
        """Yield ``weights``, and then corrections that an interior point cannot reach: exact bounds, and no risk."""
        market = self.market
        weights = weights.clip(market.lower, market.upper)
        yield weights
        for distance in _BOUND_DISTANCES:
            rounded = np.where(weights - market.lower <= distance, market.lower, weights)
            rounded = np.where(market.upper - weights <= distance, market.upper, rounded)
            free_mask = (market.lower < rounded) & (rounded < market.upper)
            systems = [np.ones((1, len(weights)))]
            if market.has_covariance and market.volatility(weights) < 1e-4 * market.unit:
                systems.append(np.vstack([systems[0], market.mean / market.unit, market.root.toarray() / market.unit]))
            for system in systems:
                # The weights sum to 1. The second system also keeps the mean return and has the volatility 0.
                right_hand_side = np.zeros(len(system))
                right_hand_side[0] = 1.0
                right_hand_side[1:2] = system[1:2] @ weights
                corrected = rounded.copy()
                corrected[free_mask] += np.linalg.lstsq(system[:, free_mask], right_hand_side - system @ rounded)[0]
                yield corrected.clip(market.lower, market.upper)
