"""Linear and mixed-integer linear programs on HiGHS, kept warm between solves."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import highspy
import numpy as np

from robustopt.conic.program import LARGE_LIMIT, ConicProgram
from robustopt.conic.sparse import Floats, Mask, Matrix, constants, upscale, widen
from robustopt.errors import SolverError
from robustopt.interrupts import deferring_errors
from robustopt.solvers.control import FEASIBILITY, NEGLIGIBLE, Control, Solution, Status

Watch = Callable[[Solution], bool]
"""Sees the best point and the bound while branch and bound runs, and returns True to stop it."""

PLAIN_SEARCH: dict[str, Any] = {
    "mip_heuristic_effort": 0.0,
    **{f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost", "feasibility_jump")},
    "mip_allow_cut_separation_at_nodes": False,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_pool_soft_limit": 1,
    "mip_pscost_minreliable": 0,
}
"""Options for a small program whose time goes into proving a bound, where branching alone is fastest."""

# The analytic centre takes as long as an interior-point solve, and can run on past the time limit.
_USUAL = {"output_flag": False, "small_matrix_value": 1e-12, "mip_find_analytic_centre": False}
_Model = highspy.HighsModelStatus
_STATUS = {
    _Model.kOptimal: Status.OPTIMAL,
    _Model.kInfeasible: Status.INFEASIBLE,
    _Model.kTimeLimit: Status.TIME_LIMIT,
    _Model.kInterrupt: Status.TIME_LIMIT,
    _Model.kSolutionLimit: Status.TIME_LIMIT,  # the limit on nodes
}
_UNDECIDED = (_Model.kUnknown, _Model.kSolveError, _Model.kNotset)
_ENDLESS = (_Model.kUnbounded, _Model.kUnboundedOrInfeasible)
_FRESH_STARTS: tuple[dict[str, Any], ...] = (
    {"presolve": "off"},
    {"presolve": "on", "simplex_strategy": 4},
    {"simplex_scale_strategy": 0},
    {"presolve": "off", "simplex_strategy": 4},
)
_STRICT_TOLERANCES = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
# With presolve, so small an integrality tolerance can give a false bound.
_STRICT_SEARCH = {"mip_feasibility_tolerance": 1e-9, "presolve": "off"}
_STEEP = 1e4
_HUGE = 1e7
_MAX_BRANCHED_COLUMNS = 8
SMALL_NONZEROS = 20_000  # such a program is cheap to solve again, and ends before a callback would repay its cost


class HighsModel:
    """A linear ``ConicProgram`` loaded into HiGHS. Rows, costs and bounds may change between solves."""

    def __init__(self, program: ConicProgram, **options: Any) -> None:
        if not program.is_linear:
            raise SolverError("HiGHS takes no cones or quadratic costs here; leave `solver` unset.")
        self._highs = highspy.Highs()
        self.configure(**_USUAL, **options)
        self._limit = LARGE_LIMIT
        self._has_relaxed_limit = False
        self._load_program(program)

    def _load_program(self, program: ConicProgram) -> None:
        self._highs.clearModel()
        self.program = replace(program, rows=program.rows[:0], equality=program.equality[:0])
        self._columns = np.zeros(0, dtype=np.int32)
        self.extend(program)

    def extend(self, program: ConicProgram) -> None:
        """Become ``program``, which is this one with further columns and rows at the end. The basis stays warm."""
        first, held = 1 + len(self._columns), len(self.program.equality)
        self._columns = np.arange(program.width - 1, dtype=np.int32)
        self._check(
            self._highs.addVars(
                program.width - first, *self._relax_large_limits(program.lower[first:], program.upper[first:])
            )
        )
        self._is_mip = bool(program.integer.any())
        if self._is_mip:
            kinds = program.integer[1:].astype(np.uint8)
            self._check(self._highs.changeColsIntegrality(len(kinds), self._columns, kinds))
        self.program = program
        self.set_cost(program.cost)
        self._pass_rows(program.rows[held:] if held else program.rows, program.equality[held:])

    def configure(self, **options: Any) -> None:
        for name, value in options.items():
            if self._highs.setOptionValue(name, value) != highspy.HighsStatus.kOk:
                raise SolverError(f"HiGHS refused the option {name}={value!r}.")

    @property
    def _is_large(self) -> bool:
        return bool(self.program.rows.nnz > SMALL_NONZEROS)

    def start_from(self, other: "HighsModel | None") -> None:
        """Take the simplex basis of a solved program, if it has the same shape."""
        if other and other.program.rows.shape == self.program.rows.shape and (basis := other._highs.getBasis()).valid:
            self._check(self._highs.setBasis(basis))

    def set_cost(self, cost: Floats) -> None:
        self.program = replace(self.program, cost=cost)
        self._cost_scale = float(upscale(np.abs(cost[1:]).max(initial=0.0)))
        scaled = cost * self._cost_scale
        self._check(self._highs.changeColsCost(len(self._columns), self._columns, scaled[1:]))
        self._highs.changeObjectiveOffset(scaled[0])

    def set_bounds(self, columns: np.ndarray, lower: Floats, upper: Floats) -> None:
        sides = self.program.lower.copy(), self.program.upper.copy()
        sides[0][columns], sides[1][columns] = lower, upper
        self.program = replace(self.program, lower=sides[0], upper=sides[1])
        self._check(
            self._highs.changeColsBounds(
                len(columns), self._columns[columns - 1], *self._relax_large_limits(lower, upper)
            )
        )

    def add_rows(self, rows: Matrix, equality: Mask | None = None) -> None:
        equality = np.zeros(rows.shape[0], dtype=bool) if equality is None else equality
        rows = widen(rows, self.program.width)
        all_equality = np.concatenate([self.program.equality, equality])
        self.program = replace(self.program.with_rows(rows), equality=all_equality)
        self._pass_rows(rows, equality)

    def _pass_rows(self, rows: Matrix, equality: Mask) -> None:
        matrix = rows[:, 1:]
        upper = -constants(rows)
        starts, indices = matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32)
        lower = np.where(equality, upper, -np.inf)
        self._check(
            self._highs.addRows(
                len(upper), *self._relax_large_limits(lower, upper), matrix.nnz, starts, indices, matrix.data
            )
        )

    def _relax_large_limits(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """Replace limits beyond ``LARGE_LIMIT`` by infinity, until a solution has needed one."""
        is_large_lower = (lower < -self._limit) & (lower > -np.inf) & (lower < upper)
        is_large_upper = (upper > self._limit) & (upper < np.inf) & (lower < upper)
        if not (is_large_lower.any() or is_large_upper.any()):
            return lower, upper
        self._has_relaxed_limit = True
        return np.where(is_large_lower, -np.inf, lower), np.where(is_large_upper, np.inf, upper)

    def solve(self, control: Control, start: Floats | None = None, watch: Watch | None = None) -> Solution:
        """Minimise. ``start`` suggests whole values for all the integer columns, or is ignored."""
        program = self.program
        if (program.lower > program.upper).any():
            return Solution(Status.INFEASIBLE)
        if program.width == 1:  # HiGHS calls a program without columns "empty", whatever its rows say
            if program.violation(np.ones(1)) > FEASIBILITY:
                return Solution(Status.INFEASIBLE)
            cost = float(program.cost[0])
            return Solution(Status.OPTIMAL, np.ones(1), cost, cost, np.zeros(len(program.equality)))
        if control.is_strict:
            self.configure(**_STRICT_TOLERANCES, **({} if self._is_large else _STRICT_SEARCH))
        solution = self._run(control, start, watch)
        allowed = FEASIBILITY if self._is_large else FEASIBILITY / 200
        if not self._is_mip or solution.x is None:
            return solution
        wanted = (2 * control.gap + FEASIBILITY) * max(1.0, abs(solution.objective))
        if solution.status is Status.OPTIMAL and solution.objective - solution.bound > wanted:
            # After presolve, HiGHS can end as optimal with a bound that does not show it.
            self.configure(presolve="off")
            solution = again if (again := self._run(control, start, watch)).status is Status.OPTIMAL else solution
        assert solution.x is not None
        violation = program.violation(np.clip(solution.x, program.lower, program.upper))
        if violation <= allowed:
            return solution
        # A value 1e-6 off an integer, times a large coefficient, has relaxed a constraint.
        repaired = HighsModel(program.with_integers_at(solution.x), **_STRICT_TOLERANCES).solve(control)
        candidates = [solution] if violation <= FEASIBILITY else []
        if repaired.x is not None and program.violation(repaired.x) <= FEASIBILITY:
            candidates.insert(0, replace(solution, x=repaired.x, objective=repaired.objective))
            if solution.status is not Status.OPTIMAL or control.closes(repaired.objective, solution.bound):
                return candidates[0]
        known = candidates[0] if candidates else None
        has_huge_coefficient = np.bincount(program.rows.indices, np.abs(program.rows.data) > _HUGE, program.width) > 0
        columns = np.flatnonzero(has_huge_coefficient & program.integer & (program.lower < program.upper))
        if not len(columns):
            return self._solve_with_exact_integers(control, start, watch, known)
        # No tolerance is small enough for such a coefficient, and HiGHS may not terminate with the smallest.
        if len(columns) > _MAX_BRANCHED_COLUMNS or (program.upper - program.lower)[columns].max() > 1:
            return known or solution
        return self._branch_on_binary(control, int(columns[0]), solution.bound)

    def _branch_on_binary(self, control: Control, column: int, parent_bound: float) -> Solution:
        """Solve with ``column`` fixed at each of its two values, which leaves it no integrality tolerance."""
        program = self.program
        is_branched = np.arange(program.width) == column
        children = []
        for value in (np.ceil(program.lower[column]), np.floor(program.upper[column])):
            lower = np.where(is_branched, value, program.lower)
            upper = np.where(is_branched, value, program.upper)
            children.append(HighsModel(replace(program, lower=lower, upper=upper)).solve(control.inner()))
        children = [child for child in children if child.status is not Status.INFEASIBLE]
        if not children:
            return Solution(Status.INFEASIBLE)
        best = min(children, key=lambda child: child.objective)
        status = next((child.status for child in children if child.status is not Status.OPTIMAL), Status.OPTIMAL)
        return replace(best, status=status, bound=max(parent_bound, min(child.bound for child in children)))

    def _solve_with_exact_integers(
        self, control: Control, start: Floats | None, watch: Watch | None, known: Solution | None
    ) -> Solution:
        """So small a tolerance can give a false bound, in which case the ``known`` solution and its bound stand."""
        tolerance = self._highs.getOptionValue("mip_feasibility_tolerance")[1]
        self.configure(mip_feasibility_tolerance=1e-10)
        solution = self._run(control, start, watch)
        self.configure(mip_feasibility_tolerance=tolerance)
        if known is None:
            return solution
        is_refuted = solution.bound > known.objective + FEASIBILITY * max(1.0, abs(known.objective))
        return known if solution.x is None or is_refuted else solution

    def infeasible_rows(self) -> Mask:
        """After an infeasible linear solve: the rows in its proof, or all rows if HiGHS has none."""
        _, exists, ray = self._highs.getDualRay()
        return np.asarray(ray) != 0 if exists else np.ones(len(self.program.equality), dtype=bool)

    def _run(self, control: Control, start: Floats | None, watch: Watch | None) -> Solution:
        if control.expired:
            return Solution(Status.TIME_LIMIT)
        highs, began = self._highs, time.monotonic()
        # The clock of a linear program runs on from solve to solve; that of a MIP starts afresh.
        self.configure(time_limit=control.remaining + (0.0 if self._is_mip else highs.getRunTime()))
        if self._is_mip:
            self.configure(mip_rel_gap=control.gap, mip_abs_gap=NEGLIGIBLE / 10)
            whole = np.flatnonzero(self.program.integer)
            # HiGHS would complete a partial start by a search of its own, and report that search's bounds as ours.
            if (
                start is not None
                and whole[-1] < len(start)
                and np.abs(start[whole] - start[whole].round()).max() < 1e-9
            ):
                highs.setSolution(len(whole), self._columns[whole - 1], start[whole])
        with self._listening(control, watch) if self._is_mip or self._is_large else nullcontext():
            highs.run()
        if highs.getModelStatus() in _UNDECIDED and not control.hurried:
            with self._listening(control, watch):
                self._start_afresh()

        reported = highs.getModelStatus()
        if self._has_relaxed_limit and self._needs_large_limit(reported):
            self._limit = np.inf
            self._has_relaxed_limit = False
            self._load_program(self.program)
            return self._run(control, start, watch)
        if refuted := self._refutation(reported, control.at_most(1 + 10 * (time.monotonic() - began))):
            return refuted
        if reported in _ENDLESS:
            return self._settle_unbounded(control)
        if reported not in _STATUS:
            raise SolverError(
                f"HiGHS stopped with the status '{highs.modelStatusToString(reported)}'. "
                "Rescale the model so that its coefficients span fewer orders of magnitude."
            )
        return self._read(_STATUS[reported])

    def _needs_large_limit(self, reported: Any) -> bool:
        if reported not in _STATUS:
            return True
        x = self._read(_STATUS[reported]).x
        return x is not None and self.program.violates_large_limit(x)

    def _refutation(self, reported: Any, control: Control) -> Solution | None:
        """Among uneven coefficients, presolve can wrongly find no optimum. One found without it settles the matter."""
        rows = self.program.rows
        is_doubtful = reported in _ENDLESS
        if reported == _Model.kInfeasible and not self._is_large:
            is_doubtful = np.abs(rows.data[rows.indices > 0]).max(initial=0.0) >= _STEEP
        if not is_doubtful or self._highs.getOptionValue("presolve")[1] == "off":
            return None
        try:
            found = HighsModel(self.program, presolve="off").solve(replace(control, hurried=True))
        except SolverError:
            return None
        is_sound = found.status is Status.OPTIMAL and found.x is not None
        return found if is_sound and self.program.violation(np.asarray(found.x)) <= FEASIBILITY / 1000 else None

    def _start_afresh(self) -> None:
        """After a stale basis, a slip in presolve or in scaling, a cold start settles most programs."""
        for changes in _FRESH_STARTS:
            before = {name: self._highs.getOptionValue(name)[1] for name in changes}
            self._highs.clearSolver()
            self.configure(**changes)
            self._highs.run()
            self.configure(**before)
            if self._highs.getModelStatus() not in _UNDECIDED or self._highs.getOptionValue("solver")[1] == "ipx":
                return

    @contextmanager
    def _listening(self, control: Control, watch: Watch | None) -> Iterator[None]:
        best = Solution(Status.TIME_LIMIT)

        def remember(event: Any) -> None:
            nonlocal best
            x = self._point(event.data_out.mip_solution)
            best = Solution(Status.TIME_LIMIT, x, self.program.objective(x))

        def look(event: Any) -> bool:
            bound = event.data_out.mip_dual_bound / self._cost_scale
            control.report("branch and bound", best.objective, bound)
            return control.expired or (watch is not None and watch(replace(best, bound=bound)))

        highs = self._highs
        with deferring_errors() as call:
            if self._is_mip:
                highs.cbMipImprovingSolution.subscribe(lambda event: call(remember, event))
                highs.cbMipInterrupt.subscribe(lambda event: event.interrupt(call(look, event)))
            else:
                for callback in (highs.cbSimplexInterrupt, highs.cbIpmInterrupt):
                    callback.subscribe(lambda event: event.interrupt(call(control.interrupt.is_set)))
            yield
            highs.clearCallbacks()

    def _read(self, status: Status) -> Solution:
        if status is Status.INFEASIBLE or (status is Status.TIME_LIMIT and not self._is_mip):
            return Solution(status)
        found = self._highs.getSolution()
        if self._is_mip:
            info = self._highs.getInfo()
            bound = info.mip_dual_bound / self._cost_scale
            if not math.isfinite(info.objective_function_value):
                return Solution(status, bound=bound)
            x = self._point(found.col_value)
            return Solution(status, x, self.program.objective(x), bound)
        x = self._point(found.col_value)
        objective = self.program.objective(x)
        # HiGHS reports |primal − dual| / (1 + |primal| + |dual|).
        error = self._highs.getInfo().primal_dual_objective_error
        bound = objective - error * (1 / self._cost_scale + 2 * abs(objective))
        duals = -np.asarray(found.row_dual) / self._cost_scale
        return Solution(status, x, objective, bound, duals)

    def _point(self, values: Any) -> Floats:
        x = np.concatenate([[1.0], values])
        return np.where(self.program.integer, np.round(x), x)

    def _settle_unbounded(self, control: Control) -> Solution:
        feasible = HighsModel(self.program.without_objective()).solve(control.inner())
        return Solution(Status.UNBOUNDED if feasible.x is not None else feasible.status)

    @staticmethod
    def _check(status: Any) -> None:
        if status == highspy.HighsStatus.kError:
            raise SolverError("HiGHS refused the program: a coefficient is 1e15 or more. Rescale the model.")
