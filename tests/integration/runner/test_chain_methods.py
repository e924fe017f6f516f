"""One posterior, whether chains run in turn, under vmap, on four devices or in two processes."""

import socket
from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import jaxmrf
from jaxmrf.runner.config import RunConfig
from tests import devices, fits
from tests.support import Z_LIMIT, assert_gaussian_moments, assert_same_mean

pytestmark = [pytest.mark.slow, pytest.mark.extended]

TIMEOUT = 900
SAMPLERS = [name for name in jaxmrf.samplers.UPDATE_METHODS if name != "gibbs"]


@pytest.fixture(scope="module")
def on_four_devices():
    with devices.worker(4) as pool:
        yield lambda *args, **options: pool.submit(*args, **options).result(TIMEOUT)


@pytest.mark.parametrize("chain_method", ["sequential", "vectorized", "parallel"])
@pytest.mark.parametrize("update_method", SAMPLERS)
def test_every_sampler_matches_known_moments(update_method, chain_method, on_four_devices):
    options = {"update_method": update_method, "chain_method": chain_method, "num_samples": 5000}
    trace = on_four_devices(devices.sample, **options)
    assert_gaussian_moments(trace.draws, np.zeros(2), devices.COVARIANCE)


@pytest.mark.parametrize("chain_method", ["vectorized", "parallel"])
@pytest.mark.parametrize(
    ("make", "update_method"),
    [
        (fits.ordinal, "nuts"),
        (fits.ordinal, "chees"),
        (fits.gaussian, "gibbs"),
        (fits.mixed, "chees"),
        (fits.comparison, "chees"),
    ],
)
def test_chain_method_does_not_change_posterior(
    make, update_method, chain_method, on_four_devices, tmp_path
):
    expected = make()
    expected.save(tmp_path / "a.nc")
    options = {"update_method": update_method, "chain_method": chain_method, "seed": 1}
    found = on_four_devices(devices.refit, tmp_path / "a.nc", **options)
    ours, theirs = (x.draws["weights"].reshape(4, 2000, -1) for x in (found, expected))
    assert_same_mean(ours, theirs)
    assert_same_mean(ours**2, theirs**2)
    ours, theirs = found.edges(), expected.edges()
    differences = np.abs(ours["inclusion_probability"] - theirs["inclusion_probability"])
    errors = np.hypot(ours["inclusion_mcse"], theirs["inclusion_mcse"])
    np.testing.assert_array_less(differences, Z_LIMIT * errors + 0.002)


@pytest.mark.parametrize(("num_chains", "shard_sizes"), [(1, [1]), (4, [1] * 4), (6, [2] * 4)])
def test_any_chain_count_is_sharded_over_devices(num_chains, shard_sizes, on_four_devices):
    trace, held = on_four_devices(devices.placement, num_chains)
    assert held == dict(enumerate(shard_sizes))
    assert trace.draws.shape == (num_chains, 4000, 2)
    assert trace.step_size.shape == (num_chains,)
    assert_gaussian_moments(trace.draws, np.zeros(2), devices.COVARIANCE)
    correlations = np.atleast_2d(np.corrcoef(trace.draws[..., 0])) - np.eye(num_chains)
    assert np.abs(correlations).max() < 0.15


def test_two_processes_give_the_result_of_one(on_four_devices, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {"chain_method": "parallel", "num_chains": 6}
    with devices.worker(2, address, 0) as first, devices.worker(2, address, 1) as second:
        for call, options in [
            (devices.sample, {}),
            (devices.sample, {"update_method": "chees"}),
            (devices.fit, {"checkpoint": tmp_path / "run"}),
            (devices.fit, {"checkpoint": tmp_path / "run"}),  # which now only reads it
        ]:
            runs = [pool.submit(call, **shared, **options) for pool in (first, second)]
            found = [run.result(TIMEOUT) for run in runs]
            expected = on_four_devices(call, **shared, **options | {"checkpoint": None})
            for result in found:
                chex.assert_trees_all_equal(
                    *(jax.tree.leaves((x.draws, x.sample_stats)) for x in (result, expected))
                )
        runs = [
            pool.submit(devices.sample, seed=k, **shared) for k, pool in enumerate([first, second])
        ]
        for run in runs:
            with pytest.raises(ValueError, match="every process must make the same call"):
                run.result(TIMEOUT)
        for run in [pool.submit(jax.distributed.shutdown) for pool in (first, second)]:
            run.result(TIMEOUT)


@pytest.mark.parametrize(
    ("backend", "num_devices", "cross_chain_adaptation", "expected"),
    [
        ("cpu", 4, False, "auto"),
        ("cpu", 1, True, "vectorized"),
        ("cpu", 4, True, "parallel"),
        ("gpu", 1, False, "vectorized"),
        ("gpu", 2, False, "parallel"),
    ],
)
def test_auto_chooses_from_the_devices_present(
    backend, num_devices, cross_chain_adaptation, expected, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace()] * num_devices)
    config = RunConfig(num_chains=4, num_samples=10, thin=1, seed=0, chain_method="auto")
    assert config.resolve(cross_chain_adaptation).chain_method == expected
