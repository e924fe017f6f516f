"""Data augmentation for missing cells (Tanner and Wong, 1987).

Every iteration redraws each missing cell from its full conditional. A chain's state holds the m
incomplete rows. A model holds the statistics of their initial imputation, and applies the
`StatisticsDelta` between that and the current values. Rows are independent given the parameters, so
cells of different rows are drawn together. The cost is therefore proportional to the number of
missing cells, and not to the size of the table.

Shapes use p for the number of discrete variables, P for that of all variables, and C for the
largest number of categories.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.kernels.states import compute_normal_quantile
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.indexing import index_leading_axis, take_unchecked
from jaxmrf.models.observations import Observations

_BATCH_SIZE = 64


class StatisticsDelta(NamedTuple):
    """The change of the table from its initial imputation. A comparison adds a group axis.

    Attributes:
        cells: The change of the incomplete rows, shape (m, P).
        counts: The change of the count of each category, shape (C, p).
        totals: The change of Σ u, shape (P,), where u is a row minus the observed means.
        products: The change of Σ u uᵀ, shape (P, P).
    """

    cells: Array
    counts: Array
    totals: Array
    products: Array


class ImputableModel(Protocol):
    """A model whose missing cells a `MissingCellImputer` can redraw."""

    def apply_delta(self, delta: StatisticsDelta) -> Self:
        """Put new values in the missing cells.

        Args:
            delta: The change from the data that this model holds.

        Returns:
            The model of the changed data.
        """

    def compute_row_distribution(self, key: Array, position: Array) -> PairwiseDistribution:
        """Compute the distribution of a row given the parameters.

        Args:
            key: A PRNG key, to draw any parameter that the model has integrated out.
            position: The parameters, shape (d,).

        Returns:
            A distribution over all P variables, whose conditionals are those of the cells. In a
            comparison, each of its arrays has a leading group axis.
        """


@pytree
class MissingCellImputer:
    """The `Imputer` of a table's missing cells.

    Sizes are padded to powers of 2, so that few compiled programs cover all tables of one shape.
    In a comparison, `initial_values`, the indices and the current values have a leading group axis.

    Attributes:
        initial_values: The incomplete rows as the model holds them, shape (m, P).
        observed_means: The mean of each variable's observed values, shape (P,).
        row_indices: The row of each missing cell, shape (batches, B). No row occurs twice in a
            batch, and the padding is the out-of-range index m.
        column_indices: The column of each missing cell, shape (batches, B).
        num_batches: The number of batches that are not all padding.
        counts_shape: (C, p).
    """

    initial_values: Array | np.ndarray
    observed_means: Array | np.ndarray
    row_indices: Array | np.ndarray
    column_indices: Array | np.ndarray
    num_batches: Array | np.int32
    counts_shape: tuple[int, int] = static()

    @staticmethod
    def from_observations(data: Observations) -> MissingCellImputer:
        """Arrange the missing cells in batches.

        Args:
            data: Rows whose `missing` is not None.

        Returns:
            The imputer, with NumPy arrays.
        """
        groups = data.split_by_group()
        num_rows = _round_up_to_power_of_two(max(group.num_incomplete_rows for group in groups))
        group_batches = [_batch_cells(group, padding_index=num_rows) for group in groups]
        num_batches = max(map(len, group_batches))
        batch_capacity = _round_up_to_power_of_two(num_batches)
        cells = np.stack(
            [
                _resize_rows(batches, batch_capacity, fill_value=num_rows)
                for batches in group_batches
            ]
        )
        tables = [np.hstack([group.codes, group.z_scores]) for group in groups]
        values = np.stack([_resize_rows(table, num_rows, fill_value=0) for table in tables])
        if data.groups is None:
            cells, values = cells[0], values[0]
        return MissingCellImputer(
            initial_values=values.astype(float),
            observed_means=np.pad(data.mean_codes, (0, data.num_continuous)),
            row_indices=cells[..., 0],
            # The remainder brings the padding into range.
            column_indices=cells[..., 1] % values.shape[-1],
            num_batches=np.int32(num_batches),
            counts_shape=(int(data.codes.max(initial=0)) + 1, data.num_discrete),
        )

    def init(self) -> Array:
        """Return the incomplete rows with their initial imputation, shape (m, P)."""
        return jnp.asarray(self.initial_values)

    def redraw(self, key: Array, model: ImputableModel, position: Array, values: Array) -> Array:
        """Draw each missing cell from its full conditional.

        Args:
            key: A PRNG key.
            model: The model of the initial imputation.
            position: The parameters, shape (d,).
            values: The incomplete rows with their current values, shape (m, P).

        Returns:
            The rows with new values, shape (m, P).
        """
        model_key, key = jax.random.split(key)
        joint = self.apply_imputation(model, values).compute_row_distribution(model_key, position)
        uniforms = jax.random.uniform(key, self.row_indices.shape, values.dtype, minval=1e-16)
        redraw_cells = self._map_over_groups(self._redraw_cells)
        return redraw_cells(joint, values, self.row_indices, self.column_indices, uniforms)

    def apply_imputation[M: ImputableModel](self, model: M, values: Array) -> M:
        """Put the current values into the model's data.

        Args:
            model: The model of the initial imputation.
            values: The incomplete rows with their current values, shape (m, P).

        Returns:
            The model of the completed table.
        """
        delta = self._map_over_groups(self._compute_delta)(values, self.initial_values)
        return model.apply_delta(delta)

    def record(self, values: Array) -> dict[str, Array]:
        """Summarize the current values for the record of a draw.

        Args:
            values: The incomplete rows with their current values, shape (m, P).

        Returns:
            The "count_changes" of the categories, shape (C, p), and the "total_changes" of the
            columns, shape (P,), both from the initial imputation.
        """
        delta = self._map_over_groups(self._compute_delta)(values, self.initial_values)
        return {"count_changes": delta.counts, "total_changes": delta.totals}

    def _map_over_groups[T](self, function: Callable[..., T]) -> Callable[..., T]:
        return jax.vmap(function) if self.initial_values.ndim > 2 else function

    def _compute_delta(self, values: Array, initial_values: Array) -> StatisticsDelta:
        num_categories, num_discrete = self.counts_shape
        cells = values - initial_values
        categories = np.arange(num_categories)[:, None, None]
        is_new_category = values[None, :, :num_discrete] == categories
        is_old_category = initial_values[None, :, :num_discrete] == categories
        counts = jnp.sum(is_new_category.astype(cells.dtype) - is_old_category, axis=1)
        # u uᵀ - v vᵀ is the symmetric part of (u - v) (u + v)ᵀ.
        products = cells.T @ (values + initial_values - 2 * self.observed_means[None])
        return StatisticsDelta(
            cells=cells,
            counts=counts,
            totals=cells.sum(axis=0),
            products=(products + products.T) / 2,
        )

    def _redraw_cells(
        self,
        joint: PairwiseDistribution,
        values: Array,
        row_indices: Array,
        column_indices: Array,
        uniforms: Array,
    ) -> Array:
        logits, weights, center = (array.astype(values.dtype) for array in joint)
        num_categories, num_discrete = logits.shape
        diagonal_weights = jnp.diag(weights)
        pair_weights = jnp.where(np.eye(len(weights), dtype=bool), 0, 2 * weights)
        scores = np.arange(num_categories)[None] - center[:num_discrete, None]
        main_terms = logits.T + diagonal_weights[:num_discrete, None] * scores**2

        def redraw_batch(batch_index: Array, values: Array) -> Array:
            rows = index_leading_axis(row_indices, batch_index)
            columns = index_leading_axis(column_indices, batch_index)
            batch_uniforms = index_leading_axis(uniforms, batch_index)
            deviations = take_unchecked(values, jnp.minimum(rows, len(values) - 1)) - center[None]
            rest_scores = jnp.sum(take_unchecked(pair_weights, columns) * deviations, axis=1)
            # If all variables are discrete, the second branch overwrites every entry.
            new_values = batch_uniforms
            if num_discrete < len(weights):
                precision = -2 * take_unchecked(diagonal_weights, columns)
                noise = compute_normal_quantile(batch_uniforms) * precision**0.5
                new_values = take_unchecked(center, columns) + (rest_scores + noise) / precision
            if num_discrete:
                nodes = jnp.minimum(columns, num_discrete - 1)
                pair_terms = take_unchecked(scores, nodes) * rest_scores[:, None]
                cell_logits = take_unchecked(main_terms, nodes) + pair_terms
                codes = _draw_category(cell_logits, batch_uniforms)
                new_values = jnp.where(columns < num_discrete, codes, new_values)
            return values.at[rows, columns].set(new_values, mode="drop")

        return lax.fori_loop(0, self.num_batches, redraw_batch, values)


def _draw_category(logits: Array, uniforms: Array) -> Array:
    """Invert the CDF of each row of `logits`, shape (B, C)."""
    odds = jnp.exp(logits - logits.max(axis=1, keepdims=True))
    cumulative = jnp.sum(odds[:, None] * np.tri(logits.shape[1])[None], axis=2)
    return jnp.sum(cumulative < uniforms[:, None] * cumulative[:, -1:], axis=1)


def _batch_cells(data: Observations, padding_index: int) -> np.ndarray:
    """List the (row, column) indices of the missing cells in batches, shape (batches, B, 2).

    The first missing cell of every row comes first, then the second, and so on. Each of these
    rounds starts a new batch.
    """
    assert data.missing is not None
    cells = np.argwhere(data.missing)
    ranks_in_row = data.missing.cumsum(axis=1)[data.missing]
    rounds = []
    for rank in range(1, ranks_in_row.max(initial=1) + 1):
        round_cells = cells[ranks_in_row == rank]
        padded_length = _BATCH_SIZE * math.ceil(len(round_cells) / _BATCH_SIZE)
        rounds.append(_resize_rows(round_cells, padded_length, fill_value=padding_index))
    return np.concatenate(rounds).reshape(-1, _BATCH_SIZE, 2).astype(np.int32)


def _resize_rows(array: np.ndarray, length: int, fill_value: int) -> np.ndarray:
    """Truncate or pad the first axis to `length`."""
    widths = [(0, max(length - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
    return np.pad(array[:length], widths, constant_values=fill_value)


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()
