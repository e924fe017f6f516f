"""Whether a density can be sampled from the given starts: an error, or a flag if traced."""

from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmrf.protocols import PyTree
from jaxmrf.runner.initial_state import InitialState
from jaxmrf.runner.states import ChainState


def find_failed_starts(state: ChainState, initial: InitialState) -> Array:
    """Return for each chain whether its first state or its given tuning is unusable."""
    inputs = state.sampler.kernel, initial.metric, jax.tree.map(jnp.log, initial.step_size)
    finite = [jnp.isfinite(x).reshape(len(x), -1) for x in jax.tree.leaves(inputs)]
    return ~jnp.hstack(finite).all(axis=1)


def check_starts(
    initial: InitialState, group_indices: list[np.ndarray], states: list[ChainState]
) -> None:
    """Check each group's first state. No chain is jittered from an unusable `initial_position`."""
    has_shared_start = initial.jitter.all()
    for indices, state in list(zip(group_indices, states, strict=True))[
        : 1 if has_shared_start else None
    ]:
        kernels = jax.tree.map(np.asarray, state.sampler.kernel)
        for batch_index, index in np.ndenumerate(indices):
            kernel = jax.tree.map(itemgetter(batch_index), kernels)
            _check_start(
                kernel, "initial_position" if has_shared_start else f"the start of chain {index}"
            )


def _check_start(kernel: PyTree, label: str) -> None:
    def is_finite(tree: PyTree) -> bool:
        return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))

    if not is_finite(kernel.position):
        raise ValueError(
            f"No point with constraint_fn(position) == 0 was found near {label}. Start on the "
            "manifold. If you did, the constraints' gradients are zero there or not independent: "
            "drop the repeats, such as one triangle of a symmetric matrix."
        )
    if not is_finite(getattr(kernel, "logdensity", ())):
        raise ValueError(
            f"The log density at {label} is {kernel.logdensity}. Start at a point where it is "
            "finite."
        )
    if not is_finite(kernel):
        raise ValueError(
            f"The gradient of the log density at {label} is not finite. Start at a point where the "
            "density is smooth."
        )
