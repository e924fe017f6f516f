"""Networks and samplers inside a caller's own program."""

import inspect
import runpy

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxmrf
from jaxmrf import models
from jaxmrf.models.config import ModelConfig
from jaxmrf.priors import Bernoulli, BetaBernoulli, Gamma, Normal, StochasticBlock
from tests import fits
from tests.paths import ROOT
from tests.support import Z_LIMIT, assert_mean, assert_same_mean

pytestmark = [pytest.mark.slow, pytest.mark.extended]

EXAMPLES = ROOT / "examples"


def assert_agrees(trace, result):
    """The traced chains are no longer than the fit's, so their error is scaled from its own."""
    edges, weights = result.edges(), np.asarray(trace.draws["weights"])
    error = edges["inclusion_mcse"] * np.sqrt(1 + 8000 / weights[..., 0].size)
    errors = np.abs(np.asarray(trace.inclusion_probability) - edges["inclusion_probability"])
    np.testing.assert_array_less(errors, Z_LIMIT * error + 0.005)
    assert_same_mean(weights, result.draws["weights"], 0.02 * np.abs(weights).max(axis=(0, 1)))
    assert trace.likelihood_weight == pytest.approx(result.settings["likelihood_weight"], abs=0.005)
    return errors.max()


@pytest.mark.usefixtures("x64")
def test_vmapped_study_compiles_once_and_matches_fit(compilations, record_property):
    example = runpy.run_path(str(EXAMPLES / "simulation_study.py"))
    keys, weights = jax.random.split(jax.random.key(0), 200), np.tile(example["WEIGHTS"], (200, 1))
    weights[7, 0], weights[8] = np.nan, 50  # no rows at all, and constant columns
    compilations.clear()
    study = example["run_study"].lower(keys, weights).compile()
    assert study.memory_analysis().temp_size_in_bytes < 3e9
    codes, traces = jax.device_get(study(keys, weights))
    assert compilations == ["jit(simulate_and_fit)"]
    assert list(np.flatnonzero(traces.failed)) == [7, 8]
    assert np.isnan(traces.inclusion_probability[7:9]).all()
    assert np.isnan(traces.draws["weights"][7:9]).all()
    assert traces.thresholds_corrected[~traces.failed].all()
    assert len(np.unique(traces.inclusion_probability[~traces.failed, 5])) == 198

    errors = []
    for number in (0, 6, 9, *range(19, 200, 20)):
        trace = jax.tree.map(lambda x, k=number: x[k], traces)
        result = jaxmrf.fit(codes[number], progress=False)
        errors.append(assert_agrees(trace, result))
        ours, theirs = trace.draws["thresholds"].reshape(1, 1000, 8), result.draws["thresholds"]
        assert_same_mean(ours, theirs, 0.1 * theirs.std(axis=(0, 1)))
        np.testing.assert_allclose(ours.std(axis=(0, 1)), theirs.std(axis=(0, 1)), rtol=0.2)
    record_property("largest gap", max(errors))
    truth = np.broadcast_to(example["WEIGHTS"], (198, 6))
    lower, upper = np.quantile(traces.draws["weights"][~traces.failed], [0.025, 0.975], axis=(1, 2))
    assert np.mean(((lower <= truth) & (truth <= upper))[:, 0]) > 0.95 - Z_LIMIT * 0.016


@pytest.mark.usefixtures("x64")
def test_vmapped_invalid_prior_fails_only_its_own_fit():
    values = fits.simulate_measurements(80, 4, 0.4).to_numpy() * [1, 10, 0.1, 2] + 5
    options = {"update_method": "gibbs"}

    @jax.jit
    @jax.vmap
    def fit(scale, probability):
        network = models.build(values=values, interaction_prior=Normal(scale), graph_prior="joint")
        return jaxmrf.sample_network(network, edge_prior=Bernoulli(probability), **options)

    traces = fit(jnp.array([0.3, -1, 1, 2]), jnp.array([0.2, 0.5, 1.5, 0.6]))
    assert traces.failed.tolist() == [False, True, True, False]
    clean = fit(jnp.array([0.3, 1, 1, 2]), jnp.array([0.2, 0.5, 0.5, 0.6]))
    chex.assert_trees_all_equal(*(jax.tree.map(lambda x: x[::3], y) for y in (traces, clean)))
    for number, scale, probability in ((0, 0.3, 0.2), (3, 2.0, 0.6)):
        priors = {"interaction_prior": Normal(scale), "edge_prior": Bernoulli(probability)}
        result = jaxmrf.fit(values, graph_prior="joint", progress=False, **priors, **options)
        trace = jax.tree.map(lambda x, k=number: x[k], traces)
        assert_agrees(trace, result)
        prior_odds = jax.scipy.special.logit(trace.inclusion_probability) - trace.log_bayes_factor
        expected = result.prior_inclusion_probability.iloc[0, 3]
        assert jax.nn.sigmoid(prior_odds[2]) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("traced", [False, True])
def test_mixed_network_from_arrays_agrees_with_fit(traced):
    table = fits.simulate_measurements(300, 4, 0.5)
    codes = np.column_stack([pd.qcut(table["y0"], 2, False), pd.qcut(table["y1"], 4, False)])
    values = table[["y2", "y3"]].to_numpy() * [50, 0.01] + 7

    def fit(codes, values, a):
        network = models.build(codes, values, num_categories=[2, 4], baselines=[None, 1])
        return jaxmrf.sample_network(
            network, edge_prior=BetaBernoulli(a, 1.0), update_method="chees"
        )

    with jax.enable_x64(traced):
        trace = jax.device_get((jax.jit(fit) if traced else fit)(codes, values, 2.0))
    data = np.hstack([codes, values])
    result = jaxmrf.fit(data, {1: "blume-capel"}, 1, edge_prior=BetaBernoulli(2, 1), progress=False)
    assert not trace.failed
    assert_agrees(trace, result)
    precision = result.draws["precision"].diagonal(axis1=2, axis2=3)
    assert_same_mean(trace.draws["diagonal"] / values.var(axis=0, ddof=1), precision)


@pytest.mark.parametrize("listed", [True, False], ids=["enumerated", "annealed"])
def test_simulating_on_arrays_agrees_with_simulating_tables(listed, monkeypatch):
    edges, names = np.array([0.2, 0.15, -0.1, -0.2, 0.1, 0.15]), list("abyz")
    weights = pd.DataFrame(0.0, names, names)
    for i, j, weight in zip(*np.triu_indices(4, 1), edges, strict=True):
        weights.iloc[i, j] = weights.iloc[j, i] = weight
    expected = jaxmrf.simulate(
        20_000,
        weights,
        {"a": {1: -0.4}, "b": {"linear": 0.2, "quadratic": -0.5}},
        {"y": 1.0, "z": -0.5},
        pd.DataFrame([[1, -0.3], [-0.3, 2]], ["y", "z"], ["y", "z"]),
        seed=0,
        categories={"b": range(4)},
        baseline_category={"b": 1},
    ).to_numpy()
    if not listed:
        monkeypatch.setattr("jaxmrf.models.simulation.MAX_ENUMERATED_PATTERNS", 0)
    layout = {
        "num_categories": [2, 4],
        "baselines": [None, 1],
        "diagonal": [1, 2],
        "means": [1, -0.5],
    }
    thresholds = [[-0.4, 0, 0], [0.2, -0.5, 0]]
    found = np.hstack(
        models.simulate(jax.random.key(0), 8000 + listed, edges, thresholds, **layout)
    )
    first, second = np.triu_indices(4)
    assert_same_mean(*(np.hstack([x, x[:, first] * x[:, second]])[None] for x in (found, expected)))


def test_model_is_a_pytree_that_any_sampler_takes():
    values = fits.simulate_measurements(80, 4, 0.4).to_numpy()
    network = models.build(values=values, edge_selection=False)
    trace = jaxmrf.sample_network(jax.tree.map(lambda x: x, network))
    assert trace.inclusion_probability is None
    with jax.enable_x64(True):
        own = jaxmrf.sample(
            network.model.logdensity, network.mode, progress=False, target_accept=0.95
        )
    assert_same_mean(own.draws[..., :6], trace.draws["weights"])


@pytest.mark.usefixtures("x64")
def test_invalid_traced_prior_sets_failed():
    values = fits.simulate_measurements(80, 4, 0.4).to_numpy()

    def failed(shape):
        return models.build(
            values=values, diagonal_prior=Gamma(shape, 1.0), determinant_tilt=0
        ).failed

    assert jax.jit(jax.vmap(failed))(jnp.array([0.05, 1.0])).tolist() == [True, False]
    lopsided = jnp.array([[0.5, 0.2], [0.7, 0.5]])
    assert np.isnan(jax.jit(lambda x: Bernoulli(x).compute_log_odds(range(2)))(lopsided)).all()


def test_build_has_the_defaults_of_fit():
    fit_values = inspect.signature(jaxmrf.fit).parameters
    defaults = {x: y for x, y in vars(ModelConfig()).items() if x != "differences"}
    assert defaults == {name: fit_values[name].default for name in defaults}


CODES = np.arange(40).reshape(20, 2) % 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.build(), "Give codes, values or both"),
        (lambda: models.build(CODES), "num_categories must be"),
        (lambda: models.build(CODES + 1, num_categories=3), r"codes\[:, 0\] must contain integers"),
        (
            lambda: models.build(CODES, np.ones((20, 1)), num_categories=3),
            r"values\[:, 0\] must not be constant",
        ),
        (lambda: models.build(CODES, num_categories=3, baselines=[3, None]), "A baseline must"),
        (lambda: models.build(CODES, num_categories=3, slab=1), "no option 'slab'"),
        (lambda: jax.jit(lambda x: models.build(x, num_categories=3))(CODES), "jax_enable_x64"),
        (lambda: jax.jit(StochasticBlock)(1.0), "cannot be traced"),
        (lambda: models.simulate(jax.random.key(0), 5, [0.1], np.zeros((3, 1))), "need 3 weights"),
        (lambda: jaxmrf.sample_network(CODES), "network must be"),
        (lambda: jax.jit(lambda x: jaxmrf.sample(jnp.sum, x, checkpoint="a"))(0.0), "checkpoint"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_gibbs_example_recovers_its_joint_distribution():
    example = runpy.run_path(str(EXAMPLES / "gibbs_block.py"))
    x, precision = np.asarray(example["x"]), np.asarray(example["precision"])[..., None]
    assert_mean(np.dstack([precision, precision**2]), [5 / 4, 30 / 16])
    assert_mean(np.dstack([x, x**2, x**2 * precision]), np.repeat([0, 1, 1], 3))


def test_training_example_finds_the_maximum_of_the_marginal_likelihood():
    example = runpy.run_path(str(EXAMPLES / "optax_training.py"))
    found, y = example["estimates"], np.asarray(example["y"])
    # A quarter of the estimates' own standard errors, which are about 0.2.
    assert found["mean"] == pytest.approx(y.mean(), abs=0.05)
    assert np.exp(found["log_sd"]) == pytest.approx(np.sqrt(y.var() - 1), abs=0.05)
