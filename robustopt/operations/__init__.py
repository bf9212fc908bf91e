"""Operating problems at one site or on a small network: dispatch, charging, traffic, and bilinear tracking."""

from robustopt.operations.bilinear import BilinearADMM, BilinearPoint, Block
from robustopt.operations.dispatch import EconomicDispatch, dispatch_model, economic_dispatch
from robustopt.operations.storage import Battery, ChargingPlan, battery_model, plan_charging
from robustopt.operations.traffic import Routing, conic_traffic_model, route_traffic, traffic_model

__all__ = [
    "Battery",
    "BilinearADMM",
    "BilinearPoint",
    "Block",
    "ChargingPlan",
    "EconomicDispatch",
    "Routing",
    "battery_model",
    "conic_traffic_model",
    "dispatch_model",
    "economic_dispatch",
    "plan_charging",
    "route_traffic",
    "traffic_model",
]
