"""A power system for optimal power flow: its buses, branches, generators and costs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from robustopt.conic.sparse import Floats, Ints, Matrix, picker
from robustopt.errors import ModelError
from robustopt.power.linear_flow import LinearFlow, incidence_of
from robustopt.power.matpower import DC_LINE_COLUMNS, ISOLATED, MatpowerFile, numbered
from robustopt.power.records import CaseError
from robustopt.sets.labels import Numbers

Susceptance = Literal["matpower", "powermodels"]
_GENERATOR_COLUMNS = "bus", "Pg", "Qg", "Qmax", "Qmin", "Vg", "mBase", "status", "Pmax", "Pmin"
_COST_ROUNDING = 1e-6  # the nonconvexity accepted in a piecewise cost, relative to its largest value


class DCNetwork(NamedTuple):
    """``lowest`` and ``highest`` limit each flow in MW, by its rating and by its angle limits."""

    flow: LinearFlow
    lowest: Floats
    highest: Floats


@dataclass(frozen=True, repr=False)
class System:
    """The parts in service, with MATPOWER's column names and units. ``buses`` is indexed by number, and ``branches``
    and ``generators`` by their row in the file, from 1. A missing limit is infinite.

    A generator costs constant + linear·P + quadratic·P², plus the highest of its ``segments``, if it has any.

    Each of the ``dc_lines`` withdraws P at its start bus, between Pmin and Pmax, and injects P − loss0 − loss1·P at its
    end bus.
    """

    base: float
    buses: pd.DataFrame
    branches: pd.DataFrame
    generators: pd.DataFrame
    segments: pd.DataFrame
    has_reactive_costs: bool = False
    dc_lines: pd.DataFrame = field(
        default_factory=lambda: numbered(np.zeros((0, len(DC_LINE_COLUMNS))), DC_LINE_COLUMNS)
    )

    def __repr__(self) -> str:
        counts = f"{len(self.buses)} buses, {len(self.branches)} branches, {len(self.generators)} generators"
        if len(self.dc_lines):
            counts += f", {len(self.dc_lines)} DC lines"
        return f"System({counts})"

    def places(self, numbers: Any, field: str = "A bus") -> Ints:
        if (places := self.buses.index.get_indexer(numbers)).min(initial=0) < 0:
            raise ModelError(f"{field} has {list(numbers)[places.argmin()]!r}, which is no bus in service; correct it.")
        return places

    def loads(self, given: Any, column: str = "Pd") -> Floats:
        """A value for each bus. A dict or a Series changes only the buses that it names."""
        values = self.buses[column].to_numpy(copy=True)
        if given is None:
            return values
        read = Numbers.read(given, field := "`demand`" if column == "Pd" else "`reactive`")
        if read.keys is None and read.values.shape != values.shape:
            raise ModelError(f"{field} has the shape {read.values.shape}; give {len(values)} values, or a dict by bus.")
        values[slice(None) if read.keys is None else self.places(read.keys, field)] = read.values
        return values

    def with_demand(self, demand: Any = None, reactive: Any = None) -> Self:
        """A copy with other loads, in MW and MVAr. A dict or a Series changes only the buses that it names."""
        return replace(self, buses=self.buses.assign(Pd=self.loads(demand), Qd=self.loads(reactive, "Qd")))

    @cached_property
    def ends(self) -> tuple[Ints, Ints]:
        return self.places(self.branches["start"]), self.places(self.branches["end"])

    @cached_property
    def incidence(self) -> Matrix:
        return incidence_of(self.ends[0], self.ends[1], len(self.buses))

    @cached_property
    def siting(self) -> Matrix:
        """Buses × generators."""
        return picker(self.places(self.generators["bus"]), len(self.buses)).T.tocsr()

    @cached_property
    def dc_line_terminals(self) -> tuple[Matrix, Matrix]:
        """Buses × DC lines: 1 at each line's start bus, and 1 at each line's end bus."""
        starts, ends = (picker(self.places(self.dc_lines[end]), len(self.buses)) for end in ("start", "end"))
        return starts.T.tocsr(), ends.T.tocsr()

    @cached_property
    def dc_line_injections(self) -> Matrix:
        """Buses × DC lines: the injection for each MW withdrawn at a line's start bus."""
        starts, ends = self.dc_line_terminals
        return Matrix(ends.multiply(1 - self.dc_lines["loss1"].to_numpy()) - starts)

    @cached_property
    def dc_line_fixed_losses(self) -> Floats:
        """The constant losses of the DC lines in MW, by end bus."""
        return self.dc_line_terminals[1] @ self.dc_lines["loss0"].to_numpy()

    def build_dc_line_table(self, mw: Floats) -> pd.DataFrame:
        """Return the result table of the DC lines, given the MW withdrawn at their start buses."""
        lines = self.dc_lines
        return lines[["start", "end"]].assign(mw=mw, loss_mw=lines["loss0"] + lines["loss1"] * mw)

    def reject_dc_lines(self, feature: str) -> None:
        """Raise ``ModelError`` if there is a DC line in service, since ``feature`` does not model them."""
        if len(self.dc_lines):
            raise ModelError(
                f"Row {self.dc_lines.index[0]} of the dcline table is a DC line in service, which {feature} does not "
                "model; set its status to 0."
            )

    @cached_property
    def segment_owners(self) -> tuple[Ints, Ints]:
        """For each segment, its generator's place, and its place among those that have segments."""
        places = self.generators.index.get_indexer(self.segments["generator"])
        return places, np.unique(places, return_inverse=True)[1]

    def cost(self, mw: Floats) -> float:
        """That of an hour at these outputs."""
        constant, linear, square = self.generators[["constant", "linear", "quadratic"]].to_numpy().T
        (places, owners), (slopes, levels) = self.segment_owners, self.segments[["slope", "intercept"]].to_numpy().T
        np.maximum.at(curves := np.full(owners.max(initial=-1) + 1, -np.inf), owners, slopes * mw[places] + levels)
        return float(constant.sum() + linear @ mw + square @ mw**2 + curves.sum())

    def references(self, island: Ints) -> Ints:
        """Each island's bus of type 3, or else its first."""
        order = np.argsort(self.buses["type"].to_numpy() != 3, kind="stable")
        return order[np.unique(island[order], return_index=True)[1]]

    def from_references(self, angles: Floats, island: Ints) -> Floats:
        return angles - angles[self.references(island)][island]

    def result_tables(self, made: dict[str, Floats], sent: dict[str, Floats], carried: Floats) -> tuple[Any, Any]:
        """Those of the generators and of the branches."""
        ends, rating = (
            {end: self.branches[end].to_numpy() for end in ("start", "end")},
            self.branches["rating"].to_numpy(),
        )
        return (
            pd.DataFrame({"bus": self.generators["bus"].to_numpy(), **made}, self.generators.index),
            pd.DataFrame({**ends, **sent, "rating": rating, "loading": carried / rating}, self.branches.index),
        )

    def dc(self, susceptance: Susceptance) -> DCNetwork:
        if susceptance not in ("matpower", "powermodels"):
            raise ModelError(f"`susceptance` is {susceptance!r}; use 'matpower' or 'powermodels'.")
        r, x, tap, shift, rating, *angles = (
            self.branches[name].to_numpy() for name in ("r", "x", "tap", "shift", "rating", "angmin", "angmax")
        )
        for row in self.branches.index[x == 0][:1]:
            raise CaseError(f"Row {row} of the branch table has no reactance, so it has no DC flow; give x a value.")
        slope = self.base * (1 / (x * tap) if susceptance == "matpower" else x / (r**2 + x**2))
        shift = np.radians(shift) * (susceptance == "matpower")
        low, high = np.sort(slope * (np.radians(angles) - shift), axis=0)
        flow = LinearFlow(self.incidence, slope, shift)
        return DCNetwork(flow, np.maximum(low, -rating), np.minimum(high, rating))


def read_system(path: str | PathLike[str] | System) -> System:
    """Read a MATPOWER ``.m`` file of version 2. Costs are convex: polynomials up to squares, or piecewise linear."""
    if isinstance(path, System):
        return path
    file = MatpowerFile(path)
    for name in sorted(file.fields & {"A", "N", "if", "reserves"}):
        raise CaseError(f"{path} has `mpc.{name}`, whose constraints or costs are not modelled; remove it.")
    buses, branches = file.network(13, 13)
    generators = numbered(file.table("gen", 10, infinite=True), _GENERATOR_COLUMNS)
    costs, count = file.table("gencost", None), len(generators)
    if len(costs) not in (count, 2 * count):
        raise CaseError(f"{path} has {len(costs)} rows in its gencost table for {count} generators; give one for each.")
    dc_lines = file.read_dc_lines(buses)
    generators, buses = file.in_service("gen", generators, ["bus"], buses), buses[buses["type"] != ISOLATED]
    for name, table, low, high in (
        ("gen", generators, "Pmin", "Pmax"),
        ("gen", generators, "Qmin", "Qmax"),
        ("bus", buses, "Vmin", "Vmax"),
        ("branch", branches, "angmin", "angmax"),
    ):
        file.refuse(name, table.index[table[low] > table[high]], f"has {low} above {high}; correct one")
    file.refuse(
        "branch", branches.index[(branches["r"] == 0) & (branches["x"] == 0)], "has no impedance; give x a value"
    )
    if generators.empty:
        raise CaseError(f"{path} has no generator in service; give one the status 1.")
    is_free = (branches["angmin"] == 0) & (branches["angmax"] == 0)
    branches = branches.assign(
        rating=branches["rating"].replace(0.0, np.inf),
        angmin=branches["angmin"].mask(is_free | (branches["angmin"] <= -360), -np.inf),
        angmax=branches["angmax"].mask(is_free | (branches["angmax"] >= 360), np.inf),
    )
    curves = [_cost_curve(file, row, costs[row - 1]) for row in generators.index]
    generators[["constant", "linear", "quadratic"]] = [terms for terms, _ in curves]
    segments = pd.DataFrame(
        [line for _, lines in curves for line in lines], columns=["generator", "slope", "intercept"]
    )
    return System(
        file.base,
        buses.set_index("bus"),
        branches.rename_axis("branch"),
        generators.rename_axis("generator"),
        segments.astype({"generator": int, "slope": float, "intercept": float}),
        bool(costs[count:, 4:].any()),
        dc_lines,
    )


def _cost_curve(file: MatpowerFile, row: int, line: Floats) -> tuple[Floats, list[tuple[int, float, float]]]:
    def require(holds: Any, fault: str) -> None:
        file.refuse("gencost", np.array([] if holds else [row]), fault)

    kind, count = line[0], int(line[3])
    require(kind in (1, 2), "has an unknown model; use 1 for piecewise linear, or 2 for a polynomial")
    values = line[4 : 4 + (needed := count * (2 if kind == 1 else 1))]
    require(len(values) == needed and count >= 2 * (kind == 1), f"has too few values for n = {count}; correct n")
    if kind == 2:
        require(not values[:-3].any(), "has a power above 2; give a quadratic or a piecewise linear cost")
        require((terms := np.append(values[::-1], np.zeros(3))[:3])[2] >= 0, "is not convex; give c2 ≥ 0")
        return terms, []
    mw, cost = values.reshape(-1, 2).T
    require((np.diff(mw) > 0).all(), "has outputs that do not rise; put its points in order")
    slopes = np.diff(cost) / np.diff(mw)
    # The model's cost is the maximum of the segments' lines. It equals the curve only if the curve is convex.
    modeled = (cost[:-1] + slopes * (mw[:, None] - mw[:-1])).max(axis=1)
    require(
        (modeled - cost <= _COST_ROUNDING * np.abs(cost).max()).all(), "is not convex; give slopes that do not fall"
    )
    return np.zeros(3), [(row, slope, y - slope * x) for slope, x, y in zip(slopes, mw, cost, strict=False)]
