"""Let a commitment model shed load or spill power, so that every day has a dispatch."""

from typing import Any

import pyomo.core as pyo

from robustopt.power.case import Case

UNSERVED_FROM = 1e-3  # MWh; less unserved energy or overgeneration is rounding


def add_last_resorts(model: Any, case: Case) -> None:
    """Add ``shed`` and ``spill`` by bus (0, without a network) and hour to the balance. They have no price yet."""
    places = list(model.buses) if case.grid else [0]
    model.shed, model.spill = (pyo.Var(places, model.hours, within=pyo.NonNegativeReals) for _ in range(2))
    for b, t in model.shed if case.grid else ():
        model.injection[b, t].expr += model.shed[b, t] - model.spill[b, t]
        model.shed[b, t].setub(model.bus_demand[b, t] if b in model.loaded and model.bus_demand[b, t].value > 0 else 0)
    for t in model.hours:
        model.balance[t] = (
            model.supply[t] + sum(model.shed[b, t] - model.spill[b, t] for b in places) == model.demand[t]
        )


def allow_short_reserves(model: Any, case: Case) -> None:
    """Add ``short``, by which each hour's reserve may fall below the requirement, to the model."""
    model.short = pyo.Var(model.hours, bounds=lambda _, t: (0, case.reserves[t - 1]))
    for t in model.hours:
        required, provided = model.spinning_reserve[t].expr.args
        model.spinning_reserve[t].set_value(required <= provided + model.short[t])
