"""Starts are overdispersed, and the default warmup compares the chains."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmrf
from jaxmrf.runner import run
from jaxmrf.runner.agreement import RELOCATION_ITERATION, WarmupMoments, select_source_chains
from jaxmrf.runner.jitter import jitter_uniformly
from tests.support import assert_mean

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")]
MODE_SD = 0.02


def compute_mixture_logdensity(x, log_weight):
    """Modes at (0, 0) and (1, 1). The second has `log_weight` relative to the first."""
    first, second = (-0.5 * jnp.sum(((x - mean) / MODE_SD) ** 2) for mean in (0, 1))
    return jnp.logaddexp(first, second + log_weight)


def sample_mixture(log_weight, start=(0.0, 0.0), **options):
    options = {"metric": "diagonal", "num_samples": 200, "progress": False} | options
    return jaxmrf.sample(compute_mixture_logdensity, np.array(start), (log_weight,), **options)


def count_modes(trace):
    return len(np.unique(trace.draws.mean(axis=(1, 2)).round()))


@pytest.mark.parametrize("chain_method", ["auto", "vectorized"])
def test_warmup_ends_early_only_if_the_chains_agree(chain_method):
    traces = [sample_mixture(0.0, seed=seed, chain_method=chain_method) for seed in range(40)]
    split = [trace for trace in traces if count_modes(trace) == 2]
    assert len(split) >= 20  # the rate is about 0.75, which makes this 3.6 standard errors
    assert all(np.all(trace.num_warmup == 1000) for trace in split)
    single = sample_mixture(0.0, initial_radius=0.01, chain_method=chain_method)
    assert count_modes(single) == 1
    assert single.num_warmup.max() < 1000


@pytest.mark.parametrize("chain_method", ["auto", "vectorized"])
def test_no_chain_stays_in_a_negligible_mode(chain_method):
    options = {"num_chains": 4, "chain_method": chain_method}
    traces = [sample_mixture(-30.0, seed=seed, **options) for seed in range(10)]
    relocated = [trace for trace in traces if np.all(trace.num_warmup == 1000)]
    assert relocated
    draws = np.concatenate([trace.draws for trace in relocated]) / MODE_SD
    assert_mean(np.dstack([draws, draws**2]), [0, 0, 1, 1])
    assert all(count_modes(trace) == 1 for trace in traces)
    assert len(np.unique(draws[:, 0], axis=0)) == len(draws)


def test_start_that_the_user_chose_is_never_relocated():
    trace = sample_mixture(-30.0, initial_positions=np.array([[0.0, 0.0]] * 3 + [[1.0, 1.0]]))
    np.testing.assert_allclose(trace.draws.mean(axis=(1, 2)), [0, 0, 0, 1], atol=0.1)
    np.testing.assert_array_equal(trace.num_warmup, 1000)


def test_syncs_do_not_depend_on_chunks_threads_or_checkpoints(monkeypatch, tmp_path):
    seed = next(k for k in range(20) if sample_mixture(-30.0, seed=k).num_warmup.min() == 1000)
    expected = sample_mixture(-30.0, seed=seed).draws
    advance, options = run.Run.advance, {"chain_method": "sequential", "seed": seed}

    def advance_and_interrupt(self, number):
        advance(self, number)
        if self.groups[number].iteration < 1000:
            raise KeyboardInterrupt

    monkeypatch.setattr(run, "compute_next_budget", lambda *_: 170)
    monkeypatch.setattr(run.Run, "advance", advance_and_interrupt)
    trace = None
    while trace is None:
        with contextlib.suppress(KeyboardInterrupt):
            trace = sample_mixture(-30.0, checkpoint=tmp_path / "run", **options)
    np.testing.assert_array_equal(trace.draws, expected)


def test_relocation_compares_mass_not_density():
    size, sd = 10, np.array([[0.02], [1.0], [1.0]])
    logdensity = np.array([0, 0, -10]) - size * np.log(sd[:, 0])
    mean = np.column_stack([logdensity, np.zeros((3, 2 * size))])
    variance = np.hstack([np.ones((3, 1)), np.tile(sd**2, size), np.tile(sd**-2, size)])
    moments = WarmupMoments(mean, variance, np.ones(3, bool))
    sources = select_source_chains(moments, np.full(3, RELOCATION_ITERATION), np.full(3, 1000))
    assert sources[:2].tolist() == [0, 1]
    assert sources[2] != 2


def draw_starts(logdensity_fn, radius=2.0):
    keys = jax.random.split(jax.random.key(0), 500)
    return jax.vmap(lambda key: jitter_uniformly(key, logdensity_fn, jnp.zeros(1), radius))(keys)


def test_starts_fill_the_radius_however_narrow_the_density_is():
    starts = draw_starts(lambda x: -0.5 * jnp.sum((x / 1e-6) ** 2), 3.0)
    assert stats.kstest(starts[:, 0], stats.uniform(-3, 6).cdf).pvalue > 1e-3


def test_starts_back_off_from_nan_and_from_exponential_walls():
    starts = draw_starts(lambda x: jnp.sum(jnp.log(x + 0.1) - jnp.exp(40 * x)))
    assert -0.1 < starts.min() < 0 < starts.max() < 0.5
