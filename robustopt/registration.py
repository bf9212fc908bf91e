"""Offer ``SolverFactory("clarabel")`` as soon as Pyomo is loaded, without loading it for those who do not use it."""

import sys
from typing import Any


def _clarabel(**options: Any) -> Any:
    from robustopt.modeling.clarabel_plugin import ClarabelSolver

    return ClarabelSolver(**options)


def _register() -> None:
    factory = getattr(sys.modules.get("pyomo.opt.base.solvers"), "SolverFactory", None)
    if factory is not None and "clarabel" not in factory:
        factory.register("clarabel", doc="Clarabel, through robustopt")(_clarabel)


class _PyomoWatch:
    """Finds no module itself. Pyomo imports more of its own after it has made the factory."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name.startswith("pyomo.opt."):
            _register()


def register_with_pyomo() -> None:
    _register()
    sys.meta_path.insert(0, _PyomoWatch())
