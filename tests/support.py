"""Simulated surveys, and comparisons whose tolerance is the Monte Carlo error."""

import jax
import numpy as np
import pandas as pd

from benchmarks.measure import compute_ess
from jaxmrf.models.config import ModelConfig

# The chance that a correct sampler fails one comparison is about 7 in a million.
Z_LIMIT = 4.5


def simulate_survey(num_rows, categories, correlation=0.4, seed=0):
    """Items with these numbers of categories, cut from normals with AR(1) correlation."""
    latent = _simulate_latent(num_rows, len(categories), correlation, seed)
    columns = {
        f"item{i}": np.digitize(latent[:, i], np.linspace(-2, 2, count + 1)[1:-1])
        for i, count in enumerate(categories)
    }
    return pd.DataFrame(columns)


def simulate_measurements(num_rows, num_columns, correlation=0.4, seed=0):
    """Z-scores with AR(1) correlation."""
    table = pd.DataFrame(_simulate_latent(num_rows, num_columns, correlation, seed)).add_prefix("y")
    return (table - table.mean()) / table.std()


def _simulate_latent(num_rows, num_columns, correlation, seed):
    lags = np.abs(np.subtract.outer(*[np.arange(num_columns)] * 2))
    rng = np.random.default_rng(seed)
    return rng.multivariate_normal(np.zeros(num_columns), correlation**lags, num_rows)


def build_model_config(num_continuous, **changes):
    """The defaults of `fit` with these changes, to build a model without it."""
    return ModelConfig(**changes).resolve_defaults(num_continuous, is_hamiltonian=True)


def estimate_mean_and_error(draws):
    """The mean of draws of shape (chain, draw, quantity), and its Monte Carlo error."""
    draws = np.asarray(draws, float)
    return draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)) / np.sqrt(compute_ess(draws))


def assert_mean(draws, expected, slack=0.0):
    """`slack` is the error of `expected` itself."""
    mean, error = estimate_mean_and_error(draws)
    np.testing.assert_array_less(np.abs(mean - expected), Z_LIMIT * error + slack + 1e-12)


def assert_same_mean(draws, other, slack=0.0):
    (mean, error), (other_mean, other_error) = (
        estimate_mean_and_error(draws),
        estimate_mean_and_error(other),
    )
    limit = Z_LIMIT * np.hypot(error, other_error) + slack + 1e-12
    np.testing.assert_array_less(np.abs(mean - other_mean), limit)


def assert_inclusion(result, expected, slack):
    """Both the indicators and the averaged conditional probabilities."""
    assert_mean(result.draws["indicators"], expected, slack)
    edges = result.edges()
    errors = np.abs(edges["inclusion_probability"] - expected)
    np.testing.assert_array_less(errors, Z_LIMIT * edges["inclusion_mcse"] + slack)


def assert_near_exact(figures, default_priors=True):
    """Check the result of `compare_with_exact`. The mean error is bounded only at the defaults."""
    if default_priors:
        assert figures["inclusion"].mean() <= 0.04
    bounds = {
        "inclusion": (0, 0.22),
        "edge SD": (0.9, 1.15),
        "thresholds SD": (0.9, 1.25),
        "item means SD": (0.9, 1.25),
        "thresholds shift": (0, 0.6),
        "item means shift": (0, 0.3),
    }
    for name, (lowest, highest) in bounds.items():
        assert lowest <= figures[name].min(), name
        assert figures[name].max() <= highest, name


def assert_gaussian_moments(draws, mean, covariance):
    centred = np.asarray(draws, float) - mean
    rows, columns = np.triu_indices(len(mean))
    assert_mean(centred, 0)
    assert_mean(centred[..., rows] * centred[..., columns], covariance[rows, columns])


def run_loop(step, state, num_steps, seed=0):
    """Scan a `step` as a user would. Gives the stacked states and infos."""

    def advance(state, key):
        state, info = step(key, state)
        return state, (state, info)

    return jax.lax.scan(advance, state, jax.random.split(jax.random.key(seed), num_steps))[1]
