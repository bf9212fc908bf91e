"""A proxy's file: a NumPy archive of plain arrays, which holds no pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from robustopt.errors import ModelError
from robustopt.opf import System
from robustopt.output import write_files

FORMAT, VERSION = "robustopt flow proxy", 1
_TABLES = {"buses": "bus", "branches": "branch", "generators": "generator", "segments": "segment"}


def write(path: str | PathLike[str], system: System, weights: dict[str, Any]) -> None:
    arrays = {"format": FORMAT, "version": VERSION, "base": system.base}
    for name, index in _TABLES.items():
        table = getattr(system, name).rename_axis(index).reset_index()
        arrays |= {f"{name}/{column}": table[column].to_numpy() for column in table}
    named: dict[str, Any] = arrays | {f"network/{name}": values for name, values in weights.items()}

    def save(draft: Path) -> None:
        with draft.open("wb") as file:
            np.savez(file, **named)

    write_files(Path(path).parent, {Path(path).name: save})


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[tuple[System, dict[str, Any]]]:
    """The system and the network's arrays. A fault in using them is reported as the file's."""
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as fault:
        raise ModelError(f"{path} cannot be read: {fault.strerror}. Check the path.") from None
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            if str(archive["format"]) != FORMAT:
                raise ValueError
            version = int(archive["version"])
            arrays = dict(archive) if version == VERSION else {}
        if arrays:
            parts = {
                kind: {name.partition("/")[2]: values for name, values in arrays.items() if name.startswith(f"{kind}/")}
                for kind in (*_TABLES, "network")
            }
            tables = [pd.DataFrame(parts[name]).set_index(index) for name, index in _TABLES.items()]
            yield System(float(arrays["base"]), *tables), parts["network"]
            return
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RuntimeError, EOFError, OSError, BadZipFile):
        raise ModelError(f"{path} is not a whole proxy file; write one with `FlowProxy.save`.") from None
    raise ModelError(f"{path} has the format version {version}, and this release reads {VERSION}; upgrade robustopt.")
