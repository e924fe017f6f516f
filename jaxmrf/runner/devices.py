"""Chains sharded over a mesh of devices, which may belong to several processes."""

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.protocols import PyTree
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.config import Devices
from jaxmrf.runner.loop import Chunk, advance_chain
from jaxmrf.runner.states import ChainRecord, ChainState

_DEVICE_AXIS = "jaxmrf_devices"
_REPLICATED, _SHARDED = PartitionSpec(), PartitionSpec(_DEVICE_AXIS)


@pytree
class ShardedChain:
    """Each device advances its own shard of the chains, in its own loops."""

    chain: Chain
    mesh: Mesh = static()

    @staticmethod
    def create(chain: Chain, devices: Devices) -> ShardedChain:
        """Replicate the arrays of `chain` on `devices`."""
        sharded = ShardedChain(chain, Mesh(np.array(devices), (_DEVICE_AXIS,)))
        return sharded._put(sharded, _REPLICATED)

    def shard_state(self, state: ChainState) -> ChainState:
        """Distribute a state of which this process holds all chains."""
        return jax.tree.map(lambda spec, part: self._put(part, spec), self._state_specs, state)

    def advance(self, state: ChainState, chunk: Chunk) -> tuple[ChainState, ChainRecord]:
        return jax.shard_map(
            lambda chain, state, chunk: advance_chain(chain, state, chunk, (_DEVICE_AXIS,)),
            mesh=self.mesh,
            in_specs=(_REPLICATED, self._state_specs, _REPLICATED),
            out_specs=(self._state_specs, PartitionSpec(None, _DEVICE_AXIS)),
            check_vma=False,
        )(self.chain, state, chunk)

    @property
    def _state_specs(self) -> PyTree:
        return jax.tree.map(
            lambda axis: _REPLICATED if axis is None else _SHARDED,
            self.chain.state_axes,
            is_leaf=lambda axis: axis is None,
        )

    def _put[T](self, tree: T, spec: PartitionSpec) -> T:
        def put_leaf(leaf: ArrayLike) -> Array:
            array = np.asarray(leaf)
            sharding = NamedSharding(self.mesh, spec)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        # Python scalars stay as they are, so that they remain weakly typed.
        return jax.tree.map(lambda x: x if type(x) in (bool, int, float) else put_leaf(x), tree)


def to_host(array: ArrayLike) -> np.ndarray:
    """Return the whole array. If other processes hold shards, they must make the same call."""
    if getattr(array, "is_fully_addressable", True):
        return np.asarray(array)
    return np.asarray(multihost_utils.process_allgather(array, tiled=True))


def spans_processes(devices: Devices | None) -> bool:
    return len({device.process_index for device in devices or ()}) > 1


def broadcast_from_first_process[T: (int, bool)](value: T, devices: Devices | None) -> T:
    """Agree on a value that depends on a clock, since every process must take the same steps."""
    if not spans_processes(devices):
        return value
    return type(value)(multihost_utils.broadcast_one_to_all(np.int32(value)))


def all_processes_agree(values: np.ndarray, devices: Devices | None) -> bool:
    if not spans_processes(devices):
        return True
    return bool(np.all(multihost_utils.process_allgather(values) == values))
