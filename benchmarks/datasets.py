"""Simulated data sets of any size."""

import numpy as np
import pandas as pd

MEAN_DEGREE = 3
_CUT_POINTS = [-1.2, -0.4, 0.4, 1.2]


def simulate_ordinal(num_variables: int, num_rows: int, seed: int = 0) -> pd.DataFrame:
    """Return five-point items, discretised from normals with one common factor per ten items."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(num_rows, num_variables))[:, np.arange(num_variables) // 10]
    latent = 0.7 * factors + 0.7 * rng.normal(size=factors.shape)
    return pd.DataFrame(np.digitize(latent, _CUT_POINTS)).add_prefix("item")


def simulate_gaussian(num_variables: int, num_rows: int, seed: int = 0) -> pd.DataFrame:
    """Return normal variables whose precision matrix has a random sparse graph."""
    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((num_variables,) * 2) < MEAN_DEGREE / (num_variables - 1), 1)
    upper = edges * rng.choice([-1, 1], edges.shape) * rng.uniform(0.5, 1, edges.shape)
    precision = upper + upper.T
    precision += (0.5 - np.linalg.eigvalsh(precision)[0]) * np.eye(num_variables)
    values = rng.multivariate_normal(np.zeros(num_variables), np.linalg.inv(precision), num_rows)
    return pd.DataFrame(values).add_prefix("y")


def simulate_mixed(num_variables: int, num_rows: int, seed: int = 0) -> pd.DataFrame:
    """Return the table of `simulate_gaussian`, with half its columns cut into five categories."""
    table = simulate_gaussian(num_variables, num_rows, seed)
    for name in table.columns[: num_variables // 2]:
        table[name] = np.digitize(table[name] / table[name].std(), _CUT_POINTS)
    return table
