"""Classic robust problems, each a plain Pyomo model returned inside its ``Problem``."""

from robustopt.models.covering import covering
from robustopt.models.logistics import facility_location, lot_sizing
from robustopt.models.production import inventory, newsvendor
from robustopt.models.transport import transport_model

__all__ = ["covering", "facility_location", "inventory", "lot_sizing", "newsvendor", "transport_model"]
