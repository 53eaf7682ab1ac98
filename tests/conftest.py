"""Makes a run independent of the caller's environment, and holds the fixtures that several files use."""

import gc
import os
import shutil
import tempfile

import hypothesis
import pytest

import stridewise as sw
from stridewise.dispatch import settings

pytest.register_assert_rewrite("battery", "helpers")

hypothesis.settings.register_profile(
    "stridewise",
    derandomize=True,
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    suppress_health_check=[hypothesis.HealthCheck.too_slow, hypothesis.HealthCheck.filter_too_much],
)
hypothesis.settings.load_profile("stridewise")


def pytest_addoption(parser):
    parser.addoption("--effort", type=int, default=1, help="multiply the number of problems that the battery generates")
    parser.addoption("--slack", type=int, default=0, help="bytes between a tensor's end and its guard page")
    parser.addoption("--require-pytorch", action="store_true", help="fail, rather than skip, without PyTorch")


def pytest_configure(config):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in list(os.environ):
        ours = name.startswith("STRIDEWISE_") and name != "STRIDEWISE_CACHE_DIR"
        if ours or name in ("ONEDNN_VERBOSE", "DNNL_VERBOSE"):
            del os.environ[name]
    if not os.environ.get("STRIDEWISE_CACHE_DIR"):  # workers and subprocesses inherit it
        folder = os.environ["STRIDEWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="stridewise-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_finish(session):
    from helpers import Fenced  # which reads the environment, so not before that is cleared

    Fenced.slack = session.config.getoption("--slack")
    gc.freeze()  # generating kernels sets off many collections, which need not go through all that is loaded by now


@pytest.fixture(scope="session")
def effort(request):
    return request.config.getoption("--effort")


@pytest.fixture
def environment():
    """A function that sets variables and has them read anew. They and `set_config` are undone after the test."""

    def forget():
        settings._process.clear()
        for scope in settings._resolved:
            scope.settings = None

    with pytest.MonkeyPatch.context() as patch:

        def set_variables(**variables):
            for name, value in variables.items():
                patch.setenv(name, str(value))
            forget()

        yield set_variables
    forget()
    settings.current()


@pytest.fixture
def reference_only():
    with sw.config(impls="ref"):
        yield


@pytest.fixture
def log(capsys):
    """A function that returns the verbose lines since it was last called, without the header."""
    return lambda: [line for line in capsys.readouterr().out.splitlines() if ",info," not in line]
