"""Test the import of the package, and run the example scripts."""

import re
import runpy
import subprocess
import sys
import warnings

import numpy as np
import pytest

from tests.paths import ROOT
from tests.support import assert_gaussian_moments, assert_mean

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "ordinal_network.py"


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def test_import_changes_no_setting_and_starts_no_backend():
    # The number of devices can be set only while no backend has started.
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxmrf
assert before.items() <= jax.config.values.items()
assert not {"arviz_stats", "h5py", "matplotlib", "optax", "scipy.special"} & sys.modules.keys()
jax.config.update("jax_num_cpu_devices", 3)
assert len(jax.devices("cpu")) == 3
"""
    run = run_python("-c", script)
    assert run.returncode == 0, run.stderr


def test_ordinal_example_fits_the_election_survey():
    run = run_python(EXAMPLE)
    assert run.returncode == 0, run.stderr
    assert "944 rows" in run.stdout
    assert re.search(r"PID +vote +0\.\d+ .* 1\.000", run.stdout)


@pytest.mark.parametrize(
    ("name", "edge_pattern"), [("gaussian", "realinv +unemp +-"), ("mixed", "income +educ +0")]
)
def test_network_examples_find_their_strongest_edge(name, edge_pattern):
    run = run_python(EXAMPLE.with_name(f"{name}_network.py"))
    assert run.returncode == 0, run.stderr
    assert re.search(rf"{edge_pattern}.* 1\n", run.stdout)
    assert "No problems found" in run.stdout


@pytest.mark.parametrize(
    ("name", "expected_pattern"),
    [
        ("missing_values", r"944 rows\. Imputed 1\d{3} of 5664 cells"),
        ("clusters", "Block 1: sleep1, sleep2, sleep3, sleep4, sleep5\n"),
        ("compare_groups", r"selfLR +ClinLR +Clinton +Dole +0\.\d+ .* present"),
    ],
)
def test_examples_print_their_expected_results(name, expected_pattern, capsys):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        runpy.run_path(str(EXAMPLE.with_name(f"{name}.py")))
    printed = capsys.readouterr().out
    assert re.search(expected_pattern, printed)
    assert "No problems found" in printed


def test_kernel_runs_in_blackjax_inference_loop():
    result = runpy.run_path(str(EXAMPLE.with_name("blackjax_loop.py")))
    assert_gaussian_moments(result["states"].position[None], np.zeros(2), result["covariance"])


def test_numpyro_example_matches_conjugate_posterior_without_recompiling(compilations):
    result = runpy.run_path(str(EXAMPLE.with_name("numpyro_model.py")))
    compilations.clear()
    answers, waiting_times = np.repeat([0, 1, 2], [5, 15, 30]), np.full(50, 4.0, np.float32)
    draws = result["sample_posterior"](answers.astype(np.int32), waiting_times).draws
    assert compilations == []
    assert_mean(draws["weights"], np.array([6, 16, 31]) / 53)
    assert_mean(draws["rate"][..., None], 52 / 201)


@pytest.mark.usefixtures("figures")
def test_draw_network_example_writes_the_readme_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        ax = runpy.run_path(str(EXAMPLE.with_name("draw_network.py")))["ax"]
    assert "Party" in [text.get_text() for text in ax.texts]
    assert (tmp_path / "network.png").read_bytes().startswith(b"\x89PNG")
