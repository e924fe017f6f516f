"""The draws of one network, in the data's units."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxmrf.data import Table
from jaxmrf.data.parameters import NetworkParameters
from jaxmrf.models.edges import EdgeSet
from jaxmrf.results.conditionals import ConditionalDistributions
from jaxmrf.results.network import build_unit_free_networks

_MAX_BATCH_ELEMENTS = 2**22

# Maps a chain's index and a slice of its draws to matrices of shape (draw, q, q).
type _MatrixFunction = Callable[[int, slice], np.ndarray]


class NamedDraws(NamedTuple):
    """Draws of shape (chain, draw, quantity), with each quantity's name for use in messages."""

    values: np.ndarray
    names: Sequence[str]


class Draws(Mapping[str, np.ndarray]):
    """The draws by name, each with leading axes (chain, draw). `Fit.draws` lists the names.

    Each name that is not stored is a property of this class. "unit_free_weights", "precision" and
    "partial_correlations" are computed on first use. Below, q counts the continuous variables.

    Args:
        table: The fitted rows and their variables.
        stored_draws: The output of `arrange_draws`.
    """

    def __init__(self, table: Table, stored_draws: Mapping[str, np.ndarray]) -> None:
        self.table = table
        self.weights = stored_draws["weights"]
        self._stored_draws = stored_draws
        self._names = ["weights", "unit_free_weights", "indicators"]
        if table.discrete:
            self._names.append("thresholds")
        if table.discrete and table.continuous:
            self._names.append("means")
        if table.continuous:
            self._names += ["precision", "partial_correlations"]
        if "blocks" in stored_draws:
            self._names.append("blocks")

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(f"There are no draws of {name!r}. This model has {self._names}.")
        return self._stored_draws[name] if name in self._stored_draws else getattr(self, name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"Draws({', '.join(map(repr, self))})"

    @property
    def indicators(self) -> np.ndarray:
        """1 for an included edge. That is equivalent to a nonzero weight, so it is not stored."""
        return (self.weights != 0).view(np.int8)

    @cached_property
    def unit_free_weights(self) -> np.ndarray:
        (network,) = build_unit_free_networks([self])
        return network.stack_draws()

    @cached_property
    def thresholds(self) -> np.ndarray:
        table, thresholds = self.table, self._get_standardized("thresholds")
        if not table.continuous:
            return thresholds
        # Centring y added 2 s Σ_k w_ik ȳ_k to the logit of the category with score s.
        cross_edges = self._get_edges_to_continuous(~table.is_continuous)
        shifts = self.weights[:, :, cross_edges] @ self._sample_means
        # These are the free thresholds for which each category's logit equals its score.
        coefficients = [
            variable.threshold_labels if variable.baseline is None else [1, 0]
            for variable in table.discrete
        ]
        threshold_shifts = shifts.repeat(list(map(len, coefficients)), axis=2)
        return thresholds - 2 * threshold_shifts * np.concatenate(coefficients)

    @cached_property
    def means(self) -> np.ndarray:
        """The continuous variables' means, shape (chain, draw, q).

        A Gaussian model integrates them out, so they are its conditional means given the table,
        with each draw's imputed values.
        """
        return self._sample_means + self._sample_sds * self._get_standardized("means")

    @cached_property
    def precision(self) -> np.ndarray:
        return self._stack_matrices(self._compute_precision)

    @cached_property
    def partial_correlations(self) -> np.ndarray:
        return self._stack_matrices(self._compute_partial_correlations)

    @cached_property
    def conditionals(self) -> ConditionalDistributions:
        """The variables' full conditional distributions, with the chains pooled."""
        return ConditionalDistributions(
            table=self.table,
            weights=_pool_chains(self.weights),
            thresholds=_pool_chains(self._get_standardized("thresholds")),
            means=_pool_chains(self._get_standardized("means")),
            diagonal=_pool_chains(self._get_standardized("diagonal")),
        )

    def compute_mean_precision(self) -> np.ndarray:
        """Return the mean of `precision`, shape (q, q), without materializing its draws."""
        return self._average_matrices(self._compute_precision)

    def compute_mean_partial_correlations(self) -> np.ndarray:
        """Return the mean of `partial_correlations`, without materializing its draws."""
        return self._average_matrices(self._compute_partial_correlations)

    def get_parameters(self, chain: int, draw: int) -> NetworkParameters:
        """Return the parameters of one draw, in the form that simulation takes."""
        table, variable_count = self.table, len(self.table.variables)
        off_diagonal = 1 - np.eye(variable_count)
        weights = self.weights[chain, draw][EdgeSet(variable_count).index_matrix] * off_diagonal
        thresholds, precision = [], np.zeros((0, 0))
        if table.discrete:
            offsets = np.cumsum([len(variable.threshold_labels) for variable in table.discrete])
            thresholds = np.split(self.thresholds[chain, draw].astype(float), offsets[:-1])
        if table.continuous:
            precision = self._compute_precision(chain, slice(draw, draw + 1))[0].astype(float)
        return NetworkParameters(
            column_names=table.names,
            discrete=table.discrete,
            continuous_names=[variable.name for variable in table.continuous],
            thresholds=thresholds,
            weights=weights[np.ix_(~table.is_continuous, table.node_order)],
            means=self.means[chain, draw],
            precision=precision,
        )

    def iterate_node_parameters(self) -> Iterator[NamedDraws]:
        """Yield the standardized draws of every parameter other than the weights."""
        table = self.table
        if table.discrete:
            yield NamedDraws(self._get_standardized("thresholds"), format_threshold_names(table))
        if table.discrete and table.continuous:
            names = [f"the mean of {variable.name!r}" for variable in table.continuous]
            yield NamedDraws(self._get_standardized("means"), names)
        if table.continuous:
            names = [f"the precision of {variable.name!r}" for variable in table.continuous]
            yield NamedDraws(self._get_standardized("diagonal"), names)

    @property
    def _sample_means(self) -> np.ndarray:
        return np.array([variable.mean for variable in self.table.continuous])

    @property
    def _sample_sds(self) -> np.ndarray:
        return np.array([variable.sd for variable in self.table.continuous])

    @cached_property
    def _continuous_edges(self) -> np.ndarray:
        return self._get_edges_to_continuous(self.table.is_continuous)

    def _get_standardized(self, name: str) -> np.ndarray:
        """Return a standardized parameter, with an empty last axis if the model lacks it."""
        return self._stored_draws.get(f"standardised_{name}", self.weights[:, :, :0])

    def _get_edges_to_continuous(self, node_mask: np.ndarray) -> np.ndarray:
        """Return the index of the edge from each variable in `node_mask` to each continuous one."""
        return EdgeSet(len(node_mask)).index_matrix[np.ix_(node_mask, self.table.is_continuous)]

    def _compute_precision(self, chain: int, draws: slice) -> np.ndarray:
        # Subtraction from 0 gives an excluded edge 0.0, where negation would give -0.0.
        matrices = 0 - 2 * self.weights[chain, draws].take(self._continuous_edges, axis=1)
        nodes = np.arange(matrices.shape[1])
        diagonal = self._get_standardized("diagonal")[chain, draws]
        matrices[:, nodes, nodes] = diagonal / self._sample_sds**2
        return matrices

    def _compute_partial_correlations(self, chain: int, draws: slice) -> np.ndarray:
        precision = self._compute_precision(chain, draws)
        sqrt_diagonal = np.sqrt(np.diagonal(precision, axis1=1, axis2=2))
        off_diagonal = 0 - precision / sqrt_diagonal[:, :, None] / sqrt_diagonal[:, None]
        return np.where(np.eye(precision.shape[1], dtype=bool), 1, off_diagonal)

    def _iterate_batches(self) -> Iterator[tuple[int, slice]]:
        chain_count, draw_count = self.weights.shape[:2]
        batch_size = max(_MAX_BATCH_ELEMENTS // self._continuous_edges.size, 1)
        for chain in range(chain_count):
            for start in range(0, draw_count, batch_size):
                yield chain, slice(start, start + batch_size)

    def _stack_matrices(self, compute_matrices: _MatrixFunction) -> np.ndarray:
        shape = self.weights.shape[:2] + self._continuous_edges.shape
        stacked = np.empty(shape, self.weights.dtype)
        for chain, draws in self._iterate_batches():
            stacked[chain, draws] = compute_matrices(chain, draws)
        return stacked

    def _average_matrices(self, compute_matrices: _MatrixFunction) -> np.ndarray:
        batch_sums = [
            compute_matrices(chain, draws).sum(axis=0, dtype=float)
            for chain, draws in self._iterate_batches()
        ]
        return np.sum(batch_sums, axis=0) / math.prod(self.weights.shape[:2])


def format_threshold_names(table: Table) -> list[str]:
    """Return a name for each free threshold, for use in messages."""
    return [
        f"a threshold of {variable.name!r}"
        for variable in table.discrete
        for _ in variable.threshold_labels
    ]


def _pool_chains(draws: np.ndarray) -> np.ndarray:
    chain_count, draw_count, quantity_count = draws.shape
    return draws.reshape(chain_count * draw_count, quantity_count)


# `jax.tree` functions treat the draws as a dict, and return a dict.
jax.tree_util.register_pytree_node(
    Draws, lambda draws: ([dict(draws)], None), lambda _, children: next(iter(children))
)
