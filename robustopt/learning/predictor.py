"""What a proxy shares with its baselines: a state from loads, and a feasible flow from that state."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.learning.flow_data import FlowState
from robustopt.opf import ACFlow, PowerFlow, System
from robustopt.sets.labels import Labels, Numbers


class Predictor(ABC):
    system: System

    @abstractmethod
    def _states(self, demand: Floats, reactive: Floats) -> Floats:
        """The parts of a ``FlowState``, side by side."""

    @cached_property
    def _labels(self) -> Labels:
        return Labels.of(self.system.buses.index)

    @cached_property
    def _limits(self) -> Floats:
        buses, units = self.system.buses, self.system.generators
        free = np.full(len(buses), np.inf)
        ends = ((-1, "min"), (1, "max"))
        return np.array(
            [np.hstack([buses[f"V{end}"], sign * free, units[f"P{end}"], units[f"Q{end}"]]) for sign, end in ends]
        )

    @cached_property
    def _solver(self) -> ACFlow:
        return ACFlow(self.system)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_solver"}

    def _loads(self, demand: Any, reactive: Any) -> tuple[Floats, Floats]:
        active, other = (
            Numbers.read(*own, copy=False).table(self._labels)
            for own in ((demand, "`demand`"), (reactive, "`reactive`"))
        )
        if len(active) != len(other) or not len(active):
            raise ModelError(
                f"`demand` has {len(active)} rows and `reactive` {len(other)}; give both for each instance."
            )
        return active, other

    def predict(self, demand: Any, reactive: Any) -> FlowState:
        """For loads in MW and MVAr, as instances × buses. Voltages and outputs are within their limits, but the state
        is not feasible, and nothing is proved of it."""
        states = self._states(*self._loads(demand, reactive))
        torch.from_numpy(states).clamp_(*torch.from_numpy(self._limits.astype(states.dtype)))
        return FlowState.from_columns(self.system, states)

    def restore(self, demand: Any, reactive: Any) -> PowerFlow:
        """For one instance, the feasible flow that is locally nearest to the predicted outputs and voltages."""
        loads = self._loads(demand, reactive)
        if len(loads[0]) > 1:
            raise ModelError(f"`demand` has {len(loads[0])} rows; restore one instance at a time.")
        state = FlowState(*(part[0] for part in self.predict(*loads)))
        if np.isnan(state.mw).any():
            return PowerFlow(kind="ac", status="unknown", message="There is no prediction to restore.", seconds=0.0)
        return self._solver.project(
            state.mw, state.voltage, loads[0][0], loads[1][0], angle=state.angle, mvar=state.mvar
        )
