"""`save` and `load`."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import chex
import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray

import jaxmrf
from jaxmrf.io import files
from jaxmrf.priors import (
    Bernoulli,
    BetaPrime,
    Cauchy,
    Dirichlet,
    Gamma,
    Normal,
    Standardized,
    StudentT,
)
from tests import fits
from tests.fits import GROUPS, NAMES
from tests.paths import SAVED

# The files in `SAVED` were written by the first release of each format. Never regenerate them.
FORMAT_1_FIT = SAVED / "format1-ordinal.nc"


class Pair(NamedTuple):
    slope: jax.Array
    intercept: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: jax.Array
    bias: jax.Array


def logdensity(position):
    leaves = jax.tree.leaves(position)
    return -sum(jnp.sum((x / (k + 1)) ** 2) for k, x in enumerate(leaves)) / 2


def save_and_load(result, directory, **options):
    result.save(directory / "résultat 1.nc")
    return jaxmrf.load(directory / "résultat 1.nc", **options)


def collect_tables(result):
    group = {"group": result.groups[0]} if isinstance(result, jaxmrf.Comparison) else {}
    simulated = result.simulate(20, seed=0, **group)
    tables = [simulated, result.edges(), result.centrality(), result.predictability(**group)]
    tables += [result.most_probable_graphs(), result.prior_inclusion_probability, result.layout()]
    tables += result.predict(simulated, **group).values()
    tables += [result.threshold_differences()] if group else [result.graph()]
    optional_names = [name for name in ("thresholds", "precision") if hasattr(result, name)]
    return tables + [getattr(result, name) for name in optional_names]


@pytest.mark.slow
@pytest.mark.parametrize("build_result", fits.RESULTS)
def test_result_round_trips(build_result, tmp_path):
    result = build_result()
    loaded = save_and_load(result, tmp_path)
    assert type(loaded) is type(result)
    assert (loaded.variables, loaded.settings) == (NAMES, result.settings)
    assert loaded.summary() == result.summary()
    assert list(loaded.draws) == list(result.draws)
    for other in (loaded, loaded.refit()):
        chex.assert_trees_all_equal(dict(other.draws), dict(result.draws), strict=True)
        chex.assert_trees_all_equal(other.sample_stats, result.sample_stats, strict=True)
    for actual, expected in zip(collect_tables(loaded), collect_tables(result), strict=True):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)
    assert [path.name for path in tmp_path.iterdir()] == ["résultat 1.nc"]


@pytest.mark.slow
def test_xarray_reads_saved_file(tmp_path):
    fits.comparison().save(tmp_path / "a.nc")
    with xarray.open_datatree(tmp_path / "a.nc") as tree:
        weights = tree["posterior"]["weights"].sel(group=GROUPS[0], edge="=A1 — Ünï")
        np.testing.assert_array_equal(weights, fits.comparison().draws["weights"][:, :, 0, 4])


@pytest.mark.slow
def test_unusual_names_and_options_round_trip(tmp_path):
    names = [("a", 1), 1, "1", 2.5, "line\nbreak", "\0"]
    table = fits.simulate_measurements(80, 6).set_axis(pd.Index(names, tupleize_cols=False), axis=1)
    prior = Bernoulli(pd.DataFrame(0.3, table.columns, table.columns))
    options = {"seed": jax.random.key(3), "dtype": jnp.float64, "diagonal_prior": Gamma(2, 1)}
    result = jaxmrf.fit(table, edge_prior=prior, update_method="gibbs", progress=False, **options)
    loaded = save_and_load(result, tmp_path)
    assert list(map(repr, loaded.variables)) == list(map(repr, names))
    pd.testing.assert_frame_equal(loaded.refit().edges(), result.edges())
    unselected = result.refit(edge_selection=False)
    pd.testing.assert_frame_equal(save_and_load(unselected, tmp_path).edges(), unselected.edges())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("initial_position", "options"),
    [
        (jnp.zeros(3), {"metric": "dense", "adaptation": "windowed", "dtype": "float64"}),
        ({"a/b": [0.0, None, (jnp.zeros((2, 2)),)], "$x$": Pair(0.0, jnp.zeros(2))}, {}),
        (
            Layer(jnp.zeros(2), 0.0),
            {"update_method": jaxmrf.samplers.UpdateMethod(jaxmrf.kernels.nuts, 0.8)},
        ),
    ],
    ids=["array", "nested", "custom class and kernel"],
)
def test_loaded_trace_resumes_with_identical_draws(initial_position, options, tmp_path):
    trace = jaxmrf.sample(logdensity, initial_position, progress=False, **options)
    loaded = save_and_load(trace, tmp_path)
    pd.testing.assert_frame_equal(loaded.summary(), trace.summary())
    chex.assert_trees_all_equal(jax.tree.leaves(loaded), jax.tree.leaves(trace), strict=True)
    loaded = save_and_load(trace, tmp_path, like=initial_position)
    assert jax.tree.structure(loaded.draws) == jax.tree.structure(trace.draws)
    method = options.get("update_method", "nuts")
    from_original, from_loaded = (
        jaxmrf.sample(logdensity, initial_state=x.final_state, update_method=method, progress=False)
        for x in (trace, loaded)
    )
    chex.assert_trees_all_equal(from_original.draws, from_loaded.draws)
    with pytest.raises(ValueError, match="like has the leaves"):
        save_and_load(trace, tmp_path, like={"other": 0.0})


def test_batched_trace_round_trips(tmp_path):
    trace = jaxmrf.load(SAVED / "format1-trace.nc")
    batch = jax.tree.map(lambda x: np.stack([x, x]), trace)
    loaded = save_and_load(batch, tmp_path)
    chex.assert_trees_all_equal(jax.tree.leaves(loaded), jax.tree.leaves(batch), strict=True)


def test_save_killed_before_rename_preserves_existing_file(tmp_path):
    script = """
import os, sys, jaxmrf
os.fsync = lambda descriptor: os._exit(9)  # like SIGKILL, this runs no cleanup
jaxmrf.load(sys.argv[1]).save(sys.argv[2])
"""
    target = Path(shutil.copy(FORMAT_1_FIT, tmp_path))
    command = [sys.executable, "-c", script, SAVED / "format1-mixed.nc", target]
    assert subprocess.run(command, check=False).returncode == 9
    assert target.read_bytes() == FORMAT_1_FIT.read_bytes()
    assert [path.stat().st_size > 0 for path in tmp_path.glob("*.tmp")] == [True]


def test_failed_save_preserves_existing_file_and_removes_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    target, result = (
        Path(shutil.copy(FORMAT_1_FIT, tmp_path)),
        jaxmrf.load(SAVED / "format1-mixed.nc"),
    )
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        result.save(target)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [FORMAT_1_FIT.read_bytes()]
    with pytest.raises(FileNotFoundError, match="there is no directory"):
        result.save(tmp_path / "missing" / "a.nc")
    with pytest.raises(IsADirectoryError, match="it is a directory"):
        result.save(tmp_path)


@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.999])
def test_load_rejects_truncated_file(fraction, tmp_path):
    file_bytes = FORMAT_1_FIT.read_bytes()
    (tmp_path / "a.nc").write_bytes(file_bytes[: int(fraction * len(file_bytes))])
    with pytest.raises(ValueError, match=r"a\.nc is truncated or damaged"):
        jaxmrf.load(tmp_path / "a.nc")


def test_format_1_rejects_flipped_bit_in_array_or_description(tmp_path):
    with h5py.File(FORMAT_1_FIT) as file:
        weights_offset = file["posterior/weights"].id.get_chunk_info(0).byte_offset + 40
    for offset in (weights_offset, FORMAT_1_FIT.read_bytes().index(b"listwise")):
        corrupted = bytearray(FORMAT_1_FIT.read_bytes())
        corrupted[offset] ^= 1
        (tmp_path / "a.nc").write_bytes(corrupted)
        with pytest.raises(ValueError, match="truncated or damaged"):
            jaxmrf.load(tmp_path / "a.nc")


def test_load_rejects_unrecognized_newer_and_missing_files(tmp_path):
    fits.answers().to_csv(tmp_path / "table.csv")
    (tmp_path / "empty.nc").touch()
    jaxmrf.load(FORMAT_1_FIT).to_arviz().to_netcdf(tmp_path / "arviz.nc")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="is not a result that jaxmrf saved"):
            jaxmrf.load(path)
    with h5py.File(shutil.copy(FORMAT_1_FIT, tmp_path / "newer.nc"), "r+") as file:
        file.attrs["jaxmrf_format"] = files.FORMAT_VERSION + 1
    with pytest.raises(ValueError, match=f"format version {files.FORMAT_VERSION + 1}.*Upgrade"):
        jaxmrf.load(tmp_path / "newer.nc")
    with pytest.raises(FileNotFoundError):
        jaxmrf.load(tmp_path / "absent.nc")


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("kind", ["ordinal", "gaussian", "mixed", "comparison", "trace"])
def test_format_1_files_open_with_recorded_results(kind):
    """The expected values were recorded from each result before it was saved."""
    expected = json.loads((SAVED / "format1.json").read_text("utf-8"))[kind]
    result = jaxmrf.load(SAVED / f"format1-{kind}.nc")
    if kind == "trace":
        table = result.summary()
        assert result.draws["line"].slope.shape == (2, 20)
        assert result.final_state.update_method == "nuts"
    else:
        table = result.edges()
        assert result.variables == NAMES
        assert all(len(x) for x in collect_tables(result))
        assert result.summary().startswith(expected.pop("summary"))
        assert np.size(result.plot())
    for name, column in expected.items():
        np.testing.assert_allclose(table[name], column, rtol=1e-6)


@pytest.mark.parametrize("kind", ["mixed", "comparison", "trace"])
def test_format_2_files_open_with_recorded_results(kind):
    expected = json.loads((SAVED / "format2.json").read_text("utf-8"))[kind]
    result = jaxmrf.load(SAVED / f"format2-{kind}.nc")
    table = result.summary() if kind == "trace" else result.edges()
    for name, column in expected.items():
        np.testing.assert_allclose(table[name], column, rtol=1e-6)
    assert result.sample_stats["reached_max_treedepth"].dtype == bool
    if kind == "trace":
        assert result.draws["line"].slope.shape == (2, 20)
    else:
        assert result.variables == NAMES
        assert all(len(x) for x in collect_tables(result))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "format1-ordinal",
            {"interaction_prior": Cauchy(0.5), "threshold_prior": BetaPrime(0.5, 0.5)},
        ),
        ("format1-gaussian", {"interaction_prior": Normal(1.0), "na_action": "listwise"}),
        ("format1-mixed", {"interaction_prior": Normal(1.0), "na_action": "impute"}),
        (
            "format1-comparison",
            {
                "interaction_prior": Normal(1.0),
                "threshold_prior": Dirichlet(0.5),
                "difference_slab": "normal",
                "difference_scale": 1.0,
                "na_action": "listwise",
            },
        ),
        ("format2-mixed", {"interaction_prior": Standardized(StudentT(0.25, 4))}),
        (
            "format2-comparison",
            {"difference_slab": Standardized(Normal(0.6)), "difference_scale": None},
        ),
    ],
)
def test_refit_uses_saved_options(name, expected):
    with patch("jaxmrf.api.fitting.run_analysis") as run_analysis:
        jaxmrf.load(SAVED / f"{name}.nc").refit()
    arguments = run_analysis.call_args.args[-1].get_refit_arguments()
    assert {key: repr(arguments[key]) for key in expected} == {
        key: repr(value) for key, value in expected.items()
    }


@pytest.mark.parametrize("kind", ["ordinal", "gaussian", "mixed", "comparison"])
def test_format_1_migrates_with_equal_results(kind, tmp_path):
    original = jaxmrf.load(SAVED / f"format1-{kind}.nc")
    migrated = save_and_load(original, tmp_path)
    pd.testing.assert_frame_equal(migrated.edges(), original.edges(), check_exact=True)
    chex.assert_trees_all_equal(migrated.sample_stats, original.sample_stats, strict=True)


def test_leaf_names_that_netcdf_forbids_round_trip(tmp_path):
    names = ["caf\udce9", "a\x01\n", "\0", ".", "a/b", "a∕b", "draw", "draw_", "x", "x_dim_0"]
    draws = {name: np.full((2, 20, 3), index) for index, name in enumerate(names)}
    trace = dataclasses.replace(jaxmrf.load(SAVED / "format1-trace.nc"), draws=draws)
    chex.assert_trees_all_equal(save_and_load(trace, tmp_path).draws, draws, strict=True)
    trace.to_arviz().to_netcdf(tmp_path / "arviz.nc")
    with xarray.open_datatree(tmp_path / "arviz.nc") as tree:
        actual = {int(x.mean()): name for name, x in tree["posterior"].data_vars.items()}
    expected = ["caf\\udce9", "a␁␊", "␀", "._", "a∕b_", "a∕b", "draw__", "draw_", "x", "x_dim_0_"]
    assert actual == dict(enumerate(expected))


def test_surrogates_and_control_characters_in_labels_round_trip(tmp_path):
    original = jaxmrf.load(SAVED / "format1-comparison.nc")
    table, labels = original._fit_data.table, ("caf\udce9", "a\x01\n", "\0")
    variables = list(table.variables)
    variables[:3] = [x._replace(name=name) for x, name in zip(variables, labels, strict=False)]
    variables[1] = variables[1]._replace(categories=labels)
    table = table._replace(variables=tuple(variables), groups=table.groups._replace(labels=labels))
    result = jaxmrf.Comparison(original._fit_data._replace(table=table), jaxmrf.compare)
    loaded = save_and_load(result, tmp_path)
    assert loaded._fit_data.table.variables == table.variables
    assert loaded._fit_data.table.groups.labels == labels
    loaded.to_arviz().to_netcdf(tmp_path / "arviz.nc")
    with xarray.open_datatree(tmp_path / "arviz.nc") as tree:
        assert list(tree["posterior"]["group"]) == ["caf\\udce9", "a\x01\n", "␀"]
