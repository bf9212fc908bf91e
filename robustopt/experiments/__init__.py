"""Sweeps over parameters, and experiments that set our figures beside published ones."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from robustopt import ModelError
from robustopt.experiments.definition import Experiment, experiment
from robustopt.experiments.report import Report
from robustopt.experiments.sweeps import sweep

__all__ = ["Experiment", "Report", "catalogue", "experiment", "find", "reproduce", "sweep"]

_PAPERS = (
    "instances", "families", "piecewise", "covering", "networks",
    "power_systems", "wasserstein", "least_squares", "monitoring", "learned_flows",
)  # fmt: skip


def _published() -> Iterator[Experiment]:
    """A module is loaded only when it is reached, and the slowest to load come last."""
    for module in _PAPERS:
        defined = vars(import_module(f"{__name__}.papers.{module}")).values()
        yield from (own for own in defined if isinstance(own, Experiment))


def catalogue() -> dict[str, Experiment]:
    """The experiments of ``robustopt reproduce``, by name."""
    return {own.name: own for own in _published()}


def find(name: str) -> Experiment:
    """One of the ``catalogue``, by its name in any letter case."""
    key = str(name).lower().replace("_", "-")
    for own in _published():
        if own.name == key:
            return own
    raise ModelError(f"There is no experiment {name!r}; choose among {', '.join(catalogue())}.")


def reproduce(name: str, **options: Any) -> Report:
    """Run one of the ``catalogue``. ``options`` are ``quick``, its own settings, and those of ``sweep``."""
    return find(name)(**options)
