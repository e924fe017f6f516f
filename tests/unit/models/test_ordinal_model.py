"""The parts of the ordinal MRF, against exact values."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import integrate

from jaxmrf.models.discrete.curvature import build_hessian_metric
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.edges import RoundRobinSchedule
from jaxmrf.models.execution_policy import select_policy
from jaxmrf.models.likelihoods import Pseudolikelihood
from jaxmrf.models.mode import find_mode
from jaxmrf.models.observations import Observations
from jaxmrf.models.ordinal import OrdinalMRF
from jaxmrf.models.slab import build_discrete_slab
from jaxmrf.priors import BetaPrime, Cauchy, Dirichlet, Normal, StudentT
from tests.oracle import DiscreteOracle, compute_log_prior
from tests.support import simulate_survey

pytestmark = pytest.mark.usefixtures("x64")

CATEGORIES, BASELINES = [2, 5, 4, 3, 6], [None, 2, None, None, 0]
SLAB = Normal(2.0)


def build_density_and_oracle(codes, baselines, prior=None, center=True, dtype=np.float64):
    """Build the package's density and the equivalent oracle."""
    prior = prior or Dirichlet(0.5)
    rows = Observations(codes, baselines, np.zeros((len(codes), 0)), len(codes))
    density = DiscreteDensity.from_observations(
        rows,
        rows,
        likelihood=Pseudolikelihood(),
        likelihood_weight=0.5,
        slab=build_discrete_slab(SLAB, rows),
        threshold_prior=prior,
        center=center,
        dtype=dtype,
        policy=select_policy("cpu"),
    )
    return density, DiscreteOracle(codes, baselines, 0.5, SLAB, prior, center)


def evaluate_oracle(density, oracle, positions):
    reported = jax.vmap(OrdinalMRF(density, None).record)(jnp.asarray(positions), None)
    thresholds = np.asarray(reported["thresholds"])[:, np.asarray(density.effects.parameter_mask).T]
    weights = np.asarray(reported["weights"])
    return oracle.logdensity(thresholds, weights) + compute_log_prior(SLAB, weights).sum(axis=1)


def draw_positions(density, count, scale):
    active = np.asarray(density.get_active_mask(None))
    return np.random.default_rng(1).normal(0, scale, (count, active.size)) * active


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(
    "prior", [Dirichlet(0.7), BetaPrime(0.5, 2.0), Normal(3.0), Cauchy(0.5)], ids=repr
)
def test_density_matches_its_definition(prior, center):
    density, oracle = build_density_and_oracle(
        simulate_survey(200, CATEGORIES).to_numpy(), BASELINES, prior, center
    )
    positions = draw_positions(density, 5, 0.3)
    values = [density.logdensity(position) for position in positions]
    np.testing.assert_allclose(values, evaluate_oracle(density, oracle, positions), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("num_rows", "categories", "scale"),
    [
        pytest.param(200, CATEGORIES, 0.3, id="horner"),
        pytest.param(200, CATEGORIES, 100.0, id="overflow"),
        pytest.param(30_000, [9, 9, 9, 9, 9], 0.1, id="several blocks"),
        pytest.param(500, [30, 3, 2, 2, 2], 0.05, id="many categories"),
    ],
)
def test_gradient_matches_finite_differences_in_both_dtypes(num_rows, categories, scale):
    codes = simulate_survey(num_rows, categories).to_numpy()
    density, oracle = build_density_and_oracle(codes, [None] * 5)
    position, direction = draw_positions(density, 2, scale)
    below, expected, above = evaluate_oracle(
        density, oracle, position + np.outer([-1e-6, 0, 1e-6], direction)
    )
    for dtype, tolerance in [(np.float64, 1e-6), (np.float32, 1e-4)]:
        logdensity = build_density_and_oracle(codes, [None] * 5, dtype=dtype)[0].logdensity
        value, gradient = jax.value_and_grad(logdensity)(position.astype(dtype))
        assert gradient.dtype == dtype
        assert value == pytest.approx(expected, rel=tolerance)
        assert gradient @ direction == pytest.approx((above - below) / 2e-6, rel=tolerance)


def test_float32_gradient_matches_float64_up_to_overflow():
    # The largest log Z is 100 w, so these weights cross the top of float32 in small steps.
    codes = np.repeat(np.arange(11)[:, None], 2, axis=1)
    positions = np.zeros((400, 21))
    positions[:, -1] = np.linspace(0.5, 1.0, 400)
    single, double = (
        jax.lax.map(
            jax.grad(build_density_and_oracle(codes, [None] * 2, dtype=dtype)[0].logdensity),
            positions.astype(dtype),
        )
        for dtype in (np.float32, np.float64)
    )
    np.testing.assert_allclose(single, double, atol=1e-3)


def test_overflow_in_one_vmapped_chain_does_not_change_the_others():
    codes = np.repeat(np.arange(11)[:, None], 2, axis=1)
    density = build_density_and_oracle(codes, [None] * 2, dtype=np.float32)[0]
    positions = np.zeros((3, 21), np.float32)
    positions[:, -1] = 0.1, 0.3, 2.0
    gradients = jax.jit(jax.vmap(jax.grad(density.logdensity)))
    with_overflow, without = gradients(positions), gradients(positions[[0, 1, 1]])
    np.testing.assert_array_equal(with_overflow[:2], without[:2])
    alone = jax.grad(density.logdensity)(positions[2])
    np.testing.assert_allclose(with_overflow[2], alone, atol=1e-3)


def test_logdensity_is_correct_when_a_threshold_underflows():
    # exp(-110) is 0 in float32, yet a rest score of 80 cancels it in category 2.
    codes = np.array([[0, 0], [1, 1], [2, 1], [2, 0]])
    density, oracle = build_density_and_oracle(codes, [None] * 2, dtype=np.float32)
    position = np.array([-50, 0, -110, 0, 70], np.float32)
    expected = evaluate_oracle(density, oracle, position[None])[0]
    assert density.logdensity(position) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("center", [True, False])
def test_mode_is_stationary_and_the_metric_whitens_its_hessian(center):
    density, _ = build_density_and_oracle(
        simulate_survey(300, CATEGORIES).to_numpy(), BASELINES, Normal(1.0), center
    )
    mode, metric = find_mode(density, Partial(build_hessian_metric))
    active, num_edges = np.asarray(density.get_active_mask(None)), density.num_edges
    # Without the approximate decorrelation, what is left of the metric is exact.
    metric = dataclasses.replace(metric, decorrelation=jnp.eye(5))
    factor = jax.jacobian(metric.scale)(mode)[:, active]
    assert np.abs(jax.grad(density.logdensity)(mode) @ factor).max() < 0.05

    whitened = -factor.T @ jax.hessian(density.logdensity)(mode) @ factor
    np.testing.assert_allclose(whitened[:-num_edges], np.eye(len(whitened))[:-num_edges], atol=0.05)
    np.testing.assert_allclose(np.diag(whitened), 1, atol=0.05)


@pytest.mark.slow
def test_decorrelation_improves_the_conditioning_on_correlated_items():
    density, _ = build_density_and_oracle(
        simulate_survey(500, [5] * 10, correlation=0.8).to_numpy(), [None] * 10
    )
    mode, metric = find_mode(density, Partial(build_hessian_metric))
    hessian = jax.hessian(density.logdensity)(mode)

    def compute_condition_number(metric):
        factor = jax.jacobian(metric.scale)(mode)
        return np.linalg.cond(factor.T @ hessian @ factor)

    assert compute_condition_number(metric) < 0.5 * compute_condition_number(
        dataclasses.replace(metric, decorrelation=jnp.eye(10))
    )


@pytest.mark.slow
def test_mode_is_found_for_duplicate_items():
    codes = simulate_survey(2000, [11, 5, 5]).to_numpy()[:, [0, 0, 1, 2]]
    density, _ = build_density_and_oracle(codes, [None] * 4, dtype=np.float32)
    mode, metric = find_mode(density, Partial(build_hessian_metric))
    gradient = jax.grad(density.logdensity)(mode)
    whitened = jax.linear_transpose(metric.scale, mode)(gradient)[0]
    assert np.sum(whitened**2) < 1


@pytest.mark.parametrize("num_nodes", [2, 3, 8, 17])
def test_round_robin_matchings_cover_each_edge_once(num_nodes):
    partners = RoundRobinSchedule(num_nodes).partners
    assert all((matching[matching] == np.arange(num_nodes)).all() for matching in partners)
    pairs = sorted((i, j) for matching in partners for i, j in enumerate(matching) if i < j)
    assert pairs == list(itertools.combinations(range(num_nodes), 2))


@pytest.mark.parametrize(
    "slab", [Normal(0.5), Cauchy(2.0), StudentT(0.3, 4), BetaPrime(0.5, 3.0)], ids=repr
)
def test_slab_is_normalized(slab):
    logpdf = jax.jit(slab.logpdf)
    assert integrate.quad(lambda x: np.exp(logpdf(x)), -np.inf, np.inf)[0] == pytest.approx(1)
