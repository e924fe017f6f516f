"""Seeds as users give them, and the Threefry keys that the library derives from them."""

from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmrf._internal import validation

_THREEFRY = "threefry2x32"
# Raw key data does not name its generator, so the shape determines it.
_RAW_KEY_IMPLEMENTATIONS: dict[tuple[int, ...], str] = {(2,): _THREEFRY, (4,): "rbg"}


def check_seed(seed: int | Array) -> int | Array:
    """Return `seed` as an integer, a typed key, or a tracer of an integer."""
    if isinstance(seed, Array) and _is_key(seed):
        return _to_typed_key(seed)
    if isinstance(seed, jax.core.Tracer):
        return seed
    value = seed.item() if isinstance(seed, Array) and not seed.ndim else seed
    return validation.check_integer("seed", value, 0, 2**32 - 1)


def to_threefry_key(seed: ArrayLike) -> Array:
    """Convert an integer or any key. Under `vmap`, rbg would ignore all keys but one."""
    if not (isinstance(seed, Array) and _is_key(seed)):
        return jax.random.key(jnp.asarray(seed, jnp.uint32), impl=_THREEFRY)
    key = _to_typed_key(seed)
    if jax.random.key_impl(key) == _THREEFRY:
        return key
    return wrap_threefry_key(jax.random.bits(key, (2,), jnp.uint32))


def wrap_threefry_key(key_data: Array) -> Array:
    return jax.random.wrap_key_data(key_data, impl=_THREEFRY)


def is_typed_key(value: object) -> TypeGuard[Array]:
    """Return whether `value` is an array of typed PRNG keys, as opposed to raw key data."""
    return isinstance(value, Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _to_typed_key(key: Array) -> Array:
    if is_typed_key(key):
        return key
    return jax.random.wrap_key_data(key, impl=_RAW_KEY_IMPLEMENTATIONS[key.shape])


def _is_key(seed: Array) -> bool:
    if is_typed_key(seed):
        return seed.shape == ()
    return seed.dtype == np.uint32 and seed.shape in _RAW_KEY_IMPLEMENTATIONS
