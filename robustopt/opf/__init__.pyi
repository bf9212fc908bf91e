from .ac import ACFlow, ac_opf
from .chance import ChanceFlow, chance_opf, variance_tradeoff
from .dc import dc_opf
from .estimation import StateEstimate, UnobservableError, estimate_state
from .privacy import Release, noisy_loads, release_loads, restore_loads
from .pyomo_model import dc_model
from .results import PowerFlow
from .system import System, read_system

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
