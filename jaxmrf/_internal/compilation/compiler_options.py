"""The library's XLA options. They apply only to the CPU, and yield to the user's `XLA_FLAGS`."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import jax

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA otherwise stops at 256 bits
    "xla_backend_optimization_level": 2,  # compiles sooner than 3
}


def build_compiler_options(
    platform: str, *, float64_only: bool, single_core: bool, optimize: bool
) -> dict[str, Any]:
    if platform != "cpu":
        return {}
    flags = _read_xla_flags()
    defaults = _CPU_OPTIONS | ({} if optimize else {"xla_backend_optimization_level": 0})
    options = {name: value for name, value in defaults.items() if name not in flags}
    # The CPU adds long sums in a tree, which only float32 needs. A plain loop is faster.
    passes = ["tree_reduction_rewriter"] * float64_only
    passes += ["cpu-parallel-task-assigner"] * single_core
    # XLA aborts if it is given both a list of passes to enable and a list to disable.
    if passes and "xla_enable_hlo_passes_only" not in flags:
        passes.append(flags.get("xla_disable_hlo_passes", ""))
        options["xla_disable_hlo_passes"] = ",".join(filter(None, passes))
    return options


def compile_with_options(lowered: jax.stages.Lowered, options: dict[str, Any]) -> Any:
    """Compile with those `options` that this version of XLA knows. They affect only speed."""
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError as error:
        named = set(re.findall(r"\w+", str(error))) & options.keys()
        if not named:
            raise
    return compile_with_options(lowered, {k: v for k, v in options.items() if k not in named})


def _read_xla_flags() -> dict[str, str]:
    """`XLA_FLAGS` holds either the flags or the path of a file that contains them."""
    text = os.environ.get("XLA_FLAGS", "").strip()
    if text and not text.startswith("-"):
        text = Path(text).read_text()
    pairs = (flag.lstrip("-").partition("=") for flag in shlex.split(text))
    return {name: value for name, _, value in pairs}
