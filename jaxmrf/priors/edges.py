"""Priors on the graph of p variables, which has E = p (p - 1) / 2 possible edges.

Every prior has two methods. `compute_log_odds` returns the marginal prior log odds of the edges in
the order of `np.triu_indices(p, 1)`; Bayes factors divide the posterior odds by these odds.
`build_hyperprior` returns the Gibbs update of the prior's unknown parameters, if it has any.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd
import scipy

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import get_array_module, pytree
from jaxmrf.priors.hyperpriors import BetaBernoulliHyperprior, StochasticBlockHyperprior

_MAX_BLOCK_RATE = 1000


@pytree
class Bernoulli:
    """Independent edges with fixed inclusion probabilities.

    Args:
        probability: One probability for all edges, or a symmetric (p, p) matrix whose diagonal is
            ignored. A DataFrame is aligned with the variables by its labels.

    Raises:
        TypeError: If `probability` is not numeric.
        ValueError: If a probability is not strictly between 0 and 1, or the matrix is not square
            and symmetric. The values of a DataFrame are checked once it has been aligned.
    """

    probability: npt.ArrayLike | pd.DataFrame = 0.5

    def __post_init__(self) -> None:
        description, shape = "The probability of Bernoulli", np.shape(self.probability)
        if not shape:
            validation.check_probability(description, self.probability)
        elif len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(
                f"{description} must be a number or a square matrix; got shape {shape}."
            )
        elif not isinstance(self.probability, pd.DataFrame):
            _read_edge_probabilities(self.probability)

    def compute_log_odds(self, variables: Sequence[Hashable]) -> np.ndarray:
        """Compute the prior log odds of inclusion.

        Args:
            variables: The p variable names.

        Returns:
            The log odds of each edge, shape (E,). They are NaN for an asymmetric traced matrix.

        Raises:
            ValueError: If the matrix is invalid, or does not match `variables` in shape or labels.
        """
        xp = get_array_module(self)
        matrix, node_count = self.probability, len(variables)
        if np.ndim(matrix) == 0:
            matrix = xp.full((node_count, node_count), matrix)
        if np.shape(matrix) != (node_count, node_count):
            raise ValueError(
                f"edge_prior or difference_prior has a matrix of shape {np.shape(matrix)}, but the "
                f"data have {node_count} variables. Pass a {node_count} × {node_count} matrix, or "
                "a scalar."
            )
        if isinstance(matrix, pd.DataFrame):
            for name in variables:
                if name not in matrix.index or name not in matrix.columns:
                    raise ValueError(
                        f"edge_prior or difference_prior has no row and column labelled {name!r}. "
                        "Label it with the data's column names, or pass a NumPy array in their "
                        "order."
                    )
            matrix = matrix.loc[list(variables), list(variables)]
        probabilities = _read_edge_probabilities(matrix)
        return xp.log(probabilities) - xp.log1p(-probabilities)

    def build_hyperprior(self, node_mask: np.ndarray) -> None:
        """Return None, because this prior has no unknown parameters."""
        return


@pytree
class BetaBernoulli:
    """Edges that share one unknown inclusion probability, which has a Beta(a, b) prior.

    Args:
        a: The first shape parameter, a pseudo-count of included edges.
        b: The second shape parameter, a pseudo-count of excluded edges.

    Raises:
        TypeError: If `a` or `b` is not a number.
        ValueError: If `a` or `b` is not positive and finite.
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        validation.check_positive("The a of BetaBernoulli", self.a)
        validation.check_positive("The b of BetaBernoulli", self.b)

    def compute_log_odds(self, variables: Sequence[Hashable]) -> np.ndarray:
        """Compute the marginal prior log odds of inclusion, log(a / b).

        Args:
            variables: The p variable names.

        Returns:
            The log odds of each edge, shape (E,).
        """
        xp = get_array_module(self)
        return xp.full(math.comb(len(variables), 2), xp.log(self.a) - xp.log(self.b), float)

    def build_hyperprior(self, node_mask: np.ndarray) -> BetaBernoulliHyperprior:
        """Build the Gibbs update of the inclusion probability.

        Args:
            node_mask: A boolean mask of the nodes whose edges inform the update, shape (p,).

        Returns:
            A pytree that implements the `Hyperprior` protocol.
        """
        beta_shapes = get_array_module(self).array([self.a, self.b], float)
        return BetaBernoulliHyperprior(beta_shapes=beta_shapes, node_mask=node_mask)


@pytree
class StochasticBlock:
    """A stochastic block model: each pair of the B blocks has its own inclusion probability.

    The partition of the nodes is a mixture of finite mixtures, in which a block may be empty. See
    Miller and Harrison, 2018, "Mixture Models With a Prior on the Number of Components".

    Args:
        a: The first shape parameter of the Beta prior within a block.
        b: The second shape parameter of the Beta prior within a block.
        a_between: The first shape parameter of the Beta prior between two blocks.
        b_between: The second shape parameter of the Beta prior between two blocks.
        concentration: The parameter α of the symmetric Dirichlet prior on the block proportions.
        rate: The mean λ of the Poisson prior on B - 1; at most 1,000.

    Raises:
        TypeError: If an argument is not a number, or is a JAX tracer.
        ValueError: If an argument is not positive and finite, or `rate` is above 1,000.
    """

    a: float = 1.0
    b: float = 1.0
    a_between: float = 1.0
    b_between: float = 1.0
    concentration: float = 1.0
    rate: float = 1.0

    def __post_init__(self) -> None:
        self._check_not_traced()
        for name, value in vars(self).items():
            validation.check_positive(f"The {name} of StochasticBlock", value)
        if self.rate > _MAX_BLOCK_RATE:
            raise ValueError(
                f"The rate of StochasticBlock must be at most {_MAX_BLOCK_RATE}; got {self.rate}."
            )

    def compute_log_odds(self, variables: Sequence[Hashable]) -> np.ndarray:
        """Compute the prior log odds of inclusion, marginal over blocks and probabilities.

        Args:
            variables: The p variable names.

        Returns:
            The log odds of each edge, shape (E,).

        Raises:
            TypeError: If the prior's parameters are JAX tracers.
        """
        self._check_not_traced()
        # Two nodes are in different blocks with probability α² V(2), and in the same block with
        # probability α (α + 1) V(1). That is also the order of the rows of `_beta_shapes`.
        log_v = scipy.special.logsumexp(self._compute_log_v_terms(2), axis=1)
        pair_probabilities = scipy.special.softmax(
            log_v[::-1] + np.log(self.concentration + np.arange(2))
        )
        beta_means = self._beta_shapes / self._beta_shapes.sum(axis=1, keepdims=True)
        inclusion, exclusion = pair_probabilities @ beta_means
        return np.full(math.comb(len(variables), 2), np.log(inclusion) - np.log(exclusion))

    def build_hyperprior(self, node_mask: np.ndarray) -> StochasticBlockHyperprior:
        """Build the Gibbs update of the block assignments and the inclusion probabilities.

        Args:
            node_mask: A boolean mask of the nodes whose edges inform the update, shape (p,).

        Returns:
            A pytree that implements the `Hyperprior` protocol.
        """
        node_count = len(node_mask)
        log_v = scipy.special.logsumexp(self._compute_log_v_terms(node_count), axis=1)
        gamma_offsets = np.column_stack([self._beta_shapes, self._beta_shapes.sum(axis=1)])
        edge_counts = np.arange(math.comb(node_count, 2) + 1)
        return StochasticBlockHyperprior(
            beta_shapes=self._beta_shapes,
            log_gamma_table=scipy.special.gammaln(gamma_offsets[:, :, None] + edge_counts),
            log_existing_block_weights=np.log(np.arange(node_count) + self.concentration),
            log_new_block_weights=np.log(self.concentration) + np.diff(log_v, prepend=log_v[0]),
            node_mask=node_mask,
        )

    def compute_block_count_probabilities(self, num_nodes: int) -> np.ndarray:
        """Compute P(B = k | t blocks are occupied).

        Args:
            num_nodes: The number of nodes, p.

        Returns:
            A matrix with a row for each t = 1, ..., p and a column for each k = 1, 2, ...,
            truncated where the Poisson tail is negligible.
        """
        return scipy.special.softmax(self._compute_log_v_terms(num_nodes), axis=1)

    @property
    def _beta_shapes(self) -> np.ndarray:
        return np.array([[self.a_between, self.b_between], [self.a, self.b]], float)

    def _check_not_traced(self) -> None:
        if get_array_module(self) is not np:
            raise TypeError(
                "The parameters of StochasticBlock cannot be traced. Construct the prior outside "
                "the transformed function, and close over it."
            )

    def _compute_log_v_terms(self, node_count: int) -> np.ndarray:
        """Return the log terms of Miller and Harrison's V(t), with rows t and columns k from 1.

        V(t) = Σ_k k! / (k - t)! · Γ(α k) / Γ(α k + p) · Poisson(k - 1). The constant factor e^-λ
        is omitted.
        """
        occupied_counts = np.arange(1, node_count + 1)[:, None]
        block_counts = np.arange(1, node_count + 3 * math.ceil(self.rate) + 50)
        total_concentrations = self.concentration * block_counts
        gammaln = scipy.special.gammaln
        log_terms = (
            np.log(block_counts)
            + (block_counts - 1) * np.log(self.rate)
            - gammaln(np.abs(block_counts - occupied_counts) + 1)
        )
        log_terms += gammaln(total_concentrations) - gammaln(total_concentrations + node_count)
        return np.where(block_counts >= occupied_counts, log_terms, -np.inf)


EdgePrior = Bernoulli | BetaBernoulli | StochasticBlock


def _read_edge_probabilities(matrix: npt.ArrayLike | pd.DataFrame) -> np.ndarray:
    """Validate a (p, p) matrix of probabilities, and return its upper triangle, shape (E,).

    A traced matrix cannot raise an error, so the result is NaN if it is asymmetric.
    """
    xp = get_array_module(matrix)
    values = xp.asarray(matrix, float)
    rows, columns = np.triu_indices(len(values), 1)
    upper = values[rows, columns]
    validation.check_probability("Each off-diagonal probability of Bernoulli", upper, scalar=False)
    lower = values[columns, rows]
    is_symmetric = xp.allclose(upper, lower, atol=0)
    if xp is np and not is_symmetric:
        edge = np.isclose(upper, lower, atol=0).argmin()
        raise ValueError(
            f"The probability matrix of Bernoulli must be symmetric; got {upper[edge]} at "
            f"[{rows[edge]}, {columns[edge]}] and {lower[edge]} at [{columns[edge]}, {rows[edge]}]."
        )
    return xp.where(is_symmetric, upper, np.nan)
