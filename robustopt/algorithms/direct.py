"""Solve a program in one piece: substitute the rules, then dualise or cut."""

import math
from dataclasses import replace

import numpy as np

from robustopt.algorithms.cutting_planes import CutMaster, solve_by_cuts
from robustopt.algorithms.outcome import Outcome, certify
from robustopt.conic.sparse import Floats, Mask
from robustopt.counterparts.dual import dualize
from robustopt.counterparts.support import SupportTerms
from robustopt.evaluation.response import Response
from robustopt.policies.rule import AffineRule
from robustopt.problem.presolve import presolve
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.solvers.control import Control, Solution, Status
from robustopt.solvers.dispatch import solve

_CUTS_FROM_DUAL_SIZE = 10_000
_ROUNDS_WHEN_CHOSEN = 200
_ROUNDS_WHEN_ASKED = 10_000


def solve_directly(
    program: UncertainProgram,
    control: Control,
    algorithm: str = "auto",
    start: Floats | None = None,
    known_bound: float | None = None,
) -> Outcome:
    """``algorithm`` is "dual", "cuts" or "auto". Cuts that do not settle the program hand over to the dual.

    A search over integers begins at ``start``, and ends early once it is within the gap of ``known_bound``.
    Lazy rows join as solutions break them.
    """
    if program.awake.all():
        return _solve_whole(program, control, algorithm, start, known_bound)
    if program.integer.any():  # most lazy rows that matter show on the relaxation
        solve_directly(replace(program, integer=np.zeros_like(program.integer)), control.inner(share=0.5), algorithm)
    best, bound = Outcome(Status.TIME_LIMIT, algorithm), -math.inf if known_bound is None else known_bound

    def report(stage: str, _: float, own: float) -> None:
        control.report(stage, best.objective, max(own, bound))

    while not control.closes(best.objective, bound):
        held = program.awake
        # A search over integers stops in time for its answer to be mended.
        inner = replace(control.inner(share=0.9 if program.integer.any() else 1.0), report=report)
        found = _solve_whole(program.keeping(np.flatnonzero(held)), inner, algorithm, start, bound)
        if found.status is Status.UNBOUNDED and not held.all():
            program.lazy.wake(program.origin)
            continue
        if found.status in (Status.UNBOUNDED, Status.INFEASIBLE):
            return found
        bound = max(bound, found.bound)
        whole = found.decision is None or not _wake_broken(program, found.decision, held)
        mended = found if whole else best
        if found.decision is not None and not whole and program.integer.any():
            fixed = program.with_columns_at(program.integer, found.decision.values)
            mended = solve_directly(presolve(fixed), control.inner(), algorithm)
        best = min(mended, best, key=lambda outcome: outcome.objective)
        start = start if best.decision is None else best.decision.values
        best = replace(best, algorithm=found.algorithm, bound=bound)
        if whole and found.status is Status.OPTIMAL:
            return replace(best, status=Status.OPTIMAL)
        # Newly enforced rows, or the time that ``inner`` left unused, allow another iteration.
        can_continue = not control.expired and (not whole or inner.expired)
        if not can_continue and not control.closes(best.objective, bound):
            return replace(best, status=Status.TIME_LIMIT)
    return replace(best, status=Status.OPTIMAL, bound=bound)


def _wake_broken(program: UncertainProgram, decision: Decision, held: Mask) -> bool:
    response, excess, waiting = Response(program, decision), np.zeros(len(held)), np.flatnonzero(~held)
    excess[waiting] = response.worst(waiting)[0] / response.sizes[waiting]
    return len(program.wake_broken(excess, held)) > 0


def _solve_whole(
    program: UncertainProgram, control: Control, algorithm: str, start: Floats | None, known_bound: float | None
) -> Outcome:
    rule = control.build_before_deadline(lambda: AffineRule(program))
    terms = None if rule is None else control.build_before_deadline(lambda: SupportTerms(rule.static))
    if rule is None or terms is None:
        return Outcome(Status.TIME_LIMIT, "cuts" if algorithm == "cuts" else "dual")
    algorithm = algorithm if program.uncertainty.has_dual else "cuts"
    if algorithm == "cuts" or (algorithm == "auto" and _cuts_are_faster(program, terms, control)):
        rounds = _ROUNDS_WHEN_ASKED if algorithm == "cuts" else _ROUNDS_WHEN_CHOSEN
        if (found := solve_by_cuts(CutMaster(rule.static, control), control, rounds)) is not None:
            return certify(program, rule, found, "cuts")

    def closed(state: Solution) -> bool:
        return known_bound is not None and control.closes(state.objective, known_bound)

    counterpart = control.build_before_deadline(lambda: dualize(rule.static, terms).program)
    if counterpart is None:
        return Outcome(Status.TIME_LIMIT, "dual")
    watch = None if known_bound in (None, -math.inf) else closed
    # Rules gain more from HiGHS's presolve than from any shortcut.
    found = solve(counterpart, control, start, watch, shortcuts=not len(rule.variable))
    if known_bound is not None:
        status = Status.OPTIMAL if closed(found) else found.status  # a search that ``watch`` stops reports TIME_LIMIT
        found = replace(found, status=status, bound=max(found.bound, known_bound))
    return certify(program, rule, found, "dual")


def _cuts_are_faster(program: UncertainProgram, terms: SupportTerms, control: Control) -> bool:
    """Cuts win on a warm linear master with cheap worst cases and no slopes, once the dual is large."""
    linear_master = not (program.adaptive.any() or program.integer.any() or program.squares.nnz)
    cheap = all(factor.closed_form and factor.polyhedral for factor, _ in program.uncertainty.placed)
    return control.solver is None and linear_master and cheap and terms.dual_size() >= _CUTS_FROM_DUAL_SIZE
