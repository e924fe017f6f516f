"""Validation of user data, and its encoding as category codes and z-scores."""

from jaxmrf.data.column_options import broadcast_to_columns
from jaxmrf.data.data_warnings import find_data_warnings
from jaxmrf.data.messages import format_values
from jaxmrf.data.reading import NaAction, read_grouped_table, read_table
from jaxmrf.data.source import SourceTable
from jaxmrf.data.table import DroppedRowCounts, Table
from jaxmrf.data.variables import ContinuousVariable, DiscreteVariable, Variable, VariableType

__all__ = [
    "ContinuousVariable",
    "DiscreteVariable",
    "DroppedRowCounts",
    "NaAction",
    "SourceTable",
    "Table",
    "Variable",
    "VariableType",
    "broadcast_to_columns",
    "find_data_warnings",
    "format_values",
    "read_grouped_table",
    "read_table",
]
