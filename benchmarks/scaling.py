"""Measure how the time and the operation count of an iteration grow with rows and variables.

    python -m benchmarks.scaling [--output-directory DIRECTORY]

Times are those of one thread. Run it on an otherwise idle machine.
"""

import argparse
import dataclasses
import math
import time
from collections.abc import Callable
from functools import partial

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxmrf
from benchmarks import datasets
from benchmarks.reporting import add_output_option, format_significant, report_tables
from jaxmrf._internal.compilation import get_program
from jaxmrf.models import NetworkModel
from jaxmrf.models.protocols import Graph, GraphModel

type State = tuple[jax.Array, Graph]

_MIN_SECONDS = 0.5


def count_operations(jaxpr: jax.extend.core.Jaxpr, loop_count: int) -> int:
    """Count the elements computed and the multiply-adds in `jaxpr`.

    A `while` loop counts `loop_count` times, a conditional counts as its most expensive branch, and
    an in-place update counts only the elements written.
    """
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        subprograms = list(jax.extend.core.jaxprs_in_params(equation.params))
        if subprograms and not name.startswith("scatter"):
            repeats = loop_count if name == "while" else equation.params.get("length", 1)
            total += repeats * max(count_operations(part, loop_count) for part in subprograms)
        elif name == "dot_general":
            contracted_axes = equation.params["dimension_numbers"][0][0]
            contracted_size = math.prod(
                equation.invars[0].aval.shape[axis] for axis in contracted_axes
            )
            total += contracted_size * equation.outvars[0].aval.size
        elif name.startswith("scatter") or name == "dynamic_update_slice":
            total += equation.invars[2 if name.startswith("scatter") else 1].aval.size
        else:
            total += sum(x.aval.size for x in equation.outvars)
    return total


def run_gradient(model: GraphModel, key: jax.Array, position: jax.Array, graph: Graph) -> State:
    gradient = jax.grad(model.logdensity)(position)
    return position + 1e-30 * gradient, graph


def run_edge_sweep(model: GraphModel, key: jax.Array, position: jax.Array, graph: Graph) -> State:
    return model.move_edges(key, position, graph, jnp.zeros(len(graph.indicators)))[:2]


def run_gibbs_sweep(model: GraphModel, key: jax.Array, position: jax.Array, graph: Graph) -> State:
    return model.run_gibbs_sweep(key, position, graph, jnp.zeros(len(graph.indicators)))[:2]


def measure_update(
    update: Callable[..., State], network: NetworkModel, loop_count: int
) -> dict[str, float]:
    def repeat_update(model: GraphModel, state: State, count: jax.Array) -> State:
        return jax.lax.fori_loop(0, count, lambda k, x: update(model, jax.random.key(k), *x), state)

    model, key = network.model, jax.random.key(0)
    state = network.mode, model.build_complete_graph()
    program, leaves = get_program(repeat_update, model, state, np.int32(10), single_core=True)
    initial_state = program.run(*leaves)  # compiles, and moves away from the complete graph
    run = partial(program.run, *jax.tree.leaves(model), *jax.block_until_ready(initial_state))
    count, seconds = 1, 0.0
    while seconds < _MIN_SECONDS:
        count *= 2
        start = time.perf_counter()
        jax.block_until_ready(run(np.int32(count)))
        seconds = time.perf_counter() - start
    # These tables have no correlated pairs, so the loop over swaps never runs and is not counted.
    traced = jax.make_jaxpr(update)(dataclasses.replace(model, swaps=None), key, *state)
    operations = count_operations(traced.jaxpr, loop_count)
    return {"ms": 1000 * seconds / count, "million operations": operations / 1e6}


def measure_ordinal(num_items: int, num_rows: int) -> dict[str, str]:
    codes = datasets.simulate_ordinal(num_items, num_rows).to_numpy()
    network = jaxmrf.models.build(codes, num_categories=5, likelihood="pseudo")
    num_row_blocks = int(network.model.density.rows.num_filled_blocks)
    row = {"Items": str(num_items), "Rows": f"{num_rows:,}"}
    for label, update in [("Gradient", run_gradient), ("Edge sweep", run_edge_sweep)]:
        for unit, value in measure_update(update, network, num_row_blocks).items():
            row[f"{label}, {unit}"] = format_significant(value, 3)
    return row


def measure_gaussian(num_variables: int) -> dict[str, str]:
    values = datasets.simulate_gaussian(num_variables, 2000).to_numpy()
    # The loop over a column visits at most `num_variables` entries.
    cost = measure_update(run_gibbs_sweep, jaxmrf.models.build(values=values), num_variables)
    return {
        "Continuous variables": str(num_variables),
        "Gibbs sweep, ms": format_significant(cost["ms"], 3),
        "Million operations": format_significant(cost["million operations"], 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_output_option(parser)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    shapes = [(20, 1000), (20, 10_000), (20, 100_000), (40, 1000), (80, 1000)]
    tables = {
        "scaling_ordinal": pd.DataFrame(measure_ordinal(*shape) for shape in shapes),
        "scaling_gaussian": pd.DataFrame(map(measure_gaussian, (50, 100, 200, 400))),
    }
    report_tables(tables, arguments.output_directory)


if __name__ == "__main__":
    main()
