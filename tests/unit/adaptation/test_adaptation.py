import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmrf import adaptation, kernels
from jaxmrf.adaptation.schedules import NEVER
from jaxmrf.kernels.integrators import Leapfrog

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    "build_adapter", [adaptation.adam_scale, adaptation.dual_averaging, adaptation.robbins_monro]
)
def test_adapter_converges_to_scale_with_target_acceptance(build_adapter):
    @jax.jit
    def run_adaptation(adapter):
        def update(_, state):
            return adapter.update(state, jnp.exp(-adapter.scale(state)))

        return adapter.finalize(jax.lax.fori_loop(0, 20_000, update, adapter.init()))

    scale = run_adaptation(build_adapter(initial_scale=3.0, target_accept=0.6))
    assert scale == pytest.approx(-np.log(0.6), rel=0.02)


def test_dual_averaging_and_robbins_monro_match_published_formulas():
    adapter = adaptation.dual_averaging(2.0, 0.8)
    assert adapter.finalize(adapter.init()) == pytest.approx(2.0)
    state = adapter.update(adapter.init(), 0.3)
    assert adapter.scale(state) == pytest.approx(20 * np.exp(-0.5 / 11 / 0.05))

    adapter = adaptation.robbins_monro(np.array([1.0, 2.0]), 0.44, kappa=0.75)
    state = adapter.update(adapter.update(adapter.init(), jnp.array([1.0, jnp.nan])), 0.0)
    expected = np.array([np.exp(0.56), 2 * np.exp(-0.44)]) * np.exp(-0.44 * 2**-0.75)
    np.testing.assert_allclose(adapter.scale(state), expected)


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_adam_matches_published_formula(decay):
    adapter = adaptation.adam_scale(
        2.0, 0.4, learning_rate=0.1, beta_1=0.5, beta_2=0.9, epsilon=0.01, learn_rate_decay=decay
    )
    state, log_scale, first_moment, second_moment = adapter.init(), np.log(2.0), 0.0, 0.0
    for t, accept_prob in enumerate([0.9, 0.1, 0.0, 0.7, 1.0], start=1):
        state = adapter.update(state, accept_prob)
        first_moment = 0.5 * first_moment + 0.5 * (0.4 - accept_prob)
        second_moment = 0.9 * second_moment + 0.1 * (0.4 - accept_prob) ** 2
        step = first_moment / (1 - 0.5**t) / (np.sqrt(second_moment / (1 - 0.9**t)) + 0.01)
        log_scale -= 0.1 / t**decay * step
        assert adapter.scale(state) == pytest.approx(np.exp(log_scale), rel=1e-12)
    assert adapter.finalize(state) == adapter.scale(state)


@pytest.mark.parametrize(
    ("build_adapter", "name", "valid", "invalid"),
    [
        (adaptation.adam_scale, "learning_rate", [1e-9], [0, -1, np.inf, np.nan]),
        (adaptation.adam_scale, "beta_1", [0], [-0.1, 1]),
        (adaptation.adam_scale, "beta_2", [0], [-0.1, 1]),
        (adaptation.adam_scale, "epsilon", [1e-30], [0]),
        (adaptation.adam_scale, "learn_rate_decay", [0, 1], [-0.1, 1.1]),
        (adaptation.adam_scale, "target_accept", [None], [0, 1]),
        (adaptation.dual_averaging, "gamma", [1], [0]),
        (adaptation.dual_averaging, "t0", [0], [-1]),
        (adaptation.dual_averaging, "kappa", [1], [0, 1.1]),
        (adaptation.robbins_monro, "kappa", [1], [-1]),
        (adaptation.robbins_monro, "initial_scale", [None], [0.0]),
    ],
)
def test_adapter_rejects_out_of_range_arguments(build_adapter, name, valid, invalid):
    for value in valid:
        build_adapter(**{name: value})
    for value in invalid:
        with pytest.raises(ValueError, match=f"{name} must be a"):
            build_adapter(**{name: value})


@pytest.mark.parametrize(
    ("num_warmup", "has_indicators", "first_window_start", "window_ends", "selection_start"),
    [
        (1000, False, 75, [100, 150, 250, 450, 950], 0),
        (150, False, 75, [100], 0),
        (100, False, 15, [90], 0),
        (1000, True, 75, [100, 150, 250, 800], 850),
    ],
)
def test_windowed_schedule_has_stan_window_boundaries(
    num_warmup, has_indicators, first_window_start, window_ends, selection_start
):
    schedule = adaptation.windowed_schedule(num_warmup, has_indicators)
    iterations = np.arange(num_warmup + 100)

    def find_iterations(predicate):
        return np.flatnonzero(jax.vmap(predicate)(iterations)).tolist()

    window_iterations = list(range(first_window_start, window_ends[-1]))
    assert find_iterations(schedule.is_in_window) == window_iterations
    assert find_iterations(schedule.is_window_end) == window_ends
    restarts = set(jax.vmap(schedule.find_next_restart)(iterations).tolist()) - {NEVER}
    assert restarts == {*window_ends, selection_start} - {0}
    assert schedule.selection_start == selection_start


def test_growing_schedule_reserves_final_stage_for_step_size_and_selection():
    def list_boundaries(*args, **options):
        return np.unique(adaptation.growing_schedule(*args, **options).boundaries).tolist()

    assert list_boundaries(200) == [0, 8, 16, 24, 36, 54, 81, 150]
    assert list_boundaries(200, has_indicators=True)[-1] == 100
    assert adaptation.growing_schedule(200, has_indicators=True).selection_start == 100
    assert adaptation.growing_schedule(2**31 - 1).boundaries.shape == (52,)


def test_schedule_has_no_windows_below_20_iterations():
    assert adaptation.growing_schedule(19).boundaries is None
    assert adaptation.windowed_schedule(19).boundaries is None


def search_step_size(density):
    position = jnp.zeros(50)
    state = kernels.nuts(density, 1.0, 1.0).init(position)
    integrator = Leapfrog(density, position, 1.0)
    noise = jax.random.normal(jax.random.key(0), (50,))
    return adaptation.StepSizeSearch().run(noise, integrator, state, jnp.ones(()))


@pytest.mark.parametrize("sd", [1e-6, 1.0, 1e6])
def test_step_size_search_scales_with_target_sd(sd):
    # From the mode, one step of size h·sd has an energy error of about 50 h⁴ / 8.
    crossing = (-np.log(0.8) * 8 / 50) ** 0.25
    assert 0.4 < search_step_size(lambda x: -0.5 * jnp.sum((x / sd) ** 2)) / (sd * crossing) < 1.2


def test_step_size_search_terminates_on_nan_or_flat_density():
    assert 0 < search_step_size(lambda x: jnp.sum(x) * jnp.nan) < 1e-10
    assert 1e10 < search_step_size(lambda x: jnp.sum(x) * 0) < np.inf
