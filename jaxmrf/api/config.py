"""The arguments of `fit` and `compare`, as typed records."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any, get_args

from jax.typing import DTypeLike

from jaxmrf._internal import validation
from jaxmrf.data import NaAction
from jaxmrf.data.groups import is_label_vector
from jaxmrf.models.config import DifferenceConfig, ModelConfig
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.runner.config import RunConfig
from jaxmrf.samplers.config import SamplerConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """The options that say how to read a table. Only a comparison has `groups`."""

    variable_type: Any
    baseline_category: Any
    na_action: NaAction
    groups: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnalysisConfig:
    """Every argument but the table. In a comparison, `edge_prior` is the `difference_prior`."""

    data: DataConfig
    model: ModelConfig
    sampler: SamplerConfig
    run: RunConfig
    edge_prior: EdgePrior
    dtype: DTypeLike | None

    @property
    def is_comparison(self) -> bool:
        return self.model.differences is not None

    @property
    def selection_argument(self) -> str:
        """The name under which users pass `model.edge_selection`."""
        return "difference_selection" if self.is_comparison else "edge_selection"

    @property
    def edge_prior_argument(self) -> str:
        """The name under which users pass `edge_prior`."""
        return "difference_prior" if self.is_comparison else "edge_prior"

    def resolve(self) -> AnalysisConfig:
        """Check every option, and fill in the defaults that do not depend on the table."""
        model = self.model
        validation.check_bool(self.selection_argument, model.edge_selection)
        validation.check_instance(self.edge_prior_argument, self.edge_prior, get_args(EdgePrior))
        if model.differences is not None:
            differences = model.differences.resolve_defaults()
            if not model.edge_selection:
                differences = dataclasses.replace(differences, main_difference_selection=False)
            model = dataclasses.replace(model, differences=differences)
        model.validate()
        run = self.run.resolve(self.sampler.method.cross_chain_adaptation)
        return dataclasses.replace(self, model=model, run=run)

    def get_model_arguments(self) -> dict[str, Any]:
        """Return the arguments that define the posterior, under their public names."""
        arguments = get_fields(self.model)
        selection, differences = arguments.pop("edge_selection"), arguments.pop("differences")
        return {
            self.selection_argument: selection,
            self.edge_prior_argument: self.edge_prior,
            **(get_fields(differences) if differences else {}),
            **arguments,
        }

    def get_run_arguments(self) -> dict[str, Any]:
        """Return the arguments of the run that a result keeps, which excludes `checkpoint`."""
        arguments = get_fields(self.run)
        del arguments["checkpoint"], arguments["devices"]
        return arguments

    def get_refit_arguments(self) -> dict[str, Any]:
        """Return copies of all arguments. The table supplies `data`, and a vector of `groups`."""
        data_arguments = get_fields(self.data)
        if not self.is_comparison:
            del data_arguments["groups"]
        elif is_label_vector(self.data.groups):
            data_arguments["groups"] = None
        arguments = {
            "data": None,
            **data_arguments,
            **self.get_model_arguments(),
            **get_fields(self.sampler),
            "dtype": self.dtype,
            **self.get_run_arguments(),
            "checkpoint": None,
        }
        return {name: copy.copy(value) for name, value in arguments.items()}


def get_fields(
    config: DataConfig | ModelConfig | DifferenceConfig | SamplerConfig | RunConfig,
) -> dict[str, Any]:
    """Return the fields by name. `dataclasses.asdict` would also convert the priors among them."""
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}


def build_from_arguments[T: (ModelConfig, SamplerConfig, RunConfig)](
    config_type: type[T], arguments: Mapping[str, Any]
) -> T:
    """Build a record from those of `arguments` that are its fields."""
    names = {field.name for field in dataclasses.fields(config_type)}
    return config_type(**{name: value for name, value in arguments.items() if name in names})
