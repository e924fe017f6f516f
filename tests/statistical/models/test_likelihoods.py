"""The enumerated likelihood's normalizer, and the calibrated likelihood against the exact one."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxmrf
from benchmarks.enumeration import Enumeration
from benchmarks.versus_exact import compare_with_exact, encode_categories
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.patterns import ResponsePatterns
from jaxmrf.priors import Normal
from tests.support import assert_near_exact, simulate_measurements, simulate_survey

pytestmark = [pytest.mark.slow, pytest.mark.extended]

fit = functools.partial(jaxmrf.fit, progress=False)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("sizes", [[4], [2, 5], [3, 2, 4, 2, 2, 3, 2, 5, 2]], ids=str)
@pytest.mark.parametrize("scale", [0.3, 300.0])
def test_log_normalizer_and_gradient_match_brute_force(sizes, scale):
    rng, size = np.random.default_rng(0), len(sizes)
    category_mask = np.arange(max(sizes))[:, None] < sizes
    logits = np.where(category_mask, rng.normal(size=category_mask.shape), -np.inf)
    weights, center = np.triu(rng.normal(0, scale, (size, size)), 1), rng.random(size)
    weights += weights.T
    value, gradients = jax.jit(
        jax.value_and_grad(ResponsePatterns(tuple(sizes)).compute_log_normalizer)
    )(PairwiseDistribution(logits, weights, center))
    patterns = Enumeration(sizes).patterns
    scores = patterns - center
    log_potentials = logits[patterns, np.arange(size)].sum(1) + np.sum(
        scores @ weights * scores, axis=1
    )
    probabilities = special.softmax(log_potentials)
    assert value == pytest.approx(special.logsumexp(log_potentials), rel=1e-12)
    margins = np.einsum("a,aic->ci", probabilities, np.eye(max(sizes))[patterns])
    np.testing.assert_allclose(gradients.logits, margins, atol=1e-9)
    np.testing.assert_allclose(
        np.triu(gradients.weights + gradients.weights.T, 1),
        np.triu(2 * (scores.T * probabilities) @ scores, 1),
        atol=1e-9,
    )


@pytest.mark.parametrize("num_continuous", [0, 2])
def test_too_many_patterns_raise_before_compilation(num_continuous, compilations):
    table = simulate_survey(300, [2] * 25).join(
        simulate_measurements(300, 2, seed=1).iloc[:, :num_continuous]
    )
    with pytest.raises(ValueError, match=r"33,554,432; the limit is 16,777,216"):
        fit(table, likelihood="exact")
    assert compilations == []


def make_constant_sum_table(num_rows, size, categories):
    """Simulate items that nearly add up to a constant, as rankings do."""
    correlation = np.where(np.eye(size), 1, -0.99 / (size - 1))
    latent = np.random.default_rng(0).multivariate_normal(np.zeros(size), correlation, num_rows)
    return pd.DataFrame(np.digitize(latent, np.linspace(-2, 2, categories + 1)[1:-1]))


def test_estimated_weight_matches_enumeration_far_from_the_default(record_property):
    codes = encode_categories(make_constant_sum_table(400, 5, 5))
    with pytest.warns(jaxmrf.ConvergenceWarning):
        settings = fit(codes, num_samples=4).settings
    expected = Enumeration([5] * 5).compute_calibration_weight(codes)
    record_property("weights", (settings["likelihood_weight"], expected))
    assert expected < 0.32
    assert settings["likelihood_weight"] == pytest.approx(expected, abs=0.02)
    assert settings["likelihood_weight_estimated"]


# The largest ratios of edge SDs are 1.136 and 1.146, and their bound is 1.15. These lengths put it
# about three Monte Carlo errors away.
@pytest.mark.parametrize(
    ("options", "num_samples"),
    [({}, 40_000), ({"center": False, "threshold_prior": Normal(0.5)}, 80_000)],
    ids=["default", "uncentered"],
)
def test_calibrated_posterior_approximates_the_exact_one(options, num_samples):
    codes = encode_categories(simulate_survey(400, [5, 2, 4, 3, 5], correlation=0.55, seed=5))
    codes[0, 3] = 3  # a category seen once
    calibrated, exact = (
        fit(
            codes,
            likelihood=likelihood,
            interaction_prior=Normal(1.0),
            num_samples=num_samples,
            **options,
        )
        for likelihood in ("calibrated", "exact")
    )
    assert calibrated.settings["thresholds_corrected"]
    assert not exact.settings["thresholds_corrected"]
    assert_near_exact(compare_with_exact(calibrated, exact, codes), default_priors=not options)


def test_mixed_fit_calibrates_its_discrete_block():
    latent = simulate_measurements(400, 6, correlation=0.55)
    table = latent.assign(**{name: pd.qcut(latent[name], 3, False) for name in latent.columns[:4]})
    table = table.iloc[:, [0, 4, 1, 2, 5, 3]]
    calibrated, exact = (fit(table, likelihood=name) for name in ("calibrated", "exact"))
    codes = encode_categories(table[latent.columns[:4]])
    # With y integrated out, the discrete variables are an ordinal MRF.
    expected = Enumeration([3] * 4).compute_calibration_weight(codes)
    assert calibrated.settings["likelihood_weight"] == pytest.approx(expected, abs=0.02)
    actual, reference = (x.draws["thresholds"] for x in (calibrated, exact))
    sd = reference.std(axis=(0, 1))
    np.testing.assert_allclose(actual.std(axis=(0, 1)) / sd, 1.075, atol=0.175)
    np.testing.assert_array_less(np.abs(actual.mean((0, 1)) - reference.mean((0, 1))), 0.5 * sd)


def test_too_few_rows_use_the_default_weight_and_report_it():
    result = fit(simulate_survey(10, [5] * 20, correlation=0), "ordinal")
    assert result.settings["likelihood_weight"] == 0.5
    assert not result.settings["likelihood_weight_estimated"]
    assert "weight could not be estimated" in result.summary()


def test_failed_threshold_correction_keeps_the_draws_and_is_reported(monkeypatch):
    monkeypatch.setattr("jaxmrf.models.discrete.thresholds._TRUST_RADIUS", 0)
    result = fit(simulate_survey(10, [5] * 20, correlation=0), "ordinal")
    assert not result.settings["thresholds_corrected"]
    assert np.isfinite(result.draws["thresholds"]).all()
    assert "thresholds were not corrected" in result.summary()
