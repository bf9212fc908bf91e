"""Affine rules with few slopes, which are quick to find and often nearly the best."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from robustopt.conic.sparse import (
    Floats,
    Ints,
    Matrix,
    distinct_rows,
    entry_rows,
    from_entries,
    pattern,
    row_max,
    scale_rows,
    stack,
    with_data,
)
from robustopt.problem.program import UncertainProgram


def fewer_slopes(program: UncertainProgram, prices: Floats, *, pooled: bool) -> UncertainProgram:
    """Let variables respond only to the priced total of what they see, as Lorca et al. (2016) do for load; or, if
    ``pooled``, to the total that each equality must balance and to each other parameter by itself.

    A variable that shares a row with parameters and with no other adaptive variable keeps its slopes on those, since
    it alone must follow them.
    """
    totals = balanced_totals(program)
    if not pooled:
        # One-sided parameters, such as the two halves of a lifted one, are summed by the sign of their price.
        level = (totals @ prices) / totals.multiply(totals).sum(axis=1)
        side = np.where(totals @ ~program.uncertainty.symmetric != 0, np.sign(level), 0)
        if not side.min() < 0 < side.max():  # with prices of one sign there are no opposite halves to separate
            side = np.zeros_like(side)
        totals = from_entries(1 + side.astype(np.intp), np.arange(len(level)), level, (3, len(level))) @ totals

    rows, adaptive = program.rows, program.adaptive
    recourse, alone = _find_single_recourse_rows(program)
    felt = from_entries(rows.row, rows.parameter, 1.0, (len(rows), rows.dimension))
    own = pattern(pattern(recourse[alone]).T.tocsr() @ felt[alone])
    first, place = distinct_rows(sp.hstack([own, Matrix(program.group[:, None] + 1.0)], format="csr"))
    shared = [_seen_part(totals, basis) for basis in program.bases]
    bases = []
    for column in first:
        basis, group = program.bases[program.group[column]], program.group[column]
        kept = basis[abs(basis) @ own[[column]].toarray()[0] > 0]
        few = stack([kept, shared[group]])
        bases.append(few[distinct_rows(few)[0]] if few.shape[0] < basis.shape[0] else basis)
    return replace(program, group=(1 + place) * adaptive, bases=(program.bases[0], *bases))


def balanced_totals(program: UncertainProgram) -> Matrix:
    """Disjoint sums of parameters: those of each equality with recourse, as it weighs them, and the rest singly."""
    rows, size = program.rows, program.rows.dimension
    weights = rows.gradient(np.eye(1, program.width)[0])[np.flatnonzero(program.equality & program.has_recourse)]
    parameter, entry = np.unique(weights.indices, return_index=True)
    owner, weight = np.arange(size), np.ones(size)
    weight[parameter] = weights.data[entry]
    rising = (weight > 0) | program.uncertainty.symmetric
    owner[parameter] = size + 2 * entry_rows(weights)[entry] + rising[parameter]
    owner = np.unique(owner, return_inverse=True)[1]
    return from_entries(owner, np.arange(size), weight, (owner.max() + 1, size))


def compute_balance_weights(program: UncertainProgram) -> Floats:
    """Return how much a unit of each parameter changes an equality with recourse, or 1 if it changes none.

    A parameter acts directly, or through the only adaptive variable of a constraint. Unlike equal weights, these give
    the same weighted sum whatever the parameters' units.
    """
    recourse, single_rows = _find_single_recourse_rows(program)
    is_balance = program.equality & program.has_recourse
    variable_weights = row_max(recourse[is_balance].T.tocsr())
    coefficients = recourse[single_rows]
    row_weights = np.zeros(len(program.rows))
    row_weights[single_rows] = variable_weights[coefficients.indices] / coefficients.data
    row_weights[is_balance] = 1.0
    gradient = abs(program.rows.gradient(np.eye(1, program.width)[0]))
    weights = row_max(scale_rows(gradient, row_weights).T.tocsr())
    return np.where(weights > 0, weights, 1.0)


def _find_single_recourse_rows(program: UncertainProgram) -> tuple[Matrix, Ints]:
    """Return the absolute coefficients of the adaptive variables, and the uncertain rows that have exactly one."""
    rows = program.rows
    recourse = with_data(rows.base, np.abs(rows.base.data) * program.adaptive[rows.base.indices])
    is_uncertain = np.bincount(rows.row, minlength=len(rows)) > 0
    return recourse, np.flatnonzero((np.diff(recourse.indptr) == 1) & is_uncertain)


def _seen_part(features: Matrix, basis: Matrix) -> Matrix:
    """Each feature as a combination of the rows of ``basis``, without those that vanish."""
    seen = (features @ basis.T) @ basis
    return seen[np.diff(seen.indptr) > 0]
