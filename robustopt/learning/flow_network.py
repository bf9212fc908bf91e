"""The proxy's network: as it is trained, on standardised data, and as it is used, with those scalings folded in."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from robustopt.conic.sparse import Floats
from robustopt.learning.descent import layers
from robustopt.learning.flow_data import FlowState
from robustopt.opf import System


class FlowNetwork(nn.Module):
    """Some units of the ``first`` layer pass through the ``body``, and the rest go straight to the ``last``.

    The hot starts are ``known``, in the order of their total demand. Without them those tables are empty.
    """

    known_loads: Tensor
    known_states: Tensor

    def __init__(
        self, inputs: int, hidden: Sequence[int], rank: int, known_loads: Tensor, known_states: Tensor
    ) -> None:
        super().__init__()
        self.first, self._width = nn.Linear(inputs, hidden[0] + rank), hidden[0]
        self.body = nn.Sequential(nn.SiLU(), *layers(hidden, nn.SiLU), *[nn.SiLU()] * (len(hidden) > 1))
        self.last = nn.Linear(hidden[-1] + rank, known_states.shape[1])
        self.register_buffer("known_loads", known_loads)
        self.register_buffer("known_states", known_states)

    @classmethod
    def of(cls, weights: dict[str, Tensor]) -> Self:
        inner = [own for name, own in weights.items() if name.startswith("body.") and name.endswith(".weight")]
        units, inputs = weights["first.weight"].shape
        hidden = [inner[0].shape[1] if inner else units // 2, *map(len, inner)]
        with torch.device("meta"):
            network = cls(inputs, hidden, units - hidden[0], weights["known_loads"], weights["known_states"])
        network.load_state_dict(weights, assign=True)
        return network

    def forward(self, features: Tensor) -> Tensor:
        return self._from_units(self.first(features))

    def _from_units(self, units: Tensor) -> Tensor:
        return self.last(torch.cat([self.body(units[:, : self._width]), units[:, self._width :]], 1))

    @cached_property
    def _hot_starts(self) -> tuple[Tensor, Tensor, Tensor]:
        """The total demands that part them; and the first layer, as weights on the loads and a bias for each start."""
        totals, (own, relative) = self.known_loads.chunk(2, 1)[0].sum(1), self.first.weight.chunk(2, 1)
        return (totals[1:] + totals[:-1]) / 2, (own + relative).T, self.first.bias - self.known_loads @ relative.T

    def nearest(self, loads: Tensor) -> Tensor:
        """The states, from the nearest hot starts if it has any. The weights must be final."""
        if not len(self.known_loads):
            return self(loads)
        borders, weights, biases = self._hot_starts
        starts = torch.searchsorted(borders, loads.chunk(2, 1)[0].sum(1))
        units = biases.index_select(0, starts).addmm_(loads, weights)
        return self._from_units(units).add_(self.known_states.index_select(0, starts))


class Standardised(nn.Module):
    """From a row of loads, with its hot start's number last, to the state. The linear path starts at least squares."""

    centre: Tensor
    whitening: Tensor
    level: Tensor
    spread: Tensor

    def __init__(self, system: System, hidden: Sequence[int], loads: Floats, states: Floats, starts: Any) -> None:
        super().__init__()
        known = [torch.tensor(own[: 0 if starts is None else None], dtype=torch.float32) for own in (loads, states)]
        deviations = FlowState.from_columns(system, states.std(axis=0)[None])
        spread = np.hstack([np.full(own.shape[1], max(np.sqrt(np.mean(own**2)), 1e-4)) for own in deviations])
        if starts is not None:
            loads, states = np.hstack([loads, loads - loads[starts]]), states - states[starts]
        centre, level = loads.mean(axis=0), states.mean(axis=0)
        whitening = _whitening(loads - centre, np.ptp(loads, axis=0) > 0)
        for name, values in {"centre": centre, "whitening": whitening, "level": level, "spread": spread}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))
        linear = np.linalg.lstsq(features := (loads - centre) @ whitening, (states - level) / spread)[0]
        directions = np.linalg.eigh(linear.T @ (features.T @ features) @ linear)[1][:, ::-1][:, : hidden[0]]
        directions = np.pad(directions, ((0, 0), (0, hidden[0] - directions.shape[1])))
        self.network = network = FlowNetwork(len(linear), hidden, hidden[0], *known)
        with torch.no_grad():
            network.first.weight[hidden[0] :], network.first.bias[hidden[0] :] = torch.tensor(linear @ directions).T, 0
            network.last.weight.zero_()[:, hidden[-1] :], network.last.bias[:] = torch.tensor(directions), 0

    def forward(self, rows: Tensor) -> Tensor:
        network, loads, level = self.network, rows[:, :-1], self.level
        if len(network.known_loads):
            starts = rows[:, -1].long()
            loads, level = (
                torch.cat([loads, loads - network.known_loads[starts]], 1),
                level + network.known_states[starts],
            )
        return torch.addcmul(level, network((loads - self.centre) @ self.whitening), self.spread)

    def folded(self) -> FlowNetwork:
        weights = dict(self.network.state_dict())
        weights["first.weight"] = first = weights["first.weight"] @ self.whitening.T
        weights["first.bias"] = weights["first.bias"] - first @ self.centre
        weights["last.weight"] = weights["last.weight"] * self.spread[:, None]
        weights["last.bias"] = weights["last.bias"] * self.spread + self.level
        return FlowNetwork.of(weights)


def _whitening(centred: Floats, varies: Any) -> Floats:
    """To principal components. The largest, mostly the total load, stays the largest, by the root of its ratio."""
    sizes = np.where(varies, centred.std(axis=0), np.inf)
    values, vectors = np.linalg.eigh((standard := centred / sizes).T @ standard / len(centred))
    kept = (values := np.maximum(values, 1e-30)) >= 1e-8 * values[-1]
    return vectors[:, kept] / sizes[:, None] / (values[kept] * values[-1]) ** 0.25
