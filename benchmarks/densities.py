"""Target densities for timing and testing samplers. Build and run them with float64 enabled.

The log densities omit their normalising constants. A function of `log_x` is the log density of the
logarithm of a positive variable, so it includes the Jacobian.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import log_sigmoid, sigmoid, softplus
from jax.typing import ArrayLike

type Dataset = dict[str, np.ndarray]


class Target(NamedTuple):
    """A log density of a flat vector, with reference moments if they are known.

    Attributes:
        logdensity: Maps a position of shape (size,) to a scalar.
        size: The number of coordinates.
        quantities: Maps a position to the vector that `mean` and `sd` describe.
        mean: The reference means, or None.
        sd: The reference standard deviations, or None.
        mcse: The Monte Carlo error of `mean`.
    """

    logdensity: Callable[[Array], Array]
    size: int
    quantities: Callable[[Array], Array] = lambda x: x
    mean: ArrayLike | None = None
    sd: ArrayLike | None = None
    mcse: ArrayLike = 0.0


def _normal_logpdf(x: ArrayLike, log_sd: ArrayLike = 0.0) -> Array:
    return jnp.sum(-0.5 * (x * jnp.exp(-log_sd)) ** 2 - log_sd)


def _half_cauchy_logpdf(log_x: Array, scale: float) -> Array:
    return log_x - jnp.log1p((jnp.exp(log_x) / scale) ** 2)


def _half_normal_logpdf(log_x: Array, sd: float) -> Array:
    return jnp.sum(log_x) + _normal_logpdf(jnp.exp(log_x) / sd)


def _sigmoid_log_jacobian(logit: Array) -> Array:
    return jnp.sum(log_sigmoid(logit) + log_sigmoid(-logit))


def _bernoulli_logpmf(y: np.ndarray, logit: Array) -> Array:
    return jnp.sum(y * logit - softplus(logit))


def _build_ar1_correlation(size: int, correlation: float) -> np.ndarray:
    return correlation ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def _build_regression(
    columns: Iterable[ArrayLike], y: np.ndarray, log_prior: Callable[[Array, Array], Array]
) -> Target:
    design = np.column_stack(np.broadcast_arrays(*columns))

    def logdensity(x: Array) -> Array:
        return _normal_logpdf(y - design @ x[:-1], x[-1]) + log_prior(x[:-1], x[-1])

    return Target(logdensity, design.shape[1] + 1, lambda x: x.at[-1].set(jnp.exp(x[-1])))


def _build_eight_schools(data: Dataset) -> Target:
    def compute_quantities(x: Array) -> Array:
        return jnp.append(x[8] + jnp.exp(x[9]) * x[:8], jnp.stack([x[8], jnp.exp(x[9])]))

    def logdensity(x: Array) -> Array:
        residuals = (data["y"] - x[8] - jnp.exp(x[9]) * x[:8]) / data["sigma"]
        return (
            _normal_logpdf(residuals)
            + _normal_logpdf(x[:8])
            + _normal_logpdf(x[8] / 5)
            + _half_cauchy_logpdf(x[9], 5)
        )

    return Target(logdensity, 10, compute_quantities)


def _build_autoregression(data: Dataset) -> Target:
    y, order = data["y"], int(data["K"])
    lags = [y[order - k : -k] for k in range(1, order + 1)]
    return _build_regression(
        [1, *lags], y[order:], lambda b, s: _normal_logpdf(b / 10) + _half_cauchy_logpdf(s, 2.5)
    )


def _build_garch(data: Dataset) -> Target:
    def compute_quantities(x: Array) -> Array:
        return jnp.stack([x[0], jnp.exp(x[1]), sigmoid(x[2]), sigmoid(-x[2]) * sigmoid(x[3])])

    def logdensity(x: Array) -> Array:
        mu, alpha0, alpha1, beta1 = compute_quantities(x)
        squares = (data["y"] - mu) ** 2
        _, variances = lax.scan(
            lambda variance, square: (alpha0 + alpha1 * square + beta1 * variance, variance),
            data["sigma1"] ** 2,
            squares,
        )
        jacobian = x[1] + _sigmoid_log_jacobian(x[2:]) + log_sigmoid(-x[2])
        return jacobian - 0.5 * jnp.sum(squares / variances + jnp.log(variances))

    return Target(logdensity, 4, compute_quantities)


def _build_kidiq(data: Dataset) -> Target:
    return _build_regression(
        [1, data["mom_iq"]], data["kid_score"], lambda _, s: _half_cauchy_logpdf(s, 2.5)
    )


def _build_sblrc(data: Dataset) -> Target:
    return _build_regression(
        data["X"].T, data["y"], lambda b, s: _normal_logpdf(b / 10) + _half_normal_logpdf(s, 10)
    )


def _build_mixture(data: Dataset) -> Target:
    def compute_quantities(x: Array) -> Array:
        return jnp.stack([x[0], x[0] + jnp.exp(x[1]), *jnp.exp(x[2:4]), sigmoid(x[4])])

    def logdensity(x: Array) -> Array:
        mu1, mu2, sd1, sd2, _ = values = compute_quantities(x)
        first = log_sigmoid(x[4]) - x[2] - 0.5 * ((data["y"] - mu1) / sd1) ** 2
        second = log_sigmoid(-x[4]) - x[3] - 0.5 * ((data["y"] - mu2) / sd2) ** 2
        prior = (
            _normal_logpdf(values[:2] / 2)
            + x[1]
            + _half_normal_logpdf(x[2:4], 2)
            + 5 * _sigmoid_log_jacobian(x[4])
        )
        return jnp.sum(jnp.logaddexp(first, second)) + prior

    return Target(logdensity, 5, compute_quantities)


def _build_gaussian_process(data: Dataset) -> Target:
    distances = np.subtract.outer(data["x"], data["x"])

    def compute_quantities(x: Array) -> Array:
        rho, alpha = scales = jnp.exp(x[:2])
        kernel = alpha**2 * jnp.exp(-0.5 * (distances / rho) ** 2) + 1e-10 * np.eye(len(distances))
        return jnp.append(scales, jnp.linalg.cholesky(kernel) @ x[2:])

    def logdensity(x: Array) -> Array:
        f = compute_quantities(x)[2:]
        prior = 25 * x[0] - 4 * jnp.exp(x[0]) + _half_normal_logpdf(x[1], 2) + _normal_logpdf(x[2:])
        return jnp.sum(data["k"] * f - jnp.exp(f)) + prior

    return Target(logdensity, len(distances) + 2, compute_quantities)


def _build_mesquite(data: Dataset) -> Target:
    logs = [np.log(data[k]) for k in ("diam1", "diam2", "canopy_height", "total_height", "density")]
    return _build_regression([1, *logs, data["group"]], np.log(data["weight"]), lambda _, s: s)


POSTERIORDB = {
    "eight_schools": _build_eight_schools,
    "arK": _build_autoregression,
    "garch": _build_garch,
    "kidiq": _build_kidiq,
    "sblrc": _build_sblrc,
    "low_dim_gauss_mix": _build_mixture,
    "gp_pois_regr": _build_gaussian_process,
    "mesquite": _build_mesquite,
}


def load_posteriordb_target(name: str, directory: Path) -> Target:
    """Load a model of posteriordb from a JSON file with the keys data, mean, sd and mcse."""
    saved = json.loads((directory / f"{name}.json").read_text())
    target = POSTERIORDB[name]({key: np.array(x, float) for key, x in saved["data"].items()})
    return target._replace(**{key: np.array(saved[key]) for key in ("mean", "sd", "mcse")})


def _build_scaled(rng: np.random.Generator) -> Target:
    sd = np.geomspace(0.1, 10, 100)
    return Target(lambda x: _normal_logpdf(x / sd), 100, mean=0.0, sd=sd)


def _build_correlated(rng: np.random.Generator) -> Target:
    precision = np.linalg.inv(_build_ar1_correlation(100, 0.9))
    return Target(lambda x: -0.5 * x @ precision @ x, 100, mean=0.0, sd=1.0)


def _build_logistic(rng: np.random.Generator) -> Target:
    design = rng.multivariate_normal(np.zeros(25), _build_ar1_correlation(25, 0.5), 1000)
    y = _sample_bernoulli(rng, design @ rng.normal(0, 0.5, 25))
    return Target(lambda x: _bernoulli_logpmf(y, design @ x) + _normal_logpdf(x), 25)


def _build_multilevel(rng: np.random.Generator) -> Target:
    group, slope = rng.integers(80, size=900), rng.normal(size=900)
    y = 1.5 + rng.normal(0, 0.4, 80)[group] - 0.6 * slope + rng.normal(0, 0.8, 900)

    def logdensity(x: Array) -> Array:
        fitted = x[0] + x[1] * slope + jnp.exp(x[2]) * x[4:][group]
        prior = _normal_logpdf(x[:2] / 10) + _half_normal_logpdf(x[2:4], 1) + _normal_logpdf(x[4:])
        return _normal_logpdf(y - fitted, x[3]) + prior

    return Target(logdensity, 84)


def _build_item_response(rng: np.random.Generator) -> Target:
    y = _sample_bernoulli(
        rng, rng.lognormal(0, 0.3, 15) * rng.normal(size=(200, 1)) - rng.normal(size=15)
    )

    def logdensity(x: Array) -> Array:
        logit = jnp.exp(x[:15]) * x[30:, None] - x[15:30]
        return (
            _bernoulli_logpmf(y, logit)
            + _normal_logpdf(2 * x[:15])
            + _normal_logpdf(x[15:30] / 2)
            + _normal_logpdf(x[30:])
        )

    return Target(logdensity, 230)


def _build_volatility(rng: np.random.Generator) -> Target:
    path = rng.multivariate_normal(np.zeros(500), 0.5 * _build_ar1_correlation(500, 0.95))
    y = rng.normal(0, np.exp(path))

    def logdensity(x: Array) -> Array:
        return (
            _normal_logpdf(y, x)
            + _normal_logpdf((x[1:] - 0.95 * x[:-1]) / 0.22)
            + _normal_logpdf(x[0] / 0.7)
        )

    return Target(logdensity, 500)


def _build_counts(rng: np.random.Generator) -> Target:
    design = np.column_stack([np.ones(300), rng.gamma(4, [0.1, 0.5, 2, 10, 1], (300, 5))])
    y = rng.poisson(np.exp(design @ [0.5, 1.0, -0.2, 0.05, 0.01, 0.0]))
    return Target(
        lambda x: jnp.sum(y * (design @ x) - jnp.exp(design @ x)) + _normal_logpdf(x / 5), 6
    )


def _build_student(rng: np.random.Generator) -> Target:
    return Target(lambda x: -4 * jnp.sum(jnp.log1p(x**2 / 7)), 40, mean=0.0, sd=1.4**0.5)


def _build_banana(rng: np.random.Generator) -> Target:
    def logdensity(x: Array) -> Array:
        return _normal_logpdf(x[0]) + _normal_logpdf(x[1] - 0.5 * (x[0] ** 2 - 1))

    return Target(logdensity, 2, mean=0.0, sd=np.sqrt([1, 1.5]))


def _build_earnings(rng: np.random.Generator) -> Target:
    height, male = rng.normal(67, 4, 1200), rng.integers(2, size=1200)
    y = 8 + 0.02 * height + 0.4 * male + rng.normal(0, 0.9, 1200)
    return _build_regression([1, height, male, height * male], y, lambda _, s: s)


def _build_dose_response(rng: np.random.Generator) -> Target:
    dose = np.repeat(np.geomspace(0.1, 100, 10), 6)
    y = 2 + 8 * dose / (3 + dose) + rng.normal(0, 0.6, 60)

    def logdensity(x: Array) -> Array:
        fitted = x[0] + x[1] * dose / (jnp.exp(x[2]) + dose)
        return (
            _normal_logpdf(y - fitted, x[3])
            + _normal_logpdf(x[:2] / 20)
            + _normal_logpdf(x[2:] / 2)
        )

    return Target(logdensity, 4)


def _build_survival(rng: np.random.Generator) -> Target:
    design = np.column_stack([np.ones(400), rng.normal(6, 1, 400), rng.random((400, 6)) < 0.3])
    lifetime = np.exp(design @ rng.normal(0, 0.3, 8)) * rng.weibull(1.5, 400)
    censoring_time = np.quantile(lifetime, 0.7)
    is_observed, log_time = lifetime < censoring_time, np.log(np.minimum(lifetime, censoring_time))

    def logdensity(x: Array) -> Array:
        z = jnp.exp(x[8]) * (log_time - design @ x[:8])
        return jnp.sum(is_observed * (x[8] + z) - jnp.exp(z)) + _normal_logpdf(x / 3)

    return Target(logdensity, 9)


def _build_league(rng: np.random.Generator) -> Target:
    home, away = np.nonzero(1 - np.eye(20))
    skill = rng.normal(0, 0.7, 20)
    y = _sample_bernoulli(rng, 0.3 + skill[home] - skill[away])

    def logdensity(x: Array) -> Array:
        skill = jnp.exp(x[1]) * x[2:]
        prior = _normal_logpdf(x[0]) + _half_normal_logpdf(x[1], 1) + _normal_logpdf(x[2:])
        return _bernoulli_logpmf(y, x[0] + skill[home] - skill[away]) + prior

    return Target(logdensity, 22)


def _build_growth(rng: np.random.Generator) -> Target:
    days = np.arange(-14.0, 15, 7)
    y = (
        rng.normal(240, 14, (30, 1))
        + rng.normal(6, 0.5, (30, 1)) * days
        + rng.normal(0, 6, (30, 5))
    )

    def logdensity(x: Array) -> Array:
        levels, slopes = x[5:35], x[35:]
        groups = _normal_logpdf(levels - x[0], x[2]) + _normal_logpdf(slopes - x[1], x[3])
        log_likelihood = _normal_logpdf(y - levels[:, None] - slopes[:, None] * days, x[4])
        return log_likelihood + groups + _normal_logpdf(x[:2] / 100) + _normal_logpdf(x[2:5] / 2)

    return Target(logdensity, 65)


def funnel_logdensity(x: Array) -> Array:
    """Neal (2003): x₀ is normal with SD 3, and is the log variance of the other coordinates."""
    return _normal_logpdf(x[0] / 3) + _normal_logpdf(x[1:], x[0] / 2)


def _sample_bernoulli(rng: np.random.Generator, logit: np.ndarray) -> np.ndarray:
    return (rng.logistic(size=logit.shape) < logit).astype(float)


SYNTHETIC = {"scaled": _build_scaled, "correlated": _build_correlated, "logistic": _build_logistic}
ADDITIONAL = {
    "multilevel": _build_multilevel,
    "item_response": _build_item_response,
    "volatility": _build_volatility,
    "counts": _build_counts,
    "student": _build_student,
    "banana": _build_banana,
}
# Nothing in the sampler is tuned on these.
HELD_OUT = {
    "earnings": _build_earnings,
    "dose_response": _build_dose_response,
    "survival": _build_survival,
    "league": _build_league,
    "growth": _build_growth,
}
SIMULATED = SYNTHETIC | ADDITIONAL | HELD_OUT


def build_simulated_target(name: str) -> Target:
    return SIMULATED[name](np.random.default_rng(0))
