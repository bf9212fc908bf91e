"""Adjustable and distributionally robust optimization for Pyomo models, on open solvers."""

import lazy_loader

from robustopt.registration import register_with_pyomo

__version__ = "0.2.0"
# The public names are in __init__.pyi. Each loads its module on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
register_with_pyomo()
