"""The models implemented again from their definitions, in NumPy, and integrated without MCMC.

They share no code with the package, and use the uncentered thresholds μ and means m. Densities are
evaluated on batches of S points.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from jaxmrf.priors import Cauchy, Dirichlet, Normal, Standardized, StudentT

# The documented default of `interaction_prior`.
DEFAULT_SLAB = Standardized(StudentT(0.35, 3))
# The log density outside the support. It is finite, so that an optimizer can backtrack from it.
LOG_ZERO = -1e10


class PosteriorMeans(NamedTuple):
    """The posterior means of the indicators, the weights and the other parameters."""

    inclusion: np.ndarray
    weights: np.ndarray
    others: np.ndarray


def compute_log_prior(prior, x):
    """Compute the log density of a Normal, Cauchy, StudentT or BetaPrime prior at `x`."""
    if isinstance(prior, Normal):
        return stats.norm.logpdf(x, scale=prior.scale)
    if isinstance(prior, Cauchy):
        return stats.cauchy.logpdf(x, scale=prior.scale)
    if isinstance(prior, StudentT):
        return stats.t.logpdf(x, prior.degrees_of_freedom, scale=prior.scale)
    return prior.a * x - (prior.a + prior.b) * np.logaddexp(0, x) - special.betaln(prior.a, prior.b)


def compute_slab_quantile(slab, probabilities):
    """Invert the CDF of a Normal, Cauchy, StudentT or BetaPrime slab."""
    if isinstance(slab, Normal):
        return slab.scale * stats.norm.ppf(probabilities)
    if isinstance(slab, Cauchy):
        return slab.scale * stats.cauchy.ppf(probabilities)
    if isinstance(slab, StudentT):
        return slab.scale * stats.t.ppf(probabilities, slab.degrees_of_freedom)
    return special.logit(stats.beta.ppf(probabilities, slab.a, slab.b))


def unwrap_slab(slab, score_sd):
    """Return the base slab and each edge's factor, such that weight times factor follows it."""
    endpoints = np.array(np.triu_indices(len(score_sd), 1))
    first_sd, second_sd = np.maximum(score_sd, 0.3)[endpoints]
    if isinstance(slab, Standardized):
        return slab.slab, 2 * first_sd * second_sd
    return slab, np.ones(len(first_sd))


def compute_log_slab(slab, score_sd, edges):
    """Compute the log density of each weight in `edges`, shape (S, E)."""
    base_slab, factors = unwrap_slab(slab, score_sd)
    return compute_log_prior(base_slab, edges * factors) + np.log(factors)


def to_symmetric_matrices(edges, size):
    """Convert edge values, shape (S, E), to matrices of shape (S, size, size)."""
    rows, columns = np.triu_indices(size, 1)
    matrices = np.zeros((len(edges), size, size))
    matrices[:, rows, columns] = matrices[:, columns, rows] = edges
    return matrices


def get_likelihood_weight(result):
    """Return the oracle's `weight` for a fit. Rounding lets fits of one table share an oracle."""
    settings = result.settings
    return None if settings["likelihood"] == "exact" else round(settings["likelihood_weight"], 4)


def integrate_logdensity(logdensity, start, free, log2_nodes):
    """Integrate a density over the `free` coordinates, with the others at 0.

    The method is quasi-Monte Carlo quadrature on 2 ** `log2_nodes` nodes, which follow a
    heavy-tailed Laplace approximation. The search for its mode begins at `start`.

    Returns:
        The log integral, and the mean of all coordinates.
    """
    embedding = np.eye(len(free))[free]

    def compute_loss(point):
        return -logdensity(point[None] @ embedding)[0]

    def compute_gradient(point):
        steps = 1e-5 * np.eye(len(point))
        shifted_points = np.vstack([point + steps, point - steps])
        forward, backward = np.split(logdensity(shifted_points @ embedding), 2)
        return (backward - forward) / 2e-5

    mode = optimize.minimize(compute_loss, start[free], jac=compute_gradient).x
    hessian = optimize.approx_fprime(mode, compute_gradient, 1e-4)
    factor = np.linalg.cholesky(np.linalg.inv(hessian))
    nodes, node_logdensities = _build_quadrature_nodes(mode.size, log2_nodes)
    points = (mode + nodes @ factor.T) @ embedding
    log_weights = logdensity(points) - node_logdensities + np.log(np.diag(factor)).sum()
    return special.logsumexp(log_weights), special.softmax(log_weights) @ points


@functools.cache
def _build_quadrature_nodes(dimension, log2_nodes):
    nodes = stats.t.ppf(stats.qmc.Sobol(dimension, seed=0).random_base2(log2_nodes), df=6)
    return nodes, stats.t.logpdf(nodes, df=6).sum(axis=1)


class GraphEnumerationOracle:
    """A posterior that is integrated on every graph in turn.

    A subclass defines `slab`, `score_sd`, `logdensity(others, edges)`, and `initial_others`, where
    the mode search starts for the parameters that are not edge weights.
    """

    log2_nodes = 15

    def compute_log_normalizer(self, graph):
        return 0

    def enumerate_graphs(self, edge_probabilities):
        """Return every graph, and the log of its nominal prior divided by its normalizer."""
        graphs = np.array(list(itertools.product([False, True], repeat=len(edge_probabilities))))
        factors = np.where(graphs, edge_probabilities, 1 - edge_probabilities)
        log_normalizers = [self.compute_log_normalizer(graph) for graph in graphs]
        return graphs, np.log(factors).sum(axis=1) - log_normalizers

    def compute_posterior(self, edge_probabilities):
        """Compute the `PosteriorMeans` under these prior inclusion probabilities."""
        graphs, log_priors = self.enumerate_graphs(edge_probabilities)
        log_evidence, means = zip(*map(self._integrate_graph, graphs), strict=True)
        probabilities = special.softmax(log_evidence + log_priors)
        others, weights = np.split(probabilities @ np.array(means), [len(self.initial_others)])
        return PosteriorMeans(inclusion=probabilities @ graphs, weights=weights, others=others)

    def _integrate_graph(self, graph):
        num_others = len(self.initial_others)
        free = np.concatenate([np.ones(num_others, bool), graph])

        def compute_log_joint(points):
            others, edges = np.split(points, [num_others], axis=1)
            log_slab = compute_log_slab(self.slab, self.score_sd, edges)[:, graph].sum(axis=1)
            return self.logdensity(others, edges) + log_slab

        start = np.pad(self.initial_others, (0, len(graph)))
        return integrate_logdensity(compute_log_joint, start, free, self.log2_nodes)


class DiscreteOracle(GraphEnumerationOracle):
    """The ordinal Markov random field.

    Args:
        codes: The categories, counted from 0, shape (n, p).
        baselines: The baseline code of each Blume-Capel variable, and None for the others.
        weight: The exponent of the pseudolikelihood, or None for the exact likelihood.
        slab: The prior of an included weight.
        threshold_prior: The prior of the thresholds.
        center: Whether that prior applies to the centered thresholds.
    """

    def __init__(self, codes, baselines, weight, slab, threshold_prior, center):
        self.codes = codes
        self.weight = weight
        self.slab = slab
        self.threshold_prior = threshold_prior
        self.center = center
        self.rows, self.counts = np.unique(codes, axis=0, return_counts=True)
        baseline_codes = np.array([baseline or 0 for baseline in baselines])
        self.row_scores = self.rows - baseline_codes
        self.mean_scores = codes.mean(axis=0) - baseline_codes
        self.scores = [
            np.arange(max_code + 1) - baseline
            for max_code, baseline in zip(codes.max(axis=0), baseline_codes, strict=True)
        ]
        self.designs = [
            np.eye(len(scores))[1:] if baseline is None else np.array([scores, scores**2], float)
            for scores, baseline in zip(self.scores, baselines, strict=True)
        ]
        # These are the indices at which each variable's thresholds end.
        self.splits = np.cumsum([len(design) for design in self.designs])
        self.endpoints = np.triu_indices(codes.shape[1], 1)

    @functools.cached_property
    def score_sd(self):
        return self.codes.std(axis=0, ddof=1)

    @property
    def initial_others(self):
        return np.zeros(self.splits[-1])

    def logdensity(self, thresholds, edges, linear=None, quadratic=None):
        """Compute the log posterior without the slab, shape (S,).

        Args:
            thresholds: The free main effects, shape (S, effects).
            edges: The weights, shape (S, E).
            linear: An extra coefficient of each variable's score, shape (S, p).
            quadratic: An extra coefficient of its square, shape (S, p).
        """
        weights = to_symmetric_matrices(edges, len(self.scores))
        total, main_logits = 0, []
        for node, effects in enumerate(np.split(thresholds, self.splits[:-1], axis=1)):
            scores, design = self.scores[node], self.designs[node]
            extra_logits = 0
            if linear is not None:
                extra_logits = linear[:, [node]] * scores + quadratic[:, [node]] * scores**2
            main_logits.append(effects @ design + extra_logits)
            if self.weight:
                rest_scores = 2 * weights[:, node] @ self.row_scores.T
                logits = main_logits[node][:, None] + rest_scores[:, :, None] * scores
                log_probabilities = special.log_softmax(logits, axis=2)
                observed = log_probabilities[:, np.arange(len(self.rows)), self.rows[:, node]]
                total += self.weight * observed @ self.counts
            if self.center:
                centering = 2 * (weights[:, node] @ self.mean_scores)[:, None] * scores
                effects = effects + (extra_logits + centering) @ np.linalg.pinv(design)
            if isinstance(self.threshold_prior, Dirichlet):
                log_probabilities = special.log_softmax(effects @ design, axis=1)
                total += self.threshold_prior.concentration * log_probabilities.sum(axis=1)
            else:
                total += compute_log_prior(self.threshold_prior, effects).sum(axis=1)
        if self.weight is None:
            return total + self._compute_exact_log_likelihood(main_logits, edges)
        return total

    def _compute_exact_log_likelihood(self, main_logits, edges):
        """Normalize over every pattern, given each variable's logits of shape (S, categories)."""
        num_categories = [len(scores) for scores in self.scores]
        patterns = np.array(list(itertools.product(*map(range, num_categories))))
        scores = patterns + [scores[0] for scores in self.scores]
        first, second = self.endpoints
        energies = 2 * edges @ (scores[:, first] * scores[:, second]).T
        energies += sum(
            logits[:, codes] for logits, codes in zip(main_logits, patterns.T, strict=True)
        )
        observed = np.ravel_multi_index(self.rows.T, num_categories)
        return special.log_softmax(energies, axis=1)[:, observed] @ self.counts


class ContinuousOracle(GraphEnumerationOracle):
    """The Gaussian model, or the mixed one with its discrete nodes first.

    The parameters other than the edge weights are μ, m and the diagonal of K.

    Args:
        y: The z-scores, shape (n, q).
        slab: The prior of an included weight.
        shape: The shape of the Gamma prior of K_ii / 2.
        rate: Its rate.
        tilt: The exponent of |K| in the prior.
        hierarchical: Whether the graph prior is the hierarchical one, and not the joint one.
        mixed: For a mixed model, the `DiscreteOracle` of the discrete variables, their scores of
            shape (n, p), and the prior of the means.
    """

    def __init__(self, y, slab, shape, rate, tilt, hierarchical, mixed=None):
        self.y = y
        self.slab = slab
        self.tilt = tilt
        self.hierarchical = hierarchical
        self.diagonal_prior = stats.gamma(shape, scale=1 / rate)
        self.discrete, self.scores, self.means_prior = mixed or (None, y[:, :0], None)
        self.num_discrete = self.scores.shape[1]
        self.num_continuous = y.shape[1]
        self.endpoints = np.triu_indices(self.num_discrete + self.num_continuous, 1)
        self.initial_others = np.ones(self.num_continuous)
        if mixed:
            self.log2_nodes = 13  # There are up to 64 graphs.
            self.initial_others = np.concatenate(
                [self.discrete.initial_others, np.zeros(self.num_continuous), self.initial_others]
            )

    @functools.cached_property
    def score_sd(self):
        discrete_sd = self.discrete.score_sd if self.num_discrete else []
        return np.append(discrete_sd, np.ones(self.num_continuous))

    def logdensity(self, others, edges):
        """Compute the log posterior without the slab, shape (S,)."""
        p, q = self.num_discrete, self.num_continuous
        weights = to_symmetric_matrices(edges, p + q)
        precision = others[:, -q:, None] * np.eye(q) - 2 * weights[:, p:, p:]
        is_positive_definite = np.linalg.eigvalsh(precision)[:, 0] > 0
        precision[~is_positive_definite] = np.eye(q)
        total = self.diagonal_prior.logpdf(precision.diagonal(axis1=1, axis2=2) / 2).sum(axis=1)
        # The Gaussian model integrates its mean out, which costs one degree of freedom.
        degrees_of_freedom = len(self.y) - (p == 0)
        total += (self.tilt + degrees_of_freedom / 2) * np.linalg.slogdet(precision)[1]
        residuals = self.y[None]
        if p:
            thresholds, means = others[:, : -2 * q], others[:, -2 * q : -q]
            cross_weights = weights[:, :p, p:]
            slopes = 2 * cross_weights @ np.linalg.inv(precision)
            residuals = self.y - means[:, None] - self.scores @ slopes
            marginal_weights = weights[:, :p, :p] + slopes @ cross_weights.mT
            total += self.discrete.logdensity(
                thresholds,
                marginal_weights[:, *self.discrete.endpoints],
                linear=2 * (cross_weights @ means[:, :, None])[:, :, 0],
                quadratic=marginal_weights.diagonal(axis1=1, axis2=2),
            )
            centered_means = means + self.discrete.center * self.scores.mean(axis=0) @ slopes
            total += compute_log_prior(self.means_prior, centered_means).sum(axis=1)
        total -= np.sum(precision * (residuals.mT @ residuals), axis=(1, 2)) / 2
        return np.where(is_positive_definite, total, LOG_ZERO)

    def compute_prior_inclusion(self, edge_probabilities):
        """Compute the effective prior inclusion probabilities of the Gaussian model."""
        graphs, log_priors = self.enumerate_graphs(edge_probabilities)
        log_masses = [self._integrate_prior(tuple(graph)) for graph in graphs]
        return special.softmax(log_priors + log_masses) @ graphs

    def compute_log_normalizer(self, graph):
        if not self.hierarchical:
            return 0
        is_continuous_edge = self.endpoints[0] >= self.num_discrete
        return self._integrate_prior(tuple(graph[is_continuous_edge]))

    @functools.cache  # noqa: B019
    def _integrate_prior(self, graph):
        """Compute log Z(G): the mean of |K|^δ, or 0 if K is indefinite, under untilted priors."""
        q = self.num_continuous
        rows, columns = np.triu_indices(q, 1)
        uniforms = stats.qmc.Sobol(q + len(rows), seed=0).random_base2(17)
        precision = 2 * self.diagonal_prior.ppf(uniforms[:, :q])[:, :, None] * np.eye(q)
        base_slab, factors = unwrap_slab(self.slab, np.ones(q))
        entries = -2 * compute_slab_quantile(base_slab, uniforms[:, q:]) / factors * graph
        precision[:, rows, columns] = precision[:, columns, rows] = entries
        eigenvalues = np.linalg.eigvalsh(precision)
        determinants = eigenvalues[eigenvalues[:, 0] > 0].prod(axis=1)
        return np.log(np.sum(determinants**self.tilt))
