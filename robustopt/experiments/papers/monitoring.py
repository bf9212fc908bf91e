"""Streaming covariance, and the detection of falsified sensors."""

from typing import Any

import numpy as np
from sklearn.decomposition import IncrementalPCA

from robustopt.experiments import Report, experiment
from robustopt.experiments.papers.pglib import has_extras, ieee_case
from robustopt.monitoring import Probe, SpikedStream, StreamingPCA

# noise and angle: the best block, and the errors at a quarter of it, at it, and at four times it
DRIFTS = {
    (0.1, 1e-4): (717, "0.121", "0.074", "0.178"),
    (0.1, 8e-4): (179, "0.248", "0.152", "0.375"),
    (1.0, 1e-4): (754, "0.306", "0.189", "0.539"),
}
MULTIPLES = 0.25, 1, 4


def track(rng: np.random.Generator, noise: float, angle: float) -> dict[str, float]:
    best, errors = DRIFTS[noise, angle][0], dict[str, list[float]]()
    for multiple in MULTIPLES:
        stream, block = SpikedStream(30, noise=noise, angle=angle, seed=rng), round(multiple * best)
        fixed = StreamingPCA(block_size=block).fit(stream.draw(12 * block))
        errors[f"{multiple:g} B"] = [
            stream.error(fixed.partial_fit(stream.draw(block)).running_components_) for _ in range(4)
        ]
    stream, peers = SpikedStream(30, noise=noise, angle=angle, seed=rng), (StreamingPCA(), IncrementalPCA(1))
    for step in range(24):
        rows = stream.draw(best)
        for name, peer in zip(("block chosen", "IncrementalPCA"), peers, strict=True):
            error = stream.error(peer.partial_fit(rows).components_)
            errors.setdefault(name, []).extend([error] * (step >= 20))
    return {name: float(np.mean(own)) for name, own in errors.items()}


def watch(rng: np.random.Generator, autocorrelation: float, tails: float, runs: int) -> dict[str, float]:
    stream = SpikedStream(20, 2, autocorrelation=autocorrelation, tails=tails, seed=rng)
    quiet = (watcher := StreamingPCA(2).fit(stream.draw(64 * 100))).n_changes_
    before = watcher.partial_fit(stream.draw(64 * runs)).n_changes_
    stream.jump()
    after = watcher.partial_fit(stream.draw(128)).n_changes_
    return {"false alarms, %": 100 * (before - quiet) / runs, "jump found in 128 rows, %": 100 * (after > before)}


@experiment(
    "Streaming PCA under drift",
    "The model of Bienstock, Shukla and Yun (arXiv:1902.03223). The references are not the paper's.",
    quick={"streams": 4, "runs": 300},
)
def streaming_pca(report: Report, streams: int = 40, runs: int = 1500) -> None:
    table = report.sweep(track, [{"noise": noise, "angle": angle} for noise, angle in DRIFTS], streams)
    groups = table.drop(columns="replication").groupby(["noise", "angle"])
    report.tables["Error of the subspace"] = means = groups.mean()
    axes = report.axes("errors", "Block size", "Error of the subspace", xscale="log")
    for (noise, angle), (best, *printed) in DRIFTS.items():
        own, name = groups.get_group((noise, angle)), f"noise {noise:g}, angle {angle:g}"
        for multiple, reference in zip(MULTIPLES, printed, strict=True):
            report.compare(
                f"{name}, block {multiple * best:.0f}", own[f"{multiple:g} B"], reference, "computed", tolerance=0.01
            )
        axes.plot(np.multiply(MULTIPLES, best), means.loc[(noise, angle)].iloc[:3], "o-", label=name)
    axes.legend()
    ratio, chosen = means["1 B"][0.1, 8e-4] / means["1 B"][0.1, 1e-4], (means["block chosen"] / means["1 B"]).max()
    report.finding(
        "Eight times the drift doubles the best error.", 1.7 < ratio < 2.3, f"The ratio is {ratio:.2f}.", stated=False
    )
    statement = "A block chosen from the data is nearly as good as the best, and better than IncrementalPCA."
    holds = chosen < 1.3 and (means["block chosen"] < means["IncrementalPCA"]).all()
    report.finding(statement, holds, f"Its error is at most {chosen:.2f} times the best block's.", stated=False)
    kinds = [{"autocorrelation": a, "tails": t, "runs": runs} for a, t in ((0.0, np.inf), (0.9, 3.0), (0.98, 2.5))]
    alarms = (
        report.sweep(watch, kinds, streams).drop(columns=["replication", "runs"]).groupby(["autocorrelation", "tails"])
    )
    report.tables["Changes at a rate of 1%"] = rates = alarms.mean()
    holds = (rates["false alarms, %"] <= 1 + 3 * alarms.sem()["false alarms, %"]).all()
    evidence = f"At 1% asked, the highest is {rates['false alarms, %'].max():.2f}%."
    report.finding("The false-alarm rate holds on autocorrelated, heavy-tailed noise.", holds, evidence, stated=False)
    report.note(
        "There are 30 features and one component, of variance 1. B is the block that the error model finds best."
    )


# the share of falsified sensors that the variance test flags, and the correlation test, in %
FALSIFIED = {
    "replay": ("100", "100"),
    "right covariance, wrong signs": ("0", "100"),
    "live plus a constant": ("0", "0"),
}
TESTS = "variance", "correlation"


def falsify(rng: np.random.Generator, steps: int) -> list[dict[str, Any]]:
    probe = Probe(system := ieee_case(118))
    signs, zone = probe.signs(steps, rng), system.buses.index[10:19]
    honest, quiet = probe.simulate(signs, seed=rng), probe.simulate(0 * signs, seed=rng)
    forged = probe.simulate(0 * signs, seed=rng), probe.simulate(probe.signs(steps, rng), seed=rng), honest + 1
    lines = []
    for name, stream in zip(FALSIFIED, forged, strict=True):
        flags = probe.check(honest.drop(columns=zone).join(stream[zone]), signs, quiet)[[*TESTS]] == "flagged"
        lines += [
            {"stream": name, **100 * flags.loc[zone].mean()},
            {"stream": "honest", **100 * flags.drop(zone).mean()},
        ]
    stronger = probe.simulate(1.2 * signs, seed=rng)
    for allowed in (0.0, 0.3):
        flags = probe.check(stronger, signs, quiet, gain_error=allowed)[[*TESTS]] == "flagged"
        lines.append({"stream": f"honest, gain 20% high, {allowed:.0%} allowed", **100 * flags.mean()})
    return lines


@experiment(
    "Falsified sensors under secret random injections",
    "After Bienstock and Escobar (arXiv:1807.06707). The references are not the paper's.",
    quick={"runs": 5},
)
def sensor_checks(report: Report, steps: int = 1000, runs: int = 60) -> None:
    if not has_extras(report, "cases"):
        return
    groups = report.sweep(falsify, {"steps": steps}, runs).groupby("stream", sort=False)[[*TESTS]]
    report.tables["Sensors flagged, %"] = means = groups.mean()
    for stream, shares in (FALSIFIED | {"honest": ("0", "0")}).items():
        for test, share in zip(TESTS, shares, strict=True):
            report.compare(f"{stream}, {test} test, %", groups.get_group(stream)[test], share, "computed")
    strict, lenient = means["correlation"].iloc[-2:]
    report.compare("gain 20% high, none allowed, %", groups.get_group(means.index[-2])["correlation"], "79", "computed")
    statement = "An error in the model's gain flags honest sensors, unless it is allowed for."
    report.finding(statement, strict > 50 and lenient < 0.5, f"{strict:.0f}% against {lenient:.0f}%.", stated=False)
    report.note(
        "On PGLib's 118 buses, 19 generators probe with 2 MW and buses 11 to 19 are falsified. Loads vary by 1%, with "
        "the autocorrelation 0.9 and Student shocks. The references' autocorrelation and sensor noise are not known."
    )
