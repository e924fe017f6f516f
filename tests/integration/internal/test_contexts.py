"""`sample` runs in the caller's JAX contexts, on worker threads too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from jaxmrf._internal.random import check_seed, to_threefry_key
from tests import devices
from tests.support import assert_mean

pytestmark = pytest.mark.slow

TIMEOUT = 600


def sample_in_contexts():
    """Returns the draws, the settings that the density saw, and the devices of the chains."""
    sd, settings, used_devices = jax.make_user_context(1.0), set(), set()

    def logdensity(x):
        settings.add((jax.default_matmul_precision.value, jax.numpy_rank_promotion.value))
        return -0.5 * jnp.sum((x / sd.value) ** 2)

    def store(run, number, kept, outputs, original=jaxmrf.runner.run.Run._store_records):
        used_devices.update(device.id for device in outputs[0].devices())
        original(run, number, kept, outputs)

    jaxmrf.runner.run.Run._store_records = store  # the process ends with the test
    with (
        sd(10.0),
        jax.default_device(jax.devices()[1]),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        seed = jax.random.key_data(jax.random.key(0, impl="rbg"))
        options = {"update_method": "mala", "metric": "diagonal", "thin": 3, "progress": False}
        draws = jaxmrf.sample(logdensity, np.zeros(2), seed=seed, **options).draws
    return draws, settings, used_devices


def test_worker_threads_keep_the_contexts_of_the_caller():
    with devices.worker(2) as pool:
        draws, settings, used_devices = pool.submit(sample_in_contexts).result(TIMEOUT)
    assert_mean(draws**2, 100)
    assert settings == {("highest", "raise")}
    assert used_devices == {1}


def test_density_runs_in_callers_promotion_mode():
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        jaxmrf.sample(lambda x: jnp.sum(x * jnp.ones((2, 2))), np.zeros(2))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_raw_and_typed_keys_give_the_same_threefry_key(impl):
    key = jax.random.key(3, impl=impl)
    converted = to_threefry_key(check_seed(jax.random.key_data(key)))
    assert converted == to_threefry_key(key)
    assert jax.random.key_impl(converted) == "threefry2x32"


def test_networks_run_under_strict_promotion_and_a_mesh():
    seed = jax.random.key_data(jax.random.key(0, impl="rbg"))
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.set_mesh(jax.make_mesh((1,), ("data",))),
    ):
        result = devices.fit(seed=seed)
        assert np.isfinite(result.edges()["inclusion_probability"]).all()
        assert result.simulate(5, seed=seed).shape == (5, 6)
