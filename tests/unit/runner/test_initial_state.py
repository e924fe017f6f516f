"""Where the chains of `sample` start, and with what tuning."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from tests.support import assert_gaussian_moments

pytestmark = pytest.mark.slow

COVARIANCE = np.array([[1.0, 9.5], [9.5, 100.0]])
PRECISION = np.linalg.inv(COVARIANCE)
ZERO = np.zeros(2)


def gaussian(x, mean):
    return -0.5 * (x - mean) @ PRECISION @ (x - mean)


def sample(start=ZERO, mean=ZERO, **options):
    return jaxmrf.sample(gaussian, start, (mean,), progress=False, **options)


@pytest.fixture(scope="module")
def first():
    return sample(num_chains=3)


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
@pytest.mark.parametrize("chain_method", ["auto", "vectorized"])
def test_chains_start_at_initial_positions(chain_method):
    starts = np.array([[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]])
    options = {"step_size": 1e-9, "num_warmup": 0, "num_samples": 1, "chain_method": chain_method}
    trace = sample(None, initial_positions=starts, update_method="mala", **options)
    np.testing.assert_allclose(trace.draws[:, 0], starts, atol=1e-6)
    starts[1, 0] = 1e30
    with pytest.raises(ValueError, match="log density at the start of chain 1 is"):
        sample(None, initial_positions=starts, update_method="mala", **options)


@pytest.mark.parametrize("matrix", [np.diag(COVARIANCE), COVARIANCE], ids=["diagonal", "dense"])
def test_given_tuning_is_kept_without_warmup(matrix):
    trace = sample(step_size=0.2, inverse_mass_matrix=matrix, num_warmup=0)
    np.testing.assert_allclose(trace.sample_stats["step_size"], 0.2)
    np.testing.assert_allclose(trace.step_size, [0.2] * 4)
    np.testing.assert_allclose(trace.inverse_mass_matrix, [matrix] * 4, rtol=1e-5)
    assert_gaussian_moments(trace.draws[:, 10:], ZERO, COVARIANCE)


def test_given_tuning_is_only_the_start_of_a_warmup():
    trace = sample(step_size=1e-3, inverse_mass_matrix=np.eye(2))
    assert np.all(trace.step_size > 0.3)
    np.testing.assert_allclose(trace.inverse_mass_matrix, [COVARIANCE] * 4, rtol=0.01)


def test_initial_state_keeps_tuning_with_new_args(first):
    mean = np.array([1.0, -2.0])
    second = sample(None, mean, initial_state=first.final_state)
    np.testing.assert_array_equal(second.step_size, first.step_size)
    np.testing.assert_array_equal(second.inverse_mass_matrix, first.inverse_mass_matrix)
    np.testing.assert_array_equal(second.num_warmup, 0)
    expected = [gaussian(draw, mean) for draw in second.draws[:, 0]]
    np.testing.assert_allclose(second.sample_stats["lp"][:, 0], expected, atol=1e-3)
    assert_gaussian_moments(second.draws[:, 20:], mean, COVARIANCE)


def test_continuing_with_same_seed_gives_new_draws(first, compilations):
    second = sample(initial_state=first.final_state)
    compilations.clear()
    third = sample(initial_state=second.final_state)
    assert compilations == []
    # With the same random numbers, the two runs would soon coincide.
    correlation = np.corrcoef(second.draws[..., 0].ravel(), third.draws[..., 0].ravel())[0, 1]
    assert abs(correlation) < 0.15


@pytest.mark.parametrize(
    "options", [{"num_warmup": 200}, {"target_accept": 0.99}, {"metric": "dense"}]
)
def test_warmup_option_retunes_initial_state(first, options):
    trace = sample(initial_state=first.final_state, **options)
    assert np.all(trace.step_size != first.step_size)
    assert_gaussian_moments(trace.draws, ZERO, COVARIANCE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_chains": 4}, "there are 3 starts"),
        ({"step_size": 0.1}, "leave out"),
        ({"update_method": "mala"}, "tuned for update_method='nuts'"),
        ({"initial_state": jnp.zeros(2)}, "final_state of a Trace"),
        ({"initial_state": None, "initial_positions": ZERO}, "one more leading axis"),
        ({"initial_state": None, "start": np.array([0, np.nan])}, "holds NaN"),
        ({"initial_state": None, "start": {"a": 0.0, "k": 3}}, r"position\['k'\] has dtype int"),
        ({"initial_state": None, "start": [ZERO, ZERO > 0]}, r"position\[1\] has dtype bool"),
        ({"initial_state": None, "initial_positions": np.eye(2, dtype=int)}, "positions has dtype"),
        ({"initial_radius": -1.0}, "initial_radius must be a finite number, 0 or more"),
        ({"initial_state": None, "start": None}, "initial_position is empty"),
    ],
)
def test_inconsistent_starts_raise(first, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample(**{"initial_state": first.final_state} | options)
