"""The validation and the defaults of `SamplerConfig`."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from jaxmrf.adaptation import adam_scale
from jaxmrf.kernels import DiagonalMetric
from jaxmrf.samplers import SamplerConfig


class ModelWithoutMetric:
    metric = None

    def logdensity(self, position):
        return -0.5 * jnp.sum(position**2)

    def get_active_mask(self, indicators):
        return None

    def get_constraints(self, indicators):
        return None

    def record(self, position, indicators):
        return position


class ModelWithMetric(ModelWithoutMetric):
    metric = DiagonalMetric(np.ones(2))


class NearlyNormalModel(ModelWithMetric):
    is_nearly_normal = True


def test_config_is_frozen_and_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        SamplerConfig("nuts")
    with pytest.raises(dataclasses.FrozenInstanceError):
        SamplerConfig().num_warmup = 10


@pytest.mark.parametrize(
    "options", [{"num_warmup": -1}, {"max_tree_depth": 31}, {"target_accept": 1.0}, {"metric": "x"}]
)
def test_config_validates_on_construction_and_on_replace(options):
    (name,) = options
    with pytest.raises(ValueError, match=f"{name} must be"):
        SamplerConfig(**options)
    with pytest.raises(ValueError, match=f"{name} must be"):
        dataclasses.replace(SamplerConfig(), **options)


def test_config_converts_integral_floats_to_int():
    config = SamplerConfig(num_warmup=1e3, max_tree_depth=5.0)
    assert type(config.num_warmup) is type(config.max_tree_depth) is int


@pytest.mark.parametrize(
    ("model_class", "options", "num_warmup", "target_accept"),
    [
        (ModelWithoutMetric, {}, 1000, 0.8),
        (ModelWithoutMetric, {"num_warmup": 0, "scale_adapter": adam_scale(1.0, 0.6)}, 0, 0.6),
        (ModelWithMetric, {}, 250, 0.8),
        (ModelWithMetric, {"update_method": "mala"}, 1000, 0.574),
        (NearlyNormalModel, {}, 250, 0.7),
        (NearlyNormalModel, {"target_accept": 0.9}, 250, 0.9),
        (NearlyNormalModel, {"metric": "diagonal"}, 1000, 0.8),
    ],
)
def test_resolve_settings_matches_built_sampler(model_class, options, num_warmup, target_accept):
    config, model = SamplerConfig(**options), model_class()
    settings, sampler = config.resolve_settings(model), config.build(model)
    assert list(settings) == [field.name for field in dataclasses.fields(config)]
    assert settings["num_warmup"] == sampler.schedule.num_warmup == num_warmup
    assert settings["target_accept"] == sampler.target_accept == target_accept


def test_build_allows_early_end_after_resolve_settings():
    config, model = SamplerConfig(), ModelWithoutMetric()
    config.resolve_settings(model)
    sampler = config.build(model)
    assert sampler.schedule.may_end_early
    assert sampler.shrink_on_divergence
    assert not SamplerConfig(num_warmup=1000).build(model).schedule.may_end_early
