"""The choices that suit a kind of device and leave the posterior unchanged."""

import dataclasses
from collections.abc import Callable

import jax
from jax import lax

_MIN_BLOCK_ROWS = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExecutionPolicy:
    """How the work on a discrete table is divided. It is a static part of a compiled program.

    Attributes:
        row_block_cells: The target size of a block of rows, in cells (rows × variables).
        vectorize_groups: Whether the groups of a comparison are evaluated together by `jax.vmap`
            instead of sequentially. This multiplies temporary memory by the number of groups.
    """

    row_block_cells: int
    vectorize_groups: bool

    def get_max_block_rows(self, num_variables: int) -> int:
        """Return the number of rows above which a table is split into blocks."""
        return max(self.row_block_cells // num_variables, _MIN_BLOCK_ROWS)

    def map_groups[Input, Output](
        self, function: Callable[[Input], Output], stacked: Input
    ) -> Output:
        """Apply `function` along the leading group axis of the pytree `stacked`."""
        if self.vectorize_groups:
            return jax.vmap(function)(stacked)
        return lax.map(function, stacked)


# A block of this size stays in the cache, and XLA does not distribute it over cores that other
# chains need.
_CPU_POLICY = ExecutionPolicy(row_block_cells=16384, vectorize_groups=False)
# Vectorized groups are not a safe default on an accelerator: under `vmap` both branches of the
# enumerated normalizer run, and the slow one holds up to 2²⁴ numbers for each group and chain.
_POLICY_BY_PLATFORM = {"cpu": _CPU_POLICY}


def select_policy(platform: str) -> ExecutionPolicy:
    """Return the policy for a JAX platform name, such as "cpu", "gpu" or "tpu".

    A platform that has no measured policy of its own uses that of the CPU.
    """
    return _POLICY_BY_PLATFORM.get(platform, _CPU_POLICY)
