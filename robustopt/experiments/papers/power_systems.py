"""Dispatch, power flow and unit commitment."""

import math
from typing import Any

import numpy as np

from robustopt import operations, opf, power
from robustopt.experiments import Report, experiment
from robustopt.experiments.papers.pglib import has_extras, ieee_case

THREE_UNITS = {
    "constant": [561, 310, 78],
    "linear": [7.92, 7.85, 7.97],
    "quadratic": [0.001562, 0.00194, 0.00482],
    "minimum": [150, 100, 50],
    "maximum": [600, 400, 200],
}


def dispatch_three_units(losses: bool) -> dict[str, Any]:
    found = operations.economic_dispatch(THREE_UNITS, 850, losses=[3e-5, 9e-5, 12e-5] if losses else 0)
    return {"mw": found.units["mw"], "price": found.price, "cost": found.objective}


@experiment(
    "Economic dispatch of three units",
    "Wood and Wollenberg, Power Generation, Operation, and Control, Example 3A, as a third party restates it.",
)
def three_unit_dispatch(report: Report) -> None:
    table = report.sweep(dispatch_three_units, {"losses": [False, True]}).set_index("losses")
    for unit, (ours, printed) in enumerate(zip(table["mw"][False], ("393.2", "334.6", "122.2"), strict=True), 1):
        report.compare(f"unit {unit}, MW", ours, printed)
    report.compare("marginal price", table["price"][False], "9.148")
    report.compare("cost with losses", table["cost"][True], "8,344.593", "computed")


# buses: the DC cost and the AC cost
BASELINES = {
    14: ("2.0515e3", "2.1781e3"),
    30: ("7.4728e3", "8.2085e3"),
    57: ("3.4773e4", "3.7589e4"),
    118: ("9.3101e4", "9.7214e4"),
    300: ("5.1785e5", "5.6522e5"),
}


def solve_flows(buses: int) -> dict[str, float]:
    system = ieee_case(buses)
    costs = {name: opf.dc_opf(system, susceptance=name).objective for name in ("powermodels", "matpower")}
    return {"DC": costs["powermodels"], "DC, as in MATPOWER": costs["matpower"], "AC": opf.ac_opf(system).objective}


@experiment("DC and AC optimal power flow", "The baselines of PGLib-OPF v23.07, under typical conditions; CC BY 4.0.")
def pglib_opf(report: Report) -> None:
    if not has_extras(report, "cases", "ac"):
        return
    table = report.sweep(solve_flows, {"buses": list(BASELINES)}).set_index("buses").drop(columns="replication")
    for buses, costs in BASELINES.items():
        for kind, cost in zip(("DC", "AC"), costs, strict=True):
            report.compare(f"{kind}, {buses} buses", table[kind][buses], cost)
    report.tables["Cost of an hour"] = table
    report.note("The DC baselines have the susceptance x/(r² + x²). The AC costs are local optima.")


# least and most MW; constant, linear and quadratic cost; minimum up and down hours; hot start cost; cold start hours
TEN_UNITS = [
    (150, 455, 1000, 16.19, 0.00048, 8, 4500, 5),
    (150, 455, 970, 17.26, 0.00031, 8, 5000, 5),
    (20, 130, 700, 16.6, 0.002, 5, 550, 4),
    (20, 130, 680, 16.5, 0.00211, 5, 560, 4),
    (25, 162, 450, 19.7, 0.00398, 6, 900, 4),
    (20, 80, 370, 22.26, 0.00712, 3, 170, 2),
    (25, 85, 480, 27.74, 0.00079, 3, 260, 2),
    (10, 55, 660, 25.92, 0.00413, 1, 30, 0),
    (10, 55, 665, 27.27, 0.00222, 1, 30, 0),
    (10, 55, 670, 27.79, 0.00173, 1, 30, 0),
]
DEMAND = [
    50 * d for d in (14, 15, 17, 19, 20, 22, 23, 24, 26, 28, 29, 30, 28, 26, 24, 21, 20, 22, 24, 28, 26, 22, 18, 16)
]


def ten_units(counts_down_time: bool) -> dict[str, Any]:
    """The case. A start is hot within the cold hours, to which the minimum down time may be added."""
    units = {}
    for number, (least, most, constant, linear, square, hours, hot, cold_hours) in enumerate(TEN_UNITS, 1):
        on, cold_from = int(number <= 2), cold_hours + 1 + hours * counts_down_time
        units[f"unit {number}"] = {
            **{f"ramp_{kind}_limit": most for kind in ("up", "down", "startup", "shutdown")},
            **{"power_output_minimum": least, "power_output_maximum": most, "power_output_t0": least * on},
            **{"time_up_minimum": hours, "time_down_minimum": hours, "must_run": 0},
            **{"unit_on_t0": on, "time_up_t0": hours * on, "time_down_t0": hours * (1 - on)},
            "startup": [{"lag": hours, "cost": hot}] * (cold_from > hours) + [{"lag": cold_from, "cost": 2 * hot}],
            "quadratic_production": {"constant": constant, "linear": linear, "quadratic": square},
        }
    case = {"time_periods": 24, "demand": DEMAND, "reserves": [mw / 10 for mw in DEMAND], "thermal_generators": units}
    return case | {"renewable_generators": {}}


def commit_ten_units(counts_down_time: bool) -> dict[str, Any]:
    result = power.unit_commitment(ten_units(counts_down_time), "nominal", gap=1e-8, samples=0).results[0]
    return {"cost": result.objective, "gap": result.gap}


@experiment(
    "Commitment of ten units with quadratic costs",
    "Kazarlis, Bakirtzis and Petridis (1996), A genetic algorithm solution to the unit commitment problem.",
)
def ten_unit_commitment(report: Report) -> None:
    table = report.sweep(commit_ten_units, {"counts_down_time": [True, False]}).set_index("counts_down_time")
    report.compare("hot within minimum down + cold hours", table["cost"][True], "563,937.69", "computed")
    report.compare("hot within the cold hours", table["cost"][False], "565,827.69", "computed")
    statement = (
        "The two costs that the literature quotes, 563,938 and 565,827, are the optima under two start-up rules."
    )
    is_near = np.abs(table["cost"] - [563_938, 565_827]).max() < 1 and table["gap"].max() < 1e-6
    report.finding(statement, is_near, f"Each is within 1 of ours, proved to {table['gap'].max():.0e}.", stated=False)


def commit_the_day(policy: str, total_budget: float, hours: int, gap: float) -> dict[str, Any]:
    result = power.unit_commitment(None, policy, total_budget=total_budget, hours=hours, gap=gap, samples=0).results[0]
    return {"objective": result.objective, "bound": result.bound, "gap_proved": result.gap}


@experiment(
    "A day of RTS-GMLC, nominal and robust",
    "Knueven, Ostrowski and Watson (2020), On mixed-integer programming formulations for the unit commitment problem; "
    "the PGLib-UC case rts_gmlc 2020-07-06, under CC BY 4.0. The references were solved with Egret.",
)
def rts_day(report: Report, gap: float = 0.005) -> None:
    grid = {"policy": ["nominal", "affine"], "total_budget": math.inf, "hours": 24, "gap": gap}
    table = report.sweep(commit_the_day, grid).set_index("policy")
    for policy, name, low, high in (
        ("nominal", "nominal cost", 2_060_994, 2_061_920),
        ("affine", "worst case, hourly budget 2", 2_271_707, 2_272_099),
    ):
        ours, bound = table["objective"][policy], table["bound"][policy]
        report.compare(name, ours, f"{high:,}", "computed", tolerance=round(gap * high))
        statement, evidence = f"The {name} lies in [{low:,}, {high:,}].", f"We prove [{bound:,.0f}, {ours:,.0f}]."
        if policy == "affine":
            statement = f"No policy costs less than Egret's bound for the worst scenario, {low:,}."
        report.finding(statement, ours >= low and (policy == "affine" or bound <= high), evidence, stated=False)
    report.note("Both sides stop at a gap, so the tolerance is ours. Demand is ±5% and wind ±30%.")


@experiment(
    "Static, affine and exact commitment as the budget grows",
    "The PGLib-UC case rts_gmlc 2020-07-06, under CC BY 4.0, with the policies of Lorca, Sun, Litvinov and Zheng "
    "(2016).",
    quick={"hours": 4, "budgets": (0, 2, math.inf)},
)
def commitment_budgets(
    report: Report, hours: int = 24, budgets: tuple[float, ...] = (0, 6, 12, 24, math.inf), gap: float = 0.01
) -> None:
    shared = {"hours": hours, "gap": gap}
    robust = {"policy": ["static", "affine", "exact"], "total_budget": sorted(budgets), **shared}
    table = report.sweep(commit_the_day, [{"policy": "nominal", "total_budget": 0, **shared}, robust])
    nominal, table = table["objective"][0], table[1:]
    costs, bounds = (
        table.pivot(index="total_budget", columns="policy", values=name) for name in ("objective", "bound")
    )
    evidence = f"The largest gap is {table['gap_proved'].max():.2%}."
    rises = (bounds.cummax() <= costs * (1 + 1e-6)).all(axis=None)
    report.finding("No policy is proved cheaper at a larger budget.", rises, evidence, stated=False)
    is_floor = (bounds["exact"] <= costs["affine"] * (1 + 1e-6)).all()
    excess = f"Affine rules lose at most {(costs['affine'] / bounds['exact']).max() - 1:.2%}."
    report.finding("The two-stage optimum is a floor for affine rules.", is_floor, excess, stated=False)
    report.tables["Worst-case cost"] = costs[["static", "affine", "exact"]]
    axes, labels = report.axes("price", "Total budget", "Price of robustness, %"), [f"{b:g}" for b in costs.index]
    for policy in ("static", "affine", "exact"):
        axes.plot(labels, 100 * (costs[policy] / nominal - 1), marker="o", label=policy)
        axes.fill_between(labels, *(100 * (side[policy] / nominal - 1) for side in (bounds, costs)), alpha=0.2)
    axes.legend()
    report.note("Each band reaches down to the proved bound. A static dispatch may supply more than the demand.")
