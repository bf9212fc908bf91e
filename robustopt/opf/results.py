"""A solved power flow."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robustopt.errors import NoSolutionError
from robustopt.output import Writer, write_files


@dataclass(frozen=True, repr=False, kw_only=True)
class PowerFlow:
    """``status`` is "optimal", "locally_optimal", "infeasible", "unbounded" or "unknown", as ``message`` explains.
    No dispatch costs less than ``bound``, which is −inf under AC. Without a solution the figures raise an error.

    Attributes
    ----------
    objective : the cost of an hour.
    buses : ``price`` for one more MWh of demand, and ``angle`` in degrees; under AC also ``voltage``, per unit.
    generators : ``bus`` and ``mw``; under AC also ``mvar``.
    branches : ``start``, ``end``, ``mw`` at the start, ``rating``, and ``loading`` as a share of it.
    dc_lines : ``start``, ``end``, ``mw`` withdrawn at the start, and ``loss_mw``.
    """

    kind: str
    status: str
    message: str
    seconds: float
    bound: float = -np.inf
    _solution: tuple[float, pd.DataFrame, pd.DataFrame, pd.DataFrame, pd.DataFrame] | None = None

    @property
    def has_solution(self) -> bool:
        return self._solution is not None

    def _part(self, place: int) -> Any:
        if self._solution is None:
            raise NoSolutionError(self.message)
        return self._solution[place]

    @property
    def objective(self) -> float:
        return self._part(0)

    @property
    def buses(self) -> pd.DataFrame:
        return self._part(1)

    @property
    def generators(self) -> pd.DataFrame:
        return self._part(2)

    @property
    def branches(self) -> pd.DataFrame:
        return self._part(3)

    @property
    def dc_lines(self) -> pd.DataFrame:
        return self._part(4)

    def plot(self) -> Any:
        """Each bus's price and each branch's loading, from the highest, as a matplotlib ``Figure``."""
        from matplotlib.figure import Figure  # slow to load

        prices, loading = (figure := Figure(figsize=(8, 3.2), layout="constrained")).subplots(1, 2)
        for axes, values in ((prices, self.buses["price"]), (loading, 100 * self.branches["loading"])):
            axes.stairs(values.dropna().sort_values(ascending=False), fill=True)
        prices.set(xlabel="Buses, by price", ylabel="Price of a MWh")
        loading.set(xlabel="Branches, by loading", ylabel="Loading, %")
        return figure

    def save(self, directory: str | Path) -> list[Path]:
        """Write the three tables as CSV, that of any DC lines, and the plot."""
        writers: dict[str, Writer] = {
            f"{self.kind}_{name}.csv": getattr(self, name).to_csv for name in ("buses", "generators", "branches")
        }
        if len(self.dc_lines):
            writers[f"{self.kind}_dc_lines.csv"] = self.dc_lines.to_csv
        return write_files(Path(directory), writers | {f"{self.kind}.png": partial(self.plot().savefig, dpi=150)})

    def __repr__(self) -> str:
        return self.message
