"""The AC optimal power flow's constraints, as differentiable functions of a batch of states."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustopt.learning.flow_data import FlowData, FlowState
from robustopt.opf import System
from robustopt.opf.branch_flows import BranchModel


class Physics:
    """States and loads are in the units of ``FlowState``. Residuals are per unit, and in radians."""

    def __init__(self, system: System, device: Any = "cpu", dtype: torch.dtype = torch.float64) -> None:
        system.reject_dc_lines("a learned power flow")
        numbers, places = partial(torch.tensor, dtype=dtype, device=device), partial(torch.tensor, device=device)
        buses, units, branches, self._base = system.buses, system.generators, system.branches, system.base
        self._starts, self._ends, self._sites = map(places, (*system.ends, system.places(units["bus"])))
        self._branches = BranchModel(*map(numbers, BranchModel.of(system)))
        self._shunts = numbers(np.array([buses["Gs"], -buses["Bs"]]) / system.base)[:, :, None]
        self._ratings = numbers(branches[["rating"]].to_numpy() / system.base)
        self._limits = {
            name: numbers(table[[f"{prefix}min", f"{prefix}max"]].to_numpy().T * unit)[:, :, None]
            for name, table, prefix, unit in (
                ("voltage", buses, "V", 1.0),
                ("angle difference", branches, "ang", math.pi / 180),
                ("active output", units, "P", 1 / system.base),
                ("reactive output", units, "Q", 1 / system.base),
            )
        }

    def _flows(self, state: FlowState) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Voltages, angle differences and flows, with the instances as columns, where gathering rows is fast."""
        voltage, angle = state.voltage.T.contiguous(), state.angle.T.contiguous().deg2rad()
        near, far, before, after = (
            own.index_select(0, at) for own in (voltage, angle) for at in (self._starts, self._ends)
        )
        return voltage, (across := before - after), self._branches.flows(near, far, across, torch)

    def residuals(
        self, state: FlowState, loads: tuple[Tensor, Tensor], solved: FlowState | None = None
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Each family's g ≤ 0, and each one's h = 0. Given the ``solved`` states, flows must equal theirs."""
        voltage, across, flows = self._flows(state)
        made = state.mw.T / self._base, state.mvar.T / self._base
        below = {
            name: torch.maximum(low - values, values - high)
            for (name, (low, high)), values in zip(self._limits.items(), (voltage, across, *made), strict=True)
        }
        apparent = torch.maximum(flows[0] ** 2 + flows[1] ** 2, flows[2] ** 2 + flows[3] ** 2)
        below["thermal"], equal = (apparent + 1e-18).sqrt() - self._ratings, {}
        wanted = None if solved is None else self._flows(solved)[2]
        for k, kind in enumerate(("active", "reactive")):
            drawn = loads[k].T / self._base + self._shunts[k] * voltage**2
            leaving = drawn.index_add(0, self._starts, flows[k]).index_add(0, self._ends, flows[2 + k])
            equal[f"{kind} balance"] = leaving.index_add(0, self._sites, made[k], alpha=-1)
            if wanted is not None:
                equal[f"{kind} flow"] = flows[k] - wanted[k]
        return below, equal


def total_violation(data: FlowData, state: FlowState) -> float:
    """The sum over the families of the mean violation, when ``state`` is predicted for ``data``. NaN is left out."""
    loads, parts = (
        (torch.tensor(data.demand), torch.tensor(data.reactive)),
        (torch.tensor(own).double() for own in state),
    )
    below, equal = Physics(data.system).residuals(FlowState(*parts), loads)
    return sum(float(own.nanmean()) for own in [*map(torch.relu, below.values()), *map(torch.abs, equal.values())])
