"""Dense conic programs in which most columns end at zero, as the weights of a long-only portfolio do.

A few columns are solved for, and the duals price the rest. Once none would gain, the duals are those of the whole
program, so its bound is proved as usual.
"""

from collections.abc import Callable

import clarabel
import numpy as np

from robustopt.conic.sparse import Ints, Mask, Matrix, picker, stack
from robustopt.solvers.standard_form import Answer, StandardForm

_FROM_COLUMNS, _FROM_ENTRIES_A_COLUMN = 120, 40
_FIRST, _MOST_ROUNDS, _MOST_SHARE = 24, 12, 0.6


def _keeping(form: StandardForm, columns: Mask, idle_rows: Ints) -> StandardForm:
    """With the other columns at zero. ``idle_rows`` are their bounds, which would leave the cones no interior."""
    sides = form.sides.copy()
    sides[idle_rows] = 1.0
    return StandardForm(form.upper[columns][:, columns], form.cost[columns], form.matrix[:, columns], sides, form.cones)


def _solve_shortened(form: StandardForm, solve: Callable[[StandardForm], Answer]) -> Answer:
    """A norm of far more terms than columns is solved for as its QR factor's."""
    sizes = np.array([getattr(cone, "dim", 3) for cone in form.cones])
    tallest = int(np.argmax(sizes * [isinstance(cone, clarabel.SecondOrderConeT) for cone in form.cones]))
    start, end = sizes[:tallest].sum() + 1, sizes[: tallest + 1].sum()
    matrix = Matrix(form.matrix.tocsr())
    used = np.unique((terms := matrix[start:end]).indices)
    is_dense = terms.nnz > (len(used) + 1) * max(len(used) / 2, (end - start) / 10)
    if not (is_dense and isinstance(form.cones[tallest], clarabel.SecondOrderConeT)):
        return solve(form)
    basis, factor = np.linalg.qr(np.column_stack([terms[:, used].toarray(), form.sides[start:end]]))
    short = Matrix(factor[:, :-1]) @ picker(used, len(form.cost))
    found = solve(
        form._replace(
            matrix=stack([matrix[:start], short, matrix[end:]]).tocsc(),
            sides=np.concatenate([form.sides[:start], factor[:, -1], form.sides[end:]]),
            cones=[*form.cones[:tallest], clarabel.SecondOrderConeT(1 + len(factor)), *form.cones[tallest + 1 :]],
        )
    )
    parts = (np.split(own, [start, start + len(factor)]) for own in (found.duals, found.slacks))
    duals, slacks = (np.concatenate([before, basis @ inside, after]) for before, inside, after in parts)
    return found._replace(duals=duals, slacks=slacks)


def sift(form: StandardForm, columns: Ints, rows: Ints, solve: Callable[[StandardForm], Answer]) -> Answer | None:
    """Clarabel's answer for ``form``, in which ``rows`` keep ``columns`` at zero or more. None if this does not pay."""
    entries = (np.diff(form.matrix.indptr) + np.diff(form.upper.indptr))[columns]
    if len(columns) < _FROM_COLUMNS or entries.mean() < _FROM_ENTRIES_A_COLUMN:
        return None
    out, kept = np.ones(len(columns), dtype=bool), np.ones(len(form.cost), dtype=bool)
    out[np.linspace(0, len(columns) - 1, _FIRST).astype(int)] = False
    for round_ in range(_MOST_ROUNDS):
        kept[columns], x = ~out, np.zeros(len(kept))
        found = _solve_shortened(_keeping(form, kept, rows[out]), solve)
        x[kept], z, status = found.x, found.duals, found.status.removeprefix("Almost")
        if status not in ("Solved", "PrimalInfeasible"):
            return None
        held, z[rows] = z[rows], 0.0
        # A proof of infeasibility prices the columns that would refute it.
        prices = (form.reduced_costs(x, z) if status == "Solved" else form.matrix.T @ z)[columns]
        gaining = np.flatnonzero(out & (prices < 0))
        if not len(gaining):
            z[rows], found.slacks[rows[out]] = np.where(out, prices, held), 0.0
            return found._replace(x=x) if status == "Solved" else None
        if status == "Solved" and len(gaining) > _FIRST and round_ < _MOST_ROUNDS // 2:
            out |= prices > x[columns]
        out[gaining[np.argsort(prices[gaining])[: max(_FIRST, (~out).sum())]]] = False
        if (~out).mean() > _MOST_SHARE:
            return None
    return None
