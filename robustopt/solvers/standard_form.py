"""A conic program as Clarabel takes it, and Clarabel's answer."""

from typing import Any, NamedTuple

import clarabel
import numpy as np
import scipy.sparse as sp

from robustopt.conic.duality import bound_rows
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import Floats, Ints, Matrix, add, constants, empty, picker, stack, sum_rows, upscale, widen


class Answer(NamedTuple):
    """``status`` is Clarabel's name for it. ``gap`` lies between its primal and dual values."""

    status: str
    x: Floats
    duals: Floats
    slacks: Floats
    gap: float
    dual_residual: float


class StandardForm(NamedTuple):
    """min ½xᵀPx + cost·x with ``sides`` − ``matrix`` @ x in ``cones``. ``upper`` is P's upper triangle."""

    upper: sp.csc_array
    cost: Floats
    matrix: sp.csc_array
    sides: Floats
    cones: list[Any]

    def reduced_costs(self, x: Floats, duals: Floats) -> Floats:
        upper = self.upper
        return upper @ x + upper.T @ x - upper.diagonal() * x + self.cost + self.matrix.T @ duals

    def uncertainty(self, found: Answer) -> float:
        """The duality gap, and what the residuals could add to it. Clarabel judges those against the largest numbers in
        the program, so with a few very large ones it can call a poor point solved."""
        dual, primal = self.reduced_costs(found.x, found.duals), self.matrix @ found.x + found.slacks - self.sides
        return float(found.gap + np.linalg.norm(dual * found.x) + np.linalg.norm(primal * found.duals))


class Translation:
    """A program's ``form``, whose cost is ``scale`` times its own. Its rows are those at ``places``."""

    def __init__(self, program: ConicProgram) -> None:
        order = np.argsort(~program.equality, kind="stable")
        members, cones, fixed = _members(program, order)
        width = max(2, members.shape[1])  # Clarabel needs a column
        members, lower = widen(members, width), _lower_hessian(widen(program.squares, width))
        cost = (np.pad(program.cost, (0, width - program.width)) + constants(lower))[1:]
        self.scale = float(upscale(max(np.abs(cost).max(), np.abs(lower.data).max(initial=0))))
        upper, matrix = (lower[1:][:, 1:] * self.scale).T, (-members[:, 1:]).tocsc()
        self.form = StandardForm(upper, cost * self.scale, matrix, constants(members), cones)
        self.places = fixed + np.argsort(order)
        bounded = np.flatnonzero(np.isfinite(program.lower) & (program.lower != program.upper))
        at_zero = np.flatnonzero(program.lower[bounded] == 0)
        self.zero_bounds: tuple[Ints, Ints] = bounded[at_zero] - 1, fixed + len(order) + at_zero
        """The form's columns whose lower bound is zero, and the rows that say so."""


def _lower_hessian(squares: Matrix) -> Matrix:
    """The lower triangle of that of ‖squares @ x‖²."""
    if not squares.nnz:
        return empty(squares.shape[1], squares.shape[1])
    if squares.nnz > max(squares.shape) * squares.shape[1] / 10:
        return Matrix(np.tril(2 * (dense := squares.toarray()).T @ dense))
    return Matrix(sp.tril(2 * squares.T @ squares, format="csr")).sorted_indices()


def _members(program: ConicProgram, order: np.ndarray) -> tuple[Matrix, list[object], int]:
    """Expressions that must lie in a product of Clarabel's cones, those cones, and where the rows start."""
    width = program.width
    is_fixed = program.lower == program.upper
    fixed = np.flatnonzero(is_fixed)[1:]
    is_fixed[0] = False
    bounds = bound_rows(np.where(is_fixed, -np.inf, program.lower), np.where(is_fixed, np.inf, program.upper))
    members = [picker(fixed, width) - picker(0 * fixed, width, program.lower[fixed]), -program.rows[order], -bounds]
    equalities = int(program.equality.sum())
    cones = [
        clarabel.ZeroConeT(len(fixed) + equalities),
        clarabel.NonnegativeConeT(len(order) - equalities + bounds.shape[0]),
    ]
    for cone in program.cones:
        if cone.order == 2:
            members.append(cone.rows)
            cones += [clarabel.SecondOrderConeT(cone.size)] * cone.count
            continue
        # ‖y‖_p ≤ t holds when shares s sum to t and each |y_i| ≤ s_i^(1/p) t^(1 − 1/p).
        entries = np.flatnonzero(np.arange(cone.rows.shape[0]) % cone.size)
        size, owner = len(entries), entries // cone.size
        shares = picker(width + np.arange(size), width + size)
        width += size
        members.append(add(cone.rows[:: cone.size], -sum_rows(shares, owner, cone.count)))
        triples = np.column_stack([np.arange(size), size + owner * cone.size, size + entries])
        members.append(stack([shares, cone.rows])[triples.ravel()])
        cones += [clarabel.ZeroConeT(cone.count), *[clarabel.PowerConeT(1 / cone.order)] * size]
    members.append(program.exponentials)
    cones += [clarabel.ExponentialConeT()] * (program.exponentials.shape[0] // 3)
    return stack(members, width), cones, len(fixed)
