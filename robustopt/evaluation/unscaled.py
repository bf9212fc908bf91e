"""The inverse of preprocessing: a solution of the scaled program, presented in the model's units."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from robustopt.ambiguity.family import Worst
from robustopt.conic.sparse import Floats, Ints, Mask, scale_columns, scale_rows
from robustopt.evaluation.response import Runs
from robustopt.evaluation.strategies import Breach, LiftedStrategy, Strategy
from robustopt.problem.program import Decision
from robustopt.problem.scaling import Scaling


class UnscaledStrategy:
    """The methods of a ``Strategy``, with arguments and results in the model's units.

    Subproblems, such as the recourse at a realization, are still solved in the scaled units.
    """

    def __init__(self, scaled: Strategy, scaling: Scaling) -> None:
        self.scaled = scaled
        self.scaling = scaling
        self.origin: Ints = scaled.response.origin
        self.values: Floats = scaled.values * scaling.column_units
        self._row_units = scaling.get_origin_units(self.origin)

    @property
    def moving(self) -> Mask:
        return self.scaled.moving

    @property
    def worst_deviation(self) -> Floats:
        return self.scaled.worst_deviation * self.scaling.parameter_units

    @property
    def rules(self) -> Sequence[Decision]:
        column_units = self.scaling.column_units
        feature_units = self.scaling.parameter_units
        if isinstance(self.scaled, LiftedStrategy):
            feature_units = np.concatenate([feature_units, feature_units[self.scaled.lifting.hinges[0]]])
        # A per-sample rule has a last slope on the transport cost, which is in the model's units already.
        factors = np.append(1 / feature_units, 1.0)
        return [
            Decision(rule.values * column_units, scale_rows(scale_columns(rule.slopes, factors), column_units))
            for rule in self.scaled.rules
        ]

    def at(self, deviations: Floats) -> Floats:
        return self.scaled.at(deviations / self.scaling.parameter_units) * self.scaling.column_units

    def largest_violation(self) -> Breach:
        amount, row, deviation = self.scaled.largest_violation(self._row_units)
        return amount, row, deviation * self.scaling.parameter_units

    def worst(self, rows: Ints) -> tuple[Floats, Floats]:
        values, deviations = self.scaled.worst(rows)
        return values * self._row_units[rows], deviations * self.scaling.parameter_units

    def simulate(self, deviations: Floats, tracked: Ints) -> Runs:
        runs = self.scaled.simulate(deviations / self.scaling.parameter_units, tracked, self._row_units)
        return runs._replace(tracked=runs.tracked * self.scaling.column_units[tracked])


def unscale_distribution(find_worst: Callable[[float], Worst], scaling: Scaling, tolerance: float) -> Worst:
    """Return the atoms and the upper bound of ``find_worst(tolerance)`` in the model's units."""
    worst = find_worst(tolerance)
    return replace(worst, ceiling=worst.ceiling * scaling.objective_unit, points=worst.points * scaling.parameter_units)
