"""The use of float64 in a network: for its log density, its metric and any precision matrix."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from jaxmrf._internal.compilation import is_tracing

# 1 plus this value rounds to 1 in float32, but not in float64.
_TEST_PIVOT = 2.0**-36
# Rounding errors in the log density grow with the number of rows, and matter beyond this one.
_MAX_ROWS_FOR_FLOAT32 = 100_000


def select_default_dtype(num_rows: int) -> type:
    """Select the dtype of the discrete variables' arithmetic and of the draws.

    Args:
        num_rows: The number of rows in the table.

    Returns:
        `np.float32` for up to 100,000 rows, and `np.float64` for more.
    """
    return np.float64 if num_rows > _MAX_ROWS_FOR_FLOAT32 else np.float32


def check_float64() -> None:
    """Check that a network can compute in float64.

    Raises:
        ValueError: If the caller is being traced and `jax_enable_x64` is off.
        RuntimeError: If the default backend lacks linear algebra in float64.
    """
    if is_tracing():
        if not jax.enable_x64.value:
            raise ValueError(
                "A network needs float64, and inside jit, vmap or scan it must be enabled for the "
                "whole program. Call jax.config.update('jax_enable_x64', True) first."
            )
        return
    backend = jax.default_backend()
    if backend != "cpu" and not _supports_float64_linalg(backend):
        raise RuntimeError(
            f"A network needs linear algebra in float64, which this {backend} lacks. Run it on the "
            "CPU, by setting JAX_PLATFORMS=cpu. jaxmrf.sample works in float32."
        )


@cache
def _supports_float64_linalg(backend: str) -> bool:
    """Test both factorizations that the models use, on a matrix that is singular in float32.

    The test runs on the default backend, whose name is only the cache key.
    """
    with jax.enable_x64(True):
        try:
            matrix = jnp.asarray([[1, 1], [1, 1 + _TEST_PIVOT]], jnp.float64)
            cholesky_pivot = jnp.linalg.cholesky(matrix)[1, 1] ** 2
            lu_pivot = 1 / jnp.linalg.inv(matrix)[1, 1]
            return bool(np.allclose((cholesky_pivot, lu_pivot), _TEST_PIVOT, rtol=0.01, atol=0))
        except jax.errors.JaxRuntimeError:
            return False
