"""Minimise a smooth function by L-BFGS from an approximate Hessian, which is renewed only when progress is slow."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.estimators.methods.linear_systems import Solver, factored

_MOST_STEPS, _PATIENCE = 100, 10
_COLUMNS_A_STEP = 10  # a Hessian costs about one step for each this many columns


class Point(NamedTuple):
    """``slopes`` are those of each row's loss. ``hessian`` gives an upper triangle, and need only be near."""

    x: Floats
    value: float
    gradient: Floats
    slopes: Floats
    hessian: Callable[[], Floats]


Function = Callable[[Floats], Point | None]
"""None outside its domain."""


def descend(at: Function, start: Floats, retreats: int) -> Iterator[tuple[Point, float]]:
    """Each point, and about twice what is left to gain there. It ends where rounding stalls it, or when it has
    had to shorten more steps than ``retreats``, as at a kink."""
    point, decrements = at(start), [np.inf] * _PATIENCE
    pairs: list[tuple[Floats, Floats, float]] = []
    solve = None
    while point is not None and len(decrements) < _MOST_STEPS:
        step = None if solve is None else _step(point.gradient, solve, pairs)
        is_due = len(pairs) * _COLUMNS_A_STEP >= len(start)
        if step is None or (is_due and -(step @ point.gradient) > decrements[-1] / 20):
            solve, pairs = factored(point.hessian()), []
            step = _step(point.gradient, solve, pairs)
        decrements.append(-float(step @ point.gradient))
        yield point, decrements[-1]
        if not 0 < min(decrements[-_PATIENCE:]) < min(decrements[:-_PATIENCE]) / 2:
            return
        while (trial := at(point.x + step)) is None or not _descends(point, trial, -float(step @ point.gradient)):
            if (retreats := retreats - 1) < 0:
                return
            step = step / 3
        if (bend := float(step @ (turn := trial.gradient - point.gradient))) > 0:
            pairs.append((step, turn, bend))
        point = trial


def _step(gradient: Floats, solve: Solver, pairs: list[tuple[Floats, Floats, float]]) -> Floats:
    step, shares = -gradient, []
    for move, turn, bend in reversed(pairs):
        shares.append(move.dot(step) / bend)
        step -= shares[-1] * turn
    step = solve(step)
    for (move, turn, bend), share in zip(pairs, reversed(shares), strict=True):
        step += (share - turn.dot(step) / bend) * move
    return step


def _descends(point: Point, trial: Point, decrement: float) -> bool:
    """Once the values differ only by rounding, the slope decides."""
    return trial.value < point.value * (1 - 1e-12) - 0.1 * decrement or (
        trial.value <= point.value * (1 + 1e-12) and float(trial.gradient @ (trial.x - point.x)) <= 0.8 * decrement
    )
