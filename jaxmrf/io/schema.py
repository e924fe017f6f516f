"""The tags and keys under which library classes are stored in a file.

Every stored name is a string literal, so renaming a class or an attribute cannot change a file. In
each `fields=dict(...)`, a keyword is the attribute and its value is the stored key. Changing a tag
or a key requires a new `FORMAT_VERSION` and a reader for the existing ones.
"""

# Attributes are written as keywords, which are identifiers, to tell them from the stored keys.
# ruff: noqa: C408

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxmrf import priors
from jaxmrf.adaptation.scales import Adam, DualAveraging, RobbinsMonro
from jaxmrf.data import ContinuousVariable, DiscreteVariable, DroppedRowCounts
from jaxmrf.kernels.metrics import DenseMetric, DiagonalMetric, LowRankMetric
from jaxmrf.runner.initial_state import InitialState


@dataclass(frozen=True)
class RecordSchema[Record]:
    """The stored representation of one class.

    Attributes:
        tag: The "type" of its JSON object. None if the enclosing description implies the class.
        cls: The class. Its constructor accepts each attribute as a keyword argument.
        fields: Maps each attribute to its stored key, in the order in which they are written.
    """

    tag: str | None
    cls: type[Record]
    fields: Mapping[str, str]

    def extract_fields(self, record: Record) -> dict[str, Any]:
        """Return the attribute values of `record` by stored key."""
        return {key: getattr(record, attribute) for attribute, key in self.fields.items()}

    def build_record(self, stored_fields: Mapping[str, object]) -> Record:
        """Construct an instance from its attribute values by stored key.

        An attribute whose key is absent gets its default, so a new attribute with a default does
        not invalidate existing files.

        Raises:
            KeyError: If a key is not in the schema.
            TypeError: If the key of an attribute without a default is absent.
        """
        attributes = {key: attribute for attribute, key in self.fields.items()}
        return self.cls(**{attributes[key]: value for key, value in stored_fields.items()})


_SCALE_ADAPTER_FIELDS = dict(initial_scale="initial_scale", target_accept="target_accept")

# The classes that can occur in options, in settings and in the pytrees of a trace.
TAGGED_SCHEMAS: tuple[RecordSchema[Any], ...] = (
    RecordSchema("Bernoulli", priors.Bernoulli, fields=dict(probability="probability")),
    RecordSchema("BetaBernoulli", priors.BetaBernoulli, fields=dict(a="a", b="b")),
    RecordSchema(
        "StochasticBlock",
        priors.StochasticBlock,
        fields=dict(
            a="a",
            b="b",
            a_between="a_between",
            b_between="b_between",
            concentration="concentration",
            rate="rate",
        ),
    ),
    RecordSchema("BetaPrime", priors.BetaPrime, fields=dict(a="a", b="b")),
    RecordSchema("Cauchy", priors.Cauchy, fields=dict(scale="scale")),
    RecordSchema("Dirichlet", priors.Dirichlet, fields=dict(concentration="concentration")),
    RecordSchema("Exponential", priors.Exponential, fields=dict(rate="rate")),
    RecordSchema("Gamma", priors.Gamma, fields=dict(shape="shape", rate="rate")),
    RecordSchema("Normal", priors.Normal, fields=dict(scale="scale")),
    RecordSchema("Standardized", priors.Standardized, fields=dict(slab="slab")),
    RecordSchema(
        "StudentT",
        priors.StudentT,
        fields=dict(scale="scale", degrees_of_freedom="degrees_of_freedom"),
    ),
    RecordSchema(
        "Adam",
        Adam,
        fields=dict(
            _SCALE_ADAPTER_FIELDS,
            learning_rate="learning_rate",
            beta_1="beta_1",
            beta_2="beta_2",
            epsilon="epsilon",
            learn_rate_decay="learn_rate_decay",
        ),
    ),
    RecordSchema(
        "DualAveraging",
        DualAveraging,
        fields=dict(_SCALE_ADAPTER_FIELDS, kappa="kappa", gamma="gamma", t0="t0"),
    ),
    RecordSchema("RobbinsMonro", RobbinsMonro, fields=dict(_SCALE_ADAPTER_FIELDS, kappa="kappa")),
    RecordSchema("DiagonalMetric", DiagonalMetric, fields=dict(sd="sd")),
    RecordSchema("DenseMetric", DenseMetric, fields=dict(factor="factor")),
    RecordSchema(
        "LowRankMetric",
        LowRankMetric,
        fields=dict(sd="sd", directions="directions", scale_factors="stretches", rank="rank"),
    ),
    RecordSchema(
        "Starts",
        InitialState,
        fields=dict(
            update_method="update_method",
            num_superchains="num_superchains",
            position="position",
            step_size="step_size",
            metric="metric",
            jitter="disperse",
            restart_count="runs",
            trajectory_length="trajectory_length",
        ),
    ),
)
SCHEMAS_BY_TAG = {schema.tag: schema for schema in TAGGED_SCHEMAS}
SCHEMAS_BY_CLASS = {schema.cls: schema for schema in TAGGED_SCHEMAS}

# The classes that have a fixed location in the description of a fit or a comparison.
DISCRETE_VARIABLE_SCHEMA = RecordSchema(
    None, DiscreteVariable, fields=dict(name="name", categories="categories", baseline="baseline")
)
CONTINUOUS_VARIABLE_SCHEMA = RecordSchema(
    None, ContinuousVariable, fields=dict(name="name", mean="mean", sd="sd")
)
DROPPED_ROWS_SCHEMA = RecordSchema(
    None,
    DroppedRowCounts,
    fields=dict(incomplete="incomplete", empty="empty", unlabelled="unlabelled"),
)

# `Trace` imports this package, so its attributes are listed without a reference to the class.
TRACE_FIELDS = dict(
    incomplete="incomplete",
    draws="draws",
    sample_stats="sample_stats",
    final_state="final_state",
    num_warmup="num_warmup",
    failed="failed",
)

# The settings that a file of format 1 can lack, with the values that then held for its run.
_SETTING_DEFAULTS = {"incomplete": False, "num_superchains": None}


def migrate_settings(settings: Mapping[str, object]) -> dict[str, Any]:
    """Return the stored `settings` of a fit or a comparison with every key of the current format.

    Stored values are never replaced.
    """
    missing = {key: value for key, value in _SETTING_DEFAULTS.items() if key not in settings}
    return {**settings, **missing}
