"""The interface of `fit`, and its result."""

import functools
import inspect

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxmrf
from jaxmrf.priors import (
    Bernoulli,
    BetaPrime,
    Cauchy,
    Dirichlet,
    Exponential,
    Gamma,
    Normal,
    Standardized,
    StudentT,
)
from tests.support import assert_same_mean, simulate_survey

fit = functools.partial(jaxmrf.fit, progress=False)

NAMES = ["=A1", "<b>", "$x_1$", "a-b", "Ünï"]
TABLE = simulate_survey(300, [2, 4, 5, 3, 5], correlation=0.5).set_axis(NAMES, axis=1)
UPPER = np.triu_indices(5, 1)


@pytest.fixture(scope="module")
def result():
    return fit(TABLE, edge_prior=Bernoulli(0.2))


def test_matrices_are_labelled_summaries_of_the_draws(result):
    assert (result.variables, result.num_observations) == (NAMES, 300)
    weights, indicators = result.draws["weights"], result.draws["indicators"]
    assert weights.shape == indicators.shape == (4, 2000, 10)
    assert result.sample_stats["diverging"].shape == (4, 2000)
    np.testing.assert_array_equal(weights != 0, indicators)

    edges = result.edges()
    inclusion = edges["inclusion_probability"]
    np.testing.assert_allclose(inclusion, indicators.mean(axis=(0, 1)), atol=0.02)
    np.testing.assert_allclose(special.expit(edges["log_bayes_factor"] + np.log(0.25)), inclusion)
    for matrix, expected in [
        (result.weights, weights.mean(axis=(0, 1), dtype=float)),
        (result.inclusion_probability, inclusion),
        (result.log_bayes_factor, edges["log_bayes_factor"]),
    ]:
        assert list(matrix.index) == list(matrix.columns) == NAMES
        pd.testing.assert_frame_equal(matrix, matrix.T)
        np.testing.assert_allclose(matrix.to_numpy()[UPPER], expected)


def test_edges_recover_simulated_path_graph(result):
    edges = result.edges()
    present = edges[edges["verdict"] == "present"]
    assert (list(present["node1"]), list(present["node2"])) == (NAMES[:-1], NAMES[1:])
    assert ((present["lower"] < present["weight"]) & (present["weight"] < present["upper"])).all()
    for edge in edges.itertuples():
        assert edge.weight == result.weights.loc[edge.node2, edge.node1]
    assert edges["inclusion_mcse"].max() < 0.02


def test_edges_give_intervals_for_unit_free_weights_and_given_inclusion(result):
    edges, weights = result.edges(), result.draws["weights"].astype(float)
    unit_free = result.draws["unit_free_weights"]
    assert unit_free.shape == weights.shape
    np.testing.assert_allclose(
        result.unit_free_weights.to_numpy()[UPPER], edges["unit_free_weight"]
    )
    for name, draws in [
        ("unit_free_weight", unit_free.astype(float)),
        ("weight_given_inclusion", np.where(weights == 0, np.nan, weights)),
    ]:
        expected = [np.nanmean(draws, (0, 1)), *np.nanquantile(draws, [0.025, 0.975], (0, 1))]
        found = edges[[name, f"{name}_lower", f"{name}_upper"]].T
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_each_variable_has_its_own_number_of_thresholds(result):
    assert result.thresholds.count(axis=1).to_dict() == dict(
        zip(NAMES, [1, 3, 4, 2, 4], strict=True)
    )
    means = result.draws["thresholds"].mean(axis=(0, 1), dtype=float)
    np.testing.assert_allclose(result.thresholds.loc["<b>", [1, 2, 3]], means[1:4])
    mixed = fit(TABLE, {"=A1": "ordinal", "Ünï": "blume-capel"}, 2).thresholds
    assert list(mixed.loc["Ünï"].dropna().index) == ["linear", "quadratic"]


def test_summary_and_settings_report_options(result):
    summary = result.summary()
    for text in ["300 rows", "<b>: ordinal, 4 categories: 0 < 1 < 2 < 3", "0.2", "No problems"]:
        assert text in repr(summary)
    expected = {
        "likelihood": "calibrated",
        "likelihood_weight_estimated": True,
        "target_accept": 0.7,
    }
    assert expected.items() <= result.settings.items()
    assert result.settings["threshold_prior"] == Dirichlet(0.5)
    assert result.settings["versions"]["jax"] == jax.__version__


@pytest.mark.slow
def test_column_order_does_not_matter_and_a_prior_matrix_follows_its_labels():
    matrix = np.random.default_rng(0).uniform(0.05, 0.45, (5, 5))
    prior = Bernoulli(pd.DataFrame(matrix + matrix.T, NAMES, NAMES))
    order = np.array([3, 0, 4, 2, 1])
    plain, shuffled = (fit(table, edge_prior=prior) for table in (TABLE, TABLE.iloc[:, order]))
    numbers = np.zeros((5, 5), int)
    numbers[UPPER] = numbers[UPPER[::-1]] = range(10)
    same_edges = numbers[np.ix_(order, order)][UPPER]
    for name in ("weights", "indicators"):
        assert_same_mean(plain.draws[name][..., same_edges], shuffled.draws[name], slack=1e-3)


def test_draws_do_not_depend_on_the_callers_precision_or_the_graph_prior(result):
    with jax.enable_x64(True):
        again = fit(TABLE + 1, edge_prior=Bernoulli(0.2), graph_prior="joint")
    np.testing.assert_array_equal(again.draws["weights"], result.draws["weights"])
    assert not jax.config.jax_enable_x64


def test_columns_may_be_labelled_on_two_levels():
    columns = pd.MultiIndex.from_arrays([list("xxyyy"), range(5)])
    result = fit(TABLE.set_axis(columns, axis=1))
    assert result.weights.loc[("x", 1), ("y", 2)] > 0
    assert result.edges()["node2"][0] == ("x", 1)
    assert "('x', 1): ordinal" in result.summary()


@pytest.mark.slow
def test_all_edges_are_included_without_selection():
    result = fit(TABLE, edge_selection=False)
    assert result.draws["indicators"].all()
    assert result.draws["weights"].all()
    assert "log_bayes_factor" not in result.edges()
    assert "no selection" in result.summary()


def test_complete_table_costs_nothing_for_imputation(result, compilations):
    listwise = result.refit(na_action="listwise")
    assert result.settings["na_action"] == "impute"
    assert compilations == []
    np.testing.assert_array_equal(listwise.draws["weights"], result.draws["weights"])


def test_edges_report_upper_category_of_binary_labels(result):
    words = pd.Categorical.from_codes(TABLE["=A1"], ["Low", "High"], ordered=True)
    labelled = fit(TABLE.assign(**{"=A1": words}))
    edges = labelled.edges()
    assert list(edges["upper_category1"]) == ["High"] * 4 + [""] * 6
    assert set(edges["upper_category2"]) == {""}
    assert "High" in labelled.summary().sections["Edges"][-1]["upper_category1"].tolist()
    assert "upper_category1" not in result.edges()


def test_bgms_preset_gives_the_default_options_of_bgms():
    defaults = {name: x.default for name, x in inspect.signature(jaxmrf.fit).parameters.items()}
    expected = {
        "na_action": "listwise",
        "likelihood": "pseudo",
        "center": False,
        "edge_selection": True,
        "edge_prior": Bernoulli(0.5),
        "graph_prior": "hierarchical",
        "interaction_prior": Normal(1.0),
        "threshold_prior": BetaPrime(0.5, 0.5),
        "means_prior": Normal(1.0),
        "diagonal_prior": None,
        "determinant_tilt": None,
    }
    jaxmrf.get_preset("bgms").clear()
    assert expected.items() <= (defaults | jaxmrf.get_preset("bgms")).items()
    with pytest.raises(ValueError, match="one of 'bgms'; got 'mgm'"):
        jaxmrf.get_preset("mgm")


@pytest.mark.slow
def test_second_table_of_the_same_shape_compiles_nothing(result, compilations):
    repeats = simulate_survey(300, [5, 2, 2, 3, 2], seed=9).astype(float)
    repeats.iloc[:20, 0] = np.nan
    second = fit(repeats, interaction_prior=Standardized(StudentT(2)), na_action="listwise", seed=3)
    second.edges()
    assert compilations == []
    assert (second.num_observations, second.settings["num_dropped_rows"]) == (280, 20)
    fit(repeats.iloc[:100, :2].dropna())
    assert compilations != []


def test_short_run_warning_appears_in_summary():
    with pytest.warns(jaxmrf.ConvergenceWarning) as caught:
        result = fit(TABLE, num_samples=20)
    assert any("too few effective draws" in str(w.message) for w in caught)
    assert caught[0].filename == __file__
    assert "Raise num_samples" in result.summary()


def test_progress_prints_variable_types(result, capsys):
    fit(TABLE, progress=True)
    assert "5 variables (1 binary, 4 ordinal) and 300 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"update_method": "gibbs"},
        {"likelihood": "full"},
        {"na_action": "pairwise"},
        {"adaptation": "fast"},
        {"graph_prior": "flat"},
        {"chain_method": "threads"},
        {"dtype": "float16"},
        {"num_samples": 0},
        {"num_warmup": -1},
        {"num_chains": 2.5},
        {"thin": 0},
        {"seed": "one"},
        {"target_accept": 1.0},
        {"max_tree_depth": 0},
        {"center": "no"},
        {"interaction_prior": Dirichlet(1.0)},
        {"threshold_prior": Normal},
        {"threshold_prior": Standardized(Normal(1))},
        {"edge_prior": 0.5},
        {"edge_prior": Bernoulli(np.full((3, 3), 0.5))},
        {"edge_prior": Bernoulli(pd.DataFrame(np.full((5, 5), 0.5)))},
        {"parameterization": "rattle"},
        {"diagonal_prior": Normal(1.0)},
        {"means_prior": Dirichlet(1.0)},
        {"determinant_tilt": -0.1},
        {"checkpoint": 3},
    ],
    ids=lambda options: next(iter(options)),
)
def test_invalid_option_raises_before_compilation(options, compilations):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fit(TABLE.iloc[:123], **options)
    assert compilations == []


@pytest.mark.parametrize(
    ("prior", "arguments"),
    [
        (Normal, [0]),
        (Cauchy, [np.nan]),
        (StudentT, [1, 2.5]),
        (Standardized, [0.3]),
        (Standardized, [Standardized(Normal(1))]),
        (BetaPrime, [1, -1]),
        (Dirichlet, ["1"]),
        (Gamma, [0, 1]),
        (Exponential, [-1]),
        (Bernoulli, [1.0]),
        (Bernoulli, [[0.5, 0.5]]),
        (Bernoulli, [[[0, 0.2], [0.3, 0]]]),
    ],
)
def test_bad_prior_is_refused(prior, arguments):
    with pytest.raises((ValueError, TypeError), match=prior.__name__):
        prior(*arguments)
