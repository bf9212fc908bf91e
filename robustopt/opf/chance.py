"""Chance-constrained and variance-aware DC power flow (Bienstock, Chertkov and Harnett; Bienstock and Shukla)."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from robustopt.conic.quadratic import square_root
from robustopt.conic.sparse import Floats, Matrix, picker
from robustopt.errors import ModelError
from robustopt.opf.cuts import Dispatch, Response
from robustopt.opf.dc import why_unsolved, withdrawals
from robustopt.opf.margins import Deviations, Margins, WorstTail
from robustopt.opf.results import PowerFlow
from robustopt.opf.system import Susceptance, read_system
from robustopt.sets.labels import Labels, Numbers

_MOST_VALUES = 100_000_000


@dataclass(frozen=True, repr=False, kw_only=True)
class ChanceFlow(PowerFlow):
    """``generators`` also has each one's ``share`` of the total error, and ``branches`` each flow's ``std``.

    ``objective`` is the expected ``cost``, plus the price of ``variance``, which is the sum over the flows in MW².
    """

    cost: float = math.nan
    variance: float = math.nan
    _errors: Any = None

    def overload_rates(self, errors: Any = 20_000, seed: int = 0) -> pd.Series:
        """The share of ``errors`` under which each branch is past a limit. They are a table with a column for each
        source, or a number of Gaussian draws with the covariance that was given."""
        flows = self.branches["mw"].to_numpy()
        labels, mean, root, changes, (_, lowest, highest) = self._errors
        rng, is_drawn = np.random.default_rng(seed), isinstance(errors, int | np.integer)
        given = None if is_drawn else Numbers.read(errors, "`errors`").rows(labels) - mean
        if (count := errors if given is None else len(given)) < 1:
            raise ModelError("`errors` is empty; give one or more.")
        if count > _MOST_VALUES:
            raise ModelError(f"{count:,} draws of `errors` is past the limit of {_MOST_VALUES:,}; ask for fewer.")
        broken, slack = np.zeros(len(flows)), 1e-6 * np.maximum(1.0, np.abs(flows))
        for start in range(0, count, 1000):
            size = min(1000, count - start)
            block = rng.normal(size=(size, root.shape[0])) @ root if given is None else given[start : start + size]
            sampled = flows + block @ changes.T
            broken += ((sampled > highest + slack) | (sampled < lowest - slack)).sum(axis=0)
        return pd.Series(broken / count, self.branches.index, name="overload_rate")


def chance_opf(
    system: Any,
    forecast: Any,
    covariance: Any = None,
    *,
    model: Literal["gaussian", "moments", "wasserstein"] = "gaussian",
    errors: Any = None,
    radius: float = 0.0,
    risk: float = 0.01,
    variance_price: float = 0.0,
    line_weights: Any = 1.0,
    susceptance: Susceptance = "matpower",
) -> ChanceFlow:
    """The least expected cost when each side of each limit may fail with probability ``risk``.

    ``forecast`` is a dict or a Series of the MW that uncertain sources inject, by bus; 0 makes a load uncertain.
    Generators answer the total error in shares, which are chosen too. Give the errors' ``covariance``, as a matrix or
    its diagonal, or past ``errors`` with a column for each source, whose mean is then added to the forecast.

    The risk holds under the ``model``: "gaussian"; "moments", for every distribution with that covariance; or
    "wasserstein", for every one within ``radius`` MW of the errors, at order 1 in the 2-norm. The first two are exact,
    and the third is conservative, by CVaR. The cost gains ``variance_price`` × Σ line_weights × each flow's variance.
    """
    system, began = read_system(system), time.perf_counter()
    network, sources = system.dc(susceptance), Numbers.read(forecast, "`forecast`")
    if not sources.keys or sources.values.ndim != 1:
        raise ModelError("`forecast` must give the MW of one or more sources by bus, as in {5: 40}.")
    labels, places = Labels.of(sources.keys), system.places(sources.keys, "`forecast`")
    if len(islands := set(network.flow.island[places].tolist())) > 1:
        raise ModelError("`forecast` has sources on several islands; solve each island by itself.")
    if (covariance is None) == (errors is None) or (model == "wasserstein" and errors is None):
        raise ModelError("Give one of `covariance` and `errors`; the model 'wasserstein' needs `errors`.")
    samples = np.zeros((1, len(places))) if errors is None else Numbers.read(errors, "`errors`").rows(labels)
    if not len(samples):
        raise ModelError("`errors` is empty; give a row for each past error.")
    if len(system.branches) * max(len(places), len(samples) * (model == "wasserstein")) > _MOST_VALUES:
        raise ModelError(f"Branches × sources, or × errors, is past the limit of {_MOST_VALUES:,}; use fewer.")
    samples = samples - (mean := samples.mean(axis=0))
    given = samples.T @ samples / len(samples) if covariance is None else covariance
    if (root := square_root(matrix := Numbers.read(given, "`covariance`").symmetric(labels))) is None:
        raise ModelError("`covariance` is not positive semidefinite; correct it.")
    siting = picker(places, len(system.buses)).T
    factors = np.vstack([network.flow.changes(siting.toarray()), np.zeros(len(places))])
    margins = _margins(model, factors, matrix, samples, radius, risk)
    units, rows = system.generators, system.branches.index.tolist()
    take_part = np.isin(network.flow.island[system.places(units["bus"])], [*islands]) & (units["Pmax"] > units["Pmin"])
    weights = Numbers.read(line_weights, "`line_weights`", signed=False).vector(Labels.of(rows))
    prices = Numbers.read(variance_price, "`variance_price`", signed=False).scalar() * weights
    demand = withdrawals(system) - siting @ (sources.values + mean)
    dispatch = Dispatch(system, network, demand, Response(margins, take_part.to_numpy(), prices))
    found = dispatch.solve()
    ending: dict[str, Any] = {"kind": model, "status": str(found.status), "bound": found.bound}
    if found.x is None:
        reason = f"no dispatch and shares keep every limit at the risk {risk:g}"
        message = why_unsolved(system, network, demand, str(found.status), reason)
        return ChanceFlow(**ending, message=message, seconds=time.perf_counter() - began)
    buses, generators, branches, dc_lines = dispatch.tables()
    stds = margins.deviations(dispatch.answers)[0][:-1]
    cost = found.objective - float(prices @ stds**2)
    return ChanceFlow(
        **ending,
        message=f"Expected DC cost {cost:,.2f}. Each limit has a risk of at most {risk:g} under {model!r}."
        + " That is by CVaR, which is conservative." * (model == "wasserstein")
        + " Piecewise costs count at the scheduled output." * bool(len(system.segments)),
        seconds=time.perf_counter() - began,
        cost=cost,
        variance=float(stds @ stds),
        _solution=(
            found.objective,
            buses,
            generators.assign(share=dispatch.shares),
            branches.assign(std=stds),
            dc_lines,
        ),
        _errors=(labels, mean, root, (factors - dispatch.answers[:, None])[:-1], network),
    )


def _margins(model: str, factors: Floats, covariance: Matrix, samples: Floats, radius: Any, risk: Any) -> Margins:
    if not 0 < (risk := Numbers.read(risk, "`risk`").scalar()) <= 0.5:
        raise ModelError(f"`risk` is {risk:g}; give more than 0 and at most 0.5.")
    radius = Numbers.read(radius, "`radius`", signed=False).scalar()
    if model == "wasserstein":
        return WorstTail(factors, covariance, samples, radius, risk)
    if model not in ("gaussian", "moments") or radius:
        raise ModelError(
            f"`model` is {model!r}; use 'gaussian' or 'moments', or 'wasserstein', which has the `radius`."
        )
    return Deviations(factors, covariance, -ndtri(risk) if model == "gaussian" else math.sqrt((1 - risk) / risk))


def variance_tradeoff(
    system: Any, forecast: Any, covariance: Any = None, *, prices: Iterable[float], **options: Any
) -> Any:
    """A DataFrame of the ``cost`` and the ``variance`` of ``chance_opf`` at each price of variance."""
    system = read_system(system)
    flows = {price: chance_opf(system, forecast, covariance, variance_price=price, **options) for price in prices}
    lines = [(flow.status, flow.cost, flow.variance) for flow in flows.values()]
    return pd.DataFrame(lines, pd.Index(list(flows), name="price"), ["status", "cost", "variance"])
