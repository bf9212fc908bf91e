"""Rows of an uncertain program as the pieces of a loss, which a set of distributions can take."""

from dataclasses import dataclass, replace

import numpy as np

from robustopt.ambiguity.family import ATTAINMENT, Worst
from robustopt.ambiguity.loss import Highest, Loss, Maximum
from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Ints, Matrix, add, as_constants, constants, empty, sum_rows, total
from robustopt.counterparts.support import SupportTerms
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram
from robustopt.problem.rows import UncertainRows


def random_part(builder: Builder, program: UncertainProgram, rows: UncertainRows, outlook: Outlook) -> UncertainRows:
    """The rows in the set's own deviations, with each at its worst over the other parameters."""
    count = len(rows)
    alone = replace(program, rows=rows, equality=np.zeros(count, dtype=bool), origin=np.zeros(count, dtype=np.intp))
    base = rows.at(outlook.shift(program))
    if (others := outlook.others(alone)).any():
        base = add(base, SupportTerms(replace(alone, rows=rows.only(others))).add_to(builder))
    rows = rows.only(np.isin(rows.parameter, outlook.coordinates))
    local = np.searchsorted(outlook.coordinates, rows.parameter)
    return UncertainRows(base, rows.slopes, rows.row, local, len(outlook.coordinates))


def as_maximum(rows: UncertainRows, coordinates: Ints | None = None) -> Maximum:
    """By default, on the coordinates that the rows hold."""
    coordinates = np.unique(rows.parameter) if coordinates is None else coordinates
    places = rows.row * len(coordinates) + np.searchsorted(coordinates, rows.parameter)
    return Maximum(coordinates, rows.base, sum_rows(rows.slopes, places, len(rows) * len(coordinates)))


@dataclass(frozen=True)
class Pieces:
    """The sum over terms of the highest of a term's ``rows``. ``term`` is sorted, and skips no number."""

    rows: UncertainRows
    term: Ints

    @classmethod
    def highest(cls, rows: UncertainRows) -> "Pieces":
        return cls(rows, np.zeros(len(rows), dtype=np.intp))

    @classmethod
    def objective(cls, static: UncertainProgram) -> "Pieces":
        return cls.highest(static.rows.take(np.zeros(1, dtype=np.intp)))

    def loss(self, builder: Builder, program: UncertainProgram, outlook: Outlook) -> Loss | None:
        """The loss as the set arranges it; None if it cannot, or if several terms hold the other parameters."""
        if len(np.unique(self.term[self.rows.row[outlook.others(replace(program, rows=self.rows))]])) > 1:
            return None
        rows = random_part(builder, program, self.rows, outlook)
        random = np.isin(self.term, self.term[rows.row])
        if len(self.term) == 1 or (random.all() and not self.term.any()):
            return outlook.ambiguity.arranged([as_maximum(rows)])
        terms = [as_maximum(rows.take(np.flatnonzero(self.term == term))) for term in np.unique(self.term[random])]
        if not random.all():
            fixed = _highest(builder, rows.base[~random], np.unique(self.term[~random], return_inverse=True)[1])
            constant = Maximum(np.zeros(0, dtype=np.intp), total(fixed), empty(0, 1))
            terms = [terms[0].plus(constant), *terms[1:]] if terms else [constant]
        return outlook.ambiguity.arranged(terms)

    def worst(self, x: Floats, program: UncertainProgram, outlook: Outlook, tolerance: float = ATTAINMENT) -> Worst:
        """The worst distribution at a point, in the program's deviations."""
        numbers = replace(self, rows=self.rows.substituted(as_constants(x[: self.rows.base.shape[1]])))
        loss = numbers.loss(Builder(), program, outlook)
        assert loss is not None
        worst = outlook.ambiguity.worst(loss, outlook.criterion, tolerance)
        points, rows = outlook.placed(program, worst.points), numbers.rows
        if (others := outlook.others(replace(program, rows=rows))).any():
            own = np.flatnonzero(self.term == self.term[rows.row[others][0]])
            replies = program.uncertainty.maximize(rows.only(others).gradient(np.ones(1))[own]).toarray()
            gradient = rows.gradient(np.ones(1))[own]
            values = constants(rows.base)[own] + gradient.multiply(replies).sum(axis=1) + points @ gradient.T
            points += replies[values.argmax(axis=1)]
        ray = None if worst.ray is None else outlook.placed(program, worst.ray[None, :])[0] - outlook.shift(program)
        return replace(worst, points=points, ray=ray)


def _highest(builder: Builder, rows: Matrix, owner: Ints) -> Matrix:
    if rows.indices.any():
        return Highest(builder, rows, owner).value
    return as_constants(np.maximum.reduceat(constants(rows), np.flatnonzero(np.diff(owner, prepend=-1))))
