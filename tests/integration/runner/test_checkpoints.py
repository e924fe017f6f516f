"""Runs that are killed or interrupted, and runs that are too large to start."""

import _thread
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxmrf
from jaxmrf.priors import Cauchy, Normal
from jaxmrf.runner import checkpoints
from jaxmrf.runner.run import Run
from tests import devices, fits

pytestmark = pytest.mark.slow

# It is killed once the chains have made so many iterations: at once, or half way through a save.
KILLED_FIT_SCRIPT = """
import os, sys, numpy, jaxmrf
from jaxmrf.runner import checkpoints, chunks, run
saved, checkpoint = sys.argv[1:3]
limit, while_saving = map(int, sys.argv[3:])
checkpoints._MIN_INTERVAL_SECONDS = checkpoints._INTERVAL_PER_SAVE_DURATION = 0
run.compute_next_budget = lambda *_: 37
advance, write = run.Run.advance, numpy.lib.format.write_array
def exit_during_save(file, array, **options):
    write(file, array, **options)
    if array.size > 1000:
        os._exit(9)
def advance_or_exit(self, number):
    advance(self, number)
    if self.progress[0] >= limit:
        numpy.lib.format.write_array = exit_during_save
        while_saving or os._exit(9)
run.Run.advance = advance_or_exit
jaxmrf.load(saved).refit(checkpoint=checkpoint)
"""


def assert_same_run(found, expected):
    assert not found.incomplete
    draws = (x.draws if isinstance(x, jaxmrf.Trace) else dict(x.draws) for x in (found, expected))
    chex.assert_trees_all_equal(*draws)
    chex.assert_trees_all_equal(found.sample_stats, expected.sample_stats)
    if not isinstance(found, jaxmrf.Trace):
        pd.testing.assert_frame_equal(found.edges(), expected.edges(), check_exact=True)


@pytest.fixture
def interrupt(monkeypatch):
    """Press Ctrl-C, once, when this share of the iterations is done."""

    def at(share):
        advance, pressed = Run.advance, threading.Event()

        def advance_or_stop(run, number):
            done, planned = run.progress
            if done >= share * planned and not pressed.is_set():
                pressed.set()
                raise KeyboardInterrupt
            advance(run, number)

        monkeypatch.setattr(Run, "advance", advance_or_stop)

    monkeypatch.setattr("jaxmrf.runner.run.compute_next_budget", lambda *_: 101)
    return at


def test_fit_killed_at_random_moments_resumes_to_the_same_draws(
    tmp_path, monkeypatch, record_property
):
    expected, path = fits.ordinal(), tmp_path / "run"
    expected.save(tmp_path / "fit.nc")
    # Of 4 × (250 + 2000) iterations: in warmup, in sampling, and in a save.
    limits = np.random.default_rng().integers([400, 2000, 5000], [800, 4000, 8000])
    record_property("limits", limits)
    for limit, while_saving in zip(limits, "001", strict=True):
        command = [
            sys.executable,
            "-c",
            KILLED_FIT_SCRIPT,
            tmp_path / "fit.nc",
            path,
            str(limit),
            while_saving,
        ]
        assert subprocess.run(command, check=False).returncode == 9
    assert list(tmp_path.glob("*.tmp"))

    starts, advance = [], Run.advance
    monkeypatch.setattr(Run, "advance", lambda x, k: (starts.append(x.progress[0]), advance(x, k)))
    assert_same_run(expected.refit(checkpoint=path), expected)
    # The chunks since the last save: at most two of each chain.
    assert limits[-1] - 8 * 37 <= min(starts) <= limits[-1] + 4 * 37
    starts.clear()
    assert_same_run(expected.refit(checkpoint=path), expected)
    assert starts == []


@pytest.mark.parametrize("make", [fits.gaussian, fits.mixed, fits.comparison])
def test_interrupt_returns_partial_draws_and_checkpoint_resumes(make, interrupt, tmp_path):
    expected = make()
    interrupt(0.6)
    with pytest.warns(jaxmrf.ConvergenceWarning) as caught:
        partial = expected.refit(checkpoint=tmp_path / "run")
    assert "incomplete" in str(caught.pop(jaxmrf.ConvergenceWarning).message)
    count = partial.settings["num_samples"]
    assert 300 < count < 1500
    np.testing.assert_array_equal(partial.draws["weights"], expected.draws["weights"][:, :count])
    assert (
        np.abs(partial.inclusion_probability - expected.inclusion_probability).max(axis=None) < 0.1
    )
    partial.save(tmp_path / "a.nc")
    for result in (partial, jaxmrf.load(tmp_path / "a.nc")):
        assert result.incomplete
        assert "Incomplete" in repr(result)
        assert "was interrupted" in result.summary()
    assert_same_run(partial.refit(checkpoint=tmp_path / "run"), expected)


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"update_method": "chees"},
        {"chain_method": "parallel"},
        # Rare divergences, in strides that are longer than a chunk.
        {"thin": 150, "num_samples": 30, "target_accept": 0.55, "chain_method": "sequential"},
    ],
)
def test_trace_interrupted_in_warmup_and_in_sampling_resumes(options, request, tmp_path):
    expected, interrupt = devices.sample(**options), request.getfixturevalue("interrupt")
    interrupt(0.01)
    with pytest.raises(KeyboardInterrupt):  # there is no draw to give back
        devices.sample(checkpoint=tmp_path / "run", **options)
    interrupt(0.7)
    partial = devices.sample(checkpoint=tmp_path / "run", **options)
    partial.save(tmp_path / "a.nc")
    assert jaxmrf.load(tmp_path / "a.nc").incomplete is True
    assert_same_run(devices.sample(checkpoint=tmp_path / "run", **options), expected)


def test_real_ctrl_c_gives_draws_from_more_chains_than_threads(request):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    devices.sample()
    threading.Timer(3.0, _thread.interrupt_main).start()
    with pytest.warns(jaxmrf.ConvergenceWarning) as caught:
        trace = devices.sample(num_chains=9, num_samples=100_000, thin=1000)
    assert "incomplete" in str(caught[0].message)
    assert trace.incomplete
    assert 0 < trace.draws.shape[1] < 100_000
    assert trace.draws.all()


def test_ctrl_c_ends_a_prior_sensitivity(interrupt):
    result = fits.ordinal()
    interrupt(0.8)
    with pytest.warns(jaxmrf.ConvergenceWarning), pytest.raises(KeyboardInterrupt):
        result.prior_sensitivity()


def test_mismatched_checkpoint_is_rejected_and_unchanged(tmp_path, compilations):
    result, path = fits.gaussian(), tmp_path / "run"
    result.refit(checkpoint=path)
    before, table = path.read_bytes(), result.simulate(80, seed=0)
    compilations.clear()
    for changes, cause in [
        ({"data": table}, "the data"),
        ({"seed": 1}, "seed"),
        ({"num_samples": 3000}, "num_samples"),
        ({"interaction_prior": Cauchy(1.0)}, "interaction_prior"),
        ({"interaction_prior": Normal(1.01)}, "interaction_prior"),
        ({"update_method": "nuts"}, "update_method"),
        ({"chain_method": "vectorized"}, "chain_method"),
    ]:
        with pytest.raises(ValueError, match=f"another run, which differs in: {cause}"):
            result.refit(checkpoint=path, **changes)
    assert compilations == []
    assert path.read_bytes() == before
    assert_same_run(result.refit(checkpoint=path, chain_method="sequential", progress=True), result)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_checkpoint_identifies_density_by_program_and_constants(wrap, tmp_path):
    def run(data, shift=0.0, power=2):
        @wrap
        def logdensity(x, shift):
            return -jnp.mean((x - shift - data) ** power)

        return jaxmrf.sample(logdensity, 0.0, (shift,), checkpoint=tmp_path / "run", progress=False)

    data = np.linspace(0, 1, 5000, dtype=np.float32)
    assert_same_run(run(data), run(data.copy()))
    for other in ({"data": np.where(data == data[2500], 0, data)}, {"shift": 1.0}, {"power": 4}):
        with pytest.raises(ValueError, match=r"differs in: (the functions|args)"):
            run(**{"data": data} | other)


def test_checkpoint_follows_the_constraint_and_data_that_changed(tmp_path):
    numbers, path = {"radius": 1.0}, tmp_path / "run"

    def on_sphere(x):
        return x @ x - numbers["radius"] ** 2

    def run():
        options = {"constraint_fn": on_sphere, "checkpoint": path, "progress": False}
        return np.linalg.norm(jaxmrf.sample(jnp.sum, jnp.ones(3), **options).draws, axis=2)

    np.testing.assert_allclose(run(), 1, rtol=1e-4)
    numbers["radius"] = 2.0
    with pytest.raises(ValueError, match="differs in: the functions"):
        run()
    path.unlink()
    np.testing.assert_allclose(run(), 2, rtol=1e-4)


def test_run_continues_when_disk_is_full(tmp_path, monkeypatch):
    def fsync(descriptor):
        if (tmp_path / "run").exists():
            raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.warns(UserWarning, match="was not updated: No space"):
        assert_same_run(devices.sample(checkpoint=tmp_path / "run"), devices.sample())


def test_non_checkpoint_file_is_unchanged(tmp_path):
    devices.sample(checkpoint=tmp_path / "run")
    whole = (tmp_path / "run").read_bytes()
    for content in (whole[:-100], b"a,b\n1,2\n", b"", Path(__file__).read_bytes()):
        (tmp_path / "run").write_bytes(content)
        with pytest.raises(ValueError, match="not a checkpoint, or is damaged"):
            devices.sample(checkpoint=tmp_path / "run")
        assert (tmp_path / "run").read_bytes() == content
    with pytest.raises(FileNotFoundError, match="no directory"):
        devices.sample(checkpoint=tmp_path / "nowhere" / "run")


def test_save_interval_grows_with_save_duration(tmp_path, monkeypatch):
    clock = iter([100.0, 103.0, 282.0, 284.0])
    options = jaxmrf.runner.config.RunConfig(
        num_chains=1, num_samples=1, thin=1, seed=0, checkpoint=tmp_path / "run"
    )
    checkpoint = checkpoints.Checkpoint(options, {})
    monkeypatch.setattr(checkpoints, "time", type(time)("time"))
    checkpoints.time.perf_counter = clock.__next__
    checkpoint.save(dict)
    assert [checkpoint.is_due, checkpoint.is_due] == [False, True]


def test_oversized_draws_raise_before_compilation(compilations):
    huge = {"num_chains": 4000, "num_samples": 10**9}
    for call in (
        lambda: jaxmrf.fit(fits.answers(), **huge),
        lambda: jaxmrf.compare(fits.grouped(), "group", **huge),
        lambda: jaxmrf.sample(devices.gaussian, np.zeros(2), **huge),
        # Here it is the chains' dense metrics that cannot fit.
        lambda: jaxmrf.sample(
            jnp.sum, np.zeros(4000), metric="dense", num_chains=9000, num_samples=1
        ),
        lambda: jaxmrf.sample(
            devices.gaussian, np.zeros(2), postprocess_fn=lambda x: jnp.zeros(10**9)
        ),
    ):
        with pytest.raises(ValueError, match=r"would need [\d,.]+ GB.*raise thin"):
            call()
    assert compilations == []


def test_fit_keeps_no_indicators_beside_its_weights():
    result = fits.ordinal()
    result.summary()
    assert "indicators" not in result._fit_data.draws.keys() | vars(result.draws).keys()
    assert 0 < result.draws["indicators"].mean() < 1


def test_model_too_large_for_memory_is_refused_at_once(compilations):
    table = np.random.default_rng(0).integers(2, size=(40, 2000))
    with pytest.raises(ValueError, match="2,000 discrete variables would need"):
        jaxmrf.fit(table, num_chains=1, num_samples=10, progress=False)
    assert compilations == []
