"""Conversion of a fit or a comparison to and from a JSON description and groups of arrays."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmrf.data import DiscreteVariable, SourceTable, Table, Variable
from jaxmrf.data.columns import Column
from jaxmrf.data.groups import Groups
from jaxmrf.io.hdf5 import ArrayGroups
from jaxmrf.io.schema import (
    CONTINUOUS_VARIABLE_SCHEMA,
    DISCRETE_VARIABLE_SCHEMA,
    DROPPED_ROWS_SCHEMA,
    migrate_settings,
)
from jaxmrf.io.values import JsonObject, decode_fields, decode_value, encode_fields, encode_value
from jaxmrf.results.export import build_network_datatree
from jaxmrf.results.fit_data import FitData
from jaxmrf.results.inclusion import InclusionPosterior

if TYPE_CHECKING:
    from xarray import Dataset, DataTree


def serialize_fit_data(fit_data: FitData) -> tuple[JsonObject, DataTree]:
    """Return the description and the arrays of the file that stores `fit_data`."""
    table = fit_data.table
    tree = build_network_datatree(table, fit_data.draws, fit_data.sample_stats)
    tree["data"] = _build_data_group(table)
    if fit_data.inclusion is not None:
        tree["evidence"] = _build_evidence_group(fit_data.inclusion)

    options = dict(fit_data.options)
    if options["dtype"]:
        # The argument can be a type such as `jnp.float64`. The setting is its name.
        options["dtype"] = fit_data.settings["dtype"]
    description: JsonObject = {
        "variables": [
            _encode_variable(variable, raw_column)
            for variable, raw_column in zip(table.variables, table.source.columns, strict=True)
        ],
        "groups": None if table.groups is None else encode_value(table.groups.labels),
        "dropped": encode_fields(DROPPED_ROWS_SCHEMA.extract_fields(table.dropped)),
        "options": encode_fields(options),
        "settings": encode_fields(fit_data.settings),
    }
    return description, tree


def deserialize_fit_data(description: dict[str, Any], arrays: ArrayGroups) -> FitData:
    """Invert `serialize_fit_data`, for a file of any format."""
    inclusion = None
    if "evidence" in arrays:
        inclusion = InclusionPosterior(
            arrays["evidence"]["log_sums"], arrays["evidence"]["log_prior_odds"]
        )
    return FitData(
        table=_deserialize_table(description, arrays["data"]),
        draws=arrays["posterior"],
        sample_stats=arrays["sample_stats"],
        inclusion=inclusion,
        options=decode_fields(description["options"]),
        settings=migrate_settings(decode_fields(description["settings"])),
    )


def _build_data_group(table: Table) -> Dataset:
    from xarray import Dataset  # slow to import

    raw_values = np.stack([column.values for column in table.source.columns], axis=1)
    arrays = {
        "values": (("row", "variable"), table.values),
        "gaps": (("variable",), table.missing_counts),
        "given": (("given_row", "variable"), raw_values),
    }
    if table.groups is not None and table.source.groups is not None:
        arrays["groups"] = ("row",), table.groups.indices
        arrays["given_groups"] = ("given_row",), table.source.groups.indices
    return Dataset(arrays)


def _build_evidence_group(inclusion: InclusionPosterior) -> Dataset:
    from xarray import Dataset  # slow to import

    arrays = {
        "log_sums": (("chain", "batch", "state", "indicator"), inclusion.log_sums),
        "log_prior_odds": (("indicator",), inclusion.log_prior_odds),
    }
    return Dataset(arrays)


def _deserialize_table(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> Table:
    variables, raw_columns = [], []
    for encoded, raw_values in zip(description["variables"], arrays["given"].T, strict=True):
        variable, raw_column = _decode_variable(encoded, raw_values)
        variables.append(variable)
        raw_columns.append(raw_column)

    groups = raw_groups = None
    if group_labels := decode_value(description["groups"]):
        groups = Groups(group_labels, arrays["groups"])
        raw_groups = Groups(group_labels, arrays["given_groups"])
    return Table(
        variables=tuple(variables),
        values=arrays["values"],
        dropped=DROPPED_ROWS_SCHEMA.build_record(description["dropped"]),
        missing_counts=arrays["gaps"],
        groups=groups,
        source=SourceTable(tuple(raw_columns), raw_groups),
    )


def _encode_variable(variable: Variable, raw_column: Column) -> JsonObject:
    if isinstance(variable, DiscreteVariable):
        fields = DISCRETE_VARIABLE_SCHEMA.extract_fields(variable)
    else:
        fields = CONTINUOUS_VARIABLE_SCHEMA.extract_fields(variable)
    return encode_fields(fields | {"given_labels": raw_column.labels})


def _decode_variable(encoded: JsonObject, raw_values: np.ndarray) -> tuple[Variable, Column]:
    fields = decode_fields(encoded)
    raw_column = Column(fields["name"], raw_values, fields.pop("given_labels"))
    if "categories" in fields:
        return DISCRETE_VARIABLE_SCHEMA.build_record(fields), raw_column
    return CONTINUOUS_VARIABLE_SCHEMA.build_record(fields), raw_column
