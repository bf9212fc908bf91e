"""Release loads under differential privacy, and restore their fidelity (after Fioretto and Van Hentenryck)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustopt.conic.builder import Builder
from robustopt.conic.sparse import Floats, add, as_constants, at, picker, scale_rows, weighted
from robustopt.errors import ModelError, SolverError
from robustopt.opf.cuts import add_dc_transfers, add_generation
from robustopt.opf.dc import dc_opf, withdrawals
from robustopt.opf.results import PowerFlow
from robustopt.opf.system import Susceptance, System, read_system
from robustopt.sets.labels import Numbers, positive
from robustopt.solvers.clarabel import solve_conic
from robustopt.solvers.control import Control

_MARGIN, _MOST_ROUNDS = 1e-7, 30


@dataclass(frozen=True, repr=False)
class Release:
    """``loads`` are the restored MW by bus, at the 2-norm ``distance`` from the ``noisy`` ones. ``cost`` is that of the
    DC optimal power flow solved anew for them, or NaN if it has none.

    ``status`` is "restored" if that cost lies in the ``band``, and else "failed". If the true loads fit the public
    figures, the error of ``loads`` is at most ``error_factor`` times that of the noisy ones; inf promises nothing.
    """

    status: str
    message: str
    loads: pd.Series
    noisy: pd.Series
    cost: float
    band: tuple[float, float]
    distance: float
    error_factor: float

    def __repr__(self) -> str:
        return self.message


def noisy_loads(loads: Any, adjacency: float, epsilon: float) -> pd.Series:
    """``loads``, a dict or a Series of MW by bus, plus Laplace noise of the scale adjacency/epsilon from OpenDP.

    That is ``epsilon``-private between loads that differ by ``adjacency`` MW in all. Each call spends that much again.
    The noise cannot be seeded. It needs the extra "privacy".
    """
    try:
        import opendp.prelude as dp
    except ImportError:
        raise SolverError('Private noise needs OpenDP; install robustopt with the extra "privacy".') from None
    given, scale = _by_bus(loads, "`loads`"), positive(adjacency, "adjacency") / positive(epsilon, "epsilon")
    dp.enable_features("contrib")
    space = dp.vector_domain(dp.atom_domain(T=float, nan=False), size=len(given)), dp.l1_distance(T=float)
    while (mechanism := dp.m.make_laplace(*space, scale)).map(float(adjacency)) > epsilon:  # it rounds upward
        scale *= 1 + 1e-12
    return pd.Series(mechanism(given.tolist()), given.index, name="mw")


def _by_bus(given: Any, field: str) -> pd.Series:
    read = Numbers.read(given, field)
    if not read.keys or read.values.ndim != 1 or len(set(read.keys)) < len(read.keys):
        raise ModelError(f"{field} must give the MW of one or more buses, each once, as in {{5: 40}}.")
    return pd.Series(read.values, pd.Index(read.keys, name="bus"), name="mw")


class _Restoration:
    """The loads that some dispatch serves within the band's top, which are a convex set. The system's own are
    erased."""

    def __init__(
        self, system: System, buses: Any, cost: Any, tolerance: Any, total: Any, lowest: Any, susceptance: Any
    ) -> None:
        self._system = system = system.with_demand(np.zeros(len(system.buses)), np.zeros(len(system.buses)))
        cost, tolerance = Numbers.read(cost, "`cost`").scalar(), Numbers.read(tolerance, "`tolerance`").scalar()
        if tolerance < 1e-5 or not cost:
            raise ModelError("The band has no width; give a `cost` other than 0, and a `tolerance` of 1e-5 or more.")
        self.band, self._size = (cost - tolerance * abs(cost), cost + tolerance * abs(cost)), abs(cost)
        self._buses, self._susceptance, builder = buses, susceptance, Builder()
        (flow, least, most), places = system.dc(susceptance), system.places(buses, "The table of loads")
        output, spent, squares = add_generation(builder, system)
        self._loads = loads = builder.columns(len(places), Numbers.read(lowest, "`lowest`", infinite=True).scalar())
        free = np.where(np.isin(np.arange(len(flow.island)), flow.references), 0.0, np.inf)
        angles = builder.columns(len(free), -free, free) / system.base
        flows = add(flow.weighted.tocsr() @ angles, as_constants(-flow.susceptance * flow.shift))
        drawn = add(picker(places, len(free)).T.tocsr() @ loads, as_constants(withdrawals(system)))
        imports = system.dc_line_injections @ add_dc_transfers(builder, system)
        builder.rows(add(flow.incidence.T.tocsr() @ flows, drawn, -system.siting @ output, -imports), equality=True)
        for sign, limits in ((1.0, most), (-1.0, -least)):
            held = np.isfinite(limits)
            sizes = np.maximum(1.0, np.abs(limits[held]))
            builder.rows(scale_rows(add(sign * flows[held], as_constants(_MARGIN * sizes - limits[held])), 1 / sizes))
        room = add(as_constants([self.band[1] / self._size - 10 * _MARGIN]), -spent / self._size)
        if squares.shape[0]:
            builder.norms(squares / self._size**0.5, root := builder.columns(1, 0.0), 2)
            builder.squares_below(root, room, as_constants([1.0]))
        else:
            builder.rows(-room)
        if total is not None:
            builder.rows(add(weighted(loads, 1.0), as_constants([-Numbers.read(total, "`total`").scalar()])), True)
        self._builder = builder

    def _nearest(self, noisy: Floats, prices: Floats | None = None, worth: float = 0.0) -> Floats | None:
        """If given, prices·loads is at least ``worth``."""
        builder = self._builder.copy()
        if prices is not None:
            builder.rows(add(as_constants([worth]), -weighted(self._loads, prices)) / self._size)
        moves = builder.columns(len(noisy))
        builder.rows(add(self._loads, as_constants(-noisy), -moves), equality=True)
        found = solve_conic(builder.build(None, moves), Control(), 1e-10)
        return None if found.x is None else at(self._loads, found.x)

    def _solved(self, loads: Floats) -> PowerFlow:
        return dc_opf(self._system.with_demand(pd.Series(loads, self._buses)), susceptance=self._susceptance)

    def _raised(self, noisy: Floats, loads: Floats, flow: PowerFlow) -> tuple[Floats, PowerFlow]:
        """The least cost is convex in the loads, so it is in the band wherever its tangent is."""
        aim, share, distance = self.band[0] + 10 * _MARGIN * self._size, 1.0, np.inf
        for _ in range(_MOST_ROUNDS):
            prices = flow.buses["price"][self._buses].fillna(0.0).to_numpy()
            further = self._nearest(noisy, prices, prices @ loads + share * (aim - flow.objective))
            if further is None or not (solved := self._solved(further)).has_solution:
                if flow.objective >= self.band[0] or (share := share / 2) < 0.01:
                    break
                continue
            loads, flow, before, share = further, solved, distance, 1.0
            distance = float(np.linalg.norm(loads - noisy)) if flow.objective >= self.band[0] else np.inf
            if (1 - 1e-3) * before <= distance < np.inf:
                break
        return loads, flow

    def restore(self, noisy: pd.Series) -> Release:
        aims, (low, high) = noisy.to_numpy(), self.band
        if (loads := self._nearest(aims)) is None:
            message = "Failed: no loads fit the public figures, so these are the noisy ones. Check `cost` and `total`."
            return Release("failed", message, noisy, noisy, np.nan, self.band, 0.0, 1.0)
        least, factor, flow = float(np.linalg.norm(loads - aims)), 1.0, self._solved(loads)
        if flow.has_solution and flow.objective < low:
            loads, flow = self._raised(aims, loads, flow)
            distance = float(np.linalg.norm(loads - aims))
            factor = 1 + distance / least if least > 1e-3 * distance else np.inf
        cost, distance = flow.objective if flow.has_solution else np.nan, float(np.linalg.norm(loads - aims))
        status, place = ("restored", "in") if low <= cost <= high else ("failed", "outside")
        message = f"{status.title()}: the re-solved cost {cost:,.2f} is {place} the band {low:,.2f} to {high:,.2f}. "
        message += f"The error is at most {factor:.3g} times the noise, and " if factor < np.inf else "The error is "
        message += f"at most the noise plus {distance:,.3g} MW."
        return Release(
            status, message, pd.Series(loads, noisy.index, name="mw"), noisy, cost, self.band, distance, factor
        )


def restore_loads(
    system: Any,
    noisy: Any,
    cost: float,
    tolerance: float = 0.01,
    *,
    total: float | None = None,
    lowest: float = 0.0,
    susceptance: Susceptance = "matpower",
) -> Release:
    """min ‖loads − noisy‖₂ such that their least DC cost is within the share ``tolerance`` of ``cost``.

    ``noisy`` gives MW by bus, and other buses have no load: those in ``system`` are never read. Each load is at least
    ``lowest``, and their sum is ``total`` if that is given. These figures, ``cost`` and the network must be public.

    The answer is the nearest there is if the cost had to fall or could stay. If it had to rise, it is locally so.
    """
    given = _by_bus(noisy, "`noisy`")
    return _Restoration(read_system(system), given.index, cost, tolerance, total, lowest, susceptance).restore(given)


def release_loads(
    system: Any,
    adjacency: float,
    epsilon: float,
    cost: float,
    tolerance: float = 0.01,
    *,
    total: float | None = None,
    lowest: float = 0.0,
    susceptance: Susceptance = "matpower",
) -> Release:
    """``noisy_loads`` and then ``restore_loads``, for the buses that have a load. Which those are is taken as
    public."""
    system = read_system(system)
    loads = system.buses["Pd"][system.buses["Pd"] != 0]
    restoration = _Restoration(system, loads.index, cost, tolerance, total, lowest, susceptance)
    for bus in loads.index[loads < lowest][:1]:
        raise ModelError(f"Bus {bus} has a load below `lowest`; give a public figure that holds, or -inf.")
    return restoration.restore(noisy_loads(loads, adjacency, epsilon))
