"""The recorder keeps two events apart that came under one id, however it reads them."""

import asyncio
import contextlib
import json
import threading
import time
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import REGISTRY

from forewarn.history.dead_letter_list import find_dead_letters
from forewarn.history.erasure import StoredTombstones, erase
from forewarn.history.query import query
from forewarn.history.store import History, HistoryUnavailable
from forewarn.history.tables import RECORDS
from forewarn.schemas.events import Outcome
from forewarn.schemas.masking import NO_MASK
from forewarn.schemas.records import DeadLetter, Verdict
from forewarn.schemas.topics import NUMBERED_KEY
from forewarn.streams import conflicts, outcome_queue
from forewarn.streams.kafka.producer import Producer, require_delivery
from forewarn.streams.kafka.record import Record
from forewarn.streams.outcome_queue import OutcomeQueue
from forewarn.streams.recorder import Recorder
from forewarn.streams.resend import resend
from tests.support.processes import eventually, json_lines
from tests.support.runs import event
from tests.support.site import verdict, write

BEGAN = time.time() - 3_600


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    with History.in_folder(tmp_path_factory.mktemp("history")) as opened:
        yield opened


class Desk:
    """One run's records, and a recorder that is handed them."""

    def __init__(self, broker, history):
        self.broker, self.history, self.run = broker, history, f"it's/{uuid.uuid4().hex}"
        self.log, self.recorder = [], None
        self.restart()

    def restart(self):
        if self.recorder:
            self.recorder.producer.close()
        (ready := threading.Event()).set()
        eraser = SimpleNamespace(
            ready=ready, writing=threading.Lock(), stored=StoredTombstones(self.history)
        )
        self.recorder = Recorder(self.broker, self.history, eraser, NO_MASK)

    def event(self, kind, **fields):
        return event(kind, self.run, **fields)

    def whole(self, task, steps, success, **start):
        made = [self.event("step", step=n, message=f"{task} {n}") for n in range(steps)]
        ending = [self.event("end"), self.event("outcome", success=success)]
        verdicts = [verdict(step, 0.1) for step in made]
        return [self.event("start", task=task, **start), *made, *ending, *verdicts]

    def record(self, item, key=b"k"):
        topics, offset = self.broker.topics, len(self.log)
        topic = {Outcome: topics.outcomes, Verdict: topics.verdicts}.get(type(item), topics.steps)
        self.log.append(Record(topic, 0, offset, key, msgspec.json.encode(item), BEGAN + offset))
        return self.log[-1]

    def handle(self, records):
        if rest := self.recorder.handle(records):
            rest()

    def send(self, *items):
        self.handle([self.record(item) for item in items])

    def rows(self, columns, view):
        where = f"endsWith({'key' if view == 'dead_letters' else 'run_id'}, '{self.run[-32:]}')"
        sql = f"SELECT {columns} FROM {view} WHERE {where} ORDER BY time, id"
        return [tuple(row.values()) for row in json_lines(query(self.history, sql).decode())]

    def refused(self):
        found = [json.loads(value) for (value,) in self.rows("value", "dead_letters")]
        return [one.get("task") or one.get("message") or one["type"] for one in found]

    def everything(self):
        return [
            self.rows("*", v) for v in ("runs", "steps", "verdicts", "outcomes", "dead_letters")
        ]

    def merge(self):
        with self.history.client(readonly=False) as client:
            client.command("OPTIMIZE TABLE private_steps FINAL")


@pytest.fixture
def desk(broker, history):
    yield (made := Desk(broker, history))
    made.recorder.producer.close()


def test_a_step_is_recorded_only_with_its_number(desk):
    numbered = desk.record(desk.event("step", step=4, message="a"), NUMBERED_KEY + b"k")
    desk.handle([desk.record(desk.event("step", message="a")), numbered])
    assert desk.rows("step, message", "steps") == [(4, "a")]


@pytest.mark.parametrize("restart", [False, True])
def test_a_copy_is_dropped_and_a_different_step_is_kept_whole(desk, restart, caplog):
    def count():
        return REGISTRY.get_sample_value("forewarn_id_conflicts_total", {"kind": "different"})

    first, before = desk.event("step", step=0, arguments={"a": 1, "b": 2}), count()
    desk.send(desk.event("start", task="t"), first)
    if restart:
        desk.restart()
    other = desk.event("step", step=0, result="é" * 400_000)
    copy = desk.event("step", step=0, arguments={"b": 2, "a": 1}, time=BEGAN)
    desk.send(copy, other, desk.event("start", task="t", group="g"), desk.event("step", step=1))
    assert desk.rows("step, result", "steps") == [(0, None), (1, None)]
    (name, cause, value), _ = desk.rows("id, cause, value", "dead_letters")
    assert value.encode() == msgspec.json.encode(other)
    assert desk.run in cause and "step 0" in cause and "a number of its own" in cause
    assert count() - before == 2 and caplog.text.count("used twice") == 1
    (told,) = asyncio.run(resend(find_dead_letters(desk.history, [name]), desk.broker))
    assert not told.sent and "refused again" in told.cause


@pytest.mark.parametrize("way", ["at once", "outcomes first", "restarts", "a tiny cache"])
def test_a_second_run_under_one_id_lands_nowhere_but_in_dead_letters(desk, way, monkeypatch):
    items = desk.whole("first", 1, True) + desk.whole("second", 3, False)
    records = [desk.record(item) for item in items]
    if way == "outcomes first":
        records.sort(key=lambda record: record.topic == desk.broker.topics.steps)
    if way in ("at once", "outcomes first"):
        desk.handle(records)
    else:
        monkeypatch.setattr(conflicts, "CACHE_BYTES", 0)
        for record in records:
            desk.handle([record])
            if way == "restarts":
                desk.restart()
            else:
                desk.handle([]), desk.handle([])
    assert desk.rows("task, steps, success", "runs") == [("first", 1, True)]
    assert desk.rows("step", "verdicts") == [(0,)]
    assert desk.refused() == ["second", "second 0", "second 1", "second 2", "outcome"]


def test_outcomes_that_were_sent_together_go_by_their_own_times(desk):
    starts = [desk.event("start", task=task, time=at) for task, at in (("a", 10), ("b", 30))]
    outcomes = [desk.event("outcome", success=at < 30, time=at) for at in (20, 40)]
    desk.send(*starts, *outcomes)
    assert desk.rows("success", "outcomes") == [(True,)] and desk.refused() == ["b", "outcome"]


@pytest.mark.parametrize("reused", [False, True])
def test_reading_the_topics_again_changes_nothing(desk, reused):
    def step(number, **fields):
        return desk.event("step", step=number, **{"tool": "t"} | fields)

    desk.send(
        desk.event("start", task="first"),
        *(step(0, phase="pending", arguments="left out later"), step(0, result="r")),
        *(step(1, result="r"), step(1, phase="pending"), step(1, message="different")),
        *(desk.event("end"), desk.event("outcome", success=True)),
        *(desk.whole("second", 3, False, subject="s") if reused else ()),
    )
    before = desk.everything()
    assert len(before[-1]) == (6 if reused else 1)
    desk.merge()
    desk.restart()
    desk.handle(desk.log)
    assert desk.everything() == before


@pytest.mark.parametrize("table", ["steps", "differences", "ends", "reuses", "dead_letters"])
def test_a_batch_that_was_cut_short_is_judged_the_same_again(desk, table):
    start, step, *rest = desk.whole("first", 1, True)
    items = [start, step, desk.event("step", step=0), *rest, *desk.whole("second", 2, False)]
    batch = desk.recorder.handle([desk.record(item) for item in items]).args[0]
    for name in RECORDS[RECORDS.index(f"private_{table}") :]:
        batch.rows.pop(name, None)
    batch.write(desk.history)
    desk.restart()
    desk.handle(desk.log)
    assert desk.rows("task, status, success", "runs") == [("first", "finished", True)]
    assert desk.refused() == ["step", "second", "second 0", "second 1", "outcome"]


def test_rows_with_no_digests_count_as_copies_but_their_task_is_known(desk):
    write(desk.history, desk.event("start", task="é"), desk.event("step", step=0))
    desk.send(desk.event("start", task="é", group="g"), desk.event("step", step=0, message="m"))
    assert not desk.refused()
    desk.send(desk.event("start", task="other"), desk.event("step", step=1, message="later"))
    assert desk.refused() == ["other", "later"]


def test_a_batch_that_is_not_written_yet_stays_in_the_cache(desk, monkeypatch):
    monkeypatch.setattr(conflicts, "CACHE_BYTES", 0)
    unwritten = desk.recorder.handle([desk.record(desk.event("start", task="first"))])
    second = desk.recorder.handle([desk.record(desk.event("start", task="second"))])
    unwritten(), second()
    assert desk.refused() == ["second"]


def test_what_another_recorder_wrote_counts_once_the_partition_is_back(desk):
    desk.send(desk.event("start"))
    write(desk.history, desk.event("end"))
    desk.recorder._joined(None, [])
    desk.send(desk.event("start", group="g"), desk.event("step", step=0))
    assert desk.refused() == ["start", "step"]


def test_a_look_up_that_fails_is_made_again(desk, monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise HistoryUnavailable("it is away")

    monkeypatch.setattr(conflicts, "restore", fail_once)
    desk.send(desk.event("start", task="t"))
    assert desk.rows("task", "runs") == [("t",)] and desk.recorder.fault is None


@pytest.mark.parametrize("erased", ["first", "second"])
def test_an_erasure_reaches_the_dead_letters_and_spares_another_subjects_run(desk, erased):
    for name in ("first", "second"):
        desk.send(*desk.whole(name, 2, True, subject=name + desk.run))
    assert erase(desk.history, subject=erased + desk.run).dead_letters == 4
    desk.restart()
    desk.send(desk.event("step", step=2))
    assert not desk.refused()
    assert desk.rows("task, steps", "runs") == [("first", 2)] * (erased == "second")


def test_an_outcome_waits_while_older_records_come_but_not_for_ever(monkeypatch):
    def at(topic, seconds):
        return Record(topic, 0, seconds, b"", b"", seconds)

    queue, outcome = OutcomeQueue("o"), at("o", 5)
    assert queue.sort([outcome]) == []
    assert queue.sort([at("s", 4)]) == [at("s", 4)]
    assert queue.sort([at("s", 6)]) == [at("s", 6), outcome]
    for limit in ("LONGEST_SECONDS", "HELD_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(outcome_queue, limit, -1)
            assert queue.sort([outcome]) + queue.sort([at("s", 4)]) == [at("s", 4), outcome]


def test_a_running_recorder_puts_its_letters_on_the_topic_too(desk, broker):
    with contextlib.closing(Producer(broker)) as producer:
        for item in desk.whole("first", 1, True) + desk.whole("second", 1, False):
            record = desk.record(item)
            moment = datetime.fromtimestamp(record.timestamp, UTC)
            producer.send(record.topic, b"k", record.value, require_delivery, timestamp=moment)
        eventually(lambda: producer.poll(0.01) or not len(producer))
    (thread := threading.Thread(target=desk.recorder.run)).start()
    try:
        eventually(lambda: desk.refused() == ["second", "second 0", "outcome"])
        with contextlib.closing(broker.consumer("test")) as consumer:
            consumer.subscribe([broker.topics.dead_letters])
            letter = msgspec.json.decode(consumer.poll(60).value(), type=DeadLetter)
    finally:
        desk.recorder.stop()
        thread.join(60)
        desk.recorder = None
        desk.restart()
    assert b"second" in letter.value and desk.rows("success", "outcomes") == [(True,)]
