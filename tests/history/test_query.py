import json

import pytest

from forewarn.history.query import query
from forewarn.history.store import QUERY_BYTES, QueryError, Share
from forewarn.serving.store import BundleStore
from tests.support.site import serving


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM file('{file}', LineAsString)",
        "SELECT file('{file}')",
        "SELECT `\\x66ile`/* */('{file}')",
        "SELECT arrayMap(file, ['{file}'])",
        "SELECT * APPLY file FROM (SELECT '{file}')",
        "SELECT * FROM default.`{file}`",
        "SELECT * FROM format(JSONEachRow, 'a String DEFAULT file(''{file}'')', '{{}}')",
        "SELECT * FROM values('a Int8 DEFAULT toInt8(file(''{file}''))', 1)",
        "SELECT arrayMap(file, ['{file}']), (SELECT 1 AS file)",
        "SELECT 1 AS file, FILE('{file}')",
        "EXPLAIN SELECT arrayMap(file, ['{file}'])",
        "SELECT 1) INTO OUTFILE '{file}.new' --",
        "DESCRIBE file('{file}')",
        "DESCRIBE default.`{file}`",
        "SELECT 1 INTO OUTFILE '{file}' TRUNCATE",
        "SELECT 1 INTO OUTFILE '{file}.new'",
        "INSERT INTO FUNCTION file('{file}.new', CSV) SELECT 1",
        "INSERT INTO private_migrations (number) VALUES (99)",
        "WITH 99 AS n INSERT INTO private_migrations (number) SELECT n",
        "DROP VIEW steps",
        "SELECT 1; DROP VIEW steps",
        "SET readonly = 0",
        "SELECT 1 SETTINGS readonly = 0",
        "",
    ],
)
def test_a_query_cannot_write_or_touch_files(history, tmp_path, sql):
    file = tmp_path / "private.csv"
    file.write_text("confidential\n")
    with pytest.raises(QueryError) as refusal:
        query(history, sql.format(file=file))
    assert "confidential" not in str(refusal.value)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(file.name, "confidential\n")]
    assert query(history, "SELECT count() AS n FROM steps") == b'{"n":0}\n'


@pytest.mark.parametrize(
    ("sql", "result"),
    [
        (
            "select 'file(''a'') INTO OUTFILE 100%' as a; -- why",
            '''"file('a') INTO OUTFILE 100%"''',
        ),
        ("SELECT file + outfile AS a FROM (SELECT 1 AS file, 1 AS outfile) ORDER BY file", "2"),
        ("SELECT format('{}!', 'url') AS a", '"url!"'),
        ("WITH t AS (SELECT 2 AS a) SELECT a FROM t", "2"),
        ("(SELECT max(number) AS a FROM numbers(3))", "2"),
        ("SELECT unhex('ff') AS a", '"\ufffd"'),
        ("SELECT toDateTime(0, 'UTC') AS a", '"1970-01-01T00:00:00Z"'),
    ],
)
def test_ordinary_queries_run(history, sql, result):
    assert query(history, sql).decode() == f'{{"a":{result}}}\n'


def test_an_analyst_can_look_around(history):
    assert b'"verdicts"' in query(history, "SHOW TABLES")
    assert b'"blamed_step"' in query(history, "DESCRIBE alarms")
    assert b"private_steps" in query(history, "EXPLAIN SYNTAX SELECT 1 FROM private_steps")


def test_a_result_has_a_limit(history):
    with pytest.raises(QueryError, match="Limit for result exceeded"):
        query(history, "SELECT * FROM numbers(2000000)")


def test_a_query_keeps_to_its_share(history):
    with pytest.raises(QueryError, match="memory limit exceeded"):
        query(history, "SELECT uniqExact(number) FROM system.numbers", share=Share(30, 2**24))
    share = history.share(7, among=1_024)
    found = json.loads(query(history, "SELECT getSetting('max_threads') AS n", share=share))
    if history.identity:
        assert found["n"] == 1 and share.memory < QUERY_BYTES
    else:
        assert share == Share(7)


def test_the_gateway_cuts_off_an_endless_query(history, tmp_path):
    with serving(history, BundleStore(tmp_path), query_seconds=0.2) as site:
        reply = site.client.post("/v1/query", json={"sql": "SELECT count() FROM system.numbers"})
    assert reply.status_code == 400 and "maximum: 200" in reply.text
