"""A loss, an uncertainty and constraints on the coefficients, as one conic program that solves any of them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyomo.core as pyo
import scipy.sparse as sp

from robustopt.ambiguity.metric import Metric
from robustopt.conic.builder import Builder
from robustopt.conic.duality import bound_rows
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, Matrix, add, as_constants, at, empty, scale_rows, stack, weighted
from robustopt.errors import ModelError, SolverError
from robustopt.estimators.losses import Loss
from robustopt.estimators.mean_losses import MeanLoss
from robustopt.estimators.sample import Sample
from robustopt.estimators.scaling import Scaling, Units, compute_preconditioner, compute_scaling, scale_region
from robustopt.modeling.export import block_finders
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status
from robustopt.solvers.dispatch import solve
from robustopt.solvers.pyomo_writer import Place, PyomoWriter

_LOOSE_BOUND = 1e4
_CONIC_TOLERANCE = 1e-11
LP_TOLERANCE = 1e-9


def compute_lp_bound(solution: Solution) -> float:
    """Return the optimal value of a linear program, less what reduced costs within the tolerance could gain."""
    return solution.bound - LP_TOLERANCE * (1.0 if solution.x is None else float(np.abs(solution.x).max()))


class Fit(NamedTuple):
    """No coefficients have a worst loss below ``bound``. In the dual solution that shows it, the loss has the
    ``slopes`` in the predictions. An ``is_interior`` point has traces where a vertex would have zeros."""

    coef: Floats
    intercept: float
    bound: float
    slopes: Floats | None = None
    is_interior: bool = False


@dataclass(frozen=True)
class Formulation:
    """min over β in ``region`` of the worst loss + ridge·‖β‖². A row of X may move along ``moves`` as far as the loss
    allows. Users see the objective times ``factor``."""

    sample: Sample
    loss: Loss
    moves: Metric
    region: ConicProgram | None
    ridge: float = 0.0
    factor: float = 1.0
    inside: Fit | None = None
    """Coefficients with a finite loss, if not all have one."""

    @classmethod
    def nominal(
        cls, sample: Sample, loss: Loss, region: ConicProgram | None, ridge: float = 0.0, factor: float = 1.0
    ) -> "Formulation":
        return cls(sample, loss, _no_moves(sample.size), region, ridge, factor)

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """The region's bounds on the coefficients."""
        own = slice(1, 1 + self.sample.size)
        unbounded = np.full(self.sample.size, np.inf)
        return (-unbounded, unbounded) if self.region is None else (self.region.lower[own], self.region.upper[own])

    @property
    def has_general_constraints(self) -> bool:
        """Whether the region has rows or cones, and not only ``limits``."""
        return self.region is not None and bool(self.region.rows.shape[0] or self.region.cones)

    def residuals(self, coef: Floats, intercept: float) -> Floats:
        return self.sample.X @ coef + intercept - self.sample.y

    def compute_min_margin(self, fit: Fit) -> float:
        """Return the smallest label × score among the rows of positive weight."""
        sample = self.sample
        return float((sample.y * (sample.X @ fit.coef + fit.intercept))[sample.weights > 0].min())

    def relax_loose_bounds(self) -> "Formulation | None":
        """Return the problem without the bounds that are far larger than ``units``, or None if there are none."""
        if self.region is None:
            return None
        limits = np.full(self.region.width, np.inf)
        limits[1 : 1 + self.sample.size] = _LOOSE_BOUND * self.units.coef
        lower = np.where(self.region.lower < -limits, -np.inf, self.region.lower)
        upper = np.where(self.region.upper > limits, np.inf, self.region.upper)
        if (lower == self.region.lower).all() and (upper == self.region.upper).all():
            return None
        is_free = not self.has_general_constraints and np.isinf([lower[1:], upper[1:]]).all()
        return replace(self, region=None if is_free else replace(self.region, lower=lower, upper=upper))

    def reach(self, coef: Floats) -> Any:
        """The most that a move adds to a prediction."""
        return float(self.moves.rates(coef[None, :])[0]) if len(self.moves.moving) else 0.0

    def add_reach(self, builder: Builder, coef: Matrix) -> Matrix:
        return self.moves.add_rates(builder, coef) if len(self.moves.moving) else empty(1, 1)

    def worst_loss(self, coef: Floats, intercept: float) -> float:
        worst = self.loss.worst(self.residuals(coef, intercept), self.sample, self.reach(coef))
        return worst + self.ridge * float(coef @ coef)

    @cached_property
    def size_of_loss(self) -> float:
        """That of predicting the mean, or a margin of 0."""
        size = self.loss.value(self.sample.level - self.sample.y, self.sample)
        return size if size < np.inf else self.factor  # a barrier's limit

    @cached_property
    def _scaling(self) -> Scaling:
        return compute_scaling(self.sample, np.maximum(self.moves.reach, math.sqrt(self.ridge)), self.region)

    @property
    def units(self) -> Units:
        """The size of y, and for each coefficient that at which it matters as much."""
        return self._scaling.units

    @cached_property
    def _scaled_region(self) -> ConicProgram:
        assert self.region is not None
        return scale_region(self.region, self.units.coef)

    @cached_property
    def preconditioner(self) -> Floats | None:
        """The coefficients in ``units`` are this matrix times a method's variables. None stands for the identity."""
        return compute_preconditioner(self.sample, self._scaling)

    def precondition(self, gradients: Floats) -> Floats:
        """Convert gradients, as columns, from the coefficients in ``units`` to a method's variables."""
        return gradients if self.preconditioner is None else self.preconditioner.T @ gradients

    def unit_features(self, rows: Ints) -> Floats:
        """These rows of weight above 0, centred and for a method's variables, as features × rows."""
        features = self.sample.design()[:-1]
        if len(rows) < features.shape[1]:
            features = features[:, rows]
        features *= (self.units.coef / self.units.target)[:, None]
        return self.precondition(features)

    def add_coefficients(
        self, builder: Builder, *, scaled: bool, centred: bool = True
    ) -> tuple[Matrix, Matrix, Matrix]:
        """Returns the coefficients, the intercept of the centred data, and the reach.

        If ``scaled``, all three are in the unit of y, over columns of size about 1. Unless ``centred``,
        the intercept's column is for the data as given, which keeps sparse rows sparse.
        """
        sample, (size, units) = self.sample, self.units if scaled else (1.0, np.ones(self.sample.size))
        lower, upper = (side / units for side in self.limits)
        if scaled and self.preconditioner is not None:
            variables = Matrix(self.preconditioner) @ builder.columns(sample.size)
            bounds = bound_rows(np.append(1.0, lower), np.append(1.0, upper))
            builder.rows(bounds @ stack([as_constants([1.0]), variables]), role="constraint")
        else:
            variables = builder.columns(sample.size, lower, upper)
        coef = scale_rows(variables, units / size)
        offset = builder.columns(1) if sample.has_intercept else empty(1, 1)
        if sample.has_intercept and not centred:
            offset = add(offset, weighted(coef, sample.means), as_constants([-sample.level / size]))
        if self.region is not None and self.has_general_constraints:
            _add_region(builder, self._scaled_region if scaled else self.region, variables)
        return coef, offset, self.add_reach(builder, coef)

    def squares(self, coef: Matrix, size: float) -> Matrix | None:
        """The ridge, when y is in units of ``size``."""
        return math.sqrt(self.ridge * size) * coef if self.ridge else None

    @cached_property
    def scaled_sample(self) -> Sample:
        return replace(self.sample, y=self.sample.y / self.units[0])

    def read(self, x: Floats | None, status: Status, coef: Matrix, offset: Matrix, bound: float) -> Fit:
        """From a solution over ``scaled`` coefficients."""
        if status is Status.INFEASIBLE:
            raise ModelError("`constraint` leaves no coefficients; loosen it.")
        if x is None:
            raise SolverError(f"The fit ended as '{status}'; rescale the data.")
        size = self.units[0]
        values = np.clip(size * at(coef, x), *self.limits)
        if self.has_general_constraints:
            first = 1 + len(values) + self.sample.has_intercept
            auxiliary = x[first : first + self._scaled_region.width - 1 - len(values)]
            violation = self._scaled_region.violation(np.concatenate([[1.0], values / self.units.coef, auxiliary]))
            if violation > FEASIBILITY:
                raise SolverError(f"The fit violates `constraint` by {violation:.1e}; rescale the constraint.")
        intercept = self.sample.intercept(values) + size * float(at(offset, x)[0])
        return Fit(values, intercept, size * bound, is_interior=True)

    def solve(self, expected_objective: float | None = None) -> Fit:
        """Solve the conic program. With ``expected_objective``, Clarabel's tolerances are relative to that value."""
        builder = Builder()
        size = self.units.target
        is_centered = not sp.issparse(self.sample.X) or self.preconditioner is not None
        coef, offset, reach = self.add_coefficients(builder, scaled=True, centred=is_centered)
        cost = self.loss.in_units_of(size).add_worst(builder, self.scaled_sample, coef, offset, reach)
        slope = self.loss.typical_slope(size)
        cost_scale = size * slope / expected_objective if expected_objective else 1.0
        program = builder.build(cost_scale * cost, self.squares(coef, cost_scale * size))
        if program.is_linear and not expected_objective:
            solution = solve(program, Control())
            bound = compute_lp_bound(solution)
        else:
            solution = solve_conic(program, Control(), _CONIC_TOLERANCE)
            bound = (solution.bound - _CONIC_TOLERANCE) / cost_scale
        fit = self.read(solution.x, solution.status, coef, offset, slope * bound)
        roles = np.repeat([block.role for block in builder.row_blocks], [block.size for block in builder.row_blocks])
        if solution.duals is None or not isinstance(self.loss, MeanLoss):
            return fit
        used = self.sample.weights > 0
        slopes = np.zeros(len(used))
        slopes[used] = solution.duals[roles == "argument_is"] * self.loss.argument(self.sample.y[used])[0] / cost_scale
        return fit._replace(slopes=slopes)

    def to_pyomo(self, features: list[Any]) -> Any:
        builder, size = Builder(), self.sample.size
        coef, offset, reach = self.add_coefficients(builder, scaled=False, centred=False)
        cost = self.factor * self.loss.add_worst(builder, self.sample, coef, offset, reach)
        program = builder.build(cost, self.squares(coef, self.factor))
        columns, rows, cones = block_finders(builder)

        def column_place(j: int) -> Place:
            if j <= size:
                return (("coef", features[j - 1]),)
            return (
                (("intercept", None),)
                if j == size + self.sample.has_intercept
                else (("robust", None), columns(j - 1)[:2])
            )

        model = PyomoWriter(
            program,
            column_place,
            lambda i: (("robust", None), (f"{rows(i)[0]}_row", i)),
            lambda cone: ":".join(cones(cone)[:2]),
        ).model
        if not self.sample.has_intercept:
            model.intercept = pyo.Param(initialize=0.0)
        return model


@lru_cache(maxsize=16)
def _no_moves(size: int) -> Metric:
    return Metric.scaled(np.zeros(size), 2.0)


def _add_region(builder: Builder, region: ConicProgram, coef: Matrix) -> None:
    """Add the auxiliary columns, rows and cones of ``region``, whose leading columns are ``coef``."""
    first = 1 + coef.shape[0]
    own = builder.columns(region.width - first, region.lower[first:], region.upper[first:], role="constraint_part")
    columns = stack([as_constants([1.0]), coef, own])
    builder.rows(region.rows @ columns, region.equality, role="constraint")
    builder.cones([replace(cone, rows=cone.rows @ columns) for cone in region.cones], role="constraint")
