"""Optimal power flow, state estimation and private loads on MATPOWER cases."""

from robustopt.opf.ac import ACFlow, ac_opf
from robustopt.opf.chance import ChanceFlow, chance_opf, variance_tradeoff
from robustopt.opf.dc import dc_model, dc_opf
from robustopt.opf.estimation import StateEstimate, UnobservableError, estimate_state
from robustopt.opf.privacy import Release, noisy_loads, release_loads, restore_loads
from robustopt.opf.results import PowerFlow
from robustopt.opf.system import System, read_system

__all__ = [
    "ACFlow",
    "ChanceFlow",
    "PowerFlow",
    "Release",
    "StateEstimate",
    "System",
    "UnobservableError",
    "ac_opf",
    "chance_opf",
    "dc_model",
    "dc_opf",
    "estimate_state",
    "noisy_loads",
    "read_system",
    "release_loads",
    "restore_loads",
    "variance_tradeoff",
]
