"""Compile the programs that `fit` and `sample` run, and keep only the recent ones."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.tree_util import PyTreeDef
from jax.typing import ArrayLike

from jaxmrf._internal.compilation.compiler_options import (
    build_compiler_options,
    compile_with_options,
)
from jaxmrf._internal.compilation.contexts import (
    create_thread_pool,
    get_context_id,
    get_default_platform,
    is_tracing,
    use_promotion,
    with_highest_precision,
)
from jaxmrf.protocols import PyTree

# `jax.jit` keeps thousands of programs. The three to five of one fit take up to 5,000 memory maps,
# and a process crashes when it reaches Linux's limit of 65,530.
MAX_PROGRAMS = 24
_MIN_SIZE_TO_OPTIMIZE = 2**15
_compiler_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


class Program:
    """A compiled function from the leaves of its arguments to those of its result.

    It is traced once, in the contexts of the thread that calls `compile`, and can then run on any
    thread. A caller that keeps its pytrees flat saves most of the cost of a call.
    """

    output_types: Any  # with shapes and dtypes for leaves, after `compile`

    def __init__(
        self, function: Callable[..., Any], in_tree: PyTreeDef, options: dict[str, Any]
    ) -> None:
        self._function, self.in_tree, self._options = function, in_tree, options
        self._executable: Any = None

    def compile(self, *leaves: PyTree) -> None:
        """Compile, unless that is done. Under `precompile`, only start the compilation."""
        if self._executable is not None:
            return

        def call_with_leaves(*leaves: PyTree) -> list[Any]:
            result = with_highest_precision(self._function)(*self.in_tree.unflatten(leaves))
            self.output_types = jax.tree.map(jax.typeof, result)
            return jax.tree.leaves(result)

        with jax.disable_jit(False):
            lowered = jax.jit(call_with_leaves).lower(*leaves)
        if (pool := _compiler_pool.get()) is None:
            self._executable = compile_with_options(lowered, self._options)
        else:
            self._executable = pool.submit(compile_with_options, lowered, self._options)

    def run(self, *leaves: PyTree) -> list[Any]:
        """Return the leaves of the result, or zeros under `precompile`."""
        self.compile(*leaves)
        if _compiler_pool.get() is not None:
            return list(map(_create_zeros, jax.tree.leaves(self.output_types)))
        if jax.config.jax_disable_jit:
            return jax.tree.leaves(
                with_highest_precision(self._function)(*self.in_tree.unflatten(leaves))
            )
        executable = self._executable
        return (executable.result() if isinstance(executable, Future) else executable)(*leaves)


class _LeafType(NamedTuple):
    """`sharding` is None unless the leaf is committed to its devices."""

    shape: tuple[int, ...]
    dtype: Any
    weak_type: bool
    sharding: Any


def precompile(function: Callable[[], object]) -> None:
    """Start compiling every program that `function` would run, each on another thread.

    Programs that will run in sequence can then compile concurrently. None is executed here: each
    hands `function` zeros of its result's types, and the result of `function` is discarded.
    """
    pool = create_thread_pool()
    try:
        with _compiler_pool.set(pool):
            function()
    finally:
        pool.shutdown(wait=False)


def _create_zeros(result_type: ShapedArray) -> ArrayLike:
    """Prefer NumPy, which compiles nothing but cannot represent a weak type."""
    if result_type.weak_type:
        return jnp.full(result_type.shape, result_type.dtype.type(0).item())
    return np.zeros(result_type.shape, result_type.dtype)


def get_program(
    function: Callable[..., Any],
    *args: PyTree,
    single_core: bool = False,
    unoptimized: bool = False,
) -> tuple[Program, list[Any]]:
    """Return the program for arguments like these, and their leaves.

    Args:
        single_core: Do not parallelise its loops, for a caller whose threads fill the cores.
        unoptimized: Skip optimisation if the arguments are small, for a program that runs once.
    """
    leaves, structure = jax.tree.flatten(args)
    types = tuple(map(_get_leaf_type, leaves))
    with use_promotion():  # as `with_highest_precision` traces it
        context_id = get_context_id()
    program = _create_program(function, structure, types, single_core, unoptimized, context_id)
    # An equal structure may hold an earlier function, whose closure has changed since.
    program.in_tree = structure
    return program, leaves


def jit_cached(function: Callable[..., Any], unoptimized: bool = False) -> Callable[..., Any]:
    """Like `jax.jit`, but from Python it evicts the least recently used programs."""

    def call(*args: PyTree) -> Any:
        if is_tracing():
            return jax.jit(with_highest_precision(function))(*args)
        program, leaves = get_program(function, *args, unoptimized=unoptimized)
        outputs = program.run(*leaves)
        return jax.tree.unflatten(jax.tree.structure(program.output_types), outputs)

    return call


jit_unoptimized = partial(jit_cached, unoptimized=True)


def _get_leaf_type(leaf: object) -> _LeafType:
    if isinstance(leaf, np.ndarray | np.generic):
        return _LeafType(leaf.shape, leaf.dtype, False, None)
    if isinstance(leaf, jax.Array):
        sharding = leaf.sharding if leaf.committed else None
        return _LeafType(leaf.shape, leaf.dtype, jax.typeof(leaf).weak_type, sharding)
    return _LeafType((), type(leaf), True, None)


@lru_cache(MAX_PROGRAMS)
def _create_program(
    function: Callable[..., Any],
    structure: PyTreeDef,
    types: tuple[_LeafType, ...],
    single_core: bool,
    unoptimized: bool,
    context_id: int,
) -> Program:
    dtypes = {str(leaf.dtype) for leaf in types}
    devices = (device for leaf in types if leaf.sharding for device in leaf.sharding.device_set)
    options = build_compiler_options(
        next((device.platform for device in devices), get_default_platform()),
        float64_only="float64" in dtypes and "float32" not in dtypes,
        single_core=single_core,
        optimize=not unoptimized
        or sum(math.prod(leaf.shape) for leaf in types) >= _MIN_SIZE_TO_OPTIMIZE,
    )
    return Program(function, structure, options)
