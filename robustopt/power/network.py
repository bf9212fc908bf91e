"""A transmission network under the DC approximation, and its MATPOWER case file."""

from os import PathLike
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from robustopt.conic.sparse import Floats, Matrix
from robustopt.power.linear_flow import LinearFlow, incidence_of, islands_of
from robustopt.power.matpower import ISOLATED, MatpowerFile
from robustopt.power.records import CaseRecord, validated


class Line(CaseRecord):
    """Its flow in MW is susceptance × (the angle at ``start`` − the angle at ``end`` − shift), in radians.

    ``row`` is its place in the branch table, from 1. Without a ``limit`` it can carry anything.
    """

    row: int
    start: int
    end: int
    susceptance: float
    shift: float = 0.0
    limit: Annotated[float, Field(gt=0)] | None = None

    def __str__(self) -> str:
        return f"branch {self.row} ({self.start} to {self.end})"


class DCLine(CaseRecord):
    """A lossless, controllable transfer from ``start`` to ``end``, between ``minimum`` and ``maximum`` MW.

    ``row`` is its index in the dcline table, from 1.
    """

    row: int
    start: int
    end: int
    minimum: float
    maximum: float

    def __str__(self) -> str:
        return f"DC line {self.row} ({self.start} to {self.end})"


class Network(CaseRecord):
    """Connected buses, each with its load in MW, and the AC ``lines`` and ``dc_lines`` in service between them."""

    loads: Annotated[dict[int, float], Field(min_length=1)]
    lines: list[Line]
    dc_lines: list[DCLine] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        all_lines: list[Line | DCLine] = [*self.lines, *self.dc_lines]
        for line in all_lines:
            for bus in sorted({line.start, line.end} - self.loads.keys()):
                raise ValueError(f"{line} ends at bus {bus}, which is not in the bus table; correct one")
        island, buses = islands_of(self.incidence), list(self.loads)
        for place in np.flatnonzero(island != np.bincount(island).argmax())[:1]:
            raise ValueError(
                f"bus {buses[place]} is cut off from the rest of the network; connect it by a branch, or give its "
                f"island's buses the type {ISOLATED}"
            )
        return self

    @property
    def incidence(self) -> Matrix:
        """Lines × buses: 1 where a line starts, and −1 where it ends."""
        place = {bus: number for number, bus in enumerate(self.loads)}
        starts, ends = ([place[getattr(line, side)] for line in self.lines] for side in ("start", "end"))
        return incidence_of(starts, ends, len(place))

    def flow_factors(self) -> tuple[Floats, Floats]:
        """For injections that sum to zero, flows = factors @ injections + offsets. ``factors`` is lines × buses."""
        susceptance, shift = (
            np.array([getattr(line, name) for line in self.lines]) for name in ("susceptance", "shift")
        )
        flow = LinearFlow(self.incidence, susceptance, shift)
        return flow.factors(), flow.flows(np.zeros(len(self.loads)))


def read_network(path: str | PathLike[str]) -> Network:
    """Read the bus, branch and dcline tables of a MATPOWER ``.m`` file. Susceptance is MATPOWER's, 1 / (x × tap)."""
    buses, branches = (file := MatpowerFile(path)).network(3, 11)
    file.refuse("branch", branches.index[branches["x"] == 0], "has no reactance; give x a value")
    lines = [
        {"row": line.Index, "start": line.start, "end": line.end, "limit": line.rating or None}
        | {"susceptance": file.base / (line.x * line.tap), "shift": np.radians(line.shift)}
        for line in branches.itertuples()
    ]
    dc_table = file.read_dc_lines(buses)
    is_unsupported = dc_table[["loss0", "loss1"]].any(axis=1) | np.isinf(dc_table[["Pmin", "Pmax"]]).any(axis=1)
    file.refuse(
        "dcline",
        dc_table.index[is_unsupported],
        "is a DC line with losses or an infinite limit, which unit commitment does not model; set LOSS0 and LOSS1 to 0 "
        "and give finite limits, or set its status to 0",
    )
    dc_lines = [
        {"row": line.Index, "start": line.start, "end": line.end, "minimum": line.Pmin, "maximum": line.Pmax}
        for line in dc_table.itertuples()
    ]
    loads = buses[buses["type"] != ISOLATED].set_index("bus")["Pd"].to_dict()
    return validated(Network, {"loads": loads, "lines": lines, "dc_lines": dc_lines}, str(path))
