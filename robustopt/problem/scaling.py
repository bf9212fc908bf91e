"""A change of units for the objective, constraints, variables and parameters of an uncertain program."""

from dataclasses import dataclass, replace

import numpy as np

from robustopt.conic.sparse import Floats, Ints, Matrix, entry_rows, row_lengths, scale_columns, scale_rows, with_data
from robustopt.problem.outlook import Outlook
from robustopt.problem.program import UncertainProgram


@dataclass(frozen=True)
class Scaling:
    """A quantity in the model's units equals its unit times the scaled quantity.

    Every unit is a power of two, so scaling and its inverse are exact in floating point.

    Attributes
    ----------
    row_units : ndarray of shape (row_count,)
        Indexed by origin. Entry 0 is the objective's unit, a power of four.
    column_units : ndarray of shape (column_count,)
        1 for the constant column and for integer variables.
    parameter_units : ndarray of shape (parameter_count,)
    """

    row_units: Floats
    column_units: Floats
    parameter_units: Floats

    @classmethod
    def create_identity(cls, program: UncertainProgram) -> "Scaling":
        return cls(np.ones(program.origin.max() + 1), np.ones(program.width), np.ones(program.uncertainty.dimension))

    @property
    def objective_unit(self) -> float:
        return float(self.row_units[0])

    def invert(self) -> "Scaling":
        return Scaling(1 / self.row_units, 1 / self.column_units, 1 / self.parameter_units)

    def get_origin_units(self, origins: Ints) -> Floats:
        """Return the unit of each constraint, or of the variable where a negative origin denotes its bound."""
        return np.concatenate([self.row_units, self.column_units.repeat(2)[:1:-1], [1.0]])[origins]

    def scale_program(self, program: UncertainProgram) -> UncertainProgram:
        """Return the same program in the scaled quantities."""
        rows = program.rows
        row_factors = 1 / self.get_origin_units(program.origin)
        slope_factors = row_factors[rows.row] * self.parameter_units[rows.parameter]
        base = scale_rows(scale_columns(rows.base, self.column_units), row_factors)
        slopes = scale_rows(scale_columns(rows.slopes, self.column_units), slope_factors)
        return replace(
            program,
            rows=replace(rows, base=base, slopes=slopes),
            squares=scale_columns(program.squares, self.column_units / self.objective_unit**0.5),
            lower=program.lower / self.column_units,
            upper=program.upper / self.column_units,
            bases=tuple(map(self._scale_basis, program.bases)),
            uncertainty=program.uncertainty.scale_parameters(self.parameter_units),
            nominal=program.nominal / self.parameter_units,
        )

    def scale_outlook(self, outlook: Outlook | None) -> Outlook | None:
        """Return the same set of distributions over the scaled parameters."""
        if outlook is None or (self.parameter_units[outlook.coordinates] == 1).all():
            return outlook
        return replace(outlook, ambiguity=outlook.ambiguity.scale_parameters(self.parameter_units[outlook.coordinates]))

    def _scale_basis(self, basis: Matrix) -> Matrix:
        """A feature of one parameter keeps its coefficient, because any multiple carries the same information."""
        is_combination = (row_lengths(basis) > 1)[entry_rows(basis)]
        return with_data(basis, basis.data * np.where(is_combination, self.parameter_units[basis.indices], 1.0))
