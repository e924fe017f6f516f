"""Hierarchical edge priors, tested against exact enumeration and on planted clusters."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxmrf
from jaxmrf.priors import BetaBernoulli, Dirichlet, Normal, StochasticBlock
from tests.oracle import DEFAULT_SLAB, ContinuousOracle, DiscreteOracle
from tests.support import (
    Z_LIMIT,
    assert_inclusion,
    assert_mean,
    simulate_measurements,
    simulate_survey,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended]

fit = functools.partial(jaxmrf.fit, progress=False)
ASSORTATIVE_PRIOR = StochasticBlock(
    a=3.0, b=1.0, a_between=0.5, b_between=2.0, concentration=0.7, rate=1.5
)
PRIORS = [BetaBernoulli(), BetaBernoulli(0.6, 2.5), StochasticBlock(), ASSORTATIVE_PRIOR]
FIVE_ITEMS = simulate_survey(60, [2, 3, 2, 2, 3])


def enumerate_assignments(prior, node_count):
    """For each B up to 10, yield every assignment of the nodes to B blocks and its probability."""
    for block_count in range(1, 11):
        assignments = np.array(list(itertools.product(range(block_count), repeat=node_count)))
        sizes = np.eye(block_count)[assignments].sum(axis=1)
        concentrations = np.full(block_count, prior.concentration)
        size_probabilities = stats.dirichlet_multinomial.pmf(sizes, concentrations, node_count)
        permutation_counts = special.factorial(node_count) / special.factorial(sizes).prod(axis=1)
        block_count_probability = stats.poisson.pmf(block_count - 1, prior.rate)
        yield assignments, block_count_probability * size_probabilities / permutation_counts


def enumerate_partitions(prior, node_count):
    """Return a Series of probabilities by partition, with each block labelled by its first node."""
    frames = []
    for assignments, probabilities in enumerate_assignments(prior, node_count):
        first_nodes = (assignments[:, :, None] == assignments[:, None]).argmax(axis=2)
        frames.append(pd.DataFrame(first_nodes).assign(probability=probabilities))
    return pd.concat(frames).groupby(list(range(node_count)))["probability"].sum()


@functools.cache
def compute_graph_probabilities(prior, node_count):
    """Return every graph, its prior probability, and the co-clustering probability."""
    rows, columns = np.triu_indices(node_count, 1)
    graphs = np.array(list(itertools.product([False, True], repeat=len(rows))))

    def compute_beta_bernoulli_pmf(edge_mask, a, b):
        included_counts = graphs[:, edge_mask].sum(axis=1)
        excluded_counts = edge_mask.sum() - included_counts
        return special.beta(a + included_counts, b + excluded_counts) / special.beta(a, b)

    if isinstance(prior, BetaBernoulli):
        return graphs, compute_beta_bernoulli_pmf(np.ones(len(rows), bool), prior.a, prior.b), 1.0
    probabilities, same_block_probability = 0, 0
    for blocks, partition_probability in enumerate_partitions(prior, node_count).items():
        same_block_probability += partition_probability * (blocks[0] == blocks[1])
        lower_blocks, upper_blocks = np.sort(np.array(blocks)[[rows, columns]], axis=0)
        joint_probabilities = partition_probability
        for lower, upper in set(zip(lower_blocks, upper_blocks, strict=True)):
            shapes = (prior.a, prior.b) if lower == upper else (prior.a_between, prior.b_between)
            edge_mask = (lower_blocks == lower) & (upper_blocks == upper)
            joint_probabilities *= compute_beta_bernoulli_pmf(edge_mask, *shapes)
        probabilities += joint_probabilities
    return graphs, probabilities / probabilities.sum(), same_block_probability


@pytest.mark.parametrize("prior", PRIORS, ids=str)
def test_prior_only_edge_counts_and_blocks_match_enumeration(prior):
    result = fit(FIVE_ITEMS, prior_only=True, edge_prior=prior, num_samples=25_000)
    graphs, probabilities, same_block_probability = compute_graph_probabilities(prior, 5)
    edge_counts = result.draws["indicators"].sum(axis=2)
    assert_mean(
        edge_counts[..., None] == np.arange(11), np.bincount(graphs.sum(axis=1), probabilities)
    )
    assert_inclusion(result, probabilities @ graphs, 0)
    reported_inclusion = result.prior_inclusion_probability.iloc[0, 1:]
    np.testing.assert_allclose(reported_inclusion, probabilities @ graphs[:, 0], atol=1e-4)
    edges = result.edges()
    assert (edges["log_bayes_factor"].abs() < Z_LIMIT * edges["log_bayes_factor_mcse"]).all()
    if isinstance(prior, BetaBernoulli):
        with pytest.raises(AttributeError, match="StochasticBlock"):
            _ = result.blocks
        return
    blocks = result.draws["blocks"]
    assert_mean(blocks[..., :1] == blocks[..., 1:], same_block_probability)
    assert result.blocks.coclustering.iloc[0, 3] == np.mean(blocks[..., 0] == blocks[..., 3])
    block_count_probabilities = prior.compute_block_count_probabilities(5)[blocks.max(axis=2), :6]
    assert_mean(block_count_probabilities, stats.poisson.pmf(np.arange(6), prior.rate))
    np.testing.assert_allclose(
        result.blocks.num_blocks.loc[1:6], block_count_probabilities.mean(axis=(0, 1))
    )


def set_graph_prior(prior, oracle):
    graphs, probabilities, _ = compute_graph_probabilities(prior, 3)
    oracle.enumerate_graphs = lambda _: (graphs, np.log(probabilities))
    return oracle


@pytest.mark.parametrize("prior", [PRIORS[1], ASSORTATIVE_PRIOR], ids=str)
def test_three_variable_posterior_matches_graph_enumeration(prior):
    table = simulate_survey(90, [2, 3, 4], correlation=0.3, seed=3)
    result = fit(table, edge_prior=prior, likelihood="pseudo", num_samples=20_000)
    oracle = DiscreteOracle(table.to_numpy(), [None] * 3, 1, DEFAULT_SLAB, Dirichlet(0.5), True)
    assert_inclusion(result, set_graph_prior(prior, oracle).compute_posterior(None)[0], 0.001)


@pytest.mark.parametrize("prior", [PRIORS[1], ASSORTATIVE_PRIOR], ids=str)
def test_joint_graph_prior_shifts_prior_inclusion_probability(prior):
    table = simulate_measurements(40, 3, correlation=0.35, seed=2)
    priors = {"edge_prior": prior, "graph_prior": "joint", "interaction_prior": Normal(1.0)}
    result = fit(table, update_method="gibbs", num_samples=20_000, **priors)
    oracle = ContinuousOracle(table.to_numpy(), Normal(1.0), 1, 1, np.log(3) / 2, False)
    assert_inclusion(result, set_graph_prior(prior, oracle).compute_posterior(None)[0], 0.002)
    effective_inclusion = result.prior_inclusion_probability.iloc[0, 1]
    assert effective_inclusion == pytest.approx(oracle.compute_prior_inclusion(None)[0], abs=0.01)
    assert effective_inclusion < special.expit(prior.compute_log_odds(range(3))[0]) - 0.05


def test_planted_clusters_are_recovered_in_column_order():
    rng, planted = np.random.default_rng(0), np.arange(15) % 3
    latent = 0.8 * rng.normal(size=(4000, 3))[:, planted] + rng.normal(size=(4000, 15))
    table = pd.DataFrame(latent).add_prefix("v")
    table[["v4", "v9", "v11"]] = table[["v4", "v9", "v11"]] > 0
    result = fit(table, edge_prior=StochasticBlock(), num_samples=500)
    num_blocks, coclustering, partition = result.blocks
    assert partition.to_dict() == dict(zip(table, planted, strict=True))
    np.testing.assert_allclose(coclustering, planted[:, None] == planted, atol=0.1)
    assert num_blocks.idxmax() == 3
    assert num_blocks.sum() == pytest.approx(1)
    assert "Block 1: v1, v4, v7, v10, v13" in result.summary()


@pytest.mark.parametrize(
    ("prior", "options"),
    [
        (BetaBernoulli, {"a": 0}),
        (BetaBernoulli, {"b": "1"}),
        (StochasticBlock, {"b_between": -1}),
        (StochasticBlock, {"rate": 1e6}),
    ],
)
def test_edge_prior_rejects_invalid_hyperparameter(prior, options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))} of {prior.__name__}"):
        prior(**options)
