"""Pyomo models under uncertainty sets."""

import logging
import math
from functools import partial

import affine_rules
import exact
import numpy as np
import pyomo.environ as pyo
from pyomo.contrib import pyros
from pyomo.repn.plugins.standard_form import LinearStandardFormCompiler
from scipy.optimize import linprog

import robustopt as ro
from features.registry import feature
from robustopt import models
from robustopt.modeling.reader import ModelArrays


def rules(family, rng, size):
    build, declare, peer = family(size, int(rng.integers(3 if family is affine_rules.inventory else 10**6)))
    return (build, partial(affine_rules.solve_ours, declare)), (peer, affine_rules.solve_peer)


for name, family, sizes in (
    ("Affine covering", affine_rules.covering, (8, 20, 44)),
    ("Affine inventory", affine_rules.inventory, (6, 16, 34)),
    ("Affine lot-sizing", affine_rules.lot_sizing, (5, 12, 26)),
    ("Static uncertain matrix", affine_rules.uncertain_matrix, (25, 70, 220)),
):
    feature(name, "Pyomo", "RSOME", *sizes)(partial(rules, family))


@feature("Exact covering", "Pyomo", "textbook loop", 6, 12, 18, tolerance=1e-5)
def exact_covering(rng, size):
    build, arrays = exact.covering(size, int(rng.integers(10**6)))
    return (build, lambda problem: problem.solve("exact").objective), lambda: exact.textbook(arrays, 600)[1]


@feature("Exact location", "Pyomo", "textbook loop", 4, 8, 25, tolerance=1e-5)
def exact_location(rng, size):
    while True:
        try:
            build, arrays = exact.location(size, int(rng.integers(10**6)), 0.3)
        except AssertionError:  # too little capacity
            continue
        break
    return (build, lambda problem: problem.solve("exact").objective), lambda: exact.textbook(arrays, 600)[1]


@feature("Reading a model, nonzeros", "Pyomo", "Pyomo's standard form", 10_000, 100_000, 1_000_000)
def reading(rng, size):
    count, m = size // 100, pyo.ConcreteModel()
    m.x, m.z = pyo.Var(range(count)), pyo.Param(range(count), mutable=True, initialize=1)
    rows = [zip(rng.permutation(count)[:100].tolist(), rng.random(100).tolist(), strict=True) for _ in range(count)]
    m.row = pyo.Constraint(range(count), rule=lambda m, i: sum(a * m.x[j] for j, a in rows[i]) <= m.z[i])
    m.cost = pyo.Objective(expr=0 * m.x[0])
    return (
        lambda: ModelArrays(m, list(m.z.values())).rows(np.ones(count)).base[:, 1:].sum(),
        lambda: LinearStandardFormCompiler().write(m, format="MIXED_STANDARD_FORM").A.sum(),
    )


def covering_instance(rng, size):
    """The matrix and the budget of a covering problem, and a function that builds it."""
    B, budget = exact.covering_matrix(size, int(rng.integers(10**6))), math.sqrt(size)
    return B, budget, lambda: models.covering(B, B, 1, 1, ro.Budget(0, 1, budget, direction="up"))


@feature("Writing a counterpart", "Pyomo", "RSOME, to arrays", 8, 20, 44)
def writing(rng, size):
    problem, peer = covering_instance(rng, size)[2](), affine_rules.covering(size, 0)[2]
    return lambda: bool(problem.counterpart("affine").nvariables()), (peer, lambda model: bool(model.do_math()))


@feature("`verify`", "Pyomo", "an LP a row", 8, 20, 44)
def verifying(rng, size):
    B, budget, build = covering_instance(rng, size)
    result = (problem := build()).solve("affine")
    x, rule = result.value(problem.model.x).to_numpy(), result.rule(problem.model.y).to_numpy()
    rows = np.vstack([np.column_stack([-B @ x, np.eye(size)]) - B @ rule, -rule])

    def peer():
        return max(0, *(row[0] - linprog(-row[1:], [np.ones(size)], [budget], bounds=(0, 1)).fun for row in rows))

    return (lambda: problem.solve("affine"), lambda own: own.verify()), peer


@feature("`evaluate`, samples", "Pyomo", "Pyomo, a sample at a time", 100, 10_000, 100_000)
def evaluating(rng, size):
    result, samples = (problem := covering_instance(rng, 12)[2]()).solve("affine"), rng.random((size, 12)) / 4
    m, rule = problem.model, result.rule(problem.model.y).to_numpy()
    result.load()

    def peer():
        costs = []
        for sample in samples:
            m.h.store_values(dict(enumerate(sample)))
            m.y.set_values(dict(enumerate(rule[:, 0] + rule[:, 1:] @ sample)), skip_validation=True)
            costs.append((pyo.value(m.cost), min(row.slack() for row in m.cover.values()))[0])
        return np.mean(costs)

    return lambda: result.evaluate(samples)["cost"].mean(), peer


@feature("A path of 6 budgets", "Pyomo", "RSOME", 6, 14, 28)
def budget_path(rng, size):
    B, budgets = exact.covering_matrix(size, int(rng.integers(10**6))), np.linspace(1, size / 2, 6)

    def ours(model):
        problems = [ro.Problem(model) for _ in budgets]
        for problem, budget in zip(problems, budgets, strict=True):
            problem.uncertain(model.h, ro.Budget(0, 1, budget, direction="up"))
            problem.adjustable(model.y)
        return sum(problem.solve("affine").objective for problem in problems)

    return (
        (lambda: models.covering(B, B, 1, 1, ro.Box(0, 1)).model, ours),
        (
            lambda: [affine_rules.rsome_covering(B, b) for b in budgets],
            lambda all: sum(map(affine_rules.solve_peer, all)),
        ),
    )


@feature("Affine covering", "Pyomo", "PyROS", 3, 6, 12, tolerance=1e-3)
def against_pyros(rng, size):
    _, budget, build = covering_instance(rng, size)

    def peer(m):
        logging.disable(logging.WARNING)
        highs, demands = pyo.SolverFactory("appsi_highs"), pyros.CardinalitySet([0] * size, [1] * size, budget)
        m.h.store_values(0)
        options = {"decision_rule_order": 1, "solve_master_globally": True, "bypass_local_separation": True}
        found = pyo.SolverFactory("pyros").solve(
            m, [m.x], [m.y], [m.h], demands, highs, highs, objective_focus=pyros.ObjectiveType.worst_case, **options
        )
        return found.final_objective_value

    return (build, lambda problem: problem.solve("affine").objective), (lambda: build().model, peer)
