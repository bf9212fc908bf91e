"""Single instances with published optima."""

import math
from typing import Any

import numpy as np
import pyomo.core as pyo

import robustopt as ro
from robustopt import models
from robustopt.experiments import Report, experiment

# (policy, deviation, lag): the worst case, solved independently
INVENTORY = {
    ("affine", 0.025, 1): "35,104.67",
    ("affine", 0.05, 1): "36,389.47",
    ("affine", 0.1, 1): "38,990.24",
    ("affine", 0.2, 0): "44,198.65",
    ("affine", 0.2, 2): "44,582.50",
    ("affine", 0.2, 3): "infeasible",
    ("static", 0.025, 1): "35,279.10",
    ("static", 0.05, 1): "infeasible",
}


def plan_inventory(policy: str, deviation: float, lag: int) -> dict[str, Any]:
    problem = models.inventory(deviation, lag)
    result = problem.solve(policy, cheapest_at_nominal=True)
    if not result.has_solution:
        return {"worst": str(result.status)}
    return {"worst": result.objective, "nominal": result.value(problem.model.cost)}


@experiment(
    "Seasonal inventory under affine rules",
    "Ben-Tal, Goryashko, Guslitzer and Nemirovski (2004), Adjustable robust solutions of uncertain linear programs. "
    "The published figures are those that the RSOME manual gives after de Ruiter, Brekelmans and den Hertog (2016).",
)
def inventory(report: Report) -> None:
    cases = [("affine", 0.2, 1), *INVENTORY]
    table = report.sweep(plan_inventory, [{"policy": p, "deviation": d, "lag": lag} for p, d, lag in cases])
    table = table.set_index(["policy", "deviation", "lag"])
    report.compare("affine, ±20%, lag 1", table["worst"][cases[0]], "44,272.83")
    report.compare("its least nominal cost", table["nominal"][cases[0]], "35,076.74")
    for (policy, deviation, lag), worst in INVENTORY.items():
        name = f"{policy}, ±{100 * deviation:g}%" + f", lag {lag}" * (policy == "affine")
        report.compare(name, table["worst"][policy, deviation, lag], worst, "computed")
    report.note("Each figure is a worst-case cost. Production in period t sees the demands up to t − lag.")


def three_sites(demands: ro.UncertaintySet) -> ro.Problem:
    transport = [[22, 33, 24], [33, 23, 30], [20, 25, 27]]
    return models.facility_location(transport, [400, 414, 326], [18, 25, 20], 800, demands)


def locate(policy: str) -> float:
    base = [206, 274, 220]
    demands = ro.Budget(base, 40, 1.8, direction="up") & ro.Budget(base, 40, 1.2, weights=[1, 1, 0])
    return three_sites(demands).solve(policy).objective


@experiment(
    "Two-stage location and transportation",
    "Zeng and Zhao (2013), Solving two-stage robust optimization problems using a column-and-constraint generation "
    "method. The figure is as reimplementations of the paper give it.",
)
def location(report: Report) -> None:
    costs = report.sweep(locate, {"policy": ["nominal", "static", "affine", "exact"]}).set_index("policy")["value"]
    report.compare("exact worst case", costs["exact"], "33,680")
    report.tables["Policies"] = costs.to_frame("objective")
    report.note("The number of iterations depends on how ties are broken, and is not compared.")


WEALTH = "1.200000 1.170890 1.160109 1.152676 1.147281 1.142156 1.137032 1.131908 1.126784 1.126685"
EXPECTED = "1.200 1.184 1.178 1.172 1.168 1.168 1.168 1.168 1.168 1.150"


_STOCKS = np.arange(1, 151)
_MEAN, _DEVIATION = 1.15 + 0.05 * _STOCKS / 150, 0.05 / 450 * np.sqrt(2 * _STOCKS * 150 * 151)


def stock_portfolio(budget: float) -> ro.Problem:
    model = pyo.ConcreteModel()
    model.share = pyo.Var(range(len(_STOCKS)), within=pyo.NonNegativeReals)
    model.gain = pyo.Param(range(len(_STOCKS)), mutable=True)
    model.invested = pyo.Constraint(expr=sum(model.share.values()) == 1)
    model.wealth = pyo.Objective(expr=pyo.sum_product(model.gain, model.share), sense=pyo.maximize)
    problem = ro.Problem(model)
    problem.uncertain(model.gain, ro.Budget(_MEAN, _DEVIATION, budget))
    return problem


def invest(budget: float) -> dict[str, float]:
    result = (problem := stock_portfolio(budget)).solve("static", gap=1e-8)
    shares = result.value(problem.model.share).to_numpy()
    return {"worst": result.objective, "expected": _MEAN @ shares, "spread": np.linalg.norm(_DEVIATION * shares)}


@experiment(
    "The price of robustness in a portfolio of 150 stocks",
    "Bertsimas and Sim (2004), The price of robustness. The published figure is as the RSOME manual gives it.",
)
def portfolio(report: Report) -> None:
    table = report.sweep(invest, {"budget": range(0, 50, 5)}).set_index("budget").drop(columns="replication")
    report.compare("worst return, budget 5", table["worst"][5], "1.1709")
    for budget, wealth in zip(range(0, 50, 5), WEALTH.split(), strict=True):
        report.compare(f"worst return, budget {budget}", table["worst"][budget], wealth, "computed")
    for budget, expected in zip(range(0, 50, 5), EXPECTED.split(), strict=True):
        report.compare(f"expected return, budget {budget}", table["expected"][budget], expected, "unconfirmed")
    table[["expected", "worst"]].plot(ax=report.axes("returns", "Budget", "Return"), xlabel="Budget", marker="o")


DISTANCES = [
    [0, 4, 3, 2, 2, 2, 3, 5],
    [4, 0, 6, 5, 4, 4, 2, 8],
    [3, 6, 0, 1, 5, 2, 6, 2],
    [2, 5, 1, 0, 4, 1, 4, 3],
    [2, 4, 5, 4, 0, 4, 2, 7],
    [2, 4, 2, 1, 4, 0, 4, 4],
    [3, 2, 6, 4, 2, 4, 0, 7],
    [5, 8, 2, 3, 7, 4, 7, 0],
]


def stock_for_a_ball(policy: str) -> dict[str, float]:
    problem = models.lot_sizing(DISTANCES, 20, 20, ro.NormBall(0, 10 * math.sqrt(8)))
    result = problem.solve(ro.Exact(pieces=1) if policy == "exact" else policy)
    return {"objective": result.objective, "bound": result.bound}


@experiment(
    "Lot-sizing at eight sites, with demand in a ball",
    "Xu and Burer (2018), A copositive approach for two-stage adjustable robust optimization with uncertain right-hand "
    "sides.",
)
def ball_lot_sizing(report: Report) -> None:
    table = report.sweep(stock_for_a_ball, {"policy": ["affine", "exact"]}).set_index("policy")
    report.compare("affine worst case", table["objective"]["affine"], "1,950.8")
    low, high = table["bound"]["exact"], table["objective"]["exact"]
    meets = low <= 1794.05 and high >= 1573.75
    report.finding("The exact value lies in [1,573.8, 1,794.0].", meets, f"We prove [{low:,.1f}, {high:,.1f}].")
    report.note("The paper's upper bound is a semidefinite program, which is not solved here. Ours is a rule's cost.")
