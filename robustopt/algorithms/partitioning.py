"""Piecewise rules on boxes, split one round after another where the last solution was pinched."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse.csgraph import connected_components

from robustopt.algorithms.affine import solve_program
from robustopt.algorithms.outcome import Outcome
from robustopt.conic.sparse import Floats, Ints, Matrix, add, empty, from_entries, picker, stack, widen
from robustopt.errors import SetError
from robustopt.evaluation.response import Response
from robustopt.evaluation.strategies import Cell, PiecewiseStrategy
from robustopt.evaluation.verification import verify_constraints
from robustopt.policies.rule import AffineRule
from robustopt.problem.program import Names, UncertainProgram
from robustopt.problem.rows import UncertainRows
from robustopt.sets.product import ProductSet
from robustopt.solvers.control import Control, Status

_NAME = "partitioning"
_TIGHT = 1e-5


def solve_partitioned(program: UncertainProgram, pieces: int, rule: str, control: Control) -> Outcome:
    """Refine until there are ``pieces`` cells, none can be split, or the worst case meets the control's goal."""
    restricted = replace(program, group=program.group * (~program.hard & (rule == "affine")))
    rules = control.build_before_deadline(lambda: AffineRule(restricted))
    if rules is None:
        return Outcome(Status.TIME_LIMIT, _NAME)
    everywhere = np.full(program.uncertainty.dimension, np.inf)
    cells, best = [Cell(-everywhere, everywhere, program)], Outcome(Status.TIME_LIMIT, _NAME)
    while True:
        control.report(f"{len(cells)} piece(s)", best.objective, -math.inf)
        found = _solve_cells(program, rules, cells, control.inner())
        if found.status is Status.TIME_LIMIT and best.objective < found.objective:
            return replace(best, status=Status.TIME_LIMIT)
        # Each partition refines the last, so rounding alone can make it worse.
        best = found if found.objective <= best.objective else replace(best, bound=min(best.bound, found.objective))
        if found.status in (Status.TIME_LIMIT, Status.UNBOUNDED) or best.objective <= control.goal:
            return best
        if len(cells) >= pieces:
            return best
        finer = control.build_before_deadline(partial(_refined, program, cells, found, pieces))
        if finer is None:
            return replace(best, status=Status.TIME_LIMIT)
        if len(finer) == len(cells):
            return best
        cells = finer


@dataclass(frozen=True)
class _CellNames:
    names: Names
    dimension: int

    def row(self, origin: int) -> str:
        return self.names.row(origin) if origin >= 0 else "a variable's bound"

    def column(self, column: int) -> str:
        return "a piece's variable"

    def parameter(self, parameter: int) -> str:
        return self.names.parameter(parameter % self.dimension)


def _distinguished(program: UncertainProgram, cells: list[Cell]) -> Ints:
    """Groups × cells: equal numbers mark the cells that a group cannot tell apart by what it sees."""
    lower, upper = np.array([cell.lower for cell in cells]), np.array([cell.upper for cell in cells])
    cut = np.flatnonzero(np.isfinite(lower).any(axis=0))
    overlap = (lower[:, None, cut] < upper[:, cut]) & (lower[:, cut] < upper[:, None, cut])
    alike = (Matrix(overlap[:, :, seen].all(axis=2)) for seen in program.sees[:, cut])
    return np.array([connected_components(graph, directed=False)[1] for graph in alike])


def _combine_cells(
    program: UncertainProgram, rules: AffineRule, cells: list[Cell]
) -> tuple[UncertainProgram, list[Matrix]]:
    """One static program over the product of the cells, each with its own copy of the parameters; and for each cell,
    the matrix that maps that program's solution to the columns of ``rules``."""
    static, size, anchor = rules.static, program.uncertainty.dimension, program.uncertainty.anchor
    group = program.group[np.concatenate([np.arange(program.width), rules.variable])]
    classes = _distinguished(program, cells)[group].T
    keys, places = np.unique(np.arange(static.width) * len(cells) + classes, return_inverse=True)
    source, places, width = keys // len(cells), places.reshape(len(cells), -1), len(keys) + 1

    # Each rule is centred in its own first cell. Elsewhere a thin cell would make slopes and intercept collinear.
    views = rules.features @ np.array([cell.program.uncertainty.anchor - anchor for cell in cells]).T
    slopes, maps = np.arange(program.width, static.width), []
    for own, own_classes in zip(places, classes, strict=True):
        centres = views[slopes - program.width, np.argmax(classes[:, slopes] == own_classes[slopes], axis=0)]
        maps.append(add(picker(own, width), from_entries(rules.variable, own[slopes], -centres, (static.width, width))))

    worst = picker([width - 1], width)
    varies = abs(static.rows.base) @ (group > 0) + np.bincount(static.rows.row, minlength=len(static.rows)) > 0
    varies[0] = True
    parts, kept, placed = [], [], []
    for number, (cell, own) in enumerate(zip(cells, maps, strict=True)):
        uncertainty = cell.program.uncertainty
        kept.append(np.flatnonzero(varies | (number == 0)))
        rows = static.through(uncertainty, uncertainty.anchor - anchor).rows.take(kept[-1])
        rows = rows.substituted(own)
        parts.append(replace(rows, base=add(rows.base, -picker([0], len(rows)).T.tocsr() @ worst)))
        placed += [(factor, number * size + at) for factor, at in uncertainty.placed]
    starts, order = 1 + np.cumsum([0, *map(len, parts)]), np.concatenate([[0], *kept])
    combined = UncertainProgram(
        rows=UncertainRows(
            stack([worst, *(rows.base for rows in parts)]),
            stack([rows.slopes for rows in parts]),
            np.concatenate([start + rows.row for start, rows in zip(starts, parts, strict=False)]),
            np.concatenate([number * size + rows.parameter for number, rows in enumerate(parts)]),
            size * len(cells),
        ),
        equality=static.equality[order],
        origin=static.origin[order],
        squares=widen(static.squares @ picker(places[0], width), width),
        lower=np.append(static.lower[source], -np.inf),
        upper=np.append(static.upper[source], np.inf),
        integer=np.append(static.integer[source], False),
        group=np.zeros(width, dtype=np.intp),
        bases=(empty(0, size * len(cells)),),
        uncertainty=ProductSet(placed),
        nominal=np.zeros(size * len(cells)),
        names=_CellNames(program.names, size),
    )
    return combined, maps


def _solve_cells(program: UncertainProgram, rules: AffineRule, cells: list[Cell], control: Control) -> Outcome:
    built = control.build_before_deadline(lambda: _combine_cells(program, rules, cells))
    if built is None:
        return Outcome(Status.TIME_LIMIT, _NAME)
    combined, maps = built
    outcome = replace(solve_program(combined, control, "dual"), algorithm=_NAME)
    if outcome.decision is None:
        return outcome
    strategy = PiecewiseStrategy(program, cells, [rules.decision(own @ outcome.decision.values) for own in maps])
    for response in strategy.responses:
        verify_constraints(program, response)
    objective = max(response.worst_cost[0] for response in strategy.responses)
    return replace(outcome, decision=None, strategy=strategy, objective=objective)


def _refined(program: UncertainProgram, cells: list[Cell], found: Outcome, pieces: int) -> list[Cell]:
    """Split the cells whose cost is the worst one, the largest first. Without a solution, all count as such."""
    strategy = found.strategy
    responses = strategy.responses if isinstance(strategy, PiecewiseStrategy) else [None] * len(cells)
    whole = np.where(program.seen & (program.uncertainty.widths > 0), np.sum(program.uncertainty.reach, axis=0), np.inf)
    whole[whole == 0] = np.inf
    if np.isinf(whole).all():
        return cells

    def priority(number: int) -> tuple[bool, float]:
        response, extent = responses[number], np.sum(cells[number].program.uncertainty.reach, axis=0) / whole
        critical = response is None or response.worst_cost[0] >= found.objective - _TIGHT * abs(found.objective)
        return not critical, -extent.sum()

    finer, order = list(cells), sorted(range(len(cells)), key=priority)
    for number in order:
        if len(finer) == pieces or (priority(number)[0] and len(finer) > len(cells)):
            break
        if halves := _halves(program, cells[number], responses[number], whole):
            finer[number] = halves[0]
            finer.append(halves[1])
    return finer


def _halves(program: UncertainProgram, cell: Cell, response: Response | None, whole: Floats) -> list[Cell]:
    """Cut across the parameter in which the tight rows' worst cases differ most, or else across the widest."""
    uncertainty = cell.program.uncertainty
    down, up = uncertainty.reach
    low, high, score = -down, up, 1e-3 * (down + up) / whole
    if response is not None:
        rows = np.flatnonzero(abs(response.gradient) @ uncertainty.widths > _TIGHT * response.sizes)
        values, deviations = response.worst(rows)
        tight = (rows == 0) | (values >= -_TIGHT * response.sizes[rows])
        if tight.any():
            points = deviations[tight].toarray()
            pull = (abs(response.gradient[rows[tight]]) * (down + up)).toarray()
            pull = (pull / np.maximum(pull.max(axis=1, keepdims=True), 1e-300)).mean(axis=0)
            apart = np.ptp(points, axis=0) > 1e-3 * (down + up)
            low, high = np.where(apart, points.min(axis=0), low), np.where(apart, points.max(axis=0), high)
            score = score * (1 + pull) + apart * (high - low) / whole * pull
    best = int(np.argmax(score))
    if (down + up)[best] <= 1e-6 * whole[best]:
        return []
    # Just past the middle, so that the cut meets no point of a finite set.
    middle = uncertainty.anchor[best] + (low[best] + high[best]) / 2
    middle += 1e-4 * np.pi * (high - low)[best] * uncertainty.stepped[best]
    edge, free = np.arange(len(whole)) == best, np.full(len(whole), np.inf)
    halves = []
    for lower, upper in ((-free, np.where(edge, middle, np.inf)), (np.where(edge, middle, -np.inf), free)):
        try:
            part = uncertainty.within(lower, upper)
        except SetError:
            return []
        over = program.through(part, part.anchor - program.uncertainty.anchor)
        halves.append(Cell(np.maximum(cell.lower, lower), np.minimum(cell.upper, upper), over))
    return halves
