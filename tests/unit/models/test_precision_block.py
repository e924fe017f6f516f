"""Matrix inversion and the normalizer ratio, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxmrf.models.continuous.columns import AugmentedPrecision
from jaxmrf.models.continuous.inversion import invert_precision
from jaxmrf.models.continuous.normalizer_ratio import tabulate_log_normalizer_ratio
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.slab import EdgeSlab
from jaxmrf.priors import BetaPrime, Cauchy, Exponential, Gamma, Normal
from tests.oracle import compute_log_prior

pytestmark = pytest.mark.usefixtures("x64")

PRECISION = np.array([[3, -1, 0.5, 2], [-1, 2, 1.5, 0], [0.5, 1.5, 4, 1], [2, 0, 1, 5]])
# The matrix M of `normalizer_ratio`, for the edge between nodes 0 and 1.
OFFSETS = PRECISION[:2, 2:] @ np.linalg.solve(PRECISION[2:, 2:], PRECISION[2:, :2])


@pytest.mark.parametrize("size", [1, 2, 7, 70])
def test_inversion_and_its_derivatives_match_numpy(size):
    rng = np.random.default_rng(size)
    factor = rng.normal(size=(size, size + 2)) * 10 ** rng.uniform(-3, 3, (size, 1))
    matrix = factor @ factor.T
    tangent = factor @ np.diag(rng.normal(size=size + 2)) @ factor.T
    inversion, derivatives = jax.jvp(invert_precision, (matrix,), (tangent,))
    np.testing.assert_allclose(inversion.covariance, np.linalg.inv(matrix), rtol=1e-7)
    assert inversion.log_determinant == pytest.approx(np.linalg.slogdet(matrix).logabsdet)

    forward, backward = matrix + 1e-5 * tangent, matrix - 1e-5 * tangent
    inverse_change = np.linalg.inv(forward) - np.linalg.inv(backward)
    log_change = np.linalg.slogdet(forward).logabsdet - np.linalg.slogdet(backward).logabsdet
    np.testing.assert_allclose(derivatives.covariance, inverse_change / 2e-5, rtol=1e-3)
    assert derivatives.log_determinant == pytest.approx(log_change / 2e-5, rel=1e-4)


@pytest.mark.parametrize("size", [4, 70])
def test_log_determinant_is_nan_with_two_negative_eigenvalues(size):
    matrix = np.eye(size)
    matrix[0, 1] = matrix[1, 0] = matrix[2, 3] = matrix[3, 2] = 2
    assert np.isnan(invert_precision(matrix).log_determinant)


def evaluate_log_ratio(slab, diagonal_prior, tilt):
    """Return the tabulated log B for the edge between nodes 0 and 1 of `PRECISION`."""
    block = PrecisionBlock(
        scatter=jnp.zeros((4, 4)),
        degrees_of_freedom=0.0,
        determinant_tilt=tilt,
        slab=EdgeSlab(slab, jnp.ones(())),
        diagonal_prior=diagonal_prior,
    )
    matrix = AugmentedPrecision.from_entries(jnp.array(PRECISION), coupling=None)
    return tabulate_log_normalizer_ratio(block).evaluate_column(matrix, jnp.int32(1))[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("slab", "rate", "tilt"),
    [
        (Normal(1.0), 1.0, 0.8),
        (Normal(0.001), 1.0, 0.0),
        (Normal(100.0), 9.0, 12.0),
        (Cauchy(0.5), 2.0, 0.0),
        (BetaPrime(8.0, 2.0), 1.0, 1.5),
    ],
    ids=str,
)
def test_normalizer_ratio_under_exponential_prior_matches_bessel_form(slab, rate, tilt):
    def compute_h(a):
        return np.abs(a) ** (tilt + 1) * special.kv(tilt + 1, rate * np.abs(a))

    grid = 1e-4 * np.sinh(np.linspace(-14, 14, 200_000))
    slab_density = np.exp(compute_log_prior(slab, -grid / 2)) / 2
    integral = np.trapezoid(compute_h(grid - OFFSETS[0, 1]) * slab_density, grid)
    expected = np.log(integral / compute_h(OFFSETS[0, 1]))
    assert evaluate_log_ratio(slab, Exponential(rate), tilt) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("shape", [0.5, 6.0])
def test_normalizer_ratio_under_gamma_prior_matches_direct_integration(shape):
    x = np.linspace(0, 30, 600)
    first, second = (stats.gamma.pdf((x + OFFSETS[i, i]) / 2, shape, scale=0.5) for i in (0, 1))

    def compute_h(a):
        return first @ np.maximum(np.outer(x, x) - a**2, 0) ** 0.7 @ second

    grid = np.linspace(-10, 10, 101)
    integrand = [compute_h(a) for a in grid - OFFSETS[0, 1]] * stats.norm.pdf(grid, scale=2)
    expected = np.log(integrate.simpson(integrand, x=grid) / compute_h(OFFSETS[0, 1]))
    actual = evaluate_log_ratio(Normal(1.0), Gamma(shape, 2.0), tilt=0.7)
    assert actual == pytest.approx(expected, abs=0.01)
