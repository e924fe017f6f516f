"""Update methods: kernels with their adaptation defaults and their declared capabilities."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Literal

from jax import Array
from jax.typing import ArrayLike

from jaxmrf import kernels
from jaxmrf._internal.validation import get_signature_parameters
from jaxmrf.kernels.metropolis import OPTIMAL_RELATIVE_SD
from jaxmrf.protocols import Constraints, Kernel, LogDensity, Metric, PyTree

type UpdateMethodName = Literal[
    "nuts",
    "walnuts",
    "hmc",
    "chees",
    "mala",
    "barker",
    "random-walk",
    "adaptive-metropolis",
    "gibbs",
]
type RefreshState = Callable[[Kernel, PyTree, PyTree], PyTree]


def reinitialize_state(kernel: Kernel, state: PyTree, position: PyTree) -> PyTree:
    """Refresh a state that holds nothing but a position and values cached from it."""
    return kernel.init(position)


@dataclasses.dataclass(frozen=True, init=False)
class UpdateMethod:
    """A kernel with its adaptation defaults and capabilities. Pass one as `update_method`.

    Each of the first four capabilities declares a keyword argument of `kernel`. A capability that
    is left as None is true if the signature of `kernel` names that argument.

    Args:
        kernel: Called as `kernel(logdensity_fn, step_size, inverse_mass_matrix, **options)` to
            build a `Kernel`, whose state is a `KernelState` and whose info is a `KernelInfo`. If
            the state is a `GradientKernelState`, the metric is estimated by Fisher divergence.
            None selects the Gibbs sweep of the model.
        target_accept: The default target of the mean acceptance probability.
        initial_scale: Maps the dimension d to the initial step size. None searches for it with
            leapfrog steps, or uses d^(-1/4) under a model's own metric.
        is_hamiltonian: Whether the kernel integrates a trajectory, which `max_steps` limits. Its
            warmup then has shorter windows and may end early.
        builds_tree: Whether the kernel builds a NUTS tree, which `max_tree_depth` limits.
        supports_constraints: Whether the kernel takes `constraints`. If not, a sampler raises
            `ValueError` for a model that has any.
        supports_mask: Whether the kernel takes the mask `active`. If not, a sampler raises
            `ValueError` for a model that has one.
        cross_chain_adaptation: Whether the chains adapt jointly, and also adapt their trajectory
            length, as in ChEES. The kernel must take `num_integration_steps` and report a
            `proposal`, as `static_hmc` does.
        refresh_state: `refresh_state(kernel, state, position)` returns the kernel state after the
            position or the density has changed outside the kernel. The default is
            `kernel.init(position)`. Override it to preserve other fields, such as a persistent
            momentum.
    """

    kernel: Callable[..., Kernel] | None
    target_accept: float | None
    initial_scale: Callable[[int], float] | None
    is_hamiltonian: bool
    builds_tree: bool
    supports_constraints: bool
    supports_mask: bool
    cross_chain_adaptation: bool
    refresh_state: RefreshState

    def __init__(
        self,
        kernel: Callable[..., Kernel] | None,
        target_accept: float | None,
        initial_scale: Callable[[int], float] | None = None,
        *,
        is_hamiltonian: bool | None = None,
        builds_tree: bool | None = None,
        supports_constraints: bool | None = None,
        supports_mask: bool | None = None,
        cross_chain_adaptation: bool = False,
        refresh_state: RefreshState = reinitialize_state,
    ) -> None:
        def resolve_capability(declared: bool | None, parameter_name: str) -> bool:
            if declared is not None:
                return declared
            return kernel is not None and parameter_name in get_signature_parameters(kernel)

        # A frozen dataclass rejects attribute assignment.
        vars(self).update(
            kernel=kernel,
            target_accept=target_accept,
            initial_scale=initial_scale,
            is_hamiltonian=resolve_capability(is_hamiltonian, "max_steps"),
            builds_tree=resolve_capability(builds_tree, "max_tree_depth"),
            supports_constraints=resolve_capability(supports_constraints, "constraints"),
            supports_mask=resolve_capability(supports_mask, "active"),
            cross_chain_adaptation=cross_chain_adaptation,
            refresh_state=refresh_state,
        )

    @property
    def is_gibbs(self) -> bool:
        """Whether the method runs the Gibbs sweep of the model instead of a kernel."""
        return self.kernel is None

    @property
    def is_elementwise(self) -> bool:
        """Whether the method adapts one proposal SD for each coordinate, and has no metric."""
        return self.kernel is kernels.elementwise_metropolis

    def build_kernel(
        self,
        logdensity_fn: LogDensity,
        step_size: ArrayLike,
        inverse_mass_matrix: ArrayLike | Metric,
        *,
        active: Array | None = None,
        constraints: Constraints | None = None,
        **options: ArrayLike,
    ) -> Kernel:
        """Call `kernel`, and reject a mask or constraints that it does not support.

        Args:
            logdensity_fn: Maps a position to its log density up to a constant.
            step_size: The scalar step size.
            inverse_mass_matrix: A scalar, an array of shape (d,) or (d, d), or a `Metric`.
            active: A boolean mask of shape (d,), or None.
            constraints: The constraints on the position, or None.
            **options: Further arguments, all of which are passed to `kernel`.

        Returns:
            The kernel.

        Raises:
            ValueError: If the method has no kernel, or does not support `active` or `constraints`.
        """
        if self.kernel is None:
            raise ValueError("update_method='gibbs' has no kernel.")
        arguments: dict[str, object] = dict(options)
        if self.supports_mask:
            arguments["active"] = active
        else:
            check_unmasked(active)
        if self.supports_constraints:
            arguments["constraints"] = constraints
        else:
            check_unconstrained(constraints, "The kernel of this update_method")
        return self.kernel(logdensity_fn, step_size, inverse_mass_matrix, **arguments)


def check_unconstrained(constraints: Constraints | None, method_name: str) -> None:
    """Raise `ValueError` if there are `constraints`, which the named method would ignore."""
    if constraints is not None:
        raise ValueError(
            f"{method_name} cannot follow constraints, such as those of constraint_fn or of "
            "parameterization='cholesky'. Use 'nuts', 'walnuts' or 'hmc'."
        )


def check_unmasked(active: Array | None) -> None:
    """Raise `ValueError` if there is an `active` mask, which the kernel would ignore."""
    if active is not None:
        raise ValueError(
            "The model masks some coordinates, but update_method has supports_mask=False. Its "
            "kernel needs the argument `active`."
        )


UPDATE_METHODS: Mapping[str, UpdateMethod] = {
    "nuts": UpdateMethod(
        kernel=kernels.nuts,
        target_accept=0.8,
        is_hamiltonian=True,
        builds_tree=True,
        supports_constraints=True,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
    "walnuts": UpdateMethod(
        kernel=kernels.walnuts,
        target_accept=0.8,
        is_hamiltonian=True,
        builds_tree=True,
        supports_constraints=True,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
    "hmc": UpdateMethod(
        kernel=kernels.hmc,
        target_accept=0.8,
        initial_scale=lambda d: d ** (-1 / 8),
        is_hamiltonian=True,
        builds_tree=False,
        supports_constraints=True,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
    "chees": UpdateMethod(
        kernel=kernels.static_hmc,
        target_accept=0.75,
        initial_scale=lambda d: d ** (-1 / 8),
        is_hamiltonian=True,
        builds_tree=False,
        supports_constraints=False,
        supports_mask=True,
        cross_chain_adaptation=True,
    ),
    "mala": UpdateMethod(
        kernel=kernels.mala,
        target_accept=0.574,
        initial_scale=lambda d: d ** (-1 / 6),
        is_hamiltonian=False,
        builds_tree=False,
        supports_constraints=False,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
    "barker": UpdateMethod(
        kernel=kernels.barker,
        target_accept=0.574,
        initial_scale=lambda d: d ** (-1 / 6),
        is_hamiltonian=False,
        builds_tree=False,
        supports_constraints=False,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
    "random-walk": UpdateMethod(
        kernel=kernels.random_walk,
        target_accept=0.234,
        initial_scale=lambda d: OPTIMAL_RELATIVE_SD / d**0.5,
        is_hamiltonian=False,
        builds_tree=False,
        supports_constraints=False,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
    "adaptive-metropolis": UpdateMethod(
        kernel=kernels.elementwise_metropolis,
        target_accept=0.44,
        is_hamiltonian=False,
        builds_tree=False,
        supports_constraints=False,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
    "gibbs": UpdateMethod(
        kernel=None,
        target_accept=None,
        is_hamiltonian=False,
        builds_tree=False,
        supports_constraints=False,
        supports_mask=True,
        cross_chain_adaptation=False,
    ),
}
