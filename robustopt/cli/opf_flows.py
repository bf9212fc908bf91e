"""The flows of ``robustopt opf``, and their table."""

import math
from typing import Any

import pandas as pd

from robustopt import RobustOptError, opf
from robustopt.opf import PowerFlow, System

COLUMNS = {
    "objective": ("cost of", "an hour", ",.2f"),
    "lowest_price": ("lowest", "price", ",.2f"),
    "highest_price": ("highest", "price", ",.2f"),
    "loading": ("highest", "loading", ".1%"),
    "overload_rate": ("worst sampled", "overload rate", ".2%"),
    "seconds": ("", "seconds", ".2f"),
}


def solved(kind: str, system: System, susceptance: Any, chance: dict[str, Any], radius: float) -> PowerFlow:
    """A flow that its solver fails on does not take the others with it."""
    try:
        if kind in ("dc", "ac"):
            return opf.dc_opf(system, susceptance=susceptance) if kind == "dc" else opf.ac_opf(system)
        own: dict[str, Any] = {"model": kind, "radius": radius * (kind == "wasserstein")}
        return opf.chance_opf(system, susceptance=susceptance, **chance, **own)
    except RobustOptError as error:
        return PowerFlow(kind=kind, status="error", message=f"Error in the {kind} flow: {error}", seconds=math.nan)


def as_table(flows: list[PowerFlow], samples: int, seed: int) -> pd.DataFrame:
    return pd.DataFrame([_line(own, samples, seed) for own in flows]).set_index("flow")


def _line(flow: Any, samples: int, seed: int) -> dict[str, Any]:
    line = {"flow": flow.kind, "status": flow.status, **dict.fromkeys(COLUMNS, math.nan), "bound": flow.bound}
    if flow.has_solution:
        prices, rate = flow.buses["price"], math.nan
        if samples and hasattr(flow, "overload_rates"):
            rate = flow.overload_rates(samples, seed).max()
        figures = flow.objective, prices.min(), prices.max(), flow.branches["loading"].max(), rate
        line |= dict(zip(COLUMNS, figures, strict=False))
    return line | {"seconds": flow.seconds, "message": flow.message}
