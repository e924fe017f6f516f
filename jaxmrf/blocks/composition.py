"""The protocol of a Gibbs block, and the composition of several into one sweep."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable

import jax
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.protocols import Model, PyTree


class SharedState(NamedTuple):
    """The variables that all blocks of an iteration can read. A block may replace the first three.

    Attributes:
        position: The sampler's position.
        indicators: Booleans of shape (E,) that select coordinates, or None without selection.
        log_prior_odds: Shape (E,), the prior log odds of `indicators`, or None without selection.
            Every iteration starts from the nominal prior, so a block that learns the odds must
            replace them each time.
        iteration: The number of completed iterations.
        selection_start: The iteration from which `indicators` may change.
        warmup_end: The iteration at which warmup ends.
    """

    position: PyTree
    indicators: Array | None
    log_prior_odds: Array | None
    iteration: Array
    selection_start: Array
    warmup_end: Array


@runtime_checkable
class GibbsBlock(Protocol):
    """A pytree that updates some variables given all others, and keeps them in a private state.

    A subclass inherits `condition` and `record`, whose defaults do nothing.
    """

    def init(self, model: Model) -> PyTree:
        """Return the block's state at the start of a chain."""

    def step(
        self, key: Array, model: Model, state: PyTree, shared: SharedState
    ) -> tuple[PyTree, SharedState]:
        """Make one update that leaves the posterior invariant.

        Args:
            key: A random key for this block and iteration.
            model: The model, conditioned on the states of all other blocks.
            state: The block's state.
            shared: The variables that the blocks share.

        Returns:
            The new `(state, shared)`, with unchanged shapes and dtypes.
        """

    def condition(self, model: Model, state: PyTree) -> Model:
        """Return the model of the other variables, given this block's `state`."""
        return model

    def record(self, state: PyTree) -> dict[str, Array]:
        """Return the arrays to keep in each draw, by name."""
        return {}


@pytree
class BlockSequence(GibbsBlock):
    """Blocks that are updated in order. Its state is the tuple of their states."""

    blocks: tuple[GibbsBlock, ...]

    def init(self, model: Model) -> tuple[PyTree, ...]:
        return tuple(block.init(model) for block in self.blocks)

    def step(
        self, key: Array, model: Model, state: tuple[PyTree, ...], shared: SharedState
    ) -> tuple[tuple[PyTree, ...], SharedState]:
        return self.sweep(key, model, state, shared)[1:]

    def sweep(
        self, key: Array, model: Model, state: tuple[PyTree, ...], shared: SharedState
    ) -> tuple[Model, tuple[PyTree, ...], SharedState]:
        """Like `step`, but also return the conditioned model, so that it is computed only once."""
        new_states = []
        for index, block in enumerate(self.blocks):
            later = BlockSequence(self.blocks[index + 1 :])
            block_key = key
            if later.blocks:
                key, block_key = jax.random.split(key)
            block_model = later.condition(model, state[index + 1 :])
            new_state, shared = block.step(block_key, block_model, state[index], shared)
            model = block.condition(model, new_state)
            new_states.append(new_state)
        return model, tuple(new_states), shared

    def condition(self, model: Model, state: tuple[PyTree, ...]) -> Model:
        for block, block_state in zip(self.blocks, state, strict=True):
            model = block.condition(model, block_state)
        return model

    def record(self, state: tuple[PyTree, ...]) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for block, block_state in zip(self.blocks, state, strict=True):
            arrays = merge_records(arrays, block.record(block_state))
        return arrays


def compose_blocks(blocks: Iterable[GibbsBlock]) -> BlockSequence:
    """Compose blocks into one that updates each in turn.

    Args:
        blocks: Pytrees that follow `GibbsBlock`, in the order of their updates.

    Returns:
        A `GibbsBlock` whose state is the tuple of the blocks' states.

    Raises:
        TypeError: If a block lacks a method of the protocol, or is not a pytree.
    """
    blocks = tuple(blocks)
    for block in blocks:
        if not isinstance(block, GibbsBlock) or jax.tree_util.all_leaves([block]):
            raise TypeError(
                "Each block must follow jaxmrf.blocks.GibbsBlock and be a pytree, for example by "
                f"jax.tree_util.register_dataclass; got {block!r}."
            )
    return BlockSequence(blocks)


def merge_records(first: dict[str, Array], second: dict[str, Array]) -> dict[str, Array]:
    """Return the union of two records, and raise a `ValueError` if they share a name."""
    if shared_names := sorted(first.keys() & second.keys()):
        raise ValueError(f"A block records {shared_names[0]!r}, which is already a name in draws.")
    return first | second
