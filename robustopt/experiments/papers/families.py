"""Families of instances that show what a class of policies can lose."""

import math

import numpy as np
import pyomo.core as pyo

import robustopt as ro
from robustopt import models
from robustopt.experiments import Report, experiment

POLICIES = ["affine", "exact"]


def simplex_and_two_points(m: int) -> ro.Problem:
    halves = np.repeat(np.eye(2), m // 2, axis=1) / math.sqrt(m)
    demands = ro.ConvexHull(np.vstack([np.zeros(m), np.eye(m), halves]))
    return models.covering(None, np.where(np.eye(m), 1, 1 / math.sqrt(m)), 0, 1, demands)


def cover_halves(m: int, policy: str) -> float:
    return simplex_and_two_points(m).solve(policy).objective


def cover_a_simplex(rng: np.random.Generator, m: int = 8) -> float:
    problem = models.covering(None, np.eye(m) + rng.random((m, m)), 0, 1, ro.ConvexHull(rng.random((m + 1, m))))
    return problem.solve("affine").objective / problem.solve("exact").objective - 1


@experiment(
    "Affine rules on a simplex, and on two more points",
    "Bertsimas and Goyal (2012), On the power and limitations of affine policies in two-stage adaptive optimization.",
)
def affine_limits(report: Report) -> None:
    costs = report.sweep(cover_halves, {"m": [10, 16, 20], "policy": POLICIES}).set_index(["policy", "m"])["value"]
    for m, affine in ((10, "1.14372"), (16, "1.23077"), (20, "1.27322")):
        report.compare(f"affine, m = {m}", costs["affine", m], affine, "computed")
        report.compare(f"exact, m = {m}", costs["exact", m], "1.00000", "computed")
    excess, ratios = report.sweep(cover_a_simplex, {}, 10)["value"].abs().max(), costs["affine"] / costs["exact"]
    report.finding("Affine rules are optimal on a simplex.", excess < 1e-6, f"Within {excess:.0e} on 10 random ones.")
    evidence = f"Affine over exact is {ratios.min():.3f} to {ratios.max():.3f}."
    report.finding("With two more extreme points they are not.", ratios.min() > 1 + 1e-6, evidence)


def bipartite_network(m: int) -> ro.Problem:
    half, model = range(m // 2), pyo.ConcreteModel()
    model.free, model.paid = pyo.Var(half, bounds=(0, 1)), pyo.Var(half, bounds=(0, 1))
    model.ship = pyo.Var(half, half, within=pyo.NonNegativeReals)
    model.demand = pyo.Param([0, 1], half, mutable=True)
    model.first = pyo.Constraint(half, rule=lambda b, i: b.free[i] - sum(b.ship[i, :]) >= b.demand[0, i])
    model.second = pyo.Constraint(half, rule=lambda b, j: b.paid[j] + sum(b.ship[:, j]) >= b.demand[1, j])
    model.cost = pyo.Objective(expr=sum(model.paid.values()))
    problem = ro.Problem(model)
    problem.uncertain(model.demand, ro.Budget(0, 1, m / 2, direction="up"))
    problem.adjustable(model.ship)
    return problem


def ship_between_halves(m: int, policy: str) -> float:
    return bipartite_network(m).solve(policy).objective


@experiment(
    "A network on which affine rules are arbitrarily bad",
    "El Housni and Goyal (2021), On the optimality of affine policies for budgeted uncertainty sets.",
)
def affine_gap(report: Report, sizes: tuple[int, ...] = (4, 6, 10)) -> None:
    if any(m % 2 for m in sizes):
        raise ro.ModelError("`sizes` has an odd number, but the network has two equal halves; give even ones.")
    costs = report.sweep(ship_between_halves, {"m": sizes, "policy": POLICIES}).set_index(["policy", "m"])["value"]
    for m in sizes:
        report.compare(f"affine, m = {m}", costs["affine", m], f"{m / 2 - 1:.4f}")
        report.compare(f"exact, m = {m}", costs["exact", m], "0.0000")
    report.note("The references are the paper's formulas: m/2 − 1 for affine rules, and 0 for the best policy.")


def nearest_corner(size: int) -> ro.Problem:
    model = pyo.ConcreteModel()
    model.y, model.z = pyo.Var(range(size), within=pyo.Binary), pyo.Param(range(size), mutable=True)
    model.near = pyo.Constraint(range(size), rule=lambda b, q: (-0.5, b.y[q] - b.z[q], 0.5))
    problem = ro.Problem(model)
    problem.uncertain(model.z, ro.Box(0, 1))
    problem.adjustable(model.y)
    return problem


def round_with_plans(size: int, plans: int) -> str:
    result = nearest_corner(size).solve(ro.KAdaptable(plans))
    return "feasible" if result.has_solution else str(result.status)


@experiment(
    "A problem that needs a plan for every corner",
    "Hanasusanto, Kuhn and Wiesemann (2015), K-adaptability in two-stage robust binary programming.",
)
def plans_needed(report: Report, sizes: tuple[int, ...] = (1, 2)) -> None:
    table = report.sweep(round_with_plans, [{"size": q, "plans": [2**q - 1, 2**q]} for q in sizes])
    for size, plans, ours in table[["size", "plans", "value"]].itertuples(index=False):
        report.compare(f"Q = {size}, K = {plans}", ours, "feasible" if plans == 2**size else "infeasible")


def two_buses(causal: bool) -> ro.Problem:
    buses = hours = range(2)
    model = pyo.ConcreteModel()
    model.output, model.later = pyo.Var(buses, hours), pyo.Param(buses, mutable=True)
    surplus = {(b, t): model.output[b, t] - (model.later[b] if t else 12) for b in buses for t in hours}
    model.balance = pyo.Constraint(hours, rule=lambda _, t: surplus[0, t] + surplus[1, t] == 0)
    model.line = pyo.Constraint(hours, rule=lambda _, t: (-1, surplus[0, t], 1))
    model.ramp = pyo.Constraint(
        buses, hours, rule=lambda m, b, t: (-1, m.output[b, t] - (m.output[b, 0] if t else 12), 1)
    )
    problem = ro.Problem(model)
    problem.uncertain(model.later, ro.Box(10, 15) & ro.Polyhedron(None, None, [1, 1], 25))
    problem.adjustable(model.output[:, 1] if causal else model.output)
    return problem


def dispatch_two_buses(causal: bool, policy: str) -> str:
    result = two_buses(causal).solve(policy)
    return "feasible" if result.has_solution else str(result.status)


@experiment(
    "A two-stage dispatch that no causal one can follow",
    "Lorca, Sun, Litvinov and Zheng (2016), Multistage adaptive robust optimization for the unit commitment problem.",
)
def causal_dispatch(report: Report) -> None:
    table = report.sweep(dispatch_two_buses, {"causal": [False, True], "policy": "exact"}).set_index("causal")
    report.compare("knowing both hours' loads", table["value"][False], "feasible")
    report.compare("knowing only the first", table["value"][True], "infeasible")
