"""Solve a policy under a set of distributions."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from robustopt.algorithms.outcome import Outcome
from robustopt.algorithms.sample_generation import SampleGeneration
from robustopt.ambiguity.family import Bound, Sampled
from robustopt.ambiguity.refinement import Memory, minimise
from robustopt.conic.limits import SizeLimitError
from robustopt.conic.sparse import Floats
from robustopt.counterparts.distributional import FirstStage, first_stage, without_recourse
from robustopt.counterparts.epigraph import as_epigraph
from robustopt.counterparts.per_sample import MOST_NONZEROS, SampleRules
from robustopt.counterparts.pieces import Pieces
from robustopt.errors import ModelError, SolverError, VerificationError
from robustopt.evaluation.distributional import (
    EpigraphStrategy,
    ExpectedRecourseStrategy,
    SureRule,
    recourse_only,
    violation_probability,
)
from robustopt.evaluation.expected import MOST_ENUMERATED, decisive_points
from robustopt.evaluation.response import Response
from robustopt.evaluation.strategies import Strategy
from robustopt.evaluation.verification import verify_constraints
from robustopt.policies.policy import Affine, Exact, PerSample, Policy, Static
from robustopt.policies.rule import AffineRule
from robustopt.problem.outlook import ChanceReport, Outlook
from robustopt.problem.presolve import presolve
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.solvers.control import FEASIBILITY, Control, Solution, Status

_GENERATION = "scenario generation"
_FIRST_SHARE = 0.7  # of a time limit, for generation; the rest is for rules, should it prove nothing
_MOST_RULE_COEFFICIENTS = 3_000_000
_ENDLESS = (
    "The support is unbounded, and every row must hold on all of it. Give the set a bounded `support`, declare the "
    "row with `chance`, or, for a variable that stands for a maximum, make it adjustable and solve 'exact'."
)


def check_fit(policy: Policy, program: UncertainProgram, outlook: Outlook) -> None:
    if not isinstance(policy, Static | Affine | PerSample | Exact):
        raise ModelError(
            f"The policy {policy.name!r} is for uncertainty sets. Under a set of distributions, solve 'static', "
            "'affine', 'per-sample' or 'exact'."
        )
    if not program.uncertainty.has_dual:
        raise ModelError("A set of distributions cannot stand beside a set of Integers; list its points as Scenarios.")
    if isinstance(policy, PerSample | Exact):
        for row in np.flatnonzero(outlook.by_chance(program.origin) & program.has_recourse)[:1]:
            raise ModelError(
                f"The chance constraint {program.row_name(row)} holds an adjustable variable, which {policy.name!r} "
                "chooses on demand. Only 'static' and 'affine' take it, and they have no distance to exact."
            )


def solve_distributional(
    policy: Policy, program: UncertainProgram, outlook: Outlook, control: Control, memory: Memory
) -> Outcome:
    """The objective is the criterion divided by its total weight."""
    check_fit(policy, program, outlook)
    if isinstance(policy, Exact) and policy.foresight:
        program = program.with_foresight()
    solver = _Solver(program, outlook, memory)
    if isinstance(policy, Static | Affine) or not solver.reduced.adaptive.any():
        outcome = solver.by_rule(control)
    elif isinstance(policy, PerSample) and not (isinstance(outlook.ambiguity, Sampled) and outlook.ambiguity.is_finite):
        outcome = solver.by_sample_rules(control)
    else:
        outcome = solver.by_epigraph(control) or solver.by_generation(control)
    if outcome.status is Status.INFEASIBLE and program.uncertainty.endless.any():
        outcome = outcome.noting(_ENDLESS)
    return outcome


class _Solver:
    def __init__(self, program: UncertainProgram, outlook: Outlook, memory: Memory) -> None:
        self._program, self._outlook, self._memory = program, outlook, memory
        self.reduced = presolve(program)

    def by_rule(self, control: Control) -> Outcome:
        rule = control.build_before_deadline(lambda: AffineRule(self.reduced))
        if rule is None:
            return Outcome(Status.TIME_LIMIT, "dual")
        solved = self._by_pieces(rule.static, Pieces.objective(rule.static), control)
        assert solved is not None
        outcome, first, x = solved
        if first is None or x is None:
            return outcome
        decision = rule.decision(x)
        self._require_feasible(self.reduced, decision)
        return self._judged(
            replace(outcome, decision=decision), first, SureRule(self._program, decision, self._outlook)
        )

    def by_epigraph(self, control: Control) -> Outcome | None:
        if (epigraph := as_epigraph(self.reduced)) is None:
            return None
        if (solved := self._by_pieces(epigraph.static, epigraph.cost, control)) is None:
            return None
        outcome, first, x = solved
        if first is None or x is None:
            return outcome
        x = x[: self._program.width]
        self._require_feasible(epigraph.static, Decision.constant(x, self._program.rows.dimension))
        strategy = EpigraphStrategy(self._program, x, self._outlook, epigraph.static, epigraph.definitions)
        return self._judged(replace(outcome, algorithm="maximum of affine losses"), first, strategy)

    def _by_pieces(
        self, static: UncertainProgram, pieces: Pieces, control: Control
    ) -> tuple[Outcome, FirstStage | None, Floats | None] | None:
        outlook = self._outlook

        def build_counterpart() -> tuple[FirstStage, Bound | None]:
            first = first_stage(static, outlook)
            loss = pieces.loss(first.builder, static, outlook)
            return first, None if loss is None else outlook.ambiguity.bound(first.builder, loss, outlook.criterion)

        built = control.build_before_deadline(build_counterpart)
        if built is None:
            return Outcome(Status.TIME_LIMIT, "dual"), None, None
        first, bound = built
        if bound is None:
            return None
        found = minimise(first.builder, bound, first.limits, control, static.squares, self._memory)
        outcome = _outcome(found, first, "dual")
        if found.x is None:
            return outcome, first, None
        x = found.x[: static.width]
        note = bound.note
        if found.status is not Status.OPTIMAL or first.builder.integer.any() or control.gap > FEASIBILITY:
            # The search may have stopped with multipliers that are not the best for its decision.
            ceiling = pieces.worst(x, static, outlook).ceiling + float(np.sum((static.squares @ x) ** 2))
            outcome = replace(outcome, objective=min(ceiling, outcome.objective))
            note = ""
        distribution = partial(pieces.worst, x, static, outlook)
        return replace(outcome, distribution=distribution).noting(note), first, x

    def by_sample_rules(self, control: Control, size_limit: int = MOST_NONZEROS) -> Outcome:
        self._require_samples("'per-sample'")
        rules = SampleRules(recourse_only(self.reduced), self._outlook, size_limit)
        first = control.build_before_deadline(self._first_stage)
        if first is None:
            return Outcome(Status.TIME_LIMIT, "dual")
        found = minimise(first.builder, rules, first.limits, control, self.reduced.squares, self._memory)
        outcome = _outcome(found, first, "dual")
        if found.x is None:
            return outcome
        strategy = ExpectedRecourseStrategy(self._program, found.x, self._outlook, rules)
        _, share, origin, _ = strategy.rule_violation
        if share > FEASIBILITY:
            name = self._program.names.row(origin)
            raise VerificationError(f"The rule of a sample violates {name} by {share:.3g} of its magnitude.")
        note = "The objective is the worst case of a rule for each sample, which the recourse on demand never exceeds."
        return self._on_demand(replace(outcome, note=f"{note} {outcome.note}".strip()), first, strategy)

    def by_generation(self, control: Control) -> Outcome:
        self._require_samples("a recourse that is no short sum of maxima")
        program, outlook = recourse_only(self.reduced), self._outlook
        decisive, ambiguity = decisive_points(program, outlook) is not None, outlook.ambiguity
        for column in np.flatnonzero(self.reduced.blinkered)[:1]:
            raise ModelError(
                f"`depends_on` restricts {program.names.column(column)}, and 'exact' under a set of distributions is "
                "two-stage. Solve 'affine', or Exact(foresight=True) for a bound."
            )
        for column in np.flatnonzero(program.hard & (not decisive))[:1]:
            alone = " with no plain set beside it" * bool(outlook.others(program).any())
            raise ModelError(
                f"The adjustable {program.names.column(column)} is an integer or has an uncertain coefficient, so its "
                f"cost is not convex in the parameters. Use radius 0 or a divergence ball{alone}, or solve 'static'."
            )
        assert isinstance(ambiguity, Sampled)
        first = control.build_before_deadline(self._first_stage)
        if first is None:
            return Outcome(Status.TIME_LIMIT, _GENERATION)
        search = SampleGeneration(program, outlook)
        if decisive or ambiguity.is_finite:
            return self._run_generation(first, search, control)

        outcome = self._run_generation(first, search, control.sharing(_FIRST_SHARE))
        if outcome.status is Status.INFEASIBLE:
            return outcome
        fallback = self._solve_fallback_rules(outcome.bound, control) if outcome.strategy is None else None
        if fallback is not None and fallback.status is Status.UNBOUNDED:
            return fallback
        is_closed = fallback is not None and control.closes(fallback.objective, outcome.bound)
        if outcome.status is Status.TIME_LIMIT and not (is_closed or control.expired):
            resumed = self._run_generation(first, search, control)
            best = min(resumed, outcome, key=lambda candidate: candidate.objective)
            bound = max(resumed.bound, outcome.bound)
            if best.strategy is None:
                outcome = replace(resumed, bound=bound)
            elif resumed.status is Status.OPTIMAL or control.closes(best.objective, bound):
                outcome = replace(best, status=Status.OPTIMAL, bound=bound)
            else:
                outcome = replace(best, status=Status.TIME_LIMIT if control.expired else Status.FEASIBLE, bound=bound)
        if fallback is None or outcome.status is Status.OPTIMAL or outcome.objective < fallback.objective:
            return outcome
        if outcome.status is Status.INFEASIBLE and fallback.strategy is None:
            return outcome
        return self._bounded_by_rules(outcome, fallback, control)

    def _run_generation(self, first: FirstStage, search: SampleGeneration, control: Control) -> Outcome:
        """Start ``search``, or resume it with the points that it already has."""
        search.set_control(control)
        found = minimise(first.builder, search, first.limits, control, self.reduced.squares, self._memory)
        outcome = _outcome(found, first, _GENERATION)
        if found.x is not None:
            return self._on_demand(outcome, first, ExpectedRecourseStrategy(self._program, found.x, self._outlook))
        return replace(outcome, witnesses=search.points) if found.status is Status.INFEASIBLE else outcome

    def _solve_fallback_rules(self, lower_bound: float, control: Control) -> Outcome:
        """Solve for an affine rule and, unless it is within the gap of ``lower_bound``, for a rule for each sample."""
        best = self.by_rule(control)
        if control.expired or control.closes(best.objective, lower_bound) or best.status is Status.UNBOUNDED:
            return best
        with suppress(SolverError, SizeLimitError):  # the affine rule remains valid if this solve fails
            per_sample = self.by_sample_rules(control, _MOST_RULE_COEFFICIENTS)
            if per_sample.objective <= best.objective or per_sample.status is Status.UNBOUNDED:
                return per_sample
        return best

    def _bounded_by_rules(self, below: Outcome, above: Outcome, control: Control) -> Outcome:
        """Generation has proved no decision's worst case, so a rule supplies one."""
        reason = (
            f"No exact proof is known for this ball past {MOST_ENUMERATED} parameters; there is one for norm 1 or inf "
            "at order 1 or inf, on a bounded polyhedron."
        )
        status = Status.UNKNOWN if above.strategy is None else Status.FEASIBLE
        if control.closes(above.objective, below.bound):
            status = Status.OPTIMAL
        elif control.expired or below.status is Status.TIME_LIMIT:
            status = Status.TIME_LIMIT
        if below.status is Status.UNBOUNDED:
            reason = "The relaxation is unbounded; give the variables bounds."
        source = "The objective is that of an affine rule." * (above.decision is not None) or above.note
        note = (
            f"{source * (above.strategy is not None)} {reason * (status in (Status.UNKNOWN, Status.FEASIBLE))}".strip()
        )
        return replace(above, status=status, algorithm=below.algorithm, bound=below.bound, note=note)

    def _first_stage(self) -> FirstStage:
        return first_stage(without_recourse(self.reduced), self._outlook)

    def _require_samples(self, what: str) -> None:
        if not isinstance(self._outlook.ambiguity, Sampled):
            raise ModelError(f"MeanCovariance has no samples, which {what} needs. Solve 'affine', or use Wasserstein.")

    def _on_demand(self, outcome: Outcome, first: FirstStage, strategy: ExpectedRecourseStrategy) -> Outcome:
        self._require_feasible(
            without_recourse(self.reduced),
            Decision.constant(strategy.values * ~self.reduced.adaptive, self._program.rows.dimension),
        )
        return self._judged(replace(outcome, distribution=strategy.distribution), first, strategy)

    def _require_feasible(self, program: UncertainProgram, decision: Decision) -> None:
        sure = self._outlook.sure(program)
        verify_constraints(sure, Response(sure, decision))

    def _judged(self, outcome: Outcome, first: FirstStage, strategy: Strategy) -> Outcome:
        """With the strategy, once each chance constraint's worst probability is found to be within its risk."""
        reports = []
        for chance, written in zip(self._outlook.chances, first.written, strict=True):
            probability = violation_probability(self._program, strategy.response, self._outlook, chance)
            if not (written.exact or isinstance(self._outlook.ambiguity, Sampled)):
                probability = min(probability, chance.risk)  # it is only a ceiling, and the form proves another
            if probability > chance.risk * (1 + 10 * FEASIBILITY):
                raise VerificationError(
                    f"The solver's answer violates {chance.name} with probability {probability:.6g}."
                )
            reports.append(ChanceReport(chance.name, chance.risk, probability, written.form, written.exact))
        return replace(outcome, strategy=strategy, chances=tuple(reports))


def _outcome(found: Solution, first: FirstStage, algorithm: str) -> Outcome:
    forms = sorted({written.form for written in first.written if not written.exact})
    note = (
        f"Chance constraints in the {' and '.join(forms)} form are conservative, so "
        f"{'infeasibility is' if found.status is Status.INFEASIBLE else 'the bound is'} proved for that form only."
        if forms
        else "Every chance constraint is in an exact form." * bool(first.written)
    )
    objective = math.inf if found.x is None else found.objective
    return Outcome(found.status, algorithm, objective=objective, bound=found.bound, note=note)
