"""Chance constraints: under every distribution in the set, some rows all hold with probability 1 − risk or more."""

import math
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from robustopt.ambiguity.criteria import CVaR
from robustopt.ambiguity.divergence import DivergenceBall
from robustopt.ambiguity.family import Ambiguity, Bound, Sampled
from robustopt.ambiguity.loss import Maximum
from robustopt.ambiguity.moments import MomentSet
from robustopt.ambiguity.wasserstein import WassersteinBall
from robustopt.conic.builder import Builder
from robustopt.conic.limits import check_deadline
from robustopt.conic.sparse import (
    Floats,
    Matrix,
    add,
    as_constants,
    repeated,
    row_range,
    scale_rows,
    stack,
    weighted,
    widen,
)
from robustopt.errors import ModelError
from robustopt.solvers.control import Control, Status
from robustopt.solvers.highs import HighsModel

Form = Literal["auto", "exact", "cvar", "bonferroni"]


def check_chance(risk: float, form: str) -> None:
    if not isinstance(risk, int | float | np.floating) or not 0 < risk < 1:
        raise ModelError(f"`risk` is {risk!r}; give the probability of a violation, above 0 and below 1, such as 0.05.")
    if form not in get_args(Form):
        raise ModelError(f"The form {form!r} is unknown; use {', '.join(map(repr, get_args(Form)))}.")


@dataclass(frozen=True)
class Written:
    """How a chance constraint was written. If it is not ``exact`` it is conservative. ``limits`` must be at most 0."""

    form: str
    exact: bool
    limits: tuple[Bound, ...] = ()


def add_chance(builder: Builder, ambiguity: Ambiguity, rows: Maximum, risk: float, form: Form, name: str) -> Written:
    """Require that max(rows) ≤ 0 fails with at most ``risk``."""
    is_moments = isinstance(ambiguity, MomentSet)
    if rows.count > 1 and (form == "bonferroni" or (form == "auto" and is_moments)):
        each = [rows.take(np.array([j])) for j in range(rows.count)]
        written = [add_chance(builder, ambiguity, row, risk / rows.count, "auto", name) for row in each]
        return Written("bonferroni", False, tuple(limit for one in written for limit in one.limits))
    certain_slopes = not rows.slopes.indices.any()
    if isinstance(ambiguity, Sampled) and form != "cvar" and rows.count == 1 and certain_slopes:
        builder.rows(add(rows.base, as_constants(_margins(ambiguity, rows, risk))), role="chance")
        return Written("quantile", True)
    if isinstance(ambiguity, Sampled) and form == "exact":
        _add_integer_form(builder, ambiguity, rows, risk, name)
        return Written("integer", True)

    # The CVaR of one row is its worst quantile too, wherever two atoms can stand on either side of the mean.
    exact = isinstance(ambiguity, MomentSet) and rows.count == 1 and ambiguity.support.is_everything
    if form == "exact" and not exact:
        raise ModelError(f"{name} has an exact form under MeanCovariance only as one row with no support; {_INSTEAD}")
    if certain_slopes:
        sizes = np.linalg.norm(rows.certain[1], axis=1)
        rows = rows.take(np.arange(rows.count), 1 / np.where(sizes, sizes, 1.0))
    loss = ambiguity.arranged([rows])
    assert loss is not None
    return Written("cvar", exact, (ambiguity.bound(builder, loss, CVaR(1 - risk)),))


_INSTEAD = "use form='cvar' or 'bonferroni', which are conservative."


def _margins(ambiguity: Sampled, rows: Maximum, risk: float) -> Floats:
    """For each row with certain slopes, the least t that slopes·δ exceeds with at most ``risk``."""
    from scipy.optimize import brentq  # slow to load

    margins = np.zeros(rows.count)
    for j in range(rows.count):
        check_deadline()
        row = rows.take(np.array([j]))
        values = replace(row, base=as_constants([0.0])).values(ambiguity.samples)

        def excess(margin: float, row: Maximum = row) -> float:
            return ambiguity.probability(replace(row, base=as_constants([-margin]))) - risk * (1 + 1e-10)

        step = np.abs(values).max() or 1.0
        low, high = values.min() - step, values.max()
        while excess(high) > 0:
            low, high, step = high, high + step, 2 * step
        precision = 1e-12 * max(abs(low), abs(high))
        margins[j] = brentq(excess, low, high, xtol=precision, maxiter=500) + 2 * precision
    return margins


def _add_integer_form(builder: Builder, ambiguity: Sampled, rows: Maximum, risk: float, name: str) -> None:
    """A binary gives up on each sample. At order 1 the rest must be dear enough to move (Chen, Kuhn and Wiesemann,
    2024). What giving up allows a row follows from the ranges of its slopes, since some sample must hold."""
    ball = ambiguity if isinstance(ambiguity, WassersteinBall) and ambiguity.radius else None
    priced, certain_slopes = ball is not None and ball.ground.order < np.inf, not rows.slopes.indices.any()
    fits = ball is not None and ball.ground.order == 1 and ball.ground.support.is_everything
    if priced and not (fits and (certain_slopes or rows.count == 1)):
        raise ModelError(
            f"{name} has an exact form at order inf; and at order 1 with no support, as one row or with parameters "
            f"that multiply no variable. Otherwise {_INSTEAD}"
        )
    rows, samples, weights = rows.on(np.arange(len(ambiguity.origin))), ambiguity.samples, ambiguity.weights
    if ball is not None and priced and certain_slopes:
        rates = ball.ground.metric.rates(rows.certain[1])
        if not rates.all():
            raise ModelError(f"{name} has a row with no parameter that may move; declare that row by itself.")
        rows = rows.take(np.arange(rows.count), 1 / rates)

    largest = _largest(builder, rows.slopes, name).reshape(rows.count, -1)
    distances = np.maximum(samples - samples.min(axis=0), samples.max(axis=0) - samples)
    steepest = 0.0 if ball is None else ball.radius * largest @ ball.ground.metric.reach
    room = largest @ distances.T + np.reshape(steepest, (-1, 1))
    plain = repeated(Matrix(samples), rows.count) @ rows.slopes
    if ball is not None and not priced:
        plain = ball.lanes.add_every_value(builder, rows.slopes)
    if certain_slopes:  # each row must hold by itself too, which leaves far less to allow
        margins, slopes = _margins(ambiguity, rows, risk), rows.certain[1]
        builder.rows(add(rows.base, as_constants(margins)), role="chance_alone")
        moved = 0.0 if ball is None or priced else ball.radius * ball.ground.metric.rates(slopes)[:, None]
        room = np.maximum(0.0, slopes @ samples.T + moved - margins[:, None])

    row, sample = np.divmod(np.arange(room.size), len(samples))
    lost = builder.columns(len(samples), 0, 1, integer=True, role="given_up")
    values = add(rows.base[row], plain, -scale_rows(lost[sample], room.ravel()))
    allowed = ambiguity.reduced_risk(risk) if isinstance(ambiguity, DivergenceBall) else risk
    # Scaled so that the solver's tolerance cannot pass for a sample.
    builder.rows(add(weighted(lost, weights), as_constants([-allowed * (1 + 1e-9)])) / weights.min(), role="chance")
    if ball is None or not priced:
        return builder.rows(values, role="chance_sample")
    level, short = builder.columns(1, 0.0, role="safe_distance"), builder.columns(len(samples), 0.0, role="shortfall")
    counted = add(level[np.zeros(len(samples), dtype=np.intp)], -short)
    most = float((largest @ np.ptp(samples, axis=0)).max() + np.max(steepest) / risk)
    builder.rows(add(values, counted[sample]), role="chance_sample")
    builder.rows(add(counted, most * lost, as_constants(np.full(len(samples), -most))), role="chance_given_up")
    rate = ball.ground.metric.add_rates(builder, rows.slopes[: rows.size])
    return builder.rows(add(ball.radius * rate, weighted(short, weights), -risk * level), role="chance_budget")


def _largest(builder: Builder, expressions: Matrix, name: str) -> Floats:
    """A bound on each expression's size: from the columns' bounds, or else from the linear rows so far."""
    largest = np.abs(row_range(expressions, builder.lower, builder.upper)).max(axis=0)
    if not np.isinf(largest).any():
        return largest
    program = replace(builder.build().relaxed(), cones=(), exponentials=stack([]))
    model = HighsModel(program)
    for i in np.flatnonzero(np.isinf(largest)):
        check_deadline()
        cost, ends = widen(expressions[[i]], program.width).toarray()[0], []
        for sign in (1, -1):
            model.set_cost(sign * cost)
            found = model.solve(Control())
            ends.append({Status.INFEASIBLE: 0.0, Status.UNBOUNDED: math.inf}.get(found.status, abs(found.bound)))
        largest[i] = max(ends) * (1 + 1e-6)
    if np.isinf(largest).any():
        raise ModelError(
            f"The exact form of {name} needs bounds on the variables that its parameters multiply, since no big-M is "
            f"guessed. Bound them, or {_INSTEAD}"
        )
    return largest
