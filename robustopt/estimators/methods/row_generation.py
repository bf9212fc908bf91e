"""The worst largest residual, by a warm linear program over the rows that have been largest so far."""

import numpy as np

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import add, picker, scale_rows
from robustopt.estimators.formulation import LP_TOLERANCE, Fit, Formulation, compute_lp_bound
from robustopt.estimators.losses import residual_rows
from robustopt.solvers.control import Control
from robustopt.solvers.dispatch import solve
from robustopt.solvers.highs import HighsModel

_LEAST_BATCH = 64  # a round costs about as much as this many short rows


def solve_by_rows(problem: Formulation) -> Fit:
    """Each side of a residual is a row of its own."""
    sample, builder = problem.scaled_sample, Builder()
    coef, offset, reach = problem.add_coefficients(builder, scaled=True)
    column, loss = builder.width, builder.columns(1, 0.0)
    program = builder.build(add(loss, reach))
    model = (
        HighsModel(program, primal_feasibility_tolerance=LP_TOLERANCE, dual_feasibility_tolerance=LP_TOLERANCE)
        if program.is_linear
        else None
    )
    held, batch = np.tile(sample.weights == 0, 2), max(2 * sample.size + 10, _LEAST_BATCH)
    first_cut = program.rows.shape[0]
    cut_indices = np.zeros(0, dtype=np.intp)
    while True:
        found = solve(program, Control()) if model is None else model.solve(Control())
        fit = problem.read(found.x, found.status, coef, offset, compute_lp_bound(found))
        assert found.x is not None
        residuals = problem.residuals(fit.coef, fit.intercept) / problem.units[0]
        excess = np.where(held, 0.0, np.concatenate([residuals, -residuals]) - found.x[column])
        if not len(broken := np.flatnonzero(excess > 1e-11)):
            assert found.duals is not None
            multipliers = np.zeros(len(held))
            multipliers[cut_indices] = found.duals[first_cut:]
            return fit._replace(slopes=multipliers[: len(residuals)] - multipliers[len(residuals) :])
        new = broken[np.argsort(-excess[broken])[:batch]]
        cut_indices = np.concatenate([cut_indices, new])
        side, rows = np.divmod(new, len(residuals))
        sides = scale_rows(residual_rows(sample, rows, coef, offset), 1 - 2.0 * side)
        held[new], cuts = True, add(sides, picker(np.full(len(rows), column), builder.width, -1.0))
        if model is None:
            program = program.with_rows(cuts)
        else:
            model.add_rows(cuts)
