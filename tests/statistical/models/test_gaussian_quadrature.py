"""The Gaussian graphical model of three variables, against quadrature on all eight graphs."""

import functools

import numpy as np
import pytest
from scipy import special

import jaxmrf
from jaxmrf.priors import Bernoulli, BetaPrime, Cauchy, Exponential, Gamma
from tests.oracle import DEFAULT_SLAB, ContinuousOracle
from tests.support import assert_inclusion, assert_mean, simulate_measurements

# With few rows, a trajectory occasionally leaves the positive definite cone.
pytestmark = pytest.mark.filterwarnings("ignore:.*divergent transition")

TABLE = simulate_measurements(40, 3, correlation=0.35, seed=2)
EDGE_PROBABILITIES = np.array([[0, 0.3, 0.8], [0.3, 0, 0.5], [0.8, 0.5, 0]])
PRIORS = {
    "defaults": {},
    "cauchy": {"interaction_prior": Cauchy(0.5), "edge_prior": Bernoulli(EDGE_PROBABILITIES)},
    "gamma": {"diagonal_prior": Gamma(4.0, 3.0), "determinant_tilt": 0},
    "skewed": {
        "interaction_prior": BetaPrime(3.0, 1.5),
        "diagonal_prior": Gamma(0.6, 0.5),
        "determinant_tilt": 2,
    },
}
QUADRATURE_ERROR = 0.002
# The hierarchical prior is sampled approximately; the docs give the measured error.
HIERARCHICAL_ERROR = 0.01
SLOW_CASES = [
    *(
        (priors, graph_prior, {"update_method": "gibbs"})
        for priors in PRIORS
        for graph_prior in ("joint", "hierarchical")
    ),
    ("skewed", "joint", {}),
    ("defaults", "hierarchical", {"parameterization": "cholesky"}),
    ("defaults", "hierarchical", {"adaptation": "windowed", "chain_method": "vectorized"}),
    ("cauchy", "hierarchical", {"update_method": "adaptive-metropolis"}),
]


@functools.cache
def compute_reference(priors, graph_prior):
    """Return the oracle's posterior means and its prior inclusion probabilities."""
    options = PRIORS[priors]
    slab = options.get("interaction_prior", DEFAULT_SLAB)
    diagonal_prior = options.get("diagonal_prior") or Exponential(1 / getattr(slab, "scale", 1))
    oracle = ContinuousOracle(
        TABLE.to_numpy(),
        slab,
        shape=diagonal_prior.shape,
        rate=diagonal_prior.rate,
        tilt=options.get("determinant_tilt", np.log(3) / 2),
        hierarchical=graph_prior == "hierarchical",
    )
    matrix = EDGE_PROBABILITIES if "edge_prior" in options else np.full((3, 3), 0.5)
    probabilities = matrix[np.triu_indices(3, 1)]
    return oracle.compute_posterior(probabilities), oracle.compute_prior_inclusion(probabilities)


@pytest.mark.parametrize(
    ("priors", "graph_prior", "sampler"),
    [
        ("defaults", "hierarchical", {}),
        *(
            pytest.param(*case, marks=[pytest.mark.slow, pytest.mark.extended])
            for case in SLOW_CASES
        ),
    ],
    ids=str,
)
def test_three_variables_match_graph_enumeration(priors, graph_prior, sampler, record_property):
    expected, prior_inclusion = compute_reference(priors, graph_prior)
    assert np.sum((expected.inclusion > 0.1) & (expected.inclusion < 0.9)) >= 2
    options = PRIORS[priors] | sampler
    result = jaxmrf.fit(
        TABLE, graph_prior=graph_prior, num_samples=20_000, progress=False, **options
    )
    tolerance = HIERARCHICAL_ERROR if graph_prior == "hierarchical" else QUADRATURE_ERROR
    edges = result.edges()
    record_property("error", np.abs(edges["inclusion_probability"] - expected.inclusion).max())
    assert_inclusion(result, expected.inclusion, tolerance)
    assert_mean(result.draws["weights"], expected.weights, tolerance / 2)
    assert_mean(result.draws["precision"].diagonal(axis1=2, axis2=3), expected.others, tolerance)
    log_prior_odds = special.logit(edges["inclusion_probability"]) - edges["log_bayes_factor"]
    np.testing.assert_allclose(special.expit(log_prior_odds), prior_inclusion, atol=0.01)
