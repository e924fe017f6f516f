"""Wrap a log density function and a constraint function as a `Model`."""

import dataclasses
import inspect
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmrf._internal.compilation import use_promotion
from jaxmrf._internal.compilation.fingerprints import (
    compute_fingerprint,
    compute_gradient_fingerprint,
)
from jaxmrf._internal.pytrees import pytree, static
from jaxmrf._internal.validation import get_signature_parameters
from jaxmrf.protocols import PyTree


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class UserFunction:
    """A user's function as a pytree without leaves. It runs in the user's promotion modes.

    Attributes:
        function: The wrapped function.
        cache_key: Identifies the computation in compilation caches. It is the function or its
            fingerprint.
        promotion_modes: The rank and dtype promotion modes in which the function was passed.
    """

    function: Callable[..., PyTree] = dataclasses.field(compare=False)
    cache_key: Hashable
    promotion_modes: tuple[Any, Any]

    @staticmethod
    def from_callable(name: str, function: object) -> UserFunction:
        """Wrap `function`, or raise a `TypeError` that names the argument if it is not callable."""
        if not callable(function):
            raise TypeError(f"{name} must be a function; got {function!r}.")
        # An object's own == may fail on its arrays, whereas its bound method compares by identity.
        cache_key = function if inspect.isroutine(function) else function.__call__
        promotion_modes = jax.numpy_rank_promotion.value, jax.numpy_dtype_promotion.value
        return UserFunction(function, cache_key, promotion_modes)

    def __call__(self, *args: PyTree) -> PyTree:
        with use_promotion(*self.promotion_modes):
            return self.function(*args)


@pytree
class Manifold:
    """The `Constraints` of a user's function, with autodiff Jacobians and a dense solver."""

    constraint_fn: UserFunction

    def compute_residual(self, position: PyTree) -> Array:
        """Return the flattened values of `constraint_fn`, of shape (m,).

        Raises:
            TypeError: If the values are booleans.
            ValueError: Unless 0 < m < d.
        """
        values = ravel_pytree(self.constraint_fn(position))[0]
        if values.dtype == bool:
            raise TypeError(
                "constraint_fn must return numbers that are 0 on the manifold. It is not for "
                "bounds: transform a bounded parameter, as with exp for a positive one."
            )
        flat_position = ravel_pytree(position)[0]
        if not 0 < values.size < flat_position.size:
            raise ValueError(
                f"constraint_fn returns {values.size} values for {flat_position.size} coordinates. "
                "It must return at least one, and fewer than there are coordinates."
            )
        return values.astype(flat_position.dtype)

    def solve(self, gram: Callable[[Array], Array], target: Array, tolerance: float) -> Array:
        """Solve `gram(x) = target` directly, which satisfies every `tolerance`."""
        matrix = jax.vmap(gram, out_axes=1)(jnp.eye(len(target), dtype=target.dtype))
        # One constraint is the usual case, and a call to LAPACK would cost more than its step.
        return target / matrix[0] if len(target) == 1 else jnp.linalg.solve(matrix, target)

    def compute_log_coarea_factor(self, position: PyTree) -> Array:
        """Return ½ log det(J Jᵀ), which converts a surface density to one conditional on c = 0."""
        flat_position, unravel = ravel_pytree(position)
        jacobian = jax.jacrev(lambda flat: self.compute_residual(unravel(flat)))(flat_position)
        gram = jnp.matmul(jacobian, jacobian.T, precision="highest")
        return 0.5 * (jnp.log(gram[0, 0]) if len(gram) == 1 else jnp.linalg.slogdet(gram)[1])


@pytree
class Density:
    """The `Model` of `logdensity_fn(position, *args)`. It has no metric, mask or indicators."""

    logdensity_fn: UserFunction
    args: tuple[PyTree, ...]
    manifold: Manifold | None
    postprocess_fn: UserFunction | None
    postprocess_takes_args: bool = static()

    @staticmethod
    def from_function(
        logdensity_fn: Callable[..., Array],
        args: tuple[PyTree, ...],
        constraint_fn: Callable[[PyTree], PyTree] | None,
        postprocess_fn: Callable[..., PyTree] | None = None,
    ) -> Density:
        """Build the model.

        Args:
            logdensity_fn: Maps `(position, *args)` to a scalar.
            args: Further arguments of `logdensity_fn`.
            constraint_fn: Maps a position to values that are 0 on the manifold, or None.
            postprocess_fn: Maps a position to the values to record, or None. It also receives
                `args` if its signature requires them.

        Returns:
            The model.

        Raises:
            TypeError: If a function is not callable, or `args` is not a tuple.
        """
        manifold = postprocess = None
        takes_args = False
        if constraint_fn is not None:
            manifold = Manifold(UserFunction.from_callable("constraint_fn", constraint_fn))
        if postprocess_fn is not None:
            postprocess = UserFunction.from_callable("postprocess_fn", postprocess_fn)
            takes_args = bool(args) and _requires_extra_args(postprocess_fn)
        model = Density(
            logdensity_fn=UserFunction.from_callable("The log density", logdensity_fn),
            args=(),
            manifold=manifold,
            postprocess_fn=postprocess,
            postprocess_takes_args=takes_args,
        )
        return model.with_args(args)

    def with_args(self, args: object) -> Density:
        """Return the model with other `args`, or raise `TypeError` if they are not a tuple."""
        if not isinstance(args, tuple):
            raise TypeError(f"args must be a tuple, such as (data,); got {type(args).__name__}.")
        return dataclasses.replace(self, args=args)

    def with_fingerprint(self, position: PyTree) -> tuple[Density, PyTree]:
        """Trace the functions now, so that programs are cached by what they currently compute.

        Args:
            position: A position, or its shapes and dtypes.

        Returns:
            A model whose functions compare by that trace, and the shapes and dtypes of `record`.
        """

        def evaluate_functions(position: PyTree, args: tuple[PyTree, ...]) -> PyTree:
            model = self.with_args(args)
            residual = None if self.manifold is None else self.manifold.compute_residual(position)
            unconstrained = dataclasses.replace(model, manifold=None)
            return model.record(position, None), unconstrained.logdensity(position), residual

        def compute_logdensity(position: PyTree, args: tuple[PyTree, ...]) -> Array:
            return self.with_args(args).logdensity(position)

        primal = compute_fingerprint(evaluate_functions, position, self.args)
        gradient = compute_gradient_fingerprint(primal, compute_logdensity, position, self.args)
        model = jax.tree.map(
            lambda function: dataclasses.replace(function, cache_key=(primal, gradient)),
            self.with_args(()),
            is_leaf=lambda node: isinstance(node, UserFunction),
        )
        return model.with_args(self.args), primal.output[0]

    @property
    def metric(self) -> None:
        return None

    def logdensity(self, position: PyTree) -> Array:
        value = self.logdensity_fn(position, *self.args)
        if jnp.ndim(value):
            raise ValueError(
                f"logdensity_fn must return a scalar; got shape {jnp.shape(value)}. Sum its terms."
            )
        if self.manifold is None:
            return value
        return value + self.manifold.compute_log_coarea_factor(position)

    def get_active_mask(self, indicators: Array | None) -> None:
        return None

    def get_constraints(self, indicators: Array | None) -> Manifold | None:
        return self.manifold

    def record(self, position: PyTree, indicators: Array | None) -> PyTree:
        if self.postprocess_fn is None:
            return position
        args = self.args if self.postprocess_takes_args else ()
        values = self.postprocess_fn(position, *args)
        if not jax.tree.leaves(values):
            raise ValueError(f"postprocess_fn must return the arrays to record; got {values!r}.")
        return jax.tree.map(jnp.asarray, values)


def _requires_extra_args(function: Callable[..., PyTree]) -> bool:
    """Return whether `function` has `*args`, or requires a second positional argument."""
    parameters = list(get_signature_parameters(function).values())[1:]
    return any(
        parameter.kind == parameter.VAR_POSITIONAL
        or (parameter.kind < parameter.VAR_POSITIONAL and parameter.default is parameter.empty)
        for parameter in parameters
    )
