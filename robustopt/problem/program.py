"""An uncertain program, and a decision for it."""

from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from robustopt.conic.duality import bound_rows
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    constants,
    empty,
    entry_rows,
    from_entries,
    picker,
    scale_rows,
    stack,
    with_data,
)
from robustopt.problem.lazy import LazyRows
from robustopt.problem.rows import UncertainRows
from robustopt.sets.product import ProductSet
from robustopt.solvers.control import FEASIBILITY

_NEARLY_BROKEN = 0.02


class Names(Protocol):
    """What people call the parts of a program. Asked only for messages and exports."""

    def row(self, origin: int) -> str: ...
    def column(self, column: int) -> str: ...
    def parameter(self, parameter: int) -> str: ...


@dataclass(frozen=True)
class _Projected:
    names: Names
    projection: Matrix

    def row(self, origin: int) -> str:
        return self.names.row(origin)

    def column(self, column: int) -> str:
        return self.names.column(column)

    def parameter(self, parameter: int) -> str:
        return self.names.parameter(int(abs(self.projection[:, [parameter]]).argmax()))


def bound_origins(lower: Floats, upper: Floats) -> Ints:
    """The origins of ``bound_rows``: −2·column for a lower bound, and one less for an upper bound."""
    low, high = (np.flatnonzero(np.isfinite(side))[1:] for side in (lower, upper))
    return np.concatenate([-2 * low, -2 * high - 1])


@dataclass(frozen=True)
class Decision:
    """The columns as an affine function of the parameters: x(δ) = values + slopes @ δ."""

    values: Floats
    slopes: Matrix

    @classmethod
    def constant(cls, values: Floats, dimension: int) -> "Decision":
        return cls(values, empty(len(values), dimension))

    def at(self, deviation: Floats) -> Floats:
        return self.values + self.slopes @ deviation


@dataclass(frozen=True)
class UncertainProgram:
    """Minimise the worst case of row 0 + ‖squares @ x‖², with each other row ≤ 0 (or = 0) for every δ.

    Column j may depend on the features ``bases[group[j]] @ δ``. Group 0 has none: it is the first stage.
    """

    rows: UncertainRows
    equality: Mask
    origin: Ints
    """Each row's number in the model as it was read, or as in ``bound_origins``."""
    squares: Matrix
    lower: Floats
    upper: Floats
    integer: Mask
    group: Ints
    bases: tuple[Matrix, ...]
    uncertainty: ProductSet
    nominal: Floats
    """The deviation of the nominal point, which may lie outside the set."""
    names: Names
    cost_at: Floats | None = None
    """If given, the objective is row 0 at this deviation, and not its worst case."""
    lazy: LazyRows = field(default_factory=LazyRows)
    """A hint, which an algorithm is free to ignore."""

    @property
    def width(self) -> int:
        return len(self.lower)

    @property
    def adaptive(self) -> Mask:
        return self.group > 0

    @property
    def hard(self) -> Mask:
        """The adaptive columns that no affine rule fits: integers, and those with an uncertain coefficient."""
        return self.adaptive & (self.integer | (np.bincount(self.rows.slopes.indices, minlength=self.width) > 0))

    @property
    def has_recourse(self) -> Mask:
        """The rows that hold an adaptive column."""
        rows, adaptive = self.rows, self.adaptive.astype(float)
        return abs(rows.base) @ adaptive + np.bincount(rows.row, abs(rows.slopes) @ adaptive, len(rows)) > 0

    @property
    def sees(self) -> Mask:
        """Groups × parameters: which parameters a group sees by themselves, or need not, since they cannot move."""
        sees = np.tile(self.uncertainty.widths == 0, (len(self.bases), 1))
        for seen, basis in zip(sees, self.bases, strict=True):
            seen[basis[np.diff(basis.indptr) == 1].indices] = True
        return sees

    @property
    def seen(self) -> Mask:
        """The parameters that some adaptive column ``sees``."""
        return self.sees[np.unique(self.group[self.adaptive])].sum(axis=0) > 0

    @property
    def blinkered(self) -> Mask:
        """The adaptive columns that do not see every parameter."""
        return self.adaptive & (np.count_nonzero(~self.sees, axis=1) > 0)[self.group]

    @property
    def slope_count(self) -> int:
        return int(np.array([basis.shape[0] for basis in self.bases])[self.group].sum())

    @property
    def pressure(self) -> Floats:
        """For each parameter, a rough count of the inequalities that it tightens, less those that it loosens."""
        gradient = self.rows.gradient(np.ones(self.width))
        return ~self.equality @ with_data(gradient, np.sign(gradient.data))

    @property
    def hardness(self) -> Floats:
        """For each parameter, 1 if raising it tightens its first row, and −1 if lowering it does."""
        parameters, first = np.unique(self.rows.parameter, return_index=True)
        signs = np.ones(self.rows.dimension)
        signs[parameters] = np.where(constants(self.rows.slopes)[first] < 0, -1.0, 1.0)
        return signs

    @property
    def sampled(self) -> Mask:
        """The objective, and the rows that a two-stage method holds only at chosen realisations."""
        return self.has_recourse | (np.arange(len(self.rows)) == 0) | (not self.uncertainty.has_dual)

    @property
    def awake(self) -> Mask:
        """The rows that are not lazy, or that some solution has broken."""
        return ~self.lazy.among(self.origin)

    def wake_broken(self, excess: Floats, held: Mask) -> Ints:
        """The rows to add to those ``held``, given each row's value as a share of its size. If any is broken, those
        that nearly are come too, which saves rounds."""
        rows = np.flatnonzero(~held & (excess > -_NEARLY_BROKEN))
        rows = rows if (excess[rows] > FEASIBILITY / 100).any() else rows[:0]
        self.lazy.wake(self.origin[rows])
        return rows

    def with_recourse_rows_only(self) -> Self:
        return self.keeping(np.flatnonzero(self.sampled))

    def with_foresight(self) -> Self:
        """The program in which every adaptive column sees every parameter."""
        size = self.uncertainty.dimension
        return replace(self, group=self.adaptive.astype(np.intp), bases=(self.bases[0], picker(np.arange(size), size)))

    def through(self, uncertainty: ProductSet, shift: Floats, projection: Matrix | None = None) -> Self:
        """The program in the deviations δ' of another set, where δ = shift + projection @ δ' (or + δ').

        Whatever saw a parameter by itself sees each new one that moves it.
        """
        rows, nominal = self.rows, np.zeros(uncertainty.dimension)
        moved = replace(self, uncertainty=uncertainty, nominal=nominal, rows=replace(rows, base=rows.at(shift)))
        if projection is None:
            return moved
        spread = projection[rows.parameter]
        entry = entry_rows(spread)
        slopes = scale_rows(rows.slopes[entry], spread.data)
        bases = []
        for basis in self.bases:
            single = np.diff(basis.indptr) == 1
            own = picker(np.unique(projection[basis[single].indices].indices), uncertainty.dimension)
            bases.append(stack([own, basis[~single] @ projection]))
        rows = UncertainRows.collect(moved.rows.base, slopes, rows.row[entry], spread.indices, uncertainty.dimension)
        return replace(moved, rows=rows, bases=tuple(bases), names=_Projected(self.names, projection))

    def compute_coefficient_variation(self, widths: Floats) -> Matrix:
        """Return rows x columns: the most that each coefficient changes if the parameters deviate by ``widths``."""
        rows = self.rows
        entry = entry_rows(rows.slopes)
        changes = np.abs(rows.slopes.data) * widths[rows.parameter[entry]]
        return from_entries(rows.row[entry], rows.slopes.indices, changes, rows.base.shape)

    def list_side_origins(self) -> Ints:
        """Return the origins of the rows, then of the variable bounds, then of each equality's second side."""
        return np.concatenate([self.origin, bound_origins(self.lower, self.upper), self.origin[self.equality]])

    def row_name(self, row: int) -> str:
        return self.names.row(int(self.origin[row]))

    def keeping(self, rows: Ints, factors: Floats | None = None) -> Self:
        """Only the given rows, of which the first becomes the objective."""
        return replace(self, rows=self.rows.take(rows, factors), equality=self.equality[rows], origin=self.origin[rows])

    def with_bounds_as_rows(self, columns: Mask) -> Self:
        """Turn the bounds of ``columns`` into rows, and leave those columns free."""
        lower, upper = np.where(columns, self.lower, -np.inf), np.where(columns, self.upper, np.inf)
        lower[0] = upper[0] = 1.0
        rows = bound_rows(lower, upper)
        return replace(
            self,
            rows=self.rows.extended(rows),
            equality=np.concatenate([self.equality, np.zeros(rows.shape[0], dtype=bool)]),
            origin=np.concatenate([self.origin, bound_origins(lower, upper)]),
            lower=np.where(columns, -np.inf, self.lower),
            upper=np.where(columns, np.inf, self.upper),
        )

    def with_columns_at(self, columns: Mask, values: Floats) -> Self:
        """Fix ``columns`` at their ``values``."""
        lower, upper = (np.where(columns, values, side) for side in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper, integer=self.integer & ~columns, group=self.group * ~columns)

    def costing_at_most(self, ceiling: float) -> Self:
        """With a new row 1, which limits the linear part of the cost at every realisation."""
        twice = self.keeping(np.concatenate([[0], np.arange(len(self.rows))]))
        base = add(twice.rows.base, from_entries([1], [0], -ceiling, (len(twice.rows), 1)))
        return replace(twice, rows=replace(twice.rows, base=base))

    def without_objective(self) -> Self:
        factors = np.ones(len(self.rows))
        factors[0] = 0.0
        rows = self.rows.take(np.arange(len(factors)), factors)
        rows = UncertainRows.collect(rows.base, rows.slopes, rows.row, rows.parameter, rows.dimension)
        return replace(self, rows=rows, squares=self.squares[:0])

    def build_recession_program(self) -> Self:
        """Return the continuous program without constants, whose solutions are the recession directions of this one."""
        columns = np.arange(self.width)
        homogeneous = picker(columns, self.width, columns > 0)
        square_count = self.squares.shape[0]
        return replace(
            self,
            rows=self.rows.extended(self.squares).substituted(homogeneous),
            equality=np.concatenate([self.equality, np.ones(square_count, dtype=bool)]),
            origin=np.concatenate([self.origin, np.zeros(square_count, dtype=np.intp)]),
            squares=self.squares[:0],
            lower=np.where(np.isfinite(self.lower), columns == 0, self.lower),
            upper=np.where(np.isfinite(self.upper), columns == 0, self.upper),
            integer=np.zeros_like(self.integer),
        )

    def at(self, deviation: Floats) -> ConicProgram:
        """The deterministic program at one realisation."""
        rows = self.rows.at(deviation)
        cost = rows[:1].toarray()[0]
        return ConicProgram(cost, self.squares, rows[1:], self.equality[1:], (), self.lower, self.upper, self.integer)
