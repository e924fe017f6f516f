"""The contract between a model and the likelihood of its discrete variables.

Shapes use p discrete variables, E edges between them, and a flat position of length d.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jax import Array

from jaxmrf.kernels.elementwise import sweep_coordinates
from jaxmrf.models.discrete.curvature import HessianMetric
from jaxmrf.models.discrete.dense_curvature import build_dense_hessian_metric
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.discrete.distribution import AnyArray, PairwiseDistribution
from jaxmrf.models.discrete.flips import EdgeUpdate, FlipProposal, flip_edges_sequentially
from jaxmrf.models.protocols import GraphModel


class PilotFit(NamedTuple):
    """The discrete variables of one group at a mode, with any continuous ones integrated out.

    Attributes:
        density: Their data and priors.
        distribution: Their joint distribution at the mode.
    """

    density: DiscreteDensity
    distribution: PairwiseDistribution


# Finds the mode on the complete graph under a likelihood and its weight. There is one result for
# each group.
type PilotFn = Callable[[DiscreteLikelihood, float], list[PilotFit]]


class Calibration(NamedTuple):
    """What a likelihood estimated from the data before sampling.

    Attributes:
        likelihood: The likelihood to sample with. It holds any state that it needs later.
        weight: The power of the likelihood, a scalar.
        weight_estimated: Whether `weight` is an estimate and not a default, a boolean scalar.
    """

    likelihood: DiscreteLikelihood
    weight: Any
    weight_estimated: Any = False


class PostprocessedDraws(NamedTuple):
    """The final `draws`, and the boolean scalar `thresholds_corrected`."""

    draws: dict[str, Any]
    thresholds_corrected: Any = False


@runtime_checkable
class DiscreteLikelihood(Protocol):
    """The likelihood of the discrete variables of a network, with the updates that suit it.

    To write one, subclass this protocol, register the class as a pytree, and define `name` and
    `log_likelihood`. The other members have defaults, which are valid for any log likelihood that
    is concave and twice differentiable; override them for speed. Pass an instance as `likelihood=`
    to `fit`, `compare` or `models.build`.

    Read the data from the `density` argument, because it differs between groups and changes with
    imputation. Array fields are traced, and static fields are part of the compiled program.

    A fit calls `calibrate`, then `specialize` for each group, then the methods that take a
    `density` under `jit`, and finally `postprocess_draws`.
    """

    @property
    @abstractmethod
    def name(self) -> str:
        """The name that a result's `settings` and summary show."""

    @property
    def is_node_separable(self) -> bool:
        """Whether `log_likelihood` returns one term for each variable.

        Term i must then depend only on the main effects and the weights of variable i, and read the
        rows only through `density.sum_log_conditionals`. A comparison uses this to flip all the
        differences of a matching in one pass.
        """
        return False

    @property
    def information_ratio(self) -> float:
        """The power of the pseudolikelihood that has about this likelihood's information.

        It affects only metrics and proposals. The default suits the full likelihood, since the
        pseudolikelihood counts each edge in two conditionals.
        """
        return 0.5

    @property
    def supports_edge_swaps(self) -> bool:
        """Whether a model may also swap edges between correlated variables."""
        return True

    @abstractmethod
    def log_likelihood(self, density: DiscreteDensity, position: Array) -> Array:
        """Compute the log likelihood up to a constant, without the prior or the weight.

        Args:
            density: The data, and the layout of the position.
            position: Shape (d,).

        Returns:
            A scalar, or shape (p,) if `is_node_separable`.
        """

    def get_initial_weight(self, num_variables: int) -> float:
        """Return the power of the likelihood of `num_variables` variables before `calibrate`."""
        return 1.0

    def calibrate(
        self, fit_pilot: PilotFn, num_variables: int, group_sizes: np.ndarray | None
    ) -> Calibration:
        """Estimate what the likelihood needs before sampling. The default estimates nothing.

        Args:
            fit_pilot: Finds the mode under a likelihood and a weight. Its results may be traced.
            num_variables: p.
            group_sizes: The number of rows in each group, or None without groups.
        """
        return Calibration(self, self.get_initial_weight(num_variables))

    def specialize(
        self, *, num_categories: tuple[int, ...], has_missing_values: bool, weight: float | Array
    ) -> DiscreteLikelihood:
        """Return the likelihood that the density of a table stores and evaluates.

        Args:
            num_categories: The number of categories of each variable, as Python integers.
            has_missing_values: Whether cells are imputed.
            weight: The power of the likelihood. It may be traced unless cells are imputed.

        Raises:
            ValueError: If the likelihood does not support such a table.
        """
        return self

    def build_metric(self, density: DiscreteDensity, position: Array) -> HessianMetric:
        """Build the metric from the curvature of `density` at `position`, shape (d,)."""
        return build_dense_hessian_metric(density, position)

    def update_edges(
        self,
        key: Array,
        density: DiscreteDensity,
        metric: HessianMetric,
        position: Array,
        indicators: Array,
        log_prior_odds: Array,
    ) -> EdgeUpdate:
        """Update the indicators and the position, leaving their joint posterior invariant.

        The default proposes to flip each edge in turn, and evaluates the likelihood twice for each.

        Args:
            key: A random key.
            density: The target.
            metric: The result of `build_metric` at the mode.
            position: Shape (d,).
            indicators: Booleans of shape (E,).
            log_prior_odds: Each edge's log prior odds of inclusion, shape (E,).
        """
        _, edges = density.split(position)
        proposals = FlipProposal.draw(key, edges, indicators, log_prior_odds)
        position, log_ratios = flip_edges_sequentially(density, metric, position, proposals)
        return proposals.build_update(position, indicators, log_ratios)

    def update_coordinates(
        self,
        key: Array,
        density: DiscreteDensity,
        metric: HessianMetric,
        position: Array,
        active: Array,
        proposal_sd: Array,
    ) -> tuple[Array, Array]:
        """Make one normal random-walk Metropolis proposal for each active coordinate.

        Args:
            key: A random key.
            density: The target.
            metric: The result of `build_metric` at the mode.
            position: Shape (d,).
            active: Which coordinates move, shape (d,).
            proposal_sd: Shape (d,).

        Returns:
            The new position and each coordinate's acceptance probability, both of shape (d,).
        """
        return sweep_coordinates(key, density.logdensity, position, active, proposal_sd)

    def postprocess_draws(
        self, model: GraphModel, draws: Mapping[str, AnyArray]
    ) -> PostprocessedDraws:
        """Transform the draws after sampling, without modifying them. The default keeps them.

        Args:
            model: The model that was sampled.
            draws: Arrays with leading axes (chain, draw), and then a group axis in a comparison.
                They include "weights", and μ and τ as "thresholds" and "centred", both (p, K). A
                mixed model adds "marginal_weights", (E,), and imputation adds "count_changes",
                (C, p), its change of the category counts.
        """
        return PostprocessedDraws(dict(draws))
