"""Our CSR class skips SciPy's constructor, so it is held against SciPy's and against dense arrays."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from robustopt.conic.sparse import Matrix, clean_product, empty, from_entries, widen


def drawn(seed, shape):
    rng = np.random.default_rng(seed)
    return rng.integers(-3, 4, shape) * (rng.random(shape) < 0.4) * 1.0


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (7, 5), (150, 120)])
def test_it_is_the_array_that_scipy_would_make(shape):
    a, b = drawn(0, shape), drawn(1, shape)
    ours, other = Matrix(a), Matrix(b)
    assert vars(ours).keys() == vars(sp.csr_array(a)).keys()
    rows = np.arange(shape[0])
    keys = rows[::-1], -1 - rows, rows.repeat(2), rows % 2 == 0, rows[:0], slice(1, None), slice(None, None, -2)
    pairs = [(ours + other, a + b), (ours @ other.T, a @ b.T), (ours.multiply(other), a * b), (empty(*shape), 0 * a)]
    pairs += [(clean_product(ours, Matrix(b.T)), a @ b.T), (pickle.loads(pickle.dumps(ours)), a)]
    for found, expected in pairs + [(ours[key], a[key]) for key in (*keys, np.s_[:, 1:])]:
        assert len(found.data) == found.nnz and np.array_equal(found.toarray(), expected)
        found.check_format()


@pytest.mark.parametrize("count", [50, 5000])
def test_entries_are_summed_and_checked(count):
    rng, expected = np.random.default_rng(0), np.zeros((6, 9))
    i, j, values = rng.integers(6, size=count), rng.integers(9, size=count), rng.integers(-1, 2, count)
    np.add.at(expected, (i, j), values)
    found = from_entries(i, j, values, (6, 9))
    assert np.array_equal(found.toarray(), expected) and found.data.all()
    with pytest.raises(ValueError):
        from_entries(i, j + 1, values, (6, 9))
    with pytest.raises(IndexError):
        found[np.array([6])]


@pytest.mark.parametrize("convert", [Matrix, lambda given: widen(given, 5)])
def test_sorting_a_converted_matrix_leaves_the_original_whole(convert):
    given = sp.csr_array(([1.0, 2.0], np.array([2, 0], dtype=np.int32), np.array([0, 2], dtype=np.int32)), (1, 3))
    convert(given).sort_indices()
    assert given.toarray().tolist() == [[2, 0, 1]]
