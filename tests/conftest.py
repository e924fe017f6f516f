import os

import jax
import pytest

COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"


def pytest_xdist_setupnodes(config):
    """Workers inherit these. They share what they compile, which is most of a test's time."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    # With a worker on each core, the thread pools of XLA and BLAS only get in each other's way.
    os.environ.setdefault("PJRT_NPROC", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="module")
def clear_jax_caches():
    """The whole suite compiles more programs than one process has memory maps for."""
    yield
    jax.clear_caches()


@pytest.fixture
def record_property(record_property):
    """As text, since pytest-xdist cannot send NumPy values between processes."""
    return lambda name, value: record_property(name, str(value))


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that grows by one for each XLA compilation, on any thread."""
    seen = []

    def listen(event, duration, **details):
        if event == COMPILE_EVENT:
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def figures():
    """Draw without a screen, and close what the test drew."""
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")
