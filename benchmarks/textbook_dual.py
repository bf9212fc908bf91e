"""The Wasserstein dual as papers print it, in CVXPY: every sample and piece has its own multipliers."""

import itertools

import cvxpy as cp
import numpy as np


def textbook_value(maxima, ball, criterion):
    """For the ``Maxima`` and ``Ball`` of tests/random_distributional.py."""
    terms, pieces, size, _ = maxima.slopes.shape
    x, heights, threshold, price = (
        cp.Variable(2),
        cp.Variable(len(ball.weights)),
        cp.Variable(),
        cp.Variable(nonneg=True),
    )
    full, tail, dual = cp.hstack([1, x]), 1 - criterion.level, {1: np.inf, 2: 2, np.inf: 1}[ball.norm]
    branches = [
        (criterion.mean, criterion.cvar),
        (criterion.mean + criterion.cvar / tail, criterion.cvar * (1 - 1 / tail)),
    ]
    rows = [cp.abs(x) <= 1]
    choices = itertools.product(range(pieces), repeat=terms)
    for choice, (factor, offset), (i, sample) in itertools.product(choices, branches, enumerate(ball.samples)):
        slope = factor * sum(maxima.slopes[t, k] for t, k in enumerate(choice)) @ full
        value = (
            factor * (maxima.cost @ x + sum(maxima.base[t, k] for t, k in enumerate(choice)) @ full)
            + offset * threshold
        )
        if len(ball.b):
            faces = cp.Variable(len(ball.b), nonneg=True)
            slope, value = slope - ball.A.T @ faces, value + ball.b @ faces
        if np.isfinite(ball.disc):
            outward = cp.Variable(size)
            slope, value = slope - outward, value + ball.disc * cp.norm(outward)
        rate, value = cp.norm(np.linalg.inv(ball.stretch).T @ slope, dual), value + slope @ sample
        if ball.order == 1:
            rows += [rate <= price, value <= heights[i]]
        else:
            gain = ball.radius * rate if ball.order == np.inf else cp.quad_over_lin(ball.radius * rate / 2, price)
            rows.append(value + gain <= heights[i])
    objective = cp.Minimize(ball.weights @ heights + price * (ball.radius if ball.order == 1 else 1))
    fixings = [[x[0] == value] for value in (-1, 0, 1)] if maxima.integer else [[]]
    return min(
        cp.Problem(objective, rows + fixing).solve("CLARABEL", tol_gap_abs=1e-9, tol_gap_rel=1e-9) for fixing in fixings
    )
