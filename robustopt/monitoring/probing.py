"""Find falsified angle sensors by secret random injections (after Bienstock and Escobar), on a DC network."""

import math
import secrets
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError
from robustopt.monitoring.noise import Noise
from robustopt.opf.cuts import Dispatch
from robustopt.opf.dc import withdrawals
from robustopt.opf.system import Susceptance, read_system
from robustopt.sets.labels import Labels, Numbers, positive, whole

_BATCHES, _MOST_VALUES = 20, 100_000_000


class Probe:
    """At each step every ``trusted`` generator adds ±``amplitude`` MW, less their mean, so that the total stays.

    ``trusted`` are rows of the generator table, on one island; by default all there that have room. Angles are in
    degrees from each island's reference bus.

    Attributes
    ----------
    dispatch : the cheapest MW at which no choice of signs breaks a limit of a generator or a line.
    cost : that of an hour at this dispatch.
    response : buses × trusted generators, the angle that a sign of +1 adds.
    """

    def __init__(
        self, system: Any, trusted: Any = None, amplitude: float = 2.0, *, susceptance: Susceptance = "matpower"
    ) -> None:
        self.system = system = read_system(system)
        network, units, amplitude = system.dc(susceptance), system.generators, positive(amplitude, "amplitude")
        islands, has_room = (
            network.flow.island[system.places(units["bus"])],
            units["Pmax"] - units["Pmin"] >= 4 * amplitude,
        )
        chosen = (
            units.index[has_room & (islands == np.bincount(islands, has_room).argmax())] if trusted is None else trusted
        )
        self.trusted = pd.Index(np.atleast_1d(chosen), name="generator")
        for unknown in self.trusted[~self.trusted.isin(units.index) | self.trusted.duplicated()][:1]:
            raise ModelError(f"`trusted` has {unknown!r}; name generators in service by their row, each once.")
        self._flow, sites = network.flow, system.places(units["bus"][self.trusted])
        if len(set(self._flow.island[sites])) > 1:
            raise ModelError("`trusted` has generators on several islands; probe each island by itself.")
        if len(set(sites)) < 2:
            raise ModelError("`trusted` needs generators at two or more buses; name them, or lower `amplitude`.")
        self._moves = amplitude * (np.eye(len(sites)) - 1 / len(sites))
        injected = system.siting[:, units.index.get_indexer(self.trusted)] @ self._moves
        swing = pd.Series(np.abs(self._moves).sum(axis=1), self.trusted).reindex(units.index, fill_value=0.0)
        for unit in units.index[units["Pmax"] - units["Pmin"] < 2 * swing][:1]:
            raise ModelError(
                f"Generator {unit} cannot move by ±{swing[unit]:.3g} MW; leave it out, or lower `amplitude`."
            )
        room = np.abs(self._flow.changes(injected)).sum(axis=1)
        narrowed = replace(system, generators=units.assign(Pmin=units["Pmin"] + swing, Pmax=units["Pmax"] - swing))
        lines = network._replace(lowest=network.lowest + room, highest=network.highest - room)
        if (found := (dispatch := Dispatch(narrowed, lines, withdrawals(system))).solve()).x is None:
            raise ModelError(f"No dispatch leaves room for the probe ({found.status}); lower `amplitude`.")
        self.dispatch, self.cost = pd.Series(dispatch.output, units.index, name="mw"), float(found.objective)
        self._usual = dispatch.tables()[0]["angle"].to_numpy()
        self.response = pd.DataFrame(self._angles(injected), system.buses.index, self.trusted)

    def _angles(self, injected: Floats) -> Floats:
        """The reference bus takes up what the injections leave over."""
        island, balanced = self._flow.island, injected.copy()
        np.subtract.at(balanced, self.system.references(island)[island], injected)
        return np.degrees(self.system.from_references(self._flow.angle_changes(balanced), island))

    def signs(self, steps: int, seed: Any = None) -> pd.DataFrame:
        """Steps × trusted generators, each ±1, from the operating system's secret source. Use them for one window only.
        A ``seed`` makes them predictable, and is for simulations."""
        if whole(steps, "steps") * len(self.response) > _MOST_VALUES:
            raise ModelError(f"Steps × buses is past the limit of {_MOST_VALUES:,}; use shorter windows.")
        count = steps * len(self.trusted)
        drawn = secrets.token_bytes(count) if seed is None else np.random.default_rng(seed).bytes(count)
        return pd.DataFrame(np.frombuffer(drawn, np.uint8).reshape(steps, -1) % 2 * 2.0 - 1, columns=self.trusted)

    def _read(self, signs: Any) -> Floats:
        return Numbers.read(signs, "`signs`").table(Labels.of(self.trusted))

    def outputs(self, signs: Any) -> pd.DataFrame:
        """The MW of every generator at each step."""
        moves = pd.DataFrame(self._read(signs) @ self._moves, columns=self.trusted)
        return moves.reindex(columns=self.dispatch.index, fill_value=0.0) + self.dispatch

    def simulate(
        self,
        signs: Any,
        *,
        load_noise: float = 0.01,
        sensor_noise: float = 0.001,
        autocorrelation: float = 0.9,
        tails: float = 5.0,
        seed: Any = None,
    ) -> pd.DataFrame:
        """Honest readings, as steps × buses. Signs of 0 give a quiet period.

        Each load varies by the share ``load_noise``, as in ``SpikedStream``, and the reference bus makes up for it.
        ``sensor_noise`` is Gaussian, in degrees.
        """
        given, rng, loads = self._read(signs), np.random.default_rng(seed), self.system.loads(None)
        share = Numbers.read(load_noise, "`load_noise`", signed=False).scalar()
        error = Numbers.read(sensor_noise, "`sensor_noise`", signed=False).scalar()
        drawn = share * loads * Noise(len(loads), autocorrelation, tails, rng).draw(len(given))
        angles = self._usual + given @ self.response.to_numpy().T - self._angles(drawn.T).T
        return pd.DataFrame(angles + error * rng.standard_normal(angles.shape), columns=self.response.index)

    def check(
        self,
        readings: Any,
        signs: Any,
        quiet: Any = None,
        *,
        significance: float = 0.01,
        windows: int = 1,
        gain_error: float = 0.3,
    ) -> pd.DataFrame:
        """Test each sensor in ``readings``, a table of steps × buses taken under these ``signs``.

        ``correlation`` is "flagged" if its gain to the probe is not within ``gain_error`` of 1, "passed" if it is shown
        to follow the probe, and else "untestable". Over as many ``windows``, the chance that any honest sensor is
        flagged is at most ``significance``, for any noise that is independent of the signs.

        Given ``quiet`` readings without a probe, ``variance`` says the same of the rise in variance. That test's rate
        is approximate. Neither test sees a stream that follows the live one, such as the truth plus a constant.
        """
        read, given = Numbers.read(readings, "`readings`"), self._read(signs)
        if read.values.ndim != 2 or len(read.values) != len(given) or (np.abs(given) != 1).any():
            raise ModelError(
                f"Give `signs` of ±1, and a table of `readings` with a row for each of their {len(given)} steps."
            )
        numbers = [int(key) if isinstance(key, str) and key.isdecimal() else key for key in read.keys or ()]
        buses = pd.Index(numbers, name="bus") if numbers else self.response.index
        labels = Labels.of(buses)
        response = self.response.to_numpy()[self.system.places(buses, "`readings`")]
        slack = Numbers.read(gain_error, "`gain_error`", signed=False).scalar()
        if slack >= 1 or not 0 < Numbers.read(significance, "`significance`").scalar() < 1:
            raise ModelError("`significance` must be between 0 and 1, and `gain_error` below 1; correct them.")
        level, seen = significance / whole(windows, "windows") / len(buses), read.table(labels)
        variances = (response**2).sum(axis=1)
        variances[variances <= 1e-18 * np.square(self.response.to_numpy()).max()] = np.nan
        table = _correlation_test(seen, (given - given.mean(axis=0)) @ response.T, variances, slack, level)
        if quiet is not None:
            table |= _variance_test(seen, Numbers.read(quiet, "`quiet`").table(labels), variances, slack, level)
        return pd.DataFrame(table, buses)


def _verdicts(is_flagged: Any, has_passed: Any) -> Any:
    return np.select([is_flagged, has_passed], ["flagged", "passed"], "untestable")


def _correlation_test(seen: Floats, expected: Floats, variances: Floats, slack: float, level: float) -> dict[str, Any]:
    """At the true gain the score is a sum of random signs, so Hoeffding's inequality bounds it. It falls with the
    gain assumed. ``expected`` is centred."""
    rest, dots = seen - seen.mean(axis=0), partial(np.einsum, "ij,ij->j")
    along, energy = dots(rest, expected), dots(expected, expected)
    fitted = along / np.where(energy > 0, energy, 1.0)
    rest -= fitted * expected
    noise = dots(rest, rest) + 1e-16 * variances * len(seen)  # rounding is no evidence

    def score(gain: float) -> Floats:
        return (fitted - gain) * energy / np.sqrt(variances * (noise + (fitted - gain) ** 2 * energy))

    limit, excess = math.sqrt(2 * math.log(2 / level)), np.maximum(-score(1 - slack), score(1 + slack))
    gains = along / np.maximum(energy, variances)
    return {"correlation": _verdicts(excess > limit, score(0.0) > limit), "gain": gains, "score": excess / limit}


def _variance_test(seen: Floats, quiet: Floats, variances: Floats, slack: float, level: float) -> dict[str, Any]:
    """On the changes from step to step, in which slow noise cancels. Batches give the standard error."""
    if min(len(seen), len(quiet)) <= 5 * _BATCHES:
        raise ModelError(f"The variance test needs over {5 * _BATCHES} steps of each kind; give more, or no `quiet`.")
    probed, usual = (
        np.array([batch.mean(axis=0) for batch in np.array_split(np.diff(own, axis=0) ** 2 / 2, _BATCHES)]) / variances
        for own in (seen, quiet)
    )
    rise, spread = probed.mean(axis=0) - usual.mean(axis=0), probed.var(axis=0, ddof=1) + usual.var(axis=0, ddof=1)
    margin = -stdtrit(_BATCHES - 1, level) * np.sqrt(spread / _BATCHES) + 1e-9
    return {"variance": _verdicts(rise + margin < (1 - slack) ** 2, rise > margin), "rise": rise}
