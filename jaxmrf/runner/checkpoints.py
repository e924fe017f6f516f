"""The state of a run in a file, from which the same call resumes."""

import hashlib
import json
import re
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxmrf._internal import atomic
from jaxmrf._internal.random import is_typed_key
from jaxmrf.protocols import PyTree
from jaxmrf.runner.config import RunConfig
from jaxmrf.runner.devices import all_processes_agree, spans_processes
from jaxmrf.version import __version__

# A save waits for this many seconds, and for this many times as long as the last one took.
_MIN_INTERVAL_SECONDS, _INTERVAL_PER_SAVE_DURATION = 2.0, 60
_DIGESTS_KEY = "jaxmrf_checkpoint"
_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-fA-F]+")


class Checkpoint:
    """A NumPy archive: the digest of each input that defines the run, and the run's arrays."""

    def __init__(self, config: RunConfig, digests: dict[str, str]) -> None:
        assert config.checkpoint is not None
        self._path, self._digests = atomic.resolve_output_path(config.checkpoint), digests
        self._is_writer = not spans_processes(config.devices) or jax.process_index() == 0
        self._next_save_time = 0.0
        self.saved_arrays = self._read() if self._path.exists() else None
        if self._is_writer and self.saved_arrays is None:
            atomic.check_writable(config.checkpoint)

    @property
    def is_due(self) -> bool:
        return time.perf_counter() >= self._next_save_time

    def save(self, get_arrays: Callable[[], Mapping[str, Any]]) -> None:
        """Every process gathers the arrays, and the first writes them."""
        start_time, gathered = time.perf_counter(), get_arrays()
        try:
            if self._is_writer:
                with atomic.write_atomically(self._path) as file:
                    np.savez(
                        file,
                        allow_pickle=False,
                        **{_DIGESTS_KEY: json.dumps(self._digests), **gathered},
                    )
        except OSError as error:
            if not self._path.exists():  # the first save comes at once, so little is lost
                raise
            warnings.warn(
                f"The run continues, but {self._path} was not updated: {error}", stacklevel=2
            )
        now = time.perf_counter()
        self._next_save_time = now + max(
            _MIN_INTERVAL_SECONDS, _INTERVAL_PER_SAVE_DURATION * (now - start_time)
        )

    def _read(self) -> dict[str, np.ndarray]:
        suggestion = "It is left as it is. Delete it, or give another path."
        with self._path.open("rb") as file:
            try:
                # ZIP has checksums for its members, but none for the directory that lists them.
                if not atomic.verify_trailer(file):
                    raise ValueError("the file has no checksum trailer")
                arrays = dict(np.lib.npyio.NpzFile(file))
                saved_digests = json.loads(arrays.pop(_DIGESTS_KEY).item())
            except (zipfile.BadZipFile, KeyError, ValueError) as error:
                raise ValueError(
                    f"{self._path} is not a checkpoint, or is damaged. {suggestion}"
                ) from error
        if changed := [
            name for name, digest in self._digests.items() if saved_digests.get(name) != digest
        ]:
            raise ValueError(
                f"The checkpoint {self._path} is of another run, which differs in: "
                f"{', '.join(changed)}. {suggestion}"
            )
        return arrays


def open_checkpoint(config: RunConfig, describe: Callable[[], dict[str, Any]]) -> Checkpoint | None:
    """Return the run's checkpoint, if it has one. `describe` gives all else that defines the run.

    Processes that share the run must agree on all of it, with a checkpoint or without.
    """
    if config.checkpoint is None and not spans_processes(config.devices):
        return None
    run_description = {
        name: getattr(config, name) for name in ("num_chains", "num_samples", "thin", "seed")
    }
    run_description["chain_method or the number of devices"] = (
        config.is_batched,
        len(config.devices or ()),
    )
    run_description["the versions of jaxmrf or JAX"] = __version__, jax.__version__
    digests = {
        name: _compute_digest(value) for name, value in (describe() | run_description).items()
    }
    if not all_processes_agree(_compute_digest_bytes(digests), config.devices):
        raise ValueError("With chain_method='parallel', every process must make the same call.")
    if config.checkpoint is None:
        return None
    checkpoint = Checkpoint(config, digests)
    if not all_processes_agree(_compute_digest_bytes(checkpoint.saved_arrays), config.devices):
        raise ValueError("Every process must see the same checkpoint. Put it on a shared disk.")
    return checkpoint


def describe_computation(function: Callable[..., Any], *args: PyTree) -> tuple[str, list[Any]]:
    """Return the lowered text of `function`, and the large constants that the text omits."""

    def list_constants(jaxpr: object) -> Iterator[Any]:
        yield from getattr(jaxpr, "consts", ())
        for part in jax.tree.leaves([equation.params for equation in getattr(jaxpr, "eqns", ())]):
            yield from list_constants(part)

    traced = jax.jit(function).trace(*args)
    return traced.lower().as_text(), list(list_constants(traced.jaxpr))


def _compute_digest_bytes(tree: PyTree) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(_compute_digest(tree)), np.uint8)


def _compute_digest(tree: PyTree) -> str:
    """Return a hash that is equal in every process: it ignores the addresses of functions."""
    leaves, structure = jax.tree.flatten(tree)
    digest = hashlib.sha256(_ADDRESS_PATTERN.sub("", str(structure)).encode())
    for leaf in leaves:
        if is_typed_key(leaf):
            leaf = jax.random.key_data(leaf)
        if hasattr(leaf, "__array__") and (array := np.asarray(leaf)).dtype != object:
            digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        else:
            digest.update(_ADDRESS_PATTERN.sub("", ascii(leaf)).encode())
    return digest.hexdigest()
