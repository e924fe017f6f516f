"""Where chains start: near one point, at given points, or where an earlier run ended."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxmrf._internal import validation
from jaxmrf._internal.compilation import is_tracing, use_promotion
from jaxmrf._internal.pytrees import cast_floats, get_array_module, pytree, static
from jaxmrf._internal.validation import coalesce
from jaxmrf.kernels.metrics import as_metric
from jaxmrf.kernels.states import check_float_leaves
from jaxmrf.protocols import Metric, PyTree
from jaxmrf.runner.states import FinalChainState

_DEFAULT_CHAIN_COUNT = 4
_MIN_CHAINS_FOR_SUPERCHAINS, _SUPERCHAIN_COUNT = 64, 8


@pytree
class InitialState:
    """The positions and the tuning at which chains start. Every leaf has a leading chain axis.

    Attributes:
        position: A pytree of floats.
        step_size: Where its tuning starts. None leaves that to the sampler.
        metric: Where its tuning starts. None leaves that to the sampler.
        jitter: Whether to move to a random point near `position`.
        restart_count: The number of earlier runs. It enters the keys, so that continuing with the
            same seed does not repeat the random numbers.
        update_method: That of the earlier run, whose step size would suit no other; or None, if
            it is unknown.
        trajectory_length: Where its tuning starts, under ChEES.
        num_superchains: K, if there are many chains. Chain k then starts where chain k + K does,
            for the nested R-hat.
    """

    position: PyTree
    step_size: Any
    metric: Any
    jitter: Any
    restart_count: Any
    update_method: Any = static(default=None)
    trajectory_length: Any = None
    num_superchains: int | None = static(default=None)

    @staticmethod
    def from_center(center: PyTree, num_chains: int) -> InitialState:
        """Return the state of `num_chains` chains that start at random points near `center`."""
        has_superchains = num_chains >= _MIN_CHAINS_FOR_SUPERCHAINS
        single = InitialState(
            position=center,
            step_size=None,
            metric=None,
            jitter=True,
            restart_count=np.int32(0),
            num_superchains=_SUPERCHAIN_COUNT if has_superchains else None,
        )
        return _broadcast_to_chains(single, num_chains)

    @property
    def num_chains(self) -> int:
        return len(self.restart_count)

    def continue_from(self, final: FinalChainState) -> InitialState:
        """Return the initial state of the next run, after this one has ended at `final`."""
        return dataclasses.replace(
            self,
            position=final.position,
            step_size=final.step_size,
            metric=final.metric,
            trajectory_length=final.trajectory_length,
            jitter=self.jitter & False,
            restart_count=self.restart_count + 1,
        )


@use_promotion()
def resolve_initial_state(
    *,
    initial_position: PyTree,
    initial_positions: PyTree,
    initial_state: InitialState | None,
    step_size: ArrayLike | None,
    inverse_mass_matrix: ArrayLike | Metric | None,
    update_method: object,
    num_chains: int | None,
    dtype: DTypeLike | None,
) -> InitialState:
    """Check the arguments of `sample` that say where to start. All floats get one dtype."""
    if initial_state is not None:
        conflicting = initial_positions, step_size, inverse_mass_matrix
        _check_initial_state(initial_state, update_method, conflicting)
        state = initial_state
        dtype = _check_dtype(coalesce(dtype, jax.tree.leaves(state.position)[0].dtype))
    else:
        position = coalesce(initial_positions, initial_position)
        check_float_leaves("initial_position" + "s" * (initial_positions is not None), position)
        dtype = _check_dtype(coalesce(dtype, jnp.result_type(float, *jax.tree.leaves(position))))
        position = _convert_position(position, dtype)
        if initial_positions is None:
            requested_count = coalesce(num_chains, _DEFAULT_CHAIN_COUNT)
            chain_count = validation.check_integer("num_chains", requested_count, 1)
            state = InitialState.from_center(position, chain_count)
        else:
            chain_count = _count_positions(position, initial_position)
            state = InitialState(
                position=position,
                step_size=None,
                metric=None,
                jitter=np.zeros(chain_count, bool),
                restart_count=np.zeros(chain_count, np.int32),
            )
        state = _add_tuning(state, step_size, inverse_mass_matrix, dtype)
    if num_chains not in (None, state.num_chains):
        raise ValueError(
            f"num_chains is {num_chains}, but there are {state.num_chains} starts. Leave it out."
        )
    # A JAX array could not become float64 here, where that may not be enabled yet.
    state = jax.tree.map(lambda leaf: get_array_module(leaf).asarray(leaf), state)
    return dataclasses.replace(cast_floats(state, dtype), update_method=update_method)


def _check_dtype(dtype: DTypeLike) -> np.dtype:
    dtype = validation.check_float_dtype(dtype)
    if dtype == np.float64 and not jax.enable_x64.value and is_tracing():
        raise ValueError("Inside jit, vmap or scan, float64 must be enabled for the whole program.")
    return dtype


def _add_tuning(
    state: InitialState,
    step_size: ArrayLike | None,
    inverse_mass_matrix: ArrayLike | Metric | None,
    dtype: np.dtype,
) -> InitialState:
    metric = None
    if inverse_mass_matrix is not None:
        size = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(state.position))
        metric = as_metric(inverse_mass_matrix, size, dtype)
    if step_size is not None:
        validation.check_positive("step_size", step_size, scalar=False)
        step_size = get_array_module(step_size).asarray(step_size, dtype)
    step_size, metric = _broadcast_to_chains((step_size, metric), state.num_chains)
    return dataclasses.replace(state, step_size=step_size, metric=metric)


def _check_initial_state(
    state: object, update_method: object, conflicting: tuple[object, ...]
) -> None:
    if not isinstance(state, InitialState):
        raise TypeError(
            f"initial_state must be the final_state of a Trace; got {type(state).__name__}."
        )
    if any(argument is not None for argument in conflicting):
        raise ValueError(
            "initial_state holds the positions and their tuning, so leave out initial_positions, "
            "step_size and inverse_mass_matrix."
        )
    if state.update_method not in (None, update_method):
        raise ValueError(
            f"initial_state was tuned for update_method={state.update_method!r}. Pass that, or "
            "give its position as initial_positions."
        )


def _convert_position(position: PyTree, dtype: np.dtype) -> PyTree:
    position = jax.tree.map(lambda leaf: get_array_module(leaf).asarray(leaf, dtype), position)
    leaves = jax.tree.leaves(position)
    if not any(leaf.size for leaf in leaves):
        raise ValueError("initial_position is empty. Give at least one number.")
    if not all(get_array_module(leaf) is jnp or np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError("The initial position holds NaN or an infinity. Give finite numbers.")
    return position


def _count_positions(positions: PyTree, example: PyTree) -> int:
    shapes = [leaf.shape for leaf in jax.tree.leaves(positions)]
    matches_example = example is None or [shape[1:] for shape in shapes] == [
        np.shape(leaf) for leaf in jax.tree.leaves(example)
    ]
    if len({shape[:1] for shape in shapes}) > 1 or not shapes[0] or not matches_example:
        raise ValueError(
            "initial_positions must be shaped like a position, with one more leading axis for the "
            f"chains; got shapes {shapes}."
        )
    return shapes[0][0]


def _broadcast_to_chains[T](tree: T, num_chains: int) -> T:
    return jax.tree.map(
        lambda x: get_array_module(x).broadcast_to(x, (num_chains, *np.shape(x))), tree
    )
