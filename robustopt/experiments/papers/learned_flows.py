"""A learned AC optimal power flow, and the private release of loads."""

import time
from typing import Any

import numpy as np
import pandas as pd

from robustopt import opf
from robustopt.experiments import Report, experiment
from robustopt.experiments.papers.pglib import has_extras, ieee_case

NETWORKS: dict[str, dict[str, Any]] = {
    "plain": {"dual_step": 0.0},
    "constrained": {},
    "plain, hot start": {"dual_step": 0.0, "hot_start": True},
    "constrained, hot start": {"hot_start": True},
}
# buses: the source's distance in output, in voltage and in cost, each for DC, its plain model and its constrained one
SOURCE = {
    30: ((2.6972, 2.0793, 0.0007), (1.2929, 83.138, 0.0037), (7.9894, 2.9447, 0.0180)),
    118: ((0.2011, 0.1071, 0.0038), (1.9971, 3.4391, 0.0866), (4.7455, 1.0973, 0.5408)),
    300: ((0.1336, 0.0447, 0.0084), (3.8526, 31.698, 0.1994), (4.7508, 1.9543, 0.3011)),
}


def learn(rng: np.random.Generator, model: str, data: Any, held_out: int, epochs: int) -> dict[str, float]:
    from robustopt import learning  # an extra

    known, unseen, began = data[:-held_out], data[-held_out:], time.perf_counter()
    baselines: dict[str, Any] = {
        "DC": lambda _: learning.DCBaseline(data.system),
        "nearest neighbour": learning.NearestBaseline,
        "linear": learning.LinearBaseline,
    }
    options: dict[str, Any] = {"epochs": epochs, "seed": int(rng.integers(2**31)), **NETWORKS.get(model, {})}
    fitted = baselines[model](known) if model in baselines else learning.FlowProxy.train(known, **options)
    return {"training_seconds": time.perf_counter() - began, **learning.assess({model: fitted}, unseen).iloc[0]}


@experiment(
    "Learning the AC optimal power flow",
    "Fioretto, Mak and Van Hentenryck (AAAI 2020).",
    quick={"buses": (30,), "draws": 500, "held_out": 20, "epochs": 150},
)
def opf_proxy(
    report: Report, buses: tuple[int, ...] = (30, 118, 300), draws: int = 5000, held_out: int = 250, epochs: int = 200
) -> None:
    if not has_extras(report, "cases", "ac", "learning"):
        return
    from robustopt import learning  # an extra

    for size in buses:
        data = learning.generate_flows(
            ieee_case(size), draws, together=(0.8, 1.05 if size == 300 else 1.2), **report.options
        )
        grid = {
            "model": ["DC", "nearest neighbour", "linear", *NETWORKS],
            "data": data,
            "held_out": held_out,
            "epochs": epochs,
        }
        table = report.sweep(learn, grid).set_index("model").loc[:, "training_seconds":]
        report.cells[-1]["data"] = f"{size} buses"
        table["mw_distance_a_generator"] = table["mw_distance"] / len(data.system.generators)
        distances = [name for name in table if "distance" in name]
        report.tables[f"Distance to a feasible flow at {size} buses, %"] = table[distances]
        report.tables[f"Cost and time at {size} buses"] = table.drop(columns=distances)
        report.note(f"At {size} buses, {len(data):,} draws were solved and {data.dropped:,} dropped.")
        ours, plain, target = table.loc["constrained"], table.loc["plain"], 0.5 if size == 300 else 0.1
        evidence = f"The mean gap is {ours['cost_gap']:.2g}%, and {ours['failed']:.0f} could not be restored."
        if draws >= 2000:
            statement = f"At {size} buses the restored cost is within {target}% of the optimum."
            report.finding(statement, ours["cost_gap"] <= target, evidence, stated=False)
        report.finding(f"At {size} buses it is nearer than DC's.", ours["cost_gap"] < table["cost_gap"]["DC"], evidence)
        evidence = f"{ours['violation']:.2g} against {plain['violation']:.2g} per unit."
        report.finding(
            f"At {size} buses the constraints lower the violation.", ours["violation"] < plain["violation"], evidence
        )
    columns = "mw_distance_a_generator", "voltage_distance", "cost_gap"
    lines = {
        (size, model): dict(zip(columns, figures, strict=True))
        for size, own in SOURCE.items()
        for model, *figures in zip(("DC", "plain", "constrained, hot start"), *own, strict=True)
    }
    report.tables["The source's figures, %"] = pd.DataFrame(lines).T.rename_axis(["buses", "model"])
    report.note(
        "The source's figures are not like for like: it used NESTA's networks and over 200,000 samples, and ours are "
        "PGLib's. Its code divides the distance in output by the number of generators, as mw_distance_a_generator does."
    )
    report.note(
        "Loads move together from 0.8 to 1.2 times the case's, and each by 5% more. At 300 buses they stop at 1.05, "
        "past which nearly no draw is feasible. Times are on one thread, while other cells may run."
    )


def release(rng: np.random.Generator, noise: float, tolerance: float) -> dict[str, Any]:
    system = ieee_case(118)
    loads, cost = system.buses["Pd"][system.buses["Pd"] != 0], opf.dc_opf(system).objective
    noisy = loads + rng.laplace(scale=noise, size=len(loads))
    found, plain = opf.restore_loads(system, noisy, cost, tolerance), opf.dc_opf(system.with_demand(noisy))
    return {
        "noisy loads in the band": plain.has_solution and abs(plain.objective / cost - 1) <= tolerance,
        "restored in the band": found.status == "restored",
        "factor 1": found.error_factor == 1,
        "error over the noise": np.linalg.norm(found.loads - loads) / np.linalg.norm(noisy - loads),
        "factor": found.error_factor,
    }


@experiment(
    "Private loads with their fidelity restored",
    "After Fioretto and Van Hentenryck (CPAIOR 2018), on the DC power flow.",
    quick={"draws": 5},
)
def private_loads(
    report: Report,
    noise: tuple[float, ...] = (1.0, 10.0, 100.0),
    tolerance: tuple[float, ...] = (0.001, 0.01),
    draws: int = 100,
) -> None:
    if not has_extras(report, "cases"):
        return
    table = report.sweep(release, {"noise": noise, "tolerance": tolerance}, draws).drop(columns="replication")
    report.tables["Means over the draws"] = table.drop(columns="factor").groupby(["noise", "tolerance"]).mean()
    ratios, restored = table["error over the noise"], int(table["restored in the band"].sum())
    evidence = f"It applies to {np.isfinite(table['factor']).sum()} of {len(table)} draws. "
    evidence += f"The largest error of any is {ratios.max():.3f} times the noise."
    report.finding("The error is within its bound.", (ratios <= table["factor"] * (1 + 1e-6)).all(), evidence)
    report.finding(
        "The re-solved cost lies in the band.", restored == len(table), f"In {restored} of {len(table)} draws."
    )
    report.note(
        "On PGLib's 118 buses. The noise is the Laplace scale in MW, and is seeded here; a real release takes it from "
        "OpenDP, which has no seed."
    )
