"""Judge predictions of the AC optimal power flow on held-out loads."""

import time
from collections.abc import Mapping

import numpy as np
import pandas as pd

from robustopt.errors import ModelError
from robustopt.learning.flow_data import FlowData, FlowState
from robustopt.learning.physics import total_violation
from robustopt.learning.predictor import Predictor


def assess(models: Mapping[str, Predictor], data: FlowData) -> pd.DataFrame:
    """A line for each of the named ``models``, over every instance of ``data``, which none should have trained on.

    Each prediction is restored to a feasible flow. ``mw_distance`` and ``voltage_distance`` are the mean 1-norm of that
    move, in % of the flow's. ``cost_gap`` is the mean |cost of the flow − optimal cost|, in % of the optimal cost. Each
    has its ``worst`` case. ``failed`` counts the instances that could not be restored, which those figures leave out.

    ``violation`` is the sum over the families of constraints of the predictions' mean violation, per unit. The times
    are seconds an instance: of predicting all in one batch, and of predicting and restoring each by itself.
    """
    if not isinstance(models, Mapping) or not len(data):
        raise ModelError("Give `models` by name, as in {'proxy': proxy}, and `data` with one or more instances.")
    for name, model in models.items():
        if not all(getattr(model.system, own).equals(getattr(data.system, own)) for own in ("branches", "generators")):
            raise ModelError(f"The model {name!r} is of another system than `data`; assess it on its own.")
    return pd.DataFrame([_line(model, data) for model in models.values()], pd.Index(list(models), name="model"))


def _line(model: Predictor, data: FlowData) -> dict[str, float]:
    model.restore(data.demand[0], data.reactive[0])  # builds the solver
    began, predicted = time.perf_counter(), model.predict(data.demand, data.reactive)
    between, flows = time.perf_counter(), list(map(model.restore, data.demand, data.reactive))
    ended, errors = time.perf_counter(), []
    for flow, mw, voltage, cost in zip(flows, predicted.mw, predicted.voltage, data.cost, strict=True):
        if flow.has_solution:
            pairs = (mw, (found := FlowState.of(flow)).mw), (voltage, found.voltage), (flow.objective, cost)
            errors.append([100 * np.abs(ours - right).sum() / np.abs(right).sum() for ours, right in pairs])
    table = pd.DataFrame(errors, columns=["mw_distance", "voltage_distance", "cost_gap"], dtype=float)
    return {
        **table.mean(),
        **table.max().add_prefix("worst_"),
        "violation": total_violation(data, predicted),
        "failed": len(data) - len(table),
        "seconds": (between - began) / len(data),
        "restored_seconds": (ended - between) / len(data),
    }
