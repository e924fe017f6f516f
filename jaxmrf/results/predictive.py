"""Simulation of tables from a network.

The discrete variables x are sampled with the continuous variables y integrated out. Then y is
sampled given x.
"""

import math
from collections.abc import Callable, Iterator

import jax
import numpy as np
import pandas as pd
import scipy

from jaxmrf._internal import validation
from jaxmrf._internal.random import check_seed
from jaxmrf.data.parameters import NetworkParameters
from jaxmrf.models import simulation
from jaxmrf.models.discrete.annealing import run_gibbs_sweeps
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.patterns import enumerate_patterns
from jaxmrf.results.draws import Draws
from jaxmrf.results.prediction import impute_table_values

_BURN_IN_SWEEPS = 100
_SWEEPS_BETWEEN_REPLICATES = 20
# Bytes that sampling one table takes for each cell and each row, and that pandas adds to a table
# and to each column. tests/unit/internal/test_memory.py compares the total with the measured peak.
_WORKSPACE_BYTES_PER_CELL = 12
_WORKSPACE_BYTES_PER_ROW = 32
_OVERHEAD_BYTES_PER_TABLE = 4000
_OVERHEAD_BYTES_PER_COLUMN = 1000

# Maps (rng, distribution, category_counts, row_count) to category codes of shape (p, row_count).
type _CodeSampler = Callable[
    [np.random.Generator, PairwiseDistribution, tuple[int, ...], int], np.ndarray
]


def create_rng(seed: int | jax.Array | None) -> np.random.Generator:
    """Create a NumPy generator from an integer or a JAX key, or from fresh entropy if None."""
    if seed is None:
        return np.random.default_rng()
    seed = check_seed(seed)
    return np.random.default_rng(
        np.asarray(jax.random.key_data(seed)) if isinstance(seed, jax.Array) else seed
    )


def check_simulation_memory(
    row_count: int,
    column_count: int,
    table_count: int = 1,
    suggestion: str = "Lower n, or simulate in batches.",
) -> None:
    """Raise a `ValueError` if the tables would not fit in memory.

    They are sampled one at a time, so they share a workspace, and all of them are kept.
    """
    workspace_bytes = row_count * (
        column_count * _WORKSPACE_BYTES_PER_CELL + _WORKSPACE_BYTES_PER_ROW
    )
    column_bytes = row_count * np.dtype(float).itemsize + _OVERHEAD_BYTES_PER_COLUMN
    table_bytes = column_count * column_bytes + _OVERHEAD_BYTES_PER_TABLE
    tables = "" if table_count == 1 else f"{table_count:,} tables of "
    validation.require_memory(
        workspace_bytes + table_count * table_bytes,
        f"Simulating {tables}{row_count:,} rows of {column_count:,} variables",
        suggestion,
    )


def simulate_tables(
    draws: Draws, n: int, num_datasets: int | None, seed: int | jax.Array | None
) -> pd.DataFrame | list[pd.DataFrame]:
    """Return the tables of `Fit.simulate`."""
    row_count = validation.check_integer("n", n, 1)
    rng = create_rng(seed)
    table_count = (
        1 if num_datasets is None else validation.check_integer("num_datasets", num_datasets, 1)
    )
    column_count = len(draws.table.variables)
    check_simulation_memory(row_count, column_count, table_count, "Lower n or num_datasets.")
    tables = [
        sample_table(rng, parameters, row_count)
        for parameters in _sample_parameters(rng, draws, table_count)
    ]
    return tables[0] if num_datasets is None else tables


def simulate_replicates(
    draws: Draws, replicate_count: int, seed: int | jax.Array | None
) -> np.ndarray:
    """Approximate `simulate_tables` for the fitted number of rows, in a fraction of its time.

    The discrete variables start at the fitted rows and take Gibbs sweeps under each posterior draw
    in turn. Modes between which the sweeps do not mix therefore keep their observed frequencies.

    Returns:
        Category codes and z-scores as in `Table.values`, shape (replicate_count, n, p).
    """
    rng, table = create_rng(seed), draws.table
    row_count, column_count = table.values.shape
    suggestion = "Pass fewer tables as replicates, from simulate(n, num_datasets)."
    check_simulation_memory(row_count, column_count, replicate_count, suggestion)
    codes = impute_table_values(table)[:, ~table.is_continuous].T
    sweep_count = _BURN_IN_SWEEPS

    def advance_codes(
        rng: np.random.Generator, distribution: PairwiseDistribution, *_: object
    ) -> np.ndarray:
        nonlocal codes, sweep_count
        codes = run_gibbs_sweeps(int(rng.integers(2**32)), distribution, codes, sweep_count)
        sweep_count = _SWEEPS_BETWEEN_REPLICATES
        return codes

    replicates = np.empty((replicate_count, row_count, column_count))
    parameter_draws = _sample_parameters(rng, draws, replicate_count)
    for replicate, parameters in zip(replicates, parameter_draws, strict=True):
        columns = np.vstack(_sample_rows(rng, parameters, row_count, advance_codes))
        replicate[:, table.node_order] = columns.T
    means = [variable.mean for variable in table.continuous]
    sds = [variable.sd for variable in table.continuous]
    replicates[..., table.is_continuous] = (replicates[..., table.is_continuous] - means) / sds
    return replicates


def sample_table(
    rng: np.random.Generator, parameters: NetworkParameters, row_count: int
) -> pd.DataFrame:
    """Sample a table under fixed `parameters`, with the data's names and coding."""
    codes, values = _sample_rows(rng, parameters, row_count, _sample_codes)
    columns = {
        variable.name: variable.decode(variable_codes)
        for variable, variable_codes in zip(parameters.discrete, codes, strict=True)
    }
    columns |= dict(zip(parameters.continuous_names, values, strict=True))
    return pd.DataFrame({name: columns[name] for name in parameters.column_names})


def _sample_rows(
    rng: np.random.Generator,
    parameters: NetworkParameters,
    row_count: int,
    sample_codes: _CodeSampler,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the discrete codes, shape (p, row_count), and the continuous values (q, row_count)."""
    covariance_factor = _factor_covariance(parameters.precision)
    shape = len(parameters.continuous_names), row_count
    values = parameters.means[:, None] + covariance_factor @ rng.standard_normal(shape)
    if not parameters.discrete:
        return np.zeros((0, row_count), int), values

    category_counts = tuple(len(variable.categories) for variable in parameters.discrete)
    logits = np.full((max(category_counts), len(category_counts)), -np.inf)
    for node, variable in enumerate(parameters.discrete):
        logits[: category_counts[node], node] = variable.compute_logits(parameters.thresholds[node])
    baselines = np.array([variable.baseline or 0 for variable in parameters.discrete])
    distribution, slopes = simulation.marginalize_continuous(
        logits, baselines, parameters.weights, parameters.means, covariance_factor
    )
    codes = sample_codes(rng, distribution, category_counts, row_count)
    values += slopes @ (codes - baselines[:, None])
    return codes, values


def _sample_parameters(
    rng: np.random.Generator, draws: Draws, count: int
) -> Iterator[NetworkParameters]:
    """Yield the parameters of `count` posterior draws, chosen with replacement."""
    for chain, draw in rng.integers(draws.weights.shape[:2], size=(count, 2)).tolist():
        parameters = draws.get_parameters(chain, draw)
        if not parameters.discrete:
            # A Gaussian fit integrates its means out. Given K, they are N(ȳ, K⁻¹ / n).
            noise = rng.standard_normal(len(parameters.means))
            covariance_factor = _factor_covariance(parameters.precision)
            offsets = covariance_factor @ noise / len(draws.table.values) ** 0.5
            parameters = parameters._replace(means=parameters.means + offsets)
        yield parameters


def _factor_covariance(precision: np.ndarray) -> np.ndarray:
    """Return R with R Rᵀ = K⁻¹. K is scaled first, as the columns' units may differ widely."""
    scales = np.sqrt(np.diag(precision))
    eigenvalues, eigenvectors = np.linalg.eigh(precision / np.outer(scales, scales))
    # Rounding to float32 can make the smallest eigenvalue of a nearly singular draw negative.
    return eigenvectors / np.sqrt(np.abs(eigenvalues)) / scales[:, None]


def _sample_codes(
    rng: np.random.Generator,
    distribution: PairwiseDistribution,
    category_counts: tuple[int, ...],
    row_count: int,
) -> np.ndarray:
    """Sample exactly if the patterns are few enough to enumerate, and otherwise by annealing."""
    if math.prod(category_counts) <= simulation.MAX_ENUMERATED_PATTERNS:
        patterns = enumerate_patterns(category_counts)
        probabilities = scipy.special.softmax(distribution.compute_log_potential(patterns))
        return rng.choice(patterns, row_count, p=probabilities, axis=1)
    population_count, population_size = simulation.plan_populations(row_count)
    seeds = rng.integers(2**32, size=population_count)
    permutations = [rng.permutation(population_size) for _ in range(population_count)]
    return simulation.draw_annealed_codes(seeds, permutations, distribution, row_count)
