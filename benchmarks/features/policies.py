"""Piecewise policies and the covering rules, against the same class of decisions written by hand."""

import affine_rules
import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
from rsome import ro as rso

import robustopt as ro
from features.registry import feature
from features.robust import covering_instance
from robustopt import models


def solving(policy):
    return lambda problem: problem.solve(policy).objective


@feature("Lifted covering", "Pyomo", "RSOME", 6, 14, 30)
def lifted(rng, size):
    B, budget, _ = covering_instance(rng, size)

    def peer():
        model = rso.Model()
        x, y, up, down = model.dvar(size), model.ldr(size), model.rvar(size), model.rvar(size)
        y.adapt(up)
        y.adapt(down)
        model.minmax(x.sum() + y.sum(), (up >= 0, down >= 0, up + down <= 1, (up + down).sum() <= budget))
        model.st(B @ x + B @ y >= 1 + up - down, x >= 0, y >= 0)
        return model

    return (
        (lambda: models.covering(B, B, 1, 1, ro.Budget(1, 1, budget)), solving(ro.Lifted(0))),
        (peer, affine_rules.solve_peer),
    )


@feature("Covering in 4 pieces", "Pyomo", "RSOME, given each round's pieces", 5, 10, 20)
def partitioned(rng, size):
    (B, budget, build), stages = covering_instance(rng, size), set()
    build().solve(ro.Partitioned(4), progress=lambda report: stages.add(report.stage))
    rounds = [build().solve(ro.Partitioned(count)).pieces for count in range(1, 5) if f"{count} piece(s)" in stages]

    def peer(pieces):
        model = rso.Model()
        x, worst, h = model.dvar(size), model.dvar(), model.rvar(size)
        model.min(x.sum() + worst)
        for lower, upper in zip(*(pieces[side].to_numpy().clip(0, 1) for side in ("lower", "upper")), strict=True):
            (y := model.ldr(size)).adapt(h)
            piece = h >= lower, h <= upper, h.sum() <= budget
            model.st(x >= 0, *(row.forall(piece) for row in (B @ x + B @ y >= h, y >= 0, y.sum() <= worst)))
        return model

    theirs = lambda: list(map(peer, rounds)), lambda all: min(map(affine_rules.solve_peer, all))
    return (build, solving(ro.Partitioned(4))), theirs


@feature("Fast affine covering", "Pyomo", "RSOME", 8, 25, 80)
def fast_affine(rng, size):
    B, budget, build = covering_instance(rng, size)

    def peer():
        model, covers = rso.Model(), np.eye(size)[B.argmax(axis=1)].T / B.max(axis=1)
        x, start, scale, h = model.dvar(size), model.dvar(size), model.dvar(size), model.rvar(size)
        y = start + covers @ (scale * h)
        model.minmax(x.sum() + y.sum(), (h >= 0, h <= 1, h.sum() <= budget))
        model.st(B @ x + B @ y >= h, x >= 0, y >= 0, scale >= 0)
        return model

    return (build, solving("fast-affine")), (peer, affine_rules.solve_peer)


@feature("Simplex covering", "Pyomo", "CVXPY, the two programs alone", 8, 20, 44, tolerance=0.05)
def simplex(rng, size):
    """The peer's value is the worst case on the simplex. Ours is that on the set itself, which can be lower."""
    B, budget, build = covering_instance(rng, size)
    counts = np.arange(1, size + 1)
    totals, mean = np.minimum(counts, budget), budget / size
    base = min(1, mean * (totals / (1 + mean * counts)).max())

    def value(base):
        vertices = base + (totals - base * counts).max() * np.eye(size, size + 1, 1)
        x, y = cp.Variable((size, 1), nonneg=True), cp.Variable((size, size + 1), nonneg=True)
        cost = cp.sum(x) + cp.max(cp.sum(y, axis=0))
        return cp.Problem(cp.Minimize(cost), [B @ x + B @ y >= vertices]).solve("HIGHS")

    return (build, solving("simplex")), lambda: min(value(base), value(0))


@feature("Two plans for a selection, items", "Pyomo", "CVXPY, one integer program", 6, 10, 20, tolerance=1e-5)
def two_plans(rng, size):
    usual, extra, wanted, budget = rng.uniform(1, 2, size), rng.uniform(0.5, 2, size), size // 3, 2

    def build():
        m = pyo.ConcreteModel()
        m.price, m.take = pyo.Param(range(size), mutable=True), pyo.Var(range(size), within=pyo.Binary)
        m.enough = pyo.Constraint(expr=sum(m.take.values()) >= wanted)
        m.cost = pyo.Objective(expr=pyo.sum_product(m.price, m.take))
        (problem := ro.Problem(m)).uncertain(m.price, ro.Budget(usual, extra, budget, direction="up"))
        problem.adjustable(m.take)
        return problem

    def peer():
        """Hanasusanto, Kuhn and Wiesemann's dual, in which ``mixed`` is each plan times its weight."""
        plans, weights = cp.Variable((2, size), boolean=True), cp.Variable((2, 1), nonneg=True)
        mixed, price, excess = (cp.Variable(shape, nonneg=True) for shape in ((2, size), (), size))
        use = cp.sum(mixed, axis=0)
        rows = [cp.sum(plans, axis=1) >= wanted, cp.sum(weights) == 1, mixed >= weights + plans - 1, mixed <= plans]
        rows += [mixed <= weights, cp.multiply(extra, use) <= price + excess]
        cost = usual @ use + budget * price + cp.sum(excess)
        return cp.Problem(cp.Minimize(cost), rows).solve("HIGHS", mip_rel_gap=1e-6)

    return (build, solving(ro.KAdaptable(2))), peer
