"""`sample` runs the density as it is at the call, and compiles only if that has changed."""

import gc
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from jaxmrf.samplers.density import Density
from tests.support import assert_mean

POSITION = jax.ShapeDtypeStruct((2,), np.float32)


def compute_program_key(logdensity_fn, constraint_fn=None, postprocess_fn=None):
    model = Density.from_function(logdensity_fn, (), constraint_fn, postprocess_fn)
    return jax.tree.structure(model.with_fingerprint(POSITION)[0])


def read_in_jvp_rule(x, state):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvps(lambda tangent, *_: tangent * state.array)
    return identity(x).sum()


def read_in_vjp_rule(x, state):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent * state.array,))
    return identity(x).sum()


READERS = {
    "scalar": lambda x, state: jnp.sum(x - state.scalar),
    "array": lambda x, state: jnp.sum(x - state.array),
    "device_array": lambda x, state: jnp.sum(x - state.device_array),
    "branch": lambda x, state: jnp.sum(jnp.sin(x) if state.scalar > 1 else jnp.cos(x)),
    "static_parameter": lambda x, state: jnp.sum(x ** int(state.scalar + 1)),
    "library_rule": lambda x, state: jax.nn.softplus(x - state.array).sum(),
    "inner_jit": lambda x, state: jax.jit(lambda x: x @ state.array)(x),
    "scan": lambda x, state: jax.lax.scan(lambda c, y: (c + y * state.array, y), x, x)[0].sum(),
    "jvp_rule": read_in_jvp_rule,
    "vjp_rule": read_in_vjp_rule,
}


@pytest.fixture
def disabled_gc():
    """A trace that only a reference cycle keeps alive must not hide a mutation either."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("disabled_gc")
@pytest.mark.parametrize(
    ("role", "reader"),
    [
        *(("logdensity_fn", reader) for reader in READERS),
        ("constraint_fn", "array"),
        ("constraint_fn", "jvp_rule"),
        ("postprocess_fn", "array"),
    ],
)
def test_program_key_changes_only_with_closed_over_state(reader, role):
    state = SimpleNamespace(scalar=1.0, array=np.ones(2), device_array=jax.device_put(np.ones(2)))

    def compute_key():
        functions = {"logdensity_fn": jnp.sum, role: lambda x: READERS[reader](x, state)}
        return compute_program_key(**functions)

    initial_key = compute_key()
    assert compute_key() == initial_key
    state.scalar, state.device_array = 2.0, jax.device_put(np.zeros(2))
    state.array += 1
    assert compute_key() != initial_key


def test_non_differentiable_density_has_program_key():
    def logdensity(x):
        return jax.lax.while_loop(lambda y: y < 9, lambda y: 2 * y, jax.nn.softplus(x[0]))

    assert compute_program_key(logdensity) == compute_program_key(logdensity)


@pytest.mark.usefixtures("disabled_gc")
def test_sample_uses_current_value_of_mutated_array(compilations):
    location = np.zeros(2)

    def sample_normal(sd):
        def logdensity(x, sd):
            return -0.5 * jnp.sum(((x - location) / sd) ** 2)

        options = {"update_method": "mala", "metric": "diagonal", "thin": 3, "progress": False}
        return jaxmrf.sample(logdensity, np.zeros(2), (sd,), **options).draws

    assert_mean(sample_normal(1.0), 0)
    compilations.clear()
    assert_mean(sample_normal(2.0) ** 2, 4)
    assert compilations == []
    location += 10
    assert_mean(sample_normal(1.0), 10)
