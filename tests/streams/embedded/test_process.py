"""The broker's process and files: crashes, locks, modes, erasure and a full disk."""

import contextlib
import os
import resource
import signal
import stat
import subprocess
import sys

import psutil
import pytest
from confluent_kafka import TopicPartition

from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.streams.embedded.config import Limits
from forewarn.streams.kafka import broker as brokers
from forewarn.streams.kafka.producer import Producer, require_delivery
from tests.support.processes import Up, eventually, forewarn
from tests.support.topics import produce, read_records, read_topic

PARENT = """
import pathlib, sys
from forewarn.streams.kafka.broker import embedded
with embedded("t", pathlib.Path(sys.argv[1])) as broker:
    print(broker.servers, flush=True)
    sys.stdin.read()
"""


def commit(broker, group, topic, offset):
    with contextlib.closing(broker.consumer(group)) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, offset)], asynchronous=False)


def process_of(broker):
    folder = str(broker.folder)
    children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    (child,) = (c for c in children if any(f.path.startswith(folder) for f in c.open_files()))
    return child


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


@pytest.mark.parametrize("victim", ["parent", "broker"])
def test_records_commits_and_offsets_outlast_a_kill(tmp_path, victim):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path], **pipes) as parent:
        old = brokers.Broker(parent.stdout.readline().strip(), "t", {})
        produce(old.servers, "t.outcomes", [(b"k", b"a"), (b"k", b"b")])
        commit(old, "reader", "t.outcomes", 1)
        (child,) = psutil.Process(parent.pid).children()
        (parent if victim == "parent" else child).kill()
        with brokers.embedded("renamed", tmp_path, partitions=9) as new:
            produce(new.servers, "renamed.outcomes", [(b"k", b"c")])
            found = [(m.offset(), m.value()) for m in read_records(new.servers, "renamed.outcomes")]
            assert found == [(0, b"a"), (1, b"b"), (2, b"c")]
            with contextlib.closing(new.consumer("reader")) as reader:
                assert reader.committed([TopicPartition("renamed.outcomes", 0)], 10)[0].offset == 1
            assert new.partitions["renamed.steps"] == 4


def test_it_ignores_signals_says_when_it_is_dead_and_leaves_no_temporary_folder():
    with brokers.embedded("t") as broker:
        child = process_of(broker)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            child.send_signal(number)
        produce(broker.servers, "t.outcomes", [(b"k", b"v")])
        assert broker.refusal() is None
        child.kill()
        assert "has ended" in eventually(broker.refusal)
    assert not broker.folder.exists()


def test_a_folder_in_use_or_with_a_broken_file_is_refused(broker, tmp_path):
    (tmp_path / "log.db").write_bytes(b"not a database" * 100)
    for folder, cause in ((broker.folder, "in use by another"), (tmp_path, "not a database")):
        with pytest.raises(ForewarnError, match=cause), brokers.embedded("t", folder):
            pass


@pytest.mark.parametrize("existing", [False, True])
def test_only_the_owner_may_read(tmp_path, existing):
    data, before = tmp_path / "data", os.umask(0)
    try:
        for name in ("broker", "clickhouse") if existing else ():
            (data / name).mkdir(parents=True)
        with brokers.embedded("t", data / "broker"), History.in_folder(data):
            ours = [*data.glob("broker/*"), data / "lock", data / "clickhouse/forewarn-id"]
            assert {stat.S_IMODE(file.stat().st_mode) for file in ours} == {0o600}
    finally:
        os.umask(before)
    modes = [stat.S_IMODE((data / name).stat().st_mode) for name in (".", "broker", "clickhouse")]
    assert modes == [0o777 if existing else 0o700, 0o700, 0o700]


@pytest.mark.parametrize("running", [True, False])
def test_an_erased_record_is_in_no_file(tmp_path, running):
    with brokers.embedded("t", tmp_path) as broker:
        produce(broker.servers, "t.outcomes", [(b"k", b"MARKER" * n) for n in (1, 100, 9000)])
        produce(broker.servers, "t.outcomes", [(b"k", b"UNFINISHED")])
        commit(broker, "recorder", "t.outcomes", 3)
    with brokers.embedded("t", tmp_path) as broker:
        assert b"MARKER" in stored(tmp_path)
        produce(broker.servers, "t.erasures", [(b"k", b"tombstone")])
        if running:
            eventually(lambda: b"MARKER" not in stored(tmp_path))
    assert b"MARKER" not in stored(tmp_path)
    assert b"UNFINISHED" in stored(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="it sets another process's limit")
def test_writes_that_fail_are_refused_and_later_land_once_and_in_order(broker):
    child, unlimited = process_of(broker), resource.RLIM_INFINITY
    child.rlimit(resource.RLIMIT_FSIZE, (2**20, unlimited))
    producer, values = Producer(broker, linger_ms=0), []
    for number in range(30):
        values.append(os.urandom(200_000 if number % 2 else 10))
        producer.send("t.outcomes", b"k", values[-1], require_delivery)
        producer.poll(0.01)
    assert "cannot write" in eventually(broker.refusal)
    producer.poll()
    assert len(producer) > 20
    child.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: producer.poll() or not (len(producer) or broker.refusal()))
    assert [value for _, value in read_topic(broker.servers, "t.outcomes")] == values


def test_the_file_stops_at_its_cap_until_a_reader_finishes(tmp_path):
    limits = Limits(file_bytes=2**21, keep_bytes=0)
    with brokers.embedded("t", tmp_path, limits=limits) as broker:
        producer = Producer(broker)
        for _ in range(3):
            producer.send("t.outcomes", b"k", os.urandom(900_000), require_delivery)
        assert "full" in eventually(broker.refusal)
        commit(broker, "recorder", "t.outcomes", 2)
        eventually(lambda: producer.poll() or not len(producer))
        assert [record.offset() for record in read_records(broker.servers, "t.outcomes")] == [2]


def test_up_goes_on_with_an_open_run_after_a_kill_and_a_replay_leaves_its_log_alone(tmp_path):
    step = {"type": "step", "run_id": "r", "content": "Looking."}
    with Up(tmp_path) as up:
        up.ready().send([{"type": "start", "run_id": "r"}, step | {"step": 0}])
    log = tmp_path / "forewarn-data" / "broker"
    with brokers.embedded("forewarn", log):  # holds the folder
        (tmp_path / "runs.jsonl").write_text('{"run_id": "other", "steps": [{"content": "Hi."}]}')
        forewarn("replay", "runs.jsonl", "--data", log.parent, cwd=tmp_path)
    with Up(tmp_path) as up:
        up.ready().send(step | {"step": 1})
        sql = "SELECT step, incomplete FROM verdicts WHERE run_id = 'r' ORDER BY step"
        eventually(lambda: len(up.rows(sql)) == 2)
        assert up.rows(sql) == [{"step": n, "incomplete": False} for n in (0, 1)]
