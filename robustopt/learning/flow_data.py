"""Solved AC optimal power flows for varied loads, to learn from."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError, SolverError
from robustopt.experiments.sweeps import sweep
from robustopt.opf import ACFlow, PowerFlow, System, read_system
from robustopt.sets.labels import Numbers, whole

_DRAWS_A_CELL, _MOST_VALUES = 250, 20_000_000


class FlowState(NamedTuple):
    """A row for each instance: the buses' ``voltage`` per unit and ``angle`` in degrees; the generators' ``mw`` and
    ``mvar``. Columns are in the order of the system's tables."""

    voltage: Any
    angle: Any
    mw: Any
    mvar: Any

    @classmethod
    def of(cls, flow: PowerFlow) -> "FlowState":
        tables = flow.buses, flow.buses, flow.generators, flow.generators
        return cls(*(table[name].to_numpy() for table, name in zip(tables, cls._fields, strict=True)))

    @classmethod
    def from_columns(cls, system: System, table: Any) -> "FlowState":
        """Of an array or a tensor that has the four side by side."""
        buses, units = len(system.buses), len(system.generators)
        return cls(table[:, :buses], table[:, buses : 2 * buses], table[:, 2 * buses : -units], table[:, -units:])


@dataclass(frozen=True, repr=False)
class FlowData:
    """``demand`` and ``reactive`` are instances × buses, in MW and MVAr. ``state`` is each one's local optimum, at that
    ``cost``. ``dropped`` counts the draws for which Ipopt found none. ``data[rows]`` takes some instances."""

    system: System
    demand: Floats
    reactive: Floats
    state: FlowState
    cost: Floats
    dropped: int = 0

    def __len__(self) -> int:
        return len(self.cost)

    def __getitem__(self, rows: Any) -> "FlowData":
        rows = np.atleast_1d(np.arange(len(self))[rows])
        state = FlowState(*(part[rows] for part in self.state))
        return FlowData(self.system, self.demand[rows], self.reactive[rows], state, self.cost[rows], self.dropped)

    def split(self, held_out: float = 0.2) -> tuple["FlowData", "FlowData"]:
        """Those to train on, and the last share ``held_out``."""
        if not 0 < (cut := round(len(self) * (1 - Numbers.read(held_out, "`held_out`").scalar()))) < len(self):
            raise ModelError(f"`held_out` is {held_out:g}, which leaves one part of the {len(self)} instances empty.")
        return self[:cut], self[cut:]

    def __repr__(self) -> str:
        return f"FlowData({len(self):,} instances of {self.system}, {self.dropped:,} draws dropped)"


def _solve_draws(rng: np.random.Generator, system: System, draws: int, low: float, high: float, apart: float) -> Any:
    """In the order of their common factor, which makes each a warm start for the next."""
    solver, usual = ACFlow(system), (system.loads(None), system.loads(None, "Qd"))
    factors = rng.uniform(low, high, (draws, 1)) * rng.uniform(1 - apart, 1 + apart, (draws, len(system.buses)))
    rows = {}
    for draw in np.argsort(factors @ usual[0]).tolist():
        if (flow := solver.solve(*(factors[draw] * loads for loads in usual))).has_solution:
            rows[draw] = {"factors": factors[draw], "state": np.hstack(FlowState.of(flow)), "cost": flow.objective}
    return [rows[draw] for draw in sorted(rows)]


def generate_flows(
    system: Any, draws: int, *, together: tuple[float, float] = (0.8, 1.2), apart: float = 0.05, **options: Any
) -> FlowData:
    """Solve the AC optimal power flow for ``draws`` random loads. Those with no solution are dropped, and counted.

    Each bus's load is the case's, times a factor common to all that is uniform on ``together``, times its own that is
    uniform on 1 ± ``apart``. ``options`` are those of ``experiments.sweep``: with ``keep``, a stopped run resumes and a
    longer one reuses it, in cells of 250 draws. Past 250, ``draws`` must be a multiple of that.
    """
    system, ends = replace(read_system(system)), Numbers.read(together, "`together`", signed=False).values
    apart = Numbers.read(apart, "`apart`", signed=False).scalar()
    if ends.shape != (2,) or ends[0] > ends[1] or apart > 1:
        raise ModelError("Give `together` as (lowest, highest), such as (0.8, 1.2); and an `apart` of at most 1.")
    if whole(draws, "draws") % (size := min(draws, _DRAWS_A_CELL)):
        raise ModelError(f"`draws` is {draws}; give a multiple of {_DRAWS_A_CELL}.")
    if draws * len(system.buses) > _MOST_VALUES:
        raise ModelError(f"Draws × buses is past the limit of {_MOST_VALUES:,}; use fewer.")
    system.reject_dc_lines("a learned power flow")
    ACFlow(replace(system))  # refuses here what every cell would
    grid = {"system": system, "draws": size, "low": float(ends[0]), "high": float(ends[1]), "apart": apart}
    table = sweep(_solve_draws, grid, draws // size, **options)
    for error in table["error"].dropna()[:1]:
        raise SolverError(f"A cell of draws failed ({error}); run again, with `keep` to hold the others.")
    if "cost" not in table:
        raise ModelError(f"Ipopt solved none of the {draws} draws; bring `together` nearer to 1, or check the case.")
    factors, state, cost = (np.array(table[name].dropna().tolist()) for name in ("factors", "state", "cost"))
    loads = factors * system.loads(None), factors * system.loads(None, "Qd")
    return FlowData(system, *loads, FlowState.from_columns(system, state), cost, draws - len(cost))
