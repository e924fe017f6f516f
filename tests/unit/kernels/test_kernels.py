from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmrf import kernels
from jaxmrf.kernels.integrators import Leapfrog
from jaxmrf.kernels.states import sample_normal_like
from jaxmrf.kernels.tree import build_tree
from tests.support import assert_gaussian_moments, assert_mean, run_loop

COVARIANCE = np.array([[1.0, 0.6, 0.2], [0.6, 2.0, -0.5], [0.2, -0.5, 0.5]])
PRECISION = np.linalg.inv(COVARIANCE)
DIAGONAL = np.array([1.0, 2.0, 0.5])
KERNELS = {
    "nuts": partial(kernels.nuts, step_size=0.4, inverse_mass_matrix=DIAGONAL),
    "walnuts": partial(kernels.walnuts, step_size=0.9, inverse_mass_matrix=DIAGONAL),
    "hmc": partial(kernels.hmc, step_size=0.4, inverse_mass_matrix=DIAGONAL),
    "mala": partial(kernels.mala, step_size=0.7, inverse_mass_matrix=DIAGONAL),
    "barker": partial(kernels.barker, step_size=0.7, inverse_mass_matrix=DIAGONAL),
    "random-walk": partial(kernels.random_walk, step_size=0.8, inverse_mass_matrix=DIAGONAL),
    "elementwise": partial(kernels.elementwise_metropolis, proposal_sd=1.5),
}
parametrize_kernels = pytest.mark.parametrize("build_kernel", KERNELS.values(), ids=KERNELS)


def gaussian_logdensity(x):
    return -0.5 * x @ jnp.asarray(PRECISION, x.dtype) @ x


def quartic_logdensity(x):
    return gaussian_logdensity(x) - 0.1 * jnp.sum(x**4)


def init_trajectory(density, position, inverse_mass):
    integrator = Leapfrog(density, position, inverse_mass)
    state = kernels.nuts(density, 1.0, inverse_mass).init(position)
    noise = sample_normal_like(jax.random.key(0), position)
    return integrator, integrator.init_phase_point(noise, state)


def integrate_steps(integrator, point, step_size, num_steps):
    return jax.lax.fori_loop(0, num_steps, lambda _, p: integrator.step(p, step_size), point)


@pytest.mark.usefixtures("x64")
def test_leapfrog_is_reversible():
    integrator, start = init_trajectory(
        quartic_logdensity, jnp.array([1.0, -2.0, 0.5]), jnp.array([1.0, 2.0, 0.5])
    )
    end = integrate_steps(integrator, start, 0.1, 25)
    reversed_end = integrate_steps(integrator, end._replace(momentum=-end.momentum), 0.1, 25)
    assert np.abs(end.state.position - start.state.position).max() > 0.5
    np.testing.assert_allclose(reversed_end.state.position, start.state.position, atol=1e-11)
    np.testing.assert_allclose(reversed_end.momentum, -start.momentum, atol=1e-11)


@pytest.mark.usefixtures("x64")
def test_leapfrog_energy_error_is_second_order():
    integrator, start = init_trajectory(
        quartic_logdensity, jnp.array([1.0, -2.0, 0.5]), jnp.array([1.0, 2.0, 0.5])
    )
    coarse, fine = (
        integrate_steps(integrator, start, 1 / n, n).energy - start.energy for n in (100, 200)
    )
    assert coarse / fine == pytest.approx(4, rel=0.01)


@parametrize_kernels
def test_kernel_samples_correlated_gaussian(build_kernel):
    kernel = build_kernel(gaussian_logdensity)
    states, _ = run_loop(kernel.step, kernel.init(jnp.zeros(3)), 200_000)
    assert_gaussian_moments(states.position[None], np.zeros(3), COVARIANCE)


def test_nuts_matches_skewed_moments_with_large_energy_errors():
    kernel = kernels.nuts(lambda x: jnp.sum(2 * x - jnp.exp(x)), 0.9, 1.0)
    states, infos = run_loop(kernel.step, kernel.init(jnp.zeros(2)), 200_000)
    assert infos.acceptance_rate.mean() < 0.85
    gammas = np.exp(states.position[None])
    assert_mean(gammas, 2)
    assert_mean((gammas - 2) ** 2, 2)


@pytest.mark.slow
@parametrize_kernels
def test_masked_kernel_samples_conditional_with_inactive_coordinate_zero(build_kernel):
    kernel = build_kernel(gaussian_logdensity, active=jnp.array([True, False, True]))
    states, _ = run_loop(kernel.step, kernel.init(jnp.ones(3)), 50_000)
    assert np.all(states.position[:, 1] == 0)
    conditional = np.linalg.inv(PRECISION[::2, ::2])
    assert_gaussian_moments(states.position[None, :, ::2], np.zeros(2), conditional)


def test_nuts_ignores_non_finite_gradient_of_inactive_coordinate():
    kernel = KERNELS["nuts"](
        lambda x: gaussian_logdensity(x) - jnp.sqrt(x[1]), active=jnp.array([True, False, True])
    )
    states, infos = run_loop(kernel.step, kernel.init(jnp.ones(3)), 200)
    assert not infos.is_divergent.any()
    assert states.position[:, 0].std() > 0.3


@pytest.mark.slow
@parametrize_kernels
def test_kernel_rejects_and_flags_non_finite_logdensity(build_kernel):
    @jax.jit
    def run_chain(outside_value):
        kernel = build_kernel(lambda x: jnp.where(x[0] > 0, -0.5 * x @ x, outside_value))
        return run_loop(kernel.step, kernel.init(jnp.ones(3)), 30_000)

    for outside_value in (jnp.nan, -jnp.inf, jnp.inf):
        states, infos = run_chain(outside_value)
        assert np.isfinite(infos.acceptance_rate).all()
        assert infos.is_divergent.mean() > 0.05
        assert_mean(states.position[None], [np.sqrt(2 / np.pi), 0, 0])


def test_hmc_step_count_is_uniform():
    for max_steps, kernel in [
        (5, kernels.hmc(gaussian_logdensity, 0.01, 1.0, 5)),
        (8, kernels.hmc(gaussian_logdensity, np.pi / 8, 0.01)),
    ]:
        steps = run_loop(kernel.step, kernel.init(jnp.ones(3)), 8000)[1].num_integration_steps
        assert_mean((steps[:, None] == np.arange(1, max_steps + 1))[None], 1 / max_steps)


@pytest.mark.slow
def test_walnuts_equals_nuts_below_max_energy_error():
    def run_chain(build_kernel, step_size, **options):
        kernel = build_kernel(quartic_logdensity, step_size, **options)
        return run_loop(kernel.step, kernel.init(jnp.ones(3)), 20)

    nuts_states, _ = run_chain(kernels.nuts, 0.1)
    walnuts_states, _ = run_chain(kernels.walnuts, 0.1)
    np.testing.assert_allclose(walnuts_states.position, nuts_states.position, atol=1e-3)
    assert run_chain(kernels.nuts, 8.0)[1].is_divergent.all()
    assert not run_chain(kernels.walnuts, 8.0)[1].is_divergent.any()


@pytest.mark.usefixtures("x64")
def test_nuts_tree_matches_recursive_u_turn_criterion():
    precision = np.geomspace(0.02, 1, 4)

    def density(x):
        return -0.5 * jnp.sum(precision * x**2)

    @jax.jit
    def sample_tree(key):
        position, noise = jax.random.normal(key, (2, 4))
        integrator = Leapfrog(density, position, 1.0)
        start = integrator.init_phase_point(noise, kernels.nuts(density, 1.0).init(position))
        first = integrate_steps(integrator, start, -0.7, 64)
        _, momenta = jax.lax.scan(
            lambda p, _: (integrator.step(p, 0.7), p.momentum), first, length=129
        )
        return momenta, build_tree(key, integrator, start, jnp.array(0.7), 6, None)

    def enumerate_outcomes(momenta, low, high):
        """Return the (depth, point count) of the tree for every sequence of directions."""
        size = high - low
        if size == 64 or has_u_turn(momenta[low:high], across_halves=True):
            return {(size.bit_length() - 1, size - 1)}
        outcomes = set()
        for subtree, span in [
            (momenta[high : high + size], (low, high + size)),
            (momenta[low - size : low][::-1], (low - size, high)),
        ]:
            u_turn_sizes = [
                n
                for n in range(2, size + 1, 2)
                if has_u_turn(subtree[n - (n & -n) : n], across_halves=True)
            ]
            if u_turn_sizes:
                outcomes.add((size.bit_length(), size - 1 + u_turn_sizes[0]))
            else:
                outcomes |= enumerate_outcomes(momenta, *span)
        return outcomes

    for seed in range(100):
        momenta, tree = sample_tree(jax.random.key(seed))
        outcome = int(tree.tree_depth), int(tree.statistics.point_count)
        assert outcome in enumerate_outcomes(np.array(momenta), 64, 65)


def test_nuts_flags_divergence_and_respects_max_tree_depth():
    def take_step(step_size):
        kernel = kernels.nuts(gaussian_logdensity, step_size, 1.0, max_tree_depth=4)
        return kernel.step(jax.random.key(0), kernel.init(jnp.ones(3)))

    state, info = take_step(100.0)
    assert info.is_divergent
    np.testing.assert_array_equal(state.position, 1)
    _, info = take_step(1e-3)
    assert (info.tree_depth, info.num_integration_steps, info.is_divergent) == (4, 15, False)


def has_u_turn(momenta, across_halves):
    """Return whether the trajectory or a subtree makes a U-turn, by Stan's recursive criterion."""
    half = len(momenta) // 2
    if half == 0:
        return False
    spans = [momenta, momenta[: half + 1], momenta[half - 1 :]] if across_halves else [momenta]
    is_turning = any(min(span.sum(0) @ span[0], span.sum(0) @ span[-1]) <= 0 for span in spans)
    return (
        is_turning
        or has_u_turn(momenta[:half], across_halves)
        or has_u_turn(momenta[half:], across_halves)
    )


@pytest.mark.usefixtures("x64")
def test_nuts_detects_u_turn_between_subtree_halves():
    # 8 points cover just over one period, so both ends of every subtree have the same direction.
    size, step_size = 200, 0.87

    def isotropic_logdensity(x):
        return -0.5 * x @ x

    position = jax.random.normal(jax.random.key(1), (size,))
    integrator, start = init_trajectory(isotropic_logdensity, position, 1.0)
    momenta = np.array(
        [integrate_steps(integrator, start, step_size, n).momentum for n in range(8)]
    )
    assert has_u_turn(momenta, across_halves=True)
    assert not has_u_turn(momenta, across_halves=False)

    kernel = kernels.nuts(isotropic_logdensity, step_size, 1.0)
    _, infos = run_loop(kernel.step, kernel.init(position), 200)
    assert infos.tree_depth.max() == 3


@parametrize_kernels
def test_init_rejects_integer_leaf_and_names_its_path(build_kernel):
    kernel = build_kernel(lambda x: gaussian_logdensity(jnp.append(x[0], x[1])), active=[True] * 3)
    with pytest.raises(TypeError, match=r"position\[1\] has dtype int"):
        kernel.init((jnp.zeros(2), 0))


@pytest.mark.parametrize(
    "inverse_mass", [np.ones(2), np.eye(2), np.array([1.0, -1.0, 1.0]), np.ones((3, 3)), np.tri(3)]
)
def test_step_rejects_invalid_inverse_mass_matrix(inverse_mass):
    kernel = kernels.nuts(gaussian_logdensity, 0.1, inverse_mass)
    with pytest.raises(ValueError, match="inverse_mass_matrix must be"):
        kernel.step(jax.random.key(0), kernel.init(jnp.ones(3)))
