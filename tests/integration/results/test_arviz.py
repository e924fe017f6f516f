"""The export of results to ArviZ."""

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from tests import fits
from tests.fits import GROUPS, NAMES
from tests.paths import SAVED

# ArviZ divides by the zero variance of an edge that is included in every draw.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::RuntimeWarning:arviz_stats"),
    pytest.mark.usefixtures("figures"),
]


def assert_arviz_plots_render(tree, name, panel_count):
    traces = arviz.plot_trace(tree, var_names=[name], backend="matplotlib")
    assert sum(bool(ax.lines) for ax in traces.viz["figure"].item().axes) == panel_count
    if "energy" in tree["sample_stats"]:
        assert arviz.plot_energy(tree, backend="matplotlib").viz["figure"].item().axes


@pytest.mark.parametrize("build_result", fits.RESULTS)
def test_to_arviz_preserves_draw_names_and_values(build_result):
    result = build_result()
    tree = result.to_arviz()
    assert list(tree["posterior"].data_vars) == list(result.draws)
    for group, arrays in (("posterior", result.draws), ("sample_stats", result.sample_stats)):
        for name, values in arrays.items():
            np.testing.assert_array_equal(tree[group][name], values)
            assert not [x for x in tree[group][name].dims if "_dim_" in x]
    weights = tree["posterior"]["weights"].sel(edge="<b> — a/b")
    if build_result is fits.comparison:
        weights, expected = weights.sel(group=GROUPS[2]), result.group_weights[GROUPS[2]]
    else:
        expected = result.weights
    assert float(weights.mean()) == pytest.approx(expected.loc["<b>", "a/b"], abs=1e-6)

    summary = arviz.summary(tree, round_to="none")
    assert len(summary) == sum(x[0, 0].size for x in result.draws.values())
    indicators = summary.loc[summary.index.str.startswith("indicators"), "mean"]
    np.testing.assert_allclose(indicators, result.draws["indicators"].mean(axis=(0, 1)))
    assert f"indicators[{NAMES[0]} — {NAMES[5]}]" in summary.index
    assert ("energy" in tree["sample_stats"]) == (
        build_result is not fits.gaussian
    )  # Gibbs has none.
    assert_arviz_plots_render(tree, "indicators", 15)


def test_to_arviz_labels_thresholds_by_variable():
    result = fits.mixed()
    means = result.to_arviz()["posterior"]["thresholds"].mean(["chain", "draw"]).to_series()
    assert means["a-b: quadratic"] == pytest.approx(result.thresholds.loc["a-b", "quadratic"])
    assert means["<b>: 2"] == pytest.approx(result.thresholds.loc["<b>", 2])


def test_trace_to_arviz_names_leaves_by_path():
    def logdensity(position):
        return -sum(jnp.sum(x**2) for x in jax.tree.leaves(position)) / 2

    initial_position = {"layer": {"bias": jnp.zeros(2)}, "a/b": 0.0, "draw": 0.0}
    trace = jaxmrf.sample(logdensity, initial_position, progress=False)
    tree = trace.to_arviz({"unit": ["left", "right"]}, {"layer.bias": ["unit"]})
    summary = arviz.summary(tree, round_to="none")
    assert list(summary.index) == ["a∕b", "draw_", "layer.bias[left]", "layer.bias[right]"]
    np.testing.assert_allclose(summary["mean"], trace.summary()["mean"], atol=1e-6)
    assert_arviz_plots_render(tree, "layer.bias", 2)
    with pytest.raises(ValueError, match="batch of runs"):
        jax.tree.map(lambda x: x[None], trace).to_arviz()


def count_max_treedepth(tree):
    _, diagnostics = arviz.diagnose(tree, show_diagnostics=False, return_diagnostics=True)
    return diagnostics["treedepth"]["n_max"]


@pytest.mark.parametrize("kind", ["mixed", "comparison", "trace"])
def test_diagnose_reads_saved_file_and_export(kind, tmp_path):
    result = jaxmrf.load(SAVED / f"format2-{kind}.nc")
    result.save(tmp_path / "result.nc")
    expected = result.sample_stats["reached_max_treedepth"].sum()
    assert count_max_treedepth(result.to_arviz()) == expected
    with arviz.from_netcdf(tmp_path / "result.nc") as tree:
        assert count_max_treedepth(tree) == expected


def test_saved_trace_has_arviz_groups_and_names(tmp_path):
    trace = jaxmrf.load(SAVED / "format1-trace.nc")
    trace.save(tmp_path / "trace.nc")
    with arviz.from_netcdf(tmp_path / "trace.nc") as tree:
        assert list(tree["posterior"].data_vars) == ["a∕b.0", "line.slope", "line.intercept"]
        np.testing.assert_array_equal(tree["posterior"]["line.slope"], trace.draws["line"].slope)
        assert tree["sample_stats"].equals(trace.to_arviz()["sample_stats"])


def test_format_1_export_derives_reached_max_treedepth():
    fit = jaxmrf.load(SAVED / "format1-ordinal.nc")
    assert count_max_treedepth(fit.to_arviz()) == 0
    depths = fit.sample_stats["tree_depth"]
    fit.settings["max_tree_depth"] = int(depths.max())
    assert count_max_treedepth(fit.to_arviz()) == np.sum(depths == depths.max())
    assert "reached_max_treedepth" not in fit.sample_stats
