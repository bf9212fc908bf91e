"""State estimation under the DC approximation, with tests for bad data."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgeqrt, dtrcon, dtrtri
from scipy.special import chdtrc, ndtri

from robustopt.conic.sparse import Floats, Matrix
from robustopt.errors import ModelError
from robustopt.opf.system import Susceptance, System, read_system
from robustopt.power.linear_flow import LinearFlow
from robustopt.sets.labels import Numbers

_MOST_BUSES, _HUBER_THRESHOLD = 5000, 1.345


class UnobservableError(ModelError):
    """The measurements do not settle every angle."""


@dataclass(frozen=True, repr=False)
class StateEstimate:
    """``angles`` are in degrees by bus, and ``flows`` in MW by branch.

    ``measurements`` has the table given, with each one's ``estimate`` and ``normalised_residual``, and whether it is
    ``bad`` or ``critical``. No other measurement checks a critical one, so its error cannot be seen. ``p_value`` is
    that of the chi-square test on the least-squares fit to all of them, and NaN if none is redundant.
    """

    angles: pd.Series
    flows: pd.Series
    measurements: pd.DataFrame
    p_value: float

    def plot(self) -> Any:
        """Each measurement's normalised residual, with the bad ones in red, as a matplotlib ``Figure``."""
        from matplotlib.figure import Figure  # slow to load

        axes, table = (figure := Figure(layout="constrained")).subplots(), self.measurements
        axes.scatter(range(len(table)), table["normalised_residual"], s=12, c=np.where(table["bad"], "C3", "C0"))
        axes.set(xlabel="Measurement", ylabel="Normalised residual")
        return figure

    def __repr__(self) -> str:
        return f"StateEstimate(p_value={self.p_value:.3g}, bad={self.measurements['bad'].sum()})"


def estimate_state(
    system: Any,
    measurements: Any,
    *,
    method: Literal["least-squares", "remove-bad", "huber", "absolute"] = "least-squares",
    significance: float = 0.01,
    susceptance: Susceptance = "matpower",
) -> StateEstimate:
    """The angles that best explain ``measurements``: a table with the columns ``kind``, ``at``, ``value`` and ``std``.

    The kinds are "flow" in MW at the start of a branch, "injection" in MW at a bus, and "angle" in degrees from the
    reference. Errors are taken as independent and Gaussian. "least-squares" weighs each by 1/std². "remove-bad" drops
    the largest normalised residual and fits again, while one is bad. "huber" and "absolute" are robust losses of the
    same scaled residuals. Clean data has any measurement marked bad with a probability of at most ``significance``.
    """
    if method not in ("least-squares", "remove-bad", "huber", "absolute"):
        raise ModelError(f"`method` is {method!r}; use 'least-squares', 'remove-bad', 'huber' or 'absolute'.")
    if not 0 < Numbers.read(significance, "`significance`").scalar() < 1:
        raise ModelError(f"`significance` is {significance}; give more than 0 and less than 1.")
    if len((system := read_system(system)).buses) > _MOST_BUSES:
        raise ModelError(f"State estimation takes at most {_MOST_BUSES:,} buses; estimate each area by itself.")
    flow, table = system.dc(susceptance).flow, pd.DataFrame(measurements)
    free = np.delete(np.arange(len(system.buses)), system.references(flow.island))
    rows, offsets, values, stds = _read(system, flow, table)
    A, b = rows[:, free] / stds[:, None], (values - offsets) / stds
    root = _triangle(A, b, used := np.ones(len(b), dtype=bool))
    if not 0 < len(free) == len(root) or dtrcon(root[:, :-1])[0] <= 1e-7:  # or else it is far from singular
        _require_observable(A, system.buses.index[free])
    limit, (state, spreads) = -ndtri(significance / 2 / len(b)), _least_squares(A, root, used)
    spare, is_critical = len(b) - len(free), spreads < 1e-6
    p_value = float(chdtrc(spare, np.sum((b - A @ state) ** 2))) if spare else np.nan

    def normalised() -> Floats:
        return np.divide(b - A @ state, spreads, out=np.zeros(len(b)), where=spreads >= 1e-6)

    while method == "remove-bad" and (sizes := np.abs(normalised()) * used).max() > limit:
        used[sizes.argmax()] = False
        state, spreads = _least_squares(A, _triangle(A, b, used), used)
    if method in ("huber", "absolute"):
        from robustopt.estimators import HuberRegression, WassersteinLAD  # scikit-learn is slow to load

        robust = HuberRegression(_HUBER_THRESHOLD) if method == "huber" else WassersteinLAD(0)
        state, spreads = robust.set_params(fit_intercept=False).fit(A, b).coef_, np.ones(len(b))
    angles = np.zeros(len(system.buses))
    angles[free] = state
    is_bad = ~used | (np.abs(normalised()) > limit)
    return StateEstimate(
        pd.Series(np.degrees(angles), system.buses.index, name="angle"),
        pd.Series(flow.weighted @ angles - flow.susceptance * flow.shift, system.branches.index, name="mw"),
        table.assign(
            estimate=rows @ angles + offsets, normalised_residual=normalised(), bad=is_bad, critical=is_critical
        ),
        p_value,
    )


def _read(system: System, flow: LinearFlow, table: pd.DataFrame) -> tuple[Floats, Floats, Floats, Floats]:
    """Each measurement is row @ angles + offset."""
    if missing := [name for name in ("kind", "at", "value", "std") if name not in table]:
        raise ModelError(f"`measurements` has no column {missing[0]!r}; give kind, at, value and std.")
    values, stds = (Numbers.read(table[name], f"The measurements' {name}").values for name in ("value", "std"))
    forced, count = -flow.susceptance * flow.shift, len(system.buses)
    kinds = {
        "flow": (system.branches.index, flow.weighted, forced),
        "injection": (
            system.buses.index,
            flow.incidence.T @ flow.weighted,
            forced @ flow.incidence + system.loads(None, "Gs"),
        ),
        "angle": (system.buses.index, np.degrees(1) * sp.eye_array(count), np.zeros(count)),
    }
    rows, offsets, known = np.zeros((len(table), count)), np.zeros(len(table)), np.zeros(len(table), dtype=bool)
    given = np.array([str(kind).strip().lower() for kind in table["kind"].tolist()], dtype=object)
    for kind in kinds.keys() & set(given):
        index, matrix, constants = kinds[kind]
        places = index.get_indexer(table["at"])
        own = (given == kind) & (places >= 0)
        rows[own], offsets[own], known[own] = sp.csr_array(matrix)[places[own]].toarray(), constants[places[own]], True
    for label in table.index[~known | (stds <= 0)][:1]:
        raise ModelError(
            f"Measurement {label!r} needs a std above 0, and the kind 'flow' at a branch in service, or 'injection' or "
            "'angle' at a bus in service."
        )
    return rows, offsets, values, stds


def _require_observable(A: Floats, buses: pd.Index) -> None:
    unit = A / np.maximum(np.linalg.norm(A, axis=1, keepdims=True), 1e-300)
    root = np.asarray(np.linalg.qr(unit, mode="r"))
    if 0 < len(buses) == len(root) and dtrcon(root)[0] > 1e-7:  # far from singular, so the dear SVD can be spared
        return
    _, sizes, directions = np.linalg.svd(root)
    if len(unknown := buses[np.linalg.norm(directions[np.count_nonzero(sizes > 1e-10) :], axis=0) > 1e-6]):
        shown = ", ".join(map(str, unknown[:8])) + f" and {len(unknown) - 8} more" * (len(unknown) > 8)
        raise UnobservableError(
            f"The system is unobservable: nothing settles the angle at bus {shown}. Measure a flow or an angle there."
        )


def _triangle(A: Floats, b: Floats, used: np.ndarray) -> Floats:
    """[R, Qᵀb] of the used rows of A = QR."""
    both = np.asfortranarray(np.column_stack([A, b])[used])
    return np.triu(dgeqrt(min(32, *both.shape), both, overwrite_a=True)[0][: A.shape[1]]) if len(both) else both


def _least_squares(A: Floats, root: Floats, used: np.ndarray) -> tuple[Floats, Floats]:
    """The state, and the standard deviation of each residual. That of a row left out is of its prediction."""
    reach = Matrix(A) @ dtrtri(root[:, :-1])[0]
    leverage = np.einsum("ij,ij->i", reach, reach)
    spreads = np.sqrt(np.maximum(0.0, 1 + np.where(used, -leverage, leverage)))
    return solve_triangular(root[:, :-1], root[:, -1]), spreads
