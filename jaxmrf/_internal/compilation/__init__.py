"""Compiled programs: their cache and its keys, their XLA options and their JAX contexts."""

from jaxmrf._internal.compilation.cache import (
    MAX_PROGRAMS,
    Program,
    get_program,
    jit_cached,
    jit_unoptimized,
    precompile,
)
from jaxmrf._internal.compilation.contexts import (
    apply_library_settings,
    create_thread_pool,
    get_default_platform,
    is_tracing,
    minimize_compile_time,
    use_library_settings,
    use_promotion,
    with_highest_precision,
)

__all__ = [
    "MAX_PROGRAMS",
    "Program",
    "apply_library_settings",
    "create_thread_pool",
    "get_default_platform",
    "get_program",
    "is_tracing",
    "jit_cached",
    "jit_unoptimized",
    "minimize_compile_time",
    "precompile",
    "use_library_settings",
    "use_promotion",
    "with_highest_precision",
]
