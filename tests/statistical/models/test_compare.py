"""`compare` against quadrature, on halves of a table, and under invariance transformations."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import jaxmrf
from benchmarks.halves import compare_random_halves
from jaxmrf.data import find_data_warnings, read_grouped_table
from jaxmrf.priors import (
    Bernoulli,
    BetaBernoulli,
    Dirichlet,
    Normal,
    Standardized,
    StochasticBlock,
    StudentT,
)
from tests.oracle import (
    DEFAULT_SLAB,
    DiscreteOracle,
    compute_log_slab,
    get_likelihood_weight,
    integrate_logdensity,
    to_symmetric_matrices,
    unwrap_slab,
)
from tests.support import Z_LIMIT, assert_inclusion, assert_mean, assert_same_mean, simulate_survey

pytestmark = [pytest.mark.slow, pytest.mark.extended]

compare = functools.partial(jaxmrf.compare, progress=False)
QUADRATURE_ERROR = 0.004


class GroupOracle:
    """A point holds the shared μ and weights, and then their differences along each contrast."""

    def __init__(self, codes, groups, baselines, power, scale, slab):
        priors = DEFAULT_SLAB, Dirichlet(0.5), True
        residuals = codes - pd.DataFrame(codes).groupby(groups).transform("mean").to_numpy()
        self.score_sd = residuals.std(axis=0, ddof=len(np.unique(groups)))
        edge_scales = np.ones(3)
        if isinstance(slab, Standardized):
            base_slab, factors = unwrap_slab(slab, self.score_sd)
            scale, edge_scales = 1, base_slab.scale / factors
            self.degrees = base_slab.degrees_of_freedom or np.inf
        else:
            self.degrees = 1 if slab == "cauchy" else np.inf
        self.shared = DiscreteOracle(codes, baselines, 0, *priors)
        self.groups = [
            [DiscreteOracle(codes[groups == g], baselines, x, *priors) for x in (power, 0)]
            for g in np.unique(groups)
        ]
        contrasts = linalg.null_space(np.ones((1, len(self.groups))))
        self.design = np.column_stack([np.ones(len(contrasts)), contrasts * scale / np.sqrt(2)])
        sizes = np.diff(self.shared.splits, prepend=0)
        # The indicator of each coordinate: the edges have the first three, the variables the rest.
        self.indicator_indices = np.concatenate([np.repeat([3, 4, 5], sizes), [0, 1, 2]])
        # Subtracting category 0 from independent values correlates an ordinal variable's others.
        self.shapes = [np.eye(1) * edge_scale**2 for edge_scale in edge_scales]
        self.shapes += [np.eye(k) + (b is None) for k, b in zip(sizes, baselines, strict=True)]
        designs = zip(self.shared.scores, self.shared.designs, strict=True)
        self.linear = linalg.block_diag(*(s @ np.linalg.pinv(design) for s, design in designs))

    def compute_group_parameters(self, points):
        """Compute each group's μ and weights, (S, G, parameters). The differences act on τ."""
        table = points.reshape(len(points), len(self.design), -1).copy()
        for contrast in table.swapaxes(0, 1)[1:]:
            rest_scores = 2 * to_symmetric_matrices(contrast[:, -3:], 3) @ self.shared.mean_scores
            contrast[:, :-3] -= rest_scores @ self.linear
        return self.design @ table

    def logdensity(self, points, included):
        table = points.reshape(len(points), len(self.design), -1)
        total = self.shared.logdensity(table[:, 0, :-3], table[:, 0, -3:])
        total += compute_log_slab(DEFAULT_SLAB, self.score_sd, table[:, 0, -3:]).sum(axis=1)
        for indicator in np.flatnonzero(included):
            z = table[:, 1:, self.indicator_indices == indicator].reshape(len(points), -1)
            shape = np.kron(np.eye(len(self.design) - 1), self.shapes[indicator])
            total += stats.multivariate_t(shape=shape, df=self.degrees).logpdf(z)
        for (posterior, prior), group_parameters in zip(
            self.groups, self.compute_group_parameters(points).swapaxes(0, 1), strict=True
        ):
            parts = group_parameters[:, :-3], group_parameters[:, -3:]
            total += posterior.logdensity(*parts) - prior.logdensity(*parts)
        return total

    def compute_posterior(self, probabilities):
        """Compute the six inclusion probabilities, and each group's mean μ and weights."""
        states = [[True] if probability == 1 else [False, True] for probability in probabilities]
        graphs, integrals = np.array(list(itertools.product(*states))), []
        for graph in graphs:
            free = np.append(
                self.indicator_indices >= 0,
                np.tile(graph[self.indicator_indices], len(self.design) - 1),
            )
            logdensity = functools.partial(self.logdensity, included=graph)
            integrals.append(
                integrate_logdensity(logdensity, np.zeros(free.size), free, 16 - len(graphs) // 32)
            )
        log_evidence, means = zip(*integrals, strict=True)
        log_priors = np.log(np.where(graphs, probabilities, 1 - probabilities)).sum(axis=1)
        graph_probabilities = special.softmax(log_evidence + log_priors)
        return graph_probabilities @ graphs, self.compute_group_parameters(
            (graph_probabilities @ np.array(means))[None]
        )[0]


def make_grouped_table(categories, sizes, correlations):
    parts = zip("abc", sizes, correlations, strict=False)
    tables = [
        simulate_survey(size, categories, correlation, seed=size).assign(group=label)
        for label, size, correlation in parts
    ]
    return pd.concat(tables).sample(frac=1, random_state=0).reset_index(drop=True)


# Categories, Blume-Capel baselines, group sizes, and options.
MODELS = {
    "defaults": ([2, 3, 2], [None] * 3, [120, 70], {}),
    "three groups": (
        [2, 2, 2],
        [None] * 3,
        [150, 110, 90],
        {"likelihood": "pseudo", "difference_slab": "cauchy", "difference_scale": 0.5},
    ),
    "thresholds": (
        [3, 2, 4],
        [None, None, 1],
        [120, 70],
        {
            "main_difference_selection": True,
            "difference_prior": Bernoulli(0.6),
            "difference_scale": 0.4,
        },
    ),
    "exact": (
        [2, 3, 2],
        [None] * 3,
        [120, 70],
        {"likelihood": "exact", "difference_slab": Standardized(StudentT(0.4, 4))},
    ),
}


def assert_comparison_matches_quadrature(model, monkeypatch, record_property):
    categories, baselines, sizes, options = MODELS[model]
    table = make_grouped_table(categories, sizes, [0.5, 0.1, 0.3])
    types = ["ordinal" if baseline is None else "blume-capel" for baseline in baselines]
    # The oracle has the posterior that the chains sample, before its thresholds are corrected.
    monkeypatch.setattr(
        "jaxmrf.models.likelihoods.calibrated.compute_threshold_correction", lambda *_: None
    )
    result = compare(table, "group", types, baselines, num_samples=20_000, **options)
    settings, groups = result.settings, table.pop("group").to_numpy()
    slab = settings["difference_scale"], settings["difference_slab"]
    oracle = GroupOracle(table.to_numpy(), groups, baselines, get_likelihood_weight(result), *slab)
    probability, selects_main_differences = (
        settings["difference_prior"].probability,
        model == "thresholds",
    )
    inclusion, means = oracle.compute_posterior(
        np.repeat([probability, probability if selects_main_differences else 1], 3)
    )
    assert np.sum((inclusion > 0.1) & (inclusion < 0.9)) >= 2
    errors = result.edges()["inclusion_probability"] - inclusion[:3]
    record_property("error", errors.abs().max())
    assert_inclusion(result, inclusion[:3], QUADRATURE_ERROR)
    if selects_main_differences:
        assert_mean(result.draws["threshold_indicators"], inclusion[3:], QUADRATURE_ERROR)
        stated = result.threshold_differences().groupby("variable")["inclusion_probability"]
        np.testing.assert_allclose(stated.mean(), inclusion[3:], atol=0.02)
    draws = np.concatenate([result.draws["thresholds"], result.draws["weights"]], axis=3)
    assert_mean(draws.reshape(4, 20_000, -1), means.ravel(), QUADRATURE_ERROR)


# The default case is in test_default_posteriors.py.
@pytest.mark.parametrize("model", [model for model in MODELS if model != "defaults"])
def test_three_variables_match_the_sum_over_all_sets_of_differences(
    model, monkeypatch, record_property
):
    assert_comparison_matches_quadrature(model, monkeypatch, record_property)


@pytest.mark.parametrize("has_missing_values", [False, True])
def test_calibrated_posterior_approximates_the_exact_one(has_missing_values):
    table = make_grouped_table([2, 3, 2], [120, 70], [0.5, 0.1])
    table["item1"] = table["item1"].mask(
        has_missing_values & (table["item0"] == 1) & (table.index % 2 == 0)
    )
    default, exact = (
        compare(table, "group", na_action="impute", likelihood=x, num_samples=5000)
        for x in ("calibrated", "exact")
    )
    assert default.settings["thresholds_corrected"]
    assert (default.settings["num_imputed_cells"] > 40) == has_missing_values
    np.testing.assert_allclose(
        default.inclusion_probability, exact.inclusion_probability, atol=0.05
    )
    for name in ("weights", "thresholds", "centred_thresholds"):
        actual, expected = (x.draws[name].reshape(20_000, -1) for x in (default, exact))
        np.testing.assert_array_less(
            np.abs(actual.mean(0) - expected.mean(0)), 0.2 * expected.std(0)
        )
        np.testing.assert_allclose(actual.std(axis=0), expected.std(axis=0), rtol=0.12)


def test_missing_values_are_imputed_from_their_own_group():
    table = make_grouped_table([2, 3, 2], [1500, 1000], [0.6, -0.6])
    rng = np.random.default_rng(0)
    incomplete = table.mask(rng.random(table.shape) < [0.3, 0.3, 0.3, 0])
    comparison = compare(incomplete, "group", na_action="impute", difference_selection=False)
    assert "verdict" not in comparison.edges()
    for label, part in incomplete.groupby("group"):
        single_fit = jaxmrf.fit(
            part.drop(columns="group"), na_action="impute", edge_selection=False, progress=False
        ).edges()
        actual = comparison.group_weights[label].to_numpy()[np.triu_indices(3, 1)]
        np.testing.assert_array_less(np.abs(actual - single_fit["weight"]), 0.25 * single_fit["sd"])


def test_prior_only_pairwise_differences_have_difference_scale():
    result = compare(
        make_grouped_table([2, 3, 2], [30, 20, 10], [0, 0, 0]),
        "group",
        prior_only=True,
        difference_scale=0.5,
        difference_prior=BetaBernoulli(1.0, 3.0),
        num_samples=10_000,
    )
    assert_inclusion(result, 0.25, 0)
    assert result.prior_inclusion_probability.iloc[0, 1] == pytest.approx(0.25)
    weights = result.draws["weights"]
    for a, b in itertools.combinations(range(3), 2):
        assert_mean((weights[:, :, a] - weights[:, :, b]) ** 2, 0.25 * 0.5**2)


CATEGORIES = [4, 2, 3, 4, 2, 3]


def test_false_positive_rate_is_low_on_random_splits(record_property):
    is_detected = compare_random_halves(simulate_survey(600, CATEGORIES), 40) >= np.log(10)
    record_property("false_positive_rate", is_detected.mean())
    assert is_detected.mean() <= 0.01


def test_planted_differences_are_found_and_reported_by_label():
    weights = pd.DataFrame(0.3 * (np.eye(6, k=1) + np.eye(6, k=-1)), list("uvwxyz"), list("uvwxyz"))
    changed = weights.copy()
    changed.loc["v", "w"] = changed.loc["w", "v"] = -0.3
    changed.loc["u", "z"] = changed.loc["z", "u"] = 0.5
    parts = {"plain": (weights, 1500), "changed": (changed, 900)}
    table = pd.concat(
        jaxmrf.simulate(n, w, {x: [-w[x].sum()] for x in w}, seed=n).assign(group=label)
        for label, (w, n) in parts.items()
    )
    result = compare(table, "group", difference_prior=StochasticBlock())
    assert result.groups == ["changed", "plain"]
    present = result.edges().query("verdict == 'present'")
    assert present[["node1", "node2", "group1"]].to_numpy().tolist() == [
        ["u", "z", "changed"],
        ["v", "w", "changed"],
    ]
    np.testing.assert_array_less(
        np.abs(present["difference"] - [0.5, -0.6]), Z_LIMIT * present["sd"]
    )
    assert result.difference("plain", "changed").loc["w", "v"] == pytest.approx(
        -present["difference"].iloc[1], abs=1e-5
    )
    max_sd = result.draws["weights"].std(axis=(0, 1)).max()
    for label, (truth, _) in parts.items():
        np.testing.assert_allclose(result.group_weights[label], truth, atol=Z_LIMIT * max_sd)
        assert list(result.group_thresholds[label].index) == list("uvwxyz")
    assert "Groups: 'changed' (900), 'plain' (1500)" in result.summary()
    assert list(result.blocks.partition.index) == list("uvwxyz")
    with pytest.raises(ValueError, match=r"no group 'other'.*'changed', 'plain'"):
        result.difference("plain", "other")


@pytest.mark.parametrize(
    "options", [{}, {"difference_slab": "cauchy", "main_difference_selection": True}], ids=str
)
def test_bayes_factors_are_invariant_to_labels_order_and_reverse_scoring(options):
    table = make_grouped_table([4, 2, 3, 4], [160, 110, 70], [0.5, 0.2, 0.4])
    groups = table.pop("group")
    table["item0"] = table["item0"].clip(1)  # skewed, so that the coding could matter
    run = functools.partial(compare, num_samples=5000, difference_scale=0.3, **options)
    original = run(table, groups)
    renamed = run(table, groups.map({"a": 1, "b": 2, "c": 3}).to_numpy())
    np.testing.assert_array_equal(renamed.draws["weights"], original.draws["weights"])
    others = [
        run(table, pd.Categorical(groups, ["c", "a", "b"]), seed=1),
        run(table * [-1, 1, -1, 1], groups, seed=2),
    ]
    assert others[0].groups == ["c", "a", "b"]
    for other in others:
        expected, actual = original.edges(), other.edges()
        error = np.hypot(expected["log_bayes_factor_mcse"], actual["log_bayes_factor_mcse"])
        errors = np.abs(expected["log_bayes_factor"] - actual["log_bayes_factor"])
        np.testing.assert_array_less(errors, Z_LIMIT * error)
        if options:
            assert_same_mean(*(x.draws["threshold_indicators"] for x in (original, other)))


def test_compare_handles_unequal_categories_and_sizes_and_missing_labels():
    table = make_grouped_table([3, 3, 3], [250, 30], [0.4, 0.4])
    table["item0"] += table["group"] == "b"
    table.loc[:4, "group"] = [None, np.nan, "", " ", pd.NA]
    with pytest.warns(UserWarning, match="group") as caught:
        result = compare(table, "group")
    messages = " ".join(str(warning.message) for warning in caught)
    assert "Not every group uses every category of 'item0'" in messages
    assert "Dropped 5 rows with no group label" in messages
    assert "item0: ordinal, 4 categories: 0 < 1 < 2 < 3" in result.summary()
    assert (result.num_observations, result.settings["num_dropped_rows"]) == (275, 5)
    assert all(np.isfinite(draws).all() for draws in result.draws.values())
    assert result.problems() == []


def test_verdict_is_undecided_for_an_item_that_is_constant_in_one_group():
    table = make_grouped_table([3, 3, 3], [250, 30], [0.7, 0.7])
    table.loc[table["group"] == "b", "item0"] = 0
    with pytest.warns(UserWarning, match=r"constant or empty in these groups: \('item0', 'b'\)"):
        edges = compare(table, "group").edges(threshold=1)
    assert list(edges["verdict"] == "undecided") == [True, True, False]
    assert list(edges["note"].str.contains("constant")) == [True, True, False]


@pytest.mark.parametrize(("last", "is_code"), [(99, True), (-9, True), (2020, False), (49, False)])
def test_group_label_resembling_a_missing_value_code_warns(last, is_code):
    labels = np.resize([1, 2, 3, last], 200)
    messages = find_data_warnings(
        read_grouped_table(simulate_survey(200, [2, 2]), labels, None, None, "impute")
    )
    assert [f"label {last}" in message for message in messages] == [True] * is_code


TABLE = make_grouped_table([2, 3, 2], [40, 30], [0.4, 0.4])
RESPONSES, LABELS = TABLE.drop(columns="group"), TABLE["group"]


@pytest.mark.parametrize(
    ("table", "groups", "options", "message"),
    [
        (TABLE.assign(age=np.linspace(20, 60, 70)), "group", {}, "continuous: 'age'"),
        (TABLE, "grp", {}, "got 'grp'.*'group'"),
        (TABLE, LABELS, {}, "'group' is constant within each group"),
        (RESPONSES, LABELS[1:], {}, "shape \\(69,\\), but data has 70 rows"),
        (RESPONSES, LABELS[::-1], {}, "different indexes"),
        (RESPONSES, ["a"] * 70, {}, "from 2 to 30 labels; got 1"),
        (RESPONSES, np.arange(70) // 2, {}, "from 2 to 30 labels; got 35"),
        (RESPONSES, LABELS.mask(TABLE.index == 3, "c"), {}, "fewer in 'c'"),
        (RESPONSES, LABELS.mask(TABLE.index < 9, "A"), {}, "'A', 'a'. Spell"),
        (TABLE, "group", {"difference_slab": "t"}, "difference_slab"),
        (
            TABLE,
            "group",
            {"difference_slab": Standardized(Normal(1)), "difference_scale": 2},
            "own scale",
        ),
        (TABLE, "group", {"difference_scale": 0}, "difference_scale"),
        (TABLE, "group", {"difference_prior": 0.5}, "difference_prior"),
        (TABLE, "group", {"difference_prior": Bernoulli(np.full((4, 4), 0.5))}, "3 × 3 matrix"),
        (TABLE, "group", {"main_difference_selection": 1}, "main_difference_selection"),
        (TABLE, "group", {"edge_prior": Bernoulli()}, "no option 'edge_prior'.*difference_prior"),
    ],
)
def test_invalid_input_raises_before_compilation(table, groups, options, message, compilations):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(table, groups, **options)
    assert compilations == []
