"""The protocols that connect kernels, adaptation and models.

Throughout, `d` is the length of the flattened position. `indicators` is a boolean vector, updated
outside the kernel, from which a model derives its active mask and its constraints.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jax import Array
from jax.typing import ArrayLike

type PyTree = Any
type LogDensity = Callable[[PyTree], Array]


class Kernel(NamedTuple):
    """A Markov transition with fixed parameters.

    Attributes:
        init: Maps `(position, rng_key=None)` to a `KernelState`. Samplers pass only `position`.
        step: Maps `(key, state)` to `(state, info)`, where `info` is a `KernelInfo`.
    """

    init: Callable[..., PyTree]
    step: Callable[[Array, PyTree], tuple[PyTree, PyTree]]


class KernelState(Protocol):
    """The state of a kernel. It is a pytree, and may have further fields."""

    @property
    def position(self) -> PyTree:
        """The current position of the chain."""


@runtime_checkable
class GradientKernelState(KernelState, Protocol):
    """A kernel state that caches the gradient, from which warmup estimates a better metric."""

    @property
    def logdensity_grad(self) -> PyTree:
        """The gradient of the log density, with the structure of `position`."""


class KernelInfo(Protocol):
    """The diagnostics of one transition.

    It is a named tuple. Each of its scalar array fields becomes a sample statistic.
    """

    @property
    def acceptance_rate(self) -> Array:
        """The scalar acceptance probability, to which the step size is adapted."""

    @property
    def is_divergent(self) -> Array:
        """A scalar flag that is true if the transition failed numerically."""


@runtime_checkable
class Metric(Protocol):
    """An inverse mass matrix L Lᵀ, represented by the action of its factor L."""

    def scale(self, whitened: Array) -> Array:
        """Apply the factor L. This must be linear, because kernels transpose it.

        Args:
            whitened: A vector z of shape (d,).

        Returns:
            L z, of shape (d,).
        """

    def restrict(self, active: Array) -> Metric:
        """Restrict the metric to a subset of the coordinates.

        Args:
            active: A boolean mask of shape (d,).

        Returns:
            The metric to use when only the active coordinates are updated.
        """


class CurvatureMetric(Metric, Protocol):
    """A metric that is derived from the curvature of the log density."""

    def compute_conditional_sd(self) -> Array:
        """Return the approximate SD of each coordinate given all others, of shape (d,)."""


class Constraints(Protocol):
    """The manifold c(position) = 0, with the linear solver for the two projections of RATTLE."""

    def compute_residual(self, position: PyTree) -> Array:
        """Evaluate the constraint function c.

        Args:
            position: A position, which need not be on the manifold.

        Returns:
            c(position), of shape (m,). A row that is identically 0 is masked, and `solve` must
            exclude it.
        """

    def solve(self, gram: Callable[[Array], Array], target: Array, tolerance: float) -> Array:
        """Solve the linear system `gram(x) = target`.

        Args:
            gram: The linear map J M⁻¹ Jᵀ on vectors of shape (m,). The two Jacobians are evaluated
                at the same point or at nearby points.
            target: The right-hand side, of shape (m,).
            tolerance: The relative tolerance.

        Returns:
            x, of shape (m,). It is NaN if the solver does not converge.
        """


@runtime_checkable
class Adapter(Protocol):
    """Adapts a positive scale until the mean acceptance probability reaches a target."""

    @property
    def initial_scale(self) -> ArrayLike | None:
        """The first scale, or None for the default of the update method."""

    @property
    def target_accept(self) -> ArrayLike | None:
        """The target acceptance probability, or None for the default of the update method."""

    def init(
        self, initial_scale: ArrayLike | None = None, target_accept: ArrayLike | None = None
    ) -> PyTree:
        """Start or restart the adaptation.

        Args:
            initial_scale: A scalar or an array of scales. None selects the adapter's own value.
            target_accept: A probability. None selects the adapter's own value.

        Returns:
            The initial state of the adapter.
        """

    def update(self, state: PyTree, accept_prob: ArrayLike) -> PyTree:
        """Update the state after one transition.

        Args:
            state: The current state of the adapter.
            accept_prob: The acceptance probability, with the shape of the scale.

        Returns:
            The next state, with the same shapes and dtypes.
        """

    def scale(self, state: PyTree) -> Array:
        """Return the scale for the next warmup iteration."""

    def finalize(self, state: PyTree) -> Array:
        """Return the scale to use after warmup."""


@runtime_checkable
class Model(Protocol):
    """A pytree that holds a log density and its data.

    Passing `indicators=None` to a method means that every indicator is true.
    """

    @property
    def metric(self) -> Metric | None:
        """A metric that fits the density, or None to estimate one during warmup."""

    def logdensity(self, position: PyTree) -> Array:
        """Return the scalar log density at `position`, up to a constant."""

    def get_active_mask(self, indicators: Array | None) -> Array | None:
        """Select the coordinates that the kernel updates.

        Args:
            indicators: A boolean vector, or None.

        Returns:
            A boolean mask of shape (d,), or None if every coordinate is active.
        """

    def get_constraints(self, indicators: Array | None) -> Constraints | None:
        """Select the constraints that the position must satisfy.

        Args:
            indicators: A boolean vector, or None.

        Returns:
            The constraints, or None. The target is the density conditional on them.
        """

    def record(self, position: PyTree, indicators: Array | None) -> PyTree:
        """Convert a position to the values to record.

        Args:
            position: The position after an iteration.
            indicators: A boolean vector, or None.

        Returns:
            A pytree of arrays.
        """


@runtime_checkable
class NearlyNormalModel(Protocol):
    """An optional extension of `Model` that declares how well its metric fits the density."""

    @property
    def is_nearly_normal(self) -> bool:
        """Whether the density is nearly standard normal under the metric.

        If it is, NUTS defaults to a lower `target_accept`, and therefore to a larger step size.
        """


@runtime_checkable
class GibbsModel(Model, Protocol):
    """A model that can sample all its parameters from their full conditionals."""

    @property
    def selection_includes_sweep(self) -> bool:
        """Whether the update of the indicators includes a Gibbs sweep of the parameters."""

    def update_parameters(self, key: Array, position: Array, indicators: Array | None) -> Array:
        """Run one Gibbs sweep.

        Args:
            key: A random key.
            position: The current position, of shape (d,).
            indicators: A boolean vector that is held fixed, or None.

        Returns:
            The new position, of shape (d,).
        """


@runtime_checkable
class SweepModel(Model, Protocol):
    """A model that can update one coordinate without evaluating its full density."""

    @property
    def metric(self) -> CurvatureMetric:
        """The metric whose conditional SDs set the initial proposal SDs."""

    def run_metropolis_sweep(
        self, key: Array, position: Array, active: Array, proposal_sd: Array
    ) -> tuple[Array, Array]:
        """Run one random-walk Metropolis update of each active coordinate.

        Args:
            key: A random key.
            position: The current position, of shape (d,).
            active: A boolean mask of shape (d,).
            proposal_sd: The SD of the proposal for each coordinate, of shape (d,).

        Returns:
            The new position and the acceptance probabilities, both of shape (d,).
        """
