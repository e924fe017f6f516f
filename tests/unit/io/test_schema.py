"""The stored tags and keys, and their independence of class and attribute names."""

import dataclasses
import json

import h5py
import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

import jaxmrf
from jaxmrf import priors
from jaxmrf.io.schema import (
    CONTINUOUS_VARIABLE_SCHEMA,
    DISCRETE_VARIABLE_SCHEMA,
    DROPPED_ROWS_SCHEMA,
    SCHEMAS_BY_CLASS,
    SCHEMAS_BY_TAG,
    TAGGED_SCHEMAS,
    TRACE_FIELDS,
    RecordSchema,
    migrate_settings,
)
from jaxmrf.io.values import decode_value, encode_value
from jaxmrf.results import Trace
from tests.paths import SAVED
from tests.unit.io import strategies

UNTAGGED_SCHEMAS = DISCRETE_VARIABLE_SCHEMA, CONTINUOUS_VARIABLE_SCHEMA, DROPPED_ROWS_SCHEMA
# Existing files contain these strings. Entries may be added, but never changed.
STORED_KEYS = {
    "Bernoulli": "probability",
    "BetaBernoulli": "a b",
    "StochasticBlock": "a b a_between b_between concentration rate",
    "BetaPrime": "a b",
    "Cauchy": "scale",
    "Dirichlet": "concentration",
    "Exponential": "rate",
    "Gamma": "shape rate",
    "Normal": "scale",
    "Standardized": "slab",
    "StudentT": "scale degrees_of_freedom",
    "Adam": "initial_scale target_accept learning_rate beta_1 beta_2 epsilon learn_rate_decay",
    "DualAveraging": "initial_scale target_accept kappa gamma t0",
    "RobbinsMonro": "initial_scale target_accept kappa",
    "DiagonalMetric": "sd",
    "DenseMetric": "factor",
    "LowRankMetric": "sd directions stretches rank",
    "Starts": (
        "update_method num_superchains position step_size metric disperse runs trajectory_length"
    ),
}
# A number in (0, 1) is valid for every other key.
DEFAULT_FIELD_STRATEGY = st.floats(0.01, 0.99)
FIELD_STRATEGIES = {
    "slab": st.builds(priors.Cauchy, DEFAULT_FIELD_STRATEGY),
    "degrees_of_freedom": st.integers(3, 30),
    "initial_scale": st.none() | DEFAULT_FIELD_STRATEGY,
    "position": strategies.nested_values,
}


def list_attributes(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields)


def describe_file(path):
    """Return the JSON description, and the `long_name` and dimensions of each array by path."""
    with h5py.File(path) as file:
        layout = {}
        for group, names in json.loads(file.attrs["manifest"]).items():
            for name in names:
                dataset = file[group][name]
                dimensions = [axis[0].name for axis in dataset.dims]
                layout[dataset.name] = dataset.attrs.get("long_name"), dimensions
        return json.loads(file.attrs["description"]), layout


def test_stored_tags_and_keys_match_format():
    actual = {schema.tag: " ".join(schema.fields.values()) for schema in TAGGED_SCHEMAS}
    assert actual == STORED_KEYS
    assert [" ".join(schema.fields.values()) for schema in UNTAGGED_SCHEMAS] == [
        "name categories baseline",
        "name mean sd",
        "incomplete empty unlabelled",
    ]
    trace_keys = " ".join(TRACE_FIELDS.values())
    assert trace_keys == "incomplete draws sample_stats final_state num_warmup failed"


def test_tags_and_classes_are_unique():
    assert len(SCHEMAS_BY_TAG) == len(SCHEMAS_BY_CLASS) == len(TAGGED_SCHEMAS)


@pytest.mark.parametrize(
    "schema", [*TAGGED_SCHEMAS, *UNTAGGED_SCHEMAS], ids=lambda schema: schema.cls.__name__
)
def test_schema_lists_exactly_the_attributes_of_its_class(schema):
    assert sorted(schema.fields) == sorted(list_attributes(schema.cls))


def test_trace_fields_are_exactly_the_attributes_of_trace():
    assert sorted(TRACE_FIELDS) == sorted(list_attributes(Trace))


def test_every_exported_prior_has_a_schema():
    exported = [getattr(priors, name) for name in priors.__all__]
    assert set(filter(dataclasses.is_dataclass, exported)) <= set(SCHEMAS_BY_CLASS)


@pytest.mark.parametrize("tag", STORED_KEYS)
@hypothesis.settings(strategies.seeded, max_examples=15)
@hypothesis.given(data=st.data())
def test_tagged_record_round_trips(tag, data):
    stored_fields = {
        key: data.draw(FIELD_STRATEGIES.get(key, DEFAULT_FIELD_STRATEGY), label=key)
        for key in STORED_KEYS[tag].split()
    }
    record = SCHEMAS_BY_TAG[tag].build_record(stored_fields)
    encoded = json.loads(json.dumps(encode_value(record), allow_nan=False))
    expected_fields = {key: encode_value(value) for key, value in stored_fields.items()}
    assert encoded == {"type": tag, "fields": expected_fields}
    assert repr(decode_value(encoded)) == repr(record)


@pytest.mark.parametrize("schema", UNTAGGED_SCHEMAS, ids=lambda schema: schema.cls.__name__)
@hypothesis.settings(strategies.seeded, max_examples=15)
@hypothesis.given(data=st.data())
def test_untagged_record_round_trips(schema, data):
    record = schema.cls(**{name: data.draw(strategies.labels) for name in schema.fields})
    assert schema.build_record(schema.extract_fields(record)) == record


def test_absent_key_gets_attribute_default():
    assert decode_value({"type": "StudentT", "fields": {"scale": 2.0}}) == priors.StudentT(2.0)


@pytest.mark.parametrize("kind", ["mixed", "comparison", "trace"])
def test_saving_loaded_result_reproduces_description_and_layout(kind, tmp_path):
    original_path = SAVED / f"format2-{kind}.nc"
    jaxmrf.load(original_path).save(tmp_path / "copy.nc")
    assert describe_file(tmp_path / "copy.nc") == describe_file(original_path)


def test_renaming_class_and_attribute_does_not_change_file(tmp_path, monkeypatch):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class RenamedMetric:
        renamed_attribute: np.ndarray

    trace = jaxmrf.load(SAVED / "format2-trace.nc")

    def save_with_metric(metric_class, path):
        final_state = dataclasses.replace(trace.final_state, metric=metric_class(np.ones((2, 4))))
        dataclasses.replace(trace, final_state=final_state).save(path)

    save_with_metric(SCHEMAS_BY_TAG["DiagonalMetric"].cls, tmp_path / "original.nc")
    schema = RecordSchema("DiagonalMetric", RenamedMetric, fields={"renamed_attribute": "sd"})
    monkeypatch.setitem(SCHEMAS_BY_CLASS, RenamedMetric, schema)
    monkeypatch.setitem(SCHEMAS_BY_TAG, schema.tag, schema)
    save_with_metric(RenamedMetric, tmp_path / "renamed.nc")

    assert describe_file(tmp_path / "renamed.nc") == describe_file(tmp_path / "original.nc")
    metric = jaxmrf.load(tmp_path / "original.nc").final_state.metric
    np.testing.assert_array_equal(metric.renamed_attribute, np.ones((2, 4)))


def test_migrate_settings_adds_only_missing_keys():
    stored = {"num_chains": 64, "num_superchains": 8}
    assert migrate_settings(stored) == {"num_chains": 64, "num_superchains": 8, "incomplete": False}
    assert "incomplete" not in stored


@pytest.mark.parametrize("kind", ["mixed", "comparison"])
def test_format_1_settings_have_all_keys_of_format_2(kind):
    migrated = jaxmrf.load(SAVED / f"format1-{kind}.nc").settings
    assert migrated.keys() == jaxmrf.load(SAVED / f"format2-{kind}.nc").settings.keys()
    assert migrated["incomplete"] is False
    assert migrated["num_superchains"] is None
