"""DC dispatch over the generators alone. A line's limit enters as a cut once a solution has broken it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, Mask, Matrix, add, as_constants, at, empty, scale_rows, stack, weighted
from robustopt.errors import SolverError
from robustopt.opf.margins import Margins
from robustopt.opf.system import DCNetwork, System
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import Control, Solution, Status
from robustopt.solvers.highs import HighsModel

_TOLERANCE, _CUTS_A_ROUND, _MANY_CUTS, _MOST_ROUNDS = 1e-7, 60, 70, 1000


@dataclass(frozen=True)
class Response:
    """The generators that ``take_part`` share the total error. ``prices`` are on each flow's variance."""

    margins: Margins
    take_part: Mask
    prices: Floats


@dataclass(frozen=True)
class _Cuts:
    """``pulls`` is what one more MW at each bus adds to each row."""

    rows: Matrix
    pulls: Floats

    def plus(self, other: "_Cuts") -> "_Cuts":
        return _Cuts(stack([self.rows, other.rows]), np.vstack([self.pulls, other.pulls]))

    def tight_at(self, x: Floats) -> "_Cuts":
        kept = at(self.rows, x) > -1e-3
        return _Cuts(self.rows[kept], self.pulls[kept])


def add_generation(builder: Builder, system: System) -> tuple[Matrix, Matrix, Matrix]:
    """The outputs; and their cost, as a linear part and terms to be squared."""
    units = system.generators
    lowest, highest, linear, square = (units[name].to_numpy() for name in ("Pmin", "Pmax", "linear", "quadratic"))
    output = builder.columns(len(units), lowest, highest)
    cost = add(weighted(output, linear), as_constants([units["constant"].sum()]))
    squares = scale_rows(output, np.sqrt(square))[square > 0]
    if len(segments := system.segments):
        places, owners = system.segment_owners
        heights = builder.columns(owners.max() + 1)
        lines = add(scale_rows(output[places], segments["slope"].to_numpy()), as_constants(segments["intercept"]))
        builder.rows(add(lines, -heights[owners]))
        cost = add(cost, weighted(heights, 1.0))
    return output, cost, squares


def add_dc_transfers(builder: Builder, system: System) -> Matrix:
    """Add a column for the MW that each DC line withdraws at its start bus."""
    lines = system.dc_lines
    return builder.columns(len(lines), lines["Pmin"].to_numpy(), lines["Pmax"].to_numpy())


class Dispatch:
    """After ``solve``, it has the ``output``, the ``shares``, the ``flows`` and the buses' ``prices``."""

    def __init__(self, system: System, network: DCNetwork, demand: Floats, response: Response | None = None) -> None:
        self._system, self._network, self._demand, self._response = system, network, demand, response
        units, builder, flow = system.generators, Builder(), network.flow
        lowest, highest, square = (units[name].to_numpy() for name in ("Pmin", "Pmax", "quadratic"))
        output, cost, squares = add_generation(builder, system)
        self._output, self._balances = output, builder.height
        self._transfers = add_dc_transfers(builder, system)
        self._shares = shares = builder.columns(len(units), 0.0, 1.0 * response.take_part) if response else 0 * output
        members = Matrix((flow.island == np.arange(len(flow.references))[:, None]) * 1.0)
        imports = members @ system.dc_line_injections @ self._transfers
        builder.rows(add(as_constants(members @ demand), -members @ system.siting @ output, -imports), equality=True)
        if response:
            builder.rows(add(weighted(shares, 1.0), as_constants([-1.0])), equality=True)
            for sign, limit in ((1.0, highest), (-1.0, lowest)):
                room, held = response.margins.at(np.ones(len(network.lowest) + 1), sign)[0][-1], np.isfinite(limit)
                builder.rows(add(sign * output[held], room * shares[held], as_constants(-sign * limit[held])))
            spread = scale_rows(shares, np.sqrt(square * response.margins.total_variance))[square > 0]
            priced, constant = self._priced_variance(response)
            squares, cost = stack([squares, spread, priced]), add(cost, as_constants([constant]))
        self._program = builder.build(cost, squares)

    def _priced_variance(self, response: Response) -> tuple[Matrix, float]:
        """Each variance is its least, plus that of Ω times (t − the best t)²."""
        margins, prices = response.margins, response.prices
        if not prices.any():
            return empty(0, 1), 0.0
        best, free = margins.shared / (margins.total_variance or 1.0), np.flatnonzero(response.take_part)
        factors = self._network.flow.changes(self._system.siting[:, free].toarray())
        scaled = np.column_stack([factors, -best[:-1]]) * np.sqrt(prices * margins.total_variance)[:, None]
        rows = Matrix(np.linalg.qr(scaled, mode="r")) @ stack([self._shares[free], as_constants([1.0])])
        return rows, float(prices @ margins.deviations(best)[0][:-1] ** 2)

    def solve(self) -> Solution:
        program = self._program
        model = HighsModel(program, primal_feasibility_tolerance=1e-9) if program.is_linear else None
        held, last, is_explored = _Cuts(empty(0, program.width), np.zeros((0, len(self._demand)))), -np.inf, False
        for _ in range(_MOST_ROUNDS):
            found = model.solve(Control()) if model else solve_conic(program.with_rows(held.rows), Control(), 1e-10)
            if found.x is None:
                return found
            if (new := self._broken(found.x)) is None:
                assert found.duals is not None
                balances, limits = found.duals[self._balances :], found.duals[program.rows.shape[0] :]
                self.prices = balances[self._network.flow.island] - limits @ held.pulls
                return found
            if model:
                model.add_rows(new.rows)
            elif found.objective - 1e-9 * abs(found.objective) > last:  # slack cuts would stall an interior point
                held, last = held.tight_at(found.x), found.objective
            held = held.plus(new)
            if not (model or is_explored) and len(held.pulls) > _MANY_CUTS:
                if (explored := self._explore(held)) is None:
                    return Solution(Status.INFEASIBLE)
                held, is_explored = explored, True
        raise SolverError("The line limits were not met to 1e-7; rescale the case.")

    def _explore(self, held: _Cuts) -> _Cuts | None:
        """The cuts that will matter, from a warm linear program with tangents for the squares; or None if
        infeasible."""
        program, count = self._program, self._program.squares.shape[0]
        builder = Builder.over(program)
        roots, heights = builder.columns(count), builder.columns(count, 0.0)
        builder.rows(stack([program.rows, held.rows]), np.pad(program.equality, (0, len(held.pulls))))
        builder.rows(add(program.squares, -roots), equality=True)
        model = HighsModel(builder.build(add(Matrix(program.cost[None]), weighted(heights, 1.0))))
        for _ in range(_MOST_ROUNDS):
            if (found := model.solve(Control())).x is None:
                return None if found.status is Status.INFEASIBLE else held
            values, new = at(roots, found.x), self._broken(found.x)
            low = values**2 - at(heights, found.x) > max(1e-6, 1e-9 * abs(found.objective))
            if new is None and not low.any():
                return held.tight_at(found.x)
            tangents = add(scale_rows(roots, 2 * values), as_constants(-(values**2)), -heights)[low]
            model.add_rows(stack([tangents, new.rows] if new else [tangents], builder.width))
            held = held.plus(new) if new else held
        return held

    def _broken(self, x: Floats) -> _Cuts | None:
        """Those of the limits that x breaks most."""
        (flow, lowest, highest), siting = self._network, self._system.siting
        limits, signs = np.concatenate([highest, -lowest]), np.repeat([1.0, -1.0], len(highest))
        self.output, self.shares = at(self._output, x), at(self._shares, x)
        self.transfers = at(self._transfers, x)
        self._injections = siting @ self.output + self._system.dc_line_injections @ self.transfers - self._demand
        self.flows = flow.flows(self._injections)
        self.answers = t = np.append(flow.changes(siting @ self.shares), 0.0)
        rooms = slopes = np.zeros(len(limits))
        if self._response:
            rooms, slopes = np.hstack([np.array(self._response.margins.at(t, s))[:, :-1] for s in (1.0, -1.0)])
        excess = (signs * np.tile(self.flows, 2) + rooms - limits) / np.clip(np.abs(limits), 1.0, 1e9)
        if not len(broken := np.flatnonzero(excess > _TOLERANCE)):
            return None
        new = broken[np.argsort(-excess[broken])[:_CUTS_A_ROUND]]
        reach = (factors := flow.factors(lines := new % len(highest))) @ siting
        constant = signs[new] * flow.flows(-self._demand)[lines] + rooms[new] - slopes[new] * t[lines] - limits[new]
        rows = np.zeros((len(new), self._program.width))
        rows[:, 0], rows[:, self._output.indices] = constant, reach * signs[new, None]
        rows[:, self._transfers.indices] = (factors @ self._system.dc_line_injections) * signs[new, None]
        if self._response:
            rows[:, self._shares.indices] = reach * slopes[new, None]
        return _Cuts(Matrix(rows), factors * signs[new, None])

    def tables(self) -> tuple[Any, Any, Any, Any]:
        system, flow = self._system, self._network.flow
        angles = np.degrees(flow.angles(self._injections))
        sources = [*system.generators["bus"], *system.dc_lines["start"], *system.dc_lines["end"]]
        is_served = np.isin(flow.island, flow.island[system.places(sources)])
        prices = np.where(is_served, self.prices, np.nan)
        buses = pd.DataFrame(
            {"price": prices, "angle": system.from_references(angles, flow.island)}, system.buses.index
        )
        generators, branches = system.result_tables({"mw": self.output}, {"mw": self.flows}, np.abs(self.flows))
        return buses, generators, branches, system.build_dc_line_table(self.transfers)
