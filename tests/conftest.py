import gc
import multiprocessing
import os
import signal

# Guards stay on, and a fault of the checker's own raises instead of becoming a note.
os.environ["SHAPEGRAD_CHECKS"] = "1"
os.environ["SHAPEGRAD_RAISE_FAULTS"] = "1"

import pytest
from hypothesis import HealthCheck, settings

import shapegrad as sg

# The tests' own data sets cannot be imported by a worker that starts afresh, as it would from Python 3.14 on.
multiprocessing.set_start_method("fork", force=True)

# A shell has its background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    sg.manual_seed(0)


@pytest.fixture(params=["native", "numpy"])
def backend(request):
    with sg.use_backend(request.param):
        yield request.param


def pytest_collection_modifyitems(items):
    # Once XLA has started its threads, a process can no longer fork safely, as the tests of loaders do.
    items.sort(key=lambda item: item.path.parent.name == "device")


def pytest_collection_finish():
    # Every full collection walks thousands of collected tests, so have fewer of them.
    gc.set_threshold(10_000)
