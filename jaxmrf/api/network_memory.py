"""Refuse a network that cannot fit in memory, before anything compiles."""

import math

import numpy as np

from jaxmrf._internal.validation import require_memory
from jaxmrf.blocks.inclusion_accumulator import compute_accumulator_bytes
from jaxmrf.data import Table
from jaxmrf.models.assembly import check_model_memory
from jaxmrf.runner.config import RunConfig
from jaxmrf.runner.memory import check_memory, compute_run_bytes


def check_memory_lower_bound(config: RunConfig, variable_count: int, selection: bool) -> None:
    """Check a bound that holds for any column types, and so needs no pass over the table."""
    edge_count = math.comb(variable_count, 2)
    bytes_per_draw = edge_count * np.dtype(np.float32).itemsize
    matrix_bytes = variable_count**2 * np.dtype(float).itemsize
    bytes_per_chain = matrix_bytes + selection * compute_accumulator_bytes(edge_count)
    require_memory(
        compute_run_bytes(config, bytes_per_draw, bytes_per_chain),
        f"A network of {variable_count:,} variables, with {config.num_chains:,} chains of "
        f"{config.num_samples:,} draws,",
        "If the variables are in the rows, transpose the table. Otherwise select fewer columns, "
        "lower num_chains, or lower num_samples and raise thin.",
    )


def check_network_memory(config: RunConfig, table: Table, dtype: np.dtype, selection: bool) -> None:
    """Check the model's arrays and the draws."""
    discrete_count, continuous_count = len(table.discrete), len(table.continuous)
    group_count = len(table.groups.labels) if table.groups else 1
    check_model_memory(discrete_count, group_count)

    edge_count = len(table.edge_order)
    category_count = max((len(variable.categories) for variable in table.discrete), default=0)
    scalar_count = edge_count + 2 * (category_count * discrete_count + continuous_count)
    if continuous_count:  # a mixed model also records the discrete variables' marginal weights
        scalar_count += math.comb(discrete_count, 2)
    bytes_per_draw = scalar_count * dtype.itemsize * group_count
    if table.groups is not None:  # a comparison records its indicators
        bytes_per_draw += edge_count
    check_memory(config, bytes_per_draw, selection * compute_accumulator_bytes(edge_count))
