"""A likelihood written outside the package, with public imports only."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import special

import jaxmrf
from jaxmrf import models
from jaxmrf.priors import Normal


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ZeroTruncatedLikelihood(models.DiscreteLikelihood):
    """Binary items in a sample that excludes everyone who answered 0 to all of them."""

    name = "zero-truncated"

    def log_likelihood(self, density, position):
        patterns = np.array(list(itertools.product([0, 1], repeat=density.num_variables)))
        log_potentials = density.build_distribution(position).compute_log_potential(patterns[1:].T)
        log_normalizer = jax.nn.logsumexp(log_potentials)
        return density.sum_log_potentials(position) - density.num_rows * log_normalizer


PATTERNS = np.array(list(itertools.product([0, 1], repeat=3)))
COUNTS = np.array([0, 9, 8, 3, 7, 2, 9, 4])
CODES = np.repeat(PATTERNS, COUNTS, axis=0)
SLAB_SD = 0.5
OPTIONS = {"interaction_prior": Normal(SLAB_SD), "threshold_prior": Normal(1.0), "center": False}


@functools.cache
def compute_reference(is_truncated):
    """Compute the inclusion probabilities and mean weights by importance sampling of the prior."""
    rng, draw_count = np.random.default_rng(0), 1_000_000
    thresholds = rng.normal(0, 1, (draw_count, 3))
    weights = rng.normal(0, SLAB_SD, (draw_count, 3)) * (rng.random((draw_count, 3)) < 0.5)
    first, second = np.triu_indices(3, 1)
    logits = thresholds @ PATTERNS.T + 2 * weights @ (PATTERNS[:, first] * PATTERNS[:, second]).T
    support = slice(int(is_truncated), None)
    importance = special.softmax(special.log_softmax(logits[:, support], axis=1) @ COUNTS[support])
    effective_sample_size = 1 / np.sum(importance**2)
    assert effective_sample_size > 5000
    return importance @ (weights != 0), importance @ weights


def assert_matches_reference(inclusion_probabilities, weight_draws):
    expected_inclusion, expected_weights = compute_reference(is_truncated=True)
    np.testing.assert_allclose(inclusion_probabilities, expected_inclusion, atol=0.025)
    np.testing.assert_allclose(np.mean(weight_draws, axis=(0, 1)), expected_weights, atol=0.025)


def test_reference_distinguishes_the_truncated_likelihood_from_the_exact_one():
    truncated, _ = compute_reference(is_truncated=True)
    exact, _ = compute_reference(is_truncated=False)
    assert np.abs(truncated - exact).max() > 0.1


@pytest.mark.slow
def test_fit_with_custom_likelihood_matches_importance_sampling():
    result = jaxmrf.fit(
        CODES, likelihood=ZeroTruncatedLikelihood(), num_samples=5000, progress=False, **OPTIONS
    )
    assert_matches_reference(result.edges()["inclusion_probability"], result.draws["weights"])
    assert result.settings["likelihood"] == "zero-truncated"


@pytest.mark.slow
def test_sample_network_with_custom_likelihood_matches_importance_sampling():
    network = models.build(CODES, num_categories=2, likelihood=ZeroTruncatedLikelihood(), **OPTIONS)
    trace = jaxmrf.sample_network(network, update_method="adaptive-metropolis", num_samples=20_000)
    assert_matches_reference(trace.inclusion_probability, trace.draws["weights"])


@pytest.mark.slow
@pytest.mark.extended
def test_compare_with_custom_likelihood_recovers_each_groups_proportions():
    counts = np.array([50 * COUNTS, 50 * COUNTS[[0, 7, 6, 5, 4, 3, 2, 1]]])
    codes = np.vstack([np.repeat(PATTERNS, group_counts, axis=0) for group_counts in counts])
    groups = np.repeat(["a", "b"], counts.sum(axis=1))
    result = jaxmrf.compare(codes, groups, likelihood=ZeroTruncatedLikelihood(), progress=False)
    thresholds, weights = (result.draws[x].mean(axis=(0, 1)) for x in ("thresholds", "weights"))
    first, second = np.triu_indices(3, 1)
    logits = thresholds @ PATTERNS.T + 2 * weights @ (PATTERNS[:, first] * PATTERNS[:, second]).T
    # Six parameters saturate the seven observable patterns.
    expected = counts[:, 1:] / counts.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(special.softmax(logits[:, 1:], axis=1), expected, atol=0.02)


class UnregisteredLikelihood(models.DiscreteLikelihood):
    name = "unregistered"

    def log_likelihood(self, density, position):
        return density.sum_log_conditionals(position).sum()


@pytest.mark.parametrize(
    ("likelihood", "error", "message"),
    [
        ("unknown", ValueError, "one of 'calibrated', 'pseudo', 'exact', or a Discrete"),
        (np.sum, ValueError, "or a DiscreteLikelihood; got"),
        (ZeroTruncatedLikelihood, TypeError, "must be an instance"),
        (UnregisteredLikelihood(), TypeError, "registered as a pytree"),
    ],
)
def test_build_rejects_invalid_likelihood(likelihood, error, message):
    with pytest.raises(error, match=message):
        models.build(CODES, num_categories=2, likelihood=likelihood)


def test_build_rejects_custom_likelihood_without_discrete_variables():
    with pytest.raises(ValueError, match="every variable is continuous"):
        models.build(values=CODES, likelihood=ZeroTruncatedLikelihood())
