"""Simulation-based calibration (Talts and others, 2018) of the exact ordinal and Gaussian models.

A draw from the prior has a uniform rank among the posterior draws given data simulated from it.
`fit` takes the centering, the scale and the categories from the data, so these tests put the
sufficient statistics into a model that has them fixed.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from benchmarks.enumeration import Enumeration
from jaxmrf.adaptation.schedules import NEVER
from jaxmrf.blocks import compose_blocks
from jaxmrf.models.assembly import build_model
from jaxmrf.models.continuous.normalizer_ratio import LogNormalizerRatio
from jaxmrf.models.discrete import flips
from jaxmrf.models.gibbs_blocks import EdgeSelectionBlock
from jaxmrf.models.observations import Observations
from jaxmrf.priors import Normal
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.initial_state import InitialState
from jaxmrf.runner.loop import Chunk, advance_chain
from jaxmrf.samplers import SamplerConfig
from tests.support import build_model_config, simulate_measurements, simulate_survey

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.usefixtures("x64")]

NUM_DATASETS = 1000
NUM_ROWS = 25
NUM_DRAWS = 9
THIN = 10
NUM_CATEGORIES = [2, 3, 2, 3]
SLAB_SCALE = 0.5
ENDPOINTS = np.triu_indices(4, 1)
# It applies to each of about 20 quantities, so a correct sampler fails once in 5,000 seeds.
SIGNIFICANCE_LEVEL = 1e-5


def sample_posteriors(replace_statistics, statistics, mode, update_method):
    options = SamplerConfig(update_method=update_method, num_warmup=80, max_tree_depth=5)

    def run_chain(index, statistics):
        model = replace_statistics(*statistics)
        sampler = options.build(model, model.build_complete_graph().indicators)
        blocks = compose_blocks([EdgeSelectionBlock(NUM_DRAWS * THIN)])
        chain = Chain(sampler, np.dtype(float), blocks, log_prior_odds=jnp.zeros(6))
        start = jax.tree.map(lambda x: x[0], InitialState.from_center(mode, 1))
        state = chain.init(jnp.uint32(0), index, start)
        chunk = Chunk(NEVER, jnp.full(NUM_DRAWS, THIN, jnp.int32), NUM_DRAWS)
        return advance_chain(chain, state, chunk)[1].draws

    dataset_indices = np.arange(NUM_DATASETS, dtype=np.int32)
    return jax.device_get(jax.jit(jax.vmap(run_chain))(dataset_indices, statistics))


def compute_min_p_value(true_weights, true_others, weights, others):
    """Test the ranks of the weights, the indicators, the edge count and the other parameters."""

    def stack_quantities(weights, others):
        present = weights != 0
        return np.concatenate([weights, present, present.sum(-1, keepdims=True), others], axis=-1)

    truth = stack_quantities(true_weights, true_others)[:, None]
    draws = stack_quantities(weights, others)
    ties = np.random.default_rng(0).integers((draws == truth).sum(axis=1) + 1)
    ranks = (draws < truth).sum(axis=1) + ties
    return min(stats.chisquare(np.bincount(x, minlength=NUM_DRAWS + 1)).pvalue for x in ranks.T)


def compute_ordinal_p_value():
    rng = np.random.default_rng(1)
    template = simulate_survey(NUM_ROWS, NUM_CATEGORIES).to_numpy()
    options = build_model_config(0, likelihood="exact", interaction_prior=Normal(SLAB_SCALE))
    rows = Observations(template, [None] * 4, np.zeros((NUM_ROWS, 0)), NUM_ROWS)
    model, mode = build_model(rows, options, True, np.float64, 1.0)

    enumeration, mean_codes = Enumeration(NUM_CATEGORIES), template.mean(axis=0)
    weights = rng.normal(0, SLAB_SCALE, (NUM_DATASETS, 6)) * (rng.random((NUM_DATASETS, 6)) < 0.5)
    log_probabilities = [
        np.log(rng.gamma(0.5, size=(NUM_DATASETS, size))) for size in NUM_CATEGORIES
    ]
    centered_thresholds = np.hstack([x[:, 1:] - x[:, :1] for x in log_probabilities])
    centering = enumeration.build_centring_matrix(mean_codes)[:, enumeration.num_thresholds :]
    thresholds = centered_thresholds - weights @ centering.T
    counts = rng.multinomial(
        NUM_ROWS, enumeration.compute_probabilities(np.hstack([thresholds, weights]))
    )
    scores, is_category = enumeration.patterns - mean_codes, np.eye(3)[enumeration.patterns]
    statistics = (
        np.einsum("da,aic->dci", counts, is_category),
        2 * np.einsum("da,ai,aj->dij", counts, scores, scores),
    )

    def replace_statistics(category_counts, cross_products):
        data = {"category_counts": category_counts, "cross_products": cross_products}
        return dataclasses.replace(model, density=dataclasses.replace(model.density, **data))

    draws = sample_posteriors(replace_statistics, statistics, mode, "nuts")
    free = np.arange(2) < np.array(NUM_CATEGORIES)[:, None] - 1
    return compute_min_p_value(
        weights, thresholds, draws["weights"], draws["thresholds"][..., free]
    )


def draw_prior_precision(rng, graph, tilt):
    """Sample by rejection. |K| is at most the diagonal's product, whose tilted prior is Gamma."""
    while True:
        precision = np.diag(2 * rng.gamma(1 + tilt, SLAB_SCALE, 4))
        entries = -2 * rng.normal(0, SLAB_SCALE, 6) * graph
        precision[ENDPOINTS] = precision[ENDPOINTS[::-1]] = entries
        eigenvalues = np.linalg.eigvalsh(precision)
        determinant_ratio = eigenvalues.prod() / np.diag(precision).prod()
        if eigenvalues[0] > 0 and rng.random() < determinant_ratio**tilt:
            return precision


def compute_gaussian_p_value(update_method):
    rng = np.random.default_rng(2)
    options = build_model_config(4, interaction_prior=Normal(SLAB_SCALE))
    rows = Observations(
        np.zeros((NUM_ROWS, 0), int), [], simulate_measurements(NUM_ROWS, 4).to_numpy(), NUM_ROWS
    )
    model, mode = build_model(rows, options, update_method == "nuts", np.float64, 1.0)
    graphs = rng.random((NUM_DATASETS, 6)) < 0.5
    precisions = np.array(
        [draw_prior_precision(rng, graph, options.determinant_tilt) for graph in graphs]
    )
    scatters = [
        stats.wishart.rvs(NUM_ROWS - 1, np.linalg.inv(precision), random_state=rng)
        for precision in precisions
    ]

    def replace_statistics(scatter):
        block = dataclasses.replace(model.density.block, scatter=scatter)
        return dataclasses.replace(model, density=dataclasses.replace(model.density, block=block))

    draws = sample_posteriors(replace_statistics, (np.array(scatters),), mode, update_method)
    truth = -precisions[:, *ENDPOINTS] / 2, precisions.diagonal(axis1=1, axis2=2)
    return compute_min_p_value(*truth, draws["weights"], draws["diagonal"])


def test_ranks_are_uniform_under_exact_ordinal_likelihood(record_property):
    record_property("p", p_value := compute_ordinal_p_value())
    assert p_value > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("update_method", ["nuts", "gibbs"])
def test_ranks_are_uniform_in_gaussian_model(update_method, record_property):
    record_property("p", p_value := compute_gaussian_p_value(update_method))
    assert p_value > SIGNIFICANCE_LEVEL


def test_rank_test_detects_acceptance_ratio_off_by_factor_of_two(monkeypatch, record_property):
    original_logpdf = flips.noise_logpdf
    monkeypatch.setattr(flips, "noise_logpdf", lambda noise: original_logpdf(noise) + np.log(2))
    record_property("p", p_value := compute_ordinal_p_value())
    assert p_value < SIGNIFICANCE_LEVEL


def test_rank_test_detects_missing_normalizer_ratio(monkeypatch, record_property):
    monkeypatch.setattr(
        LogNormalizerRatio, "evaluate_column", lambda self, matrix, index: 0 * matrix.variances
    )
    record_property("p", p_value := compute_gaussian_p_value("gibbs"))
    assert p_value < SIGNIFICANCE_LEVEL
