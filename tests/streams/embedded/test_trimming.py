"""Each rule of what may go, on a log with no server and a clock that the test sets."""

import contextlib
import random
import re
import shutil
import time
from collections import namedtuple

import pytest

from forewarn.streams.bookmark import Bookmark, Extent, write_bookmark
from forewarn.streams.embedded.config import DAY_SECONDS, Limits
from forewarn.streams.embedded.log import Commit, Log
from forewarn.streams.embedded.trimming import Trimmer

Usage = namedtuple("Usage", "total free")


class Site:
    def __init__(self, folder):
        self.log, self.now = Log(folder, 2, 2**30), 1e9

    def write(self, topic, batches=10, number=0, records=1, data=bytes(1000)):
        for _ in range(batches):
            self.now += 0.001
            self.log.partitions[topic, number].append(data, records, 0)

    def commit(self, group, topic, offset, number=0, **bookmark):
        text = write_bookmark(Bookmark(**bookmark)) if bookmark else ""
        self.log.commit(group, {(topic, number): Commit(offset, text)})

    def trim(self, stopping=False, **limits):
        trimmer = Trimmer(self.log, Limits(**{"keep_seconds": 0, "reserve_bytes": 0} | limits))
        self.now += 0.001
        list(trimmer.trim(stopping=stopping))
        return trimmer.refusal

    def start(self, topic, number=0, **options):
        self.trim(**options)
        return self.log.partitions[topic, number].start


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path)
    with contextlib.closing(site.log), monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: site.now)
        yield site


@pytest.mark.parametrize("topic", ["outcomes", "dead_letters", "shadow_verdicts", "notices"])
def test_the_furthest_recorder_frees_whole_batches(site, topic):
    site.write(topic, records=5)
    site.commit("someone", topic, 50)
    assert site.start(topic) == 0
    site.commit("recorder", topic, 5)
    site.commit("recorder-1f", topic, 23)
    assert site.start(topic) == 20


def test_steps_and_verdicts_wait_for_the_recorder_and_their_own_partitions_bookmark(site):
    for topic in ("steps", "verdicts"):
        for number in (0, 1):
            site.write(topic, number=number)
            site.commit("recorder", topic, 8, number)
    site.commit("worker", "steps", 10, 0)
    site.commit("worker", "steps", 10, 1, steps=3, verdicts=5)
    assert (site.start("steps", 0), site.start("verdicts", 0)) == (0, 0)
    assert (site.start("steps", 1), site.start("verdicts", 1)) == (3, 5)
    site.commit("worker", "steps", 10, 1, steps=10, verdicts=10)
    assert (site.start("steps", 1), site.start("verdicts", 1)) == (8, 8)


def test_checkpoints_stay_from_the_earliest_part_and_while_one_may_be_under_way(site):
    site.write("checkpoints")
    site.commit("worker", "steps", 0)
    assert site.start("checkpoints", stopping=True) == 0
    site.commit("worker", "steps", 0, parts={"a": Extent("a", 0, 6, 8), "b": Extent("b", 0, 4, 5)})
    assert site.start("checkpoints") == 4
    site.now += 61
    site.write("checkpoints")
    site.commit("worker", "steps", 0, beat=site.now)
    site.now += 3600
    assert site.start("checkpoints") == 10
    assert site.start("checkpoints", stopping=True) == 20


def test_alarms_wait_for_the_controller_and_the_recorder(site):
    site.write("alarms")
    site.commit("recorder", "alarms", 7)
    assert site.start("alarms") == 0
    for offset, start in ((4, 4), (10, 7)):
        site.commit("controller", "alarms", offset)
        assert site.start("alarms") == start


def test_interventions_stay_a_minute_and_up_to_a_day_for_the_slowest_webhook(site):
    site.write("interventions")
    for group, offset in {"recorder": 9, "webhooks.a": 3, "webhooks.b": 10}.items():
        site.commit(group, "interventions", offset)
    assert site.start("interventions") == 0
    site.now += 61
    assert site.start("interventions") == 3
    site.now += DAY_SECONDS
    assert site.start("interventions") == 9


def test_replies_last_a_minute_and_erasures_for_good(site):
    site.write("erasures")
    site.commit("recorder", "erasures", 10)
    site.now += 100
    site.write("replies")
    assert site.start("replies") == 0
    site.now += 61
    assert site.start("replies", keep_seconds=DAY_SECONDS) == 10
    site.now += 1000 * DAY_SECONDS
    assert site.start("erasures", stopping=True) == 0


def test_finished_records_stay_for_their_time_and_within_their_size_oldest_out_first(site):
    for topic in ("outcomes", "notices", "outcomes"):
        site.write(topic)
        site.now += 10
    site.commit("recorder", "outcomes", 20)
    site.commit("recorder", "notices", 10)
    assert site.start("outcomes", keep_seconds=40) == 0
    assert site.start("notices", keep_seconds=40, keep_bytes=15_000) == 5
    assert site.start("outcomes", keep_seconds=15) == 10
    assert site.log.partitions["notices", 0].start == 10


def test_an_erasure_takes_what_is_finished_up_to_a_minute_after_it(site):
    site.write("outcomes")
    site.write("erasures", 1)
    for _ in range(2):
        site.now += 50
        site.write("outcomes")
    for offset, start in ((5, 5), (30, 20)):
        site.commit("recorder", "outcomes", offset)
        assert site.start("outcomes", keep_seconds=DAY_SECONDS) == start


def test_no_byte_of_an_erased_batch_is_left_beside_those_that_stay(site, tmp_path):
    """With `secure_delete` alone, about one round in 25 leaves some."""
    chance, partition = random.Random(0), site.log.partitions["outcomes", 0]
    site.write("erasures", 1)
    for _ in range(150):
        for _ in range(chance.randrange(1, 100)):
            marks = b"<%06d>" % partition.end * chance.choice([10, 20, 40, 80, 200, 700])
            site.write("outcomes", 1, data=bytes(8) + marks)
        site.commit("recorder", "outcomes", chance.randrange(partition.start, partition.end))
        start = site.start("outcomes", keep_seconds=DAY_SECONDS)
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert int(min(re.findall(rb"<(\d{6})>", stored))) == start


def test_the_file_shrinks_and_offsets_go_on_after_all_is_trimmed(site, tmp_path):
    site.write("outcomes", 40, data=bytes(2**20))
    site.commit("recorder", "outcomes", 40)
    site.trim(stopping=True)
    site.log.close()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 2**20
    with contextlib.closing(Log(tmp_path, 2, 2**30)) as log:
        assert log.partitions["outcomes", 0].append(bytes(100), 1, 0) == 40


def test_only_an_unfinished_backlog_is_refused(site):
    site.write("outcomes")
    limits = {"backlog_bytes": 5000, "keep_seconds": DAY_SECONDS}
    assert "not finished" in site.trim(**limits)
    site.commit("recorder", "outcomes", 5)
    assert site.trim(**limits) is None


@pytest.mark.parametrize(
    ("total", "free", "full"),
    [(2**26, 2**24, False), (2**26, 2**22, True), (2**40, 2**30, False), (2**40, 2**28, True)],
)
def test_a_nearly_full_disk_refuses_and_frees_what_is_finished(
    site, monkeypatch, total, free, full
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: Usage(total, free))
    site.write("outcomes")
    site.commit("recorder", "outcomes", 5)
    refusal = site.trim(keep_seconds=DAY_SECONDS, reserve_bytes=Limits().reserve_bytes)
    assert ("nearly full" in (refusal or "")) == full
    assert site.log.partitions["outcomes", 0].start == (5 if full else 0)
