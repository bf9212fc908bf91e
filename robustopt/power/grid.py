"""Units and hourly loads placed on a network, and the line limits that follow."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import pyomo.core as pyo

from robustopt.power.network import Network
from robustopt.power.records import CaseError, CaseRecord, validated

MOST_FLOW_TERMS = 20_000_000


class Grid(CaseRecord):
    """Each unit's bus, and each loaded bus's demand by hour, in MW."""

    network: Network
    buses: dict[str, int]
    demand: dict[int, list[float]]


def place(network: Network, units: Sequence[str], demand: Sequence[float], buses: Mapping[str, int]) -> Grid:
    """Share ``demand`` as the network's own loads do. A unit not in ``buses`` is at the bus that starts its name."""
    for name in sorted(buses.keys() - set(units), key=str):
        raise CaseError(f"The mapping of units to buses has '{name}', which is not in the case; correct the name.")
    found: dict[str, Any] = {name: number[0] for name in units if (number := re.match(r"\d+", name))} | dict(buses)
    if (total := sum(network.loads.values())) <= 0:
        raise CaseError("The network has no load by which to share the demand; give its buses a Pd.")
    shared = {bus: [load / total * mw for mw in demand] for bus, load in network.loads.items() if load}
    grid = validated(Grid, {"network": network, "buses": found, "demand": shared}, "The mapping of units to buses")
    for name in units:
        if grid.buses.get(name) not in network.loads:
            fault = f"is at bus {found[name]}, which is not in service" if name in found else "has no bus"
            raise CaseError(
                f"Unit '{name}' {fault}. Start its name with a bus of the network, or map names to buses with "
                "`--buses FILE.json` (`buses=` in Python)."
            )
    return grid


def add_bus_demand(model: Any, grid: Grid) -> None:
    model.loaded = pyo.Set(initialize=list(grid.demand))
    model.bus_demand = pyo.Param(
        model.loaded, model.hours, mutable=True, initialize=lambda _, b, t: grid.demand[b][t - 1]
    )
    model.demand = pyo.Expression(model.hours, rule=lambda m, t: sum(m.bus_demand[b, t] for b in m.loaded))


def add_line_limits(model: Any, grid: Grid, withdrawn: Any) -> None:
    """Add ``injection[bus, t]`` and ``line_limit[branch row, t]``, where loaded buses draw ``withdrawn[bus, t]``.

    A network with DC lines also gets their transfers, ``dc_flow[dcline row, t]``.
    """
    network, hours = grid.network, len(model.hours)
    limited = {line.row: number for number, line in enumerate(network.lines) if line.limit is not None}
    if (terms := len(network.lines) * (len(grid.buses) + len(network.loads)) * hours) > MOST_FLOW_TERMS:
        raise CaseError(
            f"Lines × (units + buses) × hours is {terms:,}, past the limit of {MOST_FLOW_TERMS:,}; ask for fewer hours."
        )
    model.buses = pyo.Set(initialize=list(network.loads))
    sources: dict[int, list[tuple[Any, str]]] = {bus: [] for bus in network.loads}
    for output, names in ((model.output, model.units), (model.renewable, model.renewables)):
        for name in names:
            sources[grid.buses[name]].append((output, name))

    @model.Expression(model.buses, model.hours)
    def injection(model: Any, b: int, t: int) -> Any:
        return sum(output[name, t] for output, name in sources[b]) - (withdrawn[b, t] if b in grid.demand else 0)

    if network.dc_lines:
        model.dc_lines = pyo.Set(initialize=[line.row for line in network.dc_lines])
        model.dc_flow = pyo.Var(model.dc_lines, model.hours)
    for line, hour in product(network.dc_lines, model.hours):
        transfer = model.dc_flow[line.row, hour]
        transfer.bounds = line.minimum, line.maximum
        model.injection[line.start, hour].expr -= transfer
        model.injection[line.end, hour].expr += transfer

    factors, offsets = (array.tolist() for array in network.flow_factors()) if limited else ([], [])
    injections = {t: [model.injection[b, t] for b in model.buses] for t in model.hours}

    @model.Constraint(list(limited), model.hours)
    def line_limit(_: Any, row: int, t: int) -> Any:
        number, limit = limited[row], network.lines[limited[row]].limit
        flow = sum(factor * injected for factor, injected in zip(factors[number], injections[t], strict=True) if factor)
        return -limit - offsets[number], flow, limit - offsets[number]  # type: ignore[operator]
