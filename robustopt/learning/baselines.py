"""What a proxy has to beat. Each has the ``predict`` and ``restore`` of ``FlowProxy``."""

from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors

from robustopt.conic.sparse import Floats
from robustopt.learning.flow_data import FlowData
from robustopt.learning.predictor import Predictor
from robustopt.opf import dc_opf, read_system


class DCBaseline(Predictor):
    """The DC optimal power flow, with voltages of 1 and no reactive power. Where it has no solution, the state is
    NaN."""

    def __init__(self, system: Any) -> None:
        self.system = read_system(system)

    def _states(self, demand: Floats, reactive: Floats) -> Floats:
        buses, units = len(self.system.buses), len(self.system.generators)
        states = np.full((len(demand), 2 * (buses + units)), np.nan)
        for state, loads in zip(states, demand, strict=True):
            if (flow := dc_opf(self.system.with_demand(loads))).has_solution:
                state[:] = np.hstack([np.ones(buses), flow.buses["angle"], flow.generators["mw"], np.zeros(units)])
        return states


class LinearBaseline(Predictor):
    """Least squares from the loads to the state."""

    def __init__(self, data: FlowData) -> None:
        self.system, loads = data.system, np.hstack([data.demand, data.reactive])
        self._model = LinearRegression().fit(loads, np.hstack(data.state))

    def _states(self, demand: Floats, reactive: Floats) -> Floats:
        return self._model.predict(np.hstack([demand, reactive]))


class NearestBaseline(Predictor):
    """The state of the solved instance whose loads are nearest in the 2-norm."""

    def __init__(self, data: FlowData) -> None:
        self.system, self._known = data.system, np.hstack(data.state)
        self._model = NearestNeighbors(n_neighbors=1).fit(np.hstack([data.demand, data.reactive]))

    def _states(self, demand: Floats, reactive: Floats) -> Floats:
        return self._known[self._model.kneighbors(np.hstack([demand, reactive]), return_distance=False)[:, 0]]
