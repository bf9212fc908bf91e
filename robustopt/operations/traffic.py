"""The routing with the least total travel time, when a road takes time + delay·x/(1 − x/capacity) at the flow x."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import scipy.sparse as sp
from scipy.optimize import linprog

import robustopt as ro
from robustopt.conic.builder import Builder
from robustopt.conic.program import ConicProgram
from robustopt.conic.sparse import (
    Floats,
    add,
    as_constants,
    from_entries,
    repeated,
    scale_rows,
    sum_rows,
    total,
    weighted,
)
from robustopt.operations.tables import bars, numeric_table
from robustopt.sets.labels import Numbers
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import Control, Solution, Status
from robustopt.solvers.pyomo_writer import PyomoWriter

_FULLEST = 0.99


@dataclass(frozen=True, repr=False)
class Routing:
    """``roads`` has each one's ``flow`` and ``travel_time`` at the nominal data, and the ``worst_flow`` and
    ``worst_capacity`` behind ``objective``, the worst total travel time. No routing has one below ``bound``."""

    roads: pd.DataFrame
    objective: float
    bound: float
    nominal: float

    def plot(self) -> Any:
        return bars(100 * self.roads["flow"] / self.roads["capacity"], "Road", "Flow, % of capacity")

    def __repr__(self) -> str:
        return f"Total travel time {self.objective:,.6g}.\n{self.roads.to_string()}"


class _Traffic:
    """At the highest volume, with the trips from one origin as one commodity."""

    def __init__(self, roads: Any, trips: Any, volume_deviation: Any, capacity_deviation: Any, budget: Any) -> None:
        self.roads = table = numeric_table(
            roads, "roads", dict.fromkeys(["time", "delay", "capacity"]), ("start", "end")
        )
        self.time, self.delay, self.capacity = (table[name].to_numpy() for name in ("time", "delay", "capacity"))
        if (is_wrong := (self.time < 0) | (self.delay <= 0) | (self.capacity <= 0)).any():
            label = table.index[is_wrong].tolist()[0]
            raise ro.ModelError(f"Road {label!r} needs a time of 0 or more, and a delay and a capacity above 0.")
        self.growth = 1 + Numbers.read(volume_deviation, "`volume_deviation`", signed=False).scalar()
        loss = Numbers.read(capacity_deviation, "`capacity_deviation`", signed=False).values
        self.budget = min(len(table), Numbers.read(budget, "`budget`", signed=False, infinite=True).scalar())
        if loss.shape not in ((), (len(table),)) or loss.max() >= 1 or self.budget % 1:
            raise ro.ModelError("Give a `capacity_deviation` below 1, for all roads or for each; and a whole `budget`.")
        self.lowest = self.capacity * (1 - loss * (self.budget > 0))
        ends, nodes = pd.concat([table["start"], table["end"]], ignore_index=True).factorize(use_na_sentinel=False)
        sides, own = np.divmod(np.arange(len(ends)), len(table))
        self.leaving = from_entries(ends, own, 1 - 2 * sides, (len(nodes), len(table)))
        if not isinstance(trips, Mapping | pd.Series) or not len(trips):
            raise ro.ModelError("`trips` must give the volume from an origin to a destination, as in {(1, 4): 100}.")
        self.nodes, self.volumes, supplies = nodes, dict[Any, float](), dict[Any, Floats]()
        for pair, volume in trips.items():
            if not (isinstance(pair, tuple) and len(pair) == 2 and pair[0] in nodes and pair[1] in nodes):
                raise ro.ModelError(f"`trips` has {pair!r}; give a pair of nodes that roads join.")
            self.volumes[pair] = size = self.growth * Numbers.read(volume, f"`trips` {pair!r}", signed=False).scalar()
            places = [nodes.get_loc(node) for node in pair]
            np.add.at(supplies.setdefault(pair[0], np.zeros(len(nodes))), places, [size, -size])
        self.supplies = np.array(list(supplies.values()))

    def require_room(self) -> None:
        """The duals of the largest multiple of the trips that fits name the bottleneck."""
        count, roads = len(self.supplies), len(self.roads)
        balance = sp.hstack([sp.kron(sp.eye_array(count), self.leaving), -self.supplies.reshape(-1, 1)])
        loads = sp.hstack([*[sp.diags_array(1 / self.lowest)] * count, sp.csr_array((roads, 1))])
        cost, limits = np.append(np.zeros(count * roads), -1.0), [(0, None)] * (count * roads) + [(0, 2)]
        found = linprog(cost, loads, np.ones(roads), balance, np.zeros(balance.shape[0]), limits)
        if -found.fun < 1e-9:
            raise ro.ModelError("Some trip has no route; roads are one-way, so add the missing direction.")
        if -found.fun <= 1 + 1e-7:
            full = self.roads[found.ineqlin.marginals < -1e-9]
            names = ", ".join(f"{start} → {end}" for start, end in zip(full["start"], full["end"], strict=True))
            raise ro.ModelError(
                f"The roads carry less than {-found.fun:.1%} of the {'highest ' * (self.growth > 1)}volume. The "
                f"bottleneck is {names}; lower the volume, or raise a capacity there."
            )

    @property
    def volume(self) -> float:
        return float(np.abs(self.supplies).max()) or 1.0

    def program(self, unit: float = 1.0) -> ConicProgram:
        """Its first columns are the roads' flows, as shares of ``volume``. The cost is in that ``unit``."""
        builder, count, origins, volume = Builder(), len(self.roads), len(self.supplies), self.volume
        shares, usual = builder.columns(count, 0.0), float(self.delay.mean())
        parts = builder.columns(origins * count, 0.0) if origins > 1 else shares
        if origins > 1:
            builder.rows(add(sum_rows(parts, np.tile(np.arange(count), origins), count), -shares), equality=True)
        kept = add(repeated(self.leaving, origins) @ parts, as_constants(-self.supplies.ravel() / volume))
        builder.rows(kept, equality=True)
        is_budgeted, queues = self.budget < count and (self.lowest < self.capacity).any(), []
        for capacity in [self.lowest, self.capacity][: 1 + is_budgeted]:
            room = add(as_constants(np.ones(count)), scale_rows(shares, -volume / capacity))
            builder.squares_below(shares, queue := builder.columns(count), room)
            queues.append(scale_rows(queue, self.delay / usual))
        waiting = total(queues[-1])
        if is_budgeted:
            price, excess = builder.columns(1, 0.0), builder.columns(count, 0.0)
            builder.rows(add(queues[0], -queues[1], -price[[0] * count], -excess))
            waiting = add(waiting, self.budget * price, total(excess))
        return builder.build(add(weighted(shares, volume * self.time), usual * volume**2 * waiting) / unit)

    def times(self, flow: Floats, capacity: Floats) -> Floats:
        return self.time + self.delay * flow / (1 - flow / capacity)


def _chord_ends(time: float, delay: float, capacity: float, volumes: list[float], tolerance: float) -> list[float]:
    """In w = x/room a road costs room·(time·w + delay·w²). No chord between these is above that by more than the
    share ``tolerance``, but the first when ``time`` is near 0."""
    ends, last = [0.0], min(capacity * _FULLEST / (1 - _FULLEST), 1000 * sum(volumes))
    ends.append(tolerance * max(time / delay, min(capacity, *volumes)))
    while ends[-1] < last:
        ends.append(ends[-1] + 2 * math.sqrt(tolerance * ends[-1] * (ends[-1] + time / delay)))
    return [*ends[:-1], last]


def traffic_model(roads: Any, trips: Any, *, tolerance: float = 1e-3) -> Any:
    """``route_traffic`` as a linear Pyomo model, which a ``Problem`` makes robust over any set.

    It has the Params ``volume[origin, destination]`` and ``tightness[road]``, which is 1/capacity; the variables
    ``part[origin, road]``, ``flow[road]`` and ``waiting[road]``; and the objective ``cost``. Each trip's volume is a
    least amount to carry, so fixed flows can cover an uncertain one.

    Chords stand for the delays. No road may be over 99% full, or carry 1,000 times the given ``trips``. For any other
    flows ``cost`` is at least the true total time, and exceeds it by at most the share ``tolerance``, plus
    delay·(tolerance·v)²/4 for a road that is almost empty, where v is the least volume.
    """
    traffic, m = _Traffic(roads, trips, 0.0, 0.0, 0), pyo.ConcreteModel(name="traffic")
    if not 1e-6 <= Numbers.read(tolerance, "`tolerance`").scalar() < 1:
        raise ro.ModelError(f"`tolerance` is {tolerance:g}; give at least 1e-6, and less than 1.")
    traffic.require_room()
    table, labels = traffic.roads, traffic.roads.index.tolist()
    volumes = [volume for volume in traffic.volumes.values() if volume] or table["capacity"].tolist()
    origins = list(dict.fromkeys(origin for origin, _ in traffic.volumes))
    m.volume = pyo.Param(list(traffic.volumes), mutable=True, initialize=traffic.volumes)
    m.tightness = pyo.Param(labels, mutable=True, initialize=(1 / table["capacity"]).to_dict())
    m.part = pyo.Var(origins, labels, within=pyo.NonNegativeReals)
    m.flow, m.waiting = pyo.Var(labels), pyo.Var(labels)
    m.summed = pyo.Constraint(labels, rule=lambda _, *r: m.flow[r] == sum(m.part[k, *r] for k in origins))
    m.carried, m.chord, m.fits, leaving = (
        pyo.ConstraintList(),
        pyo.ConstraintList(),
        pyo.ConstraintList(),
        traffic.leaving.tolil(),
    )
    for origin in origins:
        for node, touching, signs in zip(traffic.nodes, leaving.rows, leaving.data, strict=True):
            if node != origin and touching:
                wanted = m.volume[origin, node] if (origin, node) in traffic.volumes else 0
                m.carried.add(
                    -sum(sign * m.part[origin, labels[r]] for r, sign in zip(touching, signs, strict=True)) >= wanted
                )
    for road, time, delay, capacity in table[["time", "delay", "capacity"]].itertuples():
        ends, room = _chord_ends(time, delay, capacity, volumes, tolerance), 1 - m.tightness[road] * m.flow[road]
        m.fits.add(m.flow[road] / ends[-1] <= room)
        for low, high in pairwise(ends):
            m.chord.add(m.waiting[road] >= delay * ((low + high) * m.flow[road] - low * high * room))
    m.cost = pyo.Objective(expr=sum(time * m.flow[road] + m.waiting[road] for road, time in table["time"].items()))
    for origin in origins:
        if (origin, origin) in traffic.volumes:  # it takes no time, but must occur to be declared uncertain
            m.cost.expr += 0 * m.volume[origin, origin]
    return m


def conic_traffic_model(
    roads: Any, trips: Any, *, volume_deviation: float = 0.0, capacity_deviation: Any = 0.0, budget: float = np.inf
) -> Any:
    """``route_traffic`` as an exact Pyomo model for ``SolverFactory("clarabel")``. ``flow[r]`` is that of the r-th road
    at the highest volume. Its rows are cones, so the uncertainty is written in here, and not by a ``Problem``."""
    (traffic := _Traffic(roads, trips, volume_deviation, capacity_deviation, budget)).require_room()
    writer = PyomoWriter(traffic.program(), objective_place=(("cost", None),))
    writer.model.flow = pyo.Expression(
        range(len(traffic.roads)), rule=lambda _, r: traffic.volume * writer.variables[r]
    )
    return writer.model


def route_traffic(
    roads: Any, trips: Any, *, volume_deviation: float = 0.0, capacity_deviation: Any = 0.0, budget: float = np.inf
) -> Routing:
    """min Σ x·(time + delay·x/(1 − x/capacity)) over the flows x that carry the ``trips``.

    ``roads`` is a table with the columns start, end, time, delay and capacity, and a row for each one-way road.
    ``trips`` maps (origin, destination) to a volume. Each trip keeps its shares of the routes while its volume rises by
    up to the share ``volume_deviation``, and at most ``budget`` roads lose up to the share ``capacity_deviation``.
    """
    traffic = _Traffic(roads, trips, volume_deviation, capacity_deviation, budget)
    volume, found = traffic.volume, Solution(Status.UNKNOWN)
    size = volume * float(traffic.time.mean() + volume * traffic.delay.mean())
    with suppress(ro.SolverError):
        found = solve_conic(traffic.program(size), Control())  # Clarabel stalls on costs in the millions
    highest = np.inf * traffic.lowest if found.x is None else volume * found.x[1 : 1 + len(traffic.roads)]
    if found.x is None or (highest > 0.999 * traffic.lowest).any():
        traffic.require_room()
    if (highest >= traffic.lowest).any():
        raise ro.SolverError(f"The routing ended as {found.status}; the volume may be too near the capacity.")
    harms = highest * (traffic.times(highest, traffic.lowest) - traffic.times(highest, traffic.capacity))
    capacity = np.where(np.argsort(np.argsort(-harms)) < traffic.budget, traffic.lowest, traffic.capacity)
    times = traffic.times(flow := highest / traffic.growth, traffic.capacity)
    columns = {name: traffic.roads[name] for name in ("start", "end", "capacity")}
    columns |= {"flow": flow, "travel_time": times, "worst_flow": highest, "worst_capacity": capacity}
    table, worst = pd.DataFrame(columns, traffic.roads.index), float(highest @ traffic.times(highest, capacity))
    return Routing(table, worst, min(size * found.bound, worst), float(flow @ times))
