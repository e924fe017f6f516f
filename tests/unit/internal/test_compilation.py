import gc

import jax.extend
import jax.numpy as jnp
import numpy as np

from jaxmrf._internal.compilation import (
    MAX_PROGRAMS,
    compiler_options,
    create_thread_pool,
    jit_cached,
    precompile,
)
from jaxmrf._internal.compilation.compiler_options import build_compiler_options


def count_live_programs():
    gc.collect()
    return len(jax.extend.backend.get_backend().live_executables())


def test_old_programs_are_freed_and_recent_ones_are_reused(compilations):
    total, largest = jit_cached(lambda x: x.sum()), jit_cached(lambda x: x.max())
    sizes = range(1, MAX_PROGRAMS + 1)
    assert [float(largest(np.arange(size))) for size in sizes] == list(range(MAX_PROGRAMS))
    full = count_live_programs()
    assert [float(total(np.ones(size))) for size in sizes] == list(sizes)
    assert count_live_programs() <= full
    compilations.clear()
    total(np.zeros(sizes[-MAX_PROGRAMS]))
    assert compilations == []


def test_precompile_compiles_without_executing(compilations, x64):
    double, values = jit_cached(lambda x: 2 * x), np.arange(3.0)
    results = []
    precompile(lambda: results.append(double(values)))
    assert results[0].tolist() == [0, 0, 0]
    assert double(values).tolist() == [0, 2, 4]
    assert len(compilations) == 1


def test_precompile_preserves_weak_types(x64):
    same, single = jit_cached(lambda x: x), jnp.float32(1)
    zeros = []
    precompile(lambda: zeros.append(same(0.8)))
    assert (zeros[0] * single).dtype == (same(0.8) * single).dtype == np.float32


def test_program_is_not_reused_under_another_context():
    factor = jax.make_user_context(1.0)
    scale = jit_cached(lambda x: factor.value * x)
    assert scale(np.float32(2)) == 2
    with factor(10.0):
        precompile(lambda: scale(np.float32(2)))
        assert scale(np.float32(2)) == 20
    assert scale(np.float32(2)) == 2


def test_pool_threads_inherit_the_options_of_the_caller():
    def read_options():
        return jax.default_device.value, jax.default_matmul_precision.value, jax.enable_x64.value

    with (
        jax.default_device(jax.devices()[0]),
        jax.default_matmul_precision("bfloat16"),
        jax.enable_x64(True),
        create_thread_pool() as pool,
    ):
        assert pool.submit(read_options).result() == read_options()


def build_options(platform="cpu"):
    return build_compiler_options(platform, float64_only=True, single_core=False, optimize=False)


def test_cpu_options_go_only_to_the_cpu(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert build_options()["xla_cpu_prefer_vector_width"] == 512
    assert build_options("gpu") == build_options("tpu") == {}


def test_xla_flags_take_precedence(monkeypatch, tmp_path):
    flags = "--xla_disable_hlo_passes='algsimp,cse' --xla_backend_optimization_level=3"
    (path := tmp_path / "flags").write_text(flags)
    for value in (flags, str(path)):
        monkeypatch.setenv("XLA_FLAGS", value)
        assert build_options() == {
            "xla_cpu_prefer_vector_width": 512,
            "xla_disable_hlo_passes": "tree_reduction_rewriter,algsimp,cse",
        }
    monkeypatch.setenv("XLA_FLAGS", "--xla_enable_hlo_passes_only=cse")
    assert "xla_disable_hlo_passes" not in build_options()


def test_option_that_xla_does_not_know_is_dropped(monkeypatch):
    monkeypatch.setitem(compiler_options._CPU_OPTIONS, "xla_cpu_removed_option", 1)
    assert jit_cached(lambda x: x + 1)(np.float32(1)) == 2
