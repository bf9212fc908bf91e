"""The PGLib-UC model as a plain, deterministic Pyomo model.

The schedules allowed, and their costs, are those of Knueven, Ostrowski and Watson (2020). The rows are that
paper's tighter forms: they cut off fractional commitments only.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import pyomo.core as pyo
from pyomo.common.gc_manager import PauseGC

from robustopt.power.case import Case, ThermalUnit
from robustopt.power.grid import add_bus_demand, add_line_limits


def build_model(case: Case, *, allow_surplus: bool = False) -> Any:
    """Minimise production and start-up costs over hours 1 … T.

    Variables, by unit and hour: ``on``, ``start``, ``stop`` (binary); ``above_minimum``, ``reserve`` and
    ``renewable`` (MW); ``curve_cost``, the cost above the first segment's line. ``output`` is each thermal
    unit's whole output. ``demand[t]`` and ``available[unit, t]`` are mutable Params. Supply equals demand, or
    covers it with ``allow_surplus``.

    On a network the Params are ``bus_demand[bus, t]``, ``demand`` is their sum, and ``line_limit[branch row, t]``
    bounds each flow. With ``allow_surplus`` each loaded bus is ``delivered`` at least its demand.
    """
    model = pyo.ConcreteModel(name="unit commitment")
    model.hours = pyo.RangeSet(case.time_periods)
    model.units = pyo.Set(initialize=list(case.thermal_generators))
    model.renewables = pyo.Set(initialize=list(case.renewable_generators))
    model.on, model.start, model.stop = (pyo.Var(model.units, model.hours, within=pyo.Binary) for _ in range(3))
    units = {name: _Unit(model, name, data) for name, data in case.thermal_generators.items()}

    with PauseGC():  # or each batch of new rows would start a sweep of all the earlier ones
        _add_commitment(model, units)
        _add_output_limits(model, units)
        _add_ramps(model, units)
        _add_system(model, case, units, allow_surplus)
        model.cost = pyo.Objective(expr=_production_cost(model, units) + _startup_cost(model, units))
    return model


@dataclass(frozen=True)
class _Unit:
    """A thermal unit's limits in MW above its minimum, and its variables, with hour 0 as the initial state."""

    model: Any
    name: str
    data: ThermalUnit

    @cached_property
    def span(self) -> float:
        return self.data.power_output_maximum - self.data.power_output_minimum

    @cached_property
    def ramp_up(self) -> float:
        return min(self.data.ramp_up_limit, self.span)

    @cached_property
    def ramp_down(self) -> float:
        return min(self.data.ramp_down_limit, self.span)

    @cached_property
    def first_hour(self) -> float:
        """The most output plus reserve in the hour of a start."""
        return min(self.data.ramp_startup_limit - self.data.power_output_minimum, self.ramp_up)

    @cached_property
    def last_hour(self) -> float:
        """The most output plus reserve in the hour before a stop."""
        return min(self.data.ramp_shutdown_limit - self.data.power_output_minimum, self.span)

    def on(self, hour: int) -> Any:
        return self.model.on[self.name, hour] if hour else int(self.data.unit_on_t0)

    def above(self, hour: int) -> Any:
        if hour:
            return self.model.above_minimum[self.name, hour]
        return self.data.unit_on_t0 * min(max(self.data.power_output_t0 - self.data.power_output_minimum, 0), self.span)

    def ceilings(self, hour: int, *, with_reserve: bool) -> list[list[tuple[Any, float]]]:
        """Lists of (start or stop, the ceiling that it sets for this hour). One list's events exclude each other."""
        model, name, longest = self.model, self.name, max(1, self.data.time_up_minimum)
        starts = [(model.start[name, hour - i], self.first_hour + i * self.ramp_up) for i in range(min(hour, longest))]
        ahead = min(len(model.hours) - hour, 1 if with_reserve else longest)
        last = self.last_hour if with_reserve else min(self.last_hour, self.ramp_down)
        stops = [(model.stop[name, hour + 1 + i], last + i * self.ramp_down) for i in range(ahead)]
        starts, stops = ([event for event in events if event[1] < self.span] for events in (starts, stops))
        # A start i hours ago and a stop j + 1 hours ahead are both possible only if i + j + 1 ≥ the minimum up time.
        if len(starts) + len(stops) <= longest:
            return [starts + stops]
        return [starts + stops[: longest - len(starts)], starts[: longest - len(stops)] + stops]

    def room(self, hour: int, events: list[tuple[Any, float]]) -> Any:
        return self.span * self.on(hour) - sum((self.span - ceiling) * event for event, ceiling in events)


def _add_commitment(model: Any, units: dict[str, _Unit]) -> None:
    @model.Constraint(model.units, model.hours)
    def switching(model: Any, g: str, t: int) -> Any:
        return model.on[g, t] - units[g].on(t - 1) == model.start[g, t] - model.stop[g, t]

    def recent(variable: Any, g: str, t: int, hours: int) -> Any:
        return sum(variable[g, i] for i in range(max(1, t + 1 - max(1, hours)), t + 1))

    @model.Constraint(model.units, model.hours)
    def minimum_up(model: Any, g: str, t: int) -> Any:
        data = units[g].data
        owed = int(data.unit_on_t0 and t + data.time_up_t0 <= data.time_up_minimum)
        return recent(model.start, g, t, data.time_up_minimum) + owed <= model.on[g, t]

    @model.Constraint(model.units, model.hours)
    def minimum_down(model: Any, g: str, t: int) -> Any:
        data = units[g].data
        owed = int(not data.unit_on_t0 and t + data.time_down_t0 <= data.time_down_minimum)
        return recent(model.stop, g, t, data.time_down_minimum) + owed <= 1 - model.on[g, t]

    @model.Constraint(model.units, model.hours)
    def must_run(model: Any, g: str, t: int) -> Any:
        return model.on[g, t] >= 1 if units[g].data.must_run else pyo.Constraint.Skip


def _add_output_limits(model: Any, units: dict[str, _Unit]) -> None:
    model.above_minimum = pyo.Var(model.units, model.hours, within=pyo.NonNegativeReals)
    model.reserve = pyo.Var(model.units, model.hours, within=pyo.NonNegativeReals)
    model.capacity, model.descent = pyo.Constraint(pyo.Any), pyo.Constraint(pyo.Any)
    for g, unit in units.items():
        for t in model.hours:
            above = model.above_minimum[g, t]
            with_reserve = unit.ceilings(t, with_reserve=True)
            for i, events in enumerate(with_reserve):
                model.capacity[g, t, i] = above + model.reserve[g, t] <= unit.room(t, events)
            for i, events in enumerate(unit.ceilings(t, with_reserve=False)):
                if len(events) > max(map(len, with_reserve)):
                    model.descent[g, t, i] = above <= unit.room(t, events)

    @model.Expression(model.units, model.hours)
    def output(model: Any, g: str, t: int) -> Any:
        return units[g].data.power_output_minimum * model.on[g, t] + model.above_minimum[g, t]


def _add_ramps(model: Any, units: dict[str, _Unit]) -> None:
    @model.Constraint(model.units, model.hours)
    def ramp_up(model: Any, g: str, t: int) -> Any:
        unit = units[g]
        if unit.ramp_up == unit.span:
            return pyo.Constraint.Skip
        allowed = unit.ramp_up * unit.on(t) - (unit.ramp_up - unit.first_hour) * model.start[g, t]
        return unit.above(t) + model.reserve[g, t] - unit.above(t - 1) <= allowed

    @model.Constraint(model.units, model.hours)
    def ramp_down(model: Any, g: str, t: int) -> Any:
        unit = units[g]
        if unit.ramp_down == unit.span and t > 1:
            return pyo.Constraint.Skip
        allowed = unit.ramp_down * unit.on(t - 1) - max(0, unit.ramp_down - unit.last_hour) * model.stop[g, t]
        return unit.above(t - 1) - unit.above(t) <= allowed


def _add_system(model: Any, case: Case, units: dict[str, _Unit], allow_surplus: bool) -> None:
    renewables = case.renewable_generators
    if case.grid:
        add_bus_demand(model, case.grid)
    else:
        model.demand = pyo.Param(model.hours, mutable=True, initialize=dict(enumerate(case.demand, 1)))
    model.available = pyo.Param(
        model.renewables,
        model.hours,
        mutable=True,
        initialize=lambda _, w, t: renewables[w].power_output_maximum[t - 1],
    )
    model.renewable = pyo.Var(
        model.renewables,
        model.hours,
        bounds=lambda model, w, t: (renewables[w].power_output_minimum[t - 1], model.available[w, t]),
    )

    @model.Expression(model.hours)
    def supply(model: Any, t: int) -> Any:
        return sum(model.output[g, t] for g in units) + sum(model.renewable[w, t] for w in renewables)

    if case.grid and allow_surplus:
        model.delivered = pyo.Var(model.loaded, model.hours, bounds=lambda m, b, t: (m.bus_demand[b, t], None))
    if case.grid:
        add_line_limits(model, case.grid, model.delivered if allow_surplus else model.bus_demand)

    @model.Constraint(model.hours)
    def balance(model: Any, t: int) -> Any:
        if case.grid and allow_surplus:
            return model.supply[t] == sum(model.delivered[b, t] for b in model.loaded)
        return model.supply[t] >= model.demand[t] if allow_surplus else model.supply[t] == model.demand[t]

    @model.Constraint(model.hours)
    def spinning_reserve(model: Any, t: int) -> Any:
        return sum(model.reserve[g, t] for g in units) >= case.reserves[t - 1]


def _production_cost(model: Any, units: dict[str, _Unit]) -> Any:
    curved = [g for g, unit in units.items() if len(unit.data.piecewise_production or ()) > 2]
    model.curve_cost = pyo.Var(curved, model.hours, within=pyo.NonNegativeReals)
    model.cost_segment = pyo.Constraint(pyo.Any)
    terms = []
    for unit in units.values():
        data, low = unit.data, unit.data.power_output_minimum
        if (quadratic := data.quadratic_production) is not None:
            slope = quadratic.linear + 2 * quadratic.quadratic * low
            terms += [quadratic.quadratic * unit.above(t) ** 2 for t in model.hours if quadratic.quadratic]
        else:
            points = [(point.mw - low, point.cost) for point in data.piecewise_production or ()]
            slope = (points[1][1] - points[0][1]) / (points[1][0] - points[0][0]) if len(points) > 1 else 0.0
            _add_segments(model, unit, [(mw, cost - points[0][1] - slope * mw) for mw, cost in points])
        no_load = float(data.production_cost(low))
        terms += [no_load * unit.on(t) + slope * unit.above(t) for t in model.hours]
    return sum(terms) + sum(model.curve_cost.values())


def _add_segments(model: Any, unit: _Unit, points: list[tuple[float, float]]) -> None:
    """Hold ``curve_cost`` above each later segment's line, lifted where a start or stop keeps output below it."""
    lines = [(a, (d - b) / (c - a), b - a * (d - b) / (c - a)) for (a, b), (c, d) in pairwise(points)]
    for t in model.hours if len(lines) > 1 else ():
        events = unit.ceilings(t, with_reserve=False)[0]
        for number, (begins, slope, intercept) in enumerate(lines[1:], 2):
            lifts = sum(
                (max(m * max(top, 0) + k for _, m, k in lines) - slope * max(top, 0) - intercept) * event
                for event, top in events
                if top < begins
            )
            line = slope * unit.above(t) + intercept * unit.on(t) + lifts
            model.cost_segment[unit.name, t, number] = model.curve_cost[unit.name, t] >= line


def _startup_cost(model: Any, units: dict[str, _Unit]) -> Any:
    """Every start is cold, less a saving when it is matched with a recent stop."""
    savings = {}
    for g, unit in units.items():
        data = unit.data
        for t in model.hours:
            stops = list(range(max(1, t - data.startup[-1].lag), t + 1 - max(1, data.time_down_minimum)))
            # Stop 0 is the one before the horizon.
            for stop in stops + [0] * (not data.unit_on_t0):
                hours_off = t - stop if stop else t - 1 + data.time_down_t0
                if saving := data.startup[-1].cost - data.startup_cost(hours_off):
                    savings[g, stop, t] = saving
    model.restart = pyo.Var(list(savings), bounds=(0, 1))
    by_start: dict[tuple[str, int], list[Any]] = {}
    by_stop: dict[tuple[str, int], list[Any]] = {}
    for (g, stop, t), match in model.restart.items():
        by_start.setdefault((g, t), []).append(match)
        by_stop.setdefault((g, stop), []).append(match)
    model.restart_once = pyo.Constraint(list(by_start), rule=lambda m, g, t: sum(by_start[g, t]) <= m.start[g, t])
    model.restart_after_stop = pyo.Constraint(
        list(by_stop), rule=lambda m, g, t: sum(by_stop[g, t]) <= (m.stop[g, t] if t else 1)
    )
    cold = sum(units[g].data.startup[-1].cost * start for (g, _), start in model.start.items())
    return cold - sum(saving * model.restart[key] for key, saving in savings.items())
