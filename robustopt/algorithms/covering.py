"""Two rules for covering problems, whose parameters are right-hand sides that only tighten inequalities."""

from dataclasses import replace

import numpy as np

from robustopt.algorithms.affine import solve_program
from robustopt.algorithms.lifted import with_true_worst_case
from robustopt.algorithms.outcome import Outcome, certified
from robustopt.conic.builder import Builder
from robustopt.conic.limits import check_size
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Matrix, add, at, entry_rows, from_entries, picker, scale_rows, stack, widen
from robustopt.counterparts.two_stage import TwoStageMaster
from robustopt.evaluation.response import Response
from robustopt.evaluation.strategies import SEARCH_SECONDS, LiftedStrategy, RuleStrategy
from robustopt.problem.presolve import presolve
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.problem.rows import UncertainRows
from robustopt.sets.budget import BudgetFactor
from robustopt.sets.lifting import Lifting
from robustopt.sets.product import ProductSet
from robustopt.solvers.control import Control, Status
from robustopt.solvers.dispatch import is_built_in, solve_with_highs
from robustopt.solvers.highs import HighsModel
from robustopt.solvers.worker import run_with_timeout


def solve_fast_affine(program: UncertainProgram, control: Control, algorithm: str = "auto") -> Outcome:
    """x(δ) = x + Σ α_i δ_i covers[i], which is a static program in x and α ≥ 0."""
    covers = control.build_before_deadline(lambda: _cheapest_covers(program))
    if covers is None:
        return Outcome(Status.TIME_LIMIT, "dual")
    size = program.uncertainty.dimension
    free = program.with_bounds_as_rows(np.bincount(covers.indices, minlength=program.width) > 0)
    rows, width = free.rows, program.width + size
    reach = rows.base @ covers.T
    static = replace(
        free,
        rows=UncertainRows.collect(
            rows.base,
            stack([rows.slopes, picker(program.width + reach.indices, width, reach.data)]),
            np.concatenate([rows.row, entry_rows(reach)]),
            np.concatenate([rows.parameter, reach.indices]),
            size,
        ),
        squares=widen(program.squares, width),
        lower=np.pad(free.lower, (0, size)),
        upper=np.pad(free.upper, (0, size), constant_values=np.inf),
        integer=np.pad(free.integer, (0, size)),
        group=np.zeros(width, dtype=np.intp),
    )
    # Every row needs a cut for each of many realisations, so the dual is the quicker at any size.
    outcome = solve_program(static, control, "dual" if algorithm == "auto" else algorithm)
    if outcome.decision is None:
        return outcome
    values, scales = np.split(outcome.decision.values, [program.width])
    decision = Decision(values, scale_rows(covers, scales).T.tocsr())
    return replace(outcome, decision=decision, strategy=RuleStrategy(program, decision))


def _cheapest_covers(program: UncertainProgram) -> Matrix:
    """Parameters × columns: the cheapest step of the recourse, away from its bounds, that offsets one more unit
    of each parameter in every row that has any. It is zero where no step does."""
    rows, size = program.rows, program.uncertainty.dimension
    adaptive, hardness = np.flatnonzero(program.adaptive), program.hardness
    builder, floored = Builder(), np.isfinite(program.lower[adaptive])
    capped = np.isfinite(program.upper[adaptive]) & ~floored
    steps = builder.columns(len(adaptive), np.where(floored, 0.0, -np.inf), np.where(capped, 0.0, np.inf))
    moves = builder.columns(size, 0.0, 0.0)
    body = rows.base[:, adaptive]
    # A capacity that the first stage sets gives way in the rule's intercept, not in its slopes.
    kept = np.union1d(rows.row, np.flatnonzero(program.equality))
    builder.rows(add(body @ steps, rows.gradient(np.eye(1, program.width)[0]) @ moves)[kept], program.equality[kept])
    model, covers = HighsModel(builder.build(body[:1] @ steps)), []
    for direction in np.diag(hardness):
        model.set_bounds(moves.indices, direction, direction)
        x = model.solve(Control()).x
        step = np.zeros(len(adaptive)) if x is None else x[1 : 1 + len(adaptive)] * direction.sum()
        covers.append(from_entries(0, adaptive, step * (np.abs(step) > 1e-12), (1, program.width)))
    return stack(covers, program.width)


class _Demands:
    """The parameters as demands h in [0, 1], from their easiest end to their hardest."""

    def __init__(self, program: UncertainProgram, control: Control) -> None:
        self._uncertainty, self._control = program.uncertainty, control
        down, up = program.uncertainty.reach
        felt = np.bincount(program.rows.parameter, minlength=len(up)) > 0
        self.easiest = np.where(program.hardness > 0, -down, up) * felt
        self.stretch = program.hardness * (down + up) * felt
        self._rate = 1 / np.where(self.stretch != 0, self.stretch, np.inf)
        (factor, _), *others = program.uncertainty.placed
        self._alike = not others and factor.exchangeable and not np.ptp(np.sign(self.stretch))

    def at(self, deviations: Floats, parameters: np.ndarray | slice = slice(None)) -> Floats:
        return (deviations - self.easiest[parameters]) * self._rate[parameters]

    def lifting(self, base: Floats) -> tuple[Lifting, Floats, Matrix]:
        """Hats that break at ``base``, and (h − base)⁺ as a constant plus a matrix times them."""
        lifting = Lifting(self._uncertainty, (self.easiest + self.stretch * base)[:, None])
        level, owner = np.maximum(0, self.at(0 * base) - base), lifting.owner
        rise = np.maximum(0, self.at(lifting.peak, owner) - base[owner]) - level[owner]
        return lifting, level, picker(owner, len(base), rise).T.tocsr()

    def overshoot(self, base: Floats, weights: Floats) -> tuple[float, Floats]:
        """A proved ceiling on Σ weights·(h − base)⁺ over the set, and the best deviation found."""
        if self._alike:  # the demands that overshoot are then those with the largest weights
            rank = np.argsort(np.argsort(-weights, kind="stable"))
            leaders = (rank < np.arange(1, len(rank) + 1)[:, None]) * np.maximum(weights, 0)
            deviations = self._uncertainty.maximize(Matrix(leaders * self._rate)).toarray()
            ceiling = max(0.0, np.sum(leaders * (self.at(deviations) - base), axis=1).max())
            values = np.maximum(0, self.at(deviations) - base) @ weights
            if ceiling - values.max() <= 1e-7 * np.abs(weights).sum():
                return ceiling, deviations[np.argmax(values)]
        lifting, level, rises = self.lifting(base)
        ceiling, deviation = lifting.maximize(weights @ rises, self._control.at_most(SEARCH_SECONDS))
        return float(weights @ level) + ceiling, deviation

    def simplex(self) -> tuple[Floats, float]:
        """A point u = β·v with v in the set and Σ (h − u)⁺ ≤ β, as in the paper; and the least such limit."""
        ones = np.ones(len(self.stretch))
        if self._alike:
            first = np.tri(len(ones))
            totals = np.sum(first * self.at(self._uncertainty.maximize(Matrix(first * self._rate)).toarray()), 1)
            mean = totals[-1] / len(ones)
            base = ones * min(1.0, mean * (totals / (1 + mean * first.sum(axis=1))).max())
            return base, self.overshoot(base, ones)[0]
        base, rounds = 0 * ones, 0
        while (found := self.overshoot(base, ones))[0] > rounds + 1e-9:
            base, rounds = np.minimum(1.0, base + np.maximum(0.0, self.at(found[1]))), rounds + 1
        return base, found[0]


def solve_on_simplex(program: UncertainProgram, control: Control, algorithm: str = "auto") -> Outcome:
    """Affine rules are optimal on a simplex, and each realisation is no harder than its image there."""
    demands, zeros = _Demands(program, control), np.zeros(program.uncertainty.dimension)
    simplices = [demands.simplex(), (zeros, demands.overshoot(zeros, zeros + 1)[0])]
    outcomes = [_solve_on(program, demands, *simplex, control, algorithm) for simplex in simplices]
    best = min(outcomes, key=lambda outcome: -np.inf if outcome.status is Status.UNBOUNDED else outcome.objective)
    if best.status is not Status.UNBOUNDED and any(outcome.status is Status.TIME_LIMIT for outcome in outcomes):
        bound = min(outcome.bound for outcome in outcomes if outcome.status is not Status.INFEASIBLE)
        return replace(best, status=Status.TIME_LIMIT, bound=bound)
    return best


def _solve_on(
    program: UncertainProgram, demands: _Demands, base: Floats, radius: float, control: Control, algorithm: str
) -> Outcome:
    size, radius = len(base), max(radius, 1e-9)
    zeros = np.zeros(size)
    corners = BudgetFactor(zeros, zeros, 1.0 * (demands.stretch != 0), Matrix(np.ones((1, size))), np.ones(1))
    dominating = program.through(
        ProductSet([(corners, np.arange(size))]),
        demands.easiest + demands.stretch * base,
        picker(np.arange(size), size, demands.stretch * radius),
    )
    is_direct = algorithm == "auto" and is_built_in(control) and not (program.integer.any() or program.squares.nnz)
    outcome = _solve_at_vertices(dominating, control) if is_direct else solve_program(dominating, control, algorithm)
    if outcome.decision is None:
        return outcome
    certificate, slopes = Response(dominating, outcome.decision), outcome.decision.slopes / radius
    ceiling, worst = demands.overshoot(base, certificate.gradient[:1].toarray()[0] / radius)
    lifting, level, rises = demands.lifting(base)
    decision = Decision(outcome.decision.values + slopes @ level, slopes @ rises)
    strategy = LiftedStrategy(program, lifting, decision, certificate, worst)
    return with_true_worst_case(outcome, strategy, certificate.values[0] + ceiling)


def _solve_at_vertices(program: UncertainProgram, control: Control) -> Outcome:
    """On the unit simplex a recourse for each vertex is an affine rule, and needs half the rows that its dual does."""
    moving = np.flatnonzero(program.uncertainty.widths)
    master, copies = TwoStageMaster(presolve(program)), []
    axes = picker(moving, program.uncertainty.dimension)
    subject = f"A copy of the recourse for each of {len(moving) + 1:,} vertices"
    check_size((len(moving) + 1) * master.sampled.rows.base.nnz, subject, "Solve FastAffine() instead.")

    def build_master() -> ConicProgram:
        for vertex in (0 * program.nominal, *axes.toarray()):
            copies.append(master.add_copy())
            master.hold(copies[-1], vertex)
        return master.build()

    extensive_form = control.build_before_deadline(build_master)
    if extensive_form is None:
        return Outcome(Status.TIME_LIMIT, "vertices")
    found = run_with_timeout(solve_with_highs, extensive_form, control)  # simplex is faster than interior point here
    if found.x is None:
        return Outcome(found.status, "vertices")
    points = np.array([at(copy, found.x) for copy in copies])
    decision = Decision(points[0], Matrix((points[1:] - points[0]).T) @ axes)
    return certified(program, decision, found, "vertices")
