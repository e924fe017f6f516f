"""The tables of a result, against direct computations from its draws."""

import collections
import html
import re

import numpy as np
import pandas as pd
import pytest

from tests import fits
from tests.fits import GROUPS, NAMES, RESULTS

pytestmark = pytest.mark.slow

UPPER_TRIANGLE = np.triu_indices(6, 1)
COMMUNITIES = ["x", "x", "y", "x", "z", "y"]


def build_weight_matrices(weights):
    full = np.zeros((np.prod(weights.shape[:2]), 6, 6))
    full[:, *UPPER_TRIANGLE] = weights.reshape(-1, 15)
    return full + full.transpose(0, 2, 1)


def sum_conditional_variances(weights, thresholds, codes, baselines):
    """Sum each score's conditional variance over the rows, at the posterior means."""
    scores, totals = codes - baselines, []
    for i, name in enumerate(NAMES):
        node_thresholds, values = (
            thresholds.loc[name].dropna(),
            np.arange(codes[:, i].max() + 1) - baselines[i],
        )
        logits = (
            node_thresholds.to_numpy() @ [values, values**2]
            if "linear" in node_thresholds
            else np.pad(node_thresholds, (1, 0))
        )
        odds = np.exp(logits + 2 * np.outer(scores @ weights[name].to_numpy(), values))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        totals.append(np.sum(probabilities @ values**2 - (probabilities @ values) ** 2))
    return np.array(totals)


def encode_categories(table):
    return np.column_stack([pd.factorize(table[name], sort=True)[0] for name in NAMES])


def assert_centrality(actual, unit_free):
    is_bridge = np.not_equal.outer(COMMUNITIES, COMMUNITIES)
    expected = {
        "strength": np.abs(unit_free).sum(axis=2),
        "expected_influence": unit_free.sum(axis=2),
        "bridge_strength": np.abs(unit_free * is_bridge).sum(axis=2),
        "bridge_expected_influence": (unit_free * is_bridge).sum(axis=2),
    }
    assert list(actual.index) == NAMES
    for name, draws in expected.items():
        np.testing.assert_allclose(
            actual[[name, f"{name}_lower", f"{name}_upper"]].T,
            [draws.mean(axis=0), *np.quantile(draws, [0.025, 0.975], axis=0)],
            atol=1e-5,
        )


def test_ordinal_centrality_matches_sums_of_unit_free_draws():
    result, codes = fits.ordinal(), encode_categories(fits.answers()[5:])
    baselines = np.array([0, 0, 0, 1, 0, 0])
    variances = sum_conditional_variances(
        result.weights, result.thresholds, codes, baselines
    ) / len(codes)
    unit_free = (
        2 * build_weight_matrices(result.draws["weights"]) * np.sqrt(np.outer(variances, variances))
    )
    assert_centrality(result.centrality(COMMUNITIES), unit_free)
    np.testing.assert_allclose(result.unit_free_weights, unit_free.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(
        result.edges()["unit_free_weight"], unit_free.mean(axis=0)[UPPER_TRIANGLE]
    )


def test_continuous_unit_free_weights_equal_partial_correlations():
    result = fits.gaussian()
    partial = result.draws["partial_correlations"].reshape(-1, 6, 6) - np.eye(6)
    assert_centrality(result.centrality(COMMUNITIES), partial)
    mixed = fits.mixed()
    assert mixed.unit_free_weights.loc["$x_1$", "Ünï"] == pytest.approx(
        mixed.partial_correlations.loc["$x_1$", "Ünï"], abs=1e-6
    )
    # Both tables come from the same latent chain graph, in different units.
    assert np.abs(mixed.unit_free_weights - fits.ordinal().unit_free_weights).max(axis=None) < 0.15


def test_group_centralities_share_one_scale():
    result = fits.comparison()
    tables = [fits.answers(300, x, seed) for seed, x in enumerate([0.6, 0.6, 0.1])]
    totals = [
        sum_conditional_variances(
            result.group_weights[g], result.group_thresholds[g], encode_categories(x), [0] * 6
        )
        for g, x in zip(GROUPS, tables, strict=True)
    ]
    conditional_sds = np.sqrt(np.sum(totals, axis=0) / 900)
    scales = 2 * np.outer(conditional_sds, conditional_sds)
    for group_index, group in enumerate(GROUPS):
        unit_free = build_weight_matrices(result.draws["weights"][:, :, group_index]) * scales
        assert_centrality(result.centrality(COMMUNITIES, group=group), unit_free)
        assert_centrality(result.centrality(COMMUNITIES).loc[group], unit_free)
    edges = result.edges()
    expected = edges["difference"] * scales[UPPER_TRIANGLE]
    np.testing.assert_allclose(edges["unit_free_difference"], expected, atol=1e-6)


def test_centrality_accepts_every_communities_format():
    result, by_name = fits.gaussian(), dict(zip(NAMES, COMMUNITIES, strict=True))
    members = {"x": ["=A1", "<b>", "a-b"], "y": ["$x_1$", "Ünï"], "z": "a/b"}
    named_by_member = dict(zip(NAMES, members.values(), strict=False))
    for communities in (
        by_name,
        pd.Series(by_name)[::-1],
        members,
        list(members.values()),
        named_by_member,
    ):
        pd.testing.assert_frame_equal(
            result.centrality(communities), result.centrality(COMMUNITIES)
        )
    assert "bridge_strength" not in result.centrality()
    for invalid_communities, message in [
        ({"=A1": "x"}, "leaves out '<b>'"),
        (members | {"w": ["a-b"]}, "'a-b' in both 'x' and 'w'"),
        (by_name | {"mood": "x"}, "names 'mood'"),
        (COMMUNITIES[1:], "5 entries for 6"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.centrality(invalid_communities)


def test_graph_keeps_edges_above_min_inclusion():
    result = fits.ordinal()
    is_chain_edge = np.eye(6, k=1, dtype=bool) | np.eye(6, k=-1, dtype=bool)
    pd.testing.assert_frame_equal(result.graph(0.9), result.weights.where(is_chain_edge, 0.0))
    pd.testing.assert_frame_equal(result.graph(0), result.weights)
    with pytest.raises(ValueError, match="min_inclusion must be a number in"):
        result.graph(50)


@pytest.mark.parametrize("build_result", RESULTS)
def test_graph_tables_match_indicator_counts(build_result):
    result = build_result()
    indicators = result.draws["indicators"].reshape(-1, 15)
    pairs = [(NAMES[i], NAMES[j]) for i, j in zip(*UPPER_TRIANGLE, strict=True)]
    visits = collections.Counter(
        tuple(pair for pair, is_included in zip(pairs, row, strict=True) if is_included)
        for row in indicators
    )
    ranked = result.most_probable_graphs(10**6)
    assert dict(zip(map(tuple, ranked["edges"]), ranked["visits"], strict=True)) == visits
    assert ranked["probability"].is_monotonic_decreasing
    assert ranked["probability"].sum() == pytest.approx(1)
    assert list(ranked["note"] != "") == list(ranked["visits"] < 10)
    assert len(result.most_probable_graphs(3)) == 3
    expected = [np.mean(indicators.sum(axis=1) == count) for count in range(16)]
    np.testing.assert_allclose(result.edge_count_distribution()["probability"], expected)


@pytest.mark.parametrize("build_result", RESULTS)
def test_summary_preserves_names_in_text_and_html(build_result):
    summary = build_result().summary()
    markup = summary._repr_html_()
    tags = set(re.findall(r"<(\w+)", markup))
    assert tags == {"div", "h4", "table", "thead", "tbody", "tr", "th", "td"}
    assert "mathjax_ignore" in markup
    for name in NAMES:
        assert f"  {name}: " in summary
        assert f"<td>{html.escape(name)}</td>" in markup
    expected = {
        "Data",
        "Model",
        "Chains",
        "Blocks" if build_result is fits.gaussian else "Thresholds",
    }
    assert expected <= set(re.findall("<h4>(.*?)</h4>", markup))
