"""Run a measurement without the imports and compiled programs of earlier ones."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from unittest import mock


def run_in_subprocess[T](function: Callable[..., T], *args: object) -> T:
    """Return `function(*args)`, computed in a new process with no persistent compilation cache."""
    with (
        mock.patch.dict(os.environ, JAX_ENABLE_COMPILATION_CACHE="false"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function, *args).result()
