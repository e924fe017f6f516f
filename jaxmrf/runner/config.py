"""The options of a run, checked before anything compiles."""

import dataclasses
import os
from typing import Any, Literal, get_args

import jax
import numpy as np
from jax import Array

from jaxmrf._internal import validation
from jaxmrf._internal.atomic import FilePath
from jaxmrf._internal.compilation import get_default_platform
from jaxmrf._internal.random import check_seed

ChainMethod = Literal["auto", "vectorized", "parallel", "sequential"]
type Devices = tuple[Any, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The options of `jaxmrf.fit` that say how the chains run.

    After `resolve`, a `chain_method` of "auto" means threads, and only "parallel" has `devices`.
    """

    num_chains: int
    num_samples: int
    thin: int
    seed: int | Array
    chain_method: ChainMethod = "vectorized"
    progress: bool = False
    checkpoint: FilePath | None = None
    devices: Devices | None = None

    def resolve(self, cross_chain_adaptation: bool = False) -> RunConfig:
        """Check the options, and choose the chain method and the devices.

        Args:
            cross_chain_adaptation: Whether the sampler's chains tune together, in one batch.
        """
        chain_method = self.chain_method
        validation.check_choice("chain_method", chain_method, get_args(ChainMethod))
        validation.check_bool("progress", self.progress)
        if not (self.checkpoint is None or isinstance(self.checkpoint, str | os.PathLike)):
            raise TypeError(f"checkpoint must be the path of a file; got {self.checkpoint!r}.")
        num_chains = validation.check_integer("num_chains", self.num_chains, 1)
        devices = jax.local_devices()[:num_chains]
        # On a CPU, threads are faster than vmap, which makes every chain wait for the deepest tree.
        # "auto" stays within this process, as the others may be busy with runs of their own.
        if chain_method == "auto" and (cross_chain_adaptation or get_default_platform() != "cpu"):
            can_shard = len(devices) > 1 and jax.default_device.value is None
            chain_method = "parallel" if can_shard else "vectorized"
        elif jax.process_count() > 1:
            devices = jax.devices()
        return dataclasses.replace(
            self,
            num_chains=num_chains,
            num_samples=validation.check_integer("num_samples", self.num_samples, 1),
            thin=validation.check_integer("thin", self.thin, 1),
            seed=check_seed(self.seed),
            chain_method=chain_method,
            devices=tuple(devices) if chain_method == "parallel" else None,
        )

    @property
    def seed_array(self) -> Any:
        """The seed as an argument of a program, which creates the key faster than Python can."""
        return np.uint32(self.seed) if isinstance(self.seed, int) else self.seed

    @property
    def iteration_count(self) -> int:
        """The iterations of each chain after warmup."""
        return self.thin * self.num_samples

    @property
    def is_batched(self) -> bool:
        return self.chain_method in ("vectorized", "parallel")

    @property
    def saturates_cores(self) -> bool:
        """Whether the chains' threads alone keep every core busy."""
        return self.chain_method == "auto" and self.num_chains >= (os.process_cpu_count() or 1)
