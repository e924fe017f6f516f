"""JAX's thread-local configuration: which settings the library overrides, and which it inherits."""

import itertools
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import wraps

import jax
import jax.extend
import numpy as np

# Set while tracing code that runs only a few times. It then takes the form that compiles soonest.
minimize_compile_time = jax.make_user_context(False)
# Every public option that is also a context manager, such as `jax.default_device`.
_JAX_OPTIONS = [x for x in vars(jax).values() if isinstance(x, type(jax.enable_x64))]
_context_ids = itertools.count()


@contextmanager
def use_promotion(rank: str = "allow", dtype: str = "standard") -> Generator[None]:
    """Set the rank and dtype promotion modes. The defaults are those the library is written for."""
    with jax.numpy_rank_promotion(rank), jax.numpy_dtype_promotion(dtype):
        yield


@contextmanager
def use_library_settings(keep_mesh: bool = False) -> Generator[None]:
    """Use the default promotion modes and, unless `keep_mesh`, no ambient mesh.

    Inside a transformation the mesh always stays, because the caller's tracers are typed with it.
    """
    with use_promotion(), nullcontext() if keep_mesh or is_tracing() else jax.set_mesh(None):
        yield


def apply_library_settings[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`use_library_settings` as a decorator, with no foreign frame for a warning to point at."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with use_library_settings():
            return function(*args, **kwargs)

    return call


def with_highest_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` to use the default promotion modes and full-precision matrix products.

    A precision that the user has chosen is kept.

    By default a GPU rounds float32 matmul inputs to 10 bits, and a TPU to 7, which would show in
    an energy or a Cholesky factor. A CPU does not round. Asked for "highest", it only stops
    vectorising a matrix-vector product, which is then eight times slower.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        precision = jax.default_matmul_precision.value
        if precision is None and _rounds_matmul_inputs():
            precision = "highest"
        with use_promotion(), jax.default_matmul_precision(precision):
            return function(*args, **kwargs)

    return call


def _rounds_matmul_inputs() -> bool:
    return get_default_platform() != "cpu"


def get_default_platform() -> str:
    """The platform of `jax.default_device`, which is a device or a name, or else of the backend."""
    device = jax.default_device.value
    return jax.default_backend() if device is None else str(getattr(device, "platform", device))


def is_tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `scan` or another transformation."""
    current = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return bool(current != jax.extend.core.get_opaque_trace_state())


def get_context_id() -> int:
    """An integer that identifies the values of all contexts that `jax.jit` keys its cache on.

    JAX has no public list of them, and users can add their own, so this reads the cache itself.
    """
    return _allocate_context_id.eval_shape().shape[0]


@jax.jit
def _allocate_context_id() -> np.ndarray:
    return np.zeros((next(_context_ids), 0), np.float32)


def create_thread_pool(max_workers: int | None = None) -> ThreadPoolExecutor:
    """A pool whose threads have the calling thread's JAX options.

    User contexts cannot be enumerated, so the threads may compile and execute but must not trace.
    """
    values = [option.value for option in _JAX_OPTIONS]

    def inherit_options() -> None:
        for option, value in zip(_JAX_OPTIONS, values, strict=True):
            if option.value != value:
                option(value).__enter__()  # for the lifetime of the thread

    return ThreadPoolExecutor(max_workers, initializer=inherit_options)
