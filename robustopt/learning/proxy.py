"""A network that predicts the AC optimal power flow from the loads (Fioretto, Mak and Van Hentenryck, 2020)."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.learning import proxy_file
from robustopt.learning.descent import chosen_device, seeded
from robustopt.learning.flow_data import FlowData, FlowState
from robustopt.learning.flow_network import FlowNetwork, Standardised
from robustopt.learning.lagrangian import train_constrained
from robustopt.learning.physics import Physics, total_violation
from robustopt.learning.predictor import Predictor
from robustopt.opf import System
from robustopt.sets.labels import Numbers, whole

_VALUES_A_PASS = 400_000  # so that a pass stays in the cache


class FlowProxy(Predictor):
    """Make one with ``train`` or ``load``. ``history`` is that of ``train_constrained``, and is not saved."""

    def __init__(self, system: System, network: FlowNetwork, history: pd.DataFrame | None = None) -> None:
        self.system, self._network, self.history = system, network.eval(), history

    @classmethod
    def train(
        cls,
        data: FlowData,
        *,
        dual_step: float = 0.01,
        hot_start: bool = False,
        hidden: Sequence[int] | None = None,
        epochs: int = 200,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
        seed: int = 0,
        device: Any = None,
    ) -> Self:
        """Learn the state from the loads, under the Lagrangian of all the AC constraints. A ``dual_step`` of 0 gives
        the plain model. With a ``hot_start`` it learns the difference from the training instance nearest in total load,
        and keeps them all for that.

        The network is ``hidden`` layers, by default three whose width grows with the system, beside a linear map of low
        rank. It starts at least squares, whose violation is the unit of ``dual_step``. The loss is the mean
        absolute error, in units of the spread of each kind of output.
        """
        if not isinstance(data, FlowData) or len(data) < 10:
            raise ModelError("`data` must have 10 or more instances; make them with `generate_flows`.")
        system, data = data.system, data[np.argsort(data.demand.sum(axis=1))]
        width = int(np.clip(16 * round(len(system.buses) ** 0.25 * 4 / 3), 32, 512))
        sizes = [width] * 3 if hidden is None else [whole(size, "hidden") for size in np.atleast_1d(hidden).tolist()]
        if not sizes:
            raise ModelError("`hidden` is empty; give one or more widths, or use `LinearBaseline`.")
        loads, states = np.hstack([data.demand, data.reactive]), np.hstack(data.state)
        gaps = np.diff(data.demand.sum(axis=1), prepend=-np.inf, append=np.inf)
        starts = np.arange(len(data)) + np.where(gaps[:-1] < gaps[1:], -1, 1)
        with seeded(seed):
            network = Standardised(system, sizes, loads, states, starts if hot_start else None)
        rows, some = np.column_stack([loads, starts]), slice(None, None, -(-len(data) // 500))
        first = FlowState.from_columns(system, network(torch.tensor(rows[some]).float()).detach().numpy())
        step = Numbers.read(dual_step, "`dual_step`", signed=False).scalar() / max(
            total_violation(data[some], first), 1e-5
        )
        physics, buses = Physics(system, chosen_device(device), torch.float32), len(system.buses)

        def violations(outputs: Tensor, rows: Tensor, targets: Tensor) -> dict[str, Tensor]:
            """Both kinds need the flows, so h = 0 goes with the inequalities, as |h| ≤ 0."""
            predicted, solved = (FlowState.from_columns(system, own) for own in (outputs, targets))
            below, equal = physics.residuals(predicted, (rows[:, :buses], rows[:, buses:-1]), solved)
            return below | {name: residual.abs() for name, residual in equal.items()}

        history = train_constrained(
            network,
            rows,
            states,
            inequalities=violations,
            dual_step=step,
            loss=lambda outputs, targets: ((outputs - targets).abs() / network.spread).mean(),
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            seed=seed,
            device=device,
        )
        return cls(system, network.folded(), history)

    def _states(self, demand: Floats, reactive: Floats) -> Floats:
        network, size = self._network, max(256, _VALUES_A_PASS // (self._network.last.out_features + 200))
        states = torch.from_numpy(np.empty((len(demand), network.last.out_features), np.float32))
        with torch.inference_mode():
            for start in range(0, len(demand), size):
                rows = slice(start, start + size)
                loads = np.concatenate([demand[rows], reactive[rows]], axis=1, dtype=np.float32)
                states[rows] = network.nearest(torch.from_numpy(loads).to(network.known_loads.device))
        return states.numpy()

    def save(self, path: str | PathLike[str]) -> None:
        """One file with the system and the network, as numbers only."""
        weights = {name: values.cpu().numpy() for name, values in self._network.state_dict().items()}
        proxy_file.write(path, self.system, weights)

    @classmethod
    def load(cls, path: str | PathLike[str], device: Any = None) -> Self:
        """No code in the file is ever run."""
        with proxy_file.reading(path) as (system, arrays):
            weights = {name: torch.tensor(values, dtype=torch.float32) for name, values in arrays.items()}
            cls(system, FlowNetwork.of(weights)).predict(system.loads(None), system.loads(None, "Qd"))
        return cls(system, FlowNetwork.of(weights).to(chosen_device(device)))
