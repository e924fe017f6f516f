"""R-hat, ESS and the convergence warnings, on synthetic chains and against ArviZ."""

import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

import jaxmrf
from jaxmrf.diagnostics.convergence import compute_bfmi, diagnose_run
from jaxmrf.diagnostics.limits import compute_r_hat_limit
from jaxmrf.diagnostics.mixing import estimate_mean_ess, measure_mixing
from jaxmrf.diagnostics.screening import screen_convergence
from jaxmrf.results import Trace
from jaxmrf.results.trace import get_trace_warnings
from jaxmrf.runner.initial_state import InitialState
from tests.paths import SAVED

SETTINGS = {"num_warmup": 100}


def diagnose_draws(draws, settings=None, **sample_stats):
    sample_stats["diverging"] = np.zeros(draws.shape[:2], bool)
    return " ".join(diagnose_run(draws, "x[{}]".format, sample_stats, SETTINGS | (settings or {})))


def build_trace(draws, **sample_stats):
    sample_stats["diverging"] = np.zeros(draws.shape[:2], bool)
    final_state = InitialState.from_center(np.zeros(draws.shape[2], draws.dtype), len(draws))
    final_state = dataclasses.replace(final_state, position=draws[:, -1])
    return Trace(draws, sample_stats, final_state, 100, np.zeros(len(draws), bool))


def diagnose_trace(draws, may_be_constant=False, **sample_stats):
    return " ".join(
        get_trace_warnings(build_trace(draws, **sample_stats), SETTINGS, may_be_constant)
    )


def simulate_autoregression(correlation, shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


@pytest.fixture
def draws():
    return np.random.default_rng(0).normal(size=(4, 1000, 100))


@pytest.mark.parametrize("length", [4, 7, 9, 400, 401])
def test_measure_mixing_equals_arviz(length):
    draws = simulate_autoregression(0.7, (4, length, 8))
    draws[:, :, 6] = simulate_autoregression(-0.6, (4, length))
    draws[:, :, 7] = simulate_autoregression(0.1, (4, length))
    draws[0, :, 1] *= 3
    draws[1, :, 2] += 1
    draws[:, :, 3] *= np.abs(draws[:, :, 3] - 0.2) > 0.7
    draws[:, :, 4] = draws[:, :, 4] > 0
    draws[:, :, 5] = np.exp(3 * draws[:, :, 5])
    mixing, values = measure_mixing(draws), draws.transpose(2, 0, 1)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(mixing.r_hat, array_stats.rhat(values))
    np.testing.assert_allclose(mixing.ess, array_stats.ess(values, method="mean"))
    np.testing.assert_allclose(estimate_mean_ess(draws), mixing.ess)
    np.testing.assert_allclose(mixing.ess_bulk, array_stats.ess(values, method="bulk"))
    np.testing.assert_allclose(mixing.ess_tail, array_stats.ess(values, method="tail", prob=0.05))


@pytest.mark.parametrize("chain_count", [64, 67])
def test_nested_r_hat_equals_arviz(chain_count):
    draws, superchain_ids = simulate_autoregression(0.5, (chain_count, 10, 1)), np.arange(64) % 8
    draws[::8] *= 4
    expected = array_stats.rhat_nested(draws[:64, :, 0], superchain_ids)
    # The remaining chains take part in the ranking only.
    tolerance = 1e-9 if chain_count == 64 else 0.01
    assert measure_mixing(draws, 8).r_hat[0] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("length", [1, 3, 30])
def test_nested_r_hat_detects_superchains_with_other_location_or_scale(length):
    draws = np.random.default_rng(0).normal(size=(512, length, 30))
    assert diagnose_draws(draws, {"num_superchains": 8}) == ""
    for location, scale in [(3, 1), (0, 0.01)]:
        changed = draws.copy()
        changed[::8, :, 21] = location + scale * draws[::8, :, 21]
        assert "nested R-hat" in diagnose_draws(changed, {"num_superchains": 8})


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_independent_draws_pass_at_any_scale(draws, scale):
    assert diagnose_draws(scale * draws) == ""
    assert np.median(measure_mixing(scale * draws).ess) == pytest.approx(4000, rel=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_warning_and_summary_do_not_overflow(draws, dtype):
    draws[0, :, 77] += 2
    scale = np.finfo(dtype).max / np.abs(draws).max() * 0.999
    trace = build_trace((draws * scale).astype(dtype))
    assert "for position[77]" in get_trace_warnings(trace, SETTINGS, False)[0]
    summary, expected = trace.summary(), build_trace(draws).summary()
    expected[["mean", "sd", "lower", "upper", "mcse"]] *= scale
    np.testing.assert_allclose(summary, expected, rtol=0.01)


@pytest.mark.parametrize("transform", [np.positive, lambda x: np.sinh(8 * x)])
@pytest.mark.parametrize(("location", "scale"), [(0.5, 1), (0, 1.8), (0, 0.5), (0, 0)])
def test_warning_names_quantity_with_one_mismatched_chain(draws, transform, location, scale):
    draws[2, :, 77] = location + scale * draws[2, :, 77]
    message = diagnose_draws(transform(draws))
    assert "The chains disagree" in message
    assert "for x[77]" in message


@pytest.mark.parametrize("quantile", [0.02, 0.2, 0.5, 0.98])
def test_warning_names_quantity_with_temporarily_stuck_chain(draws, quantile):
    draws[0, 50:450, 77] = np.quantile(draws[:, :, 77], quantile)
    assert "for x[77]" in diagnose_draws(draws)


def test_one_drifting_chain_is_flagged(draws):
    assert "disagree" in diagnose_draws(draws[:1] + np.linspace(0, 3, 1000)[:, None])


def test_warning_names_quantity_with_low_bulk_ess(draws):
    draws[:, :, 3] = simulate_autoregression(0.88, (4, 1000))
    assert measure_mixing(draws[:, :, 3:4]).ess_bulk < 400
    assert "for x[3], where 400 are needed" in diagnose_draws(draws)


@pytest.mark.parametrize("sign", [-1, 1])
def test_warning_names_quantity_with_low_tail_ess(draws, sign):
    draws[:, 100:120, 3] = draws[:, 700:720, 3] = sign * (4 + draws[:, :20, 4] / 10)
    mixing = measure_mixing(draws[:, :, 3:4])
    assert mixing.ess_tail < 400 < mixing.ess_bulk
    assert f"the tail ESS is {np.floor(mixing.ess_tail[0]):.0f} for x[3]" in diagnose_draws(draws)


def test_r_hat_limit_is_1_01_for_one_quantity_and_below_1_05_for_many():
    assert compute_r_hat_limit(1, 4) == pytest.approx(1.01)
    assert compute_r_hat_limit(10, 4) < 1.015
    assert max(compute_r_hat_limit(10**9, chain_count) for chain_count in (1, 2, 4, 1024)) < 1.05


def test_chance_r_hat_above_1_01_among_thousands_passes():
    draws = simulate_autoregression(0.6, (4, 1000, 2000))
    worst_indices = screen_convergence(draws, 1.01)[0].argsort()[-20:]
    assert measure_mixing(draws[:, :, worst_indices]).r_hat.max() > 1.01
    assert diagnose_draws(draws) == ""


def test_warning_names_one_unconverged_coordinate_among_many():
    draws = np.random.default_rng(0).standard_normal((4, 500, 20_000), np.float32)
    draws[1, :, -1] *= 2.2
    assert "for x[19999]" in diagnose_draws(draws)


def test_flagged_quantities_beyond_first_batch_are_measured(draws):
    # Indicators with one excursion score worse in the screen than the bad coordinate, but pass.
    draws[:, :, :40] = 0
    draws[0, :45, :40] = 1
    draws[2, :, 77] *= 1.7
    assert "for x[77]" in diagnose_draws(draws)


def test_warning_names_constant_coordinate(draws):
    constant = np.ones((4, 1000, 1))
    assert np.isnan(measure_mixing(constant)).all()
    assert "never moved" in diagnose_draws(constant)
    assert "disagree" in diagnose_draws(constant * np.arange(4)[:, None, None])
    draws[:, :, 5] = 1e9
    assert "never moved in x[5]" in diagnose_draws(draws)
    assert diagnose_trace(draws, may_be_constant=True) == ""


@pytest.mark.parametrize("value", [-1, 1])
@pytest.mark.parametrize(("length", "is_flagged"), [(5, False), (40, False), (300, True)])
def test_indicator_is_flagged_only_for_a_long_excursion(value, length, is_flagged):
    indicator = np.zeros((4, 1000, 1))
    indicator[1, 300 : 300 + length] = value
    assert bool(diagnose_draws(indicator)) == is_flagged


@pytest.mark.parametrize("sign", [-1, 1])
def test_spike_and_slab_weight_passes_with_one_excursion_to_the_other_sign(draws, sign):
    weights = np.maximum(draws[:, :, :1] - 0.5, 0)
    weights[1, 300:330] = -1
    assert diagnose_draws(sign * weights) == ""


@pytest.mark.parametrize("value", [np.nan, -np.inf, np.finfo(np.float32).min])
def test_postprocessed_draws_may_hold_extreme_values(draws, value):
    draws[:, :, 3] = draws[:, ::2, 4] = value
    assert diagnose_trace(draws.astype(np.float32), may_be_constant=True) == ""


@pytest.mark.parametrize("num_superchains", [None, 8])
def test_run_without_draws_is_reported(num_superchains):
    message = diagnose_draws(np.zeros((64, 0, 2)), {"num_superchains": num_superchains})
    assert "too few effective draws" in message


def test_log_density_is_monitored(draws):
    log_density = draws[:, :, 0].copy()
    assert diagnose_draws(draws, lp=log_density) == ""
    assert diagnose_draws(draws, lp=0 * log_density) == ""
    log_density[3] += 1
    assert "for the log density (lp)" in diagnose_draws(draws, lp=log_density)


def test_low_bfmi_is_flagged_on_a_fixed_density(draws):
    energy = draws[:, :, 0].copy()
    assert diagnose_draws(draws, energy=energy) == ""
    energy[2] = simulate_autoregression(0.9, (1, 1000))
    expected = array_stats.bfmi(energy)
    np.testing.assert_allclose(compute_bfmi(1e300 * energy), expected)
    assert f"E-BFMI is {expected[2]:.2g} in chain 2" in diagnose_draws(draws, energy=energy)
    for name in ("edge_selection", "difference_selection", "num_imputed_cells"):
        assert diagnose_draws(draws, {name: 1}, energy=energy) == ""


@pytest.mark.parametrize("chain_count", [1, 4, 64])
def test_screen_flags_exactly_the_unconverged_quantities(chain_count):
    draws = np.random.default_rng(1).normal(1e4, 1, (chain_count, 4000, 20)).astype(np.float32)
    draws[0, :2000, 7] += 2 * chain_count**0.5
    draws[: -(-chain_count // 4), :2000, 7] += 2
    draws[:, :, 8] = np.repeat(draws[:, :2, 8], 2000, axis=1)
    draws[:, :, 9] = 0.1
    scores = screen_convergence(draws, 1.01)
    assert set(np.flatnonzero(~(scores < 1).all(axis=0))) == {7, 8, 9}


def test_converged_run_imports_neither_arviz_nor_scipy_special():
    script = """
import sys, numpy as np
from jaxmrf.diagnostics.convergence import diagnose_run
draws = np.random.default_rng(0).normal(size=(4, 1000, 10))
stats = {"diverging": np.zeros((4, 1000), bool), "lp": draws[..., 0], "energy": draws[..., 1]}
assert not diagnose_run(draws, str, stats, {"num_warmup": 100})
assert not {"arviz_stats", "scipy.special"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("dtype", "offset", "is_flagged"),
    [
        (np.float32, -3e7, True),
        (np.float32, 5e6, True),
        (np.float32, -1e5, False),
        (float, -3e7, False),
    ],
)
def test_coarse_log_density_suggests_float64(draws, dtype, offset, is_flagged):
    message = diagnose_trace(draws.astype(dtype), lp=(offset + draws[:, :, 0]).astype(dtype))
    assert ("float64" in message) == is_flagged


def test_log_density_cancellation_suggests_float64_only_with_other_warnings(draws):
    draws, log_density = draws.astype(np.float32), np.round(draws[:, :, 0]).astype(np.float32)
    assert diagnose_trace(draws, lp=log_density) == ""
    draws[0] += 3
    assert "float64" in diagnose_trace(draws, lp=log_density)
    assert "float64" not in diagnose_trace(draws, lp=draws[:, :, 0])


@pytest.mark.parametrize(("location", "is_flagged"), [(1e5, False), (-1e7, True)])
def test_coarse_position_suggests_float64(draws, location, is_flagged):
    draws[:, :, 9] += location
    message = diagnose_trace(draws.astype(np.float32))
    assert ("position[9]" in message and "float64" in message) == is_flagged
    assert diagnose_trace(draws) == ""


def test_coarse_postprocessed_position_suggests_float64_only_with_other_warnings(draws):
    draws[:, :, 9] += 1e7
    assert diagnose_trace(draws.astype(np.float32), may_be_constant=True) == ""
    draws[0, :, 0] += 3
    assert "float64" in diagnose_trace(draws.astype(np.float32), may_be_constant=True)


@pytest.mark.slow
def test_sample_warns_when_chains_differ_only_in_scale():
    def compute_log_density(position):
        narrow = -0.5 * jnp.sum((position / 0.1) ** 2) - position.size * jnp.log(0.1)
        return jnp.logaddexp(narrow, -0.5 * jnp.sum(position**2))

    initial_positions = np.random.default_rng(0).normal(size=(4, 20)) * [[0.1], [0.1], [0.1], [1]]
    with pytest.warns(jaxmrf.ConvergenceWarning) as caught_warnings:
        trace = jaxmrf.sample(
            compute_log_density, initial_positions=initial_positions, progress=False
        )
    assert any("The chains disagree" in str(item.message) for item in caught_warnings)
    expected = array_stats.rhat(trace.draws.transpose(2, 0, 1))
    np.testing.assert_allclose(trace.summary()["r_hat"], expected)


def test_edges_have_arviz_diagnostics():
    result = jaxmrf.load(SAVED / "format1-gaussian.nc")
    edges, weights = result.edges(), result.draws["weights"].transpose(2, 0, 1)
    is_varying = np.ptp(weights, axis=(1, 2)) > 0
    edges, weights = edges[is_varying], weights[is_varying]
    np.testing.assert_allclose(edges["r_hat"], array_stats.rhat(weights))
    np.testing.assert_allclose(edges["ess_bulk"], array_stats.ess(weights, method="bulk"))
    expected = array_stats.ess(weights, method="tail", prob=0.05)
    np.testing.assert_allclose(edges["ess_tail"], expected)


def test_summary_rejects_batch_of_runs(draws):
    batch = jax.tree.map(lambda x: np.stack([x, x]), build_trace(draws[:, :10, :2]))
    with pytest.raises(ValueError, match="batch of runs"):
        batch.summary()
