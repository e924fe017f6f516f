"""The discrete full conditional, P(x_i = c | rest) = exp(logit_ci + c r_i) / Z_i.

Nearly all the time of a fit goes into log Z, which is evaluated once for each cell of the table.
Shapes use p variables, C categories and blocks of B rows. Rows lie along the last axis, where they
vectorize.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmrf._internal.compilation import minimize_compile_time
from jaxmrf._internal.numerics import get_context_array_module
from jaxmrf._internal.pytrees import pytree, select

type BlockIndex = int | Array
# Maps logits (C, p), rest scores (p, B) and row counts (B,) to Σ_rows count · log Z_i, shape (p,).
type NormalizerFn = Callable[[Array, Array, Array], Array]

_VECTOR_LENGTH = 16
# Horner's rule unrolls one step for each category, and compiles slowly for more than this many.
_MAX_CATEGORIES_FOR_HORNER = 24


class RestScoreSource(Protocol):
    """Blocks of rows that can compute their rest scores: `RowBlocks` or `MatchedRows`."""

    @property
    def counts(self) -> Array: ...

    def sum_blocks[T](self, term_fn: Callable[[BlockIndex], T]) -> T: ...

    def compute_rest_scores(self, weights: Array, block_index: BlockIndex) -> Array: ...


@pytree
class RowBlocks:
    """The distinct rows of a table, in blocks.

    Attributes:
        scores: Each variable's score minus its observed mean, shape (blocks, p, B).
        counts: How often each row occurs, shape (blocks, B). Padding has the count 0.
        num_filled_blocks: How many blocks hold rows. It is traced, so repeated rows save time
            while the shapes, and with them the compiled program, depend only on the table's size.
    """

    scores: Array
    counts: Array
    num_filled_blocks: Array

    @staticmethod
    def from_codes(
        codes: np.ndarray,
        mean_codes: np.ndarray,
        *,
        capacity: int,
        max_block_rows: int,
        dtype: DTypeLike,
        num_unmerged_rows: int = 0,
    ) -> RowBlocks:
        """Merge the equal rows of `codes` and divide the result into blocks.

        Args:
            codes: Shape (n, p). Traced rows are never merged.
            mean_codes: The means to subtract, shape (p,).
            capacity: The number of rows to allocate, at least n.
            max_block_rows: The limit on B, before it is rounded up to the vector length.
            dtype: The dtype of the scores and the counts.
            num_unmerged_rows: How many leading rows keep their indices, so that imputation can
                change them.
        """
        xp = get_context_array_module()
        distinct_rows, counts = codes, np.ones(len(codes), int)
        if xp is np:
            distinct_rows, counts = np.unique(codes[num_unmerged_rows:], axis=0, return_counts=True)
            distinct_rows = np.concatenate([codes[:num_unmerged_rows], distinct_rows])
            counts = np.pad(counts, (num_unmerged_rows, 0), constant_values=1)
        num_blocks = math.ceil(capacity / max_block_rows)
        block_size = _VECTOR_LENGTH * math.ceil(capacity / (num_blocks * _VECTOR_LENGTH))
        padding = (0, num_blocks * block_size - len(distinct_rows))
        scores = xp.pad(distinct_rows - mean_codes[None], (padding, (0, 0))).astype(dtype)
        arrays = {
            "scores": scores.reshape(num_blocks, block_size, codes.shape[1]).transpose(0, 2, 1),
            "counts": np.pad(counts, padding).astype(dtype).reshape(num_blocks, block_size),
            "num_filled_blocks": np.int32(math.ceil(len(distinct_rows) / block_size)),
        }
        return RowBlocks(**jax.device_put(arrays))

    def apply_delta(self, delta: Array) -> RowBlocks:
        """Add `delta`, shape (m, p), to the first m rows."""
        capacity = self.counts.size
        delta = delta[:capacity].astype(self.scores.dtype)
        delta = jnp.pad(delta, ((0, capacity - len(delta)), (0, 0)))
        scores = self.scores + delta.reshape(*self.counts.shape, -1).mT
        return dataclasses.replace(self, scores=scores)

    def map_blocks(self, update_fn: Callable[[BlockIndex, Array], Array], blocks: Array) -> Array:
        """Replace each filled block of `blocks` by `update_fn(block_index, block)`."""
        if len(self.counts) == 1:
            return update_fn(0, blocks[0])[None]

        def update_block(index: Array, blocks: Array) -> Array:
            return blocks.at[index].set(update_fn(index, blocks[index]))

        return lax.fori_loop(0, self.num_filled_blocks, update_block, blocks)

    def sum_blocks[T](self, term_fn: Callable[[BlockIndex], T]) -> T:
        """Sum the pytree `term_fn(block_index)` over the filled blocks."""
        if len(self.counts) == 1:
            return term_fn(0)
        term_fn = jax.jit(term_fn)  # One trace serves both the shapes and the loop body.

        def add_block(index: Array, total: T) -> T:
            return jax.tree.map(jnp.add, total, term_fn(index))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term_fn, self.num_filled_blocks))
        return lax.fori_loop(0, self.num_filled_blocks, add_block, zeros)

    def compute_rest_scores(self, weights: Array, block_index: BlockIndex) -> Array:
        """Compute r_i = 2 Σ_j w_ij (s_j - s̄_j) for the rows of one block, shape (p, B)."""
        return jnp.matmul(2 * weights, self.scores[block_index], precision="highest")


def promote_to_float64(array: Array) -> Array:
    """Cast to float64 if it is enabled. Log densities are sums too long for float32."""
    return array.astype(jnp.result_type(float))


def compute_conditional_logits(logits: Array, rest_scores: Array) -> Array:
    """Compute logit_c + c r, shape (C, p, B), from `logits` (C, p) and `rest_scores` (p, B)."""
    categories = jnp.arange(len(logits), dtype=rest_scores.dtype)
    return logits[:, :, None] + categories[:, None, None] * rest_scores[None]


def _sum_log_z_by_logsumexp(logits: Array, rest_scores: Array, counts: Array) -> Array:
    conditional_logits = compute_conditional_logits(logits, rest_scores)
    max_logits = lax.stop_gradient(conditional_logits.max(axis=0))
    log_z = max_logits + jnp.log(jnp.exp(conditional_logits - max_logits[None]).sum(axis=0))
    return promote_to_float64(jnp.sum(log_z * counts[None], axis=1))


def _sum_log_z_by_horner(logits: Array, rest_scores: Array, counts: Array) -> Array:
    """Evaluate Z as a polynomial in exp(r), with one exp for each cell and not each category."""
    # Near the ends of the dtype's range, a coefficient or a derivative would silently flush to
    # zero. NaN makes that detectable, like an overflow.
    log_max = float(np.log(jnp.finfo(rest_scores.dtype).max))
    is_extreme = jnp.isfinite(logits) & (jnp.abs(logits) > 0.7 * log_max)
    coefficients = jnp.exp(logits + jnp.where(is_extreme, jnp.nan, 0))[:, :, None]
    base = jnp.exp2(rest_scores / math.log(2))  # This is a third faster than exp on a CPU.
    z = reduce(lambda z, coefficient: z * base + coefficient, reversed(list(coefficients)))
    z += jnp.where(z > math.exp(0.95 * log_max), jnp.nan, 0)
    # Without the barrier XLA fuses the polynomial into the sum, which is twice as slow.
    log_z = jnp.log(lax.optimization_barrier(z))
    return promote_to_float64(jnp.sum(log_z * counts[None], axis=1))


@jax.custom_batching.custom_vmap
def _reduce_over_batch(flag: Array) -> Array:
    """Under `vmap`, return one conjunction for the batch, so that a `cond` runs only one branch."""
    return flag


_reduce_over_batch.def_vmap(lambda size, batched, flags: (_reduce_over_batch(flags.all()), False))


def _guard_overflow[T](compute_fn: Callable[[NormalizerFn], T], num_categories: int) -> T:
    """Evaluate `compute_fn` with Horner's rule, and again with log-sum-exp if that overflowed.

    Differentiate inside `compute_fn`, so that the derivatives are guarded too.
    """

    def compute_stable() -> T:
        return compute_fn(_sum_log_z_by_logsumexp)

    def compute_fast() -> T:
        result = compute_fn(_sum_log_z_by_horner)
        checksum = sum(promote_to_float64(leaf.sum()) for leaf in jax.tree.leaves(result))
        is_finite = jnp.isfinite(checksum)
        return lax.cond(
            _reduce_over_batch(is_finite),
            lambda: result,
            lambda: select(is_finite, result, compute_stable()),
        )

    if num_categories > _MAX_CATEGORIES_FOR_HORNER or minimize_compile_time.value:
        return compute_stable()
    # An accelerator would synchronize with the host at each cond.
    return lax.platform_dependent(cpu=compute_fast, default=compute_stable)


def _sum_over_blocks(
    logits: Array, weights: Array, rows: RestScoreSource, with_gradients: bool
) -> Any:
    """Return the log normalizers, or `(gradients, log normalizers)` if `with_gradients`."""

    def evaluate_block(block_index: BlockIndex) -> Any:
        def evaluate_with(normalizer_fn: NormalizerFn) -> Any:
            def compute_total(logits: Array, weights: Array) -> tuple[Array, Array]:
                rest_scores = rows.compute_rest_scores(weights, block_index)
                node_terms = normalizer_fn(logits, rest_scores, rows.counts[block_index])
                return node_terms.sum(), node_terms

            if with_gradients:
                return jax.grad(compute_total, (0, 1), has_aux=True)(logits, weights)
            return compute_total(logits, weights)[1]

        return _guard_overflow(evaluate_with, len(logits))

    return rows.sum_blocks(evaluate_block)


@jax.custom_jvp
def sum_log_normalizers(logits: Array, weights: Array, rows: RestScoreSource) -> Array:
    """Compute Σ_rows log Z_i for each variable i.

    Args:
        logits: Shape (C, p), with -inf for a category that a variable lacks.
        weights: Shape (p, p).
        rows: The data. Derivatives treat them as constants.

    Returns:
        An array of shape (p,).
    """
    return _sum_over_blocks(logits, weights, rows, with_gradients=False)


@sum_log_normalizers.defjvp
def _differentiate_by_block(
    primals: tuple[Array, Array, RestScoreSource], tangents: tuple[Array, Array, object]
) -> tuple[Array, Array]:
    """Run `jax.grad` on each block while it is in the cache, inside the overflow guard.

    Node i depends only on column i of the logits and row i of the weights.
    """
    logit_tangent, weight_tangent, _ = tangents
    (logit_gradient, weight_gradient), value = _sum_over_blocks(*primals, with_gradients=True)
    tangent = jnp.sum(logit_gradient * logit_tangent, axis=0)
    tangent += jnp.sum(weight_gradient * weight_tangent, axis=1)
    return value, promote_to_float64(tangent)
