"""TLS, passwords and clusters. chDB cannot replicate, so that part is held to its statements."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest
import trustme
from clickhouse_connect.driver.exceptions import DatabaseError

from forewarn.history import replication
from forewarn.history.migrate import numbered
from forewarn.history.store import History, HistoryUnavailable
from forewarn.schemas.errors import ForewarnError
from infra.clickhouse.front import Options, clickhouse_front
from infra.kafka.local import free_port
from tests.history.filled import names, select

PASSWORD = "s3cret%3F%40%C3%A9"
SHARD = "<shard><replica><host>127.0.0.1</host><port>9000</port></replica></shard>"
CLUSTERS = f"<remote_servers><one>{SHARD}</one><two>{SHARD * 2}</two></remote_servers>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, ca, port = tmp_path_factory.mktemp("tls"), trustme.CA(), free_port()
    ca.cert_pem.write_to_path(folder / "ca")
    trustme.CA().cert_pem.write_to_path(folder / "other")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server")
    (client := ca.issue_cert("forewarn")).cert_chain_pems[0].write_to_path(folder / "cert")
    client.private_key_pem.write_to_path(folder / "key")
    (folder / "config.xml").write_text(f"<clickhouse>{CLUSTERS}</clickhouse>")

    def url(database="forewarn", password=PASSWORD, scheme="https", cluster=None, **files):
        files = {"ca": "ca", "cert": "cert", "key": "key"} | files
        options = [f"{name}={folder / file}" for name, file in files.items() if file]
        options += [f"cluster={cluster}"] if cluster else []
        return f"{scheme}://ann:{password}@127.0.0.1:{port}/{database}?{'&'.join(options)}"

    paths = (str(folder / name) for name in ("server", "ca", "config.xml"))
    with clickhouse_front(folder / "data", port, Options("ann:s3cret?@é", *paths)):
        yield url


@pytest.fixture(scope="module")
def history(server):
    """Three roles start at once on an empty server."""
    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(History.on_server, [server()] * 3)
    with first, second, third:
        yield first


def test_over_tls_with_a_password_and_a_certificate(history):
    applied = select(history, "SELECT number FROM private_migrations FINAL ORDER BY number")
    assert [number for (number,) in applied] == sorted(numbered())
    for readonly in (True, False):
        with history.client(readonly=readonly) as client:
            assert client.command("SELECT toUInt8(getSetting('log_queries'))") == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"password": "s3cret-wrong"}, "refused the URL's user, password or certificate"),
        ({"password": "s3cret?raw"}, "must look like"),
        ({"password": "1?s3cret"}, "write ? as %3F"),
        ({"password": "1#s3cret"}, "must look like"),
        ({"ca": "other"}, "certificate is not trusted"),
        ({"ca": None}, "certificate is not trusted"),
        ({"cert": None, "key": None}, "cannot reach ClickHouse"),
        ({"ca": "missing"}, "cannot read the ClickHouse URL's `ca`: No such file"),
        ({"ca": "key"}, "`ca` is no certificate"),
        ({"key": "server"}, "no certificate and its unencrypted key"),
        ({"cert": None}, "needs a `cert`"),
        ({"scheme": "http"}, "need a ClickHouse URL with https://"),
        ({"verify": "no"}, "options are ca, cert, key and cluster"),
        ({"cluster": "a`b"}, "a cluster's name"),
        ({"cluster": "one"}, "`forewarn` at https://127.0.0.1:"),
        ({"cluster": "none", "database": "new"}, "no cluster `none`"),
        ({"cluster": "two", "database": "new"}, "has 2 shards"),
    ],
    ids=str,
)
def test_a_fault_is_named_without_the_password(server, history, caplog, change, cause):
    caplog.set_level("DEBUG")
    url = server(**change)
    with pytest.raises(ForewarnError) as fault:
        History.on_server(url)
    assert cause in str(fault.value) and "\n" not in str(fault.value)
    assert "s3cret" not in "".join(traceback.format_exception(fault.value)) + caplog.text


def test_on_a_cluster_every_table_is_replicated_and_inserts_wait_for_a_quorum(
    server, history, monkeypatch
):
    sent, conflicts = [], [DatabaseError("another ALTER is on its way", code=517)]
    with history.client(readonly=False) as parser:
        real = type(parser).command

    def command(client, sql, *arguments, **options):
        """Has ClickHouse parse what would write."""
        if sql.startswith(("SELECT", "EXISTS")):
            return "Replicated" if "system.databases" in sql else real(client, sql, **options)
        if "ALTER" in sql and conflicts:
            raise conflicts.pop()
        parsed = parser.query("SELECT formatQuerySingleLine(%(sql)s)", parameters={"sql": sql})
        sent.append(parsed.result_rows[0][0])
        return real(client, "CREATE DATABASE many") if len(sent) == 1 else None

    monkeypatch.setattr(type(parser), "command", command)
    monkeypatch.setattr("forewarn.history.migrate.applied", lambda *_: set())
    with History.on_server(server("many", cluster="one")) as many:
        assert select(many, "SELECT toString(getSetting('insert_quorum'))") == [("auto",)]
    assert sent[0] == (
        "CREATE DATABASE IF NOT EXISTS many ON CLUSTER one"
        " ENGINE = Replicated('/clickhouse/databases/one/many', '{shard}', '{replica}')"
    )
    created = {one.split()[5]: one for one in sent if one.startswith("CREATE TABLE")}
    assert created.keys() == names(history, "%MergeTree")
    for sql in created.values():
        assert "ENGINE = Replicated" in sql and sql.endswith("replicated_deduplication_window = 0")
    assert not conflicts and any("ADD COLUMN IF NOT EXISTS `trace_id`" in one for one in sent)
    assert replication.WRITING.keys() <= parser.server_settings.keys()


def test_a_missing_quorum_may_be_tried_again(history):
    with (
        pytest.raises(HistoryUnavailable, match="ClickHouse at https"),
        history.client(readonly=False) as c,
    ):
        c.command(
            "SELECT throwIf(1, 'too few', toInt16(285))",
            settings={"allow_custom_error_code_in_throwif": 1},
        )


def test_each_log_table_is_removed_or_expires(history):
    config = ElementTree.parse(Path(__file__).parents[2] / "infra/clickhouse/logs.xml").getroot()
    for log in config:
        if log.tag != "logger" and not log.get("remove"):
            select(
                history,
                f"CREATE TABLE default.{log.tag} (event_date Date) ENGINE = MergeTree"
                f" ORDER BY event_date TTL {log.findtext('ttl')}",
            )
    assert {"query_log", "text_log", "trace_log", "metric_log"} <= {log.tag for log in config}
