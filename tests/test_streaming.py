"""Streaming PCA against batch eigenvectors and the spiked model's truth, and the checks of noise against SciPy."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import parametrize_with_checks

import robustopt as ro
from robustopt.monitoring import SpikedStream, StreamingPCA, noise_checks


@parametrize_with_checks([StreamingPCA()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("features", "rows", "window"), [(5, 7, 100), (8, 3000, 500), (32, 1000, 5000), (90, 2500, 900)]
)
def test_the_covariance_is_the_windows_within_its_stated_error(features, rows, window):
    X = (
        SpikedStream(features, 2, angle=1e-3, autocorrelation=0.5, tails=4).draw(rows) * np.linspace(1, 2, features)
        + 1e4
    )
    found = StreamingPCA(2, window=window).fit(X)
    assert found.window_ == pytest.approx(min(rows, window), rel=0.3)
    exact, peer = np.cov((latest := X[-found.window_ :]).T), PCA(2, svd_solver="full").fit(latest)
    assert found.mean_ == pytest.approx(peer.mean_) and found.covariance_.diagonal() == pytest.approx(exact.diagonal())
    assert np.linalg.norm(exact - found.covariance_, 2) <= found.covariance_error_ + 1e-9
    assert (found.covariance_error_ == 0) == (features <= 32) and np.linalg.eigvalsh(found.covariance_)[0] > -1e-9
    assert (found.explained_variance_ <= peer.explained_variance_ + 1e-9).all()
    assert found.explained_variance_ == pytest.approx(peer.explained_variance_, rel=1e-8 if features <= 32 else 0.03)
    assert np.linalg.svd(found.components_ @ peer.components_.T)[1].min() > 0.99


def test_a_fixed_block_is_the_textbook_power_method():
    X = SpikedStream(12, 2, noise=0.01).draw(4000)
    basis = np.eye(12, 2)
    for block in X.reshape(-1, 100, 12):
        basis = np.linalg.qr(block.T @ block @ basis)[0]
    running = StreamingPCA(2, block_size=100).fit(X).running_components_
    assert np.linalg.norm(running.T @ running - basis @ basis.T, 2) < 0.02


@pytest.mark.parametrize("block", [None, 45])
def test_nothing_depends_on_how_the_stream_is_cut_or_on_pickling(block):
    X, cut = SpikedStream(40, 3, angle=1e-3).draw(1500), StreamingPCA(3, block_size=block, test_size=5)
    for rows in np.split(X, [1, 2, 31, 32, 33, 700, 1499]):
        cut = pickle.loads(pickle.dumps(cut.partial_fit(rows)))
        cut.transform(rows)
    whole = StreamingPCA(3, block_size=block, test_size=5).fit(X)
    assert cut.covariance_ == pytest.approx(whole.covariance_) and cut.changes_ == whole.changes_


def test_memory_stops_growing():
    stream, tracker, sizes = SpikedStream(50), StreamingPCA(block_size=64), []
    for rows in (4000, 20_000):
        sizes.append(len(pickle.dumps(tracker.partial_fit(stream.draw(rows)))))
    assert sizes[1] < 1.5 * sizes[0] < 8 * 50 * 4000 / 4


def test_the_window_shortens_after_a_jump_and_the_change_is_dated():
    stream = SpikedStream(20, 2)
    tracker = StreamingPCA(2).fit(stream.draw(64 * 400))
    assert tracker.window_ > 5000 and stream.error(tracker.components_) < 0.03
    stream.jump()
    tracker.partial_fit(stream.draw(1500))
    assert 64 * 401 in tracker.changes_ and stream.error(tracker.components_) < 0.25


def test_a_constant_stream_raises_no_alarm():
    tracker = StreamingPCA(2, test_size=2).fit(np.full((600, 4), 0.1))
    assert tracker.n_changes_ == 0 and np.abs(tracker.covariance_).max() < 1e-30


def test_the_labelled_covariance_feeds_an_ellipsoid():
    X = pd.DataFrame(SpikedStream(3).draw(300), columns=[7, 3, 5])
    tracker, m = StreamingPCA(window=300).fit(X), pyo.ConcreteModel()
    m.error, m.room = pyo.Param([3, 5, 7], mutable=True, initialize=0), pyo.Var()
    m.covered, m.cost = pyo.Constraint(expr=m.room >= m.error[3] - 2 * m.error[7]), pyo.Objective(expr=m.room)
    problem = ro.Problem(m)
    problem.uncertain(m.error, ro.Ellipsoid(tracker.mean_, tracker.covariance_, 3), allow_unused=True)
    assert problem.solve("static").objective == pytest.approx((own := X[3] - 2 * X[7]).mean() + 3 * own.std())
    with pytest.raises(ro.ModelError, match="same order"):
        tracker.partial_fit(X[[3, 5, 7]])


def test_the_spiked_model_has_its_covariance_and_turns_by_its_angle():
    stream = SpikedStream(4, 2, signal=3, noise=0.5, autocorrelation=0.5, tails=6)
    assert np.cov(stream.draw(200_000).T) == pytest.approx(stream.covariance, abs=0.05)
    before = (stream := SpikedStream(6, 2, angle=0.01)).components
    stream.draw(30)
    assert stream.error(before) == pytest.approx(np.sin(0.3))


def test_the_checks_of_noise_hold_their_level_and_see_what_is_there():
    white, slow, heavy = (
        SpikedStream(400, signal=0, noise=1, autocorrelation=memory, tails=tails).draw(1000)
        for memory, tails in ((0, np.inf), (0.9, np.inf), (0.5, 3))
    )
    table = noise_checks(white)
    assert table["skewness"].to_numpy() == pytest.approx(stats.skew(white))
    assert table["normal_p"].to_numpy() == pytest.approx(stats.jarque_bera(white, axis=0).pvalue, abs=0.01)
    assert (table["independent_p"] < 0.05).mean() == pytest.approx(0.05, abs=0.03)
    table = noise_checks(slow)
    assert (table["normal_p"] < 0.05).mean() < 0.08 < (stats.jarque_bera(slow, axis=0).pvalue < 0.05).mean()
    assert table["autocorrelation"].mean() == pytest.approx(0.9, abs=0.01) and table["independent_p"].max() < 1e-9
    assert noise_checks(heavy)["normal_p"].max() < 0.01
    assert noise_checks(pd.DataFrame({"still": [0.1] * 50})).loc["still"].isna().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: StreamingPCA(4).fit(X), "n_features=3"),
        (lambda X: StreamingPCA(2, block_size=2).fit(X), "more than the 2 components"),
        (lambda X: StreamingPCA(false_alarm_rate=0).fit(X), "at least 1e-5"),
        (lambda X: SpikedStream(3, tails=2), "no variance"),
        (lambda X: noise_checks(X), "fewer `lags`"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ro.ModelError, match=message):
        call(np.eye(9, 3))
