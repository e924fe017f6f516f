"""The contracts that the models with discrete variables share, without any sampling."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxmrf import models
from jaxmrf.models import assembly
from jaxmrf.models.config import DifferenceConfig, ModelConfig
from jaxmrf.models.execution_policy import ExecutionPolicy, select_policy
from jaxmrf.models.likelihoods import CalibratedPseudolikelihood, calibrated
from jaxmrf.models.observations import Observations
from jaxmrf.models.posterior import Posterior
from tests.support import simulate_measurements, simulate_survey

pytestmark = pytest.mark.usefixtures("x64")

NUM_ROWS = 2000
CODES = simulate_survey(NUM_ROWS, [9, 8, 9, 7]).to_numpy()


@pytest.fixture
def skip_mode_search(monkeypatch):
    """Compiling the search would take most of these tests' time."""
    monkeypatch.setattr(
        assembly, "find_mode", lambda density, _: (density.build_initial_position(), None)
    )


def build_density(kind, weight=0.5, policy=None, **options):
    """Build the density of an "ordinal", "mixed" or "groups" model, and a position near 0."""
    num_continuous = 2 * (kind == "mixed")
    z_scores = simulate_measurements(NUM_ROWS, 2).to_numpy()[:, :num_continuous]
    data = Observations(CODES, [None] * 4, z_scores, NUM_ROWS)
    if kind == "groups":
        data = data._replace(groups=np.arange(NUM_ROWS) % 3 // 2)
        options["differences"] = DifferenceConfig().resolve_defaults()
    config = ModelConfig(edge_selection=False, **options).resolve_defaults(num_continuous, True)
    model, start = assembly.build_model(data, config, True, np.float64, weight, policy=policy)
    noise = np.random.default_rng(0).normal(0, 0.05, start.shape)
    return model.density, start + noise * model.density.get_active_mask(None)


@pytest.mark.slow
@pytest.mark.usefixtures("skip_mode_search")
@pytest.mark.parametrize("kind", ["ordinal", "mixed", "groups"])
def test_logdensity_is_log_likelihood_plus_log_prior(kind):
    density, position = build_density(kind, center=False)
    prior_density, _ = build_density(kind, weight=0.0, center=False, prior_only=True)

    @jax.jit
    def evaluate(position):
        terms = density.log_likelihood(position), density.log_prior(position)
        return terms, density.logdensity(position), prior_density.logdensity(position)

    (log_likelihood, log_prior), logdensity, expected_log_prior = evaluate(position)
    np.testing.assert_allclose(log_prior, expected_log_prior, rtol=1e-10)
    np.testing.assert_allclose(log_likelihood + log_prior, logdensity, rtol=1e-10)


@pytest.mark.usefixtures("skip_mode_search")
def test_execution_policy_does_not_change_the_logdensity():
    policy = ExecutionPolicy(row_block_cells=1, vectorize_groups=True)
    default_density, position = build_density("groups")
    density, _ = build_density("groups", policy=policy)
    assert density.groups.rows.counts.shape[1] > default_density.groups.rows.counts.shape[1]
    evaluate = jax.jit(jax.value_and_grad(type(density).logdensity, argnums=1))
    for actual, expected in zip(
        evaluate(density, position), evaluate(default_density, position), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
def test_default_policies_evaluate_groups_sequentially(platform):
    assert not select_policy(platform).vectorize_groups


def test_threshold_correction_does_not_modify_the_recorded_draws(monkeypatch):
    shape = 2, 5, 3, 1
    monkeypatch.setattr(calibrated, "compute_threshold_correction", lambda *_: np.ones(shape))
    likelihood = dataclasses.replace(CalibratedPseudolikelihood(), marginal_densities=(None,))
    names = ["thresholds", "centred", "weights", "count_changes"]
    recorded = {name: np.zeros(shape, np.float32) for name in names}
    draws, corrected = Posterior(None, None, likelihood, 0.5, True).postprocess_draws(recorded)
    assert corrected
    assert list(draws) == names[:3]
    np.testing.assert_array_equal([draws["thresholds"], draws["centred"]], 1)
    assert draws["thresholds"].dtype == np.float32
    assert list(recorded) == names
    assert not any(values.any() for values in recorded.values())


@pytest.mark.parametrize(
    ("column", "rows", "value", "message"),
    [
        (1, 3, 9, r"codes\[:, 1\] must contain integers in \[0, num_categories=9\); got 9\."),
        (0, 3, 0.5, r"codes\[:, 0\] must contain integers .* got 0\.5\."),
        (2, 3, np.nan, r"codes\[:, 2\] must be finite; got nan"),
        (4, 3, np.inf, r"values\[:, 0\] must be finite; got inf"),
        (3, slice(None), 1, r"codes\[:, 3\] must not be constant; got 1 "),
    ],
)
def test_build_names_the_invalid_column_and_its_value(column, rows, value, message):
    table = np.hstack([CODES, simulate_measurements(NUM_ROWS, 1)])
    table[rows, column] = value
    with pytest.raises(ValueError, match=message):
        models.build(table[:, :4], table[:, 4:], num_categories=9)
