"""The options that define a posterior, validated before anything compiles."""

import dataclasses
import math
from typing import Any, Literal, get_args

import numpy as np
from jax import Array

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import get_array_module
from jaxmrf.models.likelihoods import DiscreteLikelihood, LikelihoodName, resolve_likelihood
from jaxmrf.priors import Cauchy, Dirichlet, Exponential, Normal, Standardized
from jaxmrf.priors.parameters import (
    DEFAULT_DIFFERENCE_SLAB,
    DEFAULT_INTERACTION_PRIOR,
    DiagonalPrior,
    InteractionPrior,
    Slab,
    SymmetricSlab,
    ThresholdPrior,
)

type GraphPriorName = Literal["hierarchical", "joint"]
type ParameterizationName = Literal["auto", "precision", "cholesky"]
type DifferenceSlabName = Literal["normal", "cauchy"]

# Below this, the prior on K is too steep at singular matrices to tabulate its normalizer ratios.
_MIN_SHAPE_PLUS_TILT = 0.3
_DIFFERENCE_SLAB_BY_NAME = {"normal": Normal, "cauchy": Cauchy}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DifferenceConfig:
    """The options of a comparison, with the names that they have in `jaxmrf.compare`."""

    difference_scale: float | None = None
    difference_slab: DifferenceSlabName | Standardized | None = None
    main_difference_selection: bool = False

    @property
    def slab(self) -> Any:
        """After `resolve_defaults`, the prior on the difference in a weight between two groups."""
        if isinstance(self.difference_slab, str):
            assert self.difference_scale is not None
            return _DIFFERENCE_SLAB_BY_NAME[self.difference_slab](self.difference_scale)
        return self.difference_slab

    def resolve_defaults(self) -> DifferenceConfig:
        """Validate the options and fill in their defaults.

        Returns:
            A copy that has either a `Standardized` slab, or a slab's name and its scale.

        Raises:
            TypeError: If an option has the wrong type.
            ValueError: If a value is invalid, or a `Standardized` slab comes with a scale.
        """
        scale, slab = self.difference_scale, self.difference_slab
        validation.check_bool("main_difference_selection", self.main_difference_selection)
        if scale is None and slab is None:
            return dataclasses.replace(self, difference_slab=DEFAULT_DIFFERENCE_SLAB)
        if isinstance(slab, Standardized):
            validation.check_instance(
                "The slab of difference_slab", slab.slab, get_args(SymmetricSlab)
            )
            if scale is not None:
                raise ValueError(
                    f"difference_slab={slab} has its own scale, so difference_scale must be None; "
                    f"got {scale!r}."
                )
            return self
        scale = 1.0 if scale is None else scale
        slab = "normal" if slab is None else slab
        validation.check_positive("difference_scale", scale)
        validation.check_choice(
            "difference_slab, unless it is Standardized(...),", slab, _DIFFERENCE_SLAB_BY_NAME
        )
        return dataclasses.replace(self, difference_scale=scale, difference_slab=slab)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The options that define a posterior, with the names that they have in `jaxmrf.fit`.

    `diagonal_prior` and `determinant_tilt` may be None until `resolve_defaults` fills them in.
    `differences` is None unless groups are compared.
    """

    edge_selection: bool = True
    likelihood: LikelihoodName | DiscreteLikelihood = "calibrated"
    prior_only: bool = False
    center: bool = True
    graph_prior: GraphPriorName = "hierarchical"
    parameterization: ParameterizationName = "auto"
    interaction_prior: InteractionPrior = DEFAULT_INTERACTION_PRIOR
    threshold_prior: ThresholdPrior = Dirichlet(0.5)
    means_prior: Slab = Normal(1.0)
    diagonal_prior: Any = None
    determinant_tilt: Any = None
    differences: DifferenceConfig | None = None

    @property
    def likelihood_name(self) -> str:
        """The name of `likelihood`, whether that is a name or an object."""
        return resolve_likelihood(self.likelihood).name

    def validate(self) -> None:
        """Check each option on its own.

        Raises:
            TypeError: If an option has the wrong type.
            ValueError: If an option has an invalid value.
        """
        for name in ("edge_selection", "prior_only", "center"):
            validation.check_bool(name, getattr(self, name))
        resolve_likelihood(self.likelihood)
        validation.check_choice("graph_prior", self.graph_prior, get_args(GraphPriorName.__value__))
        validation.check_choice(
            "parameterization", self.parameterization, get_args(ParameterizationName.__value__)
        )
        validation.check_instance(
            "interaction_prior", self.interaction_prior, get_args(InteractionPrior)
        )
        validation.check_instance("threshold_prior", self.threshold_prior, get_args(ThresholdPrior))
        validation.check_instance("means_prior", self.means_prior, get_args(Slab))
        if self.diagonal_prior is not None:
            validation.check_instance(
                "diagonal_prior", self.diagonal_prior, get_args(DiagonalPrior)
            )
        if self.determinant_tilt is not None:
            validation.check_non_negative("determinant_tilt", self.determinant_tilt)

    def resolve_defaults(self, num_continuous: int, is_hamiltonian: bool) -> ModelConfig:
        """Fill in the defaults that depend on the table and on the sampler.

        Args:
            num_continuous: The number of continuous variables.
            is_hamiltonian: Whether the sampler is Hamiltonian, which "cholesky" requires.

        Returns:
            A copy with a `diagonal_prior`, a `determinant_tilt` and a definite `parameterization`.

        Raises:
            ValueError: If the prior on the precision matrix does not allow edge selection.
        """
        slab = self.interaction_prior
        rate = 1 / _convert_to_float(slab.scale) if isinstance(slab, SymmetricSlab) else 1.0
        # Only a Hamiltonian kernel follows constraints, and only an edge of K can be a constraint.
        use_cholesky = self.parameterization == "cholesky" and is_hamiltonian and num_continuous > 1
        diagonal_prior = self.diagonal_prior or Exponential(rate)
        if self.determinant_tilt is None:
            tilt: float | Array = math.log(max(num_continuous, 1)) / 2
        else:
            tilt = _convert_to_float(self.determinant_tilt)
        config = dataclasses.replace(
            self,
            parameterization="cholesky" if use_cholesky else "precision",
            diagonal_prior=diagonal_prior,
            determinant_tilt=tilt,
        )
        is_too_steep = config.is_prior_too_steep(num_continuous)
        if get_array_module(is_too_steep) is np and is_too_steep:
            raise ValueError(
                "To select edges, the shape of diagonal_prior plus determinant_tilt must be at "
                f"least {_MIN_SHAPE_PLUS_TILT}; got {diagonal_prior.shape} and {tilt}. "
                "Increase diagonal_prior.shape or determinant_tilt."
            )
        return config

    def is_prior_too_steep(self, num_continuous: int) -> bool | Array:
        """Return whether the resolved prior on K rules out edge selection. It may be traced."""
        total = self.diagonal_prior.shape + self.determinant_tilt
        return self.edge_selection and num_continuous > 1 and total < _MIN_SHAPE_PLUS_TILT


def _convert_to_float(number: float | Array) -> Any:
    """Convert to a Python float, unless `number` is traced."""
    return float(number) if get_array_module(number) is np else number
