"""Secret injections against enumerated signs, a dense Laplacian, and forged streams."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from flow_cases import SMALL, random_case

import robustopt as ro
from robustopt import opf
from robustopt.monitoring import Probe, SpikedStream, StreamingPCA


def test_the_triangles_dispatch_and_response(read):
    probe = Probe(read(SMALL), amplitude=3)
    # Line 1-3 carries (P₁ + 150)/3 ≤ 80, and the probe moves P₁ by up to 3.
    assert probe.dispatch.tolist() == pytest.approx([87, 63]) and probe.cost == pytest.approx(2760)
    laplacian = 1000 * (3 * np.eye(3) - 1)
    angles = np.degrees(np.linalg.solve(laplacian[1:, 1:], [[-1.5, 1.5], [0, 0]]))
    assert probe.response.to_numpy() == pytest.approx(np.vstack([[0, 0], angles]))
    assert probe.outputs([[1, -1], [1, 1]]).to_numpy() == pytest.approx(np.array([[90, 60], [87, 63]]))


@pytest.mark.parametrize("seed", range(4))
def test_no_signs_break_a_limit(read, seed):
    probe = Probe(system := read(random_case(seed)))
    signs, lines, units = list(product([-1, 1], repeat=len(probe.trusted))), system.branches, system.generators
    angles = np.radians(probe.simulate(signs, load_noise=0, sensor_noise=0))
    across = angles[lines["start"]].to_numpy() - angles[lines["end"]].to_numpy() - np.radians(lines["shift"].to_numpy())
    flows, mw = 100 * across / (lines["x"] * lines["tap"]).to_numpy(), probe.outputs(signs)
    assert (np.abs(flows) <= lines["rating"].to_numpy() + 1e-5).all()
    assert ((mw >= units["Pmin"] - 1e-6) & (mw <= units["Pmax"] + 1e-6)).all(axis=None)
    drawn = system.buses["Pd"] + system.buses["Gs"]
    assert mw.to_numpy() @ system.siting.T - flows @ system.incidence == pytest.approx(
        np.tile(drawn, (len(mw), 1)), abs=1e-6
    )


def test_each_forgery_meets_its_verdict(read):
    probe, rng = Probe(read(random_case(0)), amplitude=4), np.random.default_rng(0)
    signs = probe.signs(3000, rng)
    honest, quiet = probe.simulate(signs, seed=rng), probe.simulate(0 * signs, seed=rng)
    gained = probe.response @ probe.response.T
    assert (honest.diff().cov() - quiet.diff().cov()).to_numpy() / 2 == pytest.approx(
        gained, abs=0.1 * gained.max(axis=None)
    )
    bus = probe.response.abs().sum(axis=1).idxmax()
    for stream, verdicts in (
        (probe.simulate(0 * signs, seed=rng), ["flagged", "flagged"]),
        (probe.simulate(probe.signs(3000, rng), seed=rng), ["passed", "flagged"]),
        (honest + 1, ["passed", "passed"]),
        (quiet + 100 * rng.normal(size=quiet.shape), ["passed", "untestable"]),
    ):
        table = probe.check(honest.drop(columns=bus).join(stream[bus]), signs, quiet)[["variance", "correlation"]]
        assert table.loc[bus].tolist() == verdicts and not (table.drop(bus) == "flagged").any(axis=None)
        assert table.loc[1].tolist() == ["untestable"] * 2  # the reference


def test_honest_sensors_are_flagged_at_most_as_often_as_asked(read):
    probe, rng, flagged = Probe(read(SMALL)), np.random.default_rng(1), 0
    for _ in range(200):
        readings = probe.simulate(
            signs := probe.signs(60, rng), load_noise=0.05, autocorrelation=0.99, tails=2.1, seed=rng
        )
        flagged += (probe.check(readings, signs, significance=0.2, gain_error=0)["correlation"] == "flagged").any()
    assert flagged <= 0.2 * 200
    exact = probe.simulate(signs, load_noise=0, sensor_noise=0)
    assert probe.check(exact, signs, gain_error=0)["correlation"].tolist() == ["untestable", "passed", "passed"]
    assert not probe.signs(100).equals(probe.signs(100))


def test_a_streams_covariance_feeds_the_chance_flow(read):
    errors, system = pd.DataFrame(SpikedStream(2, signal=20).draw(256), columns=[3, 2]), read(SMALL)
    flow = opf.chance_opf(system, {2: 0, 3: 10}, StreamingPCA(window=256).fit(errors).covariance_)
    assert flow.objective == pytest.approx(opf.chance_opf(system, {3: 10, 2: 0}, np.cov(errors.T)).objective)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda system: Probe(system, [1]), "two or more buses"),
        (lambda system: Probe(system, [1, 9]), "has 9"),
        (lambda system: Probe(system, [1, 2], 150), "Generator 1 cannot move"),
        (lambda system: Probe(system, [1, 2], 60), "No dispatch leaves room"),
        (lambda system: Probe(system).check(np.zeros((5, 3)), np.ones((4, 2))), "each of their 4 steps"),
        (lambda system: Probe(system).check(np.zeros((4, 3)), np.ones((4, 2)), np.zeros((4, 3))), "over 100 steps"),
    ],
)
def test_refusals(read, call, message):
    with pytest.raises(ro.ModelError, match=message):
        call(read(SMALL))
