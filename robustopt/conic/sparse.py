"""Array types, and the few sparse-matrix constructions that SciPy spells awkwardly."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustopt.conic.limits import check_deadline, check_size
from robustopt.conic.matrix import starts_of

if TYPE_CHECKING:  # a subclass of an untyped class would pass for a number
    from scipy.sparse import csr_array as Matrix
else:
    from robustopt.conic.matrix import Matrix

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Mask: TypeAlias = NDArray[np.bool_]

_MOST_SORTED_HERE = 2000  # past this, SciPy's counting sort repays its checks
_ROWS_PER_DEADLINE_CHECK = 100_000


def from_entries(rows: ArrayLike, columns: ArrayLike, values: ArrayLike, shape: tuple[int, int]) -> Matrix:
    """Sum (row, column, value) triples, with scalars broadcast, into a matrix without stored zeros."""
    check_deadline()
    parts = np.asarray(rows, np.intp), np.asarray(columns, np.intp), np.asarray(values, float)
    size = np.broadcast(*parts).shape
    i, j, data = (part if part.shape == size else np.full(size, part) for part in parts)
    if len(i) > _MOST_SORTED_HERE:
        matrix = Matrix((data, (i, j)), shape=shape)
    else:
        order = np.ravel_multi_index((i, j), shape).argsort(kind="stable") if len(i) else i
        matrix = Matrix((data[order], j[order], starts_of(np.bincount(i, minlength=shape[0]))), shape=shape)
        matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def picker(columns: ArrayLike, width: int, values: ArrayLike = 1.0) -> Matrix:
    """The matrix whose row i holds ``values[i]`` at ``columns[i]``."""
    check_deadline()
    columns = np.asarray(columns, dtype=np.intp)
    data = np.full(columns.shape, values, dtype=float)
    kept = data != 0
    return Matrix((data[kept], columns[kept], starts_of(kept)), shape=(len(columns), width))


def as_constants(values: ArrayLike) -> Matrix:
    """One constant expression for each value."""
    return picker(np.zeros(np.shape(values), dtype=np.intp), 1, values)


def total(rows: Matrix) -> Matrix:
    """The sum of the rows, as one row."""
    return Matrix(group_sums(rows.indices, rows.data, rows.shape[1])[None, :])


def weighted(rows: Matrix, weights: ArrayLike) -> Matrix:
    """The weighted sum of the rows, as one row."""
    terms = rows.data * np.full(rows.shape[0], weights, dtype=float).repeat(row_lengths(rows))
    return Matrix(group_sums(rows.indices, terms, rows.shape[1])[None, :])


def empty(rows: int, columns: int) -> Matrix:
    return Matrix((int(rows), int(columns)))


def widen(matrix: Matrix, width: int) -> Matrix:
    """Append zero columns, sharing the data."""
    if matrix.shape[1] == width:
        return matrix
    return Matrix((matrix.data, matrix.indices, matrix.indptr), shape=(matrix.shape[0], width))


def stack(blocks: Sequence[Matrix], width: int = 0) -> Matrix:
    """Stack blocks vertically, widening each to the widest, or to ``width``."""
    check_deadline()
    width = max([width, *(block.shape[1] for block in blocks)])
    if len(blocks) < 2:
        return widen(blocks[0], width) if blocks else empty(0, width)
    # sp.vstack would need a widened copy of each block, which is most of the cost on small programs.
    starts = starts_of(np.concatenate([row_lengths(block) for block in blocks]))
    data, indices = (np.concatenate([getattr(block, part) for block in blocks]) for part in ("data", "indices"))
    return Matrix((data, indices, starts), shape=(len(starts) - 1, width))


def repeated(block: Matrix, count: int) -> Matrix:
    """``count`` copies of a block down the diagonal."""
    check_deadline()
    check_size(count * block.nnz)
    (height, width), copy = block.shape, np.arange(count)[:, None]
    starts = np.append((block.indptr[:-1] + copy * block.nnz).ravel(), count * block.nnz)
    entries = np.tile(block.data, count), (block.indices + copy * width).ravel(), starts
    return Matrix(entries, shape=(count * height, count * width))


def runs(numbers: Ints, size: int) -> Ints:
    """The positions in the given runs of a sequence that is made of runs of ``size``."""
    return (numbers[:, None] * size + np.arange(size)).ravel()


def add(*terms: Matrix) -> Matrix:
    """Sum matrices with equally many rows, widening each to the widest."""
    width = max(term.shape[1] for term in terms)
    total = widen(terms[0], width)
    for term in terms[1:]:
        check_deadline()
        total = total + widen(term, width)
    return total


def row_lengths(matrix: Matrix) -> Ints:
    return matrix.indptr[1:] - matrix.indptr[:-1]


def entry_rows(matrix: Matrix) -> Ints:
    """The row of each stored entry."""
    return np.arange(matrix.shape[0]).repeat(row_lengths(matrix))


def values_at(matrix: Matrix, rows: Ints, columns: Ints) -> Floats:
    """The entry at each (row, column). SciPy answers an empty query with a sparse array."""
    return matrix[rows, columns] if len(rows) else np.zeros(0)


def at(expressions: Matrix, x: Floats) -> Floats:
    """The values at a point, which may have further columns."""
    return expressions @ x[: expressions.shape[1]]


def constants(matrix: Matrix) -> Floats:
    """Column 0, which holds each expression's constant."""
    first = matrix.indices == 0
    return group_sums(entry_rows(matrix)[first], matrix.data[first], matrix.shape[0])


def with_data(matrix: Matrix, data: ArrayLike) -> Matrix:
    """A copy with new values at the same positions, less those that are zero."""
    check_deadline()
    copy = Matrix((np.array(data, dtype=float), matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)
    copy.eliminate_zeros()
    return copy


def pattern(matrix: Matrix) -> Matrix:
    return with_data(matrix, matrix.data != 0)


def scale_rows(matrix: Matrix, factors: ArrayLike) -> Matrix:
    return with_data(matrix, matrix.data * np.repeat(factors, row_lengths(matrix)))


def scale_columns(matrix: Matrix, factors: ArrayLike) -> Matrix:
    """Multiply column j by ``factors[j]``. A factor of 0 removes the column's entries, even infinite ones."""
    factors = np.asarray(factors, dtype=float)[matrix.indices]
    return with_data(matrix, np.where(factors == 0, 0.0, matrix.data) * factors)


def compute_term_sizes(rows: Matrix, x: Floats, is_exact: Mask) -> Floats:
    """Return the sum of each row's absolute terms at ``x``, of shape (column_count,) or (column_count, point_count).

    The terms of the columns in ``is_exact`` count by their sum, so that a big-M that cancels excuses no violation.
    """
    exact = (x.T * is_exact).T
    return np.abs(rows @ exact) + abs(rows) @ (np.abs(x - exact) + 1e-9 * np.abs(exact))


def row_max(matrix: Matrix) -> Floats:
    """The largest absolute entry of each row."""
    largest = np.zeros(matrix.shape[0])
    np.maximum.at(largest, entry_rows(matrix), np.abs(matrix.data))
    return largest


def row_range(matrix: Matrix, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """The least and greatest value of each row over lower ≤ x ≤ upper. Bounds may be infinite."""
    used = matrix.data != 0
    rows, columns, data = entry_rows(matrix)[used], matrix.indices[used], matrix.data[used]
    low, high = np.where(data > 0, (lower[columns], upper[columns]), (upper[columns], lower[columns])) * data
    return group_sums(rows, low, matrix.shape[0]), group_sums(rows, high, matrix.shape[0])


def group_sums(groups: Ints, values: ArrayLike, count: int) -> Floats:
    return np.bincount(groups, np.asarray(values, dtype=float), count).astype(float)


def sum_rows(matrix: Matrix, groups: Ints, count: int, weights: ArrayLike = 1.0) -> Matrix:
    """Row g of the result is the weighted sum of the rows in group g."""
    return from_entries(groups, np.arange(len(groups)), weights, (count, len(groups))) @ matrix


def distinct_rows(matrix: Matrix) -> tuple[Ints, Ints]:
    """One representative of each set of identical rows, and each row's place among the representatives."""
    matrix = matrix.sorted_indices()
    entries = np.column_stack([matrix.indices.astype(float), matrix.data]).tobytes()
    cuts = (16 * matrix.indptr.astype(np.int64)).tolist()
    seen: dict[bytes, int] = {}
    keys = map(entries.__getitem__, map(slice, cuts, cuts[1:]))
    place = np.zeros(matrix.shape[0], dtype=np.intp)
    for start in range(0, len(place), _ROWS_PER_DEADLINE_CHECK):
        check_deadline()
        batch = islice(keys, _ROWS_PER_DEADLINE_CHECK)
        place[start : start + _ROWS_PER_DEADLINE_CHECK] = [seen.setdefault(key, len(seen)) for key in batch]
    return np.unique(place, return_index=True)[1], place


def alike_rows(matrix: Matrix) -> tuple[Ints, Ints]:
    """``distinct_rows``, blind to the last bits, which a division leaves to chance."""
    fraction, exponent = np.frexp(matrix.data)
    return distinct_rows(with_data(matrix, np.ldexp(np.round(fraction * 2.0**45), exponent - 45)))


def upscale(sizes: ArrayLike) -> Floats:
    """Powers of two that lift small sizes to about 1, where a solver's absolute tolerances mean something.

    Sizes under 1e-12 are left alone: they are what rounding leaves of a zero.
    """
    sizes = np.asarray(sizes)
    return np.where(sizes > 1e-12, np.exp2(-np.minimum(0, np.frexp(sizes)[1])), 1.0)


def clean_product(left: Matrix, right: Matrix, tolerance: float = 1e-13) -> Matrix:
    """``left @ right``, with exact zeros where its terms cancel to within ``tolerance`` of their size."""
    product = left @ right
    if len(product.data) == row_lengths(right)[left.indices].sum():  # no two terms met
        return product
    return product.multiply(abs(product) > tolerance * (abs(left) @ abs(right))).tocsr()


def combine_entries(groups: Ints, weights: Matrix) -> tuple[Ints, Ints, Matrix]:
    """Apply ``weights`` (entries × outputs) within each group of entries.

    Returns the group and the output of every pair that occurs, sorted, and the (pairs × entries) matrix
    that forms those pairs from the entries.
    """
    entries, outputs = entry_rows(weights), max(1, weights.shape[1])
    pairs, place = np.unique(groups[entries].astype(np.int64) * outputs + weights.indices, return_inverse=True)
    return (pairs // outputs, pairs % outputs, from_entries(place, entries, weights.data, (len(pairs), len(groups))))
