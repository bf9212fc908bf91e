"""Neural networks on PyTorch: nominal and robust, under constraints, and as a proxy for AC optimal power flow."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        'robustopt.learning needs PyTorch; install robustopt with the extra "learning".', name="torch"
    )

from robustopt.learning.assessment import assess
from robustopt.learning.baselines import DCBaseline, LinearBaseline, NearestBaseline
from robustopt.learning.flow_data import FlowData, FlowState, generate_flows
from robustopt.learning.lagrangian import train_constrained
from robustopt.learning.networks import NetworkClassifier, NetworkRegressor, WorstMoves
from robustopt.learning.proxy import FlowProxy

__all__ = [
    "DCBaseline",
    "FlowData",
    "FlowProxy",
    "FlowState",
    "LinearBaseline",
    "NearestBaseline",
    "NetworkClassifier",
    "NetworkRegressor",
    "WorstMoves",
    "assess",
    "generate_flows",
    "train_constrained",
]
