"""The tables of a MATPOWER case file."""

import math
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from robustopt.conic.sparse import Floats
from robustopt.power.matlab_script import CaseScript
from robustopt.power.records import CaseError, read_bytes

ISOLATED = 4  # MATPOWER's type for a bus that is out of service
BUS_COLUMNS = "bus", "type", "Pd", "Qd", "Gs", "Bs", "area", "Vm", "Va", "kV", "zone", "Vmax", "Vmin"
BRANCH_COLUMNS = "start", "end", "r", "x", "b", "rating", "rateB", "rateC", "tap", "shift", "status", "angmin", "angmax"
DC_LINE_COLUMNS = (
    *("start", "end", "status", "Pf", "Pt", "Qf", "Qt", "Vf", "Vt", "Pmin", "Pmax"),
    *("QminF", "QmaxF", "QminT", "QmaxT", "loss0", "loss1"),
)


class MatpowerFile:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = path
        try:
            self._script = CaseScript(read_bytes(Path(path)).decode("utf-8-sig", errors="replace"))
        except SyntaxError as error:
            raise CaseError(f"In {path}, {error}; close it, or restore the end of the file.") from None
        self.fields = self._script.fields
        self.base = float(self.table("baseMVA", 1)[0, 0])
        if self.base <= 0:
            raise CaseError(f"{path} has a baseMVA of {self.base:g}; give one above 0, such as 100.")

    def refuse(self, table: str, rows: pd.Index | np.ndarray, fault: str) -> None:
        """For the first of ``rows``, if there is one."""
        if len(rows):
            raise CaseError(f"In {self.path}, row {rows[0]} of the {table} table {fault}.")

    def table(self, name: str, columns: int | None, *, needed: bool = True, infinite: bool = False) -> Floats:
        """The first ``columns`` numbers of each row, or all."""
        if statement := self._script.get_unsupported_statement(name):
            raise CaseError(
                f"{self.path} changes its {name} table with MATLAB code that is not supported: "
                f"{' '.join(statement[:200].split())[:60]!r}. Write the final values with MATPOWER's `savecase`."
            )
        rows = self._script.get_rows(name)
        if needed and not rows:
            raise CaseError(
                f"{self.path} has no `mpc.{name}`; give a MATPOWER case of version 2, as a .m file in UTF-8."
            )
        columns = columns or max(4, len(rows[0]) if rows else 0)
        for number, row in enumerate(rows, 1):
            where = f"In {self.path}, row {number} of the {name} table"
            if len(row) < columns or len(row) != len(rows[0]):
                raise CaseError(f"{where} has {len(row)} values; give each row the same count, at least {columns}.")
            for column, value in enumerate(row[:columns], 1):
                if isinstance(value, str) or math.isnan(value) or (math.isinf(value) and not infinite):
                    raise CaseError(f"{where} has {value!r:.40} in column {column}; give a finite number.")
        return np.array([row[:columns] for row in rows], dtype=float).reshape(-1, columns)

    def network(self, bus_columns: int, branch_columns: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """All buses, and the branches in service, each by its row from 1. A tap of 0 has become 1."""
        buses = numbered(self.table("bus", bus_columns), BUS_COLUMNS)
        for row, bus in buses["bus"][buses["bus"].duplicated() | (buses["bus"] % 1 != 0)].items():
            self.refuse("bus", np.array([row]), f"has the number {bus:g}; give a new whole number")
        branches = numbered(self.table("branch", branch_columns), BRANCH_COLUMNS)
        branches = self.in_service("branch", branches, ["start", "end"], buses)
        self.refuse(
            "branch", branches.index[branches["rating"] < 0], "has a negative rateA; give a limit, or 0 for none"
        )
        return buses.astype({"bus": int}), branches.assign(tap=branches["tap"].replace(0.0, 1.0))

    def read_dc_lines(self, buses: pd.DataFrame) -> pd.DataFrame:
        """Return the DC lines in service between ``buses``, indexed by their row from 1."""
        values: Floats = np.zeros((0, len(DC_LINE_COLUMNS)))
        if self.table("dcline", 3, needed=False)[:, 2].any():
            if len(self._script.get_rows("dcline")[0]) < len(DC_LINE_COLUMNS):
                raise CaseError(
                    f"{self.path} has DC lines without limits and losses; give each row of the dcline table its "
                    f"{len(DC_LINE_COLUMNS)} columns, or the status 0."
                )
            values = self.table("dcline", len(DC_LINE_COLUMNS), infinite=True)
        lines = self.in_service("dcline", numbered(values, DC_LINE_COLUMNS), ["start", "end"], buses)
        for low, high in (("Pmin", "Pmax"), ("QminF", "QmaxF"), ("QminT", "QmaxT")):
            self.refuse("dcline", lines.index[lines[low] > lines[high]], f"has {low} above {high}; correct one")
        has_infinite_loss = np.isinf(lines[["loss0", "loss1"]]).any(axis=1)
        self.refuse("dcline", lines.index[has_infinite_loss], "has an infinite loss; give a finite number")
        if len(lines) and self.table("dclinecost", None, needed=False)[:, 4:].any():
            raise CaseError(f"{self.path} has `mpc.dclinecost`, and costs of DC lines are not modeled; remove it.")
        return lines.rename_axis("dc_line")

    def in_service(self, name: str, table: pd.DataFrame, ends: list[str], buses: pd.DataFrame) -> pd.DataFrame:
        table = table[table["status"] > 0]
        for end in ends:
            for row, bus in table[end][~table[end].isin(buses["bus"])].items():
                self.refuse(name, np.array([row]), f"is at bus {bus:g}, which is not in the bus table; correct one")
        is_cut = table[ends].isin(buses["bus"][buses["type"] == ISOLATED].tolist()).any(axis=1)
        return table[~is_cut].astype(dict.fromkeys(ends, int))


def numbered(values: Floats, columns: tuple[str, ...]) -> pd.DataFrame:
    return pd.DataFrame(values, pd.RangeIndex(1, len(values) + 1), list(columns[: values.shape[1]]))
