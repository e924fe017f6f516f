"""Two correlated columns that compete for one weak edge to a third."""

import numpy as np
import pandas as pd
import pytest

import jaxmrf
from jaxmrf.priors import Bernoulli, Dirichlet, Exponential, Normal
from tests.oracle import DEFAULT_SLAB, ContinuousOracle, DiscreteOracle
from tests.support import assert_inclusion, assert_mean, assert_same_mean

pytestmark = pytest.mark.slow

EDGE_PROBABILITIES = np.array([[0, 0.5, 0.3], [0.5, 0, 0.7], [0.3, 0.7, 0]])
ORACLE_ERROR = 0.004


def simulate_correlated_pair(num_rows, strength, num_columns=3):
    """Return z-scores whose first two columns correlate at -0.88.

    The correlation of the last column with either is `strength` standard errors from 0.
    """
    noise = np.random.default_rng(0).normal(size=(num_rows, num_columns))
    columns = np.linalg.qr(noise - noise.mean(axis=0))[0]
    columns[:, 1] = -0.88 * columns[:, 0] + 0.475 * columns[:, 1]
    columns[:, -1] += strength / num_rows**0.5 * (columns[:, 0] - columns[:, 1]) / 1.88
    return columns / columns.std(axis=0, ddof=1)


def fit_array(table, **options):
    return jaxmrf.fit(pd.DataFrame(table), progress=False, **options)


def assert_matches_oracle(result, oracle):
    expected = oracle.compute_posterior(EDGE_PROBABILITIES[np.triu_indices(3, 1)])
    weak_edges = result.draws["indicators"][..., np.argsort(expected.inclusion)[:2]]
    has_swapped = np.all(weak_edges[:, 1:] != weak_edges[:, :-1], axis=2)
    assert has_swapped.mean() > 0.05
    assert_inclusion(result, expected.inclusion, ORACLE_ERROR)
    assert_mean(result.draws["weights"], expected.weights, ORACLE_ERROR / 10)


def build_discrete_oracle(codes):
    return DiscreteOracle(
        codes,
        baselines=[None] * codes.shape[1],
        weight=1,
        slab=DEFAULT_SLAB,
        threshold_prior=Dirichlet(0.5),
        center=True,
    )


@pytest.mark.extended
@pytest.mark.parametrize(
    ("slab", "options"),
    [
        (Normal(1.0), {}),
        (Normal(1.0), {"parameterization": "cholesky"}),
        (Normal(5.0), {"update_method": "gibbs", "num_samples": 50_000}),
    ],
    ids=str,
)
def test_continuous_pair_mixes_and_matches_graph_enumeration(slab, options):
    values = simulate_correlated_pair(20_000, 7)
    priors = {"interaction_prior": slab, "diagonal_prior": Exponential(1.0)}
    result = fit_array(values, edge_prior=Bernoulli(EDGE_PROBABILITIES), **priors, **options)
    assert result.edges()["ess"].min() > 400
    oracle = ContinuousOracle(values, slab, shape=1, rate=1, tilt=np.log(3) / 2, hierarchical=True)
    assert_matches_oracle(result, oracle)


def test_ordinal_pair_with_unequal_sds_matches_graph_enumeration():
    # The third item depends on the others' z-scores equally.
    latent = simulate_correlated_pair(1500, 0)
    pair = np.column_stack([np.digitize(latent[:, 0], [-0.8, 0, 0.8]), latent[:, 1] > latent[:, 0]])
    probability = 0.5 + 0.035 * (pair - pair.mean(axis=0)) @ ([1, -1] / pair.std(axis=0))
    order = np.argsort(probability)
    third = np.diff(np.floor(np.cumsum(probability[order])), prepend=0)
    codes = np.column_stack([pair[order], third]).astype(int)
    result = fit_array(
        codes, edge_prior=Bernoulli(EDGE_PROBABILITIES), likelihood="pseudo", num_samples=10_000
    )
    assert_matches_oracle(result, build_discrete_oracle(codes))


@pytest.mark.extended
def test_continuous_pair_with_discrete_neighbor_matches_graph_enumeration():
    values = simulate_correlated_pair(1500, 7)
    codes, z_scores = (values[:, 2:] > 0).astype(int), values[:, :2]
    result = fit_array(
        np.hstack([codes, z_scores]), edge_prior=Bernoulli(EDGE_PROBABILITIES), num_samples=5000
    )
    mixed = build_discrete_oracle(codes), codes, Normal(1.0)
    oracle = ContinuousOracle(
        z_scores, DEFAULT_SLAB, shape=1, rate=1, tilt=np.log(2) / 2, hierarchical=True, mixed=mixed
    )
    assert_matches_oracle(result, oracle)


@pytest.mark.extended
def test_swaps_preserve_hierarchical_prior_when_one_variable_is_a_hub(monkeypatch):
    values = simulate_correlated_pair(1200, 4, num_columns=10)
    values[:, 2:-1] += 0.3 * values[:, :1]
    values[:, -1] += 0.2 * values[:, 2:6].sum(axis=1) - 0.24 * values[:, 0]
    options = {"update_method": "gibbs", "num_samples": 50_000}
    with_swaps = fit_array(values, **options).draws["indicators"]
    monkeypatch.setattr("jaxmrf.models.assembly.MIN_ROWS_FOR_SWAPS", np.inf)
    without_swaps = fit_array(values, **options).draws["indicators"]
    assert_same_mean(with_swaps, without_swaps, ORACLE_ERROR)
