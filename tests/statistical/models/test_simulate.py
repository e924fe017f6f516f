"""Simulated tables against enumeration and closed forms."""

import functools
import io

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxmrf
from benchmarks.enumeration import Enumeration
from tests.support import Z_LIMIT, simulate_measurements, simulate_survey

pytestmark = [pytest.mark.slow, pytest.mark.extended]

fit = functools.partial(jaxmrf.fit, progress=False)
SIGNIFICANCE_LEVEL = 2 * stats.norm.sf(Z_LIMIT)


def to_symmetric_matrix(edges, size):
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size, 1)] = edges
    return matrix + matrix.T


def assert_frequencies(codes, num_categories, probabilities):
    counts = np.bincount(
        np.ravel_multi_index(np.asarray(codes).T, num_categories), minlength=np.prod(num_categories)
    )
    assert stats.chisquare(counts, len(codes) * probabilities).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("is_enumerated", [True, False], ids=["enumerated", "annealed"])
def test_pattern_frequencies_match_enumeration(is_enumerated, monkeypatch):
    if not is_enumerated:
        monkeypatch.setattr("jaxmrf.models.simulation.MAX_ENUMERATED_PATTERNS", 0)
    num_categories, edges = [2, 4, 3, 2], [0.3, -0.2, 0, 0.15, -0.25, 0.4]
    thresholds = [[-0.5], [0.3, -0.2, -1.0], [-0.6, -1.1], [0.2]]
    table = jaxmrf.simulate(50_000, to_symmetric_matrix(edges, 4), thresholds, seed=0)
    expected = Enumeration(num_categories).compute_probabilities(
        np.concatenate([*thresholds, edges])
    )
    assert_frequencies(table, num_categories, expected)


@pytest.mark.parametrize(
    ("weight", "thresholds"),
    [(0.2, [-5.76]), (0.03, [-5.695, -5.389, -8.084, -14.778])],
    ids=["binary", "all zeros beside a broad mode"],
)
def test_separated_modes_have_correct_probabilities(weight, thresholds, record_property):
    """With equal weights, the distribution of the sum score is a convolution."""
    size, num_rows = 30, 1000
    codes = np.arange(len(thresholds) + 1)
    terms = np.exp(np.pad(thresholds, (1, 0)) - weight * codes**2)
    sum_score_weights = functools.reduce(np.convolve, [terms] * size)
    probabilities = special.softmax(
        np.log(sum_score_weights) + weight * np.arange(len(sum_score_weights)) ** 2
    )
    antimode = size * min(codes[-1], 2) // 2
    upper_mass = probabilities[antimode:].sum()
    assert probabilities[antimode] < 1e-10
    assert 0.6 < upper_mass < 0.9

    parameters = weight * (1 - np.eye(size)), [thresholds] * size
    tables = (jaxmrf.simulate(num_rows, *parameters, seed=seed) for seed in range(30))
    upper_fractions = np.array([np.mean(table.sum(axis=1) >= antimode) for table in tables])
    observed_mean, observed_sd = upper_fractions.mean(), upper_fractions.std(ddof=1)
    binomial_sd = np.sqrt(upper_mass * (1 - upper_mass) / num_rows)
    record_property("probabilities", (upper_mass, observed_mean, observed_sd / binomial_sd))
    assert abs(observed_mean - upper_mass) < Z_LIMIT * observed_sd / np.sqrt(len(upper_fractions))
    assert observed_sd < 2.5 * binomial_sd


def test_mixed_table_follows_joint_density_with_permuted_labels():
    names, num_rows = ["y", "mood", "z", "smokes"], 60_000
    weights = pd.DataFrame(to_symmetric_matrix([0.1, 0.2, -0.3, -0.15, 0.2, 0.1], 4), names, names)
    precision = pd.DataFrame([[2, -0.4], [-0.4, 1]], ["z", "y"], ["z", "y"])
    thresholds = pd.DataFrame(
        {1: [-0.4, np.nan], "linear": [np.nan, 0.2], "quadratic": [np.nan, -0.5]},
        ["smokes", "mood"],
    )
    table = jaxmrf.simulate(
        num_rows,
        weights,
        thresholds,
        {"y": 1.0, "z": -0.5},
        precision,
        seed=jax.random.key(0),
        categories={"mood": [1, 2, 3, 4]},
        baseline_category=2,
    )
    assert list(table.columns) == names

    # The density as the docs write it, with y and z on a grid.
    grid = np.linspace(-8, 9, 171)
    y, mood, z, smokes = np.meshgrid(grid, [-1, 0, 1, 2], grid, [0, 1], indexing="ij")
    exponent = -0.4 * smokes + 0.2 * mood - 0.5 * mood**2 + 2 * 0.2 * mood * smokes
    exponent += 2 * (0.1 * y * mood - 0.3 * y * smokes - 0.15 * mood * z + 0.1 * z * smokes)
    exponent -= ((y - 1) ** 2 - 0.8 * (y - 1) * (z + 0.5) + 2 * (z + 0.5) ** 2) / 2
    probabilities = special.softmax(exponent)
    assert_frequencies(
        table[["mood", "smokes"]] - [1, 0], [4, 2], probabilities.sum(axis=(0, 2)).ravel()
    )
    values = np.stack([np.ones_like(y), y, mood + 2, z, smokes]).reshape(5, -1)
    rows = np.column_stack([np.ones(num_rows), table])
    products = rows[:, :, None] * rows[:, None]
    errors = np.abs(products.mean(axis=0) - (values * probabilities.ravel()) @ values.T)
    np.testing.assert_array_less(errors, Z_LIMIT * products.std(axis=0) / np.sqrt(num_rows) + 1e-9)


CATEGORY_LABELS = ["never", "sometimes", "often"]


@pytest.fixture(scope="module")
def mixed_table():
    table = simulate_survey(400, [3, 2, 5, 4, 9, 9], correlation=0.5)
    noise = np.random.default_rng(1).normal(size=(2, 400))
    return pd.DataFrame(
        {
            "<b>": pd.Categorical.from_codes(table["item0"], CATEGORY_LABELS, ordered=True),
            "height": 1e9 + 1e3 * (table["item4"] + noise[0]),
            "smokes": table["item1"] == 1,
            "mood": table["item2"] + 1,
            "skipped_code": table["item3"].map({0: 1, 1: 2, 2: 4, 3: 5}),
            "dose": 1e-8 * (table["item5"] + noise[1]),
        }
    )


def to_numeric(table):
    return table.assign(**{"<b>": table["<b>"].cat.codes}).astype(float)


def test_simulated_tables_match_dtypes_and_moments_of_input(mixed_table):
    result = fit(mixed_table, {"mood": "blume-capel"}, 3)
    parameters = result.weights, result.thresholds, result.means, result.precision
    observed = to_numeric(mixed_table)
    for table in (result.simulate(20_000, seed=1), jaxmrf.simulate(20_000, *parameters, seed=1)):
        pd.testing.assert_series_equal(table.dtypes, mixed_table.dtypes)
        assert set(table["skipped_code"]) == {1, 2, 4, 5}
        # One posterior draw is about a standard error from the data, in each of its moments.
        tolerance, simulated = Z_LIMIT / np.sqrt(len(mixed_table)), to_numeric(table)
        assert (np.abs(simulated.mean() - observed.mean()) < tolerance * observed.std()).all()
        np.testing.assert_allclose(simulated.std() / observed.std(), 1, atol=tolerance)
        np.testing.assert_allclose(simulated.corr(), observed.corr(), atol=tolerance)


@pytest.mark.parametrize(
    "table", [simulate_survey(300, [2, 4, 5, 3, 5]), 10 * simulate_measurements(300, 3) + 5]
)
def test_each_dataset_uses_separate_posterior_draw(table):
    """The mean of a replicate differs from the data's by √2 standard errors."""
    result = fit(table)
    replicates = result.simulate(300, num_datasets=1000, seed=0)
    z_scores = np.array([x.mean() - table.mean() for x in replicates]) / table.sem().to_numpy()
    np.testing.assert_allclose(z_scores.mean(axis=0), 0, atol=0.3)
    np.testing.assert_allclose(
        z_scores.std(axis=0) / np.sqrt(2), 1, atol=Z_LIMIT / np.sqrt(2000) + 0.03
    )
    pd.testing.assert_frame_equal(result.simulate(50, seed=3), result.simulate(50, seed=3))
    assert not result.simulate(50).equals(result.simulate(50))
    assert len(result.simulate(5, num_datasets=1)) == 1


def test_simulate_accepts_reordered_recoded_and_reloaded_parameters():
    result = fit(simulate_survey(300, [2, 4, 5, 3, 5]).to_numpy() + 1, {4: "blume-capel"}, 2)
    weights, thresholds = result.weights, result.thresholds
    simulate = functools.partial(jaxmrf.simulate, 500, seed=0)
    table = simulate(weights, thresholds)
    assert table.min().tolist() == [1] * 5
    pd.testing.assert_frame_equal(simulate(weights.iloc[:, ::-1], thresholds.iloc[:, ::-1]), table)
    recoded = simulate(weights, thresholds, categories={4: range(5)})
    pd.testing.assert_frame_equal(recoded, table - [0, 0, 0, 0, 1])
    files = (pd.read_csv(io.StringIO(x.to_csv()), index_col=0) for x in (weights, thresholds))
    reread = simulate(*files, categories={4: range(5)}, baseline_category=[None] * 4 + [1])
    pd.testing.assert_frame_equal(reread, table - 1)
    renamed = {1: "mood"}
    with pytest.raises(ValueError, match="no variable 'mood'"):
        simulate(weights.rename(index=renamed, columns=renamed), thresholds.rename(renamed))


def test_precision_matrix_alone_gives_normal_rows():
    precision = np.array([[2, -0.8, 0], [-0.8, 1, 0.3], [0, 0.3, 4]])
    whitened = jaxmrf.simulate(40_000, precision=precision, seed=0) @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(
        whitened.T @ whitened / 40_000, np.eye(3), atol=Z_LIMIT / 20_000**0.5
    )


ORDINAL = {"weights": to_symmetric_matrix([0.2], 2), "thresholds": [[0.0], [0.1, 0.2]]}
LABELLED = {"weights": pd.DataFrame(ORDINAL["weights"])}
BLUME_CAPEL = pd.DataFrame({"linear": [0.0, 0.0], "quadratic": [-1.0, -1.0]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give thresholds"),
        (ORDINAL | {"n": 0}, "n must be"),
        (ORDINAL | {"seed": -1}, "seed"),
        (ORDINAL | {"weights": None}, "need weights"),
        (ORDINAL | {"weights": [[0, 0.2], [0, 0]]}, "symmetric"),
        (ORDINAL | {"weights": np.ones((2, 2))}, "zero diagonal"),
        (ORDINAL | {"weights": np.zeros((2, 3))}, "square"),
        (ORDINAL | {"weights": np.zeros((3, 3))}, "does not hold for 2"),
        (ORDINAL | {"weights": [["a", "b"], ["b", "a"]]}, "numbers"),
        (ORDINAL | {"thresholds": [[0.0], [np.inf]]}, "finite"),
        (ORDINAL | {"thresholds": [[0.0], [np.nan, 0.2]]}, "no NaN between"),
        (ORDINAL | {"thresholds": BLUME_CAPEL}, "all as labelled"),
        (ORDINAL | {"precision": np.eye(1)}, "all as labelled"),
        (LABELLED | {"thresholds": BLUME_CAPEL}, "baseline_category"),
        (LABELLED | {"thresholds": BLUME_CAPEL.assign(id=[1, 2])}, "columns of thresholds"),
        (ORDINAL | {"categories": [1, 2]}, "needs 3 categories"),
        (ORDINAL | {"categories": 5}, "categories"),
        (ORDINAL | {"categories": {"other": [1, 2]}}, "'other'"),
        (ORDINAL | {"means": [1.0]}, "means"),
        ({"precision": [[1, 2], [2, 1]]}, "positive definite"),
        ({"precision": np.eye(2), "weights": to_symmetric_matrix([0.2], 2)}, "-precision / 2"),
        ({"precision": np.eye(2), "means": [1.0]}, "means"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_simulate_rejects_invalid_parameters(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxmrf.simulate(**{"n": 10} | arguments)
