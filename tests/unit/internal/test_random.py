"""Seeds as users give them."""

import jax.numpy as jnp
import pytest

from jaxmrf._internal.random import check_seed


def test_concrete_jax_integer_is_a_seed():
    assert check_seed(jnp.arange(5)[3]) == 3
    with pytest.raises(ValueError, match="seed must be"):
        check_seed(jnp.int32(-1))
