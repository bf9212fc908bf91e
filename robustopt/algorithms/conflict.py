"""Explain an infeasible program: a few rows, each at one realisation, that cannot hold together."""

from dataclasses import dataclass, replace

import numpy as np

from robustopt.algorithms.cutting_planes import CutMaster
from robustopt.algorithms.generation import Generation
from robustopt.conic.duality import bound_rows
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, empty, picker, stack
from robustopt.policies.policy import Exact
from robustopt.policies.rule import AffineRule
from robustopt.problem.program import UncertainProgram, bound_origins
from robustopt.solvers.control import Control, Status
from robustopt.solvers.highs import HighsModel

_MOST_ROUNDS = 500


@dataclass(frozen=True)
class Clash:
    """One member of a conflict: a row, the deviation at which it is needed, and the parameters it feels."""

    origin: int
    deviation: Floats
    parameters: Ints


def find_conflict(program: UncertainProgram, control: Control) -> tuple[list[Clash], bool]:
    """The clashes (none if time ran out first), and whether every one of them is shown to be needed."""
    static = AffineRule(program.without_objective()).static
    size = static.uncertainty.dimension
    for column in np.flatnonzero(static.lower > static.upper)[:1]:
        return [Clash(int(-2 * column - side), np.zeros(size), np.zeros(0, dtype=np.intp)) for side in (0, 1)], True
    # As two inequalities, an equality is cut at true realisations, which can then be named.
    order = np.concatenate([np.arange(len(static.rows)), np.flatnonzero(static.equality)])
    static = static.keeping(order, np.where(np.arange(len(order)) < len(static.rows), 1.0, -1.0))
    static = replace(static, equality=np.zeros(len(order), dtype=bool))

    for integer in (np.zeros_like(static.integer), static.integer)[: 1 + int(static.integer.any())]:
        master = CutMaster(replace(static, integer=integer), control)
        if _cut_until_infeasible(master, control):
            break
    else:
        return [], False

    cut_rows, cut_points = master.cuts()
    rows = np.concatenate([np.arange(len(order)), cut_rows])
    points = stack([empty(len(order), size), cut_points])
    system, origins, used = _with_bounds_as_rows(master.program.without_objective(), static.origin[rows], control)
    kept, minimal = _irreducible(system, control)
    clashes = []
    for i in kept:
        if i < len(used):
            felt = static.rows.parameter[static.rows.row == rows[used[i]]]
            clashes.append(Clash(int(origins[i]), points[[used[i]]].toarray()[0], felt))
        else:
            clashes.append(Clash(int(origins[i]), np.zeros(size), np.zeros(0, dtype=np.intp)))
    return clashes, minimal


def find_two_stage_conflict(
    program: UncertainProgram, witnesses: Floats | None, control: Control
) -> tuple[list[Clash], bool]:
    """The same, where each realisation has its own recourse. Unless ``witnesses`` do, others are searched for.

    That search has no presolve, which by pinning a recourse can make a row infeasible where no witness lies.
    """
    if witnesses is not None and (found := _conflict_among(program, witnesses, control))[0]:
        return found
    search = Generation(program.without_objective().with_foresight(), Exact.most_listed, control)
    if search.run(control) is not Status.INFEASIBLE:
        return [], False
    return _conflict_among(program, np.array(search.scenarios), control)


def _conflict_among(program: UncertainProgram, witnesses: Floats, control: Control) -> tuple[list[Clash], bool]:
    """By a static program with a copy of the recourse for each witness, whose origins are its own row numbers."""
    program = program.with_bounds_as_rows(program.adaptive)
    sampled, adaptive = np.flatnonzero(program.sampled)[1:], np.flatnonzero(program.adaptive)
    source = np.concatenate([np.arange(program.width), np.tile(adaptive, len(witnesses))])
    robust = program.keeping(np.concatenate([[0], np.flatnonzero(~program.sampled)]))
    rows, copies = robust.rows.substituted(picker(np.arange(program.width), len(source))), []
    for number, deviation in enumerate(witnesses):
        columns = np.arange(program.width)
        columns[adaptive] = program.width + number * len(adaptive) + np.arange(len(adaptive))
        copies.append(program.rows.at(deviation)[sampled] @ picker(columns, len(source)))
    repeated = np.tile(sampled, len(witnesses))
    extensive = replace(
        robust,
        rows=rows.extended(stack(copies)),
        equality=np.concatenate([robust.equality, program.equality[repeated]]),
        origin=np.arange(len(rows) + len(repeated)),
        squares=empty(0, len(source)),
        lower=program.lower[source],
        upper=program.upper[source],
        integer=program.integer[source],
        group=np.zeros(len(source), dtype=np.intp),
    )

    def named(clash: Clash) -> Clash:
        if clash.origin < len(rows):
            return clash if clash.origin < 0 else replace(clash, origin=int(robust.origin[clash.origin]))
        witness, row = (clash.origin - len(rows)) // len(sampled), repeated[clash.origin - len(rows)]
        return Clash(int(program.origin[row]), witnesses[witness], program.rows.parameter[program.rows.row == row])

    clashes, minimal = find_conflict(extensive, control)
    return list(map(named, clashes)), minimal


def _cut_until_infeasible(master: CutMaster, control: Control) -> bool:
    for _ in range(_MOST_ROUNDS):
        found = master.solve(control)
        if found.x is None:
            return found.status is Status.INFEASIBLE
        if not master.separate(found.x)[0]:
            break
    return False


def _with_bounds_as_rows(system: ConicProgram, origins: Ints, control: Control) -> tuple[ConicProgram, Ints, Ints]:
    """Keep the rows of a linear proof if there is one, and state their continuous columns' bounds as rows."""
    used = np.arange(len(origins))
    relaxation = HighsModel(system.relaxed())
    if relaxation.solve(control).status is Status.INFEASIBLE:
        proof = np.flatnonzero(relaxation.infeasible_rows())
        used = proof if _is_infeasible(system, proof, control) else used
    loose = np.isin(np.arange(system.width), system.rows[used].indices) & ~system.integer
    loose[0] = False
    lower, upper = np.where(loose, system.lower, -np.inf), np.where(loose, system.upper, np.inf)
    lower[0] = upper[0] = 1.0
    freed = replace(
        system,
        rows=system.rows[used],
        equality=system.equality[used],
        lower=np.where(loose, -np.inf, system.lower),
        upper=np.where(loose, np.inf, system.upper),
    )
    return (
        freed.with_rows(bound_rows(lower, upper)),
        np.concatenate([origins[used], bound_origins(lower, upper)]),
        used,
    )


def _is_infeasible(system: ConicProgram, rows: Ints, control: Control) -> bool:
    part = replace(system, rows=system.rows[rows], equality=system.equality[rows])
    return not control.expired and HighsModel(part).solve(control).status is Status.INFEASIBLE


def _irreducible(system: ConicProgram, control: Control) -> tuple[Ints, bool]:
    """Drop runs of rows, then shorter runs, for as long as the rest stay infeasible."""
    kept = np.arange(len(system.equality))
    run = len(kept)
    while run > 1 and not control.expired:
        run, start = (min(run, len(kept)) + 1) // 2, 0
        while start < len(kept) and not control.expired:
            rest = np.concatenate([kept[:start], kept[start + run :]])
            if _is_infeasible(system, rest, control):
                kept = rest
            else:
                start += run
    return kept, not control.expired
