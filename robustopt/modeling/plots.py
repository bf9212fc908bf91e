"""Figures of a result. They need no display."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def bounds_over_time(history: pd.DataFrame, policy: str, scope: str) -> Figure:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axis, known = figure.subplots(), history.replace([np.inf, -np.inf], np.nan)
    for column, label, colour, marker in (
        ("objective", "worst case of the best verified solution", "#E69F00", "s"),
        ("bound", f"bound for {scope}", "#0072B2", "o"),
    ):
        axis.step(known["seconds"], known[column], where="post", color=colour, marker=marker, ms=4, label=label)
    axis.set(title=policy, xlabel="seconds", ylabel="objective")
    axis.set_xlim(left=0)
    figure.legend(loc="outside lower center", frameon=False)
    return figure


def radius_choice(table: pd.DataFrame, chosen: float, reliability: float | None) -> Figure:
    figure = Figure(figsize=(6.4, 5.6), layout="constrained")
    cost, reliable = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    radii = table.index.to_numpy()
    band = table["out_of_sample_low"], table["out_of_sample_high"]
    cost.fill_between(radii, *band, color="#0072B2", alpha=0.2, lw=0, label="20% to 80% of the splits")
    cost.plot(radii, table["out_of_sample"], color="#0072B2", marker="o", ms=4, label="out of sample")
    # The objective grows without limit, and would flatten the curve that matters.
    shown = np.array([*band, table["objective"].where(radii <= chosen)], dtype=float)
    cost.plot(radii, table["objective"], color="#E69F00", marker="s", ms=4, label="objective")
    if np.isfinite(shown).any() and (span := np.nanmax(shown) - np.nanmin(shown)):
        cost.set_ylim(np.nanmin(shown) - 0.2 * span, np.nanmax(shown) + 0.2 * span)
    reliable.plot(radii, table["reliability"], color="#009E73", marker="o", ms=4)
    if reliability is not None:
        reliable.axhline(reliability, color="grey", ls=":", label="reliability asked for")
    for axis in (cost, reliable):
        axis.axvline(chosen, color="black", ls="--", lw=1, label=f"chosen radius {chosen:g}" if axis is cost else None)
    if radii.max() > 0:
        reliable.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(radii[radii > 0].min())), linscale=0.5)
        scale = reliable.xaxis.get_transform()
        ends = scale.transform(radii[[0, -1]])
        margin = 0.03 * (np.ptp(ends) or ends[0])  # the automatic one reaches far into negative radii
        reliable.set_xlim(*scale.inverted().transform(ends + np.array([-margin, margin])))
    cost.set(ylabel="criterion")
    reliable.set(xlabel="radius", ylabel="reliability", ylim=(-0.05, 1.05))
    figure.legend(loc="outside lower center", frameon=False, ncols=3)
    return figure
