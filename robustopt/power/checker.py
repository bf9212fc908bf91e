"""Test a schedule against a case's data, hour by hour. It shares no code with the optimisation model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from robustopt.power.case import Case, ThermalUnit
from robustopt.power.records import CaseError
from robustopt.power.schedule import Schedule

_Excess = tuple[str, int, float]


@dataclass(frozen=True)
class Breach:
    """A broken rule, named by its field in the case. ``amount`` is in MW or hours; the system has no ``unit``."""

    rule: str
    unit: str | None
    hour: int
    amount: float

    def __str__(self) -> str:
        return f"{self.unit or 'the system'} breaks {self.rule} by {self.amount:.6g} in hour {self.hour}"


def check_schedule(
    case: Case, schedule: Schedule, *, allow_surplus: bool = False, tolerance: float = 1e-5
) -> list[Breach]:
    """Every PGLib-UC rule, and on a network every line limit, that the schedule breaks; none if it is feasible.

    ``tolerance`` is a share of the unit's capacity or, for the system and the network, of the hour's demand.
    """
    _check_shape(case, schedule)
    breaches = []
    for name, unit in case.thermal_generators.items():
        on, slack = ([bool(state) for state in schedule.on[name]], tolerance * max(1.0, unit.power_output_maximum))
        found = [excess for excess in _timing(unit, on) if excess[2] > 0]
        found += [
            excess for excess in _levels(unit, on, schedule.output[name], schedule.reserve[name]) if excess[2] > slack
        ]
        breaches += [Breach(rule, name, hour, amount) for rule, hour, amount in found]
    for name, source in case.renewable_generators.items():
        series = zip(source.power_output_minimum, schedule.renewable[name], source.power_output_maximum, strict=True)
        for hour, (low, output, high) in enumerate(series, 1):
            for rule, amount in (("power_output_minimum", low - output), ("power_output_maximum", output - high)):
                if amount > tolerance * max(1.0, high):
                    breaches.append(Breach(rule, name, hour, amount))
    for hour, (supply, demand, required) in enumerate(
        zip(schedule.supply(), case.demand, case.reserves, strict=True), 1
    ):
        held = sum(series[hour - 1] for series in schedule.reserve.values())
        mismatch = demand - supply if allow_surplus else abs(demand - supply)
        for rule, amount in (("demand", mismatch), ("reserves", required - held)):
            if amount > tolerance * max(1.0, demand):
                breaches.append(Breach(rule, None, hour, amount))
    return breaches + (list(_network_breaches(case, schedule, tolerance)) if case.grid else [])


def line_flows(case: Case, schedule: Schedule) -> pd.DataFrame:
    """Each line's DC flow in MW, by row of the branch table and hour. It is found from the buses' angles.

    Any mismatch between supply and demand is taken up by the network's first bus.
    """
    _check_shape(case, schedule)
    if case.grid is None:
        raise CaseError("The case has no network, so it has no flows; add one with `on_network`.")
    network = case.grid.network
    injected = {bus: np.zeros(case.time_periods) for bus in network.loads}
    for name, series in [*schedule.output.items(), *schedule.renewable.items()]:
        injected[case.grid.buses[name]] += series
    for bus, series in case.grid.demand.items():
        injected[bus] -= schedule.delivered.get(str(bus), series)
    for dc_line in network.dc_lines:
        injected[dc_line.start] -= schedule.dc_flow[str(dc_line.row)]
        injected[dc_line.end] += schedule.dc_flow[str(dc_line.row)]
    for line in network.lines:  # a phase shift acts as a pair of injections
        injected[line.start] += line.susceptance * line.shift
        injected[line.end] -= line.susceptance * line.shift
    ends = network.incidence[:, 1:]
    susceptance, shift = np.array([[line.susceptance, line.shift] for line in network.lines]).reshape(-1, 2).T
    admittance = (ends.T @ sp.diags_array(susceptance) @ ends).tocsc()
    angles = splu(admittance).solve(np.array(list(injected.values()))[1:])
    flows = susceptance[:, None] * (ends @ angles - shift[:, None])
    rows = pd.Index([line.row for line in network.lines], name="branch")
    return pd.DataFrame(flows, index=rows, columns=pd.RangeIndex(1, case.time_periods + 1, name="hour"))


def _network_breaches(case: Case, schedule: Schedule, tolerance: float) -> Iterator[Breach]:
    assert case.grid is not None
    drawn = {bus: schedule.delivered.get(str(bus), series) for bus, series in case.grid.demand.items()}
    excesses = [("demand", f"bus {bus}", np.subtract(series, drawn[bus])) for bus, series in case.grid.demand.items()]
    excesses.append(("network balance", "the system", np.abs(np.sum(list(drawn.values()), axis=0) - schedule.supply())))
    for line, flows in zip(case.grid.network.lines, line_flows(case, schedule).to_numpy(), strict=True):
        excesses.append(("rateA", str(line), np.abs(flows) - (line.limit or np.inf)))
    for dc_line in case.grid.network.dc_lines:
        transfers = np.array(schedule.dc_flow[str(dc_line.row)])
        excesses.append(("PMIN", str(dc_line), dc_line.minimum - transfers))
        excesses.append(("PMAX", str(dc_line), transfers - dc_line.maximum))
    for rule, where, amounts in excesses:
        for hour in np.flatnonzero(amounts > tolerance * np.maximum(1.0, case.demand)).tolist():
            yield Breach(rule, where, hour + 1, float(amounts[hour]))


def schedule_cost(case: Case, schedule: Schedule) -> float:
    """Production costs, read off each unit's own curve, plus start-up costs."""
    _check_shape(case, schedule)
    total = 0.0
    for name, unit in case.thermal_generators.items():
        on = [bool(state) for state in schedule.on[name]]
        total += sum(unit.production_cost(mw) for mw, running in zip(schedule.output[name], on, strict=True) if running)
        total += sum(unit.startup_cost(hours) for _, started, hours in _switches(unit, on) if started)
    return float(total)


def _switches(unit: ThermalUnit, on: list[bool]) -> Iterator[tuple[int, bool, int]]:
    """Each change of state: its hour, the new state, and how long the old one had lasted."""
    state, lasted = unit.unit_on_t0, unit.time_up_t0 if unit.unit_on_t0 else unit.time_down_t0
    for hour, running in enumerate(on, 1):
        if running != state:
            yield hour, running, lasted
            state, lasted = running, 0
        lasted += 1


def _timing(unit: ThermalUnit, on: list[bool]) -> Iterator[_Excess]:
    for hour, started, lasted in _switches(unit, on):
        if started:
            yield "time_down_minimum", hour, unit.time_down_minimum - lasted
        else:
            yield "time_up_minimum", hour, unit.time_up_minimum - lasted
    yield from (("must_run", hour, 1) for hour, running in enumerate(on, 1) if unit.must_run and not running)


def _levels(unit: ThermalUnit, on: list[bool], output: list[float], reserve: list[float]) -> Iterator[_Excess]:
    """As in PGLib-UC, ramp limits apply to the output above the minimum, which is 0 while the unit is off."""
    low = unit.power_output_minimum
    was_on, before, held_before = unit.unit_on_t0, unit.power_output_t0 * unit.unit_on_t0, 0.0
    for hour, (running, now, held) in enumerate(zip(on, output, reserve, strict=True), 1):
        rise = (now - low * running) - (before - low * was_on)
        yield "power_output_minimum", hour, low * running - now
        yield "power_output_maximum", hour, now + held - unit.power_output_maximum * running
        yield "reserve ≥ 0", hour, -held
        yield "ramp_up_limit", hour, rise + held - unit.ramp_up_limit
        yield "ramp_down_limit", hour, -rise - unit.ramp_down_limit
        if running and not was_on:
            yield "ramp_startup_limit", hour, now + held - unit.ramp_startup_limit
        if was_on and not running:
            yield "ramp_shutdown_limit", hour, before + held_before - unit.ramp_shutdown_limit
        was_on, before, held_before = running, now, held


def _check_shape(case: Case, schedule: Schedule) -> None:
    for field, series in schedule:
        units = set(case.renewable_generators if field == "renewable" else case.thermal_generators)
        if field == "delivered":
            units = set(map(str, case.grid.demand)) if case.grid and series else set()
        if field == "dc_flow":
            units = {str(line.row) for line in case.grid.network.dc_lines} if case.grid else set()
        for name in sorted(series.keys() ^ units):
            fault = "is missing; add it" if name in units else "is not in the case; remove it"
            raise CaseError(f"In the schedule's {field}, unit '{name}' {fault}.")
        for name, values in series.items():
            if len(values) != case.time_periods:
                raise CaseError(
                    f"In the schedule's {field}, unit '{name}' has {len(values)} hours and the case has "
                    f"{case.time_periods}; cut the case with `first_hours`, or complete the schedule."
                )
