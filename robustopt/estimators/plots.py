"""Figures of fits. Each function returns a matplotlib ``Figure``, and needs no display."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from robustopt.conic.sparse import Floats

_MOST_NAMED = 10


def against_radius(table: pd.DataFrame, quantity: str) -> Figure:
    """A line for each column. The legend names the ten that reach farthest from zero."""
    figure, table = Figure(layout="constrained"), table.sort_index()
    axes, values = figure.subplots(), table.to_numpy()
    named, others = np.split(np.argsort(-np.abs(values).max(axis=0), kind="stable"), [_MOST_NAMED])
    named = np.sort(named)
    axes.plot(table.index, values[:, others], color="0.8", linewidth=0.7)
    lines = axes.plot(table.index, values[:, named], marker=".")
    for text, name in zip(axes.legend(lines, ["name"] * len(lines)).get_texts(), table.columns[named], strict=True):
        text.set(text=str(name), parse_math=False)
    axes.set(xlabel="Radius", ylabel=quantity)
    return figure


def histograms(residuals: dict[Any, Floats], weights: Any) -> Figure:
    figure = Figure(figsize=(6.4, 0.8 + 1.4 * len(residuals)), layout="constrained")
    panels = figure.subplots(len(residuals), sharex=True, sharey=True, squeeze=False)[:, 0]
    edges = np.histogram_bin_edges(np.concatenate(list(residuals.values())), 40).tolist()
    for axes, (name, values) in zip(panels, residuals.items(), strict=True):
        axes.hist(values, edges, weights=None if weights is None else np.broadcast_to(weights, len(values)))
        axes.set_title(str(name), parse_math=False)
        axes.set_ylabel("Rows")
    panels[-1].set_xlabel("Prediction − y")
    return figure
