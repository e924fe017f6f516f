"""Scale adapters. Each updates the log of a scale from g = target - acceptance probability.

They operate element-wise, so one adapter can tune a vector of scales, and they count t from 1.
An `initial_scale` or `target_accept` of None is taken from the sampler's update method. Outside a
sampler, the defaults are 1 and 0.8.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import pytree
from jaxmrf._internal.validation import coalesce
from jaxmrf.protocols import PyTree

if TYPE_CHECKING:
    import optax

_DEFAULT_SCALE = 1.0
_DEFAULT_TARGET_ACCEPT = 0.8


class ScaleState(NamedTuple):
    """The state of a scale adapter.

    Attributes:
        updates: The number of updates so far.
        log_scale: The log of the current scale, a scalar or an array.
        target_accept: The target acceptance probability.
        inner_state: The algorithm's own state: a `DualAveragingState`, the moments of
            Adam, or None.
    """

    updates: Array
    log_scale: Array
    target_accept: Array
    inner_state: PyTree


class DualAveragingState(NamedTuple):
    """The averaged iterate, the averaged error ḡ, and the point μ toward which iterates shrink."""

    averaged_log_scale: Array
    mean_error: Array
    shrinkage_target: Array


@pytree
class _LogScaleAdapter:
    """The implementation of `Adapter` that the algorithms share."""

    initial_scale: ArrayLike | None
    target_accept: ArrayLike | None

    def __post_init__(self) -> None:
        if self.initial_scale is not None:
            validation.check_positive("initial_scale", self.initial_scale, scalar=False)
        if self.target_accept is not None:
            validation.check_probability("target_accept", self.target_accept)

    def init(
        self, initial_scale: ArrayLike | None = None, target_accept: ArrayLike | None = None
    ) -> ScaleState:
        """Start or restart the adaptation.

        Args:
            initial_scale: A scalar or an array of scales. None selects the adapter's own value.
            target_accept: A probability. None selects the adapter's own value.

        Returns:
            The initial state.
        """
        scale = coalesce(initial_scale, self.initial_scale, _DEFAULT_SCALE)
        target = coalesce(target_accept, self.target_accept, _DEFAULT_TARGET_ACCEPT)
        dtype = jnp.result_type(scale, float)
        log_scale = jnp.log(jnp.asarray(scale, dtype))
        return ScaleState(
            updates=jnp.int32(0),
            log_scale=log_scale,
            target_accept=jnp.asarray(target, dtype),
            inner_state=self._init_inner_state(log_scale),
        )

    def update(self, state: ScaleState, accept_prob: ArrayLike) -> ScaleState:
        """Update the scale after one transition.

        Args:
            state: The current state.
            accept_prob: The acceptance probability, a scalar or with the shape of the scale. NaN
                counts as 0.

        Returns:
            The next state, with the same dtypes.
        """
        error = state.target_accept - jnp.where(jnp.isnan(accept_prob), 0, accept_prob)
        updates = state.updates + 1
        t = updates.astype(state.log_scale.dtype)
        log_scale, inner_state = self._update_log_scale(state, error, t)
        updated = state._replace(updates=updates, log_scale=log_scale, inner_state=inner_state)
        return jax.tree.map(lambda new, old: new.astype(old.dtype), updated, state)

    def scale(self, state: ScaleState) -> Array:
        """Return the scale for the next warmup iteration."""
        return jnp.exp(state.log_scale)

    def finalize(self, state: ScaleState) -> Array:
        """Return the scale to use after warmup."""
        return self.scale(state)

    def _init_inner_state(self, log_scale: Array) -> PyTree:
        return None

    def _update_log_scale(self, state: ScaleState, error: Array, t: Array) -> tuple[Array, PyTree]:
        """Return the next `log_scale` and `inner_state`."""
        raise NotImplementedError


@pytree
class Adam(_LogScaleAdapter):
    """The adapter of `adam_scale`."""

    learning_rate: float
    beta_1: float
    beta_2: float
    epsilon: float
    learn_rate_decay: float

    def _init_inner_state(self, log_scale: Array) -> PyTree:
        return self._build_optimizer().init(log_scale)

    def _build_optimizer(self) -> optax.GradientTransformation:
        import optax  # A module-level import would slow down `import jaxmrf`.

        return optax.scale_by_adam(self.beta_1, self.beta_2, self.epsilon)

    def _update_log_scale(self, state: ScaleState, error: Array, t: Array) -> tuple[Array, PyTree]:
        direction, moments = self._build_optimizer().update(error, state.inner_state)
        learning_rate = self.learning_rate * t**-self.learn_rate_decay
        return state.log_scale - learning_rate * direction, moments


@pytree
class DualAveraging(_LogScaleAdapter):
    """The adapter of `dual_averaging`."""

    kappa: float
    gamma: float
    t0: float

    def finalize(self, state: ScaleState) -> Array:
        """Return the averaged scale, to use after warmup."""
        return jnp.exp(state.inner_state.averaged_log_scale)

    def _init_inner_state(self, log_scale: Array) -> DualAveragingState:
        return DualAveragingState(
            averaged_log_scale=log_scale,
            mean_error=jnp.zeros_like(log_scale),
            shrinkage_target=log_scale + jnp.log(10.0),
        )

    def _update_log_scale(
        self, state: ScaleState, error: Array, t: Array
    ) -> tuple[Array, DualAveragingState]:
        averaged_log_scale, mean_error, shrinkage_target = state.inner_state
        mean_error += (error - mean_error) / (t + self.t0)
        log_scale = shrinkage_target - jnp.sqrt(t) * mean_error / self.gamma
        averaged_log_scale += t**-self.kappa * (log_scale - averaged_log_scale)
        return log_scale, DualAveragingState(averaged_log_scale, mean_error, shrinkage_target)


@pytree
class RobbinsMonro(_LogScaleAdapter):
    """The adapter of `robbins_monro`."""

    kappa: float

    def _update_log_scale(self, state: ScaleState, error: Array, t: Array) -> tuple[Array, None]:
        return state.log_scale - t**-self.kappa * error, None


def adam_scale(
    initial_scale: ArrayLike | None = None,
    target_accept: float | None = None,
    *,
    learning_rate: float = 0.05,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
    learn_rate_decay: float = 0.5,
) -> Adam:
    """Build an adapter that applies bias-corrected Adam (Kingma and Ba, 2015) to g.

    Its rate is `learning_rate` / t^`learn_rate_decay`. No update is much larger than that rate, so
    the adapter is stable, but it needs a reasonable initial scale.

    Args:
        initial_scale: A positive scalar or array, or None for the default of the update method.
        target_accept: A probability in (0, 1), or None for the default of the update method.
        learning_rate: The positive rate of the first update.
        beta_1: The decay of the first moment, in [0, 1).
        beta_2: The decay of the second moment, in [0, 1).
        epsilon: A positive constant that is added to the denominator.
        learn_rate_decay: The exponent of the decay of the rate, in [0, 1]. 0 gives plain Adam.

    Returns:
        An `Adapter`.

    Raises:
        ValueError: If an argument is outside its range.
    """
    validation.check_positive("learning_rate", learning_rate)
    validation.check_fraction("beta_1", beta_1, "[0, 1)")
    validation.check_fraction("beta_2", beta_2, "[0, 1)")
    validation.check_positive("epsilon", epsilon)
    validation.check_fraction("learn_rate_decay", learn_rate_decay, "[0, 1]")
    return Adam(
        initial_scale, target_accept, learning_rate, beta_1, beta_2, epsilon, learn_rate_decay
    )


def dual_averaging(
    initial_scale: ArrayLike | None = None,
    target_accept: float | None = None,
    *,
    kappa: float = 0.75,
    gamma: float = 0.05,
    t0: float = 10.0,
) -> DualAveraging:
    """Build Nesterov's dual averaging, as in section 3.2 of Hoffman and Gelman (2014).

    The updates are ḡ_t = ḡ_{t-1} + (g_t - ḡ_{t-1}) / (t + t₀) and
    log ε_t = log(10 ε₀) - √t ḡ_t / γ. The final scale is a running mean of log ε_t that gives the
    newest term weight t^-κ.

    Args:
        initial_scale: ε₀, a positive scalar or array, or None for the default of the update method.
        target_accept: A probability in (0, 1), or None for the default of the update method.
        kappa: The exponent κ of the averaging weight, in (0, 1].
        gamma: The positive strength γ of the shrinkage toward 10 ε₀.
        t0: The non-negative offset t₀, which damps the first updates.

    Returns:
        An `Adapter`.

    Raises:
        ValueError: If an argument is outside its range.
    """
    validation.check_fraction("kappa", kappa, "(0, 1]")
    validation.check_positive("gamma", gamma)
    validation.check_non_negative("t0", t0)
    return DualAveraging(initial_scale, target_accept, kappa, gamma, t0)


def robbins_monro(
    initial_scale: ArrayLike | None = None,
    target_accept: float | None = None,
    *,
    kappa: float = 0.6,
) -> RobbinsMonro:
    """Build stochastic approximation (Robbins and Monro, 1951): log scale -= t^-κ g_t.

    Args:
        initial_scale: A positive scalar or array, or None for the default of the update method.
        target_accept: A probability in (0, 1), or None for the default of the update method.
        kappa: The exponent κ of the decay of the gain, in (0, 1].

    Returns:
        An `Adapter`.

    Raises:
        ValueError: If an argument is outside its range.
    """
    validation.check_fraction("kappa", kappa, "(0, 1]")
    return RobbinsMonro(initial_scale, target_accept, kappa)
