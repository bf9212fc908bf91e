"""Private loads: the noise against its distribution, and the restoration against closed forms and its bound."""

import numpy as np
import pandas as pd
import pytest
from flow_cases import SMALL, case_text, random_case
from scipy import stats

import robustopt as ro
from robustopt import opf


def test_the_noise_is_laplace_of_the_stated_scale():
    """It cannot be seeded. This fails by chance once in a billion runs."""
    noise = opf.noisy_loads(pd.Series(7.0, range(20_000)), adjacency=3, epsilon=0.5) - 7
    assert stats.kstest(noise, stats.laplace(scale=6).cdf).pvalue > 1e-9


@pytest.mark.parametrize(
    ("noisy", "options", "loads", "factor"),
    [
        ([50, 50], {}, [50, 50], 1),
        ([70, 50], {}, [60.5, 40.5], 1),
        ([130, -20], {}, [101, 0], 1),
        ([130, -20], {"lowest": -np.inf}, [125.5, -24.5], 1),
        ([30, 50], {}, [39.5, 59.5], np.inf),
        ([90, -4], {}, [96.5, 2.5], 1 + 6.5 * 2**0.5 / 4),
        ([30, 50], {"total": 100}, [40, 60], 1),
    ],
)
def test_one_price_makes_the_band_one_of_total_load(read, noisy, options, loads, factor):
    system = read(case_text({1: 0, 2: 40, 3: 60}, [(1, 2, 0.1, 0), (2, 3, 0.1, 0)], [(1, 200, 2, 10, 0)]))
    found = opf.restore_loads(system, dict(zip([2, 3], noisy, strict=True)), 1000, **options)
    assert found.loads.tolist() == pytest.approx(loads, abs=1e-3) and found.status == "restored"
    assert found.error_factor == pytest.approx(factor, rel=1e-3)


@pytest.mark.parametrize("seed", range(24))
def test_the_bound_holds_the_cost_is_in_the_band_and_the_true_loads_are_never_read(read, seed):
    system, rng = read(random_case(seed % 4)), np.random.default_rng(seed)
    loads, cost = system.buses["Pd"], opf.dc_opf(system).objective
    noisy = loads + rng.laplace(scale=[0.5, 5, 50][seed % 3], size=len(loads))
    found = opf.restore_loads(system, noisy, cost, 0.002)
    error, noise = np.linalg.norm(found.loads - loads), np.linalg.norm(noisy - loads)
    assert error <= min(found.error_factor * noise, noise + found.distance) + 1e-5 and found.loads.min() >= 0
    assert found.status == "restored" and abs(opf.dc_opf(system.with_demand(found.loads)).objective / cost - 1) <= 0.002
    assert opf.restore_loads(system.with_demand(1e6 - loads, loads), noisy, cost, 0.002).loads.equals(found.loads)
    assert opf.restore_loads(system, loads, cost).loads.to_numpy() == pytest.approx(loads, abs=1e-3)


def test_a_release_and_its_failures(read):
    system = read(SMALL)
    found = opf.release_loads(system, adjacency=5, epsilon=1, cost=2700)
    assert found.status == "restored" and found.loads[3] == pytest.approx(150, abs=0.541) and found.noisy[3] != 150
    for options in ({"cost": 1e6}, {"cost": 100, "total": 150}):
        failed = opf.restore_loads(system, {3: 140}, **options)
        assert failed.status == "failed" and failed.message.startswith("Failed")
    with pytest.raises(ro.ModelError, match="Bus 3 has a load below `lowest`"):
        opf.release_loads(system.with_demand({3: -5}), 5, 1, 2700)
    with pytest.raises(ro.ModelError, match="`epsilon` is 0"):
        opf.release_loads(system, 5, 0, 2700)
