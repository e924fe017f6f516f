"""Estimate a metric in windows of draws, and select its structure."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import cast_floats, pytree, select, static
from jaxmrf.adaptation.low_rank import (
    DrawBuffer,
    estimate_directional_scales,
    select_rank,
    shrink_log_scales,
)
from jaxmrf.adaptation.variances import (
    WelfordState,
    estimate_fisher_sd,
    estimate_initial_sd,
    estimate_regularized_sd,
    estimate_sd_from_variance,
)
from jaxmrf.kernels.metrics import RANK_BLOCK_SIZE, DenseMetric, DiagonalMetric, LowRankMetric
from jaxmrf.protocols import Metric

type MetricStructure = Literal["auto", "diagonal", "dense", "low-rank"]
type EstimatedMetric = DiagonalMetric | DenseMetric | LowRankMetric

METRIC_STRUCTURES = get_args(MetricStructure.__value__)
MAX_DENSE_SIZE = 5_000
# The largest d at which "auto" may correct all directions, and at which it may correct any.
_MAX_FULL_RANK_SIZE = 160
_MAX_LOW_RANK_SIZE = 10_000
_MAX_LOW_RANK = 32
_BUFFER_CAPACITY_WITH_GRADIENTS = 80
_BUFFER_CAPACITY_WITHOUT_GRADIENTS = 512
_MIN_FULL_RANK_BUFFER_CAPACITY = 256
# Below this Fisher divergence from the diagonal, no direction is off by a factor of 1.25.
_MAX_DIAGONAL_FISHER_DIVERGENCE = 0.2
# The diagonal has converged if its log changed by less than these, and the virial is this near 1.
_RMS_CHANGE_TOLERANCE = 0.15
_MAX_CHANGE_TOLERANCE = 0.5
_VIRIAL_TOLERANCE = 0.4


class EstimatorState(NamedTuple):
    """The state of a `MetricEstimator`.

    Attributes:
        metric: The current estimate.
        sd: The diagonal estimate from the last window, of shape (d,).
        moments: The running moments of the current window.
        buffer: The most recent draws, or None for a diagonal metric.
        max_whitened_sd: The SD of the density in its widest direction, in units of the metric. It
            is 1 for a normal density that the metric fits exactly, and infinite if unknown.
    """

    metric: EstimatedMetric
    sd: Array
    moments: WelfordState
    buffer: DrawBuffer | None
    max_whitened_sd: Array


@pytree
class MetricEstimator:
    """Estimates a metric from flat draws, by Fisher divergence if they come with gradients.

    Attributes:
        structure: "diagonal", "dense", "low-rank" with at most 32 directions, or "auto", which
            corrects as many directions as are worth their cost: none, a few or all.
        regularize: Whether to use Stan's regularized variances and ignore the gradients.

    Raises:
        ValueError: If `structure` is not one of those values.
    """

    structure: MetricStructure = static(default="auto")
    regularize: bool = static(default=False)

    def __post_init__(self) -> None:
        validation.check_choice("metric", self.structure, METRIC_STRUCTURES)

    def init(
        self, position: Array, gradient: Array | None = None, metric: Metric | None = None
    ) -> EstimatorState:
        """Create the initial state, whose shapes all later states keep.

        Args:
            position: The flat initial position, of shape (d,).
            gradient: The gradient of the log density there, of shape (d,), or None.
            metric: The initial estimate. By default it is derived from `gradient`, or is the
                identity.

        Returns:
            A state with an empty window.

        Raises:
            TypeError: If `metric` is not a diagonal, dense or low-rank metric.
            ValueError: If the structure is "dense" and d exceeds `MAX_DENSE_SIZE`.
        """
        draw = self._stack_draw(position, gradient)
        has_gradient = len(draw) == 2
        if metric is None:
            sd = estimate_initial_sd(draw[1]) if has_gradient else jnp.ones_like(position)
            metric = DiagonalMetric(sd)
        initial = self._convert_metric(metric)
        initial = cast_floats(jax.tree.map(jnp.asarray, initial), position.dtype)
        sd = _extract_diagonal(initial)
        buffer = None
        if not isinstance(initial, DiagonalMetric):
            capacity = _select_buffer_capacity(initial, len(sd), has_gradient)
            buffer = DrawBuffer(jnp.zeros((len(draw), capacity, len(sd)), sd.dtype), jnp.int32(0))
        return EstimatorState(
            metric=initial,
            sd=sd,
            moments=WelfordState.init(draw),
            buffer=buffer,
            max_whitened_sd=jnp.array(jnp.inf, sd.dtype),
        )

    def update(
        self,
        state: EstimatorState,
        position: Array,
        gradient: Array | None,
        iteration: Array,
        in_window: Array,
    ) -> EstimatorState:
        """Add a draw to the current window, in O(d) time.

        Args:
            state: The current state.
            position: The flat position, of shape (d,).
            gradient: Its gradient, of shape (d,). It is None if it was None in `init`.
            iteration: The index of the iteration, which sets the thinning of the buffer.
            in_window: A scalar flag. If it is false, the draw is ignored.

        Returns:
            The new state. Its metric is unchanged until `close_window`.
        """
        draw = self._stack_draw(position, gradient)
        moments = lax.cond(in_window, state.moments.update, lambda _: state.moments, draw)
        buffer = None if state.buffer is None else state.buffer.add_draw(draw, iteration, in_window)
        return state._replace(moments=moments, buffer=buffer)

    def close_window(self, state: EstimatorState) -> tuple[EstimatorState, Array]:
        """Estimate a new metric from the current window, and start an empty window.

        Args:
            state: The state at the end of the window.

        Returns:
            The new state, and a scalar flag that is true if the estimate has converged, so that
            further windows would change it little.
        """
        moments, buffer = state.moments, state.buffer
        has_gradient = len(moments.mean) == 2
        if has_gradient:
            sd = estimate_fisher_sd(moments, state.sd)
            # For independent normals, each coordinate and its gradient are perfectly correlated.
            excess = moments.sd.prod(axis=0) / jnp.abs(moments.virial) - 1
            divergence = 2 * jnp.nansum(excess)
            diagonal_fits = divergence < _MAX_DIAGONAL_FISHER_DIVERGENCE
            # A direction of whitened SD s adds (s - 1 / s)² to the divergence.
            max_sd = (jnp.sqrt(jnp.abs(divergence)) + jnp.sqrt(divergence + 4)) / 2
            log_change = jnp.log(sd / state.sd)
            has_converged = (
                (jnp.mean(log_change**2) < _RMS_CHANGE_TOLERANCE**2)
                & (jnp.max(jnp.abs(log_change)) < _MAX_CHANGE_TOLERANCE)
                & (jnp.abs(jnp.mean(moments.virial) - 1) < _VIRIAL_TOLERANCE)
            )
        else:
            if self.regularize:
                sd = estimate_regularized_sd(moments)
            else:
                sd = estimate_sd_from_variance(moments, state.sd)
            diagonal_fits = has_converged = jnp.bool_(False)
            max_sd = jnp.array(jnp.inf, sd.dtype)

        metric = _build_diagonal_like(state.metric, sd)
        if buffer is not None:
            has_converged &= diagonal_fits | buffer.is_saturated
            metric, max_sd = lax.cond(
                ~diagonal_fits & buffer.has_enough_draws,
                lambda: _correct_diagonal(metric, sd, buffer),
                lambda: (metric, max_sd),
            )
        next_state = EstimatorState(
            metric=metric,
            sd=sd,
            moments=WelfordState.init(moments.mean),
            buffer=buffer,
            max_whitened_sd=max_sd,
        )
        return next_state, has_converged

    def _stack_draw(self, position: Array, gradient: Array | None) -> Array:
        if gradient is None or self.regularize:
            return position[None]
        return jnp.stack([position, gradient])

    def _convert_metric(self, metric: Metric) -> EstimatedMetric:
        """Convert `metric` to `structure`, or only its diagonal if that cannot represent it."""
        structure = self.structure
        if isinstance(metric, DenseMetric) and structure in ("auto", "dense"):
            return metric
        if isinstance(metric, LowRankMetric) and structure in ("auto", "low-rank"):
            return self._pad_directions(metric)
        sd = _extract_diagonal(metric)
        size = len(sd)
        if structure == "diagonal" or (structure == "auto" and size > _MAX_LOW_RANK_SIZE):
            return DiagonalMetric(sd)
        if structure == "dense":
            if size > MAX_DENSE_SIZE:
                raise ValueError(
                    f"metric='dense' takes at most {MAX_DENSE_SIZE} coordinates; got {size}. Use "
                    "'low-rank'."
                )
            return DenseMetric(jnp.diag(sd))
        return self._pad_directions(LowRankMetric(sd, jnp.zeros((0, size)), jnp.zeros(0)))

    def _pad_directions(self, metric: LowRankMetric) -> LowRankMetric:
        """Pad `metric` to the maximum number of directions, and give it a traced rank."""
        size, direction_count = len(metric.sd), len(metric.scale_factors)
        allows_full_rank = self.structure == "auto" and size <= _MAX_FULL_RANK_SIZE
        max_rank = size if allows_full_rank else min(size, _MAX_LOW_RANK)
        capacity = _round_up_to_block(max(direction_count, max_rank))
        rank = metric.rank
        if rank is None:
            rank = jnp.int32(_round_up_to_block(direction_count))
        return LowRankMetric(
            sd=metric.sd,
            directions=_resize_rows(metric.directions, capacity),
            scale_factors=1 + _resize_rows(metric.scale_factors - 1, capacity),
            rank=rank,
        )


def _select_buffer_capacity(
    metric: DenseMetric | LowRankMetric, size: int, has_gradient: bool
) -> int:
    capacity = (
        _BUFFER_CAPACITY_WITH_GRADIENTS if has_gradient else _BUFFER_CAPACITY_WITHOUT_GRADIENTS
    )
    if isinstance(metric, DenseMetric) or len(metric.scale_factors) >= size:
        return max(capacity, 2 * size, _MIN_FULL_RANK_BUFFER_CAPACITY)
    return capacity


def _extract_diagonal(metric: Metric) -> Array:
    if isinstance(metric, DenseMetric):
        return jnp.linalg.norm(metric.factor, axis=1)
    if not isinstance(metric, DiagonalMetric | LowRankMetric):
        raise TypeError(
            f"Metric adaptation cannot start from a {type(metric).__name__}. Set num_warmup=0."
        )
    return metric.sd


def _build_diagonal_like(template: EstimatedMetric, sd: Array) -> EstimatedMetric:
    """Represent the diagonal metric `sd` with the type and the shapes of `template`."""
    if isinstance(template, LowRankMetric):
        scale_factors = jnp.ones_like(template.scale_factors)
        return LowRankMetric(sd, template.directions, scale_factors, rank=jnp.int32(0))
    return DenseMetric(jnp.diag(sd)) if isinstance(template, DenseMetric) else DiagonalMetric(sd)


@jax.default_matmul_precision("highest")
def _correct_diagonal(
    diagonal: EstimatedMetric, sd: Array, buffer: DrawBuffer
) -> tuple[EstimatedMetric, Array]:
    """Rescale the metric `diagonal` along the principal directions of the buffered draws.

    Returns:
        The metric, and its `EstimatorState.max_whitened_sd`.
    """
    scales = estimate_directional_scales(buffer, sd)
    is_low_rank = isinstance(diagonal, LowRankMetric)
    median_log_scale, log_scale = shrink_log_scales(scales, significant_only=is_low_rank)
    sd *= jnp.exp(median_log_scale)
    if not isinstance(diagonal, LowRankMetric):
        correction = scales.directions.T * jnp.expm1(log_scale) @ scales.directions
        upper = jnp.linalg.qr(jnp.eye(len(sd), dtype=sd.dtype) + correction, mode="r")
        max_sd = jnp.exp(jnp.max(scales.log_sd - median_log_scale - log_scale))
        return DenseMetric(sd[:, None] * upper.T), max_sd

    capacity = len(diagonal.scale_factors)
    order = jnp.argsort(-jnp.abs(log_scale))
    rank = select_rank(log_scale[order], len(sd), capacity)
    is_kept = jnp.arange(capacity) < rank
    kept_log_scale = jnp.where(is_kept, _resize_rows(log_scale[order], capacity), 0)
    directions = _resize_rows(scales.directions[order], capacity)
    metric = select(
        rank > 0, LowRankMetric(sd, directions, jnp.exp(kept_log_scale), rank), diagonal
    )
    applied_log_scale = (rank > 0) * median_log_scale + _resize_rows(kept_log_scale, len(order))
    return metric, jnp.exp(jnp.max(scales.log_sd[order] - applied_log_scale))


def _round_up_to_block(count: int) -> int:
    return -(-count // RANK_BLOCK_SIZE) * RANK_BLOCK_SIZE


def _resize_rows(array: Array, row_count: int) -> Array:
    """Truncate `array`, or pad it with zeros, to `row_count` rows."""
    padding = [(0, max(row_count - len(array), 0))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array[:row_count], padding)
