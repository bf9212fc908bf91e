"""What every unit does in every hour."""

from typing import Literal

import pandas as pd
from pydantic import Field

from robustopt.power.records import Record


class Schedule(Record):
    """By unit name, a value for each hour. ``output`` is a thermal unit's whole output, in MW like the rest.

    On a network with surplus allowed, ``delivered`` is what each loaded bus draws, by its number as text.
    ``dc_flow`` is each DC line's transfer, by its row in the dcline table as text.
    """

    on: dict[str, list[Literal[0, 1]]]
    output: dict[str, list[float]]
    reserve: dict[str, list[float]]
    renewable: dict[str, list[float]]
    delivered: dict[str, list[float]] = Field(default_factory=dict)
    dc_flow: dict[str, list[float]] = Field(default_factory=dict)

    def supply(self) -> list[float]:
        return [sum(hour) for hour in zip(*self.output.values(), *self.renewable.values(), strict=True)]

    def to_frame(self) -> pd.DataFrame:
        """A line for each unit and hour. A renewable has no ``on`` and no ``reserve_mw``."""
        lines: list[tuple[object, ...]] = []
        for name, on in self.on.items():
            hours = enumerate(zip(on, self.output[name], self.reserve[name], strict=True), 1)
            lines += [(name, "thermal", hour, *values) for hour, values in hours]
        for name, series in self.renewable.items():
            lines += [(name, "renewable", hour, None, output, None) for hour, output in enumerate(series, 1)]
        frame = pd.DataFrame(lines, columns=["unit", "kind", "hour", "on", "output_mw", "reserve_mw"])
        return frame.astype({"on": "Int64"})
