"""SciPy's CSR array, made cheaper to create. A small solve makes hundreds, and checking each took half of its time."""

from typing import Any

import numpy as np
import scipy.sparse as sp

_FRESH = vars(sp.csr_array((0, 0)))
_FEW_ENTRIES = 5000


class Matrix(sp.csr_array):
    """A ``csr_array`` with 64-bit indices. SciPy makes its results through this class, so they are quick too.

    Anything but the plain two-dimensional cases goes to SciPy's own code.
    """

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    def __init__(self, source: Any, shape: Any = None, dtype: Any = None, copy: bool = False, **options: Any) -> None:
        kind = type(source)  # SciPy's classes are abstract, which makes isinstance slow
        if kind is Matrix and shape is dtype is None and not (copy or options):
            self.__dict__.update(source.__dict__)
            return
        if kind in (sp.csr_array, sp.csr_matrix) and shape is None:
            source, shape = (source.data, source.indices, source.indptr), source.shape
        elif kind is np.ndarray and source.ndim == 2 and shape is None:
            stored = source != 0
            source, shape = (source[stored], stored.nonzero()[1], starts_of(stored.sum(axis=1))), source.shape
        elif kind is tuple and len(source) == 2 and type(source[0]) is type(source[1]) is int and shape is None:
            source, shape = (np.zeros(0), (), np.zeros(source[0] + 1, dtype=np.int64)), source
        elif kind is not tuple and sp.issparse(source):
            copy = True
        if copy or options or type(source) is not tuple or len(source) != 3 or shape is None or len(shape) != 2:
            super().__init__(source, shape, dtype, copy, **options)
            return
        data, indices = np.asarray(source[0], dtype), np.ascontiguousarray(source[1], np.int64)
        starts = np.asarray(source[2], np.int64)
        if len(starts) != shape[0] + 1 or not starts[-1] <= len(data) == len(indices):
            raise ValueError(f"The arrays of a sparse matrix do not fit each other, or the shape {shape}.")
        # Values may be shared only along with their indices, since SciPy sorts both in place.
        if starts[-1] < len(data) or indices is not source[1]:
            data, indices = data[: starts[-1]].copy(), indices[: starts[-1]].copy()
            starts = starts.copy()
        self.__dict__.update(_FRESH)
        self.data, self.indices, self.indptr, self._shape = data, indices, starts, (int(shape[0]), int(shape[1]))

    def _get_index_dtype(self, *_: Any, **__: Any) -> type:
        return np.int64

    def eliminate_zeros(self) -> None:
        if np.count_nonzero(self.data) < len(self.data):
            super().eliminate_zeros()

    def __getitem__(self, key: Any) -> Any:
        are_slices = type(key) is tuple and all(type(part) is slice for part in key)
        if are_slices and key == np.s_[:, 1:] and self.ndim == 2 and self.shape[1]:  # expressions less their constants
            kept = self.indices > 0
            parts = self.data[kept], self.indices[kept] - 1, starts_of(kept)[self.indptr]
            return Matrix(parts, (self.shape[0], self.shape[1] - 1))
        are_rows = type(key) is slice or (type(key) is np.ndarray and key.ndim == 1 and key.dtype.kind in "bi")
        if not are_rows or len(self.data) > _FEW_ENTRIES or self.ndim != 2:
            return super().__getitem__(key)
        firsts = self.indptr[:-1][key]
        counts = self.indptr[1:][key] - firsts
        starts = starts_of(counts)
        entries = (firsts - starts[:-1]).repeat(counts) + np.arange(starts[-1])
        return Matrix((self.data[entries], self.indices[entries], starts), (len(counts), self.shape[1]))


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each run of these lengths starts, and where the last one ends."""
    starts = np.zeros(len(counts) + 1, dtype=np.int64)
    starts[1:] = counts
    return np.add.accumulate(starts)
