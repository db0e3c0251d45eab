from concurrent.futures import ThreadPoolExecutor

import pytest

from forewarn_sdk import Forewarn
from tests.sdk.gateway import Gateway


@pytest.fixture
def gateway():
    server = Gateway()
    yield server
    server.close()
    assert not server.flaws


@pytest.fixture
def connect(gateway):
    clients = []

    def connect(url=None, **options):
        options = {"timeout": 30, "exit_timeout": 0, "max_pause": 60} | options
        clients.append(Forewarn(url or gateway.url, **options))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(16)
    yield pool
    pool.shutdown(wait=False)
