"""Figures of a study. Each function returns a matplotlib ``Figure``, and needs no display."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from robustopt.power.comparison import Comparison
from robustopt.power.schedule import Schedule
from robustopt.power.study import Study

_BLUE, _ORANGE, _GREEN, _SKY, _PURPLE = "#0072B2", "#E69F00", "#009E73", "#9AD0F0", "#CC79A7"
_POLICY_COLOURS = {"nominal": _BLUE, "static": _ORANGE, "affine": _GREEN, "exact": _PURPLE}
_MOST_LABELS = 80


def commitment(study: Study) -> Figure:
    """Which units run when, and where each policy departs from the first one."""
    policies = _solved(study)
    if not policies:
        return _blank("No policy has a solution.")
    on = np.array([list(study.schedule(policy).on.values()) for policy in policies])
    hours_on = on.sum(axis=(0, 2))
    shown = np.argsort(-hours_on, kind="stable")[: max(1, np.count_nonzero(hours_on))]
    figure, axes = _panels(policies, 2.5 + 0.13 * min(len(shown), _MOST_LABELS))
    colours = ["white", _BLUE, "#CCCCCC", _ORANGE]
    for axis, own in zip(axes, on, strict=True):
        states = (own + 2 * (own != on[0]))[shown]
        edges = np.arange(states.shape[1] + 1) + 0.5, np.arange(len(shown) + 1) - 0.5
        lines = 0.3 * (len(shown) <= _MOST_LABELS)
        axis.pcolormesh(*edges, states, cmap=ListedColormap(colours), vmin=0, vmax=3, edgecolors="white", lw=lines)
        axis.set_title(f"{axis.get_title()}: {own.sum():,} unit-hours")
    names = np.array(list(study.case.thermal_generators))[shown]
    if len(shown) <= _MOST_LABELS:
        axes[0].set_yticks(range(len(shown)), names, fontsize=7, parse_math=False)
    axes[0].invert_yaxis()
    axes[0].set_ylabel(f"the {len(shown)} of {on.shape[1]} thermal units that run")
    legend = {"on": 1} | ({f"on, unlike {policies[0]}": 3, f"off, unlike {policies[0]}": 2} if len(on) > 1 else {})
    handles = [Patch(color=colours[state], label=label) for label, state in legend.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def dispatch(study: Study) -> Figure:
    """Each policy's dispatch at the forecast, within the band that demand can reach."""
    policies = _solved(study)
    if not policies:
        return _blank("No policy has a solution.")
    figure, axes = _panels(policies, 4.5)
    forecast, demand = study.forecast, np.array(study.case.demand)
    reach = forecast.deviations[: forecast.loads].sum(axis=0) * min(1.0, forecast.funds)
    edges = np.arange(len(demand) + 1) + 0.5
    for axis, policy in zip(axes, policies, strict=True):
        schedule, below = study.schedule(policy), np.zeros(len(demand))
        for (label, series), colour in zip(_by_source(study, schedule).items(), (_BLUE, _SKY, _GREEN), strict=True):
            if series:
                top = below + np.sum(series, axis=0)
                axis.stairs(top, edges, baseline=below, fill=True, color=colour, label=label)
                below = top
        axis.stairs(
            demand + reach, edges, baseline=demand - reach, fill=True, color="black", alpha=0.25, label="demand band"
        )
        axis.stairs(demand, edges, baseline=None, color="black", label="forecast demand")
        worst = study.schedule(policy, "worst").supply()
        axis.plot(
            edges[1:] - 0.5, worst, "o", color=_ORANGE, mec="black", mew=0.4, ms=4, label="supply in the worst case"
        )
        axis.set_xlim(edges[0], edges[-1])
    axes[0].set_ylabel("MW")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(6, 2 * len(axes)), frameon=False
    )
    return figure


def costs(study: Study) -> Figure:
    """The distribution of each policy's out-of-sample cost, and its objective."""
    runs = [(result, result.simulation) for result in study.results if result.simulation]
    if not runs:
        return _blank("No samples were run.")
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axis, shares = figure.subplots(), study.table()["unserved_share"]
    edges = np.histogram_bin_edges(np.concatenate([run.cost for _, run in runs]), 50).tolist()
    for result, run in runs:
        colour = _POLICY_COLOURS.get(result.policy, _PURPLE)
        axis.hist(
            run.cost,
            edges,
            color=colour,
            alpha=0.55,
            label=f"{result.policy}: load unserved in {shares[result.policy]:.1%}",
        )
        claim = "cost at the forecast" if result.policy == "nominal" else "worst case"
        axis.axvline(result.objective or 0.0, color=colour, linestyle="--", label=f"{result.policy}: {claim}")
    axis.xaxis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
    axis.xaxis.set_major_locator(MaxNLocator(6))
    axis.yaxis.set_major_locator(MaxNLocator(integer=True))
    axis.set(xlabel="cost, without a price on unserved load", ylabel="samples")
    axis.set_title(f"Each commitment, dispatched anew on the same {len(runs[0][1].cost):,} samples")
    figure.legend(loc="outside lower center", ncols=len(runs), frameon=False, fontsize=9)
    return figure


def held_out_costs(comparison: Comparison) -> Figure:
    """For each commitment, the share of the held-out days that cost more than each amount."""
    runs = {one.policy: one.days["cost"] for one in comparison.commitments if one.days is not None}
    if not runs:
        return _blank("No policy has a solution.")
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axis = figure.subplots()
    for (policy, cost), colour in zip(runs.items(), (_BLUE, _ORANGE, _GREEN, _PURPLE), strict=False):
        shares = np.arange(len(cost), 0, -1) / len(cost)
        axis.step(np.sort(cost), shares, where="pre", color=colour, label=f"{policy}: mean {cost.mean():,.0f}")
    axis.set(xlabel="cost, with unserved load and missing reserve priced", ylabel="days that cost this much or more")
    axis.set(yscale="log", title=f"Each commitment on the same {len(cost):,} held-out days")
    axis.xaxis.set_major_formatter(StrMethodFormatter("{x:,.8g}"))
    axis.xaxis.set_major_locator(MaxNLocator(6))
    axis.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axis.legend(frameon=False)
    return figure


def cost_of_robustness(sweep: pd.DataFrame) -> Figure:
    """From ``budget_sweep``: each policy's worst case over the nominal cost, with a band down to its proved bound."""
    over, lines = sweep.index.names[0], sweep.reset_index().dropna(subset="price_of_robustness")
    nominal, lines = lines["objective"][lines["policy"] == "nominal"], lines[lines["policy"] != "nominal"]
    if lines.empty:
        return _blank("No robust policy has a solution.")
    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    axis, budgets = figure.subplots(), lines[over].unique()
    beyond = 1.25 * budgets[np.isfinite(budgets)].max(initial=0.0) or 1.0  # where an infinite budget is drawn
    for policy, own in lines.groupby("policy", sort=False):
        places, colour = np.minimum(own[over], beyond), _POLICY_COLOURS[policy]
        floor = (own["bound"] - nominal.iloc[0]) / abs(nominal.iloc[0])
        axis.plot(places, own["price_of_robustness"], "o-", color=colour, label=policy)
        axis.fill_between(places, floor, own["price_of_robustness"], color=colour, alpha=0.25, lw=0)
    axis.set_xticks(np.minimum(budgets, beyond), [f"{budget:g}".replace("inf", "∞") for budget in budgets])
    axis.yaxis.set_major_formatter(PercentFormatter(1.0))
    axis.set(xlabel="hourly budget" if over == "budget" else "total budget", ylabel="worst case over the nominal cost")
    axis.legend(title="bands reach down to the proved bound", frameon=False, title_fontsize=9)
    return figure


def _solved(study: Study) -> list[str]:
    return [result.policy for result in study.results if result.plan]


def _by_source(study: Study, schedule: Schedule) -> dict[str, list[list[float]]]:
    certain = [series for name, series in schedule.renewable.items() if name not in study.uncertain_units]
    uncertain = [schedule.renewable[name] for name in study.uncertain_units]
    return {"thermal": list(schedule.output.values()), "other renewables": certain, "uncertain renewables": uncertain}


def _panels(policies: list[str], height: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(2 + 3.6 * len(policies), height), layout="constrained")
    axes = figure.subplots(1, len(policies), sharey=True, squeeze=False)[0]
    for axis, policy in zip(axes, policies, strict=True):
        axis.set(title=policy, xlabel="hour")
        axis.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return figure, axes


def _blank(reason: str) -> Figure:
    figure = Figure(figsize=(4, 1))
    figure.text(0.5, 0.5, reason, ha="center", va="center")
    return figure
