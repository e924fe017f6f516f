"""Run every code block of the README and the docs, and every notebook."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from tests.paths import ROOT
from tests.support import simulate_measurements, simulate_survey

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def parametrize_pages(language):
    pages = [
        pytest.param(page, id=page.stem) for page in PAGES if extract_code_blocks(page, language)
    ]
    return pytest.mark.parametrize("page", pages)


@pytest.fixture
def _directory_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate_survey(200, [5, 5, 5, 2]).set_axis(["sleep", "worry", "mood", "smokes"], axis=1).add(
        1
    ).to_csv("answers.csv", index=False)
    simulate_measurements(200, 3, seed=1).to_csv("measurements.csv", index=False)


def test_code_blocks_use_only_tested_languages():
    for page in PAGES:
        fences = re.findall(r"^ *```(.*)", page.read_text("utf-8"), re.M)
        assert set(fences[::2]) <= {"python", "r", "sh"}, page


@pytest.mark.usefixtures("_directory_with_data", "figures")
@parametrize_pages("python")
def test_python_blocks_run(page):
    exec("\n".join(extract_code_blocks(page, "python")), {})


@pytest.mark.usefixtures("_directory_with_data")
@parametrize_pages("r")
def test_r_blocks_run_and_preserve_missing_values(page):
    rscript = os.environ.get("RSCRIPT") or shutil.which("Rscript")
    if (
        not rscript
        or subprocess.run([rscript, "-e", "library(reticulate)"], check=False).returncode
    ):
        pytest.skip("needs R with reticulate, on the path or in RSCRIPT")
    assertions = """
stopifnot(fit$settings$num_imputed_cells == sum(is.na(answers)), sum(is.na(answers)) == 6)
stopifnot(is.character(edges$verdict), is.numeric(edges$weight), nrow(edges) == 6)
stopifnot(identical(rownames(weights), names(answers)), file.exists("network.pdf"))
stopifnot(comparison$num_observations == 198)
"""
    Path("recipe.R").write_text("\n".join(extract_code_blocks(page, "r")) + assertions, "utf-8")
    environment = os.environ | {"RETICULATE_PYTHON": sys.executable, "MPLBACKEND": "agg"}
    run = subprocess.run(
        [rscript, "recipe.R"], env=environment, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stderr
    assert "3 categories: low < middle < high" in run.stdout


@parametrize_pages("sh")
def test_shell_commands_refer_to_existing_targets(page, monkeypatch, capsys):
    """Installs and benchmarks take minutes, so a benchmark is run only with `--help`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    ci_commands = (ROOT / ".ci" / "run").read_text().replace(" &\n", "\n").splitlines()
    lines = [
        x
        for block in extract_code_blocks(page, "sh")
        for x in block.splitlines()
        if x and x[0] != "#"
    ]
    for command in (part for line in lines for part in line.split(" && ")):
        if match := re.fullmatch(r"\.venv/bin/python -m (benchmarks\.\w+)(.*)", command):
            monkeypatch.setattr(sys, "argv", [match[1], "--help"])
            monkeypatch.delitem(sys.modules, match[1], raising=False)
            with pytest.raises(SystemExit, match="0"):
                runpy.run_module(match[1], run_name="__main__")
            options = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
            assert set(re.findall(r"--[\w-]+", match[2])) <= options
        elif match := re.fullmatch(r'\.venv/bin/pip install (?:-e )?"\.\[([\w,]+)\]"', command):
            assert set(match[1].split(",")) <= extras.keys()
        elif match := re.fullmatch(r"\.venv/bin/python (examples/\S+)", command):
            assert (ROOT / match[1]).is_file()  # other tests run it
        elif match := re.fullmatch(r"python(\S+) -m venv \.venv", command):
            assert match[1] == (ROOT / ".python-version").read_text().strip()
        elif match := re.fullmatch(r"\.venv/bin/pytest -n 2 --dist loadfile -m (\w+)", command):
            assert f'"{match[1]}: ' in (ROOT / "pyproject.toml").read_text()
        elif match := re.fullmatch(r"(.*) --cov", command):
            assert match[1] in ci_commands
            assert "pytest-cov" in " ".join(extras["test"])
        elif command == ".venv/bin/pre-commit install":
            assert (ROOT / ".pre-commit-config.yaml").is_file()
        else:
            assert command in ci_commands


@pytest.mark.parametrize(
    ("name", "num_figures"), [("survey", 8), ("groups", 4), ("sampler_from_parts", 2)]
)
def test_notebook_runs_and_draws_its_figures(name, num_figures, tmp_path):
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == num_figures
    assert not [x for x in outputs if "ConvergenceWarning" in x.get("text", "")]


def test_readme_reads_none_as_an_answer_and_na_as_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("answers.csv").write_text("exercise,age\nNone,1\nNA,2\n,3\nSome,4\n")
    call = re.search(r"pd\.read_csv\(.*\)", "\n".join(extract_code_blocks(PAGES[0], "python")))[0]
    assert eval(call, {"pd": pd})["exercise"].isna().tolist() == [False, True, True, False]
