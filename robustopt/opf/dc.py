"""DC optimal power flow."""

import time
from typing import Any

import numpy as np

from robustopt.conic.sparse import Floats
from robustopt.opf.cuts import Dispatch
from robustopt.opf.results import PowerFlow
from robustopt.opf.system import DCNetwork, Susceptance, System, read_system


def withdrawals(system: System) -> Floats:
    """A shunt's conductance is a load, and so is a DC line's constant loss."""
    return system.loads(None) + system.loads(None, "Gs") + system.dc_line_fixed_losses


def why_unsolved(system: System, network: DCNetwork, demand: Floats, status: str, otherwise: str) -> str:
    if status != "infeasible":
        return f"The problem is {status}; give each generator finite limits."
    if len(system.dc_lines):  # they join islands and add losses, so an island's own totals prove nothing
        return f"Infeasible: generation is out of range, or {otherwise}."
    island, units = network.flow.island, system.generators
    owners, count = island[system.places(units["bus"])], len(network.flow.references)
    least, most = (np.bincount(owners, units[name], count) for name in ("Pmin", "Pmax"))
    for k, load in enumerate(np.bincount(island, demand)):
        if not least[k] - 1e-6 <= load <= most[k] + 1e-6:
            where = f"the island of bus {system.buses.index[network.flow.references[k]]}" if count > 1 else "the system"
            return f"Infeasible: {where} draws {load:,.1f} MW, and can make {least[k]:,.1f} to {most[k]:,.1f}."
    return f"Infeasible: {otherwise}."


def dc_opf(system: Any, *, susceptance: Susceptance = "matpower") -> PowerFlow:
    """The least cost of generation that meets each island's demand, within the limits of generators, flows and angles.

    ``system`` is a ``System`` or a MATPOWER file. With ``susceptance="matpower"`` a flow is (Δangle − shift)/(x·tap).
    With "powermodels" it is Δangle·x/(r² + x²), without taps and shifts, as in PGLib's baselines.
    """
    system, began = read_system(system), time.perf_counter()
    found = (dispatch := Dispatch(system, network := system.dc(susceptance), demand := withdrawals(system))).solve()
    message, solution = f"DC cost {found.objective:,.2f}, with the susceptances of {susceptance!r}.", None
    if found.x is None:
        message = why_unsolved(
            system, network, demand, str(found.status), "ratings or angle limits keep power from the demand"
        )
    else:
        solution = found.objective, *dispatch.tables()
    figures = {"seconds": time.perf_counter() - began, "bound": found.bound}
    return PowerFlow(kind="dc", status=str(found.status), message=message, _solution=solution, **figures)
