import gc
import os
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.engines.weights import identify
from infra.kafka.local import KafkaUnavailable, apache_kafka, fetch_jars, free_port
from infra.triton.local import TRIAL_MODEL, TritonUnavailable, set_up
from tests.real_parts import cannot_have

pytest.register_assert_rewrite("tests.support")

# A model's threads spin while they wait for one another, on cores that other tests share.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A broker lives too briefly to repay the optimising compiler.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
# The libraries' millions of objects would be searched for cycles again and again.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_SETTING_UP = FileLock(Path(__file__).parents[1] / ".cache" / "tests.lock", timeout=900)


def _lane(item):
    """Long tests that share a costly fixture."""
    if item.path.match("training/lm/*"):
        return "training"
    if {"smollm", "triton_installed"} & set(item.fixturenames):
        return "models"
    if item.path.match("pipeline/test_failures.py"):
        return "failures"
    if item.path.match("pipeline/test_acting.py"):
        return "acting"
    if item.path.match("pipeline/test_restarts.py"):
        return "restarts"
    if item.path.match("pipeline/test_oauth.py"):
        return "oauth"
    if "enforcing" in item.fixturenames:
        return "enforcing"
    if item.path.match("tests/pipeline/*") or "cluster" in item.fixturenames:
        return "pipeline"
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The lanes start first, and whichever process is free then takes the other files."""
    items.sort(key=lambda item: _lane(item) is None)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_lane(item) or item.path.stem))
        if _lane(item) in ("training", "models"):
            item.add_marker(pytest.mark.models)
        elif _lane(item) in ("failures", "acting", "restarts", "oauth"):
            item.add_marker(pytest.mark.faults)
        elif "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or libraries report leaks at exit


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_outside():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FOREWARN_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def kafka_jars():
    try:
        with _SETTING_UP:
            fetch_jars()
    except KafkaUnavailable as cause:
        cannot_have("Apache Kafka", cause)


@pytest.fixture(scope="session")
def cluster(kafka_jars, tmp_path_factory):
    """An Apache Kafka that the tests share, each under its own topic prefix."""
    from tests.support.secured import listener

    folder, port = tmp_path_factory.mktemp("kafka"), free_port()
    found, properties = listener(folder, port, free_port())
    with apache_kafka(folder, port, properties):
        yield found


@pytest.fixture(scope="session")
def kafka(cluster):
    return cluster.plain


@pytest.fixture(scope="session")
def smollm():
    """The folder of a small real model."""
    try:
        return identify(TRIAL_MODEL)[0].folder()
    except ForewarnError as cause:
        cannot_have(TRIAL_MODEL, cause)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a model with random weights."""
    from tests.support.models import tiny_model

    return tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def triton_installed():
    try:
        with _SETTING_UP:
            set_up()
    except TritonUnavailable as cause:
        cannot_have("Triton", cause)


@pytest.fixture(scope="session")
def enforcing(tmp_path_factory):
    """A `forewarn up` with the examples' settings, which pause a refund of over 500."""
    from tests.support.enforcing import EXAMPLES
    from tests.support.processes import Up

    flags = ("--config", EXAMPLES / "forewarn.toml", "--grpc-port", "0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOREWARN_SPAN_SECONDS", "3")
        up = Up(tmp_path_factory.mktemp("enforcing"), *flags)
    with up:
        yield up.ready()
