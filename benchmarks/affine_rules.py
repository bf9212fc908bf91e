"""Affine rules against RSOME, from a built model to a result: python benchmarks/affine_rules.py [NAME ...]

Both run HiGHS. Our time starts from the Pyomo model, and includes declaring the set and verifying the rule.
RSOME's starts from its finished model. The script fails if two objectives differ.
"""

import math
import sys
from functools import partial

import numpy as np
import pyomo.environ as pyo
import rsome
from measure import print_row, print_setting, timed
from rsome import ro as rso

import robustopt as ro
from robustopt import models


def covering(m, seed):
    """The budget instances of Ben-Tal, El Housni and Goyal."""
    rng = np.random.default_rng(seed)
    B = np.eye(m) + np.abs(rng.normal(size=(m, m))) / math.sqrt(m)
    budget = rng.uniform(1, 2) * math.sqrt(m)
    demands = ro.Budget(0, 1, budget, direction="up")

    def declare(problem, model):
        problem.uncertain(model.h, demands)
        problem.adjustable(model.y)

    return lambda: models.covering(B, B, 1, 1, demands).model, declare, lambda: rsome_covering(B, budget)


def rsome_covering(B, budget):
    model = rso.Model()
    x, y, h = model.dvar(len(B)), model.ldr(len(B)), model.rvar(len(B))
    y.adapt(h)
    model.minmax(x.sum() + y.sum(), (h >= 0, h <= 1, h.sum() <= budget))
    model.st(B @ x + B @ y >= h, x >= 0, y >= 0)
    return model


def lot_sizing(n, seed):
    """The instances of Bertsimas and de Ruiter."""
    sites = np.random.default_rng(seed).uniform(0, 10, (n, 2))
    distance = np.linalg.norm(sites[:, None] - sites, axis=2)
    demands = ro.Budget(0, 20, math.sqrt(n), direction="up")

    def declare(problem, model):
        problem.uncertain(model.demand, demands)
        problem.adjustable(model.ship)

    def peer():
        model = rso.Model()
        stock, ship, demand = model.dvar(n), model.ldr((n, n)), model.rvar(n)
        ship.adapt(demand)
        cost = 20 * stock.sum() + (distance * ship).sum()
        model.minmax(cost, (demand >= 0, demand <= 20, demand.sum() <= 20 * math.sqrt(n)))
        model.st(stock + ship.sum(axis=0) - ship.sum(axis=1) >= demand, ship >= 0, stock >= 0, stock <= 20)
        return model

    return lambda: models.lot_sizing(distance, 20, 20, demands).model, declare, peer


def inventory(periods, seed):
    deviation = (0.2, 0.1, 0.05)[seed]
    season = 1 + 0.5 * np.sin(np.pi * np.arange(periods) / 12)
    low, high = 1000 * season * (1 - deviation), 1000 * season * (1 + deviation)

    def declare(problem, model):
        problem.uncertain(model.demand, ro.Box(low, high))
        for t in range(periods):
            problem.adjustable([model.make[i, t] for i in range(3)], [model.demand[s] for s in range(t)])

    def peer():
        model = rso.Model()
        make, demand = model.ldr((3, periods)), model.rvar(periods)
        for t in range(1, periods):
            make[:, t].adapt(demand[:t])
        model.minmax((np.outer([1, 1.5, 2], season) * make).sum(), (demand >= low, demand <= high))
        stock = 500 + np.tri(periods) @ (make.sum(axis=0) - demand)
        model.st(make >= 0, make <= 567, make.sum(axis=1) <= 13_600 * periods / 24, stock >= 500, stock <= 2000)
        return model

    return lambda: models.inventory(deviation, 1, periods).model, declare, peer


def uncertain_matrix(n, seed):
    """A static packing problem in which every coefficient of n / 5 rows is uncertain, with a budget a row."""
    rng, m = np.random.default_rng(seed), n // 5
    A, gains = rng.uniform(1, 10, (m, n)), rng.uniform(1, 10, n)

    def build():
        model = pyo.ConcreteModel()
        model.x, model.a = pyo.Var(range(n), bounds=(0, 1)), pyo.Param(range(m), range(n), mutable=True)
        model.room = pyo.Constraint(range(m), rule=lambda _, i: sum(model.a[i, j] * model.x[j] for j in range(n)) <= n)
        model.gain = pyo.Objective(expr=sum(gains[j] * model.x[j] for j in range(n)), sense=pyo.maximize)
        return model

    def declare(problem, model):
        for i in range(m):
            problem.uncertain([model.a[i, j] for j in range(n)], ro.Budget(A[i], 0.2 * A[i], math.sqrt(n)))

    def peer():
        model = rso.Model()
        x, z = model.dvar(n), model.rvar(n)
        model.max(gains @ x)
        model.st(((A + 0.2 * A * z) @ x <= n).forall(abs(z) <= 1, rsome.norm(z, 1) <= math.sqrt(n)), x >= 0, x <= 1)
        return model

    return build, declare, peer


FAMILIES = {
    "covering": (covering, [10, 30, 50]),
    "inventory": (inventory, [12, 24, 36]),
    "lot-sizing": (lot_sizing, [8, 20, 30]),
    "uncertain-matrix": (uncertain_matrix, [50, 200, 300]),
}


def solve_ours(declare, model):
    problem = ro.Problem(model)
    declare(problem, model)
    return problem.solve("affine").objective


def solve_peer(model):
    model.solve(display=False)
    return model.get()


def main(names):
    print_setting("rsome")
    print_row("model", "size", "robustopt s", "RSOME s", "ratio", "least ratio", "largest difference", header=True)
    for name in names or FAMILIES:
        family, sizes = FAMILIES[name]
        for size in sizes:
            runs = []
            for seed in range(3):
                build, declare, peer = family(size, seed)
                ours = timed(build, partial(solve_ours, declare))
                repeats = 5 if ours[0] < 0.5 else 1
                ours = timed(build, partial(solve_ours, declare), repeats)
                theirs = timed(peer, solve_peer, repeats)
                runs.append((ours[0], theirs[0], abs(ours[1] / theirs[1] - 1)))
            ours, theirs, differences = np.array(runs).T
            ratios = f"{theirs.sum() / ours.sum():.1f}", f"{(theirs / ours).min():.1f}"
            print_row(name, size, f"{ours.mean():.3f}", f"{theirs.mean():.3f}", *ratios, f"{differences.max():.0e}")
            if differences.max() > 1e-6:
                sys.exit(f"The objectives of {name} {size} differ.")


if __name__ == "__main__":
    main(sys.argv[1:])
