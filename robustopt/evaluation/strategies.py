"""Decisions of every policy, behind the one set of questions that a result asks of them."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from robustopt.conic.sparse import Floats, Ints, Mask, Matrix
from robustopt.errors import ModelError
from robustopt.evaluation.response import Response, Runs, simulate_points
from robustopt.problem.program import Decision, UncertainProgram
from robustopt.sets.lifting import Lifting
from robustopt.solvers.control import FEASIBILITY, Control

SEARCH_SECONDS = 30.0
"""The time given to an integer program that only sharpens a figure which is proved already."""

Breach = tuple[float, int | None, Floats]
"""The largest violation, its row in a ``Response`` (None if there is none), and the deviation behind it."""


class Strategy(ABC):
    """A first stage, ``values``, and a way to choose the other columns. Rows are numbered as in ``Response``."""

    def __init__(self, program: UncertainProgram, values: Floats) -> None:
        self.program, self.values = program, values

    def replace_program(self, program: UncertainProgram) -> "Strategy":
        """Return the same solution for ``program``, of which its own program is a restriction."""
        strategy = copy.copy(self)
        strategy.program = program
        vars(strategy).pop("response", None)
        return strategy

    @property
    def moving(self) -> Mask:
        """The columns that may differ from ``values``."""
        return self.program.adaptive

    @cached_property
    def response(self) -> Response:
        """With every column held at ``values``. It is right for the rows that hold no moving column."""
        return Response(self.program, Decision.constant(self.values, self.program.uncertainty.dimension))

    @property
    def proof(self) -> "Strategy":
        """The solution on which the objective was proved. This one has the same first stage, and is never worse."""
        return self

    @property
    def certificates(self) -> Sequence[Response]:
        """Responses of rules on sets that together cover the whole set. Empty if the solution follows no such rule."""
        return []

    @abstractmethod
    def at(self, deviations: Floats) -> Floats:
        """Samples × columns, with NaN in a sample that has no decision."""

    @property
    @abstractmethod
    def worst_deviation(self) -> Floats:
        """The deviation behind the objective."""

    @abstractmethod
    def largest_violation(self, units: Floats) -> Breach:
        """Each row's violation is multiplied by its entry in ``units``."""

    def worst(self, rows: Ints) -> tuple[Floats, Floats]:
        """The greatest value of each of ``rows`` over the set, and the deviations that attain them."""
        for row in rows[self.response.has_recourse[rows]][:1]:
            raise ModelError(
                f"{self.program.names.row(self.response.origin[row])} holds an adjustable variable, which this "
                "policy chooses anew for each realisation, so it has no worst case of its own. Use `verify` for "
                "all rows together, or `value(..., at=)` for one realisation."
            )
        values, deviations = self.response.worst(rows)
        return values, deviations.toarray()

    def simulate(self, deviations: Floats, tracked: Ints, units: Floats | float = 1.0) -> Runs:
        return simulate_points(self.program, self.at, deviations, tracked, units)

    @property
    def rules(self) -> Sequence[Decision]:
        """The affine rule of each piece."""
        raise ModelError("Exact recourse follows no rule; ask for it with `value(variable, at=realisation)`.")


class RuleStrategy(Strategy):
    """One affine rule, or one constant, for the whole set."""

    def __init__(self, program: UncertainProgram, decision: Decision) -> None:
        super().__init__(program, decision.values)
        self._decision = decision

    @property
    def moving(self) -> Mask:
        return np.diff(self._decision.slopes.indptr) > 0

    @cached_property
    def response(self) -> Response:
        return Response(self.program, self._decision)

    @property
    def certificates(self) -> Sequence[Response]:
        return [self.response]

    def at(self, deviations: Floats) -> Floats:
        return self.values + deviations @ self._decision.slopes.T

    @property
    def worst_deviation(self) -> Floats:
        return self.response.worst_cost[1]

    def largest_violation(self, units: Floats) -> Breach:
        return self.response.largest_violation(units=units)

    def worst(self, rows: Ints) -> tuple[Floats, Floats]:
        values, deviations = self.response.worst(rows)
        return values, deviations.toarray()

    def simulate(self, deviations: Floats, tracked: Ints, units: Floats | float = 1.0) -> Runs:
        followed = self.values[tracked] + deviations @ self._decision.slopes[tracked].T
        return Runs(*self.response.simulate(deviations, units), followed)

    @property
    def rules(self) -> Sequence[Decision]:
        return [self._decision]


class LiftedStrategy(Strategy):
    """A rule that is affine in the hats of ``lifting``. ``certificate`` is its response over a larger set."""

    def __init__(
        self, program: UncertainProgram, lifting: Lifting, decision: Decision, certificate: Response, worst: Floats
    ) -> None:
        super().__init__(program, decision.values)
        self.lifting, self._decision, self._certificate, self._worst = lifting, decision, certificate, worst

    @property
    def certificates(self) -> Sequence[Response]:
        return [self._certificate]

    def at(self, deviations: Floats) -> Floats:
        return self.values + self.lifting.lift(deviations) @ self._decision.slopes.T

    @property
    def worst_deviation(self) -> Floats:
        return self._worst

    def largest_violation(self, units: Floats) -> Breach:
        """Taken over the larger set, so it is never too small."""
        # The certificate may have further variable bounds, which count as row 0.
        row_of_origin = {origin: row for row, origin in reversed(list(enumerate(self.response.origin.tolist())))}
        rows = np.array([row_of_origin.get(origin, 0) for origin in self._certificate.origin.tolist()])
        amount, index, _ = self._certificate.largest_violation(among=rows > 0, units=units[rows])
        if index is None:
            return amount, None, self._worst
        row = int(rows[index])
        if amount <= FEASIBILITY * self._certificate.sizes[index] * units[row]:
            return amount, row, self._worst
        return amount, row, self.worst(np.array([row]))[1][0]

    def worst(self, rows: Ints) -> tuple[Floats, Floats]:
        lifting = self.lifting
        lifted = self.program.through(lifting.relaxation, 0 * self.program.nominal, lifting.projection)
        response = Response(lifted, self._decision)
        found = [
            lifting.maximize(gains, Control.lasting(SEARCH_SECONDS)) for gains in response.gradient[rows].toarray()
        ]
        deviations = np.array([deviation for _, deviation in found]).reshape(len(rows), len(self._worst))
        return response.values[rows] + [ceiling for ceiling, _ in found], deviations

    @property
    def rules(self) -> Sequence[Decision]:
        """With slopes on δ, and then on the lifting's hinges."""
        weights = self._decision.slopes @ self.lifting.hinges[2]
        return [Decision(self.values + weights[:, :1].toarray().ravel(), Matrix(weights[:, 1:]))]


@dataclass(frozen=True)
class Cell:
    """The part of the set with lower < ξ ≤ upper. ``program`` is the whole one over that part."""

    lower: Floats
    upper: Floats
    program: UncertainProgram

    def inside(self, deviation: Floats) -> Floats:
        """The realisation at one of the cell's own deviations, moved off any face that it shares."""
        uncertainty = self.program.uncertainty
        margin = 1e-11 * (uncertainty.widths + np.abs(uncertainty.anchor))
        return np.clip(uncertainty.anchor + deviation, self.lower + margin, self.upper - margin)


class PiecewiseStrategy(Strategy):
    """An affine rule for each cell. ``decisions`` are in the whole set's deviations."""

    def __init__(self, program: UncertainProgram, cells: Sequence[Cell], decisions: Sequence[Decision]) -> None:
        super().__init__(program, decisions[0].values)
        self.cells, self._decisions, self._anchor = cells, decisions, program.uncertainty.anchor
        self.responses = [
            Response(cell.program, Decision(rule.at(cell.program.uncertainty.anchor - self._anchor), rule.slopes))
            for cell, rule in zip(cells, decisions, strict=True)
        ]

    def replace_program(self, program: UncertainProgram) -> Self:
        cells = []
        for cell in self.cells:
            part = cell.program.uncertainty
            cells.append(replace(cell, program=program.through(part, part.anchor - self._anchor)))
        return type(self)(program, cells, self._decisions)

    @property
    def certificates(self) -> Sequence[Response]:
        return self.responses

    def at(self, deviations: Floats) -> Floats:
        points, x = self._anchor + deviations, np.zeros((len(deviations), len(self.values)))
        for cell, rule in zip(self.cells, self._decisions, strict=True):
            own = ((cell.lower < points) & (points <= cell.upper)).all(axis=1)
            x[own] = rule.values + deviations[own] @ rule.slopes.T
        return x

    @property
    def worst_deviation(self) -> Floats:
        return self.worst(np.zeros(1, dtype=np.intp))[1][0]

    def largest_violation(self, units: Floats) -> Breach:
        breaches = [response.largest_violation(units=units) for response in self.responses]
        cell, (amount, row, deviation) = max(zip(self.cells, breaches, strict=True), key=lambda pair: pair[1][0])
        return amount, row, cell.inside(deviation) - self._anchor

    def worst(self, rows: Ints) -> tuple[Floats, Floats]:
        values, deviations = np.full(len(rows), -math.inf), np.zeros((len(rows), len(self._anchor)))
        for cell, response in zip(self.cells, self.responses, strict=True):
            own, at = response.worst(rows)
            deviations[own > values] = (cell.inside(at.toarray()) - self._anchor)[own > values]
            values = np.maximum(values, own)
        return values, deviations

    @property
    def rules(self) -> Sequence[Decision]:
        return self._decisions
