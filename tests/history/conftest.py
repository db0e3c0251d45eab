import pytest

from forewarn.history.store import History
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import free_port


@pytest.fixture(scope="module", params=["folder", "http"])
def history(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    if request.param == "folder":
        with History.in_folder(folder) as opened:
            yield opened
    else:
        with clickhouse_front(folder, free_port()) as url, History.on_server(url) as opened:
            yield opened
