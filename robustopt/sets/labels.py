"""Read users' numbers, and line them up with the parameters of a set by position or by label."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from robustopt.conic.sparse import Floats, Ints, Matrix
from robustopt.errors import ModelError, SetError
from robustopt.sets.arguments import evaluate_component, get_label, map_components


class Labels:
    """The coordinates of a set. Each answers to its name, and to each alias that is its alone."""

    def __init__(self, names: Sequence[str], *aliases: Sequence[Hashable]) -> None:
        self.names = list(names)
        self._aliases = aliases

    @classmethod
    def of(cls, keys: Iterable[Hashable]) -> "Labels":
        """Each answers to its key, and to that as text."""
        return cls(list(map(str, own := list(keys))), own)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        positions: dict[Hashable, int] = {}
        for keys in (*reversed(self._aliases), self.names):
            counts = Counter(keys)
            positions.update({key: i for i, key in enumerate(keys) if counts[key] == 1})
        return positions

    def position(self, key: Hashable, field: str) -> int:
        if (key := get_label(key)) not in self._positions:
            raise SetError(
                f"{field} has the label {key!r}, which does not pick out one of {self.summary()}. "
                "Label it by index or by name, or pass a plain array in index order."
            )
        return self._positions[key]

    def order(self, keys: Sequence[Hashable], field: str) -> Ints:
        """For each coordinate, the place of its label among ``keys``."""
        order = np.full(len(self), -1)
        for place, key in enumerate(keys):
            if order[position := self.position(key, field)] >= 0:
                raise SetError(f"{field} gives {self.names[position]} twice; keep one value.")
            order[position] = place
        if (order < 0).any():
            raise SetError(f"{field} has no value for {self.names[int(np.argmin(order))]}; add one.")
        return order

    def summary(self) -> str:
        shown = self.names if len(self) <= 4 else [*self.names[:2], "…", self.names[-1]]
        return ", ".join(shown)


@dataclass(frozen=True)
class Numbers:
    """A checked copy of one argument, with the labels of its last axis (and first, for a table)."""

    field: str
    values: Floats
    keys: list[Hashable] | None = None
    row_keys: list[Hashable] | None = None

    @classmethod
    def read(
        cls, given: Any, field: str, *, infinite: bool = False, signed: bool = True, copy: bool = True
    ) -> "Numbers":
        keys = row_keys = None
        given = map_components(given, lambda component: evaluate_component(component, field))
        if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping | pd.Series):
            given = pd.DataFrame([{get_label(key): value for key, value in row.items()} for row in given])
        if isinstance(given, pd.DataFrame):
            keys, row_keys = list(given.columns), list(given.index)
        elif isinstance(given, pd.Series) and given.dtype.kind in "fi" and given.index.dtype.kind == "i":
            keys, given = given.index.tolist(), given.to_numpy()
        elif isinstance(given, Mapping | pd.Series):
            items = list(given.items())
            keys, given = [get_label(key) for key, _ in items], [value for _, value in items]
        try:
            values = np.array(given.toarray() if sp.issparse(given) else given, dtype=float, copy=copy or None)
        except (TypeError, ValueError) as error:
            refuse_other_columns(given, field)
            raise SetError(f"{field} must be numbers in a regular array: {error}") from None
        if np.isfinite(values).all() and (signed or not (values < 0).any()):
            return cls(field, values, keys, row_keys)
        for fault, text in (
            (np.isnan(values), "is NaN; give a number"),
            (np.isinf(values) & (not infinite), "is infinite; give a finite number"),
            ((values < 0) & (not signed), "is negative; give zero or more"),
        ):
            if fault.any():
                place = np.argwhere(fault)[0].tolist()
                where = [*place[:-1], keys[place[-1]]] if keys else place
                raise SetError(f"{field}{where or ''} {text}.")
        return cls(field, values, keys, row_keys)

    def scalar(self) -> float:
        if self.values.size != 1:
            raise SetError(f"{self.field} must be one number, not {self.values.size}.")
        return float(self.values.item())

    def vector(self, labels: Labels) -> Floats:
        """One value a coordinate. A scalar is repeated, and a grid is read row by row."""
        if self.values.ndim == 0:
            return np.full(len(labels), self.values)
        values = self.values.ravel()
        if self.row_keys is not None and self.keys is not None:
            return values[labels.order([(i, j) for i in self.row_keys for j in self.keys], self.field)]
        return self._aligned(values, labels, "values")

    def table(self, labels: Labels) -> Floats:
        """Rows of one value a coordinate. A flat list is one row, or one column for a lone parameter."""
        values = self.values
        if values.ndim < 2:
            values = values.reshape((-1, 1) if len(labels) == 1 and self.keys is None else (1, -1))
        elif values.ndim > 2:
            values = values.reshape(len(values), -1)
        return self._aligned(values, labels, "columns")

    def rows(self, labels: Labels) -> Floats:
        """``table``, where a Series for a lone parameter is a column, whatever its index."""
        if self.values.ndim == 1 and len(labels) == 1:
            return self.values[:, None]
        return self.table(labels)

    def symmetric(self, labels: Labels) -> Matrix:
        """A symmetric matrix on the coordinates. A scalar or a vector stands for a diagonal one."""
        if self.values.ndim < 2:
            return sp.diags_array(self.vector(labels), format="csr")
        matrix = self.table(labels)
        if self.row_keys is not None:
            matrix = matrix[labels.order(self.row_keys, self.field)]
        if matrix.shape[0] != matrix.shape[1]:
            raise SetError(f"{self.field} has the wrong dimension {matrix.shape}; give a square matrix.")
        spread = np.sqrt(np.abs(np.diag(matrix)))
        if (np.abs(matrix - matrix.T) > 1e-9 * np.outer(spread, spread)).any():
            raise SetError(f"{self.field} is not symmetric; in place of a factor L, give L @ L.T.")
        return Matrix((matrix + matrix.T) / 2)

    def _aligned(self, values: Floats, labels: Labels, unit: str) -> Floats:
        if self.keys is not None:
            return values[..., labels.order(self.keys, self.field)]
        if values.shape[-1] != len(labels):
            raise SetError(
                f"{self.field} has the wrong dimension: {values.shape[-1]} {unit} for {len(labels)} "
                f"uncertain parameters ({labels.summary()}). Give one for each, in index order."
            )
        return values

    def __repr__(self) -> str:
        return np.array2string(self.values, separator=", ", threshold=8).replace("\n", "")


def positive(given: Any, name: str, *, infinite: bool = False) -> float:
    if (value := Numbers.read(given, f"`{name}`", infinite=infinite).scalar()) <= 0:
        raise ModelError(f"`{name}` is {value:g}; give more than 0.")
    return value


def whole(given: Any, name: str) -> int:
    if not isinstance(given, int | np.integer) or given < 1:
        raise ModelError(f"`{name}` is {given!r}; give a whole number, 1 or more.")
    return int(given)


def refuse_other_columns(given: Any, field: str) -> None:
    """After a table has failed to become numbers: name the first column that is not of a numeric type."""
    for name in given.select_dtypes(exclude=["number", "bool"]).columns[:1] if isinstance(given, pd.DataFrame) else ():
        raise SetError(
            f"{field} must be numbers, and the column {name!r} is not. Drop it, or if it labels the rows, "
            f"use `.set_index({name!r})`."
        ) from None
