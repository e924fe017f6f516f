"""The tree of the No-U-Turn Sampler, built iteratively with any integrator.

The algorithm is that of Hoffman and Gelman (2014), "The No-U-Turn Sampler", with the multinomial
and biased progressive sampling of Betancourt (2017), "A Conceptual Introduction to Hamiltonian
Monte Carlo".

On a small model the bookkeeping can cost more than the gradient. Each point therefore uses one
random 32-bit word and no logarithm, and the U-turn checkpoints are allocated once and updated in
place.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import select
from jaxmrf.kernels.integrators import (
    DIVERGENCE_THRESHOLD,
    Integrator,
    TrajectoryPoint,
    compute_energy_error,
)
from jaxmrf.kernels.trajectory import Candidate, TrajectoryResult, TrajectoryStatistics

# Random numbers are much cheaper when they are generated in batches.
_RANDOM_BATCH_SIZE = 16


class _MultinomialWeights(NamedTuple):
    """Sums of exp(min_energy_error - energy error), which cannot overflow.

    Attributes:
        min_energy_error: The smallest energy error so far.
        previous_tree: The sum over the tree before the current doubling.
        subtree: The sum over the subtree of the current doubling.
    """

    min_energy_error: Array
    previous_tree: Array
    subtree: Array


class UTurnCheckpoints(NamedTuple):
    """The momenta that later U-turn tests need, each of shape (max_depth + 1, d).

    Point i writes row popcount(i), which is not overwritten while a U-turn test can need it.

    Attributes:
        momentum: The momentum of the point.
        previous_momentum: The momentum of the preceding point.
        prefix_sum: The sum of the momenta of all preceding points.
    """

    momentum: Array
    previous_momentum: Array
    prefix_sum: Array


class SubtreeState[Point: TrajectoryPoint](NamedTuple):
    """The state that changes with each point. Points are numbered from the far end of the tree.

    Attributes:
        last_point: The newest point.
        last_squared_norm: The squared norm of its momentum.
        momentum_sum: The sum of the momenta of the whole tree, of shape (d,).
        checkpoints: The stored momenta for the U-turn tests.
        u_turn_row: The checkpoint row that starts a span with a U-turn. It is 0 for the whole tree
            and -1 if there is no U-turn.
        random_words: The current batch of random 32-bit words.
        weights: The multinomial weights.
        candidate: The multinomial sample from the subtree.
        merge_uniform: The uniform variate that decides whether `candidate` is selected.
        statistics: The totals over the whole tree.
    """

    last_point: Point
    last_squared_norm: Array
    momentum_sum: Array
    checkpoints: UTurnCheckpoints
    u_turn_row: Array
    random_words: Array
    weights: _MultinomialWeights
    candidate: Candidate
    merge_uniform: Array
    statistics: TrajectoryStatistics

    @property
    def can_continue(self) -> Array:
        return (self.u_turn_row < 0) & ~self.statistics.is_divergent


class _TreeState[Point: TrajectoryPoint](NamedTuple):
    """The state that changes with each doubling."""

    subtree: SubtreeState[Point]
    far_point: Point
    signed_step_size: Array
    selected: Candidate
    depth: Array


class _UTurnSearch(NamedTuple):
    level: Array
    u_turn_row: Array


def build_tree[Point: TrajectoryPoint](
    key: Array,
    integrator: Integrator[Point],
    start: Point,
    step_size: Array,
    max_depth: int,
    max_steps: ArrayLike | None,
) -> TrajectoryResult:
    """Double a trajectory in random directions until a U-turn, a divergence or a limit.

    Args:
        key: A random key.
        integrator: The integrator that extends the trajectory.
        start: The initial point.
        step_size: The scalar step size.
        max_depth: The maximum number of doublings. It is static, because it sizes arrays.
        max_steps: A limit on the number of steps, which may be traced, or None.

    Returns:
        The selected point, the statistics and the depth of the tree.
    """
    dtype, initial_energy = step_size.dtype, start.energy

    def add_point(subtree: SubtreeState[Point], signed_step_size: Array) -> SubtreeState[Point]:
        statistics = subtree.statistics
        index = statistics.point_count + 1
        random_words = lax.cond(
            statistics.point_count % _RANDOM_BATCH_SIZE == 0,
            lambda: _sample_random_words(key, index),
            lambda: subtree.random_words,
        )
        uniform = (_get_random_word(random_words, index) >> 8).astype(dtype) * 2.0**-24

        point = integrator.step(subtree.last_point, signed_step_size)
        energy_error = compute_energy_error(initial_energy, point)
        weights, point_weight = _add_weight(subtree.weights, energy_error)
        is_candidate = uniform * weights.subtree < point_weight

        row = lax.population_count(index)
        previous_momentum = subtree.last_point.momentum
        checkpoints = jax.tree.map(
            lambda rows, value: _write_row(rows, row, value),
            subtree.checkpoints,
            UTurnCheckpoints(point.momentum, previous_momentum, subtree.momentum_sum),
        )
        momentum_sum = subtree.momentum_sum + point.momentum
        step_statistics = integrator.compute_step_statistics(point, energy_error)

        # Half of all spans are pairs, for which the six U-turn tests reduce to one dot product.
        squared_norm = jnp.sum(point.momentum**2)
        dot_product = jnp.sum(point.momentum * previous_momentum)
        completes_pair = index & 1 == 1
        is_pair_turning = dot_product + jnp.minimum(squared_norm, subtree.last_squared_norm) <= 0
        u_turn_row = jnp.where(completes_pair & is_pair_turning, row - 1, -1)
        u_turn_row = _find_u_turn(checkpoints, index, point.momentum, momentum_sum, u_turn_row)

        candidate = select(is_candidate, Candidate(point.state, point.energy), subtree.candidate)
        # The first point of a subtree always becomes the candidate, so its variate is unused.
        starts_subtree = index & statistics.point_count == 0
        return SubtreeState(
            last_point=point,
            last_squared_norm=squared_norm,
            momentum_sum=momentum_sum,
            checkpoints=checkpoints,
            u_turn_row=u_turn_row,
            random_words=random_words,
            weights=weights,
            candidate=candidate,
            merge_uniform=jnp.where(starts_subtree, uniform, subtree.merge_uniform),
            statistics=TrajectoryStatistics(
                point_count=index,
                gradient_count=statistics.gradient_count + step_statistics.gradient_count,
                acceptance_sum=statistics.acceptance_sum + step_statistics.acceptance_probability,
                is_divergent=energy_error > DIVERGENCE_THRESHOLD,
                failure=point.failure,
            ),
        )

    def can_double(tree: _TreeState[Point]) -> Array:
        point_count = tree.subtree.statistics.point_count
        is_within_limit = True if max_steps is None else 2 * point_count < max_steps
        return tree.subtree.can_continue & (tree.depth < max_depth) & is_within_limit

    def double_tree(tree: _TreeState[Point]) -> _TreeState[Point]:
        subtree = tree.subtree
        # The first direction need not be random, because the momentum distribution is symmetric.
        random_word = _get_random_word(subtree.random_words, subtree.statistics.point_count)
        is_reversed = random_word & 1 == 1
        near_point, far_point = select(
            is_reversed, (tree.far_point, subtree.last_point), (subtree.last_point, tree.far_point)
        )
        signed_step_size = jnp.where(is_reversed, -tree.signed_step_size, tree.signed_step_size)
        checkpoints, weights = subtree.checkpoints, subtree.weights
        subtree = subtree._replace(
            last_point=near_point,
            checkpoints=checkpoints._replace(
                momentum=_write_row(checkpoints.momentum, 0, far_point.momentum)
            ),
            weights=weights._replace(
                previous_tree=weights.previous_tree + weights.subtree,
                subtree=jnp.zeros_like(weights.subtree),
            ),
        )

        def needs_point(subtree: SubtreeState[Point]) -> Array:
            return subtree.can_continue & (subtree.statistics.point_count + 1 < 2 << tree.depth)

        subtree = lax.while_loop(
            needs_point, lambda subtree: add_point(subtree, signed_step_size), subtree
        )
        is_valid = (subtree.u_turn_row <= 0) & ~subtree.statistics.is_divergent
        # Biased progressive sampling favors the new subtree, which is farther from the start.
        weights = subtree.weights
        is_accepted = subtree.merge_uniform * weights.previous_tree < weights.subtree
        selected = select(is_valid & is_accepted, subtree.candidate, tree.selected)
        return _TreeState(subtree, far_point, signed_step_size, selected, tree.depth + 1)

    initial_candidate = Candidate(start.state, initial_energy)
    initial_tree = _TreeState(
        subtree=_init_subtree(start, initial_candidate, max_depth, dtype),
        far_point=start,
        signed_step_size=step_size,
        selected=initial_candidate,
        depth=jnp.int32(0),
    )
    tree = lax.while_loop(can_double, double_tree, initial_tree)
    return TrajectoryResult(tree.selected, tree.subtree.statistics, tree_depth=tree.depth)


def _init_subtree[Point: TrajectoryPoint](
    start: Point, candidate: Candidate, max_depth: int, dtype: jnp.dtype
) -> SubtreeState[Point]:
    zero = jnp.zeros((), dtype)
    rows = jnp.zeros((max_depth + 1, start.momentum.size), dtype)
    return SubtreeState(
        last_point=start,
        last_squared_norm=jnp.sum(start.momentum**2),
        momentum_sum=start.momentum,
        checkpoints=UTurnCheckpoints(rows, rows, rows),
        u_turn_row=jnp.int32(-1),
        random_words=jnp.zeros(_RANDOM_BATCH_SIZE, jnp.uint32),
        weights=_MultinomialWeights(min_energy_error=zero, previous_tree=zero + 1, subtree=zero),
        candidate=candidate,
        merge_uniform=zero,
        statistics=TrajectoryStatistics(
            point_count=jnp.int32(0),
            gradient_count=jnp.int32(0),
            acceptance_sum=zero,
            is_divergent=jnp.bool_(False),
            failure=start.failure,
        ),
    )


def _add_weight(
    weights: _MultinomialWeights, energy_error: Array
) -> tuple[_MultinomialWeights, Array]:
    """Add a point to the subtree, and return the new sums and the weight of that point."""
    min_energy_error = jnp.minimum(weights.min_energy_error, energy_error)
    rescaling = jnp.exp(min_energy_error - weights.min_energy_error)
    point_weight = jnp.exp(min_energy_error - energy_error)
    updated = _MultinomialWeights(
        min_energy_error=min_energy_error,
        previous_tree=rescaling * weights.previous_tree,
        subtree=rescaling * weights.subtree + point_weight,
    )
    return updated, point_weight


def _sample_random_words(key: Array, index: Array) -> Array:
    return jax.random.bits(jax.random.fold_in(key, index), (_RANDOM_BATCH_SIZE,), jnp.uint32)


def _get_random_word(random_words: Array, index: Array) -> Array:
    """Return a point's bits. The top 24 are its uniform variate; the last is the next direction."""
    return _read_row(random_words, index & (_RANDOM_BATCH_SIZE - 1))


def _read_row(rows: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)


def _write_row(rows: Array, index: ArrayLike, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(rows, row, index, 0, allow_negative_indices=False)


def _find_u_turn(
    checkpoints: UTurnCheckpoints,
    index: Array,
    last_momentum: Array,
    momentum_sum: Array,
    u_turn_row: Array,
) -> Array:
    """Test the spans of 4 or more points that end at point `index`, and return `u_turn_row`.

    There is one such span for each trailing 1 bit of `index` after the first. Besides the whole
    span, each half is tested together with the nearest point of the other half, as in Stan. These
    tests detect a U-turn between the halves, which is common on nearly isotropic targets.
    """

    def test_span(search: _UTurnSearch) -> _UTurnSearch:
        row = lax.population_count(index) - search.level - 1
        first = jax.tree.map(lambda rows: _read_row(rows, row), checkpoints)
        middle = jax.tree.map(lambda rows: _read_row(rows, row + 1), checkpoints)
        whole_sum = momentum_sum - first.prefix_sum
        first_half_sum = middle.prefix_sum - first.prefix_sum + middle.momentum
        second_half_sum = momentum_sum - middle.prefix_sum + middle.previous_momentum
        products = [
            whole_sum * first.momentum,
            whole_sum * last_momentum,
            first_half_sum * first.momentum,
            first_half_sum * middle.momentum,
            second_half_sum * middle.previous_momentum,
            second_half_sum * last_momentum,
        ]
        # A variadic reduction computes all six dot products in one pass.
        zeros = [jnp.zeros((), last_momentum.dtype)] * len(products)
        dot_products = lax.reduce(
            products, zeros, lambda left, right: list(map(lax.add, left, right, strict=True)), (0,)
        )
        return _UTurnSearch(
            level=search.level + 1,
            u_turn_row=jnp.where(reduce(lax.min, dot_products) <= 0, row, -1),
        )

    def has_untested_span(search: _UTurnSearch) -> Array:
        completes_span = ~index & ((2 << search.level) - 1) == 0
        return completes_span & (search.u_turn_row < 0)

    initial = _UTurnSearch(level=jnp.int32(1), u_turn_row=u_turn_row)
    return lax.while_loop(has_untested_span, test_span, initial).u_turn_row
