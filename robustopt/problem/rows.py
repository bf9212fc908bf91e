"""Expressions that are affine in the variables, and affine in the parameters."""

from dataclasses import dataclass, replace

import numpy as np

from robustopt.conic.sparse import (
    Floats,
    Ints,
    Mask,
    Matrix,
    add,
    as_constants,
    clean_product,
    entry_rows,
    from_entries,
    scale_rows,
    stack,
    sum_rows,
    values_at,
    widen,
)


@dataclass(frozen=True)
class UncertainRows:
    """Row i is base[i]·x + Σ δ[parameter[e]] slopes[e]·x over the entries e with row[e] = i.

    δ is the parameters' deviation from the set's anchor, and x[0] = 1. Entries are sorted by row and then
    parameter; none is repeated or empty.
    """

    base: Matrix
    slopes: Matrix
    row: Ints
    parameter: Ints
    dimension: int

    @classmethod
    def collect(cls, base: Matrix, slopes: Matrix, row: Ints, parameter: Ints, dimension: int) -> "UncertainRows":
        """From entries in any order, which may repeat or be empty."""
        size = max(1, dimension)
        keys, place = np.unique(row.astype(np.int64) * size + parameter, return_inverse=True)
        slopes = clean_product(from_entries(place, np.arange(len(place)), 1.0, (len(keys), len(place))), slopes)
        used = np.diff(slopes.indptr) > 0
        width = max(base.shape[1], slopes.shape[1])
        return cls(widen(base, width), widen(slopes[used], width), keys[used] // size, keys[used] % size, dimension)

    @classmethod
    def of_numbers(cls, values: Floats, gradient: Matrix) -> "UncertainRows":
        """values + gradient @ δ, with no columns."""
        slopes = as_constants(gradient.data)
        return cls.collect(as_constants(values), slopes, entry_rows(gradient), gradient.indices, gradient.shape[1])

    def __len__(self) -> int:
        return int(self.base.shape[0])

    @property
    def incidence(self) -> Matrix:
        """Rows × entries."""
        return from_entries(self.row, np.arange(len(self.row)), 1.0, (len(self), len(self.row)))

    def take(self, rows: Ints, factors: Floats | None = None) -> "UncertainRows":
        """The given rows, in that order and with repeats, each multiplied by its factor."""
        picked = self.incidence[rows]
        base, slopes, row = self.base[rows], self.slopes[picked.indices], entry_rows(picked)
        if factors is not None:
            base, slopes = scale_rows(base, factors), scale_rows(slopes, factors[row])
        return UncertainRows(base, slopes, row, self.parameter[picked.indices], self.dimension)

    def only(self, entries: Mask) -> "UncertainRows":
        """With the other entries left out."""
        return UncertainRows(
            self.base, self.slopes[entries], self.row[entries], self.parameter[entries], self.dimension
        )

    def combined(self, mix: Matrix) -> "UncertainRows":
        """Row i of the result is Σ mix[i, r] times row r."""
        picked = mix @ self.incidence
        slopes = scale_rows(self.slopes[picked.indices], picked.data)
        parameter = self.parameter[picked.indices]
        return self.collect(clean_product(mix, self.base), slopes, entry_rows(picked), parameter, self.dimension)

    def extended(self, certain: Matrix) -> "UncertainRows":
        """With further rows that hold no parameter."""
        return UncertainRows(stack([self.base, certain]), self.slopes, self.row, self.parameter, self.dimension)

    def substituted(self, columns: Matrix) -> "UncertainRows":
        """The rows in new variables x', where x = columns @ x'."""
        base, slopes = clean_product(self.base, columns), clean_product(self.slopes, columns)
        used = np.diff(slopes.indptr) > 0
        return UncertainRows(base, slopes[used], self.row[used], self.parameter[used], self.dimension)

    def at(self, deviation: Floats) -> Matrix:
        """Every row at one deviation."""
        return add(self.base, sum_rows(self.slopes, self.row, len(self), deviation[self.parameter]))

    def excess(self, x: Floats, deviation: Floats) -> Floats:
        """Each row's value at one point, as a share of the size of its terms."""
        values = self.base @ x + np.bincount(self.row, (self.slopes @ x) * deviation[self.parameter], len(self))
        return values / np.maximum(1.0, abs(self.base) @ np.abs(x))

    def settled(self, rows: Ints | int, deviation: Floats) -> "UncertainRows":
        """The same rows, with the parameters in ``rows`` replaced by their values at ``deviation``."""
        fixed = np.isin(self.row, rows)
        base = add(self.base, sum_rows(self.slopes, self.row, len(self), deviation[self.parameter] * fixed))
        return replace(self.only(~fixed), base=base)

    def each_at(self, deviations: Matrix) -> Matrix:
        """Row i at the deviation in row i of ``deviations``."""
        moves = values_at(deviations, self.row, self.parameter)
        return add(self.base, sum_rows(self.slopes, self.row, len(self), moves))

    def gradient(self, x: Floats) -> Matrix:
        """Rows × parameters: how each row moves with δ while x stands still."""
        return from_entries(self.row, self.parameter, self.slopes @ x, (len(self), self.dimension))
