import pytest

from tests.support.processes import Up, fresh_prefix


@pytest.fixture(scope="package", params=["embedded", "apache-kafka"])
def up(request, tmp_path_factory):
    """All roles in one process. Each test keeps to a fleet of its own."""
    servers = request.getfixturevalue("kafka") if request.param == "apache-kafka" else None
    folder = tmp_path_factory.mktemp("up")
    with Up(folder, kafka=servers, topic_prefix=fresh_prefix(), gap_seconds=3) as system:
        yield system.ready()
        system.stop()
        assert "Traceback" not in system.log.read_text()
