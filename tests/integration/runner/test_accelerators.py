"""What can be shown about a GPU and a TPU without one."""

import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from jaxmrf import models
from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf.models import float64
from jaxmrf.runner.driver import scan_chains
from tests import devices, fits

pytestmark = [pytest.mark.slow, pytest.mark.extended]


class Captured(Exception):
    pass


def assert_lowers(function, *arguments):
    for platform in ("cuda", "tpu"):
        with mock.patch(
            "jaxmrf._internal.compilation.contexts._rounds_matmul_inputs", return_value=True
        ):
            exported = jax.export.export(jax.jit(function), platforms=[platform])(*arguments)
        text = exported.mlir_module()
        assert "stablehlo.while" in text
        assert not re.search(
            r"custom_call @\w*(callback|lapack)|stablehlo\.(send|recv|outfeed)", text
        )
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products
        assert [x for x in products if "HIGHEST" not in x] == []


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (fits.ordinal, {}),
        (fits.ordinal, {"likelihood": "exact", "update_method": "chees"}),
        (fits.gaussian, {}),
        (fits.gaussian, {"update_method": "nuts", "parameterization": "cholesky"}),
        (fits.mixed, {}),
        (fits.comparison, {"update_method": "adaptive-metropolis"}),
        (fits.comparison, {}),
    ],
)
def test_chain_of_each_model_lowers_with_no_callback(make, changes, monkeypatch):
    def capture(*arguments):
        raise Captured(*arguments)

    result = make()
    monkeypatch.setattr("jaxmrf.api.pipeline.run_chains", capture)
    with pytest.raises(Captured) as caught:
        result.refit(**changes)
    starts, run = caught.value.args[1:3]
    leaves, structure = jax.tree.flatten(caught.value.args[0])

    def run_all_chains(seed, *leaves):
        chain = jax.tree.unflatten(structure, leaves)
        return jax.tree.leaves(
            scan_chains(chain, chain.init_batch(seed, jnp.arange(4), starts), run)
        )

    assert_lowers(run_all_chains, np.uint32(0), *leaves)


@pytest.mark.usefixtures("x64")
def test_building_and_calibrating_lower_too():
    def fit(codes, values):
        network = models.build(codes, values, num_categories=3)
        return tuple(jaxmrf.sample_network(network, edge_prior=jaxmrf.priors.StochasticBlock()))

    assert_lowers(fit, np.zeros((50, 3), int), np.zeros((50, 2)))


@pytest.mark.parametrize("update_method", ["nuts", "chees"])
def test_density_lowers_with_its_own_products_in_full_precision(update_method):
    assert_lowers(
        lambda seed: devices.sample(seed=seed, update_method=update_method).draws, np.uint32(0)
    )


def test_precision_that_the_user_chose_is_kept(monkeypatch):
    monkeypatch.setattr("jaxmrf._internal.compilation.contexts._rounds_matmul_inputs", lambda: True)
    with jax.default_matmul_precision("bfloat16"):
        text = jax.jit(lambda seed: devices.sample(seed=seed).draws).lower(np.uint32(0)).as_text()
    assert any("HIGHEST" not in x for x in re.findall(r"stablehlo\.dot_general.*", text))


def test_precision_is_unchanged_on_cpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    product = jax.jit(with_highest_precision(lambda x: x @ x)).lower(np.eye(2)).as_text()
    assert "dot_general" in product
    assert "HIGHEST" not in product


def test_device_without_float64_raises(monkeypatch):
    assert float64._supports_float64_linalg("a device that has it")
    monkeypatch.setattr(jax, "default_backend", lambda: "phone")
    monkeypatch.setattr(jnp, "float64", jnp.float32)
    with pytest.raises(RuntimeError, match=r"float64, which this phone lacks.*JAX_PLATFORMS=cpu"):
        jaxmrf.fit(fits.answers())
