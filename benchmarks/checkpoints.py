"""Measure the fraction of a long fit that is spent saving checkpoints.

    python -m benchmarks.checkpoints [table.csv] [--samples 20000]

No chain starts a chunk during a save, so the saves' own time bounds their cost. The whole runs
are timed too, but their times also vary with the machine's speed.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import pandas as pd

import jaxmrf
from benchmarks.datasets import simulate_ordinal
from jaxmrf.runner.checkpoints import Checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?")
    parser.add_argument("--samples", type=int, default=20_000)
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.table) if arguments.table else simulate_ordinal(20, 500)
    fit = jaxmrf.fit(table, progress=False)  # compiles
    save_seconds = []
    save = Checkpoint.save

    def save_and_time(*args: object) -> None:
        start = time.perf_counter()
        save(*args)
        save_seconds.append(time.perf_counter() - start)

    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(Checkpoint, "save", save_and_time),
    ):
        for path in (None, Path(directory, "first"), Path(directory, "second"), None):
            save_seconds.clear()
            start = time.perf_counter()
            fit.refit(num_samples=arguments.samples, checkpoint=path)
            seconds = time.perf_counter() - start
            print(f"{'with' if path else 'without'} a checkpoint: {seconds:.1f} s")
            if path:
                megabytes = path.stat().st_size / 1e6
                fraction = sum(save_seconds) / seconds
                print(f"  {len(save_seconds)} saves of up to {megabytes:.0f} MB: {fraction:.1%}")


if __name__ == "__main__":
    main()
