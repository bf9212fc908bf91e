"""Robust unit commitment on PGLib-UC cases."""

import lazy_loader

# The public names are in __init__.pyi. Each loads its module on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
