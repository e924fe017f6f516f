"""The result of `sample`."""

# xarray is imported lazily. As strings, the annotations keep `inspect.signature` working.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxmrf import io
from jaxmrf._internal.atomic import FilePath
from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.diagnostics.convergence import diagnose_run
from jaxmrf.diagnostics.mixing import measure_mixing
from jaxmrf.diagnostics.rounding import diagnose_density_rounding, diagnose_position_rounding
from jaxmrf.kernels.metrics import LowRankMetric, as_inverse_mass_matrix
from jaxmrf.protocols import PyTree
from jaxmrf.results.export import build_datatree, flatten_with_names
from jaxmrf.results.intervals import compute_estimates
from jaxmrf.runner.initial_state import InitialState

if TYPE_CHECKING:
    from xarray import DataTree


@pytree
class Trace:
    """Draws from a log density, as `jaxmrf.sample` returns them.

    It is a pytree. Its leaves are NumPy arrays, unless `sample` ran under a JAX transformation.

    Attributes:
        draws: A pytree with the structure of the position, or of the output of `postprocess_fn`.
            Each leaf has the leading axes (chain, draw).
        sample_stats: The sampler's diagnostics under ArviZ's names, each of shape (chain, draw).
        final_state: Each chain's last `position` and tuned parameters. Pass it to `sample` as
            `initial_state` to continue the chains.
        num_warmup: The number of warmup iterations of each chain, shape (chain,).
        failed: Whether each chain's traced initial state was not finite, shape (chain,). The draws
            of such a chain are NaN.
        incomplete: Whether Ctrl-C ended the run early.
    """

    draws: PyTree
    sample_stats: dict[str, Any]
    final_state: InitialState
    num_warmup: np.ndarray | jax.Array
    failed: np.ndarray | jax.Array
    incomplete: bool = static(default=False)

    def __repr__(self) -> str:
        status = "incomplete, " if self.incomplete else ""
        return f"Trace({status}draws of shape {jax.tree.map(np.shape, self.draws)})"

    @property
    def step_size(self) -> np.ndarray | jax.Array:
        """Each chain's tuned step size, with the leading axis (chain,)."""
        return self.final_state.step_size

    @property
    def inverse_mass_matrix(self) -> np.ndarray | jax.Array | LowRankMetric:
        """Each chain's tuned inverse mass matrix, for a position of d coordinates.

        It has shape (chain, d) if all are diagonal. Otherwise it has shape (chain, d, d), or is a
        `LowRankMetric` if that is smaller. In every form, `[k]` is that of chain k, and can be
        passed to a kernel.
        """
        return as_inverse_mass_matrix(self.final_state.metric)

    def summary(self) -> pd.DataFrame:
        """Return estimates and convergence diagnostics for each scalar in a draw.

        Returns:
            A row for each scalar, with an index such as "beta[2]", and these columns:

            - `mean`, `sd`, `lower` and `upper`: the mean, SD and 95% equal-tailed interval.
            - `mcse` and `ess`: the mean's Monte Carlo standard error and effective sample size.
            - `r_hat`: the rank-normalized, folded split R-hat.
            - `ess_bulk` and `ess_tail`: the effective sample sizes of the ranks and of the tails.

        Raises:
            ValueError: If this is a batch of runs, from `jax.vmap`.
        """
        self._check_single_run()
        draws = _FlatDraws(self.draws)
        estimates = compute_estimates(draws.values)
        mixing = measure_mixing(draws.values, self.final_state.num_superchains)
        mcse = estimates.sd / np.sqrt(mixing.ess)
        return pd.DataFrame(
            {**estimates._asdict(), "mcse": mcse, **mixing._asdict()},
            index=[draws.get_name(index) for index in range(len(mcse))],
        )

    def to_arviz(
        self,
        coords: Mapping[str, ArrayLike] | None = None,
        dims: Mapping[str, Sequence[str]] | None = None,
    ) -> DataTree:
        """Export the draws to ArviZ.

        Args:
            coords: The labels along each dimension, as in ArviZ.
            dims: The names of each leaf's axes after (chain, draw), as in ArviZ.

        Returns:
            A DataTree with the groups `posterior` and `sample_stats`. Each leaf is named by its
            path, such as "layer.bias", and a bare array is named "position".

        Raises:
            ValueError: If this is a batch of runs, from `jax.vmap`.
        """
        self._check_single_run()
        return build_datatree(
            flatten_with_names(self.draws), flatten_with_names(self.sample_stats), coords, dims
        )

    def save(self, path: FilePath) -> None:
        """Write a netCDF file for `jaxmrf.load`, with the state needed to continue sampling.

        Args:
            path: The destination. An existing file is replaced only once the new one is complete.

        Raises:
            OSError: If the file cannot be written.
            ValueError: If there is not enough memory to serialize the trace.
        """
        io.save_trace(path, vars(self))

    def _check_single_run(self) -> None:
        if np.ndim(self.failed) != 1:
            raise ValueError(
                "This Trace holds a batch of runs. Select one first, for example with "
                "jax.tree.map(lambda x: x[0], trace)."
            )


class _FlatDraws:
    """A pytree of draws, flattened to float `values` of shape (chain, draw, quantity)."""

    def __init__(self, draws: PyTree) -> None:
        self._leaves = list(flatten_with_names(draws).items())
        flat_leaves = [leaf.reshape(*leaf.shape[:2], -1) for _, leaf in self._leaves]
        self._offsets = np.cumsum([0] + [leaf.shape[2] for leaf in flat_leaves])
        values = flat_leaves[0] if len(flat_leaves) == 1 else np.concatenate(flat_leaves, axis=2)
        dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        self.values = values.astype(dtype, copy=False)

    def get_name(self, index: int) -> str:
        """Return the name of the quantity at `index`, such as "beta[2]"."""
        leaf_index = int(np.searchsorted(self._offsets, index, side="right")) - 1
        name, leaf = self._leaves[leaf_index]
        subscripts = np.unravel_index(index - self._offsets[leaf_index], leaf.shape[2:])
        return f"{name}{list(map(int, subscripts))}" if subscripts else name


def get_trace_warnings(
    trace: Trace, settings: Mapping[str, Any], may_be_constant: bool
) -> list[str]:
    """Return the message of each convergence warning of a run of `sample`.

    Args:
        trace: The run's result.
        settings: The run's resolved options.
        may_be_constant: Whether a constraint or a `postprocess_fn` may hold a quantity constant.
    """
    draws = _FlatDraws(trace.draws)
    settings = {**settings, "num_superchains": trace.final_state.num_superchains}
    messages = diagnose_run(
        draws.values, draws.get_name, trace.sample_stats, settings, may_be_constant
    )
    final_position = trace.final_state.position
    if jax.tree.leaves(final_position)[0].dtype != np.float32:
        return messages

    has_warnings = bool(messages)
    if rounding_message := diagnose_density_rounding(trace.sample_stats, has_warnings):
        return [rounding_message, *messages]
    if not may_be_constant:
        positions = draws
    elif has_warnings and len(trace.failed) > 1:
        # The draws need not contain the position, and a constraint may fix a coordinate up to
        # rounding. So the chains' final positions are checked, and only to explain other warnings.
        positions = _FlatDraws(jax.tree.map(lambda x: np.asarray(x)[:, None], final_position))
    else:
        return messages
    rounding_message = diagnose_position_rounding(
        positions.values, positions.get_name, has_warnings
    )
    return [rounding_message, *messages] if rounding_message else messages
