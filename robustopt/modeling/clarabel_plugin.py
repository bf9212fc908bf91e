"""``SolverFactory("clarabel")``: a Pyomo solver for linear, convex quadratic, norm and exponential constraints."""

import math
import time
from typing import Any, Self

import clarabel
import numpy as np
from pyomo.common.collections import Bunch
from pyomo.core import Constraint, Suffix
from pyomo.core.expr import (
    AbsExpression,
    DivisionExpression,
    PowExpression,
    ProductExpression,
    RangedExpression,
    SumExpression,
    SymbolMap,
    UnaryFunctionExpression,
    is_potentially_variable,
)
from pyomo.opt import ProblemSense, SolutionStatus, SolverResults, SolverStatus, TerminationCondition
from pyomo.opt.results.solution import Solution as PyomoSolution

from robustopt.conic.program import ConicProgram, NormCone
from robustopt.conic.quadratic import square_root
from robustopt.conic.sparse import Matrix, add, from_entries, picker, stack, widen
from robustopt.errors import ModelError, SolverError
from robustopt.modeling.expressions import Term, UnreadableError
from robustopt.modeling.reader import ModelArrays, quadratic_form, reading, term_arrays
from robustopt.solvers.control import Control, Solution, Status
from robustopt.solvers.dispatch import solve

_ENDINGS = {
    Status.OPTIMAL: (SolverStatus.ok, TerminationCondition.optimal),
    Status.INFEASIBLE: (SolverStatus.warning, TerminationCondition.infeasible),
    Status.UNBOUNDED: (SolverStatus.warning, TerminationCondition.unbounded),
    Status.TIME_LIMIT: (SolverStatus.aborted, TerminationCondition.maxTimeLimit),
}
_FORMS = (
    "is not a convex form that the solver 'clarabel' reads. Write it as a convex quadratic ≤ linear; as "
    "sum(y**2) <= t**2 with t ≥ 0; as sum(abs(e)**p)**(1/p) <= linear; or as t*exp(e/t) <= linear; with each e linear"
)


class ClarabelSolver:
    """Solves by Clarabel, with outer approximation on HiGHS if there are integers.

    The options are ``time_limit`` (seconds) and ``gap`` (relative, for integers).
    """

    name = "clarabel"

    def __init__(self, options: dict[str, float] | None = None) -> None:
        self.options = Bunch(**(options or {}))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def available(self, exception_flag: bool = True) -> bool:
        return True

    def license_is_valid(self) -> bool:
        return True

    def version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in clarabel.__version__.split(".")[:3])

    def solve(
        self,
        model: Any,
        *,
        tee: bool = False,
        load_solutions: bool = True,
        timelimit: float | None = None,
        options: dict[str, float] | None = None,
        symbolic_solver_labels: bool = False,
    ) -> Any:
        """Solve ``model``, and return Pyomo's ``SolverResults``. ``tee`` prints the ending."""
        began = time.monotonic()
        settings = {"gap": 1e-6, "time_limit": math.inf if timelimit is None else timelimit}
        for option, value in {**self.options, **(options or {})}.items():
            if option not in settings:
                raise SolverError(f"The solver 'clarabel' has no option {option!r}; use 'time_limit' or 'gap'.")
            settings[option] = value
        arrays, program = read_conic(model)
        found = solve(program, Control(settings["gap"], began + settings["time_limit"], "clarabel"))

        results = _results(arrays, found)
        results.solver.wallclock_time = time.monotonic() - began
        if tee:
            print(f"clarabel: {found.status}, objective {arrays.sense * found.objective:.10g}")
        if found.x is not None:
            values = list(zip(arrays.variables, found.x[1:].tolist(), strict=True))
            suffix = model.component("dual")
            imports_duals = isinstance(suffix, Suffix) and suffix.import_enabled()
            duals = _compute_duals(arrays, found) if imports_duals else {}
            if load_solutions:
                for variable, value in values:
                    variable.set_value(value, skip_validation=True)
                if imports_duals:
                    suffix.clear()
                    suffix.update(duals)
            else:
                _attach(results, values, duals, found)
        return results


def _compute_duals(arrays: ModelArrays, found: Solution) -> dict[Any, float]:
    """For each linear constraint, the derivative of the objective with respect to its right-hand side."""
    duals: dict[Any, float] = {}
    if found.duals is None or any(variable.is_integer() and not variable.fixed for variable in arrays.variables):
        return duals
    for (constraint, side), dual in zip(arrays.sources[1:], found.duals.tolist(), strict=True):
        if constraint.ctype is Constraint:
            duals[constraint] = duals.get(constraint, 0.0) - arrays.sense * _get_body_sign(constraint, side) * dual
    return duals


def _get_body_sign(constraint: Any, side: str) -> float:
    """The sign of Pyomo's ``body`` in the row, which is the smaller operand minus the larger one."""
    if isinstance(constraint.expr, RangedExpression):  # with equal bounds there is one row: body minus bound
        return -1.0 if side == "lower" else 1.0
    return 1.0 if is_potentially_variable(constraint.expr.args[0]) else -1.0


def _results(arrays: ModelArrays, found: Solution) -> Any:
    results = SolverResults()
    results.solver.name = "clarabel"
    results.solver.status, results.solver.termination_condition = _ENDINGS[found.status]
    results.problem.sense = ProblemSense.minimize if arrays.sense > 0 else ProblemSense.maximize
    ends = sorted([arrays.sense * found.bound, arrays.sense * found.objective])
    results.problem.lower_bound, results.problem.upper_bound = ends
    return results


def _attach(results: Any, values: list[tuple[Any, float]], duals: dict[Any, float], found: Solution) -> None:
    """Store the point and the duals so that ``model.solutions.load_from(results)`` finds them."""
    solution, symbols = PyomoSolution(), SymbolMap()
    solution.status = SolutionStatus.optimal if found.status is Status.OPTIMAL else SolutionStatus.feasible
    for number, (variable, value) in enumerate(values):
        if not variable.fixed:
            symbols.addSymbol(variable, f"x{number}")
            solution.variable[f"x{number}"] = {"Value": value}
    for number, (constraint, dual) in enumerate(duals.items()):
        symbols.addSymbol(constraint, f"c{number}")
        solution.constraint[f"c{number}"] = {"Dual": dual}
    results.solution.insert(solution)
    results._smap = symbols


def read_conic(model: Any) -> tuple[ModelArrays, ConicProgram]:
    pending: list[tuple[Any, float | None, list[list[Term]]]] = []
    exponentials: list[list[Term]] = []

    def expand(arrays: ModelArrays, constraint: Any, smaller: Any, larger: Any) -> None:
        def linear(*members: Any) -> list[list[Term]]:
            terms = [arrays.expander.terms(member) for member in members]
            if any(term[1] for member in terms for term in member):
                raise UnreadableError(_FORMS)
            return terms

        with reading(constraint):
            order, members = _as_norm(smaller)
            if order is not None:
                pending.append((constraint, order, linear(larger, *members)))
            elif members := _as_exponential(smaller):
                exponentials.extend(linear(*members, larger))
            else:
                pending.append((constraint, None, [arrays.expander.terms(smaller - larger)]))

    arrays = ModelArrays(model, nonlinear=expand)
    cones = tuple(
        _quadratic_cone(arrays, constraint, terms[0])
        if order is None
        else NormCone(stack([_linear(member, arrays.width) for member in terms]), order)
        for constraint, order, terms in pending
    )
    rows = arrays.rows(np.zeros(0)).base
    return arrays, ConicProgram(
        cost=rows[:1].toarray()[0],
        squares=arrays.squares,
        rows=rows[1:],
        equality=arrays.equality[1:],
        cones=cones,
        lower=arrays.lower,
        upper=arrays.upper,
        integer=arrays.integer,
        exponentials=stack([_linear(member, arrays.width) for member in exponentials], arrays.width),
    )


def _linear(terms: list[Term], width: int) -> Matrix:
    column, _, _, value = term_arrays(terms)
    return from_entries(0, column, value, (1, width))


def _as_exponential(node: Any) -> list[Any]:
    """[e, t] of t*exp(e/t), or [e, 1] of exp(e); nothing for anything else."""
    scale, power = node.args if isinstance(node, ProductExpression) else (1.0, node)
    if not (isinstance(power, UnaryFunctionExpression) and power.getname() == "exp"):
        return []
    if power is node:
        return [power.args[0], scale]
    ratio = power.args[0]
    return list(ratio.args) if isinstance(ratio, DivisionExpression) and ratio.args[1] is scale else []


def _as_norm(node: Any) -> tuple[float | None, list[Any]]:
    """The order and members of sum(abs(e)**p)**(1/p) or sqrt(sum(e**2)); (None, []) for anything else."""
    if isinstance(node, UnaryFunctionExpression) and node.getname() == "sqrt":
        root = 0.5
    elif isinstance(node, PowExpression) and isinstance(node.args[1], float) and 0 < node.args[1] < 1:
        root = node.args[1]
    else:
        return None, []
    members, order = [], 1 / root
    for part in node.args[0].args if isinstance(node.args[0], SumExpression) else node.args[:1]:
        if not (isinstance(part, PowExpression) and isinstance(part.args[1], int | float)):
            raise UnreadableError(_FORMS)
        base, order = part.args
        if not math.isclose(order * root, 1) or not (isinstance(base, AbsExpression) or order % 2 == 0):
            raise UnreadableError(_FORMS)
        members.append(base.args[0] if isinstance(base, AbsExpression) else base)
    return float(order), members


def _quadratic_cone(arrays: ModelArrays, constraint: Any, terms: list[Term]) -> NormCone:
    """The cone for "terms ≤ 0". It is found on the constraint's own columns, whatever the model's size."""
    first, second, _, _ = term_arrays(terms)
    columns = np.union1d([0], np.union1d(first, second))
    local = {column: i for i, column in enumerate(columns.tolist())}
    terms = [(local[j], local[k], 0, value) for j, k, _, value in terms]
    size, spread = len(columns), picker(columns, arrays.width)
    linear = _linear([term for term in terms if not term[1]], size)
    if (root := square_root(quadratic_form([term for term in terms if term[1]], size))) is not None:
        # ‖Rx‖² ≤ w is ‖(2Rx, w − c)‖ ≤ w + c after scaling, for any c > 0; one near √w conditions it best.
        scale = math.sqrt(abs(linear[0, 0])) or 1.0
        unit = picker([0], 1, scale)
        return NormCone(
            widen(stack([add(-linear / scale, unit), add(-linear / scale, -unit), 2 * root]), size) @ spread, 2.0
        )

    form = quadratic_form(terms, size)
    tops = np.flatnonzero(form.diagonal() < 0)
    if len(tops) == 1 and form[tops].nnz == 1 and arrays.lower[columns[tops[0]]] >= 0:
        top = picker(tops, size, np.sqrt(-form.diagonal()[tops]))
        if (root := square_root(form - from_entries(tops, tops, form.diagonal()[tops], form.shape))) is not None:
            return NormCone(stack([top, root]) @ spread, 2.0)
    raise ModelError(f"{constraint.name} {_FORMS}.")
