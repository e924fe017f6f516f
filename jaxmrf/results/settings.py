"""A typed view of the `settings` of a fit or a comparison."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, Self

from jaxmrf.priors import Standardized
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.priors.parameters import DiagonalPrior, InteractionPrior, Slab, ThresholdPrior


@dataclasses.dataclass(frozen=True, kw_only=True)
class SettingsView:
    """The settings that results read. Files and users get the mapping, never this view.

    Every field that is not listed below is the entry of `mapping` with the same name.

    Attributes:
        mapping: All the settings.
        has_selection: `edge_selection` of a fit, or `difference_selection` of a comparison.
        inclusion_prior: `edge_prior` of a fit, or `difference_prior` of a comparison.
    """

    mapping: Mapping[str, Any]
    has_selection: bool
    inclusion_prior: EdgePrior

    baseline_category: dict[Hashable, Hashable]
    likelihood: str
    likelihood_weight: float
    likelihood_weight_estimated: bool
    thresholds_corrected: bool
    prior_only: bool
    center: bool
    interaction_prior: InteractionPrior
    threshold_prior: ThresholdPrior
    means_prior: Slab
    diagonal_prior: DiagonalPrior | None
    determinant_tilt: float | None
    graph_prior: str

    update_method: str
    max_tree_depth: int
    num_chains: int
    num_warmup: int
    num_samples: int
    thin: int
    progress: bool
    incomplete: bool
    num_superchains: int | None

    # Only a comparison has these keys.
    difference_slab: str | Standardized | None = None
    difference_scale: float | None = None
    main_difference_selection: bool = False

    @classmethod
    def from_mapping(
        cls, mapping: Mapping[str, Any], *, selection_key: str, inclusion_prior_key: str
    ) -> Self:
        """Read `mapping`, given the keys that hold `has_selection` and `inclusion_prior`."""
        field_names = {field.name for field in dataclasses.fields(cls)}
        return cls(
            mapping=mapping,
            has_selection=mapping[selection_key],
            inclusion_prior=mapping[inclusion_prior_key],
            **{key: value for key, value in mapping.items() if key in field_names},
        )
