"""The steps of every solve: scale, tighten big-M coefficients, run an algorithm, unscale, verify, and retry."""

import logging
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from robustopt.algorithms.distributional import solve_distributional
from robustopt.algorithms.driver import Task, run_algorithm
from robustopt.algorithms.exact import two_stage_bound
from robustopt.algorithms.outcome import Outcome
from robustopt.ambiguity.family import Sampled
from robustopt.ambiguity.refinement import Memory
from robustopt.errors import ModelError, RobustOptWarning, SolverError, VerificationError
from robustopt.evaluation.distributional import ExpectedRecourseStrategy
from robustopt.evaluation.strategies import Strategy
from robustopt.evaluation.unscaled import unscale_distribution
from robustopt.evaluation.verification import OBJECTIVE_TOLERANCE, verify_solution
from robustopt.policies.policy import DominatingSimplex, Exact, FastAffine, KAdaptable, Partitioned
from robustopt.problem.big_m import BigMCoefficients, bound_by_objective
from robustopt.problem.faint import Faint, find_faint
from robustopt.problem.magnitudes import TYPICAL_MAGNITUDE, estimate_scaling, perturb_scaling, refine_scaling
from robustopt.problem.outlook import Outlook
from robustopt.problem.penalties import find_penalized_columns, forbid_penalties, reduce_penalties
from robustopt.problem.program import UncertainProgram
from robustopt.problem.scaling import Scaling
from robustopt.solvers.control import FEASIBILITY, NEGLIGIBLE, Control, Status, relative_gap
from robustopt.solvers.dispatch import is_built_in

_LOGGER = logging.getLogger(__name__)
_MAX_FAILURES = 3
_MAX_REFINEMENTS = 3
_RESTRICTED_TIME_FRACTION = 0.8
_PENALTY_TIME_FRACTION = 0.5
_CROSS_CHECK_COEFFICIENT = 1e5
_MIN_RAY_IMPROVEMENT = 1e-7
_STEEP_COST_NOTE = (
    "A cost coefficient is over a million times the objective, so a violation within the solver's tolerance could "
    "change the objective; lower that cost, or replace the penalty by a constraint."
)
_UNSUITABLE_UNITS_NOTE = "The magnitude of the solution is far from that of the data, so no bound is proved."

Reporter = Callable[[str, float, float, float], None]
"""Receives the stage, then the objective, the bound and the objective's unit, in the model's units."""


def solve_task(task: Task, control: Control, report: Reporter) -> Outcome:
    """Return a verified outcome in the model's units.

    A failure is retried with stricter tolerances, and then in other units. If each retry fails too, the outcome claims
    only what was verified.
    """
    scaling = estimate_scaling(task.program, task.outlook)
    fallback = Outcome(Status.UNKNOWN, task.algorithm, scaling=scaling)
    failure_count = 0
    refinement_count = 0
    while True:
        attempt = _Attempt(task, scaling, replace(control, is_strict=failure_count > 0), report)
        try:
            outcome = attempt.solve()
        except SolverError as error:
            _LOGGER.info("The solve failed: %s", error)
            fallback = attempt.incumbent or fallback
            failure_count += 1
            if failure_count == _MAX_FAILURES or control.expired:
                if fallback.strategy is None and not isinstance(error, VerificationError):
                    raise
                return _finalize_status(fallback.noting(f"{error} Stricter solves did not resolve this."), control)
            if failure_count > 1:
                scaling = perturb_scaling(scaling, task.program)
            continue
        if outcome.status is Status.TIME_LIMIT and outcome.strategy is None and fallback.strategy is not None:
            outcome = replace(fallback, bound=min(outcome.bound, fallback.objective))
        refined = attempt.find_better_scaling(outcome)
        if refined is None:
            return _finalize_status(attempt.check_small_coefficients(outcome), control)
        fallback = attempt.incumbent or fallback
        if refinement_count == _MAX_REFINEMENTS or control.expired:
            return _finalize_status(fallback.noting(_UNSUITABLE_UNITS_NOTE), control)
        _LOGGER.info("Solving again in units that suit the solution.")
        scaling = refined
        refinement_count += 1


def bound_every_policy(task: Task, scaling: Scaling, objective: float, control: Control) -> float:
    """Return a bound on all policies, given one whose worst case is ``objective``, in the model's units."""
    program = scaling.scale_program(Exact().restrict(task.program))
    outlook = scaling.scale_outlook(task.outlook)
    cutoff = objective / scaling.objective_unit
    small = _find_small_coefficient(program, outlook, scaling, cutoff, control)
    if small is not None and not small.is_dust:
        return _invalidate_bound(Outcome(Status.UNKNOWN, ""), small, stacklevel=4).bound
    big_m = BigMCoefficients(program, outlook, has_free_recourse=True)
    program = big_m.build_program(big_m.compute_valid_sizes(cutoff))
    if outlook is None:
        bound = two_stage_bound(program, cutoff, control)
    else:
        bound = solve_distributional(Exact(foresight=True), program, outlook, control, Memory()).bound
    return -math.inf if _exceeds_objective(bound, cutoff) else min(bound, cutoff) * scaling.objective_unit


class _Attempt:
    """One solve in fixed units. It raises ``SolverError`` if a claim cannot be verified.

    Attributes
    ----------
    incumbent : Outcome or None
        The best verified solution so far, without a bound.
    """

    def __init__(self, task: Task, scaling: Scaling, control: Control, report: Reporter) -> None:
        self._task = task
        self._scaling = scaling
        self._unit = scaling.objective_unit
        self._program = scaling.scale_program(task.program)
        self._outlook = scaling.scale_outlook(task.outlook)
        self._control = control
        self._report = report
        self.incumbent: Outcome | None = None

    def solve(self) -> Outcome:
        small = find_faint(self._program, self._scaling, is_built_in(self._control))
        if small is not None and small.matters:
            raise ModelError(f"{small.sentence} Make it 0, or remove the spread among the coefficients around it.")
        outcome = self._solve_with_penalties()
        if outcome.status is Status.INFEASIBLE and self.incumbent is not None:
            raise VerificationError("The solver finds the problem infeasible, although it has a verified solution.")
        if outcome.status in (Status.INFEASIBLE, Status.UNBOUNDED):
            return self._confirm_status(outcome)
        if self.incumbent is None:
            return outcome
        outcome = replace(self.incumbent, status=outcome.status, bound=outcome.bound)
        objective = outcome.objective / self._unit
        bound = outcome.bound / self._unit
        if _exceeds_objective(bound, objective):
            raise VerificationError("The solver's bound is refuted by a verified solution, so no bound is proved.")
        outcome = replace(outcome, bound=min(outcome.bound, outcome.objective))
        costs = np.abs(self._program.rows.base[:1].toarray()[0])
        if costs[1:].max(initial=0.0) * FEASIBILITY > max(1.0, abs(objective)):
            outcome = outcome.noting(_STEEP_COST_NOTE)
        is_zero = max(abs(objective), abs(bound)) <= FEASIBILITY
        is_closed = is_zero or relative_gap(objective, bound) <= self._control.gap + OBJECTIVE_TOLERANCE
        if outcome.status is Status.OPTIMAL and not is_closed and not self.find_better_scaling(outcome):
            # A large constant that the other cost terms cancel leaves its rounding error in the bound.
            self.incumbent = replace(outcome, status=Status.FEASIBLE, bound=(bound - 1e-9 * costs[0]) * self._unit)
            raise VerificationError("The solver could not prove a smaller gap in floating point.")
        return outcome

    def find_better_scaling(self, outcome: Outcome) -> Scaling | None:
        if outcome.strategy is None:
            return None
        strategy = outcome.strategy.proof
        deviation = strategy.worst_deviation if self._outlook is None else self._outlook.shift(self._program)
        x = np.nan_to_num(strategy.at(deviation[None, :])[0])
        return refine_scaling(self._scaling, self._program, x, outcome.objective / self._unit)

    def check_small_coefficients(self, outcome: Outcome) -> Outcome:
        """Withdraw the claims that rest on the solver, if it may have dropped a coefficient that matters."""
        cutoff = outcome.objective / self._unit
        small = _find_small_coefficient(self._program, self._outlook, self._scaling, cutoff, self._control)
        return outcome if small is None else _invalidate_bound(outcome, small, stacklevel=6)

    def _find_big_m(self, program: UncertainProgram) -> BigMCoefficients:
        has_free_recourse = isinstance(self._task.policy, Exact | KAdaptable)
        return BigMCoefficients(program, self._outlook, has_free_recourse=has_free_recourse)

    def _solve_with_penalties(self) -> Outcome:
        """A huge penalty is not needed if forbidding its variable gives the same optimum as a moderate penalty."""
        is_penalized = find_penalized_columns(self._program)
        policy = self._task.policy
        # These policies derive their class of decisions from the costs, so another cost gives no bound on it.
        is_applicable = not isinstance(policy, Partitioned | DominatingSimplex | FastAffine)
        if isinstance(policy, Exact) and self._outlook is not None:  # a recourse on demand needs samples
            is_applicable = isinstance(self._outlook.ambiguity, Sampled)
        if is_applicable and is_penalized.any():
            restricted = forbid_penalties(self._program, is_penalized)
            control = self._control.sharing(_PENALTY_TIME_FRACTION)
            if self._solve_with_big_m(restricted, control, is_restriction=True).strategy is not None:
                assert self.incumbent is not None
                relaxation = reduce_penalties(self._program, is_penalized)
                outcome = self._solve_relaxation(relaxation)
                objective = self.incumbent.objective / self._unit
                is_closed = relative_gap(objective, outcome.bound / self._unit) <= self._control.gap + FEASIBILITY
                if outcome.status is not Status.INFEASIBLE and (is_closed or self._control.expired):
                    return replace(outcome, status=Status.OPTIMAL if is_closed else Status.TIME_LIMIT)
        return self._solve_with_big_m(self._program, self._control)

    def _solve_with_big_m(
        self, program: UncertainProgram, control: Control, *, is_restriction: bool = False
    ) -> Outcome:
        """Where implied bounds leave an M loose, a restricted solve supplies an objective cutoff that tightens it."""
        big_m = self._find_big_m(program)
        sizes = big_m.compute_valid_sizes()
        restricted_sizes = np.minimum(sizes, big_m.compute_restricted_sizes())
        bound = -math.inf
        if (sizes > restricted_sizes).any():
            restricted = big_m.build_program(restricted_sizes)
            outcome = self._solve_tightened(restricted, control.sharing(_RESTRICTED_TIME_FRACTION), is_restriction=True)
            if outcome.status is Status.UNBOUNDED:
                return outcome
            sizes = np.clip(big_m.compute_valid_sizes(outcome.objective / self._unit), restricted_sizes, sizes)
            if (sizes <= restricted_sizes).all():
                if outcome.status is not Status.TIME_LIMIT:
                    return outcome
                bound = outcome.bound
        outcome = self._solve_cross_checked(big_m.build_program(sizes), control, is_restriction)
        return replace(outcome, bound=max(outcome.bound, bound))

    def _solve_cross_checked(self, program: UncertainProgram, control: Control, is_restriction: bool) -> Outcome:
        """With huge coefficients, branch and bound runs under two settings, and the weaker unrefuted claim stands."""
        rows = program.rows
        largest = max(abs(rows.base[:, 1:]).data.max(initial=0.0), abs(rows.slopes[:, 1:]).data.max(initial=0.0))
        if is_restriction or largest < _CROSS_CHECK_COEFFICIENT or not program.integer.any():
            return self._solve_tightened(program, control, is_restriction=is_restriction)
        first = self._solve_tightened(program, control, is_restriction=True)
        if control.expired or first.status is Status.UNBOUNDED:
            return first
        second = self._solve_tightened(program, replace(control, is_strict=not control.is_strict), is_restriction=True)
        return min(
            first, second, key=lambda outcome: math.inf if outcome.status is Status.INFEASIBLE else outcome.bound
        )

    def _solve_tightened(self, program: UncertainProgram, control: Control, *, is_restriction: bool = False) -> Outcome:
        """Solve ``program``, a tightening of the scaled program, and verify its solution on the original."""
        known = math.inf if self.incumbent is None else self.incumbent.objective

        def report(stage: str, objective: float, bound: float) -> None:
            objective = min(known, self._unit * objective)
            self._report(stage, objective, -math.inf if is_restriction else self._unit * bound, self._unit)

        task = replace(self._task, program=program, outlook=self._outlook)
        outcome = run_algorithm(task, self._scaling, replace(control, report=report))
        if outcome.strategy is not None and program is not self._program:
            outcome = replace(outcome, strategy=self._restore_strategy(outcome.strategy))
        outcome = _unscale_outcome(outcome, self._scaling)
        if outcome.strategy is not None:
            verify_solution(self._task.program, self._task.outlook, outcome.strategy, self._scaling, outcome.objective)
            if outcome.objective <= known + NEGLIGIBLE * abs(known):
                self.incumbent = replace(outcome, status=Status.FEASIBLE, bound=-math.inf)
        return outcome

    def _restore_strategy(self, strategy: Strategy) -> Strategy:
        """Return the solution of a restriction as one of the scaled program."""
        has_fixed_recourse = (self._program.adaptive > strategy.program.adaptive).any()
        if has_fixed_recourse and isinstance(self._task.policy, Exact) and self._outlook is not None:
            return ExpectedRecourseStrategy(self._program, strategy.values, self._outlook)
        return strategy.replace_program(self._program)

    def _solve_relaxation(self, program: UncertainProgram) -> Outcome:
        """Return the status and bound of ``program``, which is the scaled program with lower costs."""
        task = replace(self._task, program=self._scaling.invert().scale_program(program), breaks_ties=False)
        attempt = _Attempt(task, self._scaling, self._control, lambda *_: None)
        outcome = attempt._solve_with_big_m(program, self._control)
        return Outcome(outcome.status, outcome.algorithm, bound=outcome.bound)

    def _confirm_status(self, claim: Outcome) -> Outcome:
        """Confirm infeasibility by the feasibility problem, and unboundedness by a verified point and ray too."""
        feasibility = self._solve_auxiliary(self._program.without_objective())
        if feasibility.status is Status.INFEASIBLE:
            return claim if claim.status is Status.INFEASIBLE else replace(claim, status=Status.INFEASIBLE)
        if claim.status is Status.UNBOUNDED and feasibility.strategy is not None and self._has_improving_ray():
            return claim
        if self._control.expired:
            return Outcome(Status.TIME_LIMIT, claim.algorithm, scaling=self._scaling)
        raise VerificationError(f"The solver finds the problem {claim.status}, which a second solve did not confirm.")

    def _has_improving_ray(self) -> bool:
        recession = self._program.build_recession_program()
        # A box normalizes the ray. It spares the recourse if it can, which may have to follow an unbounded parameter.
        for is_boxed in (~recession.adaptive, np.ones(recession.width, dtype=bool)):
            limits = np.where(is_boxed, TYPICAL_MAGNITUDE, np.inf)
            lower = np.maximum(recession.lower, -limits)
            upper = np.minimum(recession.upper, limits)
            ray = self._solve_auxiliary(replace(recession, lower=lower, upper=upper))
            if ray.status is not Status.UNBOUNDED:
                return ray.objective < -_MIN_RAY_IMPROVEMENT
        return False

    def _solve_auxiliary(self, program: UncertainProgram) -> Outcome:
        """Solve a variant of the scaled program under the same policy, with strict tolerances and a cold start."""
        big_m = self._find_big_m(program)
        program = big_m.build_program(big_m.compute_valid_sizes())
        task = replace(self._task, program=program, outlook=self._outlook, breaks_ties=False, memory=Memory())
        outcome = run_algorithm(task, self._scaling, replace(self._control.inner(), is_strict=True))
        if outcome.strategy is not None:
            identity = Scaling.create_identity(program)
            verify_solution(program, self._outlook, outcome.strategy, identity, outcome.objective)
        return outcome


def _unscale_outcome(outcome: Outcome, scaling: Scaling) -> Outcome:
    distribution = outcome.distribution
    return replace(
        outcome,
        objective=outcome.objective * scaling.objective_unit,
        bound=outcome.bound * scaling.objective_unit,
        distribution=None if distribution is None else partial(unscale_distribution, distribution, scaling),
        scaling=scaling,
    )


def _exceeds_objective(bound: float, objective: float) -> bool:
    return bound > objective + OBJECTIVE_TOLERANCE * max(1.0, abs(objective))


def _finalize_status(outcome: Outcome, control: Control) -> Outcome:
    """Report "time_limit" if and only if the deadline cut the solve short."""
    if outcome.status not in (Status.TIME_LIMIT, Status.FEASIBLE, Status.UNKNOWN):
        return outcome
    if control.expired:
        return replace(outcome, status=Status.TIME_LIMIT)
    return replace(outcome, status=Status.UNKNOWN if outcome.strategy is None else Status.FEASIBLE)


def _find_small_coefficient(
    program: UncertainProgram, outlook: Outlook | None, scaling: Scaling, cutoff: float, control: Control
) -> Faint | None:
    """Return one that a solver may drop, and that could matter to a solution with an objective below ``cutoff``."""
    small = find_faint(program, scaling, is_built_in(control))
    if small is None or math.isinf(cutoff) or (outlook is not None and outlook.chances):
        return small
    return find_faint(bound_by_objective(program, outlook, cutoff), scaling, is_built_in(control))


def _invalidate_bound(outcome: Outcome, small: Faint, stacklevel: int) -> Outcome:
    """A solution stands, because it is verified on the model. A claim that rests on the solver alone does not."""
    remedy = "bound its variable, or make the coefficient 0"
    if small.is_dust:
        return outcome.noting(f"{small.sentence} If it is no rounding error, {remedy}.")
    note = f"{small.sentence} So no bound is proved; {remedy}."
    warnings.warn(note, RobustOptWarning, stacklevel=stacklevel)
    return replace(outcome, status=Status.UNKNOWN, bound=-math.inf).noting(note)
