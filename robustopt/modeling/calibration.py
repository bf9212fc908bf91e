"""Solve along a path of radii, and choose one from the samples (after Mohajerin Esfahani and Kuhn, 2018)."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from robustopt.ambiguity.criteria import MeanCVaR, as_criterion
from robustopt.ambiguity.family import Sampled
from robustopt.ambiguity.refinement import Memory
from robustopt.conic.sparse import Floats
from robustopt.errors import ModelError, NoSolutionError, SolverError
from robustopt.modeling.declarations import Declarations
from robustopt.modeling.result import Result
from robustopt.modeling.running import Options, run
from robustopt.policies.policy import Policy, as_policy
from robustopt.sets.fitting import check_seed, check_share
from robustopt.sets.labels import Numbers
from robustopt.solvers.control import FEASIBILITY

Method = Literal["holdout", "cross-validation", "bootstrap"]

_DEFAULT_SPLITS = {"holdout": 1, "cross-validation": 5, "bootstrap": 50}
_MOST_SPLITS, _MOST_RADII = 10_000, 1000
_RESAMPLES = 200
_TIE = 1e-9


class RadiusPath:
    """One reading of the model, solved at any radii and on any weights of the declared samples."""

    def __init__(
        self,
        declarations: Declarations,
        radii: Iterable[float] | None,
        policy: str | Policy,
        criterion: MeanCVaR | None,
        options: dict[str, Any],
    ) -> None:
        if not isinstance(declarations.ambiguity, Sampled):
            raise ModelError(
                "A radius belongs to a ball around samples; declare one, such as Wasserstein, with `uncertain`."
            )
        self.ball, self.criterion, self._policy = declarations.ambiguity, as_criterion(criterion), as_policy(policy)
        if radii is None:
            radii = [0.0, *(float(f"{r:.2g}") for r in self.ball.natural_radius * np.geomspace(1e-4, 1, 15))]
        if not isinstance(radii, Iterable):  # RadiusCV reads a bare number as a count
            raise ModelError(f"`radii` is {radii!r}; list the radii themselves, such as [0, 0.1, 1].")
        self.radii = Numbers.read(list(islice(radii, _MOST_RADII + 1)), "`radii`", signed=False).values.ravel()
        if not 1 <= len(self.radii) <= _MOST_RADII:
            raise ModelError(f"`radii` is empty or too long; give 1 to {_MOST_RADII} values.")
        self._declarations, self._options, self._arrays = declarations, Options.named(options), declarations.read()
        self.sense = self._arrays.sense

    def solve(self) -> Iterator[Result]:
        memory = Memory()
        for radius in self.radii:
            yield (result := self.at(self.ball.resized(float(radius)), memory))
            if result.interrupted:
                return

    def at(self, ball: Sampled, memory: Memory) -> Result:
        began = time.monotonic()
        snapshot = self._declarations.snapshot(self.criterion, ball, self._arrays)
        return run(snapshot, self._policy, self._options, began, memory)


@dataclass(frozen=True, repr=False)
class RadiusChoice:
    """The ``radius`` chosen, the ``result`` of solving with it on all the samples, and why, in ``message``.

    ``table`` has a line for each radius, with these means over the splits:

    - ``objective``, on the samples solved with, and ``out_of_sample``, the criterion on those held out;
    - ``infeasible_share`` of the held-out samples, beyond what chance constraints allow;
    - ``reliability``: the estimated probability that the objective covers the true criterion and the rows hold.

    ``out_of_sample_low`` and ``out_of_sample_high`` are its 20% and 80% quantiles.
    """

    radius: float
    table: pd.DataFrame
    result: Result
    reliability: float | None
    message: str

    def plot(self) -> Any:
        """The out-of-sample criterion, the objective and the reliability against the radius, as a ``Figure``."""
        from robustopt.modeling.plots import radius_choice  # matplotlib is slow to load

        return radius_choice(self.table, self.radius, self.reliability)

    def __repr__(self) -> str:
        return f"RadiusChoice(radius={self.radius:g}, result={self.result!r})"


def choose_radius(
    path: RadiusPath, method: Method, reliability: float | None, splits: Any, held_out: float, seed: int
) -> RadiusChoice:
    if method not in get_args(Method):
        raise ModelError(f"The method {method!r} is unknown; use {', '.join(map(repr, get_args(Method)))}.")
    check_share(held_out, "held_out")
    check_share(0.5 if reliability is None else reliability, "reliability")
    random, radii = np.random.default_rng(check_seed(seed)), np.unique(path.radii)
    lines, failures, unsolved = [], {}, {}
    for training, testing in _splits(path.ball.weights, method, splits, held_out, random):
        # One split says little about its own noise, so its held-out samples are drawn again.
        trials = testing[None, :] if method == "bootstrap" else _redrawn(testing, random)
        memory, ball = Memory(), path.ball.resized(0.0, training)
        for radius in radii.tolist():
            try:
                result = path.at(ball.resized(radius), memory)
            except SolverError as error:
                result, failures[radius] = None, error
            if result is not None and result.interrupted:
                raise KeyboardInterrupt
            if result is not None and not result.has_solution:
                unsolved[radius] = str(result.status)
            lines.append({"radius": radius, **_judged(path, result, testing, trials)})
    runs, sense = pd.DataFrame(lines).groupby("radius"), path.sense
    table = runs.agg(lambda values: values.mean(skipna=False))
    place = table.columns.get_loc("out_of_sample") + 1
    for name, share in (("high", 0.8), ("low", 0.2)):
        quantile = runs["out_of_sample"].quantile(share).where(table["out_of_sample"].notna())
        table.insert(place, f"out_of_sample_{name}", quantile)

    if table["objective"].isna().all():
        last = failures[radii[-1]] if result is None else result.message
        raise NoSolutionError(f"No radius has a solution on every split. At {radii[-1]:g}: {last}")
    if reliability is None:
        radius, reason = _best(table.dropna(subset="objective"), sense, path.criterion.name)
    else:
        solved = table["reliability"][table["objective"].notna()]
        reliable = solved[::-1].cummin() >= reliability - 1e-12
        if not reliable.any():
            raise NoSolutionError(
                f"No radius up to {radii[-1]:g} reaches a reliability of {reliability:g}; the most is "
                f"{table['reliability'].max():.2f}. Give larger `radii` or more samples, or ask for less."
            )
        radius = float(reliable.index[reliable].min())
        reason = f"is the least with an estimated reliability of {reliability:g} or more"
    message = f"By {method}, the radius {radius:g} {reason}."
    if radius == radii[-1] and len(radii) > 1:
        message += " It is the largest tried, so try larger ones too."
    if failures:
        message += (
            f" The solver failed on some split at {', '.join(f'{r:g}' for r in sorted(failures))}, which are left out."
        )
    if unsolved:
        least, statuses = min(unsolved), ", ".join(sorted(set(unsolved.values())))
        message += (
            f" Of the {len(radii)} radii, {len(unsolved)} had no solution on some split ({statuses}), and took no "
            f"part. The least is {least:g}: solve with it, and read the result's `message`."
        )
    return RadiusChoice(radius, table, path.at(path.ball.resized(radius), Memory()), reliability, message)


def _best(table: pd.DataFrame, sense: float, criterion: str) -> tuple[float, str]:
    """The least radius among the best, so that rounding does not choose between equal decisions; and why."""
    shares = table["infeasible_share"]
    costs = sense * table["out_of_sample"][shares <= shares.min() + _TIE]
    if costs.isna().all():
        return float(costs.index[0]), (
            f"is the least of those that break the fewest rows. They have no held-out {criterion}, since each leaves "
            "some sample without a feasible recourse"
        )
    tied = costs.index[costs <= costs.min() + _TIE * abs(costs.min())]
    reason = f"has the best held-out {criterion}" + " among those that break the fewest rows" * bool(shares.max() > 0)
    if len(tied) > 1:
        reason += f". It is the least of {len(tied)} that tie, up to {tied[-1]:g}; give a `reliability` to part them"
    return float(tied[0]), reason


def _splits(
    weights: Floats, method: Method, splits: Any, held_out: float, random: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Pairs of weights: to solve with, and to judge on."""
    count, size = _DEFAULT_SPLITS[method] if splits is None else splits, len(weights)
    least, most = {"holdout": (1, _MOST_SPLITS), "cross-validation": (2, size), "bootstrap": (1, _MOST_SPLITS)}[method]
    if size < 2:
        raise ModelError("A radius cannot be chosen from one sample; give more.")
    if hasattr(splits, "get_n_splits"):
        if method != "cross-validation":
            raise ModelError(f"A splitter is for cross-validation; for {method}, give `splits` a number.")
        yield from _by_splitter(weights, splits)
        return
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not least <= count <= most:
        raise ModelError(f"`splits` is {count!r}; for {method} on {size} samples, give {least} to {most:,}.")
    folds = random.permutation(size) % count
    for split in range(count):
        if method == "cross-validation":
            counts = folds != split
        elif method == "holdout":
            counts = random.permutation(size) >= np.clip(round(held_out * size), 1, size - 1)
        else:
            counts = np.ones(size, dtype=bool)
            while counts.all():
                counts = np.bincount(random.integers(size, size=size), minlength=size)
        training, testing = weights * counts, weights * (counts == 0)
        yield training / training.sum(), testing / testing.sum()


def _by_splitter(weights: Floats, splitter: Any) -> Iterator[tuple[Floats, Floats]]:
    size = len(weights)
    try:
        pairs = list(islice(splitter.split(np.zeros((size, 1))), _MOST_SPLITS + 1))
    except (TypeError, ValueError) as error:
        raise ModelError(f"`splits` cannot split {size} samples without targets or groups: {error}") from None
    if not 1 <= len(pairs) <= _MOST_SPLITS or not all(len(part) for pair in pairs for part in pair):
        raise ModelError(f"`splits` must give 1 to {_MOST_SPLITS:,} splits, each with samples on both sides.")
    if max(np.max(part) for pair in pairs for part in pair) >= size:
        raise ModelError(f"`splits` is for more than the {size} samples that have a weight; make it for those.")
    for pair in pairs:
        training, testing = (weights * np.bincount(part, minlength=size) for part in pair)
        yield training / training.sum(), testing / testing.sum()


def _redrawn(weights: Floats, random: np.random.Generator) -> Floats:
    used = np.flatnonzero(weights)
    trials = np.zeros((min(_RESAMPLES, 1 + 20_000_000 // len(weights)), len(weights)))
    trials[:, used] = weights[used] * random.multinomial(len(used), np.full(len(used), 1 / len(used)), len(trials))
    return trials / trials.sum(axis=1, keepdims=True)


def _judged(path: RadiusPath, result: Result | None, testing: Floats, trials: Floats) -> dict[str, float]:
    if result is None or not result.has_solution:
        return {"objective": math.nan, "out_of_sample": math.nan, "infeasible_share": math.nan, "reliability": 0.0}
    used, criterion = np.flatnonzero(testing), path.criterion
    costs, failures, risks = result._held_out(path.ball.samples[used])
    weights = np.vstack([testing, trials])[:, used]
    values = (
        criterion.total * criterion.average(costs, weights)
        if np.isfinite(costs).all()
        else np.full(len(weights), np.nan)
    )
    excess = np.maximum(0.0, np.round(weights @ failures - risks, 12)).max(axis=1)
    objective = result.sense * result.objective
    covered = (values <= objective + FEASIBILITY * abs(objective)) & (excess == 0)
    return {
        "objective": result.objective,
        "out_of_sample": result.sense * values[0],
        "infeasible_share": excess[0],
        "reliability": covered[1:].mean(),
    }
