"""Sampling on a manifold."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxmrf
from jaxmrf import kernels, samplers
from jaxmrf.kernels.rattle import Rattle
from jaxmrf.kernels.states import sample_normal_like
from jaxmrf.models.assembly import build_model
from jaxmrf.models.observations import Observations
from jaxmrf.samplers.density import Density, Manifold
from tests.support import assert_mean, build_model_config, run_loop, simulate_measurements

pytestmark = [pytest.mark.slow, pytest.mark.extended]

sample = functools.partial(jaxmrf.sample, progress=False)


def sphere_constraint(x):
    return x @ x - 1


def ellipse_constraint(x):
    return (x[0] / 3) ** 2 + x[1] ** 2 - 1


def linear_logdensity(x):
    return 2 * x[0]


def build_twisted_surface_problem():
    manifold = Manifold(
        Partial(lambda x: jnp.stack([sphere_constraint(x), x[0] * x[1] - x[2] ** 3]))
    )
    return linear_logdensity, jnp.array([0.3, 0.5, 0.4, -0.6]), jnp.array([0.5, 2, 1, 3]), manifold


def build_sparse_cholesky_problem():
    options = build_model_config(6, graph_prior="joint", parameterization="cholesky")
    rows = Observations(np.zeros((200, 0), int), [], simulate_measurements(200, 6).to_numpy(), 200)
    model, mode = build_model(rows, options, True, np.float64, 1.0)
    return model.logdensity, mode, model.metric, model.get_constraints(jnp.arange(15) % 3 == 0)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "build_problem", [build_twisted_surface_problem, build_sparse_cholesky_problem]
)
def test_rattle_preserves_constraints_and_is_reversible_and_second_order(build_problem):
    density, position, metric, constraints = build_problem()
    integrator = Rattle(density, position, metric, None, constraints)
    state = jax.jit(kernels.nuts(density, 1.0, metric, constraints=constraints).init)(position)
    start = jax.jit(integrator.init_phase_point)(
        sample_normal_like(jax.random.key(0), position), state
    )

    @jax.jit
    def integrate_steps(point, num_steps):
        return jax.lax.fori_loop(
            0, num_steps, lambda _, p: integrator.step(p, 1 / num_steps), point
        )

    end = integrate_steps(start, 20)
    reversed_end = integrate_steps(end._replace(momentum=-end.momentum), 20)
    assert reversed_end.failure == 0
    assert np.abs(constraints.compute_residual(position)).max() > 0.01
    assert np.abs(end.state.position - start.state.position).max() > 0.05
    assert np.abs(constraints.compute_residual(end.state.position)).max() < 1e-9
    np.testing.assert_allclose(reversed_end.state.position, start.state.position, atol=1e-8)
    np.testing.assert_allclose(reversed_end.momentum, -start.momentum, atol=1e-7)
    coarse, fine = (integrate_steps(start, n).energy - start.energy for n in (100, 200))
    assert coarse / fine == pytest.approx(4, rel=0.02)


def compute_ellipse_moments():
    angle = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    points = np.column_stack([3 * np.cos(angle), np.sin(angle)])
    weights = np.hypot(3 * np.sin(angle), np.cos(angle)) * np.exp(points[:, 1])
    return np.average(np.hstack([points, points**2]), axis=0, weights=weights)


# The von Mises-Fisher distribution of concentration 2.
MEAN = 1 / np.tanh(2) - 1 / 2
SPHERE_MOMENTS = [MEAN, 0, 0, 1 - MEAN, MEAN / 2, MEAN / 2]


@pytest.mark.parametrize(
    ("density", "constraint", "inverse_mass", "moments"),
    [
        (linear_logdensity, sphere_constraint, [0.2, 1.0, 4.0], SPHERE_MOMENTS),
        (lambda x: x[1], ellipse_constraint, [0.5, 3.0], compute_ellipse_moments()),
    ],
    ids=["sphere", "ellipse"],
)
def test_constrained_moments_are_independent_of_metric(density, constraint, inverse_mass, moments):
    model = Density.from_function(density, (), constraint)
    kernel = kernels.nuts(
        model.logdensity, 0.3, jnp.array(inverse_mass), constraints=model.manifold
    )
    draws = run_loop(kernel.step, kernel.init(jnp.ones(len(inverse_mass))), 40_000)[0].position
    assert_mean(np.hstack([draws, draws**2])[None], moments)


@pytest.mark.parametrize(
    ("dtype", "tolerance", "options"),
    [
        ("float32", 1e-5, {}),
        ("float64", 1e-9, {}),
        ("float64", 1e-9, {"update_method": "hmc", "metric": "low-rank"}),
        ("float64", 1e-9, {"update_method": "walnuts"}),
    ],
)
def test_sample_satisfies_constraint_on_pytree_position(dtype, tolerance, options):
    trace = sample(
        lambda position, concentration: (
            concentration * position["x"][0] - position["free"] ** 2 / 2
        ),
        {"x": np.ones(3), "free": 0.0},
        args=(2.0,),
        # Rescaling the constraint changes neither the manifold nor its surface measure.
        constraint_fn=lambda position: sphere_constraint(position["x"]) * jnp.exp(position["x"][1]),
        dtype=dtype,
        num_samples=5000,
        **options,
    )
    x = trace.draws["x"]
    assert x.dtype == dtype
    assert np.abs(np.sum(x**2, axis=2) - 1).max() < tolerance
    assert_mean(np.dstack([x, x**2, trace.draws["free"] ** 2]), [*SPHERE_MOMENTS, 1])


def test_chains_stay_in_connected_component_of_initial_position():
    def orthogonality_constraint(x):
        return (x.T @ x - jnp.eye(3))[np.triu_indices(3)]

    draws = sample(
        lambda x: 0.0, np.eye(3), constraint_fn=orthogonality_constraint, num_chains=8
    ).draws
    np.testing.assert_allclose(np.linalg.det(draws), 1, atol=1e-4)
    assert_mean((draws**2).reshape(8, -1, 9), 1 / 3)


def test_coordinate_fixed_by_constraint_raises_no_convergence_warning():
    draws = sample(lambda x: -x @ x / 2, np.zeros(3), constraint_fn=lambda x: x[0] - 1).draws
    assert_mean(draws[:, :, 1:] ** 2, 1)
    assert np.all(draws[:, :, 0] == 1)


def test_build_uses_rattle_with_constraint_fn():
    sampler = samplers.build("nuts", linear_logdensity, 300, constraint_fn=sphere_constraint)
    draws = run_loop(sampler.step, sampler.init(jnp.ones(3)), 8000)[0].position[300:]
    assert_mean(np.hstack([draws, draws**2])[None], SPHERE_MOMENTS)


@pytest.mark.usefixtures("x64")
def test_rattle_failures_are_flagged_and_cause_no_bias():
    # On an oscillating ring, a large step can reach another lobe, whose reverse step differs.
    def compute_radius(angle):
        return 1 + 0.3 * jnp.cos(5 * angle)

    model = Density.from_function(
        lambda x: 0.0, (), lambda x: jnp.hypot(*x) - compute_radius(jnp.arctan2(x[1], x[0]))
    )
    kernel = kernels.nuts(model.logdensity, 0.4, 1.0, constraints=model.manifold)
    states, infos = run_loop(kernel.step, kernel.init(jnp.array([1.3, 0.0])), 60_000)
    assert infos.solver_failed.mean() > 0.01
    assert infos.non_reversible.mean() > 0.01
    assert not np.any(infos.is_divergent & (infos.solver_failed | infos.non_reversible))
    angle = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    lengths = np.hypot(compute_radius(angle), 1.5 * np.sin(5 * angle))
    squares = np.sum(states.position**2, axis=1, keepdims=True)
    assert_mean(squares[None], np.average(compute_radius(angle) ** 2, weights=lengths))


@pytest.mark.parametrize(
    ("start", "options", "message"),
    [
        (np.zeros(3), {}, "No point with constraint_fn"),
        (np.ones(3), {"constraint_fn": lambda x: x @ x + 1}, "No point with constraint_fn"),
        (
            np.ones(3),
            {"constraint_fn": lambda x: jnp.stack([sphere_constraint(x)] * 2)},
            "independent",
        ),
        (np.ones(3), {"constraint_fn": lambda x: x - 1}, "3 values for 3 coordinates"),
        (np.ones(3), {"constraint_fn": lambda x: x[0] > 0}, "not for bounds"),
        (np.ones(3), {"constraint_fn": "sphere"}, "constraint_fn must be a function"),
        (np.ones(3), {"update_method": "adaptive-metropolis"}, "cannot follow constraints"),
    ],
)
def test_sample_rejects_invalid_constraint(start, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample(linear_logdensity, start, **{"constraint_fn": sphere_constraint} | options)
