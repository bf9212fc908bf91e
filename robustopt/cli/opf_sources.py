"""The uncertain sources of ``robustopt opf``, as arguments of ``chance_opf``."""

from pathlib import Path
from typing import Any

from robustopt import ModelError
from robustopt.cli.opf_errors import read_errors
from robustopt.opf import System


def sources(system: System, given: list[str], share: float, errors: Path | None) -> dict[str, Any]:
    parts = dict(_source(text, errors is None) for text in given)
    if len(parts) < len(given):
        raise ModelError("--source names a bus twice; give its total once.")
    forecast = {bus: values[0] for bus, values in parts.items()}
    if errors is not None:
        table = read_errors(system, errors, forecast)
        for bus in sorted(forecast.keys() - set(table)):
            raise ModelError(f"{errors} has no column for bus {bus} of --source; add one.")
        system.places(table.columns, f"The header of {errors}")
        return {"forecast": dict.fromkeys(table, 0.0) | forecast, "errors": table}
    if given:
        return {"forecast": forecast, "covariance": [values[1] ** 2 for values in parts.values()]}
    loads = system.buses["Pd"][system.buses["Pd"] != 0]
    return {"forecast": dict.fromkeys(loads.index.tolist(), 0.0), "covariance": ((share * loads) ** 2).tolist()}


def _source(text: str, has_std: bool) -> tuple[int, list[float]]:
    bus, *values = text.replace("=", ",").split(",")
    try:
        if len(values) == 1 + has_std:
            return int(bus), list(map(float, values))
    except ValueError:
        pass
    raise ModelError(f"--source is {text!r}; write it like {'59=40,12' if has_std else '59=40, with --errors'}.")
