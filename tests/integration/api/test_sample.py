import _thread
import dataclasses
import gc
import signal
import threading
from typing import TYPE_CHECKING

import arviz_stats
import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from jaxmrf.adaptation import adam_scale
from tests.support import assert_gaussian_moments, assert_mean, estimate_mean_and_error

pytestmark = pytest.mark.slow

if TYPE_CHECKING:
    from jax import Array

MEAN = np.array([1.0, -20.0, 0.0, 3.0])
SDS = np.array([1.0, 10.0, 0.1, 2.0])
COVARIANCE = np.outer(SDS, SDS) * 0.8 ** np.abs(np.subtract.outer(np.arange(4), np.arange(4)))
ARGS = (MEAN, np.linalg.inv(COVARIANCE))


def gaussian(x, mean, precision):
    return -0.5 * (x - mean) @ precision @ (x - mean)


def sample(args=ARGS, **options):
    return jaxmrf.sample(gaussian, jnp.zeros(4), args, **{"progress": False} | options)


@pytest.mark.parametrize(
    ("update_method", "chain_method"),
    [(method, "auto") for method in jaxmrf.samplers.UPDATE_METHODS if method != "gibbs"]
    + [("nuts", "vectorized"), ("adaptive-metropolis", "vectorized")],
)
def test_moments_of_a_correlated_gaussian(update_method, chain_method):
    trace = sample(update_method=update_method, chain_method=chain_method, num_samples=20_000)
    assert trace.draws.shape == (4, 20_000, 4)
    assert trace.final_state.position.shape == (4, 4)
    assert len(np.unique(trace.draws[:, -1], axis=0)) == 4
    assert_gaussian_moments(trace.draws, MEAN, COVARIANCE)


def test_sample_stats_describe_the_draws():
    trace = sample()
    names = {"lp", "acceptance_rate", "diverging", "energy", "step_size", "tree_depth", "n_steps"}
    flags = {"solver_failed", "non_reversible", "reached_max_treedepth"}
    assert set(trace.sample_stats) == names | flags
    assert not trace.sample_stats["reached_max_treedepth"].any()
    chex.assert_shape(list(trace.sample_stats.values()), (4, 1000))
    expected = [gaussian(draw, *ARGS) for draw in trace.draws[2]]
    np.testing.assert_allclose(trace.sample_stats["lp"][2], expected, atol=1e-3)
    assert np.all(trace.sample_stats["energy"] >= -trace.sample_stats["lp"])


def test_draws_depend_on_the_seed_and_not_on_threads_or_thinning():
    draws = sample(num_samples=3000, seed=5).draws
    np.testing.assert_array_equal(sample(thin=3, seed=5).draws, draws[:, 2::3])
    in_turn = sample(chain_method="sequential", seed=jax.random.key(5))
    np.testing.assert_array_equal(in_turn.draws, draws[:, :1000])
    assert not np.array_equal(sample(seed=6).draws, draws[:, :1000])


def test_new_data_and_lengths_compile_nothing(compilations):
    def count_arrays():
        gc.collect()
        return len(jax.live_arrays())

    sample()
    arrays, centred = count_arrays(), []
    compilations.clear()
    for shift in range(50):
        lengths = {"num_warmup": 700 + shift, "num_samples": 1234 + shift, "thin": 2}
        trace = sample((MEAN + shift, ARGS[1]), num_chains=3, seed=shift, **lengths)
        centred.append(trace.draws[:, :1234] - MEAN - shift)
    assert_mean(np.concatenate(centred), 0)
    assert compilations == []
    assert count_arrays() <= arrays


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("dtype", ["float32", jnp.float64])
def test_dtype_is_independent_of_x64_setting(enabled, dtype):
    with jax.enable_x64(enabled):
        trace = sample(dtype=dtype)
        assert jax.config.jax_enable_x64 == enabled
    assert trace.draws.dtype == dtype
    assert_mean(trace.draws, MEAN)


def test_summary_has_named_row_for_each_scalar():
    trace = sample(postprocess_fn=lambda x: {"first": x[0], "rest": {"block": x[1:, None]}})
    table, first = trace.summary(), trace.draws["first"]
    assert list(table.index) == ["first", *(f"rest.block[{k}, 0]" for k in range(3))]
    mean, error = estimate_mean_and_error(first[..., None])
    expected = [mean[0], first.std(), *np.quantile(first, [0.025, 0.975]), error[0]]
    np.testing.assert_allclose(table.iloc[0, :5], expected, rtol=1e-4)
    np.testing.assert_allclose(table["r_hat"], 1, atol=0.02)


def test_postprocess_fn_receives_args_and_may_return_constants():
    def keep(x, mean, precision):
        return {"centred": x - mean, "above": x > mean, "constant": 1}

    draws = sample(postprocess_fn=keep).draws
    assert_mean(draws["centred"], 0)
    assert draws["above"].dtype == bool
    assert_mean(draws["above"], 0.5)


def test_annotations_may_name_types_that_only_a_type_checker_imports():
    def kernel(logdensity_fn, step_size: Array, inverse_mass_matrix: Array):
        return jaxmrf.kernels.nuts(logdensity_fn, step_size, inverse_mass_matrix)

    def centre(x: Array, mean: Array, precision: Array) -> Array:
        return x - mean

    method = jaxmrf.samplers.UpdateMethod(kernel, 0.8)
    assert_mean(sample(update_method=method, postprocess_fn=centre).draws, 0)


def test_traced_invalid_start_fails_only_its_own_chain():
    @jax.jit
    @jax.vmap
    def posterior(mean, seed):
        return sample((mean, ARGS[1]), num_chains=2, seed=seed, thin=2)

    means = jnp.stack([MEAN, MEAN * np.nan, -MEAN])
    trace = posterior(means, jnp.arange(3))
    np.testing.assert_array_equal(trace.failed, [[0, 0], [1, 1], [0, 0]])
    assert np.isnan(trace.draws[1]).all()
    assert trace.inverse_mass_matrix.shape == (3, 2, 4, 4)
    for k in (0, 2):
        assert_gaussian_moments(trace.draws[k], means[k], COVARIANCE)


def test_traced_sample_checks_tuning_and_float64():
    def run(step_size, variance):
        options = {"num_warmup": 0, "num_samples": 5, "update_method": "mala", "num_chains": 1}
        return sample(step_size=step_size, inverse_mass_matrix=variance, **options).failed[0]

    failed = jax.vmap(run)(jnp.array([0.1, 0.0, 0.1]), jnp.array([1.0, 1.0, -1.0]))
    assert failed.tolist() == [False, True, True]
    with pytest.raises(ValueError, match="float64 must be enabled"):
        jax.jit(lambda: sample(dtype="float64"))()


def test_any_pytree_of_floats_is_a_position():
    def density(x):
        return -0.5 * (jnp.sum((x["a"] - 2) ** 2) + x["b"][0] ** 2)

    trace = jaxmrf.sample(density, {"a": np.zeros((2, 3)), "b": (0.0,)}, progress=False)
    assert trace.draws["b"][0].shape == (4, 1000)
    assert_mean(trace.draws["a"].reshape(4, 1000, 6), 2)


def test_log_density_may_be_an_object_that_holds_arrays():
    @dataclasses.dataclass
    class Shifted:
        mean: np.ndarray

        def __call__(self, x):
            return -0.5 * jnp.sum((x - self.mean) ** 2)

    for mean in (np.zeros(2), np.full(2, 5.0)):
        assert_mean(jaxmrf.sample(Shifted(mean), jnp.zeros(2), progress=False).draws, mean)


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
def test_max_tree_depth_warning():
    with pytest.warns(jaxmrf.ConvergenceWarning, match="max_tree_depth=1"):
        trace = sample(max_tree_depth=1)
    assert trace.sample_stats["reached_max_treedepth"].all()
    assert arviz_stats.diagnose(trace.to_arviz(), show_diagnostics=False)


def half_normal(x):
    return jnp.where(x > 0, -0.5 * x**2, jnp.nan)


def test_thinning_hides_no_divergence():
    def run(**options):
        with pytest.warns(jaxmrf.ConvergenceWarning, match="divergent.*target_accept"):
            return jaxmrf.sample(half_normal, 1e-3, progress=False, **options)

    full, thinned = run(num_samples=8000), run(num_samples=2000, thin=4)
    assert_mean(full.draws[..., None], np.sqrt(2 / np.pi))
    expected = full.sample_stats["diverging"].reshape(4, -1, 4).any(axis=2)
    np.testing.assert_array_equal(thinned.sample_stats["diverging"], expected)


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
@pytest.mark.parametrize("num_warmup", [0, 1, 5, 19])
def test_very_short_warmup_runs_with_a_warning(num_warmup):
    with pytest.warns(jaxmrf.ConvergenceWarning, match=f"num_warmup={num_warmup} is too short"):
        assert np.isfinite(sample(num_warmup=num_warmup).draws).all()


@pytest.mark.parametrize(
    ("density", "message"),
    [
        (lambda x: jnp.sum(jnp.log(x)), "log density at initial_position is -inf"),
        (lambda x: -jnp.sum(jnp.sqrt(x)), "gradient"),
        (lambda x: -(x**2), "scalar"),
    ],
)
def test_invalid_start_raises_immediately(density, message):
    with pytest.raises(ValueError, match=message):
        jaxmrf.sample(density, jnp.zeros(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"update_method": "langevin"}, "one of 'nuts', 'walnuts', 'hmc', 'chees', 'mala'"),
        ({"metric": "lowrank"}, "one of 'auto', 'diagonal', 'dense', 'low-rank'"),
        ({"adaptation": "stan"}, "one of 'auto', 'windowed'"),
        ({"scale_adapter": "adam"}, r"one of adam_scale\(\), dual_averaging"),
        ({"num_samples": -1}, "num_samples must be a whole number from 1"),
        ({"num_warmup": -1}, "num_warmup must be a whole number from 0"),
        ({"num_chains": 0}, "num_chains must be a whole number from 1"),
        ({"target_accept": 1.0}, "strictly between 0 and 1"),
        ({"target_accept": 0.9, "scale_adapter": adam_scale(1.0, 0.5)}, "Give only one"),
        ({"step_size": 0}, "step_size must be a positive"),
        ({"step_size": np.ones(4)}, "step_size must be one number"),
        ({"inverse_mass_matrix": np.ones(3)}, r"diagonal of shape \(4,\)"),
        ({"inverse_mass_matrix": {"x": np.ones(4)}}, "must be one array"),
        ({"postprocess_fn": lambda x: None}, "must return the arrays"),
        ({"update_method": "adaptive-metropolis", "metric": "dense"}, "one coordinate at a time"),
        ({"postprocess_fn": "exp"}, "postprocess_fn must be a function"),
        ({"args": MEAN}, "args must be a tuple"),
    ],
)
def test_invalid_option_error_lists_valid_values(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample(**options)


def test_progress_counts_every_iteration(capsys):
    total = sample(progress=True).num_warmup.sum() + 4000
    assert total < 8000
    assert f"{total}/{total}" in capsys.readouterr().err
    sample(progress=True, num_warmup=500, thin=2)
    assert "10000/10000" in capsys.readouterr().err
    sample()
    assert capsys.readouterr() == ("", "")


def test_ctrl_c_stops_every_chain(request):
    # A process started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    sample()
    before = set(threading.enumerate())
    interrupt = threading.Timer(1.0, _thread.interrupt_main)
    interrupt.start()
    with pytest.raises(KeyboardInterrupt):
        sample(num_warmup=2_000_000_000)  # hours, if it ran to the end
    interrupt.join()
    assert set(threading.enumerate()) <= before
