"""Assemble a conic program block by block, remembering where each block came from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from robustopt.conic.limits import check_size
from robustopt.conic.program import ConicProgram, NormCone
from robustopt.conic.sparse import Floats, Mask, Matrix, add, empty, picker, repeated, row_range, stack, sum_rows, widen

Namer = Callable[[int], str]
"""Names the i-th member of a block. It is called only when a program is written out for people."""


@dataclass(frozen=True)
class Block:
    """Consecutive columns, rows or cones that play one role."""

    role: str
    size: int
    name: Namer


class Builder:
    """Collects columns, rows and cones. Expressions are sparse rows over the columns made so far."""

    def __init__(self) -> None:
        self.lower: Floats = np.ones(1)
        self.upper: Floats = np.ones(1)
        self.integer: Mask = np.zeros(1, dtype=bool)
        self.column_blocks: list[Block] = []
        self.row_blocks: list[Block] = []
        self.cone_blocks: list[Block] = []
        self._rows: list[Matrix] = []
        self._equality: list[Mask] = []
        self._cones: list[NormCone] = []
        self._exponentials: list[Matrix] = []

    @classmethod
    def over(cls, columns: Any) -> Self:
        """Start from the columns of anything that has ``lower``, ``upper`` and ``integer``."""
        builder = cls()
        count = len(columns.lower) - 1
        builder.columns(count, columns.lower[1:], columns.upper[1:], integer=columns.integer[1:])
        return builder

    @property
    def width(self) -> int:
        return len(self.lower)

    @property
    def height(self) -> int:
        return sum(rows.shape[0] for rows in self._rows)

    def columns(
        self,
        count: int,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        *,
        integer: ArrayLike = False,
        role: str = "column",
        name: Namer = str,
    ) -> Matrix:
        """Add columns, and return them as expressions."""
        check_size(count)
        start = self.width
        self.lower = np.concatenate([self.lower, np.full(count, lower, dtype=float)])
        self.upper = np.concatenate([self.upper, np.full(count, upper, dtype=float)])
        self.integer = np.concatenate([self.integer, np.full(count, integer, dtype=bool)])
        self.column_blocks.append(Block(role, count, name))
        return picker(np.arange(start, self.width), self.width)

    def rows(self, rows: Matrix, equality: ArrayLike = False, *, role: str = "row", name: Namer = str) -> None:
        """Require each expression to be at most zero, or zero where ``equality``."""
        self._rows.append(rows)
        self._equality.append(np.full(rows.shape[0], equality, dtype=bool))
        self.row_blocks.append(Block(role, rows.shape[0], name))

    def cones(self, cones: list[NormCone], *, role: str = "cone", name: Namer = str) -> None:
        self._cones += cones
        self.cone_blocks.append(Block(role, sum(cone.count for cone in cones), name))

    def norms(self, members: Matrix, tops: Matrix, order: float, *, role: str = "norm") -> None:
        """Bound the norm, of any order from 1 to ∞, of each equal run of ``members`` by its own row of ``tops``."""
        count, length = tops.shape[0], members.shape[0]
        if not length:
            return self.rows(-tops, role=role)
        owner = np.arange(length) // (length // count)
        if order == np.inf or length == count:
            return self.rows(add(stack([members, -members]), -tops[np.tile(owner, 2)]), role=role)
        if order == 1:
            sizes = self.columns(length, 0.0, role=f"{role}_part")
            self.norms(members, sizes, np.inf, role=f"{role}_part_bound")
            return self.rows(add(sum_rows(sizes, owner, count), -tops), role=role)
        tops_first = np.argsort(np.concatenate([np.arange(count), owner]), kind="stable")
        return self.cones([NormCone(stack([tops, members])[tops_first], order, count)], role=role)

    def squares_below(self, roots: Matrix, left: Matrix, right: Matrix, *, role: str = "square") -> None:
        """Require root² ≤ left·right, with both factors at least zero, row by row."""
        pairs = np.arange(2 * roots.shape[0]).reshape(2, -1).T.ravel()
        self.norms(stack([2 * roots, add(left, -right)])[pairs], add(left, right), 2, role=role)

    def exponentials(self, x: Matrix, y: Matrix, z: Matrix) -> None:
        """Require y·exp(x/y) ≤ z, row by row."""
        self._exponentials.append(stack([x, y, z])[np.arange(3 * x.shape[0]).reshape(3, -1).T.ravel()])

    def include(self, region: ConicProgram, count: int = 1) -> Matrix:
        """Add ``count`` copies of a region's columns, rows and cones.

        Returns each copy's columns in turn, the constant first, as expressions.
        """
        lower, upper, integer = (np.tile(part[1:], count) for part in (region.lower, region.upper, region.integer))
        own = self.columns(len(lower), lower, upper, integer=integer).indices.reshape(count, -1)
        columns = picker(np.pad(own, ((0, 0), (1, 0))).ravel(), self.width)
        self.rows(repeated(region.rows, count) @ columns, np.tile(region.equality, count))
        self.cones([NormCone(repeated(c.rows, count) @ columns, c.order, c.count * count) for c in region.cones])
        return columns

    def copy(self) -> Self:
        twin = type(self)()
        vars(twin).update({name: part.copy() for name, part in vars(self).items()})
        return twin

    def signs(self, expressions: Matrix) -> Floats:
        """+1 or -1 where the columns' bounds settle an expression's sign, and 0 elsewhere."""
        least, greatest = row_range(expressions, self.lower, self.upper)
        return np.where(least >= 0, 1.0, np.where(greatest <= 0, -1.0, 0.0))

    def build(self, cost: Matrix | None = None, squares: Matrix | None = None) -> ConicProgram:
        width = self.width
        return ConicProgram(
            cost=np.zeros(width) if cost is None else widen(cost, width).toarray()[0],
            squares=empty(0, width) if squares is None else widen(squares, width),
            rows=stack(self._rows, width),
            equality=np.concatenate([np.zeros(0, dtype=bool), *self._equality]),
            cones=tuple(replace(cone, rows=widen(cone.rows, width)) for cone in self._cones),
            lower=self.lower,
            upper=self.upper,
            integer=self.integer,
            exponentials=stack(self._exponentials, width),
        )
