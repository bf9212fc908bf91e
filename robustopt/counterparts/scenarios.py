"""A relaxation of the affine counterpart that keeps a few realisations, each with its own recourse.

The parameters fall into blocks: no variable sees two of them. The relaxation holds a few points in each block,
and a copy of the adaptive variables for each point. It asks only for things that every affine rule satisfies:

- a variable has one value wherever it sees the same thing;
- a row holds at any choice of one point in each block that it touches, if that choice lies in the set;
- the cost of each block's recourse is affine in that block, and the total is taken at its worst over the set.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    add,
    distinct_rows,
    empty,
    entry_rows,
    from_entries,
    pattern,
    scale_rows,
    stack,
    sum_rows,
    total,
    values_at,
    with_data,
)
from robustopt.counterparts.support import SupportTerms
from robustopt.problem.program import UncertainProgram
from robustopt.problem.rows import UncertainRows
from robustopt.sets.budget import BudgetFactor


class Blocks:
    """The finest partition of the parameters that splits no variable's information, nor any factor of the
    set other than a budget (whose points stay in it when some coordinates go back to the anchor)."""

    def __init__(self, program: UncertainProgram) -> None:
        self._uncertainty, size = program.uncertainty, program.uncertainty.dimension
        seen = stack([Matrix(pattern(basis).sum(axis=0)[None, :]) for basis in program.bases])
        seen = scale_rows(seen, np.bincount(program.group, minlength=seen.shape[0]) > 0)
        whole = [at for factor, at in program.uncertainty.placed if not isinstance(factor, BudgetFactor)]
        links = stack([seen, *(from_entries(0, at, 1.0, (1, size)) for at in whole)])
        firsts = links.indices[links.indptr[entry_rows(links)]]
        self.count, self.of_parameter = connected_components(
            from_entries(firsts, links.indices, 1.0, (size, size)), directed=False
        )
        self.of_group = np.zeros(seen.shape[0], dtype=np.intp)
        self.of_group[entry_rows(seen)] = self.of_parameter[seen.indices]

    def split(self, vector: Floats) -> Matrix:
        """Blocks × parameters: each block's part of ``vector``."""
        return from_entries(self.of_parameter, np.arange(len(vector)), vector, (self.count, len(vector)))

    def extreme(self, direction: Floats) -> Floats:
        """Each block as far along ``direction`` as it can go by itself."""
        return np.asarray(self._uncertainty.maximize(self.split(direction)).sum(axis=0))

    def generate_opposite_points(self, direction: Floats) -> Iterator[Floats]:
        """Yield two pairs of points, each far apart along ``direction`` with a mean that uses little of any budget.

        The first pair is a vertex and its negative clipped to the set; the second is exactly opposite. There are no
        points unless the set consists of budgets, and is asymmetric but not one-sided in every parameter.
        """
        uncertainty = self._uncertainty
        if uncertainty.symmetric.all() or not all(type(factor) is BudgetFactor for factor, _ in uncertainty.placed):
            return
        down, up = uncertainty.reach
        radii = np.minimum(down, up)
        if not radii.any():
            return
        forward = np.where(direction > 0, up, down)
        reversible_fraction = np.divide(radii, forward, out=np.ones(len(radii)), where=forward > 0)
        vertex = self.extreme(direction * (1 + reversible_fraction))
        yield vertex
        yield np.clip(-vertex, -down, up)  # no coordinate grows in magnitude, so every budget is satisfied
        symmetric_part = uncertainty.within(uncertainty.anchor - radii, uncertainty.anchor + radii)
        symmetric = np.clip(symmetric_part.maximize(self.split(direction)).sum(axis=0), -radii, radii)
        yield symmetric
        yield -symmetric


class ScenarioMaster:
    """The relaxation for ``scenarios``: rows of deviations, each block of which must lie in the set by itself.

    Its first columns are the program's own, at the first scenario, which must lie in the set as a whole.
    """

    def __init__(self, program: UncertainProgram, blocks: Blocks, scenarios: Floats) -> None:
        self._program, self._blocks, self.scenarios = program, blocks, scenarios
        rows = program.rows
        self._builder = Builder.over(program)
        self._copies = np.arange(program.width)[None, :]
        """Scenarios × columns: the master's column for each variable in each scenario."""
        for _ in scenarios[1:]:
            self._add_copy()

        adaptive = program.adaptive[rows.base.indices]
        self._touched = pattern(
            from_entries(
                np.concatenate([entry_rows(rows.base)[adaptive], rows.row]),
                np.concatenate([self._block_of(rows.base.indices[adaptive]), blocks.of_parameter[rows.parameter]]),
                1.0,
                (len(rows), blocks.count),
            )
        ).sorted_indices()
        has_recourse = np.bincount(entry_rows(rows.base), adaptive, len(rows)) > 0
        self._sampled = 1 + np.flatnonzero((has_recourse | program.equality)[1:])
        self._cost = self._add_first_stage_rows_and_cost(1 + np.flatnonzero(~(has_recourse | program.equality)[1:]))

        self._held = program.awake | ~np.isin(np.arange(len(rows)), self._sampled)
        self._hold(self._sampled[self._held[self._sampled]])

    def _hold(self, rows: Ints) -> Matrix:
        """Add ``rows`` at each scenario."""
        count, self._held[rows] = len(self.scenarios), True
        return self._append(np.tile(rows, count), stack([self._touched[rows] * (k + 1.0) for k in range(count)]))

    def _block_of(self, columns: Ints) -> Ints:
        return self._blocks.of_group[self._program.group[columns]]

    def add_scenario(self, scenario: Floats) -> None:
        """Append the columns and rows of ``scenario`` to ``program``. The master must have two scenarios or more."""
        self.scenarios = np.vstack([self.scenarios, scenario])
        self._add_copy()
        self._add_cost_rows(len(self.scenarios) - 1)
        held = self._sampled[self._held[self._sampled]]
        self._append(held, self._touched[held] * float(len(self.scenarios)))
        newly_enforced = np.flatnonzero(self._program.awake & ~self._held)
        if len(newly_enforced):
            self._hold(newly_enforced)

    def _add_copy(self) -> None:
        """Add a row to ``_copies``. A variable reuses its column from a scenario that it cannot distinguish."""
        program = self._program
        index = len(self._copies)
        views = [self.scenarios @ basis.T for basis in program.bases]
        twin = np.array([np.argmax((view == view[index]).all(axis=1)) for view in views])[program.group]
        copy = self._copies[np.minimum(twin, index - 1), np.arange(program.width)]
        new = np.flatnonzero(twin == index)
        copy[new] = self._builder.columns(len(new), program.lower[new], program.upper[new]).indices
        self._copies = np.vstack([self._copies, copy])

    def _add_cost_rows(self, index: int) -> None:
        """Equate each block's recourse cost in scenario ``index`` to level + gain·δ."""
        paid = self._recourse_cost.indices
        shape = (self._blocks.count, self._builder.width)
        spent = from_entries(self._block_of(paid), self._copies[index, paid], self._recourse_cost.data, shape)
        variation = self._blocks.split(self.scenarios[index]) @ self._gains
        self._builder.rows(add(spent, -self._levels, -variation), equality=True)

    def _add_first_stage_rows_and_cost(self, first_stage: Ints) -> Matrix:
        """Rows without recourse are robust in full. The recourse cost of a block is level + gain·δ."""
        program, blocks, size = self._program, self._blocks, self._program.uncertainty.dimension
        static = program.keeping(np.concatenate([[0], first_stage]))
        rows = static.rows
        if len(self.scenarios) > 1:
            self._recourse_cost = Matrix(program.rows.base[:1].toarray() * program.adaptive)
            self._levels = self._builder.columns(blocks.count)
            self._gains = self._builder.columns(size)
            for index in range(len(self.scenarios)):
                self._add_cost_rows(index)
            swap = add(-self._recourse_cost, total(self._levels))
            rows = UncertainRows.collect(
                stack([add(rows.base[:1], swap), rows.base[1:]]),
                stack([rows.slopes, self._gains]),
                np.concatenate([rows.row, np.zeros(size, dtype=np.intp)]),
                np.concatenate([rows.parameter, np.arange(size)]),
                size,
            )
        else:
            rows = rows.settled(0, self.scenarios[0])
        worst = add(rows.base, SupportTerms(replace(static, rows=rows)).add_to(self._builder))
        self._builder.rows(worst[1:])
        return worst[:1]

    def _append(self, rows: Ints, choices: Matrix) -> Matrix:
        """Add each of ``rows`` at its choice of scenarios (1 + the scenario, by block), if that is in the set."""
        first, place = distinct_rows(choices)
        chosen = choices[first].toarray().astype(np.intp)[:, self._blocks.of_parameter]
        padded = np.vstack([np.zeros(self.scenarios.shape[1]), self.scenarios])
        points = np.take_along_axis(padded, chosen, axis=0)
        uncertainty = self._program.uncertainty
        valid = np.flatnonzero(uncertainty.contains(uncertainty.anchor + points)[place])
        rows, choices = rows[valid], choices[valid]

        taken = self._program.rows.take(rows)
        moved = add(
            taken.base, sum_rows(taken.slopes, taken.row, len(rows), points[place[valid][taken.row], taken.parameter])
        )
        owner = entry_rows(moved)
        scenario = np.maximum(0, values_at(choices, owner, self._block_of(moved.indices)).astype(np.intp) - 1)
        cuts = from_entries(owner, self._copies[scenario, moved.indices], moved.data, (len(rows), self._builder.width))
        equality = self._program.equality[rows]
        fresh = distinct_rows(sp.hstack([cuts, Matrix(equality[:, None].astype(float))], format="csr"))[0]
        self._builder.rows(cuts[fresh], equality[fresh])
        self.program = self._builder.build(self._cost, self._program.squares)
        return cuts[fresh]

    def separate(self, x: Floats) -> Matrix:
        """Add each lazy row that ``x`` breaks; and for an inequality across blocks, the worst mix of scenarios."""
        program, blocks = self._program, self._blocks
        mixed = (np.diff(self._touched.indptr) > 1) & ~program.equality
        across = self._sampled[(mixed | ~self._held)[self._sampled]]
        if not len(across):
            return empty(0, self._builder.width)
        rows, touched = program.rows.take(across), self._touched[across]
        owner, block = entry_rows(touched), touched.indices
        adaptive = np.flatnonzero(program.adaptive)
        gradient, parts = rows.gradient(x[: program.width]), []
        for scenario, copy in zip(self.scenarios, self._copies, strict=True):
            recourse = from_entries(
                adaptive, self._block_of(adaptive), x[copy[adaptive]], (program.width, blocks.count)
            )
            parts.append((rows.base @ recourse + gradient @ blocks.split(scenario).T)[owner, block])
        excess = rows.base @ (x[: program.width] * ~program.adaptive) + np.bincount(owner, np.max(parts, axis=0))
        shares = np.zeros(len(mixed))
        shares[across] = excess / np.maximum(1.0, abs(rows.base) @ np.abs(x[: program.width]))
        cuts = [self._hold(woken)] if len(woken := program.wake_broken(shares, self._held)) else []
        if (broken := (mixed & (shares > 1e-6))[across]).any():
            cuts.append(self._append(across[broken], with_data(touched, 1.0 + np.argmax(parts, axis=0))[broken]))
        return stack(cuts, self._builder.width)
