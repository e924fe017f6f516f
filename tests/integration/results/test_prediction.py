"""`predict` against an independent joint density, and `predictability` and `simulate`."""

import itertools

import numpy as np
import pandas as pd
import polars
import pytest
from scipy import special

from tests import fits
from tests.fits import GROUPS, LEVELS, NAMES

pytestmark = pytest.mark.slow

UPPER_TRIANGLE = np.triu_indices(6, 1)
CATEGORIES = [["no", "yes"], LEVELS, [1, 2, 4, 5], [1, 2, 3, 4], [False, True], [0, 1, 2]]


def pool_chains(draws):
    return np.asarray(draws, float).reshape(-1, *draws.shape[2:])


def compute_threshold_terms(thresholds, codes, blume_capel_index):
    """Return Σ μ(x) for each draw and row, and the scores.

    `codes` yields each column's number of categories and its category codes.
    """
    total, scores, offset = 0, [], 0
    for column, (size, values) in enumerate(codes):
        if column == blume_capel_index:
            values = values - 1  # The baseline is the second category.
            total = total + thresholds[:, offset : offset + 2] @ [values, values**2]
        else:
            total = (
                total
                + np.pad(thresholds[:, offset : offset + size - 1], [(0, 0), (1, 0)])[:, values]
            )
        offset += 2 if column == blume_capel_index else size - 1
        scores.append(values)
    return total, np.array(scores)


def enumerate_conditionals(weights, thresholds, blume_capel_index):
    """Return every pattern, its codes, and each variable's P(value | rest) at each pattern."""
    sizes = list(map(len, CATEGORIES))
    codes = np.indices(sizes).reshape(6, -1)
    threshold_terms, scores = compute_threshold_terms(
        thresholds, zip(sizes, codes, strict=True), blume_capel_index
    )
    joint = special.softmax(
        threshold_terms + 2 * weights @ (scores[UPPER_TRIANGLE[0]] * scores[UPPER_TRIANGLE[1]]),
        axis=1,
    )
    joint = joint.reshape(-1, *sizes)
    conditionals = [
        (joint / joint.sum(axis=i + 1, keepdims=True)).mean(axis=0).ravel() for i in range(6)
    ]
    return pd.DataFrame(itertools.product(*CATEGORIES), columns=NAMES), codes, conditionals


def assert_matches_enumeration(predict, weights, thresholds, blume_capel_index=None):
    patterns, codes, expected = enumerate_conditionals(weights, thresholds, blume_capel_index)
    predicted = predict(patterns)
    for i, name in enumerate(NAMES):
        assert list(predicted[name].columns) == CATEGORIES[i]
        actual = predicted[name].to_numpy()
        np.testing.assert_allclose(actual[np.arange(len(actual)), codes[i]], expected[i], atol=1e-6)


def test_ordinal_predictions_match_enumeration():
    result = fits.ordinal()
    draws = (pool_chains(result.draws[name]) for name in ("weights", "thresholds"))
    assert_matches_enumeration(result.predict, *draws, blume_capel_index=3)


@pytest.mark.parametrize("group_index", [0, 2])
def test_group_predictions_match_enumeration(group_index):
    result = fits.comparison()
    draws = (pool_chains(result.draws[name])[:, group_index] for name in ("weights", "thresholds"))
    assert_matches_enumeration(lambda rows: result.predict(rows, group=GROUPS[group_index]), *draws)


def test_gaussian_predictions_match_closed_form():
    """The reference is the Schur complement of a new row's covariance, (1 + 1 / n) K⁻¹."""
    result = fits.gaussian()
    new, sample_means = result.simulate(5, seed=0), result.means.to_numpy()
    covariance = np.linalg.inv(pool_chains(result.draws["precision"])) * (1 + 1 / 80)
    predicted = result.predict(new)
    for i, name in enumerate(NAMES):
        predictors = np.delete(np.arange(6), i)
        slopes = np.linalg.solve(
            covariance[:, predictors][:, :, predictors], covariance[:, predictors, i, None]
        )[..., 0]
        means = sample_means[i] + slopes @ (new.to_numpy() - sample_means)[:, predictors].T
        variance = covariance[:, i, i] - np.sum(slopes * covariance[:, predictors, i], axis=1)
        expected = np.column_stack([means.mean(0), np.sqrt(variance.mean() + means.var(0))])
        np.testing.assert_allclose(predicted[name][["mean", "sd"]], expected, rtol=1e-5)


def test_mixed_predictions_match_joint_density_in_data_units():
    result = fits.mixed()
    weights, thresholds, means, precision = (
        pool_chains(result.draws[name]) for name in ("weights", "thresholds", "means", "precision")
    )
    discrete, continuous, sizes = [0, 1, 3, 4], [2, 5], [2, 3, 4, 2]

    def compute_log_joint(rows):
        codes = zip(sizes, rows[:, discrete].T.astype(int), strict=True)
        threshold_terms, scores = compute_threshold_terms(thresholds, codes, blume_capel_index=2)
        values = rows.T.copy()
        values[discrete] = scores
        pairs = values[UPPER_TRIANGLE[0]] * values[UPPER_TRIANGLE[1]]
        pairs[(UPPER_TRIANGLE[0] == 2) & (UPPER_TRIANGLE[1] == 5)] = (
            0  # The quadratic form includes this pair.
        )
        y = rows[:, continuous] - means[:, None]
        return (
            threshold_terms
            + 2 * weights @ pairs
            - np.einsum("dni,dij,dnj->dn", y, precision, y) / 2
        )

    def compute_conditional(node, values):
        rows = np.tile([1, 0, 1060.0, 3, 1, -0.005], (len(values), 1))
        rows[:, node] = values
        return special.softmax(compute_log_joint(rows), axis=1).mean(axis=0)

    predicted = result.predict(
        dict(zip(NAMES, ["yes", "never", 1060, 4, True, -0.005], strict=True))
    )
    for node, size in zip(discrete, sizes, strict=True):
        np.testing.assert_allclose(
            predicted[NAMES[node]].iloc[0], compute_conditional(node, range(size)), atol=1e-5
        )
    for node, grid in ((2, np.linspace(600, 1400, 201)), (5, np.linspace(-0.08, 0.08, 201))):
        probabilities = compute_conditional(node, grid)
        expected = probabilities @ grid, np.sqrt(probabilities @ (grid - probabilities @ grid) ** 2)
        np.testing.assert_allclose(predicted[NAMES[node]].iloc[0], expected, rtol=1e-4)


def test_predict_accepts_every_row_format():
    result = fits.ordinal()
    row = dict(zip(NAMES, ["yes", "<often>", 5, 4, True, 2], strict=True))
    expected = result.predict(pd.concat([fits.answers(20), pd.DataFrame([row])]))["a-b"].iloc[-1]
    raw_row = row | {"=A1": " Yes", "$x_1$": "5", "Ünï": 2.0, "a/b": 1, "a-b": None, "id": "x"}
    for new in (
        row,
        pd.Series(row),
        list(row.values()),
        pd.DataFrame([raw_row], ["me"]).iloc[:, ::-1],
        polars.DataFrame([row]),
        np.array([list(row.values())], object),
        pd.DataFrame([row]).drop(columns="a-b"),
    ):
        np.testing.assert_allclose(result.predict(new, "a-b")["a-b"].iloc[0], expected, atol=1e-6)
    predicted = result.predict(pd.DataFrame([raw_row], ["me"]), num_draws=500)
    np.testing.assert_allclose(predicted["a-b"].loc["me"], expected, atol=0.02)
    assert predicted["<b>"].isna().all(axis=None)
    assert result.predict(fits.answers().iloc[:0])["<b>"].shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: fits.ordinal().predict(x.assign(**{"$x_1$": 3})),
            "holds 3, which is not a fitted category",
        ),
        (lambda x: fits.ordinal().predict(x.drop(columns="a/b")), "no column 'a/b'"),
        (lambda x: fits.ordinal().predict(x, "mood"), "variables names 'mood'"),
        (lambda x: fits.mixed().predict(x.assign(Ünï=np.inf)), "'Ünï' holds inf"),
        (lambda x: fits.mixed().predict(x.assign(Ünï="n/a")), "'Ünï' holds 'n/a'"),
        (lambda x: fits.comparison().predict(x, group="z"), "no group 'z'"),
        (
            lambda x: fits.ordinal().predictability(x.assign(Ünï=np.nan)),
            "at least one complete row",
        ),
    ],
)
def test_predict_rejects_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(fits.answers(5))


@pytest.mark.parametrize("names", [[5, 4, 3, 2, 1, 0], [("a", k) for k in range(6)]])
def test_predict_matches_integer_and_tuple_column_names(names):
    table = fits.simulate_measurements(80, 6).set_axis(pd.Index(names), axis=1)
    result = fits.gaussian().refit(data=table, edge_selection=False)
    row = dict(reversed(table.iloc[0].to_dict().items()))
    expected = result.predict(table)[names[1]].iloc[:1]
    pd.testing.assert_frame_equal(result.predict(row, names[1])[names[1]], expected)


def test_predictability_matches_scores_of_predictions():
    result, new = fits.ordinal(), fits.answers(500, seed=9)
    predicted, actual = result.predict(new, "Ünï")["Ünï"], result.predictability(new).loc["Ünï"]
    training_values, observed = fits.answers()["Ünï"][5:], new["Ünï"]
    error = np.sum((observed - predicted @ [0, 1, 2]) ** 2) / np.sum(
        (observed - training_values.mean()) ** 2
    )
    assert actual["r_squared"] == pytest.approx(1 - error, abs=0.005)
    assert actual["accuracy"] == pytest.approx(
        np.mean(predicted.idxmax(axis=1) == observed), abs=0.01
    )
    assert actual["baseline_accuracy"] == np.mean(observed == training_values.mode()[0])


def test_predictability_is_near_least_squares_and_depends_on_group():
    result = fits.gaussian()
    correlation = fits.simulate_measurements(80, 6, 0.5).corr()
    r_squared_deficits = (
        1 - 1 / np.diag(np.linalg.inv(correlation)) - result.predictability()["r_squared"]
    )
    assert (
        (r_squared_deficits >= 0) & (r_squared_deficits < 0.06)
    ).all()  # Least squares is optimal in sample.
    assert fits.mixed().predictability()["r_squared"].between(0.05, 0.6).all()
    strong, weak = (fits.comparison().predictability(group=x)["r_squared"] for x in GROUPS[::2])
    assert (strong > weak + 0.05).all()


def test_simulate_reproduces_group_correlations():
    for group, correlation in zip(GROUPS[::2], (0.6, 0.1), strict=True):
        tables = fits.comparison().simulate(300, 20, seed=0, group=group)
        actual = np.mean([x["a-b"].corr(x["$x_1$"]) for x in tables])
        rows = fits.answers(300, correlation, GROUPS.index(group))
        assert actual == pytest.approx(rows["a-b"].corr(rows["$x_1$"]), abs=0.08)
