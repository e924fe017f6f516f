"""The options that select and configure a sampler."""

import dataclasses
from typing import Any, Literal, get_args

import jax
from jax.typing import ArrayLike

from jaxmrf._internal import validation
from jaxmrf._internal.validation import coalesce
from jaxmrf.adaptation.metrics import METRIC_STRUCTURES, MetricEstimator, MetricStructure
from jaxmrf.adaptation.scales import dual_averaging, robbins_monro
from jaxmrf.adaptation.schedules import growing_schedule, step_size_schedule, windowed_schedule
from jaxmrf.protocols import Adapter, GibbsModel, Model, NearlyNormalModel
from jaxmrf.samplers.adaptive import AdaptiveSampler
from jaxmrf.samplers.base import Sampler
from jaxmrf.samplers.chees import CheesSampler
from jaxmrf.samplers.elementwise import ElementwiseSampler
from jaxmrf.samplers.gibbs import GibbsSampler
from jaxmrf.samplers.update_methods import (
    UPDATE_METHODS,
    UpdateMethod,
    UpdateMethodName,
    check_unconstrained,
    check_unmasked,
)

type AdaptationName = Literal["auto", "windowed"]

_DEFAULT_WARMUP = 1000
# This suffices for a chain that starts near the mode and adapts at most a step size.
_SHORT_WARMUP = 250
# On a whitened normal, the larger steps give up to a third more effective draws without diverging.
_NEARLY_NORMAL_TARGET_ACCEPT = 0.7
# The first window is shorter for a trajectory, which crosses the density in one transition.
_HAMILTONIAN_FIRST_WINDOW = 8
_METROPOLIS_FIRST_WINDOW = 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """The sampler options of `jaxmrf.sample` and `jaxmrf.fit`, validated on construction.

    It holds what the caller requested. An option left as None stays None, because warmup has more
    freedom with a default than with the same value passed explicitly. `resolve_settings` reports
    the values that apply to a model.

    Attributes:
        update_method: A key of `UPDATE_METHODS`, or an `UpdateMethod`.
        adaptation: "auto", or "windowed" for Stan's schedule and regularized variances.
        metric: The structure of the metric: "auto", "diagonal", "dense" or "low-rank".
        scale_adapter: The adapter of the step size, or None for the default of the method.
        num_warmup: The number of warmup iterations, or None for a default that may end early.
        target_accept: The target of the mean acceptance probability, or None for that of
            `scale_adapter` or else of the method.
        max_tree_depth: A trajectory has fewer than `2**max_tree_depth` steps. It is from 1 to 30.

    Raises:
        TypeError: If `scale_adapter` is not an `Adapter`, or `target_accept` is not a number.
        ValueError: If an option is outside its range, or conflicts with another.
    """

    update_method: UpdateMethodName | UpdateMethod = "nuts"
    adaptation: AdaptationName = "auto"
    metric: MetricStructure = "auto"
    scale_adapter: Adapter | None = None
    num_warmup: int | None = None
    target_accept: float | None = None
    max_tree_depth: int = 10

    def __post_init__(self) -> None:
        if not isinstance(self.update_method, UpdateMethod):
            validation.check_choice("update_method", self.update_method, UPDATE_METHODS)
        validation.check_choice("adaptation", self.adaptation, get_args(AdaptationName.__value__))
        validation.check_choice("metric", self.metric, METRIC_STRUCTURES)
        if self.method.is_elementwise and self.metric in ("dense", "low-rank"):
            raise ValueError(
                "'adaptive-metropolis' updates one coordinate at a time, so it cannot use "
                f"metric={self.metric!r}. Use update_method='random-walk'."
            )
        # The counts are stored as `int`, because integral floats such as 1e3 are valid.
        if self.num_warmup is not None:
            num_warmup = validation.check_integer("num_warmup", self.num_warmup, 0)
            object.__setattr__(self, "num_warmup", num_warmup)
        self._check_target_accept()
        max_tree_depth = validation.check_integer("max_tree_depth", self.max_tree_depth, 1, 30)
        object.__setattr__(self, "max_tree_depth", max_tree_depth)

    @property
    def method(self) -> UpdateMethod:
        """The `UpdateMethod` that `update_method` selects."""
        method = self.update_method
        return method if isinstance(method, UpdateMethod) else UPDATE_METHODS[method]

    @property
    def overrides_step_size_adaptation(self) -> bool:
        """Whether `target_accept` or `scale_adapter` is set."""
        return self.target_accept is not None or self.scale_adapter is not None

    @property
    def overrides_metric_adaptation(self) -> bool:
        """Whether `adaptation` or `metric` is set. If not, a model's own metric is used."""
        return self.adaptation != "auto" or self.metric != "auto"

    @property
    def overrides_adaptation(self) -> bool:
        """Whether any option of the step size or the metric adaptation is set."""
        return self.overrides_step_size_adaptation or self.overrides_metric_adaptation

    @property
    def is_default_nuts(self) -> bool:
        """Whether the sampler is NUTS with the default adaptation."""
        return self.update_method == "nuts" and not self.overrides_adaptation

    def resolve_settings(self, model: Model) -> dict[str, Any]:
        """Return the options that apply to a model.

        Args:
            model: The model to sample.

        Returns:
            Every field by name, with the defaults of `num_warmup` and `target_accept` filled in.
        """
        return vars(self) | {
            "num_warmup": self._resolve_num_warmup(model),
            "target_accept": self._resolve_target_accept(model),
        }

    def build(self, model: Model, initial_indicators: ArrayLike | None = None) -> Sampler:
        """Build the sampler.

        Args:
            model: The model to sample.
            initial_indicators: The initial boolean indicators if they are updated between steps,
                and otherwise None.

        Returns:
            The sampler.

        Raises:
            ValueError: If the update method does not support the model, its mask or its
                constraints.
        """
        self._check_capabilities(model, initial_indicators)
        has_indicators = initial_indicators is not None
        num_warmup = self._resolve_num_warmup(model)
        if self.method.is_gibbs:
            return GibbsSampler(model, step_size_schedule(num_warmup), has_indicators)
        if self.method.is_elementwise:
            return ElementwiseSampler(
                model,
                step_size_schedule(num_warmup),
                adapter=self.scale_adapter or robbins_monro(kappa=0.75),
                target_accept=self._resolve_target_accept(model),
            )
        return self._build_adaptive_sampler(model, num_warmup, has_indicators)

    def _build_adaptive_sampler(
        self, model: Model, num_warmup: int, has_indicators: bool
    ) -> AdaptiveSampler:
        method = self.method
        initial_scale = method.initial_scale
        is_windowed = self.adaptation == "windowed"
        is_automatic = False
        if is_windowed:
            schedule = windowed_schedule(num_warmup, has_indicators)
        elif self._uses_model_metric(model):
            schedule = step_size_schedule(num_warmup)
            if initial_scale is None and self.scale_adapter is None:
                initial_scale = _compute_whitened_step_size
        else:
            is_automatic = method.is_hamiltonian and not self.overrides_step_size_adaptation
            schedule = growing_schedule(
                num_warmup,
                _HAMILTONIAN_FIRST_WINDOW if method.is_hamiltonian else _METROPOLIS_FIRST_WINDOW,
                has_indicators=has_indicators,
                may_end_early=is_automatic and self.num_warmup is None and not has_indicators,
            )

        estimator = None
        if schedule.boundaries is not None:
            structure = self.metric
            if structure == "auto" and (is_windowed or model.get_constraints(None) is not None):
                structure = "diagonal"
            estimator = MetricEstimator(structure, regularize=is_windowed)

        sampler_class = CheesSampler if method.cross_chain_adaptation else AdaptiveSampler
        return sampler_class(
            model,
            schedule,
            adapter=self.scale_adapter or dual_averaging(),
            target_accept=self._resolve_target_accept(model),
            estimator=estimator,
            shrink_on_divergence=is_automatic and estimator is not None,
            # `method` is static, so it omits the target, whose value must not cause a recompile.
            method=dataclasses.replace(method, target_accept=None, initial_scale=initial_scale),
            max_tree_depth=self.max_tree_depth,
        )

    def _check_target_accept(self) -> None:
        adapter, target = self.scale_adapter, self.target_accept
        if adapter is not None and not isinstance(adapter, Adapter):
            raise TypeError(
                "scale_adapter must be one of adam_scale(), dual_averaging(), robbins_monro() from "
                f"jaxmrf.adaptation, or implement its Adapter protocol; got {adapter!r}."
            )
        if target is None:
            return
        validation.check_probability("target_accept", target)
        adapter_target = None if adapter is None else adapter.target_accept
        if adapter_target is not None and adapter_target != target:
            raise ValueError(
                f"target_accept is {target}, but scale_adapter.target_accept is {adapter_target}. "
                "Give only one."
            )

    def _check_capabilities(self, model: Model, initial_indicators: ArrayLike | None) -> None:
        method = self.method
        if method.is_gibbs and not isinstance(model, GibbsModel):
            raise ValueError(
                "update_method='gibbs' is for Gaussian graphical models only. Use 'nuts'."
            )
        if not method.supports_constraints:
            method_name = f"update_method={self.update_method!r}"
            check_unconstrained(model.get_constraints(None), method_name)
            if initial_indicators is not None:
                # A model may have constraints only when it is given indicators.
                get_constraints = type(model).get_constraints
                constraints = jax.eval_shape(get_constraints, model, initial_indicators)
                check_unconstrained(constraints, method_name)
        if not (method.supports_mask or method.is_gibbs):
            check_unmasked(model.get_active_mask(None))

    def _uses_model_metric(self, model: Model) -> bool:
        return model.metric is not None and not self.overrides_metric_adaptation

    def _resolve_num_warmup(self, model: Model) -> int:
        if self.num_warmup is not None:
            return self.num_warmup
        adapts_only_step_size = self.method.is_hamiltonian and self._uses_model_metric(model)
        return _SHORT_WARMUP if adapts_only_step_size or self.method.is_gibbs else _DEFAULT_WARMUP

    def _resolve_target_accept(self, model: Model) -> Any:
        """Return a probability, which may be traced, or None for a Gibbs sweep."""
        if self.is_default_nuts and isinstance(model, NearlyNormalModel) and model.is_nearly_normal:
            return _NEARLY_NORMAL_TARGET_ACCEPT
        adapter_target = None if self.scale_adapter is None else self.scale_adapter.target_accept
        return coalesce(self.target_accept, adapter_target, self.method.target_accept)


def _compute_whitened_step_size(size: int) -> float:
    """Return a step size that suits a model's own metric, which avoids compiling a search."""
    return size**-0.25
